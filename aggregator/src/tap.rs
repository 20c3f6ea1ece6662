//! Live events for `millrace tap`.
//!
//! An aggregator cannot ask the cluster who a caller is. So it writes a key to its own log, and a caller who
//! comes back with the key has shown that they may read this namespace's pod logs.
//!
//! A tap reads the queue without a cursor. If it falls behind it skips ahead, and delivery never waits for it.

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::{StatusCode, body::Frame};
use millrace_common::{lock, random_id};
use millrace_crds::{LogPipeline, When};
use millrace_queue::{Position, Queue, ReadResult};
use millrace_transform::{Condition, Disposition, Processor};
use millrace_transport::admin::{self, Query, Response};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const KEY_LIFE: Duration = Duration::from_secs(20);
const MOST_KEYS: usize = 16;
const MOST_TAPS: usize = 4;
const MOST_BEHIND: u64 = 4 << 20;
/// With the size of a read, this bounds the CPU that a tap can take.
const PAUSE: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 256 << 10;
/// An empty line, by which both ends learn if the other has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub struct Taps {
    keys: Mutex<Vec<(String, Instant)>>,
    places: Arc<Semaphore>,
}

struct Tap {
    queue: Queue,
    next: Position,
    processor: Processor,
    filter: Option<Condition>,
    _place: OwnedSemaphorePermit,
}

impl Taps {
    pub fn new() -> Self {
        Self { keys: Mutex::default(), places: Arc::new(Semaphore::new(MOST_TAPS)) }
    }

    /// Answers with a name by which the caller finds the key in the log.
    pub fn issue_key(&self) -> Response {
        let mut keys = lock(&self.keys);
        keys.retain(|(_, since)| since.elapsed() < KEY_LIFE);
        if keys.len() >= MOST_KEYS {
            return admin::text(StatusCode::TOO_MANY_REQUESTS, "too many taps are being opened; try again shortly");
        }
        let name = format!("tap-{:016x}", random_id());
        let key = format!("{:016x}{:016x}", random_id(), random_id());
        tracing::warn!("a tap was asked for; its key, good once, is {name}={key}");
        keys.push((key, Instant::now()));
        admin::text(StatusCode::OK, name)
    }

    pub fn open(&self, query: &Query, queue: &Queue, pipeline: &LogPipeline) -> Response {
        let is_given =
            |(key, since): &mut (String, Instant)| query.get("key") == Some(key) && since.elapsed() < KEY_LIFE;
        if lock(&self.keys).extract_if(.., is_given).count() == 0 {
            return admin::text(StatusCode::FORBIDDEN, "a tap needs a key from this pod's log");
        }
        let compile =
            |json: &String| Condition::new(&serde_json::from_str::<When>(json).map_err(|error| error.to_string())?);
        let (filter, processor) =
            match (query.get("when").map(compile).transpose(), Processor::new(&pipeline.spec.transforms)) {
                (Ok(filter), Ok(processor)) => (filter, processor),
                (Err(problem), _) | (_, Err(problem)) => return admin::text(StatusCode::BAD_REQUEST, problem),
            };
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return admin::text(StatusCode::TOO_MANY_REQUESTS, format_args!("{MOST_TAPS} taps are open already"));
        };
        let tap = Tap { queue: queue.clone(), next: queue.end(), processor, filter, _place: place };
        let frames = futures::stream::unfold(tap, |mut tap| async {
            let lines = tokio::time::timeout(KEEP_ALIVE, tap.more()).await.unwrap_or_else(|_| b"\n".into());
            Some((Ok(Frame::data(Bytes::from(lines))), tap))
        });
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

impl Tap {
    /// Documents, one a line. A line that is a bare number says how many events were skipped.
    async fn more(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut ends = self.queue.watch_end();
        while out.is_empty() {
            tokio::time::sleep(PAUSE).await;
            let Ok(end) = ends.wait_for(|end| *end > self.next).await.map(|end| *end) else { continue };
            let read =
                (end.byte - self.next.byte <= MOST_BEHIND).then(|| self.queue.read(self.next, end, READ_BYTES).ok());
            let Some(ReadResult::Records(records)) = read.flatten() else {
                return format!("{}\n", end.event - std::mem::replace(&mut self.next, end).event).into_bytes();
            };
            self.next = records.last().map_or(end, |record| record.end());
            tokio::task::block_in_place(|| {
                for batch in records.iter().flat_map(|record| record.group.batches()) {
                    let _ = self.processor.process(&batch, |event, disposition| {
                        if disposition == Disposition::Kept
                            && self.filter.as_mut().is_none_or(|filter| filter.holds(event).unwrap_or(false))
                        {
                            event.write_document(&mut out);
                            out.push(b'\n');
                        }
                    });
                }
            });
        }
        out
    }
}
