//! What becomes of one batch.
//!
//! An event that is refused goes again as its raw line, and failing that becomes a dead letter. One that cannot be
//! written yet is set aside. Where neither has a place, its batch waits in the queue, while later batches go on.

use millrace_common::{backoff::Backoff, metrics::prometheus::IntCounter};
use millrace_event::Event;
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};
use tokio::sync::Mutex;

use super::{
    concurrency::Permit,
    metrics,
    reader::SinkBatch,
    sender::{MAX_RETRY_INTERVAL, NEVER, Sender},
    set_aside::SetAside,
    store::DeadLetterStore,
};
use crate::{
    contract::{DiskThreads, EncodedBatch, Encoder, Failure, RequestError, Sink, SinkEnvironment, StoragePlace},
    dead_letters::{DeadLetter, DeadLetterFolder},
};

/// So many refusals with nothing accepted between them are not about the events.
const REFUSALS_OF_A_SETUP_FAULT: u64 = 5;

pub(super) struct Driver<S, D> {
    pub sender: Sender<S>,
    pub folder: DeadLetterFolder,
    pub store: D,
    pub set_aside: SetAside<S>,
    pub disk_threads: DiskThreads,
    pub reshaped: IntCounter,
    dead_letter_place: StoragePlace,
    /// Waiting batches take turns, so that they cost the destination one request at a time.
    waiting_turn: Mutex<Backoff>,
    /// Counts the sends of which something was accepted.
    successes: AtomicU64,
    refused_in_a_row: AtomicU64,
}

pub(super) struct PreparedBatch<S: Sink> {
    batch: SinkBatch,
    encoded: EncodedBatch<S::Encoder>,
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    First,
    Later,
}

/// Some of a batch's events, by their positions in the queue. It is small, as thousands of batches may wait.
struct EventSet {
    first_position: u64,
    bits: Vec<u64>,
}

impl EventSet {
    fn within(batch: &SinkBatch, positions: impl Iterator<Item = u64>) -> Self {
        let first_position = batch.first_position();
        let mut bits = Vec::new();
        for place in positions.map(|position| (position - first_position) as usize) {
            bits.resize(bits.len().max(place / 64 + 1), 0);
            bits[place / 64] |= 1 << (place % 64);
        }
        Self { first_position, bits }
    }

    fn contains(&self, position: u64) -> bool {
        let place = (position - self.first_position) as usize;
        self.bits.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }

