//! Moments that all timers of a machine agree on. A wake-up costs more than most of what is done in it, so periodic
//! work shares one: within a process, and among the sidecars of a node.

use rustix::time::{ClockId, clock_gettime};
use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

/// A moment, and how long the machine had been running then.
static ORIGIN: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (Instant::now(), clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()));

/// The first multiple of `period` since the machine's start that is after `time`.
pub fn after(time: Instant, period: Duration) -> Instant {
    let (origin, uptime) = *ORIGIN;
    let time = time.max(origin);
    let past = (uptime + (time - origin)).as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
    time + period - Duration::from_nanos(past as u64)
}

pub fn next(period: Duration) -> Instant {
    after(Instant::now(), period)
}

/// For a deadline that may be up to a second late.
pub fn rounded_up(time: Instant) -> Instant {
    after(time, Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_that_are_set_at_different_times_fall_together() {
        let second = Duration::from_secs(1);
        let fourth = next(4 * second);
        assert_eq!(after(fourth + second / 3, second), fourth + second);
        assert_eq!(after(fourth + second * 3 / 4, second), fourth + second);
        assert_eq!(after(fourth, 4 * second), fourth + 4 * second);
        assert_eq!(after(fourth, Duration::ZERO), fourth);
    }
}
