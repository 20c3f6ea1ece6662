//! The node agent's reading of a pod. Tenants cannot reach the agent, so all of this comes from the aggregators.

use k8s_openapi::api::core::v1::Pod;
use millrace_crds::{
    LogPipeline,
    report::{AggregatorReport, Fault, FaultKind, PodReport, SidecarReport},
};

use super::{delivery, sidecar::nothing_to_read};
use crate::cluster::{
    finding::{Cause, Finding},
    text::size,
};

const SEE_AGENT_LOG: &str =
    "whoever runs Millrace can see more in the log of that node's agent, in the operator's namespace";

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// That of the agent on the node that the aggregators were asked about. Two have one if it has just changed over.
pub fn report(aggregators: &[AggregatorReport]) -> Option<&SidecarReport> {
    let reports = aggregators.iter().filter_map(|report| report.fleet.agent.as_ref());
    reports.max_by_key(|agent| (pod_in(agent).is_some(), agent.read))
}

fn pod_in(agent: &SidecarReport) -> Option<&PodReport> {
    agent.pods.as_ref()?.first()
}

pub fn arriving(agent: &SidecarReport, aggregators: &[AggregatorReport]) -> Option<Finding> {
    let PodReport { files, unread_bytes, .. } = *pod_in(agent)?;
    let is_held_up = delivery::is_held_up(agent);
    let unread = size(unread_bytes);
    let message = format!(
        "what the pod writes is arriving: the agent on {} follows {files} files, with {unread} unread",
        agent.host
    );
    (files > 0 && !is_held_up && delivery::reaches_a_sink(aggregators)).then(|| Finding::new(Cause::Arriving, message))
}

pub fn of_report(agent: &SidecarReport, pod: &Pod, pipeline: &LogPipeline) -> Vec<Finding> {
    let node = &agent.host;
    let failing = |Fault { part, cause, .. }: &Fault| {
        Finding::new(Cause::AgentFailing, format!("at the agent on {node}, {part}: {cause}")).with_remedy(SEE_AGENT_LOG)
    };
    let mut findings: Vec<_> = agent.faults.iter().filter(|it| it.kind() != FaultKind::Loss).map(failing).collect();
    match pod_in(agent) {
        Some(PodReport { fault: Some(cause), .. }) => {
            let message = format!("the agent on {node} cannot read all of the pod's output: {cause}");
            findings.push(Finding::new(Cause::Unreadable, message).with_remedy(SEE_AGENT_LOG));
        }
        Some(PodReport { files: 1.., .. }) => {}
        _ if is_pending(pod) => findings.push(not_started()),
        Some(_) => {
            let sources = pipeline.spec.sources.iter().filter(|source| source.stdout.is_some());
            findings.extend(sources.filter_map(|source| nothing_to_read(&source.name, pipeline)));
        }
        None if findings.is_empty() => {
            let message = format!("the agent on {node} is running, and has not taken the pod up");
            let remedy = "ask again in ten seconds; if it lasts, the kubelet keeps no log folder for the pod";
            findings.push(Finding::new(Cause::Unknown, message).with_remedy(remedy));
        }
        None => {}
    }
    findings
}

/// For when there is no report. `aggregators` are those that have answered.
pub fn unheard(pod: &Pod, pipeline: &LogPipeline, aggregators: &[AggregatorReport]) -> Option<Finding> {
    // An agent reports only for pipelines of which it has found a pod.
    let Some(node) = node_of(pod).filter(|_| !is_pending(pod)) else { return Some(not_started()) };
    let mut known_to_lack_one = pipeline.status.iter().flat_map(|status| &status.nodes_without_agent);
    if aggregators.is_empty() && !known_to_lack_one.any(|lacking| lacking == node) {
        return None;
    }
    let message = format!("no agent on the node {node} reports to the pipeline, so the pod's output waits there");
    let remedy = "a new pod shows within ten seconds; if this lasts, the conditions in millrace status have the cause";
    Some(Finding::new(Cause::AgentNotRunning, message).with_remedy(remedy))
}

fn is_pending(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending")
}

fn not_started() -> Finding {
    Finding::new(Cause::NotStarted, "the pod has not started").with_remedy("see kubectl describe pod")
}
