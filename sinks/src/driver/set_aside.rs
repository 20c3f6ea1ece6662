//! Sets aside the events that a destination cannot take yet, and sends them again until it can.

use millrace_common::backoff::Backoff;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, RwLock},
    time::Instant,
};

use super::{
    delivery::{Driver, encode_second_try},
    reader::SinkContext,
    resend::{Unsent, resend},
    sender::{MAX_RETRY_INTERVAL, NEVER},
    store::DeadLetterStore,
};
use crate::{
    contract::{Encoder, ErrorKind, RequestError, Sink, SinkEnvironment, StoragePlace},
    dead_letters::DeadLetter,
    held::{Destinations, HeldFolder, HeldStore, Tally},
};

/// How often a shared place is searched for what an aggregator that is gone has left there.
const SEARCH_EVERY: Duration = Duration::from_secs(60);
/// While events are being released, so that the ledger and a shutdown see them go.
const COUNT_EVERY: Duration = Duration::from_millis(500);

pub(super) struct SetAside<S> {
    store: Option<Arc<dyn HeldStore<S>>>,
    is_in_destination: bool,
    sink_digest: Option<u64>,
    /// Counting excludes adding, or it would miss what is on its way.
    counting: RwLock<()>,
    added: Notify,
}

impl<S: Sink> SetAside<S> {
    pub fn new(environment: &SinkEnvironment, in_destination: Option<Arc<dyn HeldStore<S>>>) -> Self {
        let is_in_destination = environment.held_events == StoragePlace::Destination;
        Self {
            store: if is_in_destination { in_destination } else { Some(Arc::new(HeldFolder::new(environment))) },
            is_in_destination,
            sink_digest: Some(environment.digest),
            counting: RwLock::new(()),
            added: Notify::new(),
        }
    }
}

/// Without the count, which would make each change of it a new fault in the log and the status.
fn holding(cause: &str) -> String {
    format!("events are set aside, and go on by themselves once they can be written: {cause}")
}

impl<S: Sink, D: DeadLetterStore<S>> Driver<S, D> {
    /// There is at least one. Returns how many became dead letters instead. The error is for the sink's alarm.
    pub async fn hold(&self, context: &SinkContext, mut letters: Vec<DeadLetter>) -> Result<u64, String> {
        letters.iter_mut().for_each(|letter| letter.sink_digest = self.set_aside.sink_digest);
        let count = letters.len() as u64;
        let cause = letters.first().map(|letter| letter.reason.clone()).unwrap_or_default();
        let waiting = format!("events wait in the queue until they can be written: {cause}");
        let Some(store) = &self.set_aside.store else {
            return Err(format!("{waiting}; with aggregator.storage they would be set aside"));
        };
        let adding = self.set_aside.counting.read().await;
        let Err(obstacle) = store.hold(&self.sender, context.held.keeper, &letters).await else {
            context.held.update(|tally| *tally = Tally { own: tally.own + count, all: tally.all + count });
            self.sender.set_standing_fault(Some(holding(&cause)));
            self.set_aside.added.notify_one();
            return Ok(0);
        };
        drop(adding);
        let waiting = format!("{waiting}; {obstacle}");
        // Dead letters need a replay, which is still better than a full queue that stops everything.
        let (bytes, capacity) = context.consumer.queue().fill();
        let is_lasting = self.set_aside.is_in_destination && obstacle.kind == ErrorKind::Failed;
        if !is_lasting || bytes < capacity / 2 {
            return Err(waiting);
        }
        self.keep_dead_letters(letters).await.map(|()| count).map_err(|_| waiting)
    }

    /// Runs for as long as the sink does.
    pub async fn release_held(&self, context: &SinkContext) {
        let Some(store) = &self.set_aside.store else {
            return self.note_count(None, context);
        };
        let mut while_held = Backoff::up_to(MAX_RETRY_INTERVAL);
        let mut search_after = Duration::from_secs(1);
        loop {
            let released = self.release_all(&**store, context).await;
            if context.held.get().all > 0 {
                if let Err(error) = released {
                    self.sender.set_standing_fault(Some(format!("cannot read the events that are set aside: {error}")));
                }
                while_held.wait().await;
                continue;
            }
            while_held.reset();
            let _ = tokio::time::timeout(search_after, self.set_aside.added.notified()).await;
            search_after = (2 * search_after).min(SEARCH_EVERY);
        }
    }

