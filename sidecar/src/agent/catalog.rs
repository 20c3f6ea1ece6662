//! What the agent is told: its pipelines, and in a cluster who the pods on its node are.

use kube::core::ObjectMeta;
use millrace_crds::AgentPipeline;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

pub type Labels = BTreeMap<String, String>;
/// `None` until it has been listed.
pub type Listed<V> = Option<BTreeMap<String, Arc<V>>>;

#[derive(Default)]
pub struct Catalog {
    pub(super) pipelines: Listed<AgentPipeline>,
    /// By the names of their log folders.
    pub(super) pods: Listed<PodMetadata>,
    pub(super) namespaces: Listed<Labels>,
    /// Without one, a pod is known only by its folder's name.
    pub(super) has_api_server: bool,
    /// Why the watch of the pods has failed, if that is the last that was heard of it.
    pub(super) watch_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodMetadata {
    pub metadata: ObjectMeta,
    /// By container.
    pub images: BTreeMap<String, String>,
}

impl Catalog {
    /// For a plain host, where pods have no labels to select them by.
    pub fn of_host(pipeline: Option<AgentPipeline>) -> Self {
        let entry = |pipeline: AgentPipeline| {
            (pipeline.name.clone(), Arc::new(AgentPipeline { selector: Default::default(), ..pipeline }))
        };
        Self { pipelines: Some(pipeline.map(entry).into_iter().collect()), ..Self::default() }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.pipelines.is_some() && (!self.has_api_server || self.pods.is_some() && self.namespaces.is_some())
    }
}
