//! A pipeline's status, as a pure function of what was observed. It stays as it was unless something has changed
//! that a person would care about, so a steady state causes no writes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use millrace_crds::{
    LogPipeline, LogPipelineStatus, PIPELINE_LABEL, SinkStatus,
    report::{AggregatorReport, Component, SinkReport},
};

use super::observe::{Aggregator, Coverage};
use crate::names;

const NAMED_PODS: usize = 10;
/// Less lag than this is the time that delivery takes.
const LAG_FROM: f64 = 5.0;

pub struct Observed<'a> {
    /// Why the pipeline's objects are not as it asks: a reason and a message.
    pub failure: Option<(&'static str, String)>,
    pub aggregators: &'a [Aggregator],
    pub coverage: &'a Coverage,
    pub is_retiring: bool,
    pub events_per_second: f64,
    pub now: Timestamp,
}

type Verdict = Result<(&'static str, String), (&'static str, String)>;

/// The old figure, unless the new one is a quarter off.
fn steady(old: i64, new: f64) -> i64 {
    let is_near = (new - old as f64).abs() <= (old as f64 / 4.0).max(2.0) && (new > 0.0) == (old > 0);
    if is_near { old } else { new.ceil() as i64 }
}

pub fn describe(pipeline: &LogPipeline, observed: &Observed) -> LogPipelineStatus {
    let old = pipeline.status.clone().unwrap_or_default();
    let reports: Vec<_> = observed.aggregators.iter().filter_map(|it| it.report.as_ref()).collect();
    let sinks: Vec<_> = pipeline.spec.sinks.iter().map(|sink| sink_status(&sink.name, &reports, &old)).collect();
    let verdicts = [
        ("Ready", readiness(pipeline, observed)),
        ("Delivering", delivery(&sinks, &reports)),
        ("Collecting", collection(observed.coverage, &reports)),
    ];
    let conditions = verdicts.map(|(kind, verdict)| {
        let status = if verdict.is_ok() {
            "True"
        } else if kind == "Delivering" && reports.is_empty() {
            "Unknown"
        } else {
            "False"
        };
        let since = old
            .conditions
            .iter()
            .find(|it| it.type_ == kind && it.status == status)
            .map(|it| it.last_transition_time.clone());
        let (Ok((reason, message)) | Err((reason, message))) = verdict;
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: format!("{message:.1000}"),
            observed_generation: pipeline.metadata.generation,
            last_transition_time: since.unwrap_or(Time(observed.now)),
        }
    });
    let Coverage { current, outdated, missing, stdout, .. } = observed.coverage;
    let running = || observed.aggregators.iter().filter(|it| !it.is_ending);
    let lost = |report: &&AggregatorReport| {
        report.sinks.iter().map(|sink| sink.lost).sum::<u64>().saturating_add(report.fleet.lost_events)
    };
    LogPipelineStatus {
        conditions: conditions.into(),
        observed_generation: pipeline.metadata.generation.unwrap_or(0),
        replicas: running().count() as i32,
        ready_aggregators: running().filter(|it| it.is_ready).count() as i32,
        selector: format!("{PIPELINE_LABEL}={},{}=aggregator", pipeline.name(), names::COMPONENT),
        pods: format!("{}/{}", current + outdated.len(), current + outdated.len() + missing.len()),
        pods_without_sidecar: missing.iter().take(NAMED_PODS).cloned().collect(),
        pods_to_restart: outdated.iter().take(NAMED_PODS).map(|(pod, _)| pod.clone()).collect(),
        stdout: stdout.iter().map(|mode| format!("{mode:?}")).collect::<Vec<_>>().join(","),
        events_per_second: steady(old.events_per_second, observed.events_per_second),
        lag_seconds: sinks.iter().map(|sink| sink.lag_seconds).max().unwrap_or(0),
        lost_events: total(reports.iter().map(lost)),
        lost_bytes: total(reports.iter().map(|report| report.fleet.lost_bytes)),
        sinks,
    }
}

fn total(counts: impl Iterator<Item = u64>) -> i64 {
    counts.fold(0, u64::saturating_add).try_into().unwrap_or(i64::MAX)
}