    /// Offers each destination its events, until it holds one of them again.
    async fn release_all(&self, store: &dyn HeldStore<S>, context: &SinkContext) -> Result<(), RequestError> {
        self.recount(store, context).await?;
        let mut counted_at = Instant::now();
        let mut is_count_stale = false;
        let mut blocked = Destinations::new();
        store.rewind();
        while context.held.get().all > 0 {
            let letters = store.next(&self.sender, &blocked).await?;
            if letters.is_empty() {
                break;
            }
            let offered = letters.len();
            let kept = self.release(letters, context).await?;
            if let Some(letter) = kept.first() {
                self.sender.set_standing_fault(Some(holding(&letter.reason)));
            }
            let has_released = kept.len() < offered;
            let has_moved_on = has_released || kept.iter().any(|letter| !blocked.contains(&letter.destination));
            blocked.extend(kept.iter().map(|letter| letter.destination.clone()));
            store.remove_all_but(&self.sender, kept).await?;
            is_count_stale |= has_released;
            if !has_moved_on {
                break;
            }
            if is_count_stale && counted_at.elapsed() >= COUNT_EVERY {
                self.recount(store, context).await?;
                counted_at = Instant::now();
                is_count_stale = false;
            }
        }
        if is_count_stale { self.recount(store, context).await } else { Ok(()) }
    }

    async fn recount(&self, store: &dyn HeldStore<S>, context: &SinkContext) -> Result<(), RequestError> {
        let _counting = self.set_aside.counting.write().await;
        self.note_count(store.count(&self.sender, context.held.keeper).await?, context);
        Ok(())
    }

    fn note_count(&self, counted: Option<Tally>, context: &SinkContext) {
        if let (None, lost @ 1..) = (counted, context.held.get().own) {
            tracing::error!(
                "{}: {lost} events are lost: the place where they were set aside is gone",
                context.alarm.part()
            );
            context.consumer.recount(lost, |counts| &mut counts.lost_to_damage);
        }
        let counted = counted.unwrap_or_default();
        if counted.all > 0 && context.alarm.cause().is_none() {
            self.sender.set_standing_fault(Some(holding("they are being tried again")));
        }
        context.held.update(|tally| *tally = counted);
        if counted.all == 0 {
            self.sender.set_standing_fault(None);
        }
    }

    /// Returns those that must stay. The others are delivered, or are dead letters now.
    async fn release(&self, letters: Vec<DeadLetter>, context: &SinkContext) -> Result<Vec<DeadLetter>, RequestError> {
        let encode = |letter: &DeadLetter, encoder: &mut S::Encoder, out: &mut Vec<u8>| {
            if letter.sink_digest == self.set_aside.sink_digest {
                return letter.encode(encoder, out);
            }
            letter.to_event().map(|mut event| encoder.encode(&mut event, out))
        };
        let Unsent { refused, held: mut kept } = resend(&self.sender, letters, NEVER, encode).await?;
        let second_tries = refused.len();
        let as_raw_line = |letter: &DeadLetter, encoder: &mut S::Encoder, out: &mut Vec<u8>| {
            letter.to_event().map(|mut event| encode_second_try(encoder, &mut event, &letter.reason, out))
        };
        let Unsent { refused, held } = resend(&self.sender, refused, NEVER, as_raw_line).await?;
        self.reshaped.inc_by((second_tries - held.len() - refused.len()) as u64);
        kept.extend(held);
        if !refused.is_empty() {
            match self.keep_dead_letters(refused.clone()).await {
                Ok(()) => context.consumer.recount(refused.len() as u64, |counts| &mut counts.dead_lettered),
                Err(reason) => {
                    kept.extend(refused.into_iter().map(|letter| DeadLetter { reason: reason.clone(), ..letter }));
                }
            }
        }
        Ok(kept)
    }
}
