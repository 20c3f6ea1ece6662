//! Figures over all of a pipeline's aggregators.

use millrace_crds::report::{AggregatorReport, SinkReport, ThrottledPod};

/// What each aggregator says about one sink.
pub fn of_sink<'r>(reports: &'r [AggregatorReport], name: &str) -> impl Iterator<Item = &'r SinkReport> {
    reports.iter().flat_map(|report| &report.sinks).filter(move |sink| sink.name == name)
}

/// The largest few.
pub fn throttled(reports: &[AggregatorReport]) -> Vec<ThrottledPod> {
    ThrottledPod::largest(reports.iter().flat_map(|report| report.fleet.throttled.iter().cloned()))
}

/// The aggregators' reports at two times. The default is for aggregators that could not be asked.
#[derive(Default)]
pub struct Readings {
    pub before: Vec<AggregatorReport>,
    pub after: Vec<AggregatorReport>,
    pub seconds: f64,
}

type Counter = fn(&SinkReport) -> u64;

fn total(reports: &[AggregatorReport], sink: &str, counter: Counter) -> Option<u64> {
    of_sink(reports, sink).map(counter).reduce(u64::saturating_add)
}

impl Readings {
    pub fn total(&self, sink: &str, counter: Counter) -> Option<u64> {
        total(&self.after, sink, counter)
    }

    /// `None` if an aggregator came, went or restarted in between.
    pub fn rate(&self, sink: &str, counter: Counter) -> Option<u64> {
        if self.before.len() != self.after.len() {
            return None;
        }
        let increase = self.total(sink, counter)?.checked_sub(total(&self.before, sink, counter)?)?;
        Some((increase as f64 / self.seconds).round() as u64)
    }
}
