//! How much may be on its way to one aggregator, so that one that stalls does not hold up the others.

use millrace_common::backoff::Backoff;
use millrace_queue::REMEMBERED_GROUPS;
use std::time::Duration;
use tokio::time::Instant;

const MAX_BYTES: usize = 768 << 10;
/// An aggregator knows a batch group again only if it is among the last few from its sender.
pub(super) const MAX_GROUPS: usize = REMEMBERED_GROUPS / 2;

pub(super) struct Window {
    bytes: usize,
    groups: usize,
    /// Set from a refusal until a batch group is taken again: one at a time, and none before this.
    pub paused_until: Option<Instant>,
    backoff: Backoff,
}

impl Default for Window {
    fn default() -> Self {
        Self { bytes: 0, groups: 0, paused_until: None, backoff: Backoff::up_to(Duration::from_secs(3)) }
    }
}

impl Window {
    pub fn is_empty(&self) -> bool {
        self.groups == 0
    }

    pub fn has_room(&self) -> bool {
        match self.paused_until {
            Some(until) => self.is_empty() && until <= Instant::now(),
            None => self.bytes < MAX_BYTES && self.groups < MAX_GROUPS,
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.groups += 1;
    }

    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.groups -= 1;
    }

    pub fn note_success(&mut self) {
        self.paused_until = None;
        self.backoff.reset();
    }

    /// The refusals of calls that were under way together count as one.
    pub fn note_refusal(&mut self) {
        if self.paused_until.is_none_or(|until| until <= Instant::now()) {
            self.paused_until = Some(Instant::now() + self.backoff.step());
        }
    }
}
