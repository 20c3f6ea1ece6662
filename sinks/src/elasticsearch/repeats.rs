//! Finds events that an earlier try stored in another index, where `create` would not meet them: before a rollover,
//! or under the date of an earlier reading.
//!
//! Looking up every id would double the store's work. Repeats come in runs, though, and mostly where a stream is new
//! to this process or has gone back. So a few ids are tried first, and all of them only if one is found.

use elasticsearch::{MgetParts, SearchParts};
use millrace_common::lock;
use millrace_event::{batch::StreamKey, parse_id};
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::client::{Node, describe};
use crate::{
    contract::{ErrorKind, RequestError},
    http::Method,
};

pub type Id = [u8; 28];

/// Past this many, all streams are new again.
const MAX_STREAMS: usize = 32_768;
/// Well below the store's limit of 10,000 hits.
const IDS_IN_A_LOOKUP: usize = 2000;
/// Events wait through this many failed lookups in a row. Then they go without, for a while.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(60);

/// Where an event's earlier try may be.
#[derive(Clone, Copy)]
pub enum Elsewhere<'a> {
    /// The indices behind an alias or a data stream.
    Generations(&'a [String]),
    /// The indices that differ from `index` in their time.
    Family { pattern: &'a str, index: &'a str },
}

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
    /// Which of `ids` are stored already.
    pub async fn find(&self, node: Node<'_>, place: Elsewhere<'_>, ids: &[Id]) -> Result<HashSet<Id>, RequestError> {
        if lock(&self.0).paused_until.is_some_and(|until| Instant::now() < until) {
            return Ok(HashSet::new());
        }
        let runs: Vec<_> = ids.chunk_by(|a, b| a[..16] == b[..16]).collect();
        let samples = self.samples(place, &runs);
        let lookup = async {
            let found = look_up(node, place, &samples).await?;
            if found.is_empty() || samples.len() == ids.len() { Ok(found) } else { look_up(node, place, ids).await }
        };
        let found = lookup.await;
        let mut state = lock(&self.0);
        match found {
            Ok(found) => {
                state.failures = if samples.is_empty() { state.failures } else { 0 };
                state.note_runs(&runs, &found);
                Ok(found)
            }
            Err(error) => state.note_failure(error).map(|()| HashSet::new()),
        }
    }

    fn samples(&self, place: Elsewhere, runs: &[&[Id]]) -> Vec<Id> {
        let state = lock(&self.0);
        let mut samples = Vec::new();
        for run in runs {
            let is_advancing = position(&run[0])
                .is_some_and(|(stream, offset)| state.offsets.get(&stream).is_some_and(|&seen| offset > seen));
            match (place, is_advancing) {
                (Elsewhere::Generations(_), false) => samples.extend(*run),
                (Elsewhere::Family { .. }, true) => {}
                // An advancing stream may still repeat what another aggregator stored just before a rollover.
                _ => samples.extend(run.iter().step_by((run.len() - 1).max(1))),
            }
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
        self.failures += u32::from(error.kind != ErrorKind::Unreachable);
        if error.kind == ErrorKind::Unreachable || error.kind != ErrorKind::Failed && self.failures <= TRIES {
            return Err(error);
        }
        if self.paused_until.replace(Instant::now() + PAUSE).is_none() {
            tracing::info!("cannot look for repeats in other indices, which needs the permission to read: {error}");
        }
        Ok(())
    }
}

async fn look_up(node: Node<'_>, place: Elsewhere<'_>, ids: &[Id]) -> Result<HashSet<Id>, RequestError> {
    let mut found = HashSet::new();
    for ids in ids.chunks(IDS_IN_A_LOOKUP) {
        let ids: Vec<_> = ids.iter().map(|id| String::from_utf8_lossy(id)).collect();
        let mut documents = Vec::new();
        match place {
            // Unlike a search, this sees what has not been refreshed yet.
            Elsewhere::Generations(indices) => {
                let wanted =
                    indices.iter().flat_map(|index| ids.iter().map(move |id| json!({"_index": index, "_id": id})));
                let query = [("_source", "false"), ("filter_path", "docs._id,docs.found")];
                let body = json!({"docs": wanted.collect::<Value>()});
                let answer = post(node, &MgetParts::None.url(), &query, &body).await?;
                documents.extend(list(&answer["docs"]).filter(|it| it["found"] == true).filter_map(id_of));
            }
            Elsewhere::Family { pattern, index } => {
                let query = [("filter_path", "hits.hits._id,hits.hits._index")];
                let body = json!({"size": 2 * ids.len(), "_source": false, "query": {"ids": {"values": ids}}});
                let answer = post(node, &SearchParts::Index(&[pattern]).url(), &query, &body).await?;
                let is_ours = |hit: &&Value| hit["_index"].as_str().is_some_and(|other| differ_in_digits(index, other));
                documents.extend(list(&answer["hits"]["hits"]).filter(is_ours).filter_map(id_of));
            }
        }
        found.extend(documents);
    }
    Ok(found)
}

async fn post(node: Node<'_>, path: &str, query: &[(&str, &str)], body: &Value) -> Result<Value, RequestError> {
    let response = node.ask(Method::POST, path, query, Some(body)).await?;
    if !response.status.is_success() {
        return Err(ErrorKind::Failed.because(describe(&response)));
    }
    Ok(response.json())
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn id_of(document: &Value) -> Option<Id> {
    document["_id"].as_str()?.as_bytes().try_into().ok()
}

/// The pattern of `a-%Y.%m` also covers `a-%Y.%m.%d`, where another sink may store the same events.
fn differ_in_digits(one: &str, other: &str) -> bool {
    let is_alike = |(a, b): (u8, u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
    one.len() == other.len() && one.bytes().zip(other.bytes()).all(is_alike)
}
