//! Sets aside the events that a destination cannot take yet, and sends them again until it can.

use millrace_common::backoff::Backoff;
use std::time::Duration;
use tokio::sync::{Notify, RwLock};

use super::{
    delivery::{Driver, encode_second_try},
    reader::SinkContext,
    sender::{MAX_RETRY_INTERVAL, NEVER},
    store::DeadLetterStore,
};
use crate::{
    contract::{DeadLetterPlace, Encoder, ErrorKind, Failure, NOT_QUEUED, RequestError, Sink, SinkEnvironment},
    dead_letters::DeadLetter,
    held::{Destinations, HeldFolder, HeldStore, Tally},
};

/// How often a shared place is searched for what an aggregator that is gone has left there.
const SEARCH_EVERY: Duration = Duration::from_secs(60);

pub(super) struct SetAside {
    place: DeadLetterPlace,
    sink_digest: Option<u64>,
    folder: HeldFolder,
    /// Counting excludes adding, or it would miss what is on its way.
    counting: RwLock<()>,
    added: Notify,
}

impl SetAside {
    pub fn new(environment: &SinkEnvironment) -> Self {
        Self {
            place: environment.held_events,
            sink_digest: Some(environment.digest),
            folder: HeldFolder::new(environment),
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
        let adding = self.set_aside.counting.read().await;
        let held = match self.set_aside.place {
            DeadLetterPlace::Folder => self.set_aside.folder.hold(&self.sender, context.held.keeper, &letters).await,
            DeadLetterPlace::Destination => self.store.hold(&self.sender, context.held.keeper, &letters).await,
        };
        let Err(obstacle) = held else {
            context.held.update(|tally| *tally = Tally { own: tally.own + count, all: tally.all + count });
            self.sender.set_standing_fault(Some(holding(&cause)));
            self.set_aside.added.notify_one();
            return Ok(0);
        };
        drop(adding);
        let waiting = format!("events wait in the queue until they can be written: {cause}; {obstacle}");
        // Dead letters need a replay, which is still better than a full queue that stops everything.
        let (bytes, capacity) = context.consumer.queue().fill();
        let is_lasting = self.set_aside.place == DeadLetterPlace::Destination && obstacle.kind == ErrorKind::Failed;
        if !is_lasting || !D::CAN_REPLAY || bytes < capacity / 2 {
            return Err(waiting);
        }
        self.keep_dead_letters(letters).await.map(|()| count).map_err(|_| waiting)
    }

    /// Runs for as long as the sink does.
    pub async fn release_held(&self, context: &SinkContext) {
        match self.set_aside.place {
            DeadLetterPlace::Folder => self.release_from(&self.set_aside.folder, context).await,
            DeadLetterPlace::Destination => self.release_from(&self.store, context).await,
        }
    }

    async fn release_from(&self, store: &impl HeldStore<S>, context: &SinkContext) {
        let mut while_held = Backoff::up_to(MAX_RETRY_INTERVAL);
        let mut search_after = Duration::from_secs(1);
        loop {
            let released = self.release_all(store, context).await;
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
    async fn release_all<H: HeldStore<S>>(&self, store: &H, context: &SinkContext) -> Result<(), RequestError> {
        let mut pass = H::Pass::default();
        let mut blocked = Destinations::new();
        while self.recount(store, context).await? > 0 {
            let letters = store.next(&self.sender, &mut pass, &blocked).await?;
            if letters.is_empty() {
                break;
            }
            let offered = letters.len();
            let kept = self.release(letters, context).await?;
            if let Some(letter) = kept.first() {
                self.sender.set_standing_fault(Some(holding(&letter.reason)));
            }
            let has_moved_on = kept.len() < offered || kept.iter().any(|letter| !blocked.contains(&letter.destination));
            blocked.extend(kept.iter().map(|letter| letter.destination.clone()));
            store.remove_all_but(&self.sender, &mut pass, kept).await?;
            if !has_moved_on {
                break;
            }
        }
        Ok(())
    }

    async fn recount(&self, store: &impl HeldStore<S>, context: &SinkContext) -> Result<u64, RequestError> {
        let _counting = self.set_aside.counting.write().await;
        let counted = store.count(&self.sender, context.held.keeper).await?;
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
        Ok(counted.all)
    }

    /// Returns those that must stay. The others are delivered, or are dead letters now.
    async fn release(&self, letters: Vec<DeadLetter>, context: &SinkContext) -> Result<Vec<DeadLetter>, RequestError> {
        let mut kept = Vec::new();
        let encode = |letter: &DeadLetter, encoder: &mut S::Encoder, out: &mut Vec<u8>| {
            if letter.sink_digest == self.set_aside.sink_digest {
                return letter.encode(encoder, out).ok();
            }
            encoder.encode(&mut letter.to_event().ok()?, out);
            Some(())
        };
        let refused = self.offer(letters, &mut kept, encode).await?;
        let tries = refused.len() + kept.len();
        let as_raw_line = |letter: &DeadLetter, encoder: &mut S::Encoder, out: &mut Vec<u8>| {
            encode_second_try(encoder, &mut letter.to_event().ok()?, &letter.reason, out);
            Some(())
        };
        let refused = self.offer(refused, &mut kept, as_raw_line).await?;
        self.reshaped.inc_by((tries - kept.len() - refused.len()) as u64);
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

    /// Adds to `kept` those that are held again, and returns those that are refused or cannot be encoded.
    async fn offer(
        &self,
        letters: Vec<DeadLetter>,
        kept: &mut Vec<DeadLetter>,
        encode: impl Fn(&DeadLetter, &mut S::Encoder, &mut Vec<u8>) -> Option<()>,
    ) -> Result<Vec<DeadLetter>, RequestError> {
        let mut batch = self.sender.batch(letters.len());
        let (sent, mut refused): (Vec<_>, Vec<_>) = letters
            .into_iter()
            .partition(|letter| batch.try_push(NOT_QUEUED, |encoder, out| encode(letter, encoder, out)).is_some());
        let response = self.sender.send(&batch.finish(), NEVER).await.map_err(|gave_up| gave_up.error)?;
        for (index, failure) in response {
            let letter = DeadLetter { reason: failure.reason().into(), ..sent[index].clone() };
            match failure {
                Failure::Refused(_) => refused.push(letter),
                Failure::Hold(_) | Failure::Retry(_) => kept.push(letter),
            }
        }
        Ok(refused)
    }
}
