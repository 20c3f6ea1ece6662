//! Whether a consumer that works has more waiting than it will soon get through. Then busy senders should keep their
//! events to themselves, so that those of quiet ones do not wait behind them.

use millrace_common::lock;
use millrace_crds::WhenFull;
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{Position, Queue, cursor::Cursor};

/// A backlog that takes longer to get through is too long.
const TARGET_DELAY: Duration = Duration::from_millis(1500);

/// What a consumer has got through lately. Sizes are as [`Position::estimated_size_to`] gives them.
pub(super) struct Throughput {
    finished: VecDeque<(Instant, u64)>,
    /// When it last finished something, or was given work after having none.
    pub moved_at: Instant,
    /// How much it asks for at a time.
    pub batch_size: u64,
}

impl Throughput {
    pub fn new() -> Self {
        Self { finished: VecDeque::new(), moved_at: Instant::now(), batch_size: 0 }
    }

    pub fn add(&mut self, size: u64, now: Instant) {
        while self.finished.pop_front_if(|(at, _)| now - *at > TARGET_DELAY).is_some() {}
        self.finished.push_back((now, size));
        self.moved_at = now;
    }

    /// With more than a batch allowed, a consumer whose requests take long is never short of work.
    fn is_exceeded_by(&self, backlog: u64, now: Instant) -> bool {
        let recent = self.finished.iter().filter(|&&(at, _)| now - at <= TARGET_DELAY);
        backlog > self.batch_size * 3 / 2 && backlog > recent.map(|(_, size)| size).sum()
    }
}

impl Position {
    /// Roughly the bytes that a sink will make of the records from here to `end`.
    pub fn estimated_size_to(self, end: Self) -> u64 {
        2 * end.byte.saturating_sub(self.byte) + 256 * end.event.saturating_sub(self.event)
    }
}

impl Queue {
    /// A consumer that has not moved for `outage` does not count: the queue is there to bridge its outage.
    pub fn is_congested(&self, outage: Duration) -> bool {
        let state = lock(&self.shared.state);
        let now = Instant::now();
        let is_behind = |cursor: &Cursor| {
            cursor.when_full == WhenFull::Block
                && now - cursor.throughput.moved_at < outage
                && cursor.throughput.is_exceeded_by(cursor.at.estimated_size_to(state.end), now)
        };
        state.cursors.values().any(is_behind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_that_is_allowed_follows_the_consumers_pace_and_is_never_less_than_a_batch() {
        let start = Instant::now();
        let mut throughput = Throughput { batch_size: 100, ..Throughput::new() };
        assert!(!throughput.is_exceeded_by(150, start) && throughput.is_exceeded_by(151, start));
        for tenth in 1..=30 {
            throughput.add(100, start + Duration::from_millis(100 * tenth));
        }
        let now = start + Duration::from_secs(3);
        assert!(!throughput.is_exceeded_by(1500, now) && throughput.is_exceeded_by(1700, now));
        assert!(throughput.is_exceeded_by(151, now + Duration::from_secs(2)));
    }
}
