//! Why a pod's logs are or are not arriving, as a pure function of what could be found out.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{
    INJECT, Injected, LogPipeline, NOT_INJECTED, SIDECAR_CONTAINER, SourceKind, StdoutMode,
    report::{AggregatorReport, Component, Fault, FaultKind, HostCounts, SidecarReport},
};
use millrace_operator::{ConditionType, first_unmet, is_true, requirements};
use serde_json::json;

use super::{
    finding::{Cause, Finding},
    missing,
    reports::of_sink,
};

const RESTART: &str =
    "make a new pod, as with kubectl rollout restart; a sidecar can be added only when a pod is created";
const SEE_SIDECAR_LOG: &str = "see kubectl logs -c millrace";

/// For a pod that no pipeline selects or has selected.
pub fn unmatched(pod: &Pod, pipelines: &[LogPipeline]) -> Finding {
    let namespace = pod.namespace().unwrap_or_default();
    let mut message = format!("no pipeline in {namespace} matches the pod's labels {}", json!(pod.labels()));
    for pipeline in pipelines {
        if let Some(selector) = &pipeline.spec.selector {
            message += &format!("; {} selects {}", pipeline.name(), json!(selector));
        }
    }
    Finding::new(Cause::NoMatch, message)
        .with_remedy("add a label to the pod's template, or change a pipeline's selector")
}

/// What stands between the pod and having this pipeline's sidecar.
pub fn without_sidecar(pod: &Pod, pipeline: &LogPipeline) -> Finding {
    if millrace_crds::has_opted_out(pod.labels(), pod.annotations()) {
        return Finding::new(Cause::OptedOut, format!("the pod has opted out, with {INJECT}: \"false\""))
            .with_remedy("remove that from its template");
    }
    if let Some(reason) = pod.annotations().get(NOT_INJECTED) {
        return Finding::new(Cause::NotInjected, format!("the pod got no sidecar, since {reason}"))
            .with_remedy("remove that cause, and make a new pod");
    }
    if pod.creation_timestamp() <= pipeline.creation_timestamp() {
        let message = "the pod is older than the pipeline, so it has no sidecar";
        return Finding::new(Cause::OlderThanPipeline, message).with_remedy(RESTART);
    }
    let message = "the pod has no sidecar: when it was made it did not match, or the operator was down, \
        or its namespace is one that the chart excludes";
    Finding::new(Cause::NotInjected, message).with_remedy(RESTART)
}

/// For a pod that has the pipeline's sidecar. An `Err` is why something could not be asked.
pub fn with_sidecar(
    pod: &Pod,
    pipeline: &LogPipeline,
    sidecar: anyhow::Result<SidecarReport>,
    aggregators: anyhow::Result<Vec<AggregatorReport>>,
) -> Vec<Finding> {
    let injected = Injected::from_annotations(pod.annotations());
    let mut findings = Vec::new();
    if let (Ok(sidecar), Ok(aggregators)) = (&sidecar, &aggregators) {
        findings.extend(arriving(sidecar, aggregators, &injected));
    }
    findings.extend(of_injection(&injected, pipeline));
    findings.extend(not_ready(pipeline));
    match &sidecar {
        Ok(report) => findings.extend(of_sidecar(report, pipeline, &injected)),
        Err(error) => findings.push(of_unreachable_sidecar(pod, error)),
    }
    findings.extend(missing::of_pod(
        &pod.name_any(),
        sidecar.as_ref().ok(),
        aggregators.as_deref().unwrap_or_default(),
    ));
    match &aggregators {
        Ok(reports) => findings.extend(of_aggregators(reports, pipeline)),
        Err(error) => findings.extend(of_unreachable_aggregators(pipeline, error)),
    }
    if findings.is_empty() {
        findings.push(Finding::new(Cause::NothingWritten, "all is well, and no event has come through yet"));
    }
    findings
}

