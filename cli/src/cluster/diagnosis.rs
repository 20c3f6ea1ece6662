//! Why a pod's logs are or are not arriving, as a pure function of what could be found out.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{
    INJECT, INJECTED, Injected, LogPipeline, NOT_INJECTED, SIDECAR_CONTAINER, SourceKind, StdoutMode,
    report::{AggregatorReport, HostCounts, SidecarReport},
};
use serde::Serialize;
use serde_json::json;

const RESTART: &str =
    "make a new pod, as with kubectl rollout restart; a sidecar can be added only when a pod is created";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Cause {
    Arriving,
    NoMatch,
    OptedOut,
    OlderThanPipeline,
    NotInjected,
    NeedsNewPod,
    FolderNotShared,
    PipelineNotReady,
    SidecarNotRunning,
    NoFileMatches,
    Unreadable,
    SidecarFailing,
    NothingWritten,
    Lost,
    DroppedByTransform,
    NoSinkWantsThem,
    SinkDown,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub pipeline: Option<String>,
    pub cause: Cause,
    pub message: String,
    pub remedy: Option<String>,
}

fn finding(cause: Cause, message: impl Into<String>, remedy: &str) -> Finding {
    Finding { pipeline: None, cause, message: message.into(), remedy: (!remedy.is_empty()).then(|| remedy.into()) }
}

