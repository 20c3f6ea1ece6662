//! The states by which an aggregator shuts down without losing its backlog. It has told its sources to stop before the first.

use std::time::{Duration, Instant};

use crate::settings::Storage;

/// A pod that is deleted by force has two seconds, so a backlog that stands still is handed over well within them.
const DELIVERY_STALL: Duration = Duration::from_millis(700);
const HANDOVER_STALL: Duration = Duration::from_secs(3);
/// With a persistent disk nothing is lost by leaving, so it is only a courtesy to deliver first.
const PERSISTENT_STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// All sinks work on the backlog.
    Delivering,
    /// Siblings are given the backlog. Only the idempotent sinks go on.
    HandingOver,
    /// The siblings may be shutting down too, or be full, so all sinks run again beside the handover. Doubling what
    /// is on its way is better than losing all.
    HandoverStalled,
    Closing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Siblings {
    None,
    Unreachable,
    Connected,
}

#[derive(Clone, Copy)]
pub struct Observed {
    /// The events that neither the sinks nor the siblings have.
    pub backlog: u64,
    /// What was waiting for room when intake stopped may still come in.
    pub is_hop_idle: bool,
    /// Until then they read what clients have written, and answer them.
    pub have_sources_stopped: bool,
    pub is_a_sink_failing: bool,
    pub has_a_sink_failed_for_good: bool,
    pub siblings: Siblings,
}

pub struct Shutdown {
    phase: Phase,
    storage: Storage,
    began: Instant,
    timeout: Duration,
    backlog: u64,
    /// When in this phase the backlog last shrank, or was empty.
    progressed_at: Instant,
}

impl Shutdown {
    pub fn new(storage: Storage, timeout: Duration, now: Instant) -> Self {
        Self { phase: Phase::Delivering, storage, began: now, timeout, backlog: u64::MAX, progressed_at: now }
    }

    /// Returns the phase if it is a new one.
    pub fn advance(&mut self, observed: Observed, now: Instant) -> Option<Phase> {
        if observed.backlog < self.backlog || observed.backlog == 0 {
            self.progressed_at = now;
        }
        self.backlog = observed.backlog;
        let next = self.next(observed, now - self.began, now - self.progressed_at);
        if next == self.phase {
            return None;
        }
        self.phase = next;
        self.backlog = u64::MAX;
        Some(next)
    }

