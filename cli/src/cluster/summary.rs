//! A pipeline from its sources to its sinks, from its status and from its aggregators' own reports.

use millrace_crds::{
    LogPipeline,
    report::{AggregatorReport, Fault, SinkReport},
};
use serde::Serialize;
use std::fmt;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    name: String,
    conditions: Vec<ConditionSummary>,
    /// With a sidecar, out of those that match.
    pods: Option<String>,
    sources: Vec<SourceSummary>,
    transforms: Vec<&'static str>,
    aggregators: usize,
    events_per_second: Option<u64>,
    queue_bytes: u64,
    queue_capacity: u64,
    sinks: Vec<SinkSummary>,
    faults: Vec<Fault>,
    /// Why figures are missing.
    pub note: Option<String>,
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
    lag_seconds: f64,
    dead_letters: u64,
    lost: Option<u64>,
    error: Option<String>,
}

/// The aggregators' reports at two times.
pub struct Readings {
    pub before: Vec<AggregatorReport>,
    pub after: Vec<AggregatorReport>,
    pub seconds: f64,
}

fn of_sink<'r>(reports: &'r [AggregatorReport], name: &str) -> Vec<&'r SinkReport> {
    reports.iter().flat_map(|report| &report.sinks).filter(|sink| sink.name == name).collect()
}

impl Readings {
    fn total(reports: &[AggregatorReport], name: &str, figure: fn(&SinkReport) -> u64) -> Option<u64> {
        of_sink(reports, name).into_iter().map(figure).reduce(u64::saturating_add)
    }

    fn rate(&self, name: &str, figure: fn(&SinkReport) -> u64) -> Option<u64> {
        let change = Self::total(&self.after, name, figure)?.checked_sub(Self::total(&self.before, name, figure)?)?;
        (self.before.len() == self.after.len()).then(|| (change as f64 / self.seconds).round() as u64)
    }
}

impl Summary {
    pub fn new(pipeline: &LogPipeline, readings: &Readings) -> Self {
        let spec = &pipeline.spec;
        let status = pipeline.status.clone().unwrap_or_default();
        let reports = &readings.after;
        let sources = spec.sources.iter().map(|source| {
            let seen = || reports.iter().flat_map(|report| &report.fleet.sources).filter(|it| it.name == source.name);
            SourceSummary {
                name: source.name.clone(),
                kind: source.kind().map_or("", |kind| kind.name()),
                port: source.listener().map(|listener| listener.port),
                files: seen().map(|it| it.files).sum(),
                unread_bytes: seen().map(|it| it.unread_bytes).sum(),
            }
        });
        let sinks = spec.sinks.iter().map(|sink| {
            let name = &sink.name;
            let live = of_sink(reports, &sink.name);
            let stored = status.sinks.iter().find(|it| it.name == *name).cloned().unwrap_or_default();
            SinkSummary {
                name: name.clone(),
                kind: sink.kind().map_or("", |kind| kind.name()),
                events_per_second: readings.rate(name, |it| it.delivered),
                delivered: Readings::total(reports, name, |it| it.delivered),
                backlog: Readings::total(reports, name, |it| it.pending),
                lag_seconds: live.iter().map(|it| it.lag_seconds).reduce(f64::max).unwrap_or(stored.lag_seconds as f64),
                dead_letters: Readings::total(reports, name, |it| it.dead_lettered)
                    .unwrap_or(stored.dead_letters as u64),
                lost: Readings::total(reports, name, |it| it.lost),
                error: if live.is_empty() { stored.error } else { live.iter().find_map(|it| it.error.clone()) },
            }
        });
        let of_sidecars = reports.iter().flat_map(|report| &report.fleet.faults);
        let of_sidecars = of_sidecars
            .map(|(host, fault)| Fault { part: format!("{host}: {}", fault.part).into(), cause: fault.cause.clone() });
        let live_rate = spec.sinks.first().and_then(|sink| readings.rate(&sink.name, |it| it.received));
        Self {
            name: pipeline.qualified_name().unwrap_or(pipeline.name().into()),
            conditions: status
                .conditions
                .iter()
                .cloned()
                .map(|it| ConditionSummary { r#type: it.type_, status: it.status, message: it.message })
                .collect(),
            pods: pipeline.status.as_ref().map(|status| status.pods.clone()),
            sources: sources.collect(),
            transforms: spec.transforms.iter().filter_map(|transform| Some(transform.kind()?.name())).collect(),
            aggregators: if reports.is_empty() { status.ready_aggregators as usize } else { reports.len() },
            events_per_second: live_rate.or(pipeline.status.as_ref().map(|status| status.events_per_second as u64)),
            queue_bytes: reports.iter().map(|report| report.queue_bytes).sum(),
            queue_capacity: reports.iter().map(|report| report.queue_capacity).sum(),
            sinks: sinks.collect(),
            faults: reports.iter().flat_map(|report| report.faults.clone()).chain(of_sidecars).collect(),
            note: None,
        }
    }
}

fn table<const N: usize>(
    f: &mut fmt::Formatter,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    writeln!(f)?;
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        writeln!(f, "{}", line.trim_end())
    })
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let known = |figure: Option<u64>| figure.map_or("-".into(), |figure| figure.to_string());
        let size = |bytes| indicatif::HumanBytes(bytes).to_string();
        writeln!(
            f,
            "{}{}",
            self.name,
            self.pods.as_ref().map(|pods| format!(": {pods} pods have a sidecar")).unwrap_or_default()
        )?;
        self.conditions.iter().try_for_each(|it| writeln!(f, "  {:10}  {:7}  {}", it.r#type, it.status, it.message))?;
        let sources = self.sources.iter().map(|it| match it.port {
            Some(port) => [it.name.clone(), format!("{} :{port}", it.kind), "-".into(), "-".into()],
            None => [it.name.clone(), it.kind.into(), it.files.to_string(), size(it.unread_bytes)],
        });
        table(f, ["SOURCE", "KIND", "FILES", "UNREAD"], sources)?;
        let transforms = if self.transforms.is_empty() { "none".into() } else { self.transforms.join(" > ") };
        let queue = format!("{} of {}", size(self.queue_bytes), size(self.queue_capacity));
        table(
            f,
            ["AGGREGATORS", "EVENTS/S", "QUEUE", "TRANSFORMS"],
            [[self.aggregators.to_string(), known(self.events_per_second), queue, transforms]].into_iter(),
        )?;
        let sinks = self.sinks.iter().map(|it| {
            let lag = format!("{:.1}s", it.lag_seconds);
            [
                it.name.clone(),
                it.kind.into(),
                known(it.events_per_second),
                known(it.delivered),
                known(it.backlog),
                lag,
                it.dead_letters.to_string(),
                known(it.lost),
            ]
        });
        table(f, ["SINK", "KIND", "EVENTS/S", "DELIVERED", "BACKLOG", "LAG", "DEAD LETTERS", "LOST"], sinks)?;
        let errors = self.sinks.iter().filter_map(|sink| Some(format!("sink {}: {}", sink.name, sink.error.as_ref()?)));
        let errors = errors.chain(self.faults.iter().map(|fault| format!("{}: {}", fault.part, fault.cause)));
        errors.chain(self.note.clone()).try_for_each(|line| write!(f, "\n  ! {line}\n"))
    }
}
