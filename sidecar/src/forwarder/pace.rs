//! When small batches are sent: on ticks that are `maxDelay` apart, and that come only while there is work for them.

use millrace_common::tick;
use millrace_transport::hop::Traffic;
use std::time::{Duration, Instant};

pub struct Pace {
    max_delay: Duration,
    tick: Option<Instant>,
    /// From a tick, or a batch that could not wait for one, until all that there is has been read.
    is_flushing: bool,
}

impl Pace {
    /// What is there at the start has waited long enough.
    pub fn new(max_delay: Duration) -> Self {
        Self { max_delay, tick: None, is_flushing: true }
    }

    pub fn has_ticks(&self) -> bool {
        !self.max_delay.is_zero()
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.tick
    }

    /// Whether one has come.
    pub fn take_tick(&mut self, now: Instant) -> bool {
        let has_come = self.tick.take_if(|tick| *tick <= now).is_some();
        self.is_flushing |= has_come;
        has_come
    }

    pub fn request_tick(&mut self) {
        if self.has_ticks() {
            self.tick.get_or_insert_with(|| tick::next(self.max_delay));
        }
    }

    pub fn is_flushing(&self) -> bool {
        self.is_flushing || !self.has_ticks()
    }

    pub fn set_flushing(&mut self, is_flushing: bool) {
        self.is_flushing = is_flushing;
    }

    /// How small batches travel. An aggregator may wait a little for the node's other sidecars, which send on the same
    /// tick. Without ticks there is nothing to gather, so they are spread like any others.
    pub fn traffic(&self) -> Traffic {
        if self.has_ticks() { Traffic::Quiet { linger: self.max_delay / 10 } } else { Traffic::Ordinary }
    }
}
