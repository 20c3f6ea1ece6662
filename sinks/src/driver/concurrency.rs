//! How many batches a sink has under way.
//!
//! The limit is reviewed once a round, which is as many requests as it allows. It rises while the destination takes
//! more without slowing down, falls when requests only queue up there, and halves when the destination asks for less.

use millrace_common::lock;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::Notify;

/// The latency of a smaller request is mostly fixed cost, and says little about the destination's load.
const SMALLEST_SAMPLE: usize = 256 << 10;
/// Latency, as a multiple of the best that has been seen, below which the limit rises and above which it falls.
const RISE_BELOW: f64 = 1.5;
const FALL_ABOVE: f64 = 3.0;
/// The same past the initial limit. Each batch costs memory, so there it must be nearly free of latency.
const EXTRA_RISE_BELOW: f64 = 1.15;
const EXTRA_FALL_ABOVE: f64 = 1.3;
/// The best latency is forgotten by this factor each round, since a destination can become slower for good.
const BASELINE_DRIFT: f64 = 1.02;

#[derive(Debug)]
struct Limit {
    current: usize,
    initial: usize,
    max: usize,
    /// Seconds for each byte.
    baseline: f64,
    round: Round,
}

#[derive(Debug, Default)]
struct Round {
    requests: usize,
    sampled_bytes: usize,
    sampled_time: Duration,
    has_reached_limit: bool,
}

impl Limit {
    fn new(initial: usize, max: usize) -> Self {
        Self { current: initial, initial, max: max.max(initial), baseline: f64::INFINITY, round: Round::default() }
    }

    /// Two, where the sink allows it, so that a batch that keeps failing does not stop the others.
    fn set(&mut self, wanted: usize) {
        self.current = wanted.clamp(self.initial.min(2), self.max);
        self.round = Round::default();
    }

    fn note_success(&mut self, bytes: usize, latency: Duration) {
        self.round.requests += 1;
        if bytes >= SMALLEST_SAMPLE {
            self.round.sampled_bytes += bytes;
            self.round.sampled_time += latency;
        }
        if self.round.requests < self.current {
            return;
        }
        if self.round.sampled_bytes == 0 {
            return self.set(self.current + usize::from(self.current < self.initial));
        }
        let latency = self.round.sampled_time.as_secs_f64() / self.round.sampled_bytes as f64;
        // Latency that our own extra requests cause must not become the baseline.
        let drift = if self.current > self.initial { 1.0 } else { BASELINE_DRIFT };
        self.baseline = latency.min(self.baseline * drift);
        let fall_above = if self.current > self.initial { EXTRA_FALL_ABOVE } else { FALL_ABOVE };
        let rise_below = if self.current >= self.initial { EXTRA_RISE_BELOW } else { RISE_BELOW };
        if latency > fall_above * self.baseline {
            self.set(self.current - 1);
        } else if latency < rise_below * self.baseline && self.round.has_reached_limit {
            self.set(self.current + (self.current / 2).max(1));
        } else {
            self.set(self.current);
        }
    }

    fn note_overload(&mut self) {
        self.set(self.current / 2);
    }
}

struct State {
    limit: Limit,
    in_flight: usize,
}

pub struct Concurrency {
    state: Mutex<State>,
    changed: Notify,
}

/// A batch's share of the limit, until this is dropped.
pub struct Permit(Arc<Concurrency>);

impl Concurrency {
    pub fn new(initial: usize, max: usize) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State { limit: Limit::new(initial, max), in_flight: 0 }),
            changed: Notify::new(),
        })
    }

    /// For one caller at a time. It is safe to cancel.
    pub async fn wait_for_room(&self) {
        loop {
            {
                let state = lock(&self.state);
                if state.in_flight < state.limit.current {
                    return;
                }
            }
            self.changed.notified().await;
        }
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.state).in_flight == 0
    }

    pub fn begin(self: &Arc<Self>) -> Permit {
        let mut state = lock(&self.state);
        state.in_flight += 1;
        state.limit.round.has_reached_limit |= state.in_flight >= state.limit.current;
        Permit(self.clone())
    }

    pub fn note_success(&self, bytes: usize, latency: Duration) {
        lock(&self.state).limit.note_success(bytes, latency);
    }

    pub fn note_overload(&self) {
        lock(&self.state).limit.note_overload();
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.0.state).in_flight -= 1;
        self.0.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the limit in use for some rounds, against a destination that serves `workers` requests at a time.
    fn saturate(limit: &mut Limit, workers: usize, rounds: usize) {
        for _ in 0..rounds {
            let latency = Duration::from_millis(50).mul_f64((limit.current as f64 / workers as f64).max(1.0));
            limit.round.has_reached_limit = true;
            (0..limit.current).for_each(|_| limit.note_success(1 << 20, latency));
        }
    }

    #[test]
    fn the_limit_rises_until_the_destination_slows_down() {
        let mut limit = Limit::new(4, 64);
        saturate(&mut limit, 8, 200);
        assert!((8..=10).contains(&limit.current), "{limit:?}");
        saturate(&mut limit, 1000, 100);
        assert_eq!(limit.current, 64);
    }

    #[test]
    fn the_limit_falls_when_requests_only_queue_up() {
        let mut limit = Limit::new(12, 12);
        saturate(&mut limit, 12, 1);
        saturate(&mut limit, 1, 10);
        assert!(limit.current <= 4, "{limit:?}");
    }

    #[test]
    fn a_limit_that_is_not_reached_does_not_rise() {
        let mut limit = Limit::new(4, 64);
        (0..100).for_each(|_| limit.note_success(1 << 20, Duration::from_millis(50)));
        assert_eq!(limit.current, 4);
    }

    #[test]
    fn overload_halves_the_limit_and_small_requests_bring_it_back() {
        let mut limit = Limit::new(8, 16);
        let after_overloads = [(); 3].map(|()| {
            limit.note_overload();
            limit.current
        });
        assert_eq!(after_overloads, [4, 2, 2]);
        (0..100).for_each(|_| limit.note_success(100, Duration::from_secs(1)));
        assert_eq!(limit.current, 8);
    }

    #[test]
    fn an_ordered_sink_stays_at_one() {
        let mut limit = Limit::new(1, 1);
        saturate(&mut limit, 8, 5);
        limit.note_overload();
        assert_eq!(limit.current, 1);
    }
}
