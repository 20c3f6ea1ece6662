//! Publishes the forwarder's figures, as metrics and for `/status`.

use millrace_common::{lock, metrics::raise_to};
use millrace_crds::report::SidecarReport;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{metrics, reporter::SidecarStatus};

const MIN_INTERVAL: Duration = Duration::from_millis(250);

pub struct Publisher {
    pub status: Arc<SidecarStatus>,
    last_published: Instant,
    /// `None` while nothing has happened, so that an idle sidecar does not wake for this.
    due: Option<Instant>,
}

impl Publisher {
    pub fn new(now: Instant) -> Self {
        Self { status: Arc::default(), last_published: now, due: Some(now) }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn note_change(&mut self) {
        self.due.get_or_insert(self.last_published + MIN_INTERVAL);
    }

    pub fn publish(&mut self, report: SidecarReport) {
        let pipeline = report.pipeline.as_str();
        let settled = report.read - report.pending - report.lost_events;
        raise_to(&metrics::READ.with_label_values(&[pipeline]), report.read);
        raise_to(&metrics::SETTLED.with_label_values(&[pipeline]), settled);
        raise_to(&metrics::LOST.with_label_values(&[pipeline]), report.lost_events);
        // A rate misses the first rise of a counter that did not start at zero.
        metrics::RESENT.with_label_values(&[pipeline]).inc_by(0);
        metrics::PENDING.with_label_values(&[pipeline]).set(report.pending as i64);
        metrics::AGGREGATORS.with_label_values(&[pipeline]).set(report.aggregators as i64);
        for source in &report.sources {
            metrics::FILES.with_label_values(&[pipeline, &source.name]).set(source.files as i64);
            metrics::UNREAD.with_label_values(&[pipeline, &source.name]).set(source.unread_bytes as i64);
        }
        *lock(&self.status.0) = report;
        self.due = None;
        self.last_published = Instant::now();
    }
}
