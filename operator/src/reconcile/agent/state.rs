//! What is known of the agents, for all pipelines alike.

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use std::{collections::BTreeMap, sync::Arc};

use crate::{
    agent::Availability,
    reconcile::pod_status::{self, Output},
};

#[derive(Clone, Debug, Default)]
pub struct AgentState {
    pub namespace: String,
    pub availability: Availability,
    /// Why their Secret or their DaemonSet is not as it should be.
    pub failure: Option<String>,
    /// Of the CA that has signed their certificate.
    pub ca_certificate: Option<String>,
    pub nodes: BTreeMap<String, NodeAgent>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeAgent {
    pub pod: String,
    pub is_ready: bool,
    pub waiting_reason: Option<String>,
}

/// Of the two pods that a node has during an update, the one that is ready.
pub fn by_node(pods: &[Arc<Pod>]) -> BTreeMap<String, NodeAgent> {
    let describe = |pod: &Arc<Pod>| {
        let status = pod.status.as_ref().filter(|status| !pod_status::has_finished(status))?;
        let agent = NodeAgent {
            pod: pod.name_any(),
            is_ready: pod_status::is_ready(status),
            waiting_reason: pod_status::waiting_reason(status, Output::Distinct),
        };
        Some((pod.spec.as_ref()?.node_name.clone()?, agent))
    };
    let mut all: Vec<_> = pods.iter().filter_map(describe).collect();
    all.sort_by_key(|(_, agent)| (agent.is_ready, agent.pod.clone()));
    all.into_iter().collect()
}

pub fn trim(pod: &mut Pod) {
    let node_name = pod.spec.take().and_then(|spec| spec.node_name.clone().or_else(|| intended_node(spec)));
    pod.spec = Some(PodSpec { node_name, ..PodSpec::default() });
    pod.status = pod.status.take().map(pod_status::trim);
}

/// A DaemonSet's pod that is not scheduled yet names its node in its affinity.
fn intended_node(spec: PodSpec) -> Option<String> {
    let required = spec.affinity?.node_affinity?.required_during_scheduling_ignored_during_execution?;
    let mut fields = required.node_selector_terms.into_iter().flat_map(|term| term.match_fields).flatten();
    fields.find(|field| field.key == "metadata.name")?.values?.pop()
}

#[cfg(test)]
mod tests {
    use millrace_crds::yaml;

    use super::*;

    #[test]
    fn a_node_is_described_by_its_best_pod_even_if_that_finds_no_room() {
        let pods = [
            "{metadata: {name: a}, spec: {nodeName: one}, status: {conditions: [{type: Ready, status: 'True'}]}}",
            "{metadata: {name: b}, spec: {nodeName: one}, status: {}}",
            "{metadata: {name: c}, status: {conditions: [{type: PodScheduled, status: 'False', message: Too many pods}]},
              spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms:
                [{matchFields: [{key: metadata.name, operator: In, values: [two]}]}]}}}}}",
        ];
        let nodes = by_node(&pods.map(|text| {
            let mut pod = yaml::from_str(text).unwrap();
            trim(&mut pod);
            Arc::new(pod)
        }));
        assert!(nodes["one"].is_ready);
        assert_eq!(nodes["two"].waiting_reason.as_deref(), Some("Too many pods"));
    }
}