fn arriving(sidecar: &SidecarReport, aggregators: &[AggregatorReport], injected: &Injected) -> Option<Finding> {
    let SidecarReport { read, pending, lost_events, .. } = *sidecar;
    let sinks = aggregators.iter().flat_map(|report| &report.sinks);
    let mut working_sinks = sinks.filter(|sink| !sink.is_removed && sink.error.is_none());
    let has_reached_a_sink = working_sinks.any(|sink| sink.of_host.as_ref().is_none_or(|counts| counts.passed > 0));
    if read <= pending + lost_events || !has_reached_a_sink {
        return None;
    }
    let mut message = format!("logs are arriving: {read} events read, {pending} of them on their way");
    if injected.stdout == Some(StdoutMode::LogApi) {
        message += "; output comes through the pod log API";
    }
    Some(Finding::new(Cause::Arriving, message))
}

fn of_injection(injected: &Injected, pipeline: &LogPipeline) -> Vec<Finding> {
    let mut findings: Vec<_> =
        injected.warnings.iter().map(|warning| Finding::new(Cause::FolderNotShared, warning)).collect();
    let met = injected.pipelines.get(pipeline.name()).cloned().unwrap_or_default();
    if let Some(unmet) = first_unmet(&requirements(pipeline), &met) {
        let message = format!("the pod was made before the pipeline needed {unmet}");
        findings.push(Finding::new(Cause::NeedsNewPod, message).with_remedy(RESTART));
    }
    findings
}

fn not_ready(pipeline: &LogPipeline) -> Option<Finding> {
    let ready = ConditionType::Ready.find(pipeline.status.as_ref()?)?;
    if is_true(ready) {
        return None;
    }
    let message = format!("the pipeline is not ready: {}", ready.message);
    Some(Finding::new(Cause::PipelineNotReady, message).with_remedy("see kubectl describe lp"))
}

fn of_unreachable_sidecar(pod: &Pod, error: &anyhow::Error) -> Finding {
    let mut containers = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let sidecar = containers.find(|container| container.name == SIDECAR_CONTAINER);
    let state = sidecar.and_then(|container| container.state.clone()).unwrap_or_default();
    if state.terminated.is_some() {
        return Finding::new(Cause::Unknown, "the pod has ended")
            .with_remedy("kubectl logs -c millrace says if anything was unsent");
    }
    if state.running.is_none() {
        let reason = state.waiting.and_then(|waiting| waiting.message.or(waiting.reason));
        let reason = reason.as_deref().unwrap_or("the pod has not started");
        return Finding::new(Cause::SidecarNotRunning, format!("the sidecar is not running: {reason}"))
            .with_remedy("see kubectl describe pod");
    }
    Finding::new(Cause::Unknown, format!("cannot ask the sidecar: {error:#}")).with_remedy(SEE_SIDECAR_LOG)
}

fn of_sidecar(report: &SidecarReport, pipeline: &LogPipeline, injected: &Injected) -> Vec<Finding> {
    let mut findings: Vec<_> =
        report.faults.iter().filter(|fault| fault.kind() != FaultKind::Loss).map(of_fault).collect();
    for source in &report.sources {
        let component = Component::Source(source.name.clone());
        let is_explained = !injected.warnings.is_empty() || report.faults.iter().any(|fault| fault.part == component);
        if source.files == 0 && !is_explained {
            findings.extend(nothing_to_read(&source.name, pipeline));
        }
    }
    findings
}

fn of_fault(fault: &Fault) -> Finding {
    let message = format!("{}: {}", fault.part, fault.cause);
    if fault.kind() == FaultKind::UnreadableFile {
        return Finding::new(Cause::Unreadable, message).with_remedy(
            "make the file readable by its group or by all, or set runAsUser on the pod, which the sidecar then shares",
        );
    }
    Finding::new(Cause::SidecarFailing, message).with_remedy(SEE_SIDECAR_LOG)
}

fn nothing_to_read(name: &str, pipeline: &LogPipeline) -> Option<Finding> {
    let source = pipeline.spec.sources.iter().find(|source| source.name == name)?;
    let message = match source.kind().ok()? {
        SourceKind::File(file) => format!("source {name}: no file matches {}", file.paths.join(", ")),
        SourceKind::Stdout(stdout) if !stdout.containers.is_empty() => {
            format!("source {name}: no container named {} has run", stdout.containers.join(" or "))
        }
        _ => return None,
    };
    let remedy = "compare the source with what the application writes, as with kubectl exec -- ls";
    Some(Finding::new(Cause::NoFileMatches, message).with_remedy(remedy))
}

