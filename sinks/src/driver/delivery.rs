//! What becomes of one batch.
//!
//! An event that is refused goes again as its raw line, and failing that becomes a dead letter. One that cannot be
//! written yet is held: its batch waits its turn to be tried again, while later batches go on.

use millrace_common::{backoff::Backoff, metrics::prometheus::IntCounter};
use millrace_event::Event;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::Mutex;

use super::{
    concurrency::Permit,
    metrics,
    reader::SinkBatch,
    sender::{MAX_RETRY_INTERVAL, NEVER, Sender},
    store::DeadLetterStore,
};
use crate::{
    contract::{DeadLetterPlace, Encoder, Failure, RequestError, Sink, SinkEnvironment},
    dead_letters::{DeadLetter, DeadLetterFolder},
};

/// So many refusals with nothing accepted between them are not about the events.
const REFUSALS_OF_A_SETUP_FAULT: u64 = 5;

pub(super) struct Driver<S, D> {
    pub sender: Sender<S>,
    pub folder: DeadLetterFolder,
    pub store: D,
    dead_letter_place: DeadLetterPlace,
    /// Held batches take turns, so that they cost the destination one request at a time.
    held_turn: Mutex<Backoff>,
    /// Counts the sends of which something was accepted.
    successes: AtomicU64,
    refused_in_a_row: AtomicU64,
    reshaped: IntCounter,
}

/// Some of a batch's events, by their positions in the queue.
struct EventSet {
    first_position: u64,
    bits: Vec<u64>,
}

impl EventSet {
    fn within(batch: &SinkBatch) -> Self {
        Self { first_position: batch.first_position(), bits: Vec::new() }
    }

    fn contains(&self, position: u64) -> bool {
        let place = (position - self.first_position) as usize;
        self.bits.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }

    fn insert(&mut self, position: u64) {
        let place = (position - self.first_position) as usize;
        self.bits.resize(self.bits.len().max(place / 64 + 1), 0);
        self.bits[place / 64] |= 1 << (place % 64);
    }

