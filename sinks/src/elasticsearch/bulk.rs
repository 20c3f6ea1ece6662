//! The bulk API's lines, and what its answer says of each document.

use millrace_event::json;
use serde::Deserialize;
use std::collections::BTreeMap;

use super::client::{describe, error_of, error_type};
use crate::{
    contract::{ErrorKind, Failure, RequestError, Response},
    http,
};

/// The reason for a refusal whose cause the store does not give.
pub const IN_FAILURE_STORE: &str = "the data stream put it in its failure store";

/// An action line up to its id.
#[derive(Clone, Default)]
pub struct Action(Vec<u8>);

impl Action {
    pub fn for_index(index: &[u8]) -> Self {
        let mut action = Self::default();
        action.set_index(index);
        action
    }

    pub fn set_index(&mut self, index: &[u8]) {
        self.0.clear();
        self.0.extend_from_slice(b"{\"create\":{\"_index\":");
        json::quote(&mut self.0, index);
        self.0.extend_from_slice(b",\"_id\":\"");
    }

    /// The event's id in a whole action line.
    pub fn id_in(line: &[u8]) -> Option<[u8; 28]> {
        line.trim_ascii_end().strip_suffix(b"\"}}")?.last_chunk().copied()
    }

    /// `id` must need no escaping, and `write_document` must write one line.
    #[inline]
    pub fn write(&self, id: &[u8], out: &mut Vec<u8>, write_document: impl FnOnce(&mut Vec<u8>)) {
        out.extend_from_slice(&self.0);
        out.extend_from_slice(id);
        out.extend_from_slice(b"\"}}\n");
        write_document(out);
        out.push(b'\n');
    }
}

/// An item's action line, with its end, and its document, without.
pub fn split_item(item: &[u8]) -> (&[u8], &[u8]) {
    let (action, document) = item.split_at(memchr::memchr(b'\n', item).map_or(0, |end| end + 1));
    (action, document.trim_ascii_end())
}

fn index_of(item: &[u8]) -> String {
    let action: serde_json::Value = serde_json::from_slice(split_item(item).0).unwrap_or_default();
    action["create"]["_index"].as_str().unwrap_or_default().into()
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
    #[serde(default)]
    failure_store: String,
}

pub const READ_ONLY: &str = "the index or the cluster is read-only; free some disk, or lift the block";

/// What keeps an index from being written to, by the error's type, with what to do about it.
const BLOCKS: [(&str, &str); 6] = [
    ("cluster_block_exception", READ_ONLY),
    ("index_closed_exception", "open the index"),
    ("index_not_found_exception", "create the index, or allow that in action.auto_create_index"),
    ("security_exception", "the user needs create_doc, create_index and auto_configure on it"),
    ("validation_exception", "the store cannot create it; the cluster may have used up its shards"),
    ("invalid_index_name_exception", "the store does not take that name; change the sink's index"),
];

/// Those that have no type of their own, by a phrase in the reason.
const SETUP_FAULTS: [(&str, &str); 4] = [
    ("no write index", "the alias has no write index"),
    ("pipeline with id", "its ingest pipeline is missing"),
    ("maximum shards open", "the cluster has used up its shards"),
    ("maximum normal shards open", "the cluster has used up its shards"),
];

impl Item {
    /// The status alone misleads: a full disk is 429, and a closed index 400. The store's reason may quote the
    /// document, so only a refusal has it.
    fn failure(&self, index: impl Fn() -> String) -> Option<Failure> {
        let status = self.status;
        if self.failure_store == "used" {
            return Some(Failure::Refused(IN_FAILURE_STORE.into()));
        }
        // With `create`, 409 means that an earlier try got through.
        if matches!(status, 200..=299 | 409) {
            return None;
        }
        let kind = error_type(&self.error);
        let reason = self.error["reason"].as_str().unwrap_or_default();
        let setup_fault = SETUP_FAULTS.iter().find(|(phrase, _)| !kind.contains("parsing") && reason.contains(phrase));
        let cause = || format!("{status} {kind} for the index {}", index());
        Some(match (setup_fault.or(BLOCKS.iter().find(|(block, _)| *block == kind)), status) {
            (Some((_, advice)), _) => Failure::Hold(format!("{}: {advice}", cause())),
            (None, 401 | 403 | 404) => Failure::Hold(cause()),
            (None, 408 | 429 | 500..) => Failure::Retry(cause()),
            (None, _) => Failure::Refused(format!("{status} {kind}: {reason:.300}")),
        })
    }
}

/// Reads the answer to a request of `count` items, which `sent` gives by their place.
pub fn read_response<'a>(
    response: &http::Response,
    count: usize,
    sent: impl Fn(usize) -> &'a [u8],
) -> Result<Response, RequestError> {
    if !response.status.is_success() {
        return Err(error_of(response));
    }
    let start = &response.body[..response.body.len().min(64)];
    // A document that goes to a failure store is no error to the store.
    if memchr::memmem::find(start, b"\"errors\":false").is_some()
        && memchr::memmem::find(&response.body, b"failure_store").is_none()
    {
        return Ok(Response::new());
    }
    match serde_json::from_slice(&response.body) {
        Ok(Results { items }) if items.len() == count && items.iter().all(|item| item.len() == 1) => {
            let items = items.iter().flat_map(BTreeMap::values).enumerate();
            Ok(items.filter_map(|(at, item)| Some((at, item.failure(|| index_of(sent(at)))?))).collect())
        }
        _ => Err(ErrorKind::Unavailable
            .because(format_args!("the answer is not that of Elasticsearch's bulk API: {}", describe(response)))),
    }
}
