//! A pipeline from its sources to its sinks, from its status and from its aggregators' own reports.

use millrace_crds::{
    LogPipeline, LogPipelineStatus, Source,
    report::{AggregatorReport, Losses, SinkReport, ThrottledPod},
};
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

use super::{
    pipelines::typed_name,
    reports::{Readings, of_sink, throttled},
    text::{self, size, table},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    name: String,
    conditions: Vec<ConditionSummary>,
    /// Those that are collected, out of those that match.
    pods: Option<String>,
    /// `None` if no aggregator has answered.
    collectors: Option<CollectorCounts>,
    /// The largest few.
    throttled: Vec<ThrottledPod>,
    sources: Vec<SourceSummary>,
    /// And by agents: before they reached an aggregator.
    lost_by_sidecars: Losses,
    /// Those that only the pipeline's status counts, as their aggregator has gone or cannot be asked.
    other_lost_events: u64,
    transforms: Vec<&'static str>,
    aggregators: usize,
    events_per_second: Option<u64>,
    queue_bytes: u64,
    queue_capacity: u64,
    sinks: Vec<SinkSummary>,
    faults: Vec<FaultSummary>,
    /// Why figures are missing.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct CollectorCounts {
    sidecars: u64,
    agents: u64,
    pods_of_agents: u64,
    throttled_pods: u64,
}

#[derive(Serialize)]
struct ConditionSummary {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SourceSummary {
    name: String,
    kind: &'static str,
    port: Option<u16>,
    files: u64,
    unread_bytes: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct SinkSummary {
    name: String,
    kind: &'static str,
    events_per_second: Option<u64>,
    delivered: Option<u64>,
    backlog: Option<u64>,
    /// They are part of the backlog.
    held: u64,
    lag_seconds: f64,
    dead_letters: u64,
    lost: Option<u64>,
    error: Option<String>,
}

#[derive(Serialize)]
struct FaultSummary {
    /// A collector's or a pod's begins with its name.
    part: String,
    cause: String,
}

impl Summary {
    pub fn new(pipeline: &LogPipeline, readings: &Readings) -> Self {
        let spec = &pipeline.spec;
        let status = pipeline.status.clone().unwrap_or_default();
        let reports = &readings.after;
        let conditions = status.conditions.iter().cloned().map(|condition| ConditionSummary {
            r#type: condition.type_,
            status: condition.status,
            message: condition.message,
        });
        let live_rate = spec.sinks.first().and_then(|sink| readings.rate(&sink.name, |sink| sink.received));
        let stored_rate = pipeline.status.as_ref().map(|status| status.events_per_second as u64);
        let mut sinks: Vec<_> =
            spec.sinks.iter().map(|sink| (&sink.name, sink.kind().map_or("", |kind| kind.name()))).collect();
        for removed in reports.iter().flat_map(|report| &report.sinks).filter(|sink| sink.is_removed) {
            sinks.retain(|(name, _)| **name != removed.name);
            sinks.push((&removed.name, "(removed)"));
        }
        let stored_losses = Losses { events: 0, bytes: status.lost_bytes as u64 };
        let lost_by_sidecars = Losses::of_sidecars(reports.iter()).at_least(stored_losses);
        let lost_by_sinks = reports.iter().flat_map(|report| &report.sinks).map(|sink| sink.lost);
        let live_lost_events = lost_by_sinks.fold(lost_by_sidecars.events, u64::saturating_add);
        let qualified_name = pipeline.qualified_name().filter(|_| pipeline.spec.cluster.is_none());
        Self {
            name: qualified_name.unwrap_or_else(|| typed_name(pipeline)),
            collectors: (!reports.is_empty()).then(|| CollectorCounts::new(reports)),
            throttled: throttled(reports),
            conditions: conditions.collect(),
            pods: pipeline.status.as_ref().map(|status| status.pods.clone()),
            sources: spec.sources.iter().map(|source| SourceSummary::new(source, reports)).collect(),
            lost_by_sidecars,
            other_lost_events: (status.lost_events as u64).saturating_sub(live_lost_events),
            transforms: spec.transforms.iter().filter_map(|transform| Some(transform.kind().ok()?.name())).collect(),
            aggregators: if reports.is_empty() { status.ready_aggregators as usize } else { reports.len() },
            events_per_second: live_rate.or(stored_rate),
            queue_bytes: reports.iter().map(|report| report.queue_bytes).sum(),
            queue_capacity: reports.iter().map(|report| report.queue_capacity).sum(),
            sinks: sinks.into_iter().map(|(name, kind)| SinkSummary::new(name, kind, readings, &status)).collect(),
            faults: faults(reports),
            note: None,
        }
    }
}

impl CollectorCounts {
    fn new(reports: &[AggregatorReport]) -> Self {
        let fleets = || reports.iter().map(|report| &report.fleet);
        // One that has just changed its aggregator is listed by both.
        let agents: BTreeMap<_, _> = fleets().flat_map(|fleet| &fleet.agents).collect();
        Self {
            sidecars: fleets().map(|fleet| fleet.sidecars).sum(),
            agents: agents.len() as u64,
            pods_of_agents: agents.into_values().sum(),
            throttled_pods: fleets().map(|fleet| fleet.throttled_pods).sum(),
        }
    }
}

impl SourceSummary {
    fn new(source: &Source, reports: &[AggregatorReport]) -> Self {
        let all = reports.iter().flat_map(|report| &report.fleet.sources);
        let live: Vec<_> = all.filter(|report| report.name == source.name).collect();
        Self {
            name: source.name.clone(),
            kind: source.kind().map_or("", |kind| kind.name()),
            port: source.listener().map(|listener| listener.port),
            files: live.iter().map(|report| report.files).sum(),
            unread_bytes: live.iter().map(|report| report.unread_bytes).sum(),
        }
    }

