use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::aggregators::Aggregator;

const MIN_WINDOW: Duration = Duration::from_secs(5);

/// Events a second, from each aggregator's count at two times.
#[derive(Default)]
pub struct EventRate {
    /// By the pod's uid.
    counts: HashMap<String, u64>,
    counted_at: Option<Instant>,
    per_second: f64,
}

impl EventRate {
    pub fn update(&mut self, aggregators: &[Aggregator], now: Instant) -> f64 {
        let window = self.counted_at.map(|at| now - at);
        if window.is_some_and(|window| window < MIN_WINDOW) {
            return self.per_second;
        }
        let mut counts = HashMap::new();
        let mut increase = 0.0;
        for aggregator in aggregators {
            let sinks = aggregator.report.iter().flat_map(|report| &report.sinks);
            let Some(count) = sinks.map(|sink| sink.received).max() else { continue };
            // A pod that is new, or that has restarted, counts from the next window on.
            if let Some(&before) = self.counts.get(&aggregator.uid) {
                increase += count.saturating_sub(before) as f64;
            }
            counts.insert(aggregator.uid.clone(), count);
        }
        self.per_second = window.map_or(0.0, |window| increase / window.as_secs_f64());
        self.counts = counts;
        self.counted_at = Some(now);
        self.per_second
    }
}

#[cfg(test)]
mod tests {
    use millrace_crds::report::{AggregatorReport, SinkReport};

    use super::*;

    fn aggregator(uid: &str, received: u64) -> Aggregator {
        let sinks = vec![SinkReport { received, ..SinkReport::default() }; 2];
        let report = AggregatorReport { sinks, ..AggregatorReport::default() };
        Aggregator { uid: uid.into(), report: Some(report), ..Aggregator::default() }
    }

    #[test]
    fn new_and_restarted_pods_cause_no_spike() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut rate = EventRate::default();
        assert_eq!(rate.update(&[aggregator("a", 1000), aggregator("b", 1000)], start), 0.0);
        assert_eq!(rate.update(&[aggregator("a", 1500), aggregator("b", 1500)], after(10)), 100.0);
        assert_eq!(rate.update(&[aggregator("a", 9000), aggregator("b", 9000)], after(11)), 100.0);
        assert_eq!(rate.update(&[aggregator("a", 2000), aggregator("b", 3), aggregator("c", 9000)], after(20)), 50.0);
    }
}
