//! What running sidecars and aggregators say about themselves, as JSON at `/status` and over the hop.
//! Readers ignore fields that they do not know, and default those that are missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::{MaxDelay, Source};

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
    /// Events are delivered, but are not found where people will look.
    Mapping,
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
    /// It writes faster than a sink takes events, and its lines wait in its files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_throttled: bool,
    /// Only a node agent has these: the pods that it reads for this pipeline. Its `host` is its node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<Vec<PodReport>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodReport {
    pub namespace: String,
    pub name: String,
    pub files: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unread_bytes: u64,
    /// Since the agent's start.
    #[serde(skip_serializing_if = "is_zero")]
    pub lost_bytes: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_throttled: bool,
    /// Why some of its output cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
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
#[serde(rename_all = "camelCase")]
pub struct SidecarSources {
    pub version: Version,
    pub sources: Vec<Source>,
    #[serde(default, skip_serializing_if = "MaxDelay::is_default")]
    pub max_delay: MaxDelay,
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
    /// By node: how many pods its agent reads.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, u64>,
    /// Those that run an older version of the pipeline.
    pub behind: u64,
    pub lost_events: u64,
    pub lost_bytes: u64,
    /// By host, also of sidecars that have ended or report elsewhere now.
    pub losses: BTreeMap<String, Losses>,
    pub sources: Vec<SourceReport>,
    /// The first few, by host.
    pub faults: BTreeMap<String, Fault>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    pub events: u64,
    pub bytes: u64,
}

impl Losses {
    /// Those of all sidecars. One that has reported to several aggregators counts once.
    pub fn of_sidecars<'a>(reports: impl Iterator<Item = &'a AggregatorReport>) -> Self {
        let mut running = Self::default();
        let mut by_host = BTreeMap::<_, Self>::new();
        for AggregatorReport { fleet, .. } in reports {
            running = running.plus(Self { events: fleet.lost_events, bytes: fleet.lost_bytes });
            for (host, &losses) in &fleet.losses {
                let known = by_host.entry(host).or_default();
                *known = known.at_least(losses);
            }
        }
        by_host.into_values().fold(Self::default(), Self::plus).at_least(running)
    }

    fn plus(self, other: Self) -> Self {
        Self { events: self.events.saturating_add(other.events), bytes: self.bytes.saturating_add(other.bytes) }
    }

    pub fn at_least(self, other: Self) -> Self {
        Self { events: self.events.max(other.events), bytes: self.bytes.max(other.bytes) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SinkReport {
    pub name: String,
    /// It is no longer in the pipeline, and is listed for its backlog or its losses.
    pub is_removed: bool,
    pub received: u64,
    pub delivered: u64,
    pub pending: u64,
    /// Those of `pending` that are set aside until their destination takes them.
    pub held: u64,
    /// With those that other aggregators, also former ones, have set aside in the same place.
    pub held_in_store: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub lost: u64,
    pub lag_seconds: f64,
    pub error: Option<String>,
    /// Only for `/status?host=NAME`: what became of that host's events since the pipeline last changed.
    pub of_host: Option<HostCounts>,
}

impl SinkReport {
    /// The held events of one sink, from the reports of all aggregators.
    pub fn held_by_all<'a>(reports: impl Iterator<Item = &'a Self>) -> u64 {
        let add =
            |(own, in_store): (u64, u64), it: &Self| (own.saturating_add(it.held), in_store.max(it.held_in_store));
        let (own, in_store) = reports.fold((0, 0), add);
        own.max(in_store)
    }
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
