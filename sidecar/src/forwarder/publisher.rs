//! Publishes the forwarder's figures, as metrics and for `/status`.

use millrace_common::{lock, metrics::raise_to};
use millrace_crds::report::SidecarReport;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{metrics, reporter::SidecarStatus};

const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// An agent's report takes longer to make with each pod.
const INTERVAL_FOR_POD: Duration = Duration::from_millis(20);
const MAX_INTERVAL: Duration = Duration::from_secs(4);

pub struct Publisher {
    pub status: Arc<SidecarStatus>,
    interval: Duration,
    earliest: Instant,
    /// `None` while nothing has happened, so that an idle sidecar does not wake for this.
    due: Option<Instant>,
}

impl Publisher {
    pub fn new(now: Instant) -> Self {
        Self { status: Arc::default(), interval: MIN_INTERVAL, earliest: now, due: Some(now) }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn note_change(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + self.interval);
    }

    /// Once all is settled no more is about to happen, so that is the moment, and it needs no wake-up of its own.
    pub fn is_due(&self, is_settled: bool, now: Instant) -> bool {
        self.due.is_some_and(|due| due <= now || is_settled && self.earliest <= now)
    }

    pub fn publish(&mut self, report: SidecarReport) {
        let pipeline = report.pipeline.as_str();
        let settled = report.read - report.pending - report.lost_events;
        raise_to(&metrics::READ.with_label_values(&[pipeline]), report.read);
        raise_to(&metrics::SETTLED.with_label_values(&[pipeline]), settled);
        raise_to(&metrics::LOST.with_label_values(&[pipeline]), report.lost_events);
        // A rate misses the first rise of a counter that did not start at zero.
        metrics::RESENT.with_label_values(&[pipeline]).inc_by(0);
        metrics::SPLIT.with_label_values(&[pipeline]).inc_by(0);
        metrics::PENDING.with_label_values(&[pipeline]).set(report.pending as i64);
        metrics::AGGREGATORS.with_label_values(&[pipeline]).set(report.aggregators as i64);
        let throttled = report.pods.as_ref().map(|pods| pods.iter().filter(|pod| pod.is_throttled).count());
        metrics::THROTTLED.with_label_values(&[pipeline]).set(throttled.unwrap_or(report.is_throttled.into()) as i64);
        if let Some(pods) = &report.pods {
            metrics::PODS.with_label_values(&[pipeline]).set(pods.len() as i64);
        }
        for source in &report.sources {
            metrics::FILES.with_label_values(&[pipeline, &source.name]).set(source.files as i64);
            metrics::UNREAD.with_label_values(&[pipeline, &source.name]).set(source.unread_bytes as i64);
        }
        let pods = report.pods.as_ref().map_or(0, Vec::len);
        self.interval = (INTERVAL_FOR_POD * pods as u32).clamp(MIN_INTERVAL, MAX_INTERVAL);
        *lock(&self.status.0) = report;
        self.due = None;
        self.earliest = Instant::now() + self.interval;
    }
}
