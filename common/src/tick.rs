//! Moments that all timers of a machine agree on. A wake-up costs more than most of what is done in it, so periodic
//! work shares one: within a process, and among the sidecars of a node.

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, clock_gettime, timerfd_create,
    timerfd_settime,
};
use std::{
    io,
    sync::LazyLock,
    time::{Duration, Instant},
};
use tokio::net::unix::pipe::Receiver;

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

/// It wakes its thread once for a deadline. The runtime's own timers do so once more for each level of their wheel.
pub struct Timer {
    /// Not a pipe, but waited for like one. Without it, the runtime's timer will do.
    descriptor: Option<Receiver>,
    set_to: Option<Instant>,
}

impl Default for Timer {
    fn default() -> Self {
        let created = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC);
        Self { descriptor: created.ok().and_then(|it| Receiver::from_owned_fd_unchecked(it).ok()), set_to: None }
    }
}

impl Timer {
    /// It is safe to cancel.
    pub async fn until(&mut self, deadline: Instant) {
        if deadline > Instant::now() && self.sleep_until(deadline).await.is_none() {
            tokio::time::sleep_until(deadline.into()).await;
        }
    }

    async fn sleep_until(&mut self, deadline: Instant) -> Option<()> {
        let descriptor = self.descriptor.as_ref()?;
        if self.set_to != Some(deadline) {
            // The uptime was read after the moment, so this is never early.
            let (origin, uptime) = *ORIGIN;
            let it_value = (uptime + deadline.saturating_duration_since(origin)).try_into().ok()?;
            let once = Itimerspec { it_interval: Default::default(), it_value };
            timerfd_settime(descriptor, TimerfdTimerFlags::ABSTIME, &once).ok()?;
            self.set_to = Some(deadline);
        }
        while Instant::now() < deadline {
            descriptor.readable().await.ok()?;
            // This clears the readiness. Setting the timer again clears its count.
            let _ = descriptor.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timer_ends_at_its_latest_deadline_and_not_at_one_that_was_given_up() {
        let mut timer = Timer::default();
        let soon = Instant::now() + Duration::from_millis(20);
        let _ = tokio::time::timeout(Duration::from_millis(1), timer.until(soon)).await;
        tokio::time::sleep_until(soon.into()).await;
        let later = Instant::now() + Duration::from_millis(50);
        timer.until(later).await;
        assert!(Instant::now() >= later && timer.descriptor.is_some());
    }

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
