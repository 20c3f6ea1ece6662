//! Elasticsearch and OpenSearch. Each event is a `create` under its own id, so sending it twice stores it once.
//!
//! A document that is refused goes again as its raw line, and failing that becomes a dead letter. One whose index
//! is blocked is held: its chunk waits its turn to be tried again while later chunks go on.

mod bulk;
mod client;
mod dead_letters;
mod index;
mod mapping;

pub use dead_letters::{Replayed, replay};

use millrace_common::{backoff::Backoff, metrics::prometheus::IntCounter};
use millrace_crds::ElasticsearchSink;
use millrace_event::Event;
use serde_json::value::RawValue;
use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::{
    SinkError,
    feed::{Feed, RETRY_CAP, Work},
    metrics,
};
use bulk::{Buffers, Bulk, Failure};
use dead_letters::{DeadLetters, Letter};
use index::Indexer;
use mapping::Mappings;

const STORE_FIELDS: &[&[u8]] = &[
    b"_id",
    b"_index",
    b"_type",
    b"_source",
    b"_routing",
    b"_version",
    b"_seq_no",
    b"_primary_term",
    b"_ignored",
    b"_field_names",
    b"_doc_count",
    b"_size",
    b"_tier",
    b"_nested_path",
    b"_data_stream_timestamp",
    b"_feature",
];

const CHUNK_WEIGHT: usize = 2 << 20;
const LEAST_REQUESTS: usize = 6;
/// A held chunk keeps about a kilobyte in memory. Past this many, the whole sink waits.
const MOST_HELD: usize = 8192;
/// So many refusals with nothing accepted between them are not about the events.
const SETUP_FAULT_FROM: u64 = 5;

pub struct Sink {
    bulk: Bulk,
    indexer: Indexer,
    mappings: Mappings,
    dead_letters: DeadLetters,
    buffers: Buffers,
    held_places: Semaphore,
    /// Held chunks take turns, so that they cost the store one request at a time.
    held_turn: Mutex<Backoff>,
    accepted: AtomicU64,
    refused_in_a_row: AtomicU64,
    reshaped: IntCounter,
}

/// Some of a chunk's events, by their places in it.
#[derive(Default)]
struct Places(Vec<u64>);

impl Places {
    fn contains(&self, place: usize) -> bool {
        self.0.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }

    fn insert(&mut self, place: usize) {
        self.0.resize(self.0.len().max(place / 64 + 1), 0);
        self.0[place / 64] |= 1 << (place % 64);
    }

    fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// What became of one try.
#[derive(Default)]
struct Attempt {
    tried: u64,
    held: Places,
    dead_lettered: u64,
}

/// Events by their place, in order, each with why it was refused.
type Refusals = Vec<(usize, String)>;

fn reason_for(refusals: &Refusals, place: usize) -> Option<&str> {
    refusals.binary_search_by_key(&place, |(place, _)| *place).ok().map(|at| refusals[at].1.as_str())
}

impl Sink {
    /// `folder` is for dead letters, if it lasts.
    pub fn new(
        pipeline: &str,
        name: &str,
        spec: &ElasticsearchSink,
        folder: Option<PathBuf>,
    ) -> Result<Self, SinkError> {
        let indexer = Indexer::new(spec.index());
        Ok(Self {
            bulk: Bulk::new(client::Client::new(spec)?),
            mappings: Mappings::new(spec.data_stream),
            dead_letters: DeadLetters::new(pipeline, name, &indexer, folder),
            indexer,
            buffers: Buffers::default(),
            held_places: Semaphore::new(MOST_HELD),
            held_turn: Mutex::new(Backoff::up_to(RETRY_CAP)),
            accepted: AtomicU64::new(0),
            refused_in_a_row: AtomicU64::new(0),
            reshaped: metrics::RESHAPED.with_label_values(&[pipeline, name]),
        })
    }

    fn held(&self) -> usize {
        MOST_HELD - self.held_places.available_permits()
    }

    pub async fn run(self, feed: Feed) {
        let sink = Arc::new(self);
        let requests = LEAST_REQUESTS.max(tokio::runtime::Handle::current().metrics().num_workers() * 3 / 2);
        // The more chunks are held, the fewer and larger the new ones.
        let pace = || Duration::from_millis(sink.held().min(2000) as u64);
        feed.spread(requests, CHUNK_WEIGHT, pace, |work, slot| sink.clone().deliver(work, slot)).await;
    }

    async fn deliver(self: Arc<Self>, mut work: Work, slot: OwnedSemaphorePermit) {
        let accepted_before = self.accepted.load(Relaxed);
        let Attempt { tried, mut held, mut dead_lettered } = self.attempt(&mut work, None, accepted_before).await;
        let mut dropped = 0;
        if held.count() > 0 {
            work.unload();
            // When nothing gets through, offering the store the whole backlog would only add to its trouble.
            if held.count() == tried {
                tokio::time::sleep(RETRY_CAP / 3).await;
            }
            let _place = self.held_places.acquire().await;
            drop(slot);
            while held.count() > 0 {
                let mut backoff = self.held_turn.lock().await;
                if work.reload().inspect_err(|error| work.outlet.fail(error)).is_ok() {
                    let attempt = Box::pin(self.attempt(&mut work, Some(&held), accepted_before)).await;
                    work.unload();
                    dropped += held.count() - attempt.tried;
                    held = attempt.held;
                    dead_lettered = dead_lettered + attempt.dead_lettered;
                }
                if held.count() == 0 { backoff.reset() } else { backoff.wait().await }
            }
        }
        if self.held() == 0 {
            work.outlet.alarm.clear();
        }
        work.finish_except(dead_lettered, dropped);
    }