pub fn injected(pod: &Pod) -> Injected {
    pod.annotations().get(INJECTED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// For a pod that no pipeline selects or has selected.
pub fn unmatched(pod: &Pod, pipelines: &[LogPipeline]) -> Finding {
    let selectors = pipelines
        .iter()
        .filter_map(|it| Some(format!("; {} selects {}", it.name(), json!(it.spec.selector.as_ref()?))));
    let message = format!(
        "no pipeline in {} matches the pod's labels {}{}",
        pod.namespace().unwrap_or_default(),
        json!(pod.labels()),
        selectors.collect::<String>()
    );
    finding(Cause::NoMatch, message, "add a label to the pod's template, or change a pipeline's selector")
}

/// What stands between the pod and having this pipeline's sidecar.
pub fn without_sidecar(pod: &Pod, pipeline: &LogPipeline) -> Finding {
    let is_older = pod.creation_timestamp() <= pipeline.creation_timestamp();
    match pod.annotations().get(NOT_INJECTED) {
        _ if millrace_operator::has_opted_out(pod.labels(), pod.annotations()) => finding(
            Cause::OptedOut,
            format!("the pod has opted out, with {INJECT}: \"false\""),
            "remove that from its template",
        ),
        Some(reason) => finding(
            Cause::NotInjected,
            format!("the pod got no sidecar, since {reason}"),
            "remove that cause, and make a new pod",
        ),
        None if is_older => {
            finding(Cause::OlderThanPipeline, "the pod is older than the pipeline, so it has no sidecar", RESTART)
        }
        None => {
            let message = "the pod has no sidecar: when it was made it did not match, or the operator was down, or its namespace is one that the chart excludes";
            finding(Cause::NotInjected, message, RESTART)
        }
    }
}

/// For a pod that has the pipeline's sidecar. An `Err` is why something could not be asked.
pub fn with_sidecar(
    pod: &Pod,
    pipeline: &LogPipeline,
    sidecar: Result<SidecarReport, String>,
    aggregators: Result<Vec<AggregatorReport>, String>,
) -> Vec<Finding> {
    let injected = injected(pod);
    let status = pipeline.status.clone().unwrap_or_default();
    let mut found: Vec<_> =
        injected.warnings.iter().map(|warning| finding(Cause::FolderNotShared, warning, "")).collect();
    let needs = millrace_operator::needs(pipeline);
    let given = injected.pipelines.get(pipeline.name()).cloned().unwrap_or_default();
    found.extend(millrace_operator::unmet(&needs, &given).map(|need| {
        finding(Cause::NeedsNewPod, format!("the pod was made before the pipeline needed {need}"), RESTART)
    }));
    let not_ready = status.conditions.iter().find(|it| it.type_ == "Ready" && it.status != "True");
    found.extend(not_ready.map(|it| {
        finding(
            Cause::PipelineNotReady,
            format!("the pipeline is not ready: {}", it.message),
            "see kubectl describe lp",
        )
    }));
    let container = pod
        .status
        .iter()
        .flat_map(|it| it.init_container_statuses.iter().flatten())
        .find(|it| it.name == SIDECAR_CONTAINER);
    let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
    match &sidecar {
        Ok(report) => found.extend(of_sidecar(report, pipeline, &injected)),
        Err(_) if state.terminated.is_some() => found.push(finding(
            Cause::Unknown,
            "the pod has ended",
            "kubectl logs -c millrace says if anything was unsent",
        )),
        Err(_) if state.running.is_none() => {
            let why = state
                .waiting
                .and_then(|waiting| waiting.message.or(waiting.reason))
                .unwrap_or("the pod has not started".into());
            found.push(finding(
                Cause::SidecarNotRunning,
                format!("the sidecar is not running: {why}"),
                "see kubectl describe pod",
            ));
        }
        Err(error) => found.push(finding(
            Cause::Unknown,
            format!("cannot ask the sidecar: {error}"),
            "see kubectl logs -c millrace",
        )),
    }
    let sink_down = |name: &str, error: &str| {
        finding(
            Cause::SinkDown,
            format!("the sink {name} is failing: {error}"),
            "fix the store or the sink's settings; events wait in the queue meanwhile",
        )
    };
    match &aggregators {
        Ok(reports) => {
            found.extend(of_fates(reports, pipeline));
            let error = |name: &str| {
                reports
                    .iter()
                    .flat_map(|report| &report.sinks)
                    .filter(|sink| sink.name == name)
                    .find_map(|sink| sink.error.as_ref())
            };
            found.extend(pipeline.spec.sinks.iter().filter_map(|sink| Some(sink_down(&sink.name, error(&sink.name)?))));
        }
        Err(error) => {
            found.extend(status.sinks.iter().filter_map(|sink| Some(sink_down(&sink.name, sink.error.as_ref()?))));
            found.push(finding(Cause::Unknown, format!("cannot ask the aggregators: {error}"), ""));
        }
    }
    let has_passed = |reports: &Vec<AggregatorReport>| {
        reports
            .iter()
            .flat_map(|it| &it.sinks)
            .any(|sink| sink.error.is_none() && sink.of_host.as_ref().is_none_or(|it| it.passed > 0))
    };
    if let Some(report) = sidecar.ok().filter(|report| {
        report.read > report.pending + report.lost_events && aggregators.as_ref().is_ok_and(has_passed)
    }) {
        let mode =
            if injected.stdout == Some(StdoutMode::LogApi) { "; output comes through the pod log API" } else { "" };
        found.insert(
            0,
            finding(
                Cause::Arriving,
                format!(
                    "logs are arriving: {} events read, {} of them on their way{mode}",
                    report.read, report.pending
                ),
                "",
            ),
        );
    } else if found.is_empty() {
        found.push(finding(Cause::NothingWritten, "all is well, and no event has come through yet", ""));
    }
    found
}

fn of_sidecar(report: &SidecarReport, pipeline: &LogPipeline, injected: &Injected) -> Vec<Finding> {
    let fault = |fault: &millrace_crds::report::Fault| match fault.cause.contains("cannot read") {
        true => finding(
            Cause::Unreadable,
            format!("{}: {}", fault.part, fault.cause),
            "make the file readable by its group or by all, or set runAsUser on the pod, which the sidecar then shares",
        ),
        false => {
            finding(Cause::SidecarFailing, format!("{}: {}", fault.part, fault.cause), "see kubectl logs -c millrace")
        }
    };
    let mut found: Vec<_> = report.faults.iter().map(fault).collect();
    let is_explained = |name: &str| {
        !injected.warnings.is_empty()
            || report
                .faults
                .iter()
                .any(|fault| fault.part == millrace_crds::report::Component::Source(name.to_string()))
    };
    for empty in report.sources.iter().filter(|source| source.files == 0 && !is_explained(&source.name)) {
        let message = match pipeline
            .spec
            .sources
            .iter()
            .find(|source| source.name == empty.name)
            .and_then(|source| source.kind())
        {
            Some(SourceKind::File(file)) => format!("source {}: no file matches {}", empty.name, file.paths.join(", ")),
            Some(SourceKind::Stdout(stdout)) if !stdout.containers.is_empty() => {
                format!("source {}: no container named {} has run", empty.name, stdout.containers.join(" or "))
            }
            _ => continue,
        };
        found.push(finding(
            Cause::NoFileMatches,
            message,
            "compare the source with what the application writes, as with kubectl exec -- ls",
        ));
    }
    if report.lost_events + report.lost_bytes > 0 {
        let message = format!(
            "{} events and {} bytes were gone from their files before they could be sent",
            report.lost_events, report.lost_bytes
        );
        found.push(finding(Cause::Lost, message, "keep rotated files for longer, and do not truncate without a copy"));
    }
    found
}

fn of_fates(reports: &[AggregatorReport], pipeline: &LogPipeline) -> Vec<Finding> {
    let of = |name: &str| {
        reports
            .iter()
            .flat_map(|it| &it.sinks)
            .filter(|sink| sink.name == name)
            .filter_map(|sink| sink.of_host.as_ref())
            .collect::<Vec<&HostCounts>>()
    };
    let sinks: Vec<_> = pipeline.spec.sinks.iter().map(|sink| of(&sink.name)).collect();
    let seen = |fates: &Vec<&HostCounts>| {
        fates.iter().map(|it| it.passed + it.unwanted + it.dropped.values().sum::<u64>()).sum::<u64>()
    };
    let Some(furthest) = sinks.iter().max_by_key(|fates| seen(fates)) else { return Vec::new() };
    let mut found = Vec::new();
    for (at, transform) in pipeline.spec.transforms.iter().enumerate() {
        if let dropped @ 1.. = furthest.iter().filter_map(|it| it.dropped.get(&at)).sum::<u64>() {
            let message = format!(
                "transforms[{at}] has dropped {dropped} of the pod's {} events, as they pass {}",
                seen(furthest),
                json!(transform.when)
            );
            found.push(finding(
                Cause::DroppedByTransform,
                message,
                "if that is not meant, change its when; millrace test tries it on a sample",
            ));
        }
    }
    if sinks.iter().flatten().all(|it| it.passed == 0) && sinks.iter().flatten().any(|it| it.unwanted > 0) {
        found.push(finding(
            Cause::NoSinkWantsThem,
            "the pod's events pass no sink's when",
            "see them with millrace tap, and change a sink's when",
        ));
    }
    found
}