    fn row(&self) -> [String; 4] {
        match self.port {
            Some(port) => [self.name.clone(), format!("{} :{port}", self.kind), "-".into(), "-".into()],
            None => [self.name.clone(), self.kind.into(), self.files.to_string(), size(self.unread_bytes)],
        }
    }
}

impl SinkSummary {
    /// The status stands in for aggregators that could not be asked.
    fn new(name: &str, kind: &'static str, readings: &Readings, status: &LogPipelineStatus) -> Self {
        let live: Vec<_> = of_sink(&readings.after, name).collect();
        let stored = status.sinks.iter().find(|stored| stored.name == *name).cloned().unwrap_or_default();
        let live_lag = live.iter().map(|report| report.lag_seconds).reduce(f64::max);
        Self {
            name: name.into(),
            kind,
            events_per_second: readings.rate(name, |report| report.delivered),
            delivered: readings.total(name, |report| report.delivered),
            backlog: readings.total(name, |report| report.pending),
            held: if live.is_empty() { stored.held as u64 } else { SinkReport::held_by_all(live.iter().copied()) },
            lag_seconds: live_lag.unwrap_or(stored.lag_seconds as f64),
            dead_letters: readings.total(name, |report| report.dead_lettered).unwrap_or(stored.dead_letters as u64),
            lost: readings.total(name, |report| report.lost),
            error: if live.is_empty() { stored.error } else { live.iter().find_map(|report| report.error.clone()) },
        }
    }

