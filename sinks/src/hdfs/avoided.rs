//! The datanodes that have failed lately, which a namenode goes on offering.

use millrace_common::lock;
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

/// About as long as a namenode takes to see that a datanode is dead.
const AVOIDED_FOR: Duration = Duration::from_secs(600);

pub struct Avoided<T>(Mutex<Vec<(Instant, T)>>);

impl<T: Clone + PartialEq> Avoided<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn list(&self) -> Vec<T> {
        let mut avoided = lock(&self.0);
        avoided.retain(|(since, _)| since.elapsed() < AVOIDED_FOR);
        avoided.iter().map(|(_, datanode)| datanode.clone()).collect()
    }

    pub fn add(&self, datanode: T) {
        let mut avoided = lock(&self.0);
        avoided.retain(|(_, known)| *known != datanode);
        avoided.push((Instant::now(), datanode));
    }

    /// Returns whether there were any.
    pub fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).is_empty()
    }
}