    async fn attempt(&self, work: &mut Work, only: Option<&Places>, accepted_before: u64) -> Attempt {
        let mut attempt = Attempt::default();
        let is_wanted = |place| only.is_none_or(|only| only.contains(place));
        let (tried, refused) = self
            .send(work, &mut attempt.held, is_wanted, |event, _, out| event.write_document_avoiding(STORE_FIELDS, out))
            .await;
        attempt.tried = tried;
        if refused.is_empty() {
            return attempt;
        }
        let held_before = attempt.held.count();
        let as_line = |event: &mut Event, place, out: &mut Vec<u8>| {
            event.note_error(format_args!(
                "the store refused the parsed event: {}",
                reason_for(&refused, place).unwrap_or_default()
            ));
            event.write_plain_document(out);
        };
        let (tried, refused_again) =
            self.send(work, &mut attempt.held, |place| reason_for(&refused, place).is_some(), as_line).await;
        self.reshaped.inc_by(tried - refused_again.len() as u64 - (attempt.held.count() - held_before));
        let Some((_, reason)) = refused_again.first() else { return attempt };
        let in_a_row =
            self.refused_in_a_row.fetch_add(if only.is_none() { refused_again.len() as u64 } else { 0 }, Relaxed);
        let in_a_row = in_a_row + if only.is_none() { refused_again.len() as u64 } else { 0 };
        let kept = match in_a_row >= SETUP_FAULT_FROM && self.accepted.load(Relaxed) == accepted_before {
            true => Err(format!("the store refuses every event, even as a raw line: {reason}")),
            false => {
                self.set_aside(work, &refused_again).await.map_err(|cause| format!("cannot keep dead letters: {cause}"))
            }
        };
        match kept {
            Ok(place) => {
                attempt.dead_lettered = refused_again.len() as u64;
                tracing::warn!(
                    "{}: {} events are dead letters in {place}: {reason}",
                    work.outlet.alarm.part(),
                    attempt.dead_lettered
                );
            }
            Err(cause) => {
                work.outlet.fail(cause);
                refused_again.iter().for_each(|&(place, _)| attempt.held.insert(place));
            }
        }
        attempt
    }

    /// Sends the wanted events as `write` shapes them. Returns how many there were, and those that were refused.
    async fn send(
        &self,
        work: &mut Work,
        held: &mut Places,
        is_wanted: impl Fn(usize) -> bool,
        write: impl Fn(&mut Event, usize, &mut Vec<u8>),
    ) -> (u64, Refusals) {
        let mut documents = self.buffers.documents();
        let mut indexer = self.indexer.clone();
        let mut places = Vec::with_capacity(work.span().1);
        work.for_each(|event, place| {
            if is_wanted(place) {
                indexer.choose(event);
                documents.add(&indexer.action, &event.id(), |out| write(event, place, out));
                places.push(place);
            }
        });
        let outlet = &work.outlet;
        for (pattern, index) in &indexer.families {
            self.mappings.prepare(&self.bulk.client, pattern, index, outlet).await;
        }
        let keep_trying = |cause: &str| {
            outlet.fail(cause);
            Ok::<_, Infallible>(())
        };
        let Ok(failures) = self.bulk.send(documents, keep_trying).await;
        if failures.len() < places.len() {
            self.accepted.fetch_add(1, Relaxed);
            self.refused_in_a_row.store(0, Relaxed);
        }
        let mut refused = Refusals::new();
        let mut block = None;
        for (at, failure) in failures {
            match failure {
                Failure::Refused(reason) => refused.push((places[at], reason)),
                Failure::Hold(cause) | Failure::Retry(cause) => {
                    held.insert(places[at]);
                    block = Some(cause);
                }
            }
        }
        block.inspect(|cause| outlet.fail(format_args!("holding events until their index can be written: {cause}")));
        (places.len() as u64, refused)
    }

    async fn set_aside(&self, work: &mut Work, refusals: &Refusals) -> Result<String, String> {
        let mut letters = Vec::new();
        let mut indexer = self.indexer.clone();
        work.for_each(|event, place| {
            let Some(reason) = reason_for(refusals, place) else { return };
            let mut document = Vec::new();
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            indexer.choose(event);
            event.write_document_avoiding(STORE_FIELDS, &mut document);
            let as_string = |_| {
                serde_json::value::to_raw_value(&serde_json::json!({"message": text(&document)})).expect("plain data")
            };
            let document = RawValue::from_string(text(&document)).unwrap_or_else(as_string);
            letters.push(Letter {
                version: 1,
                index: text(&indexer.name),
                id: text(&event.id()),
                reason: reason.into(),
                document,
            });
        });
        self.dead_letters.keep(&letters, &self.bulk).await
    }
}
