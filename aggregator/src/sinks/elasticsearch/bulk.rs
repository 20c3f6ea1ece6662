//! Sends documents until each is stored, held or refused.

use bytes::Bytes;
use elasticsearch::http::{Method, StatusCode};
use millrace_common::{backoff::Backoff, lock};
use millrace_event::json;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::client::{Client, Reply, Request, Silence, TIMEOUT};
use crate::feed::RETRY_CAP;

const LARGEST_REQUEST: usize = 8 << 20;
const SMALLEST_REQUEST: usize = 64 << 10;
/// Items that fail this often in a row are held, so that an index that is down does not hold up others.
const ITEM_ROUNDS: usize = 6;
const FILTER: &str = "errors,error,items.*.status,items.*.error.type,items.*.error.reason";

/// Buffers that come back when their request is over. A fresh one costs a page fault for each 4 KiB.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

pub struct Documents {
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
    home: Buffers,
}

impl Buffers {
    pub fn documents(&self) -> Documents {
        Documents { bytes: lock(&self.0).pop().unwrap_or_default(), ends: Vec::new(), home: self.clone() }
    }
}

impl Documents {
    /// The start of the action line for documents in `index`.
    pub fn action(index: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(b"{\"create\":{\"_index\":");
        json::quote(out, index);
        out.extend_from_slice(b",\"_id\":\"");
    }

    /// `id` must need no escaping, and `write` must write one line.
    #[inline]
    pub fn add(&mut self, action: &[u8], id: &[u8], write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend_from_slice(action);
        self.bytes.extend_from_slice(id);
        self.bytes.extend_from_slice(b"\"}}\n");
        write(&mut self.bytes);
        self.bytes.push(b'\n');
        self.ends.push(self.bytes.len());
    }
}

impl AsRef<[u8]> for Documents {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Documents {
    fn drop(&mut self) {
        if self.bytes.capacity() <= LARGEST_REQUEST {
            self.bytes.clear();
            lock(&self.home.0).push(std::mem::take(&mut self.bytes));
        }
    }
}

/// Why a document was not stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The store is busy.
    Retry(String),
    /// Its index cannot be written until someone acts.
    Hold(String),
    /// There is something about this document.
    Refused(String),
}

#[derive(Deserialize)]
struct Results {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    #[serde(default)]
    error: serde_json::Value,
}

impl Item {
    /// The status alone misleads: a full disk is 429, and a closed index 400.
    fn failure(&self) -> Option<Failure> {
        const BLOCKS: [&str; 6] =
            ["cluster_block", "index_closed", "index_not_found", "security", "validation", "invalid_index_name"];
        const SETUP_FAULTS: [&str; 4] =
            ["no write index", "pipeline with id", "maximum shards open", "maximum normal shards open"];
        // With `create`, 409 means that an earlier try got through.
        if matches!(self.status, 200..=299 | 409) {
            return None;
        }
        let kind = self.error["type"].as_str().unwrap_or_default();
        let reason = self.error["reason"].as_str().unwrap_or_default();
        let is_block = kind.strip_suffix("_exception").is_some_and(|kind| BLOCKS.contains(&kind))
            || !kind.contains("parsing") && SETUP_FAULTS.iter().any(|fault| reason.contains(fault));
        let cause = format!("{} {kind}: {reason:.300}", self.status);
        Some(match self.status {
            _ if is_block => Failure::Hold(cause),
            401 | 403 | 404 => Failure::Hold(cause),
            408 | 429 | 500.. => Failure::Retry(cause),
            _ => Failure::Refused(cause),
        })
    }
}

/// `None` if this is not the answer to a bulk request of `count` documents.
fn failures(reply: &Reply, count: usize) -> Option<Vec<(usize, Failure)>> {
    if memchr::memmem::find(&reply.body[..reply.body.len().min(64)], b"\"errors\":false").is_some() {
        return Some(Vec::new());
    }
    let items = serde_json::from_slice::<Results>(&reply.body).ok()?.items;
    let failures = items.iter().enumerate().filter_map(|(at, item)| Some((at, item.values().next()?.failure()?)));
    (items.len() == count && items.iter().all(|item| item.len() == 1)).then(|| failures.collect())
}

pub struct Bulk {
    pub client: Client,
    /// Lowered when the store says that a request is too large.
    request_bytes: AtomicUsize,
}

impl Bulk {
    pub fn new(client: Client) -> Self {
        Self { client, request_bytes: AtomicUsize::new(LARGEST_REQUEST) }
    }

