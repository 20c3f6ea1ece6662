//! What sidecars and aggregators share.
//!
//! Events move as a [`batch`], over the [`hop`] (on [`rpc`] and [`net`]) or from a [`listen`]er, into the
//! [`queue`]. A [`transform`] then shows them to a sink as one [`event`] after another.

pub mod admin;
pub mod alarm;
pub mod avro;
pub mod backoff;
pub mod batch;
pub mod credential;
pub mod disk;
pub mod event;
pub mod flume;
pub mod glob;
pub mod hop;
pub mod json;
pub mod limits;
pub mod listen;
pub mod metrics;
pub mod naming;
pub mod net;
pub mod pattern;
pub mod problem;
pub mod queue;
pub mod rpc;
pub mod template;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod time;
pub mod transform;
pub mod validate;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// From the system's generator, as ids made in different pods must not repeat.
pub fn random_id() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).expect("the kernel gives random bytes");
    u64::from_le_bytes(bytes)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A panic aborts the process, so no lock is ever left poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error and all of its causes, on one line.
pub fn explain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
