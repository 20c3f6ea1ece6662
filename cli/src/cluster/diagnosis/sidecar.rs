//! A pod's sidecar, or its lack of one.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{
    Injected, LogPipeline, NOT_INJECTED, SIDECAR_CONTAINER, SourceKind, StdoutMode, mounts,
    report::{AggregatorReport, Component, FallbackReader, Fault, FaultKind, SidecarReport, StdoutFallback},
};
use millrace_operator::{ConditionType, Reason, first_unmet, requirements};

use super::delivery;
use crate::cluster::finding::{Cause, Finding};

const RESTART: &str =
    "make a new pod, as with kubectl rollout restart; a sidecar can be added only when a pod is created";
const SEE_SIDECAR_LOG: &str = "see kubectl logs -c millrace";

/// `sources` are those that only a sidecar can read.
pub fn lacking(pod: &Pod, pipeline: &LogPipeline, sources: &[String]) -> Finding {
    let lack = format!("the pod has no sidecar, which source {} needs", sources.join(", and source "));
    if let Some(reason) = pod.annotations().get(NOT_INJECTED) {
        return Finding::new(Cause::NotInjected, format!("{lack}, since {reason}"))
            .with_remedy("remove that cause, and make a new pod");
    }
    let collecting = pipeline.status.as_ref().and_then(|status| ConditionType::Collecting.find(status));
    if let Some(excluded) = collecting.filter(|condition| Reason::of(condition) == Some(Reason::NamespaceExcluded)) {
        return Finding::new(Cause::NamespaceExcluded, format!("{lack}: {}", excluded.message));
    }
    if pod.creation_timestamp() <= pipeline.creation_timestamp() {
        let message = format!("{lack}, as it is older than the pipeline");
        return Finding::new(Cause::OlderThanPipeline, message).with_remedy(RESTART);
    }
    let message = format!("{lack}: when it was made it did not match, or the operator was down");
    Finding::new(Cause::NotInjected, message).with_remedy(RESTART)
}

pub fn arriving(sidecar: &SidecarReport, aggregators: &[AggregatorReport], injected: &Injected) -> Option<Finding> {
    let SidecarReport { read, pending, lost_events, .. } = *sidecar;
    if read <= pending + lost_events || delivery::is_held_up(sidecar) || !delivery::reaches_a_sink(aggregators) {
        return None;
    }
    let mut message = format!("logs are arriving: {read} events read, {pending} of them on their way");
    if injected.stdout == Some(StdoutMode::LogApi) {
        message += "; output comes through the pod log API";
    }
    Some(Finding::new(Cause::Arriving, message))
}

/// `pipeline` has only the sources that are the sidecar's to read.
pub fn of_injection(injected: &Injected, pipeline: &LogPipeline) -> Vec<Finding> {
    let mut findings: Vec<_> =
        injected.warnings.iter().map(|warning| Finding::new(Cause::FolderNotShared, warning)).collect();
    let met = injected.pipelines.get(pipeline.name()).cloned().unwrap_or_default();
    if let Some(unmet) = first_unmet(&requirements(pipeline), &met) {
        let message = format!("the pod was made before the pipeline needed {unmet}");
        findings.push(Finding::new(Cause::NeedsNewPod, message).with_remedy(RESTART));
    }
    findings
}

pub fn unreachable(pod: &Pod, error: &anyhow::Error) -> Finding {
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

pub fn of_report(report: &SidecarReport, pipeline: &LogPipeline, injected: &Injected) -> Vec<Finding> {
    let mut findings: Vec<_> =
        report.faults.iter().filter(|fault| fault.kind() != FaultKind::Loss).map(of_fault).collect();
    if let Some(StdoutFallback { reader, cause, .. }) = &report.stdout_fallback {
        let reader = match reader {
            FallbackReader::Agent => "the node agent reads it",
            FallbackReader::LogApi => "it comes through the pod log API",
        };
        let message = format!("the sidecar cannot read the pod's output on this node ({cause}), so {reader}");
        findings.push(Finding::new(Cause::ReadOtherwise, message));
    }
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
        // The runtime's files are not the application's to change.
        let remedy = if fault.cause.contains(mounts::POD_LOGS) {
            "set collector: node, and make a new pod"
        } else {
            "make the file readable by its group or by all, or set runAsUser on the pod, which the sidecar then shares"
        };
        return Finding::new(Cause::Unreadable, message).with_remedy(remedy);
    }
    Finding::new(Cause::SidecarFailing, message).with_remedy(SEE_SIDECAR_LOG)
}

pub fn nothing_to_read(name: &str, pipeline: &LogPipeline) -> Option<Finding> {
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