    fn count(&self) -> u64 {
        self.bits.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// Why events were not accepted, by their positions in the queue.
type Reasons = BTreeMap<u64, String>;

/// The events that were not accepted.
#[derive(Default)]
struct Failures {
    /// Turned away as often as the sender tries.
    busy: Reasons,
    postponed: Reasons,
    held: Reasons,
    refused: Reasons,
}

/// What became of the events of one attempt, which is up to two sends.
struct Attempt {
    events: u64,
    waiting: EventSet,
    dead_lettered: u64,
}

/// The part of a refusal's reason that quotes no event.
pub fn summary(reason: &str) -> &str {
    reason.split(':').next().unwrap_or_default()
}

#[inline]
fn encode_first_try(encoder: &mut impl Encoder, event: &mut Event, _position: u64, out: &mut Vec<u8>) {
    encoder.encode(event, out);
}

pub(super) fn encode_second_try(encoder: &mut impl Encoder, event: &mut Event, reason: &str, out: &mut Vec<u8>) {
    event.note_error(format_args!("the store refused the parsed event: {reason}"));
    encoder.encode_raw(event, out);
}

impl<S: Sink, D: DeadLetterStore<S>> Driver<S, D> {
    pub fn new(sink: S, store: D, environment: &SinkEnvironment) -> Self {
        Self {
            sender: Sender::new(sink, environment),
            folder: DeadLetterFolder::of_sink(&environment.folder),
            set_aside: SetAside::new(environment, store.held_store()),
            store,
            disk_threads: environment.disk_threads.clone(),
            reshaped: metrics::RESHAPED.with_label_values(&[&environment.pipeline, &environment.name]),
            dead_letter_place: environment.dead_letters,
            waiting_turn: Mutex::new(Backoff::up_to(MAX_RETRY_INTERVAL)),
            successes: AtomicU64::new(0),
            refused_in_a_row: AtomicU64::new(0),
        }
    }

    /// The more batches wait, the fewer and larger the new ones.
    pub fn interval_while_waiting(&self) -> Duration {
        Duration::from_millis(self.sender.waiting_batches().min(2000) as u64)
    }

    /// For a batch's first attempt.
    pub fn prepare(&self, mut batch: SinkBatch) -> PreparedBatch<S> {
        PreparedBatch { encoded: self.encode(&mut batch, |_| true, encode_first_try), batch }
    }

    pub async fn deliver(&self, prepared: PreparedBatch<S>, permit: Permit) -> Result<(), RequestError> {
        let PreparedBatch { mut batch, encoded } = prepared;
        let successes_before = self.successes.load(Relaxed);
        let Attempt { events, mut waiting, mut dead_lettered } =
            self.attempt(&mut batch, encoded, Round::First, successes_before).await?;
        let mut dropped = 0;
        if waiting.count() > 0 {
            batch.unload();
            // When nothing gets through, offering the whole backlog would only add to the destination's trouble.
            if waiting.count() == events {
                tokio::time::sleep(MAX_RETRY_INTERVAL / 3).await;
            }
            let _room = self.sender.room_to_wait.acquire().await;
            drop(permit);
            while waiting.count() > 0 {
                let mut backoff = self.waiting_turn.lock().await;
                match batch.reload() {
                    Ok(()) => {
                        let encoded = self.encode(&mut batch, |position| waiting.contains(position), encode_first_try);
                        let attempt =
                            Box::pin(self.attempt(&mut batch, encoded, Round::Later, successes_before)).await?;
                        batch.unload();
                        dropped += waiting.count() - attempt.events;
                        dead_lettered += attempt.dead_lettered;
                        waiting = attempt.waiting;
                    }
                    Err(error) => self.sender.note_failure(error),
                }
                if waiting.count() == 0 { backoff.reset() } else { backoff.wait().await }
            }
        }
        if events > 0 {
            self.sender.clear_alarm();
        }
        batch.finish(dead_lettered, dropped);
        Ok(())
    }

    /// Tries those of the batch's events that are `encoded`: all of them, or later those that have been waiting.
    async fn attempt(
        &self,
        batch: &mut SinkBatch,
        encoded: EncodedBatch<S::Encoder>,
        round: Round,
        successes_before: u64,
    ) -> Result<Attempt, RequestError> {
        let mut failures = Failures::default();
        let events = encoded.len() as u64;
        self.send(encoded, &mut failures).await?;
        self.send_as_raw_lines(batch, &mut failures).await?;
        let Failures { mut busy, mut postponed, mut held, mut refused } = failures;

        let have_others_passed = self.successes.load(Relaxed) != successes_before;
        let newly_refused = if round == Round::First { refused.len() as u64 } else { 0 };
        let in_a_row = self.refused_in_a_row.fetch_add(newly_refused, Relaxed) + newly_refused;
        let mut dead_lettered = 0;
        if let Some(reason) = refused.values().next() {
            let kept = if in_a_row >= REFUSALS_OF_A_SETUP_FAULT && !have_others_passed {
                Err(format!("the store refuses every event, even as a raw line, with {}", summary(reason)))
            } else {
                self.keep_dead_letters(self.letters(batch, &refused)).await
            };
            match kept {
                Ok(()) => dead_lettered += std::mem::take(&mut refused).len() as u64,
                Err(cause) => self.sender.note_failure(cause),
            }
        }

        // A part of the destination that stays busy while the rest works is as good as blocked.
        if round == Round::Later && have_others_passed {
            held.append(&mut busy);
        }
        busy.append(&mut postponed);
        if let Some(cause) = busy.values().next() {
            self.sender.note_failure(format_args!("events wait in the queue until they can be written: {cause}"));
        }
        if !held.is_empty() {
            match self.hold(&batch.context.clone(), self.letters(batch, &held)).await {
                Ok(as_dead_letters) => {
                    dead_lettered += as_dead_letters;
                    held.clear();
                }
                Err(cause) => self.sender.note_failure(cause),
            }
        }
        let waiting = EventSet::within(batch, [busy, held, refused].into_iter().flat_map(Reasons::into_keys));
        Ok(Attempt { events, waiting, dead_lettered })
    }

    async fn send_as_raw_lines(&self, batch: &mut SinkBatch, failures: &mut Failures) -> Result<(), RequestError> {
        let refused = std::mem::take(&mut failures.refused);
        if refused.is_empty() {
            return Ok(());
        }
        let encode = |encoder: &mut S::Encoder, event: &mut Event, position, out: &mut Vec<u8>| {
            encode_second_try(encoder, event, refused.get(&position).map_or("", String::as_str), out);
        };
        let encoded = self.encode(batch, |position| refused.contains_key(&position), encode);
        self.reshaped.inc_by(self.send(encoded, failures).await?);
        Ok(())
    }

    fn encode(
        &self,
        batch: &mut SinkBatch,
        is_wanted: impl Fn(u64) -> bool,
        encode: impl Fn(&mut S::Encoder, &mut Event, u64, &mut Vec<u8>),
    ) -> EncodedBatch<S::Encoder> {
        let mut encoded = self.sender.batch(batch.len());
        batch.for_each(|event, position| {
            if is_wanted(position) {
                encoded.push(position, |encoder, out| encode(encoder, event, position, out));
            }
        });
        encoded.finish()
    }

    /// Returns how many were accepted.
    async fn send(&self, encoded: EncodedBatch<S::Encoder>, failures: &mut Failures) -> Result<u64, RequestError> {
        let response = self.sender.send(&encoded, NEVER).await.map_err(|gave_up| gave_up.error)?;
        let accepted = (encoded.len() - response.len()) as u64;
        if accepted > 0 {
            self.successes.fetch_add(1, Relaxed);
            self.refused_in_a_row.store(0, Relaxed);
        }
        for (index, failure) in response {
            let (reasons, reason) = match failure {
                Failure::Retry(reason) => (&mut failures.busy, reason),
                Failure::Later(reason) => (&mut failures.postponed, reason),
                Failure::Hold(reason) => (&mut failures.held, reason),
                Failure::Refused(reason) => (&mut failures.refused, reason),
            };
            reasons.insert(encoded.event(index).position, reason);
        }
        Ok(accepted)
    }

    fn letters(&self, batch: &mut SinkBatch, reasons: &Reasons) -> Vec<DeadLetter> {
        let mut letters = Vec::new();
        let mut encoder = self.sender.sink.encoder();
        batch.for_each(|event, position| {
            if let Some(reason) = reasons.get(&position) {
                letters.push(DeadLetter::new(event, reason, &mut encoder));
            }
        });
        letters
    }

    /// There is at least one. The error is for the sink's alarm.
    pub async fn keep_dead_letters(&self, letters: Vec<DeadLetter>) -> Result<(), String> {
        let count = letters.len();
        let reason = letters.first().map_or("", |letter| summary(&letter.reason)).to_owned();
        let kept = match self.dead_letter_place {
            StoragePlace::Folder => {
                let folder = self.folder.clone();
                self.disk_threads.run(move || folder.keep(&letters)).await.map_err(RequestError::from)
            }
            StoragePlace::Destination => self.store.keep(&self.sender, &letters).await,
        };
        let place = kept.map_err(|cause| {
            format!("cannot keep dead letters: {cause}; what was refused with {reason} waits in the queue")
        })?;
        tracing::warn!("{}: {count} events are dead letters in {place}: {reason}", self.sender.alarm.part());
        Ok(())
    }
}