fn sink_status(name: &str, reports: &[&AggregatorReport], old: &LogPipelineStatus) -> SinkStatus {
    let all: Vec<&SinkReport> =
        reports.iter().flat_map(|report| &report.sinks).filter(|sink| sink.name == name).collect();
    let lag = all.iter().map(|sink| sink.lag_seconds).fold(0.0, f64::max);
    let old_lag = old.sinks.iter().find(|sink| sink.name == name).map_or(0, |sink| sink.lag_seconds);
    SinkStatus {
        name: name.into(),
        lag_seconds: steady(old_lag, if lag < LAG_FROM { 0.0 } else { lag }),
        dead_letters: total(all.iter().map(|sink| sink.dead_lettered)),
        error: all.iter().find_map(|sink| sink.error.as_ref()).map(|error| format!("{error:.600}")),
    }
}

fn readiness(pipeline: &LogPipeline, observed: &Observed) -> Verdict {
    if let Some(failure) = observed.failure.clone() {
        return Err(failure);
    }
    let wanted = pipeline.spec.aggregator.replicas as usize;
    let is_lasting = pipeline.spec.aggregator.storage.is_some();
    let running: Vec<_> = observed.aggregators.iter().filter(|it| !it.is_ending).collect();
    if observed.is_retiring {
        return Err((
            "Draining",
            "aggregators with volumes are delivering their queues before they go; if this lasts, see Delivering".into(),
        ));
    }
    let ready = running.iter().filter(|it| it.is_ready && it.is_lasting == is_lasting).count();
    if ready < wanted || ready < running.len() {
        let trouble =
            running.iter().find_map(|it| Some(format!("; {}: {}", it.name, it.trouble.as_ref()?))).unwrap_or_default();
        return Err(("AggregatorsNotReady", format!("{ready} of {wanted} aggregators are ready{trouble}")));
    }
    let behind = running.iter().find(|it| it.report.as_ref().is_none_or(|report| report.version != pipeline.version()));
    match behind.map(|it| (&it.name, &it.report)) {
        None => Ok(("Running", format!("{ready} aggregators run this generation"))),
        Some((name, None)) => Err((
            "AggregatorUnreachable",
            format!("the operator cannot reach port {} of {name}; check network policies", millrace_crds::ADMIN_PORT),
        )),
        Some((name, Some(report))) => {
            let why = report
                .faults
                .iter()
                .find(|fault| matches!(fault.part, Component::Pipeline | Component::PipelineFile))
                .map(|fault| format!(": {}", fault.cause));
            Err((
                "Reloading",
                format!("{name} still runs generation {}{}", report.version.generation, why.unwrap_or_default()),
            ))
        }
    }
}

fn delivery(sinks: &[SinkStatus], reports: &[&AggregatorReport]) -> Verdict {
    let failing: Vec<_> =
        sinks.iter().filter_map(|sink| Some(format!("sink {}: {}", sink.name, sink.error.as_ref()?))).collect();
    let other = reports
        .iter()
        .flat_map(|report| &report.faults)
        .find(|fault| !matches!(fault.part, Component::Pipeline | Component::PipelineFile));
    match other {
        _ if reports.is_empty() => Err(("NoAggregators", "no aggregator is running".into())),
        _ if !failing.is_empty() => Err((
            "SinkFailing",
            format!("{}. Events wait in the queue, and go on once the sink is fixed.", failing.join("; ")),
        )),
        Some(fault) => Err(("AggregatorFailing", format!("{}: {}", fault.part, fault.cause))),
        None => Ok(("Delivering", "no sink is failing".into())),
    }
}

fn collection(coverage: &Coverage, reports: &[&AggregatorReport]) -> Verdict {
    let restart = "make new pods, as with kubectl rollout restart";
    if let Some(pod) = coverage.missing.first() {
        return Err((
            "PodsWithoutSidecar",
            format!("{} pods match and have no sidecar; {restart}, or ask millrace why {pod}", coverage.missing.len()),
        ));
    }
    if let Some((pod, need)) = coverage.outdated.first() {
        return Err((
            "PodsNeedRestart",
            format!(
                "{} pods, such as {pod}, were made before the pipeline needed {need}; {restart}",
                coverage.outdated.len()
            ),
        ));
    }
    if let Some((pod, warning)) = &coverage.warning {
        return Err(("PodNotFullyRead", format!("{pod}: {warning}")));
    }
    match reports.iter().flat_map(|report| &report.fleet.faults).find(|(_, fault)| fault.part != Component::Sending) {
        Some((pod, fault)) => Err(("SidecarFailing", format!("{pod}: {}: {}", fault.part, fault.cause))),
        None if coverage.current == 0 => Ok(("NoPods", "no running pod needs a sidecar".into())),
        None => Ok(("Collecting", "every matching pod has a sidecar".into())),
    }
}