    fn next(&self, observed: Observed, elapsed: Duration, stalled_for: Duration) -> Phase {
        let is_late = elapsed > self.timeout / 3;
        let has_backlog = observed.backlog > 0;
        // A client that never finishes its request must leave time to tell the siblings.
        let are_sources_done = observed.have_sources_stopped || elapsed > self.timeout * 2 / 3;
        let is_done = !has_backlog && observed.is_hop_idle && are_sources_done;
        match self.phase {
            _ if elapsed >= self.timeout || is_done => Phase::Closing,
            Phase::Delivering if self.storage != Storage::Ephemeral => {
                let has_stalled = stalled_for > PERSISTENT_STALL && are_sources_done;
                if is_late || has_stalled || observed.has_a_sink_failed_for_good {
                    Phase::Closing
                } else {
                    Phase::Delivering
                }
            }
            Phase::Delivering if observed.has_a_sink_failed_for_good => {
                if observed.siblings == Siblings::None {
                    Phase::Closing
                } else {
                    Phase::HandingOver
                }
            }
            Phase::Delivering => {
                let is_stuck = observed.is_a_sink_failing || is_late || stalled_for > DELIVERY_STALL;
                let can_hand_over = observed.siblings == Siblings::Connected && observed.is_hop_idle;
                if has_backlog && is_stuck && can_hand_over { Phase::HandingOver } else { Phase::Delivering }
            }
            Phase::HandingOver if stalled_for > HANDOVER_STALL => Phase::HandoverStalled,
            phase => phase,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STUCK: Observed = Observed {
        backlog: 100,
        is_hop_idle: true,
        have_sources_stopped: true,
        is_a_sink_failing: false,
        has_a_sink_failed_for_good: false,
        siblings: Siblings::Connected,
    };

    /// Each new phase, with the tenth of a second in which it began. The timeout is 30 s.
    fn phases(storage: Storage, observe: impl Fn(u64) -> Observed) -> Vec<(Phase, u64)> {
        let start = Instant::now();
        let mut shutdown = Shutdown::new(storage, Duration::from_secs(30), start);
        let at = |tick| start + Duration::from_millis(100 * tick);
        (0..400).filter_map(|tick| Some((shutdown.advance(observe(tick), at(tick))?, tick))).collect()
    }

    #[test]
    fn a_backlog_that_shrinks_is_delivered_and_not_handed_over() {
        let shrinking = |tick| Observed { backlog: 50u64.saturating_sub(tick), ..STUCK };
        assert_eq!(phases(Storage::Ephemeral, shrinking), [(Phase::Closing, 50)]);
    }

    #[test]
    fn a_backlog_that_shrinks_too_slowly_is_handed_over_in_time() {
        let slow = |tick| Observed { backlog: 1000 - tick, ..STUCK };
        assert_eq!(phases(Storage::Ephemeral, slow), [(Phase::HandingOver, 101), (Phase::Closing, 300)]);
    }

    #[test]
    fn a_backlog_that_stands_still_is_handed_over_and_at_once_if_a_sink_is_failing() {
        let taken_at = |tick, observed| Observed { backlog: if tick < 20 { 100 } else { 0 }, ..observed };
        assert_eq!(
            phases(Storage::Ephemeral, |tick| taken_at(tick, STUCK)),
            [(Phase::HandingOver, 8), (Phase::Closing, 20)]
        );
        let failing = Observed { is_a_sink_failing: true, ..STUCK };
        assert_eq!(phases(Storage::Ephemeral, |tick| taken_at(tick, failing))[0], (Phase::HandingOver, 0));
    }

    #[test]
    fn the_sinks_run_again_when_no_sibling_takes_the_backlog() {
        let expected = [(Phase::HandingOver, 8), (Phase::HandoverStalled, 40), (Phase::Closing, 300)];
        assert_eq!(phases(Storage::Ephemeral, |_| STUCK), expected);
    }

    #[test]
    fn nothing_is_handed_over_or_closed_while_events_are_still_coming_in() {
        for backlog in [0, 100] {
            let busy = |tick| Observed { backlog, is_hop_idle: tick >= 15, ..STUCK };
            assert_eq!(phases(Storage::Ephemeral, busy)[0].1, 15);
        }
    }

    #[test]
    fn sources_get_to_answer_their_clients_unless_they_take_too_long() {
        for (stop_at, closes_at) in [(80, 80), (400, 201)] {
            let observe = |tick| Observed {
                backlog: if tick < 20 { 100 } else { 0 },
                have_sources_stopped: tick >= stop_at,
                ..STUCK
            };
            assert_eq!(phases(Storage::Ephemeral, observe), [(Phase::HandingOver, 8), (Phase::Closing, closes_at)]);
        }
        for (storage, backlog) in [(Storage::Ephemeral, 0), (Storage::Host, 100)] {
            let observe = |tick| Observed { backlog, have_sources_stopped: tick >= 50, ..STUCK };
            assert_eq!(phases(storage, observe), [(Phase::Closing, 50)]);
        }
    }

    #[test]
    fn without_siblings_an_ephemeral_aggregator_tries_to_the_end_and_a_persistent_one_leaves() {
        for siblings in [Siblings::None, Siblings::Unreachable] {
            assert_eq!(phases(Storage::Ephemeral, |_| Observed { siblings, ..STUCK }), [(Phase::Closing, 300)]);
        }
        for storage in [Storage::Volume, Storage::Host] {
            assert_eq!(phases(storage, |_| STUCK), [(Phase::Closing, 21)]);
        }
    }
}
