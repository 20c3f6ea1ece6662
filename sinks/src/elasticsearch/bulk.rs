//! The bulk API's lines, and what its answer says of each document.

use millrace_event::json;
use serde::Deserialize;
use std::collections::BTreeMap;

use super::client::{describe, error_of};
use crate::{
    contract::{ErrorKind, Failure, RequestError, Response},
    http,
};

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

/// Reads the answer to a request of `count` documents.
pub fn read_response(response: &http::Response, count: usize) -> Result<Response, RequestError> {
    if !response.status.is_success() {
        return Err(error_of(response));
    }
    let start = &response.body[..response.body.len().min(64)];
    if memchr::memmem::find(start, b"\"errors\":false").is_some() {
        return Ok(Response::new());
    }
    match serde_json::from_slice(&response.body) {
        Ok(Results { items }) if items.len() == count && items.iter().all(|item| item.len() == 1) => {
            let items = items.iter().flat_map(BTreeMap::values).enumerate();
            Ok(items.filter_map(|(at, item)| Some((at, item.failure()?))).collect())
        }
        _ => Err(ErrorKind::Unavailable
            .because(format_args!("the answer is not that of Elasticsearch's bulk API: {}", describe(response)))),
    }
}
