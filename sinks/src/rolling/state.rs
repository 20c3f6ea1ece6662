//! What a writer knows of its unfinished files. It is kept beside the queue, as JSON.

use millrace_common::disk::{self, DiskError, IoContext};
use millrace_crds::{FileCompression, FileFormat};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::Path};

use super::staging::Target;
use crate::contract::SetupError;

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub version: u32,
    /// Names its staging folder, and makes its files' names unique.
    pub writer: u64,
    pub next_number: u64,
    /// The queue's events before this one are in the files.
    pub written_to: u64,
    pub open: BTreeMap<u64, OpenFile>,
    /// Those that may be unfinished under an earlier `path`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_behind: BTreeMap<u64, OpenFile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenFile {
    /// The folder and the prefix of the events that go in it.
    pub stem: String,
    pub destination: String,
    /// The fixed part of the `path` that it was begun under. Release 0.1.0 did not note it.
    #[serde(default)]
    pub base: Option<String>,
    /// Of the store that it was begun in, for a bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Without it, the name tells.
    #[serde(default)]
    pub format: Option<FileFormat>,
    /// An Avro file's name does not tell.
    pub compression: FileCompression,
    pub length: u64,
    pub events: u64,
    /// Before compression.
    pub size: u64,
    pub opened_at: i64,
    pub written_at: i64,
}

impl State {
    pub fn of_new_writer() -> Self {
        let writer = millrace_common::random_id() >> 16;
        Self {
            version: VERSION,
            writer,
            next_number: 1,
            written_to: 0,
            open: BTreeMap::new(),
            left_behind: BTreeMap::new(),
        }
    }

    /// `None` if there is none, or it is damaged.
    pub fn read(path: &Path) -> Result<Option<Self>, SetupError> {
        let bytes = match std::fs::read(path).io_context("read", path) {
            Err(error) if error.is_not_found() => return Ok(None),
            bytes => bytes?,
        };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(state) if state.version > VERSION => Err(SetupError::Newer(path.into())),
            Ok(state) => Ok(Some(state)),
            Err(error) => {
                tracing::warn!("{} is damaged: {error}", path.display());
                Ok(None)
            }
        }
    }

    pub fn save(&self, path: &Path) -> Result<(), DiskError> {
        disk::replace(path, &serde_json::to_vec(self).expect("plain data")).map(drop)
    }
}

impl OpenFile {
    pub fn target(&self) -> Target {
        Target { path: self.destination.clone(), is_parquet: self.format == Some(FileFormat::Parquet) }
    }

    /// Where its hidden folder may be.
    pub fn possible_bases(&self) -> Vec<&str> {
        match &self.base {
            Some(base) => vec![base],
            None => self
                .destination
                .match_indices('/')
                .filter(|&(at, _)| at > 0)
                .map(|(at, _)| &self.destination[..at])
                .collect(),
        }
    }
}
