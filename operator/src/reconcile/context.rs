//! What the reconciler keeps: for all pipelines, and for each.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    core::DeserializeGuard,
    runtime::{
        events::Recorder,
        reflector::{ObjectRef, Store},
    },
};
use millrace_crds::LogPipeline;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{
    children::{Applied, Children},
    coverage::Coverage,
    rate::EventRate,
};
use crate::settings::Settings;

/// A stored pipeline that this release cannot read must not stop the watch of all others.
pub type StoredPipeline = DeserializeGuard<LogPipeline>;

pub struct Context {
    pub client: Client,
    pub settings: Arc<Settings>,
    pub children: Children,
    pub aggregator_pods: Store<Pod>,
    pub events: Recorder,
    /// A pipeline's is taken out while it is reconciled.
    pub states: Mutex<HashMap<ObjectRef<StoredPipeline>, PipelineState>>,
}

/// What spares requests from one reconcile to the next. Nothing depends on its being kept.
#[derive(Default)]
pub struct PipelineState {
    pub uid: Option<String>,
    pub applied: Applied,
    pub validation: Option<Validation>,
    pub coverage: Coverage,
    pub coverage_listed_at: Option<Instant>,
    /// When the pipeline, or the files that its aggregators mount, last changed.
    pub changed_at: Option<Instant>,
    /// When the kubelet was last made to refresh those files.
    pub refreshed_at: Option<Instant>,
    pub rate: EventRate,
}

pub struct Validation {
    pub generation: Option<i64>,
    pub problems: Option<String>,
}

impl PipelineState {
    pub fn changed_within(&self, period: Duration) -> bool {
        self.changed_at.is_some_and(|at| at.elapsed() < period)
    }
}
