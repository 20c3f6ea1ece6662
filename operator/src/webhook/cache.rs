//! What was found out a moment ago, and need not be asked again for each pod.

use millrace_common::lock;
use std::{
    collections::HashMap,
    hash::Hash,
    sync::Mutex,
    time::{Duration, Instant},
};

/// Policies can change without our seeing it.
const TIME_TO_LIVE: Duration = Duration::from_secs(60);
const CAPACITY: usize = 4096;

pub struct Cache<K, V> {
    entries: Mutex<HashMap<K, (Instant, V)>>,
}

impl<K: Eq + Hash, V: Copy> Cache<K, V> {
    pub fn new() -> Self {
        Self { entries: Mutex::default() }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        match lock(&self.entries).get(key) {
            Some((inserted_at, value)) if inserted_at.elapsed() < TIME_TO_LIVE => Some(*value),
            _ => None,
        }
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = lock(&self.entries);
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        entries.insert(key, (Instant::now(), value));
    }
}