fn of_aggregators(reports: &[AggregatorReport], pipeline: &LogPipeline) -> Vec<Finding> {
    let sinks = &pipeline.spec.sinks;
    let counts: Vec<_> = sinks.iter().map(|sink| host_counts(reports, &sink.name)).collect();
    let mut findings = Vec::new();
    // Each sink runs the transforms itself, so the one that is furthest on knows the most.
    if let Some(furthest) = counts.iter().max_by_key(|counts| events_seen(counts)) {
        findings.extend(dropped_by_transforms(furthest, pipeline));
    }
    if counts.iter().all(|counts| counts.passed == 0) && counts.iter().any(|counts| counts.unwanted > 0) {
        let finding = Finding::new(Cause::NoSinkWantsThem, "the pod's events pass no sink's when");
        findings.push(finding.with_remedy("see them with millrace tap, and change a sink's when"));
    }
    for sink in sinks {
        if let Some(error) = of_sink(reports, &sink.name).find_map(|report| report.error.as_ref()) {
            findings.push(sink_down(&sink.name, error));
        }
    }
    findings.extend(of_aggregator_faults(reports));
    findings.extend(missing::at_sinks(reports));
    findings
}

/// One for each part that is failing anywhere. Edits show in `Ready`, and losses in their counts.
fn of_aggregator_faults(reports: &[AggregatorReport]) -> Vec<Finding> {
    let mut told = vec![&Component::Pipeline, &Component::PipelineFile, &Component::Ledger];
    let mut findings = Vec::new();
    for fault in reports.iter().flat_map(|report| &report.faults) {
        if told.contains(&&fault.part) {
            continue;
        }
        told.push(&fault.part);
        let cause = if fault.kind() == FaultKind::Mapping { Cause::MappingMismatch } else { Cause::AggregatorFailing };
        let message = format!("at an aggregator, {}: {}", fault.part, fault.cause);
        findings.push(Finding::new(cause, message).with_remedy("see millrace status"));
    }
    findings
}

/// The pipeline's status still has the sinks' errors and the counts.
fn of_unreachable_aggregators(pipeline: &LogPipeline, error: &anyhow::Error) -> Vec<Finding> {
    let sinks = pipeline.status.iter().flat_map(|status| &status.sinks);
    let mut findings: Vec<_> = sinks.filter_map(|sink| Some(sink_down(&sink.name, sink.error.as_ref()?))).collect();
    findings.extend(pipeline.status.iter().flat_map(missing::in_status));
    findings.push(Finding::new(Cause::Unknown, format!("cannot ask the aggregators: {error:#}")));
    findings
}

fn sink_down(name: &str, error: &str) -> Finding {
    Finding::new(Cause::SinkDown, format!("the sink {name} is failing: {error}"))
        .with_remedy("fix the store or the sink's settings; events are kept meanwhile")
}

/// What became of the pod's events at one sink, over all aggregators.
fn host_counts(reports: &[AggregatorReport], sink: &str) -> HostCounts {
    let mut total = HostCounts::default();
    for counts in of_sink(reports, sink).filter_map(|report| report.of_host.as_ref()) {
        total.passed += counts.passed;
        total.unwanted += counts.unwanted;
        for (&transform, dropped) in &counts.dropped {
            *total.dropped.entry(transform).or_default() += dropped;
        }
    }
    total
}

fn events_seen(counts: &HostCounts) -> u64 {
    counts.passed + counts.unwanted + counts.dropped.values().sum::<u64>()
}

fn dropped_by_transforms(counts: &HostCounts, pipeline: &LogPipeline) -> Vec<Finding> {
    let seen = events_seen(counts);
    let mut findings = Vec::new();
    for (index, transform) in pipeline.spec.transforms.iter().enumerate() {
        let Some(dropped @ 1..) = counts.dropped.get(&index) else { continue };
        let when = json!(transform.when);
        let message =
            format!("transforms[{index}] has dropped {dropped} of the pod's {seen} events, as they pass {when}");
        let remedy = "if that is not meant, change its when; millrace test tries it on a sample";
        findings.push(Finding::new(Cause::DroppedByTransform, message).with_remedy(remedy));
    }
    findings
}

#[cfg(test)]
mod tests;
