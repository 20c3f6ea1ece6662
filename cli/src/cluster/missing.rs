//! The findings about lines that are missing: held, refused or lost.

use millrace_crds::{
    LogPipeline, LogPipelineStatus, StdoutMode,
    report::{AggregatorReport, FaultKind, Losses, SidecarReport, SinkReport},
};
use std::collections::BTreeSet;

use super::{
    finding::{Cause, Finding},
    pipelines::see_description,
    reports::of_sink,
};

/// All that a pod has lost, by its sidecar's word and by what the aggregators remember of it.
pub fn of_pod(
    name: &str,
    stdout: Option<StdoutMode>,
    sidecar: Option<&SidecarReport>,
    aggregators: &[AggregatorReport],
) -> Option<Finding> {
    let own = sidecar.map(|report| Losses { events: report.lost_events, bytes: report.lost_bytes });
    let remembered = aggregators.iter().filter_map(|report| report.fleet.losses.get(name).copied());
    let Losses { events, bytes } = remembered.fold(own.unwrap_or_default(), Losses::at_least);
    let counts = format!("the pod has lost {events} events, and {bytes} bytes that were never read");
    let latest = sidecar.and_then(|report| report.faults.iter().find(|fault| fault.kind() == FaultKind::Loss));
    let message = match (latest, events > 0 || bytes > 0) {
        (Some(fault), true) => format!("{counts}; last in {}: {}", fault.part, fault.cause),
        (Some(fault), false) => format!("{}: {}", fault.part, fault.cause),
        (None, true) => counts,
        (None, false) => return None,
    };
    let remedy = match own {
        Some(_) if stdout == Some(StdoutMode::LogApi) => {
            "the pod log API serves only the current file; let the node agent run, with collector: auto, and restart the pod"
        }
        Some(_) => "keep rotated files for longer, and do not truncate without a copy",
        None => "a pod that ends during backpressure takes its unsent lines with it; fix the sink, or raise queueSize",
    };
    Some(Finding::new(Cause::Lost, message).with_remedy(remedy))
}

/// What agents have lost of the pod that `aggregators` were asked about. `agent` is the report of its node's.
pub fn through_agent(
    namespace: &str,
    name: &str,
    agent: Option<&SidecarReport>,
    aggregators: &[AggregatorReport],
) -> Vec<Finding> {
    let own = agent.iter().flat_map(|agent| agent.pods.iter().flatten()).map(|pod| pod.lost_bytes);
    let bytes = aggregators.iter().map(|report| report.fleet.lost_by_pod).chain(own).max().unwrap_or(0);
    let latest = agent.and_then(|agent| agent.faults.iter().find(|fault| fault.kind() == FaultKind::Loss));
    // An agent has one such fault for all of its pods. It has the file's path, and so the kubelet's folder.
    // The aggregators repeat it, which serves for a pod whose node is no longer known.
    let repeated = aggregators.iter().flat_map(|report| report.fleet.faults.values());
    let mut losses = latest.into_iter().chain(repeated).filter(|fault| fault.kind() == FaultKind::Loss);
    let of_pod = losses.find(|fault| fault.cause.contains(&format!("/{namespace}_{name}_")));
    let count = format!("the pod has lost {bytes} bytes of its output that were never read");
    let mut messages = match (of_pod, bytes) {
        (Some(fault), 1..) => vec![format!("{count}; last: {}", fault.cause)],
        (Some(fault), 0) => vec![fault.cause.clone()],
        (None, 1..) => vec![count],
        (None, 0) => Vec::new(),
    };
    if let Some(SidecarReport { host, lost_events: events @ 1.., .. }) = agent.filter(|_| latest.is_some()) {
        messages.push(format!("the agent on {host} has lost {events} events, of this pod or of others on that node"));
    }
    let remedy = "fix what held the lines up, or have the kubelet keep more, with containerLogMaxSize";
    messages.into_iter().map(|message| Finding::new(Cause::Lost, message).with_remedy(remedy)).collect()
}

/// Aggregators do not know whose these were, so they may or may not be one pod's.
pub fn at_sinks(reports: &[AggregatorReport]) -> Vec<Finding> {
    let names: BTreeSet<_> = reports.iter().flat_map(|report| &report.sinks).map(|sink| &sink.name).collect();
    let mut findings = Vec::new();
    for name in names {
        let total = |count: fn(&SinkReport) -> u64| of_sink(reports, name).map(count).fold(0, u64::saturating_add);
        findings.extend(held(name, SinkReport::held_by_all(of_sink(reports, name).filter(|sink| !sink.is_removed))));
        if let count @ 1.. = total(|sink| if sink.is_removed { sink.pending } else { 0 }) {
            let message = format!("the sink {name} was removed before it got {count} of the pipeline's events");
            findings.push(Finding::new(Cause::Held, message).with_remedy("put the sink back"));
        }
        findings.extend(dead_letters(name, total(|sink| sink.dead_lettered)));
        if let count @ 1.. = total(|sink| sink.lost) {
            let message = format!("the sink {name} has lost {count} of the pipeline's events");
            findings
                .push(Finding::new(Cause::Lost, message).with_remedy("millrace_sink_lost_events_total has the reason"));
        }
    }
    findings
}

/// For when the aggregators cannot be asked.
pub fn in_status(pipeline: &LogPipeline) -> Vec<Finding> {
    let mut findings = Vec::new();
    let Some(status) = &pipeline.status else { return findings };
    for sink in &status.sinks {
        findings.extend(held(&sink.name, sink.held as u64));
        findings.extend(dead_letters(&sink.name, sink.dead_letters as u64));
    }
    let LogPipelineStatus { lost_events, lost_bytes, .. } = *status;
    if lost_events > 0 || lost_bytes > 0 {
        let message =
            format!("the pipeline has lost {lost_events} events, and {lost_bytes} bytes that were never read");
        findings.push(Finding::new(Cause::Lost, message).with_remedy(see_description(pipeline)));
    }
    findings
}

fn held(sink: &str, count: u64) -> Option<Finding> {
    let message = format!("the sink {sink} has set aside {count} of the pipeline's events");
    let remedy = "lift what blocks their destination, and they go on by themselves";
    (count > 0).then(|| Finding::new(Cause::Held, message).with_remedy(remedy))
}

fn dead_letters(sink: &str, count: u64) -> Option<Finding> {
    let message = format!("the sink {sink} has kept {count} of the pipeline's events as dead letters");
    let remedy = "the aggregators' log says why; mend that, and run millrace replay";
    (count > 0).then(|| Finding::new(Cause::DeadLetters, message).with_remedy(remedy))
}
