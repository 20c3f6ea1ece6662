//! Finds events that an earlier try stored before a rollover, where `create` would not meet them.
//!
//! Indices of other dates are not searched. A job that writes the same file anew each day gives the same ids, and its
//! lines would be lost as repeats.
//!
//! Looking up every id would double the store's work. Repeats come in runs, though, and mostly where a stream is new
//! to this process or has gone back. So a few ids are tried first, and all of them only if one is found.

use elasticsearch::MgetParts;
use millrace_common::lock;
use millrace_event::{batch::StreamKey, parse_id};
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::client::{Node, describe, error_type};
use crate::contract::{ErrorKind, RequestError};

pub type Id = [u8; 28];

/// Past this many, all streams are new again.
const MAX_STREAMS: usize = 32_768;
const IDS_IN_A_LOOKUP: usize = 2000;
/// Events wait through this many failed lookups in a row. Then they go without.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(60);

/// For one alias or data stream.
#[derive(Default)]
pub struct Repeats(Mutex<State>);

#[derive(Default)]
struct State {
    /// The highest offset of each stream that has been let through. One that is repeating itself has none.
    offsets: HashMap<[u8; 12], u64>,
    failures: u32,
    paused_until: Option<Instant>,
}

fn position(id: &Id) -> Option<([u8; 12], u64)> {
    parse_id(id).map(|(StreamKey(stream), offset)| (stream, offset))
}

impl Repeats {
    /// Which of `ids` are stored already in `indices`.
    pub async fn find(&self, node: Node<'_>, indices: &[String], ids: &[Id]) -> Result<HashSet<Id>, RequestError> {
        if lock(&self.0).is_paused() {
            return Ok(HashSet::new());
        }
        let runs: Vec<_> = ids.chunk_by(|a, b| a[..16] == b[..16]).collect();
        let samples = self.samples(&runs);
        let lookup = async {
            let found = look_up(node, indices, &samples).await?;
            if found.is_empty() || samples.len() == ids.len() { Ok(found) } else { look_up(node, indices, ids).await }
        };
        let found = lookup.await;
        let mut state = lock(&self.0);
        match found {
            Ok(found) => {
                state.failures = 0;
                state.note_runs(&runs, &found);
                Ok(found)
            }
            Err(error) => state.note_failure(error).map(|()| HashSet::new()),
        }
    }

    /// Shows whether failed lookups were part of an outage. Resends follow one, so it must not pause them.
    pub fn note_bulk(&self, is_accepted: bool) {
        let mut state = lock(&self.0);
        if state.failures <= TRIES || state.is_paused() {
            return;
        }
        if is_accepted {
            state.pause("the store takes events, but lookups keep failing");
        } else {
            state.failures = 0;
        }
    }

    fn samples(&self, runs: &[&[Id]]) -> Vec<Id> {
        let state = lock(&self.0);
        let mut samples = Vec::new();
        for run in runs {
            let is_advancing = position(&run[0])
                .is_some_and(|(stream, offset)| state.offsets.get(&stream).is_some_and(|&seen| offset > seen));
            // An advancing stream may still repeat what another aggregator stored just before a rollover.
            let step = if is_advancing { (run.len() - 1).max(1) } else { 1 };
            samples.extend(run.iter().step_by(step));
        }
        samples
    }
}

impl State {
    fn note_runs(&mut self, runs: &[&[Id]], found: &HashSet<Id>) {
        if self.offsets.len() > MAX_STREAMS {
            self.offsets.clear();
        }
        for last in runs.iter().filter_map(|run| run.last()) {
            let Some((stream, offset)) = position(last) else { continue };
            if found.contains(last) {
                self.offsets.remove(&stream);
            } else {
                let seen = self.offsets.entry(stream).or_default();
                *seen = offset.max(*seen);
            }
        }
    }

    /// In doubt, doubling beats a stall.
    fn note_failure(&mut self, error: RequestError) -> Result<(), RequestError> {
        match error.kind {
            ErrorKind::Unreachable => Err(error),
            ErrorKind::Failed => {
                self.pause(&format!("that needs the permission to read: {error}"));
                Ok(())
            }
            _ => {
                self.failures += 1;
                if self.failures <= TRIES { Err(error) } else { Ok(()) }
            }
        }
    }

    fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|until| Instant::now() < until)
    }

    fn pause(&mut self, cause: &str) {
        if self.paused_until.replace(Instant::now() + PAUSE).is_none() {
            tracing::info!("cannot look for repeats from before a rollover; {cause}");
        }
    }
}

/// Unlike a search, this sees what has not been refreshed yet.
async fn look_up(node: Node<'_>, indices: &[String], ids: &[Id]) -> Result<HashSet<Id>, RequestError> {
    let mut found = HashSet::new();
    for ids in ids.chunks(IDS_IN_A_LOOKUP) {
        let ids: Vec<_> = ids.iter().map(|id| String::from_utf8_lossy(id)).collect();
        let wanted = indices.iter().flat_map(|index| ids.iter().map(move |id| json!({"_index": index, "_id": id})));
        let query = [("_source", "false"), ("filter_path", "docs._id,docs.found,docs.error.type")];
        let body = json!({"docs": wanted.collect::<Value>()});
        let response = node.ask_shards(&MgetParts::None.url(), &query, &body).await?;
        if !response.status.is_success() {
            return Err(ErrorKind::Failed.because(describe(&response)));
        }
        for document in list(&response.json()["docs"]) {
            check_answered(&document["error"])?;
            found.extend(id_of(document).filter(|_| document["found"] == true));
        }
    }
    Ok(found)
}

/// A shard that does not answer may have the document.
fn check_answered(error: &Value) -> Result<(), RequestError> {
    match error_type(error) {
        _ if error.is_null() => Ok(()),
        // Waiting would not help, and the other indices can still tell.
        "index_not_found_exception" | "index_closed_exception" => Ok(()),
        kind @ "security_exception" => Err(ErrorKind::Failed.because(kind)),
        kind => Err(ErrorKind::Unavailable.because(format_args!("a shard did not answer a lookup of ids: {kind}"))),
    }
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn id_of(document: &Value) -> Option<Id> {
    document["_id"].as_str()?.as_bytes().try_into().ok()
}
