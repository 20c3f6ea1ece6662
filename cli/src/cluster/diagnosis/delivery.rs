//! What becomes of a pod's events at the aggregators, whoever has read them.

use millrace_crds::{
    LogPipeline,
    report::{AggregatorReport, Component, FaultKind, HostCounts, SidecarReport},
};
use millrace_operator::{ConditionType, is_true};
use serde_json::json;

use crate::cluster::{
    finding::{Cause, Finding},
    missing,
    pipelines::see_description,
    reports::{of_sink, throttled},
    text::size,
};

/// Whether some sink works, and is not known to get none of the pod's events.
pub fn reaches_a_sink(reports: &[AggregatorReport]) -> bool {
    let sinks = reports.iter().flat_map(|report| &report.sinks);
    sinks.filter(|sink| !sink.is_removed && sink.error.is_none()).any(|sink| {
        let counts = host_counts(reports, &sink.name);
        counts.passed > 0 || events_seen(&counts) == 0
    })
}

pub fn flooding(unread_bytes: u64) -> Finding {
    let message = format!(
        "the pod floods: it writes faster than a sink takes events, so it is throttled, and {} wait in its files",
        size(unread_bytes)
    );
    Finding::new(Cause::Throttled, message)
        .with_remedy("have it write less, drop or sample its lines in the pipeline, or speed the sink up")
}

/// For a pod that is not throttled itself.
pub fn behind_flood(reports: &[AggregatorReport]) -> Option<Finding> {
    let names: Vec<_> = throttled(reports).iter().map(ToString::to_string).collect();
    let message = format!(
        "a sink is at its limit, because of {}; this pod is not throttled, and waits only for what is already queued",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Finding::new(Cause::BehindFlood, message).with_remedy("see millrace status"))
}

pub fn not_ready(pipeline: &LogPipeline) -> Option<Finding> {
    let ready = ConditionType::Ready.find(pipeline.status.as_ref()?)?;
    if is_true(ready) {
        return None;
    }
    let message = format!("the pipeline is not ready: {}", ready.message);
    Some(Finding::new(Cause::PipelineNotReady, message).with_remedy(see_description(pipeline)))
}

pub fn of_aggregators(reports: &[AggregatorReport], pipeline: &LogPipeline) -> Vec<Finding> {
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
pub fn of_unreachable_aggregators(pipeline: &LogPipeline, error: &anyhow::Error) -> Vec<Finding> {
    let sinks = pipeline.status.iter().flat_map(|status| &status.sinks);
    let mut findings: Vec<_> = sinks.filter_map(|sink| Some(sink_down(&sink.name, sink.error.as_ref()?))).collect();
    findings.extend(missing::in_status(pipeline));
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
    // Aggregators count by the pod's name alone.
    let whose = match pipeline.spec.cluster {
        Some(_) => format!("the {seen} events of pods with this name"),
        None => format!("the pod's {seen} events"),
    };
    let mut findings = Vec::new();
    for (index, transform) in pipeline.spec.transforms.iter().enumerate() {
        let Some(dropped @ 1..) = counts.dropped.get(&index) else { continue };
        let (reason, remedy) = match (&transform.sample, &transform.throttle) {
            (Some(sample), _) => (format!("it keeps one in {}", sample.one_in), "if that is too few, lower oneIn"),
            (_, Some(throttle)) => (
                format!("they came faster than {} a second", throttle.per_second),
                "have the pod write less, or raise the throttle's perSecond or burst",
            ),
            _ => (
                format!("they pass {}", json!(transform.when)),
                "if that is not meant, change its when; millrace test tries it on a sample",
            ),
        };
        let message = format!("transforms[{index}] has dropped {dropped} of {whose}, as {reason}");
        findings.push(Finding::new(Cause::DroppedByTransform, message).with_remedy(remedy));
    }
    findings
}

/// Whether a collector cannot pass on what it reads.
pub fn is_held_up(collector: &SidecarReport) -> bool {
    collector.faults.iter().any(|fault| matches!(fault.part, Component::Sending | Component::Aggregators))
}
