//! What running sidecars and aggregators say about themselves, as JSON at `/status` and over the hop.
//! Readers ignore fields that they do not know, and default those that are missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::Source;

pub use crate::component::Component;

/// A process's whole answer at `/status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// One for each pipeline that the process is a sidecar of.
    pub sidecars: Vec<SidecarReport>,
    pub aggregator: Option<AggregatorReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub part: Component,
    /// For people.
    pub cause: String,
    /// Version 1 of the contract has none.
    kind: Option<FaultKind>,
}

/// The faults that have advice of their own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FaultKind {
    UnreadableFile,
    #[serde(other)]
    Other,
}

impl Fault {
    pub fn new(part: Component, kind: FaultKind, cause: String) -> Self {
        Self { part, cause, kind: Some(kind) }
    }

    pub fn kind(&self) -> FaultKind {
        match self.kind {
            Some(kind) => kind,
            // A version 1 sidecar's wording can no longer change.
            None if self.cause.contains("cannot read") => FaultKind::UnreadableFile,
            None => FaultKind::Other,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SidecarReport {
    pub pipeline: String,
    pub host: String,
    pub version: Version,
    pub read: u64,
    pub pending: u64,
    pub lost_events: u64,
    pub lost_bytes: u64,
    pub aggregators: usize,
    pub sources: Vec<SourceReport>,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceReport {
    pub name: String,
    pub files: u64,
    pub unread_bytes: u64,
}

/// Which state of which `LogPipeline` object something runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Version {
    pub uid: String,
    pub generation: i64,
}

impl Version {
    /// An object that was deleted and made again starts its generations over.
    pub fn replaces(&self, other: &Self) -> bool {
        !self.uid.is_empty() && (self.uid != other.uid || self.generation > other.generation)
    }
}

/// The part of a pipeline that sidecars run. Aggregators hand it to those whose version is behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SidecarSources {
    pub version: Version,
    pub sources: Vec<Source>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AggregatorReport {
    pub pipeline: String,
    pub version: Version,
    /// It has been told to take no more events, and no more are on their way in.
    pub is_retired: bool,
    pub queue_bytes: u64,
    pub queue_capacity: u64,
    pub sinks: Vec<SinkReport>,
    pub faults: Vec<Fault>,
    /// The sidecars that report to this aggregator. Each reports to one.
    pub fleet: Fleet,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fleet {
    pub sidecars: u64,
    /// Those that run an older version of the pipeline.
    pub behind: u64,
    pub lost_events: u64,
    pub lost_bytes: u64,
    pub sources: Vec<SourceReport>,
    /// The first few, by host.
    pub faults: BTreeMap<String, Fault>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SinkReport {
    pub name: String,
    pub received: u64,
    pub delivered: u64,
    pub pending: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub lost: u64,
    pub lag_seconds: f64,
    pub error: Option<String>,
    /// Only for `/status?host=NAME`: what became of that host's events since the pipeline last changed.
    pub of_host: Option<HostCounts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostCounts {
    pub passed: u64,
    /// They did not pass the sink's `when`.
    pub unwanted: u64,
    /// By the index of the transform that dropped them.
    pub dropped: BTreeMap<usize, u64>,
}
