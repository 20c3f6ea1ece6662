//! What every role needs, whatever it does with events.

pub mod alarm;
pub mod backoff;
pub mod credential;
pub mod disk;
pub mod expiring_fault;
pub mod lease;
pub mod memory;
pub mod metrics;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod tick;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// From the system's generator, as ids made in different pods must not repeat.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
        .expect("the kernel gives random bytes");
    bytes
}

pub fn random_id() -> u64 {
    u64::from_le_bytes(random_bytes())
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A panic aborts the process, so no lock is ever left poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error and all of its causes, on one line.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// As `==`, for bytes that are often empty. An empty `Vec` points at no memory, and with AVX-512 glibc's `memcmp` loads
/// from there all the same, which costs as much as encoding an event.
#[inline]
pub fn is_equal(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && (left.is_empty() || left == right)
}
