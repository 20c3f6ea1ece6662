//! Busy files that wait while a sink is behind. They take turns, a log at a time, so each stays in order.

use std::collections::{HashMap, HashSet, VecDeque};

use super::file::TailedFile;

#[derive(Default)]
pub struct Deferred {
    turns: VecDeque<String>,
    /// By log, in the order in which they were to be read.
    files: HashMap<String, Vec<u64>>,
    members: HashSet<u64>,
}

/// What a file must stay in order with. Any two files of a `file` source may be rotations of each other.
fn log_of(file: &TailedFile) -> &String {
    if file.set().is_container_logs() { &file.checkpoint().name } else { &file.set().name }
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn holds_up(&self, file: &TailedFile) -> bool {
        !self.is_empty() && self.files.contains_key(log_of(file))
    }

    pub fn add(&mut self, file: &TailedFile) {
        if !self.members.insert(file.id()) {
            return;
        }
        let files = self.files.entry(log_of(file).clone()).or_default();
        if files.is_empty() {
            self.turns.push_back(log_of(file).clone());
        }
        files.push(file.id());
    }

    /// The files of the log that has waited longest.
    pub fn take_turn(&mut self) -> Vec<u64> {
        let files = self.turns.pop_front().and_then(|log| self.files.remove(&log)).unwrap_or_default();
        for id in &files {
            self.members.remove(id);
        }
        files
    }
}