    fn count(&self) -> u64 {
        self.bits.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// Why events were refused, by their positions in the queue.
type Refusals = BTreeMap<u64, String>;

/// What became of the events of one send.
struct Sent {
    events: u64,
    accepted: u64,
    refused: Refusals,
}

/// What became of the events of one attempt, which is up to two sends.
struct Attempt {
    events: u64,
    held: EventSet,
    dead_lettered: u64,
}

impl<S: Sink, D: DeadLetterStore<S>> Driver<S, D> {
    pub fn new(sink: S, store: D, environment: &SinkEnvironment) -> Self {
        Self {
            sender: Sender::new(sink, environment),
            folder: DeadLetterFolder::of_sink(&environment.folder),
            store,
            dead_letter_place: environment.dead_letters,
            held_turn: Mutex::new(Backoff::up_to(MAX_RETRY_INTERVAL)),
            successes: AtomicU64::new(0),
            refused_in_a_row: AtomicU64::new(0),
            reshaped: metrics::RESHAPED.with_label_values(&[&environment.pipeline, &environment.name]),
        }
    }

    /// The more batches are held, the fewer and larger the new ones.
    pub fn interval_while_holding(&self) -> Duration {
        Duration::from_millis(self.sender.held_batches().min(2000) as u64)
    }

    pub async fn deliver(self: Arc<Self>, mut batch: SinkBatch, permit: Permit) -> Result<(), RequestError> {
        let successes_before = self.successes.load(Relaxed);
        let Attempt { events, mut held, mut dead_lettered } = self.attempt(&mut batch, None, successes_before).await?;
        let mut dropped = 0;
        if held.count() > 0 {
            batch.unload();
            // When nothing gets through, offering the whole backlog would only add to the destination's trouble.
            if held.count() == events {
                tokio::time::sleep(MAX_RETRY_INTERVAL / 3).await;
            }
            let _room = self.sender.room_to_hold.acquire().await;
            drop(permit);
            while held.count() > 0 {
                let mut backoff = self.held_turn.lock().await;
                match batch.reload() {
                    Ok(()) => {
                        let attempt = Box::pin(self.attempt(&mut batch, Some(&held), successes_before)).await?;
                        batch.unload();
                        dropped += held.count() - attempt.events;
                        dead_lettered += attempt.dead_lettered;
                        held = attempt.held;
                    }
                    Err(error) => self.sender.note_failure(error),
                }
                if held.count() == 0 { backoff.reset() } else { backoff.wait().await }
            }
        }
        if events > 0 {
            self.sender.clear_alarm();
        }
        batch.finish(dead_lettered, dropped);
        Ok(())
    }

    /// Tries all of the batch's events, or those that were held before.
    async fn attempt(
        &self,
        batch: &mut SinkBatch,
        held_before: Option<&EventSet>,
        successes_before: u64,
    ) -> Result<Attempt, RequestError> {
        let mut held = EventSet::within(batch);
        let is_wanted = |position| held_before.is_none_or(|held| held.contains(position));
        let Sent { events, refused, .. } =
            self.send(batch, &mut held, is_wanted, |encoder, event, _, out| encoder.encode(event, out)).await?;
        let refused = self.send_as_raw_lines(batch, &mut held, refused).await?;
        let Some(reason) = refused.values().next() else { return Ok(Attempt { events, held, dead_lettered: 0 }) };

        let newly_refused = if held_before.is_none() { refused.len() as u64 } else { 0 };
        let in_a_row = self.refused_in_a_row.fetch_add(newly_refused, Relaxed) + newly_refused;
        let kept = if in_a_row >= REFUSALS_OF_A_SETUP_FAULT && self.successes.load(Relaxed) == successes_before {
            Err(format!("the store refuses every event, even as a raw line: {reason}"))
        } else {
            let kept = self.keep_dead_letters(batch, &refused).await;
            kept.map_err(|cause| format!("cannot keep dead letters: {cause}; holding what was refused with {reason}"))
        };
        match kept {
            Ok(place) => {
                let dead_lettered = refused.len() as u64;
                tracing::warn!(
                    "{}: {dead_lettered} events are dead letters in {place}: {reason}",
                    self.sender.alarm.part()
                );
                Ok(Attempt { events, held, dead_lettered })
            }
            Err(cause) => {
                self.sender.note_failure(cause);
                refused.keys().for_each(|&position| held.insert(position));
                Ok(Attempt { events, held, dead_lettered: 0 })
            }
        }
    }

    /// Returns those that are refused again.
    async fn send_as_raw_lines(
        &self,
        batch: &mut SinkBatch,
        held: &mut EventSet,
        refused: Refusals,
    ) -> Result<Refusals, RequestError> {
        if refused.is_empty() {
            return Ok(refused);
        }
        let encode = |encoder: &mut S::Encoder, event: &mut Event, position, out: &mut Vec<u8>| {
            let reason = refused.get(&position).map_or("", String::as_str);
            event.note_error(format_args!("the store refused the parsed event: {reason}"));
            encoder.encode_raw(event, out);
        };
        let sent = self.send(batch, held, |position| refused.contains_key(&position), encode).await?;
        self.reshaped.inc_by(sent.accepted);
        Ok(sent.refused)
    }

    /// Sends the wanted events, and adds to `held` those that cannot be written yet.
    async fn send(
        &self,
        batch: &mut SinkBatch,
        held: &mut EventSet,
        is_wanted: impl Fn(u64) -> bool,
        encode: impl Fn(&mut S::Encoder, &mut Event, u64, &mut Vec<u8>),
    ) -> Result<Sent, RequestError> {
        let mut encoded = self.sender.batch(batch.len());
        batch
            .for_each(|event, position| {
                if is_wanted(position) {
                    encoded.push(position, |encoder, out| encode(encoder, event, position, out));
                }
            })
            .await;
        let encoded = encoded.finish();
        let failures = self.sender.send(&encoded, NEVER).await.map_err(|gave_up| gave_up.error)?;
        let accepted = (encoded.len() - failures.len()) as u64;
        if accepted > 0 {
            self.successes.fetch_add(1, Relaxed);
            self.refused_in_a_row.store(0, Relaxed);
        }
        let mut refused = Refusals::new();
        let mut obstacle = None;
        for (index, failure) in failures {
            let position = encoded.event(index).position;
            match failure {
                Failure::Refused(reason) => {
                    refused.insert(position, reason);
                }
                Failure::Hold(cause) | Failure::Retry(cause) => {
                    held.insert(position);
                    obstacle = Some(cause);
                }
            }
        }
        if let Some(cause) = obstacle {
            self.sender.note_failure(format_args!("holding events until they can be written: {cause}"));
        }
        Ok(Sent { events: encoded.len() as u64, accepted, refused })
    }

    /// Says where they are, or why they could not be kept.
    async fn keep_dead_letters(&self, batch: &mut SinkBatch, refused: &Refusals) -> Result<String, String> {
        let mut letters = Vec::new();
        let mut encoder = self.sender.sink.encoder();
        batch
            .for_each(|event, position| {
                if let Some(reason) = refused.get(&position) {
                    letters.push(DeadLetter::new(event, reason, &mut encoder));
                }
            })
            .await;
        match self.dead_letter_place {
            DeadLetterPlace::Folder => self.folder.keep(&letters).map_err(|error| error.to_string()),
            DeadLetterPlace::Destination => self.store.keep(&self.sender, &letters).await.map_err(|error| error.cause),
        }
    }
}
