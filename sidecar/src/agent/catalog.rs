//! What the agent is told: its pipelines, and in a cluster who the pods on its node are.

use kube::core::ObjectMeta;
use millrace_crds::{AGENT_COMPONENT, AgentPipeline, COMPONENT_LABEL, is_aggregator};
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

    /// Those of a pod's containers that are some pipeline's aggregator, whose log has its `tap` key and perhaps its events.
    /// They run the image of the agent, whose own pod is in `namespace`, so no application can pass for one.
    pub(super) fn aggregator_containers(&self, pod: &PodMetadata, namespace: &Option<String>) -> Vec<String> {
        if !pod.metadata.labels.as_ref().is_some_and(is_aggregator) {
            return Vec::new();
        }
        let is_agent = |other: &&Arc<PodMetadata>| {
            let component = other.metadata.labels.as_ref().and_then(|labels| labels.get(COMPONENT_LABEL));
            other.metadata.namespace == *namespace && component.is_some_and(|it| it == AGENT_COMPONENT)
        };
        let agents = self.pods.iter().flat_map(BTreeMap::values).filter(is_agent);
        let own: Vec<_> =
            agents.filter_map(|agent| agent.images.get(AGENT_COMPONENT)).map(|it| repository(it)).collect();
        pod.images.iter().filter(|(_, image)| own.contains(&repository(image))).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.pipelines.is_some() && (!self.has_api_server || self.pods.is_some() && self.namespaces.is_some())
    }
}

/// An image without its tag or digest, which differ during an upgrade.
fn repository(image: &str) -> &str {
    let name = image.rfind('/').map_or(0, |slash| slash + 1);
    &image[..image[name..].find([':', '@']).map_or(image.len(), |end| name + end)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_crds::yaml;

    #[test]
    fn only_a_container_with_the_agents_own_image_is_taken_for_an_aggregator() {
        let pod = |namespace: &str, component: &str, images: &str| -> PodMetadata {
            let labels = format!("{{millrace.dev/pipeline: logs, {COMPONENT_LABEL}: {component}}}");
            yaml::from_str(&format!("{{metadata: {{namespace: {namespace}, labels: {labels}}}, images: {images}}}"))
                .unwrap()
        };
        let agents =
            [pod("millrace", "agent", "{agent: 'localhost:5000/millrace:2'}"), pod("shop", "agent", "{agent: cart}")];
        let pods = (0..).zip(agents).map(|(at, pod): (u8, _)| (at.to_string(), pod.into())).collect();
        let catalog = Catalog { pods: Some(pods), ..Catalog::default() };
        let images = "{aggregator: 'localhost:5000/millrace:1', app: cart}";
        let skipped =
            |component| catalog.aggregator_containers(&pod("shop", component, images), &Some("millrace".into()));
        assert_eq!(skipped("aggregator"), ["aggregator"]);
        assert!(skipped("web").is_empty());
    }
}
