//! The ConfigMap that tells the agents of one pipeline.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use millrace_crds::{AGENT_PIPELINE_KEY, AgentPipeline, LogPipeline};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{agent, names, settings::Settings, stored::PipelineRef};

/// The annotation that holds an [`Owner`] as JSON.
const OWNER: &str = "millrace.dev/owner";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub pipeline: PipelineRef,
    pub uid: Option<String>,
}

pub fn owner(config_map: &ConfigMap) -> Option<Owner> {
    serde_json::from_str(config_map.annotations().get(OWNER)?).ok()
}

/// The parts have no dots of their own, so no two pipelines get the same.
pub fn name(pipeline: &LogPipeline, settings: &Settings) -> String {
    format!("{}.{}.{}", agent::name(settings), names::namespace(pipeline), pipeline.name())
}

/// `None` if the agents have nothing to do for the pipeline.
pub fn config_map(pipeline: &LogPipeline, ca_certificate: &str, settings: &Settings) -> Option<ConfigMap> {
    let for_agent = AgentPipeline {
        aggregators: vec![names::hop_address(pipeline)],
        ca_certificate: Some(ca_certificate.into()),
        ..pipeline.for_agent().filter(|_| settings.agent.enabled)?
    };
    let owner = Owner { pipeline: PipelineRef::of(pipeline), uid: pipeline.uid() };
    let mut metadata = agent::metadata(name(pipeline, settings), settings);
    metadata.annotations = Some([(OWNER.into(), json!(owner).to_string())].into());
    let data = [(AGENT_PIPELINE_KEY.into(), json!(for_agent).to_string())];
    Some(ConfigMap { metadata, data: Some(data.into()), ..ConfigMap::default() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cluster_pipeline, pipeline, settings};

    #[test]
    fn agents_learn_where_to_send_and_nothing_of_the_sinks() {
        let spec = "sources: [{name: a, stdout: {}}],
            sinks: [{name: b, elasticsearch: {hosts: ['http://store'], apiKey: {secretKeyRef: {name: store, key: k}}}}]";
        for (pipeline, address, namespace, name) in [
            (pipeline(spec), "logs-millrace-hop.shop.svc:24681", Some("shop"), "logs"),
            (cluster_pipeline(spec), "cluster--all-millrace-hop.system.svc:24681", None, "all"),
        ] {
            let config_map = config_map(&pipeline, "PEM", &settings()).unwrap();
            assert_eq!(config_map.namespace().unwrap(), "system");
            let reference = PipelineRef { namespace: namespace.map(Into::into), name: name.into() };
            assert_eq!(owner(&config_map), Some(Owner { pipeline: reference, uid: Some("u".into()) }));
            let text = &config_map.data.unwrap()[AGENT_PIPELINE_KEY];
            assert!(!text.contains("store"), "{text}");
            let read: AgentPipeline = serde_json::from_str(text).unwrap();
            assert_eq!(read.aggregators, [address]);
            assert_eq!(read.ca_certificate.unwrap(), "PEM");
            assert_eq!(read.cluster, pipeline.spec.cluster);
        }
    }

    #[test]
    fn there_is_none_where_agents_have_nothing_to_do() {
        for source in ["stdout: {collector: sidecar}", "file: {paths: [/logs/a]}"] {
            assert_eq!(config_map(&pipeline(&format!("sources: [{{name: a, {source}}}]")), "", &settings()), None);
        }
        let mut disabled = settings();
        disabled.agent.enabled = false;
        assert_eq!(config_map(&pipeline("sources: [{name: a, stdout: {}}]"), "", &disabled), None);
    }
}