    fn row(&self) -> [String; 9] {
        [
            self.name.clone(),
            self.kind.into(),
            figure(self.events_per_second),
            figure(self.delivered),
            figure(self.backlog),
            self.held.to_string(),
            format!("{:.1}s", self.lag_seconds),
            self.dead_letters.to_string(),
            figure(self.lost),
        ]
    }
}

fn faults(reports: &[AggregatorReport]) -> Vec<FaultSummary> {
    let mut faults = Vec::new();
    for fault in reports.iter().flat_map(|report| &report.faults) {
        faults.push(FaultSummary { part: fault.part.to_string(), cause: fault.cause.clone() });
    }
    for (host, fault) in reports.iter().flat_map(|report| &report.fleet.faults) {
        faults.push(FaultSummary { part: format!("{host}: {}", fault.part), cause: fault.cause.clone() });
    }
    faults
}

fn figure(count: Option<u64>) -> String {
    count.map_or("-".into(), |count| count.to_string())
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.pods {
            Some(pods) => writeln!(f, "{}: {pods} pods are collected", self.name)?,
            None => writeln!(f, "{}", self.name)?,
        }
        for condition in &self.conditions {
            writeln!(f, "  {:10}  {:7}  {}", condition.r#type, condition.status, condition.message)?;
        }
        table(f, ["SOURCE", "KIND", "FILES", "UNREAD"], self.sources.iter().map(SourceSummary::row))?;

        let CollectorCounts { sidecars, agents, pods_of_agents, throttled_pods } = self.collectors.unwrap_or_default();
        if self.collectors.is_some() {
            let row = [sidecars, agents, pods_of_agents, throttled_pods].map(|count| count.to_string());
            table(f, ["SIDECARS", "AGENTS", "AGENTS' PODS", "THROTTLED PODS"], [row])?;
        }

        let transforms = if self.transforms.is_empty() { "none".into() } else { self.transforms.join(" > ") };
        let queue = format!("{} of {}", size(self.queue_bytes), size(self.queue_capacity));
        let row = [self.aggregators.to_string(), figure(self.events_per_second), queue, transforms];
        table(f, ["AGGREGATORS", "EVENTS/S", "QUEUE", "TRANSFORMS"], [row])?;

        let heading = ["SINK", "KIND", "EVENTS/S", "DELIVERED", "BACKLOG", "HELD", "LAG", "DEAD LETTERS", "LOST"];
        table(f, heading, self.sinks.iter().map(SinkSummary::row))?;

        text::floods(f, &self.throttled, throttled_pods)?;
        if self.lost_by_sidecars != Losses::default() {
            let who = if agents > 0 { "collectors" } else { "sidecars" };
            let Losses { events, bytes } = self.lost_by_sidecars;
            writeln!(f, "\n  ! {who} have lost {events} events, and {} that they never read", size(bytes))?;
        }
        if self.other_lost_events > 0 {
            writeln!(f, "\n  ! {} lost events are known only from the pipeline's status", self.other_lost_events)?;
        }
        for sink in &self.sinks {
            if let Some(error) = &sink.error {
                writeln!(f, "\n  ! sink {}: {error}", sink.name)?;
            }
        }
        for fault in &self.faults {
            writeln!(f, "\n  ! {}: {}", fault.part, fault.cause)?;
        }
        if let Some(note) = &self.note {
            writeln!(f, "\n  ! {note}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_count_once_over_all_aggregators_and_the_largest_flood_comes_first() {
        let report = |pod: &str, unread_bytes| {
            let mut report = AggregatorReport::default();
            report.fleet.agents = [("moved".into(), 10), (format!("node of {pod}"), 1)].into();
            report.fleet.throttled_pods = 2;
            report.fleet.throttled = vec![ThrottledPod { namespace: "shop".into(), name: pod.into(), unread_bytes }];
            report
        };
        let mut pipeline = LogPipeline::new("cluster--all", Default::default());
        pipeline.spec.cluster = Some(Default::default());
        let readings = Readings { after: vec![report("cart", 1024), report("job", 2048)], ..Readings::default() };
        let text = Summary::new(&pipeline, &readings).to_string();
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.starts_with("clp/all ") && words.contains("THROTTLED PODS 0 3 12 4 "), "{text}");
        assert!(words.contains("2.00 KiB unread ! shop/cart floods") && words.contains("! 2 more pods"), "{text}");
    }

    #[test]
    fn each_loss_is_shown_once_whether_or_not_the_aggregators_answer() {
        let mut pipeline = LogPipeline::new("logs", Default::default());
        pipeline.status = Some(LogPipelineStatus { lost_events: 3, ..LogPipelineStatus::default() });
        let text = Summary::new(&pipeline, &Readings::default()).to_string();
        assert!(text.contains("3 lost events are known only from the pipeline's status"), "{text}");

        let mut report = AggregatorReport::default();
        report.fleet.losses.insert("job".into(), Losses { events: 3, bytes: 0 });
        let text = Summary::new(&pipeline, &Readings { after: vec![report], ..Readings::default() }).to_string();
        assert!(text.contains("sidecars have lost 3 events") && !text.contains("known only"), "{text}");
    }
}