    /// Returns the documents that were held or refused, by their place. `report` hears of each failure that is
    /// tried again, and ends the sending by returning an error.
    pub async fn send<E>(
        &self,
        mut documents: Documents,
        report: impl Fn(&str) -> Result<(), E>,
    ) -> Result<Vec<(usize, Failure)>, E> {
        let ends = std::mem::take(&mut documents.ends);
        let bytes = Bytes::from_owner(documents);
        let range = |at: usize| at.checked_sub(1).map_or(0, |before| ends[before])..ends[at];
        let (mut waiting, mut failed): (Vec<usize>, _) = ((0..ends.len()).collect(), Vec::new());
        let mut backoff = Backoff::up_to(RETRY_CAP);
        let mut limit = LARGEST_REQUEST;
        let mut timeout = TIMEOUT;
        let mut refusals = 0;
        let mut item_rounds = 0;
        while !waiting.is_empty() {
            limit = limit.min(self.request_bytes.load(Ordering::Relaxed));
            let (count, body) = first_request(&bytes, waiting.iter().map(|&at| range(at)), limit);
            let size = body.len();
            let body = Some(("application/x-ndjson", body));
            let request =
                Request { method: Method::Post, path: "_bulk", query: &[("filter_path", FILTER)], body, timeout };
            let cause = match self.client.send(request).await {
                Ok(reply) if reply.status.is_success() => match failures(&reply, count) {
                    Some(failures) => {
                        let sent: Vec<_> = waiting.drain(..count).collect();
                        item_rounds = if failures.len() < count { 0 } else { item_rounds + 1 };
                        let (again, cause) = sort_out(failures, &sent, item_rounds >= ITEM_ROUNDS, &mut failed);
                        waiting.splice(..0, again);
                        let Some(cause) = cause else { continue };
                        cause
                    }
                    None => format!("the answer is not that of Elasticsearch's bulk API: {}", reply.describe()),
                },
                Ok(reply) if reply.status == StatusCode::PAYLOAD_TOO_LARGE => {
                    if count == 1 {
                        failed.push((waiting.remove(0), Failure::Refused("413: too large for the store".into())));
                    } else {
                        limit = size / 2;
                        self.request_bytes.fetch_min(limit.max(SMALLEST_REQUEST), Ordering::Relaxed);
                    }
                    continue;
                }
                Ok(reply) => {
                    refusals += 1;
                    // A circuit breaker may never let this size through.
                    if reply.status == StatusCode::TOO_MANY_REQUESTS && refusals % 3 == 0 {
                        limit = limit.min((size / 2).max(SMALLEST_REQUEST));
                    }
                    format!("{}{}", reply.describe(), remedy(reply.status))
                }
                Err(silence) => {
                    if silence.kind == Silence::TimedOut {
                        timeout = (2 * timeout).min(4 * TIMEOUT);
                    }
                    silence.cause
                }
            };
            report(&cause)?;
            backoff.wait().await;
        }
        failed.sort_by_key(|(at, _)| *at);
        Ok(failed)
    }
}

/// Returns the documents to try again and why, and adds the others to `failed`.
fn sort_out(
    failures: Vec<(usize, Failure)>,
    sent: &[usize],
    gives_up: bool,
    failed: &mut Vec<(usize, Failure)>,
) -> (Vec<usize>, Option<String>) {
    let mut again = Vec::new();
    let mut why = None;
    for (at, failure) in failures {
        match failure {
            Failure::Retry(cause) if gives_up => failed.push((sent[at], Failure::Hold(cause))),
            Failure::Retry(cause) => {
                again.push(sent[at]);
                why = Some(cause);
            }
            failure => failed.push((sent[at], failure)),
        }
    }
    (again, why)
}

/// As many of the documents as fit in `limit`, and at least one. They are copied only if they are not together.
fn first_request(bytes: &Bytes, documents: impl Iterator<Item = Range<usize>>, limit: usize) -> (usize, Bytes) {
    let mut runs = Vec::<Range<usize>>::new();
    let mut count = 0;
    let mut size = 0;
    for document in documents {
        size += document.len();
        if size > limit && count > 0 {
            break;
        }
        count += 1;
        match runs.last_mut().filter(|run| run.end == document.start) {
            Some(run) => run.end = document.end,
            None => runs.push(document),
        }
    }
    match &runs[..] {
        [only] => (count, bytes.slice(only.clone())),
        _ => (count, runs.into_iter().map(|run| &bytes[run]).collect::<Vec<_>>().concat().into()),
    }
}

fn remedy(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "; check the sink's username and password, or its apiKey",
        403 => "; the user needs create_doc and create_index on the sink's indices",
        400 | 404 | 405 => "; check that hosts names Elasticsearch itself, with the right scheme",
        _ => "",
    }
}
