//! The batch groups that one aggregator's queue has stored and not yet delivered.

use std::{collections::BTreeSet, time::Duration};
use tokio::time::Instant;

use super::progress::Progress;

/// An aggregator whose container restarts in place is back within this, with its queue.
pub(super) const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Stored {
    /// Position, then id.
    pub undelivered: BTreeSet<(u64, u64)>,
    /// The highest position that we were given.
    pub newest: u64,
    pub progress: Progress,
    /// The position that batch groups of closed queues wait for, as they were handed over to this one.
    pub awaited_for_others: u64,
    /// It was missing for so long that what it had is sent again.
    pub is_given_up: bool,
    pub is_polled: bool,
    pub missing_since: Option<Instant>,
    pub address: Option<std::net::SocketAddr>,
}

impl Stored {
    pub fn add(&mut self, position: u64, id: u64) {
        self.undelivered.insert((position, id));
        self.newest = self.newest.max(position);
    }

    /// Takes out the ids up to `position`.
    pub fn take_up_to(&mut self, position: u64) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            self.undelivered.first().filter(|(first, _)| *first <= position)?;
            self.undelivered.pop_first().map(|(_, id)| id)
        })
    }
}
