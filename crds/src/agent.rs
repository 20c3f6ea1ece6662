//! What the operator tells the node agent, and the one rule for whose output the agent reads.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::{Collector, Injected, LogPipeline, PIPELINE_LABEL, Selector, has_opted_out, report::SidecarSources};

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// The component of the agent's pods, and of the ConfigMaps in its namespace that each hold one [`AgentPipeline`].
pub const AGENT_COMPONENT: &str = "agent";
pub const AGGREGATOR_COMPONENT: &str = "aggregator";
/// The key of that JSON in such a ConfigMap.
pub const AGENT_PIPELINE_KEY: &str = "pipeline.json";

/// All that an agent knows of a pipeline. There is no sink, credential or private key in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentPipeline {
    /// As its aggregators know it.
    pub name: String,
    /// That of its aggregators. A pipeline on a plain host need not have one, and then reads all.
    pub namespace: Option<String>,
    pub cluster: Option<ClusterScope>,
    pub selector: Selector,
    #[serde(flatten)]
    pub sources: SidecarSources,
    /// Each is `host:port`.
    pub aggregators: Vec<String>,
    /// The authority that has signed its aggregators' certificates, as PEM.
    pub ca_certificate: Option<String>,
}

/// What a `ClusterLogPipeline` has beyond a `LogPipeline`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterScope {
    pub namespace_selector: Selector,
    pub allow_opt_out: bool,
}

/// Why the agent leaves a pod's output alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotRead {
    OtherNamespace,
    NotSelected,
    OptedOut,
    /// Its sidecar reads it.
    HasSidecar,
    /// It is an aggregator in the pipeline's own namespace, which may print what it is sent.
    Aggregator,
}

/// Anyone can give a pod these labels.
pub fn is_aggregator(labels: &BTreeMap<String, String>) -> bool {
    labels.contains_key(PIPELINE_LABEL) && labels.get(COMPONENT_LABEL).is_some_and(|it| it == AGGREGATOR_COMPONENT)
}

impl AgentPipeline {
    /// `namespace/name`, where there is a namespace.
    pub fn qualified_name(&self) -> Option<String> {
        Some(format!("{}/{}", self.namespace.as_ref()?, self.name))
    }

    /// `namespace_labels` are those of the pod's namespace.
    pub fn reads(&self, pod: &ObjectMeta, namespace_labels: &BTreeMap<String, String>) -> Result<(), NotRead> {
        let none = BTreeMap::new();
        let labels = pod.labels.as_ref().unwrap_or(&none);
        let annotations = pod.annotations.as_ref().unwrap_or(&none);
        let is_beside_aggregators = pod.namespace == self.namespace;
        let is_in_scope = match &self.cluster {
            Some(cluster) => cluster.namespace_selector.matches(namespace_labels),
            None => is_beside_aggregators || self.namespace.is_none(),
        };
        let may_opt_out = self.cluster.as_ref().is_none_or(|cluster| cluster.allow_opt_out);
        if !is_in_scope {
            Err(NotRead::OtherNamespace)
        } else if !self.selector.matches(labels) {
            Err(NotRead::NotSelected)
        } else if may_opt_out && has_opted_out(labels, annotations) {
            Err(NotRead::OptedOut)
        } else if is_aggregator(labels) && is_beside_aggregators {
            Err(NotRead::Aggregator)
        } else if self.cluster.is_none() && Injected::from_annotations(annotations).reads_output_for(&self.name) {
            Err(NotRead::HasSidecar)
        } else {
            Ok(())
        }
    }
}

impl LogPipeline {
    /// Who reads its pods' output. `None` without a `stdout` source.
    pub fn collector(&self) -> Option<Collector> {
        let collector = self.spec.sources.iter().find_map(|source| source.stdout.as_ref())?.collector;
        Some(if self.spec.cluster.is_some() { Collector::Node } else { collector })
    }

    /// Without its aggregators and their authority. `None` if the agent has nothing to do for it.
    pub fn for_agent(&self) -> Option<AgentPipeline> {
        self.collector().filter(|&collector| collector != Collector::Sidecar)?;
        let mut sources = self.sidecar_sources();
        sources.sources.retain(|source| source.stdout.is_some());
        Some(AgentPipeline {
            name: self.name().into(),
            namespace: self.metadata.namespace.clone(),
            cluster: self.spec.cluster.clone(),
            selector: self.spec.selector.clone().unwrap_or_default(),
            sources,
            ..AgentPipeline::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    fn verdict(pipeline: &str, pod: &str) -> Result<(), NotRead> {
        let pipeline: AgentPipeline =
            yaml::from_str(&format!("{{name: logs, version: {{}}, sources: [], {pipeline}}}")).unwrap();
        pipeline.reads(&yaml::from_str(pod).unwrap(), &[("tier".into(), "prod".into())].into())
    }

    #[test]
    fn a_namespaced_pipeline_gets_its_own_namespaces_pods_that_no_sidecar_reads() {
        let injected = |json: &str| format!("{{namespace: shop, annotations: {{millrace.dev/injected: '{json}'}}}}");
        for (pod, expected) in [
            ("{namespace: shop}".into(), Ok(())),
            ("{namespace: bank}".into(), Err(NotRead::OtherNamespace)),
            ("{namespace: shop, labels: {quiet: x}}".into(), Err(NotRead::NotSelected)),
            ("{namespace: shop, labels: {millrace.dev/inject: 'false'}}".into(), Err(NotRead::OptedOut)),
            (injected(r#"{"pipelines":{"logs":["stdout"]},"stdout":"LogApi"}"#), Err(NotRead::HasSidecar)),
            (injected(r#"{"pipelines":{"other":["stdout"]},"stdout":"NodeFolder"}"#), Ok(())),
            (injected(r#"{"pipelines":{"logs":[]}}"#), Ok(())),
            (injected(r#"{"pipelines":{"logs":[]},"stdout":"NodeFolder","leftToAgent":["logs"]}"#), Ok(())),
        ] {
            let pipeline = "namespace: shop, selector: {matchExpressions: [{key: quiet, operator: DoesNotExist}]}";
            assert_eq!(verdict(pipeline, &pod), expected, "{pod}");
        }
    }

    #[test]
    fn no_pod_can_keep_itself_out_of_a_cluster_pipeline_unless_that_is_allowed() {
        let opted_out = "{namespace: shop, labels: {millrace.dev/inject: 'false'}}";
        let aggregator = |namespace| {
            format!("{{namespace: {namespace}, labels: {{{PIPELINE_LABEL}: logs, {COMPONENT_LABEL}: aggregator}}}}")
        };
        let forged =
            r#"{namespace: shop, annotations: {millrace.dev/injected: '{"pipelines":{"logs":[]},"stdout":"LogApi"}'}}"#;
        for (scope, pod, expected) in [
            ("", opted_out, Ok(())),
            ("allowOptOut: true", opted_out, Err(NotRead::OptedOut)),
            ("", forged, Ok(())),
            ("", &aggregator("shop"), Ok(())),
            ("", &aggregator("millrace"), Err(NotRead::Aggregator)),
            ("namespaceSelector: {matchLabels: {tier: prod}}", "{namespace: shop}", Ok(())),
            ("namespaceSelector: {matchLabels: {tier: dev}}", "{namespace: shop}", Err(NotRead::OtherNamespace)),
        ] {
            assert_eq!(verdict(&format!("namespace: millrace, cluster: {{{scope}}}"), pod), expected, "{scope} {pod}");
        }
    }
}
