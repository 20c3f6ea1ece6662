//! Waiting for a condition, so that a test is as fast as the machine and no faster.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

pub fn sleep(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Tries until `probe` succeeds. Fails with its last error after `seconds`.
#[track_caller]
pub fn eventually<T>(seconds: u64, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        let error = match probe() {
            Ok(value) => return value,
            Err(error) => error,
        };
        assert!(began.elapsed().as_secs() < seconds, "after {seconds} s: {error:.4000}");
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(500)));
    }
}

/// Waits for a count to be `wanted`, for as long as it comes closer. It fails on a stall and not on a slow machine, so
/// it suits work whose time grows with the load, such as draining a backlog.
#[track_caller]
pub fn until_reaches(wanted: u64, mut count: impl FnMut() -> u64) {
    const STALL_SECONDS: u64 = 60;
    let mut distance = u64::MAX;
    while distance > 0 {
        distance = eventually(STALL_SECONDS, || match count() {
            found if found.abs_diff(wanted) < distance => Ok(found.abs_diff(wanted)),
            found => Err(format!("stalled at {found}, wanted {wanted}")),
        });
        sleep(distance.min(50));
    }
}

/// For [`eventually`].
pub fn equal<T: PartialEq<U> + Debug, U: Debug>(found: T, wanted: U) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("found {found:?}, wanted {wanted:?}")) }
}

/// For [`eventually`].
pub fn contains(text: impl AsRef<str>, wanted: &str) -> Result<(), String> {
    let text = text.as_ref();
    if text.contains(wanted) { Ok(()) } else { Err(format!("no {wanted:?} in {text}")) }
}
