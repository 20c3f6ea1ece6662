//! A fault that ends by itself. Transforms run only when there are events, so nothing else would end it.

use millrace_common::{alarm::Alarm, lock};
use std::{
    fmt::Display,
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

pub(super) struct ExpiringFault(Arc<State>);

struct State {
    alarm: Alarm,
    lasts: Duration,
    ends: Mutex<Option<Instant>>,
}

impl ExpiringFault {
    pub fn new(alarm: Alarm, lasts: Duration) -> Self {
        Self(Arc::new(State { alarm, lasts, ends: Mutex::default() }))
    }

    pub fn raise(&self, cause: impl Display) {
        let mut ends = lock(&self.0.ends);
        self.0.alarm.raise(cause);
        if ends.replace(Instant::now() + self.0.lasts).is_none() {
            let state = Arc::downgrade(&self.0);
            let expire = move || std::iter::from_fn(|| time_left(&state)).for_each(thread::sleep);
            if thread::Builder::new().name("fault".into()).spawn(expire).is_err() {
                *ends = None;
            }
        }
    }
}

/// Clears the fault if there is none.
fn time_left(state: &Weak<State>) -> Option<Duration> {
    let state = state.upgrade()?;
    let mut ends = lock(&state.ends);
    let left = ends.and_then(|end| end.checked_duration_since(Instant::now()));
    if left.is_none() {
        *ends = None;
        state.alarm.clear();
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_crds::report::Component;

    #[test]
    fn a_fault_ends_with_no_further_event() {
        let alarm = Alarm::new("expiring", Component::Pipeline);
        let fault = ExpiringFault::new(alarm.clone(), Duration::from_millis(10));
        let deadline = Instant::now() + Duration::from_secs(60);
        for _ in 0..2 {
            fault.raise("why");
            while alarm.cause().is_some() {
                assert!(Instant::now() < deadline);
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
