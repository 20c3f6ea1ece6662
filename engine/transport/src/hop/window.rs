//! How much may be on its way to one aggregator, so that one that stalls does not hold up the others.

use millrace_common::backoff::Backoff;
use millrace_queue::REMEMBERED_GROUPS;
use std::time::Duration;
use tokio::time::Instant;

const MAX_BYTES: usize = 768 << 10;
/// An aggregator knows a batch group again only if it is among the last few from its sender.
pub(super) const MAX_GROUPS: usize = REMEMBERED_GROUPS / 2;

/// After this long, a sender that is busy again begins slowly.
const CREDIT_LASTS: Duration = Duration::from_secs(2);
/// What is under way when congestion begins is all in front of quiet senders, and may be seconds of a slow sink's work.
const ROUNDS_TO_GROW: usize = 4;

/// How many batch groups of busy files may be under way. It grows for as long as they meet no congestion.
pub(super) struct Credit {
    limit: usize,
    under_way: usize,
    answered_in_round: usize,
    last_used: Instant,
    pub is_room_awaited: bool,
}

impl Credit {
    /// The aggregator has said that a sink is behind, and not yet that there is room again.
    pub fn is_withdrawn(&self) -> bool {
        self.limit == 0
    }

    pub fn is_available(&self) -> bool {
        self.under_way < self.limit
    }

    pub fn take(&mut self) {
        if std::mem::replace(&mut self.last_used, Instant::now()).elapsed() > CREDIT_LASTS {
            self.limit = self.limit.min(1);
        }
        self.under_way += 1;
    }

    pub fn give_back(&mut self, is_congested: bool) {
        self.under_way -= 1;
        self.answered_in_round += 1;
        if is_congested {
            self.limit = 0;
        } else if (1..=self.answered_in_round / ROUNDS_TO_GROW).contains(&self.limit) {
            self.limit = MAX_GROUPS.min(self.limit + 1);
            self.answered_in_round = 0;
        }
    }

    pub fn note_room(&mut self) {
        self.limit = self.limit.max(1);
        self.answered_in_round = 0;
    }
}

pub(super) struct Window {
    pub credit: Credit,
    bytes: usize,
    groups: usize,
    /// Set from a refusal until a batch group is taken again: one at a time, and none before this.
    pub paused_until: Option<Instant>,
    backoff: Backoff,
}

impl Default for Window {
    fn default() -> Self {
        let credit =
            Credit { limit: 1, under_way: 0, answered_in_round: 0, last_used: Instant::now(), is_room_awaited: false };
        Self { credit, bytes: 0, groups: 0, paused_until: None, backoff: Backoff::up_to(Duration::from_secs(3)) }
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
