//! Whether a consumer that works has more waiting than it will soon get through. Then busy senders should keep their
//! events to themselves, so that those of quiet ones do not wait behind them.
//!
//! The backlog may be what the consumer gets through in its base latency and one second more. So a destination that is
//! merely far away gets as much as it takes, and one that is overloaded gets no more than a second's worth to queue.
//! A standing backlog hides the base latency, so it is let drain now and then, as TCP's BBR does.

use millrace_common::lock;
use millrace_crds::WhenFull;
use millrace_event::time::{self, SECOND};
use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::{Position, Queue, cursor::Cursor};

const TARGET_DELAY: i64 = SECOND;
const LONGEST_BASE: i64 = 5 * SECOND;
/// A latency within this of the base shows that the base still holds.
const TOLERANCE: i64 = 3 * SECOND / 10;
/// A base that nothing has borne out in a whole period is measured anew. Periods go by the clock, so that all
/// aggregators leave their store alone at once.
const PERIOD: i64 = 10 * SECOND;
/// Just under one full batch group.
const MIN_BACKLOG: u64 = 256 << 10;

/// Sizes are as [`Position::estimated_size_to`] gives them, and times are nanoseconds since 1970.
pub(super) struct Throughput {
    /// When it last finished something, or was given work after having none.
    pub moved_at: Instant,
    /// The backlog that the consumer needs in order never to be short of work.
    pub needed_backlog: u64,
    /// When the first record of each chunk in hand was stored.
    in_hand: BTreeMap<Position, i64>,
    finished: VecDeque<(i64, u64)>,
    base_latency: i64,
    base_seen_at: i64,
    /// While the base is measured: since when the backlog has been small.
    drained_at: Option<i64>,
    /// What was allowed before the base was measured, which holds again until `resumes_until`.
    allowed_before: u64,
    resumes_until: i64,
}

impl Throughput {
    pub fn new() -> Self {
        Self {
            moved_at: Instant::now(),
            needed_backlog: 0,
            in_hand: BTreeMap::new(),
            finished: VecDeque::new(),
            base_latency: LONGEST_BASE,
            base_seen_at: 0,
            drained_at: None,
            allowed_before: 0,
            resumes_until: 0,
        }
    }

    pub fn begin(&mut self, from: Position, stored_at: i64) {
        self.in_hand.insert(from, stored_at);
    }

    /// The consumer is at `at` by now, and the queue ends at `end`.
    pub fn finish(&mut self, from: Position, to: Position, [at, end]: [Position; 2], now: i64) {
        self.moved_at = Instant::now();
        let stored_at = self.in_hand.remove(&from);
        // Those that were given up, as at an edit.
        self.in_hand.retain(|&from, _| from >= at);
        while self.finished.pop_front_if(|(time, _)| now - *time > LONGEST_BASE + TARGET_DELAY).is_some() {}
        self.finished.push_back((now, from.estimated_size_to(to)));
        if let Some(stored_at) = stored_at {
            self.note_latency(stored_at, now);
        }
        if self.is_measuring(now) {
            // Quiet senders alone may keep it from draining.
            if at.estimated_size_to(end) <= self.least_allowed() || now - self.base_seen_at > 3 * PERIOD {
                self.drained_at.get_or_insert(now);
            }
        } else if now >= self.resumes_until {
            self.allowed_before = self.finished_lately(now);
        }
    }

    fn note_latency(&mut self, stored_at: i64, now: i64) {
        let latency = (now - stored_at).max(0);
        if latency <= self.base_latency + TOLERANCE {
            self.base_latency = self.base_latency.min(latency);
        } else if self.drained_at.is_some_and(|drained_at| stored_at >= drained_at) {
            self.base_latency = latency.min(LONGEST_BASE);
        } else {
            return;
        }
        if self.is_measuring(now) && now - self.base_seen_at < 4 * PERIOD {
            self.resumes_until = now + self.base_latency + TARGET_DELAY;
        }
        self.base_seen_at = now;
        self.drained_at = None;
    }

    fn is_measuring(&self, now: i64) -> bool {
        (now / PERIOD).abs_diff(self.base_seen_at / PERIOD) > 1
    }

    fn finished_lately(&self, now: i64) -> u64 {
        let lately = self.finished.iter().rev().take_while(|(time, _)| now - time <= self.base_latency + TARGET_DELAY);
        lately.map(|(_, size)| size).sum()
    }

    fn least_allowed(&self) -> u64 {
        self.needed_backlog.max(MIN_BACKLOG)
    }

    fn is_exceeded_by(&self, backlog: u64, now: i64) -> bool {
        let resumed = if now < self.resumes_until { self.allowed_before } else { 0 };
        // The next batch group comes on top.
        let has_room = || backlog + MIN_BACKLOG <= self.finished_lately(now).max(resumed);
        backlog > self.least_allowed() && (self.is_measuring(now) || !has_room())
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
        let is_behind = |cursor: &Cursor| {
            cursor.when_full == WhenFull::Block
                && cursor.throughput.moved_at.elapsed() < outage
                && cursor.throughput.is_exceeded_by(cursor.at.estimated_size_to(state.end), time::now())
        };
        state.cursors.values().any(is_behind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: i64 = SECOND / 1000;
    const GROUP: u64 = 1200;

    /// Floods a consumer for three minutes, as far as it allows. `answer_at` is given the time and the last answer's.
    /// Returns the events a second and the longest delay, both of the last minute.
    fn flood(answer_at: impl Fn(i64, i64) -> i64) -> (u64, i64) {
        let after = |events| Position { byte: 60 * events, event: events };
        let mut throughput = Throughput::new();
        let mut under_way = VecDeque::<(i64, i64)>::new();
        let [mut stored, mut done, mut lately] = [0; 3];
        let mut longest = 0;
        let began = 1_800_000_000 * SECOND;
        for now in (0..18_000).map(|step| began + step * 10 * MILLISECOND) {
            while let Some((_, stored_at)) = under_way.pop_front_if(|(due, _)| *due <= now) {
                done += GROUP;
                throughput.finish(after(done - GROUP), after(done), [after(done), after(stored)], now);
                if now - began >= 120 * SECOND {
                    lately += GROUP;
                    longest = longest.max(now - stored_at);
                }
            }
            if !throughput.is_exceeded_by(after(done).estimated_size_to(after(stored)), now) {
                throughput.begin(after(stored), now);
                stored += GROUP;
                under_way.push_back((answer_at(now, under_way.back().map_or(now, |&(due, _)| due)), now));
            }
        }
        (lately / 60, longest)
    }

    #[test]
    fn a_store_that_is_the_limit_is_kept_busy_with_a_short_backlog() {
        for rate in [2000, 20_000] {
            let (delivered, longest) = flood(|_, last| last + GROUP as i64 * SECOND / rate as i64);
            assert!(delivered > rate * 9 / 10 && longest < 3 * SECOND, "{delivered} of {rate}, {longest} ns");
        }
    }

    #[test]
    fn a_store_that_takes_seconds_for_any_request_gets_all_that_there_is() {
        let (delivered, _) = flood(|now, _| now + 3 * SECOND);
        assert!(delivered > 100_000, "{delivered}");
    }
}
