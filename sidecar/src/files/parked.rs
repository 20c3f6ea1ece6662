//! The places in files that are out of sight and may return: their source was removed, or their folder is not mounted.

use std::{collections::BTreeMap, time::Duration};

use crate::journal::{FileCheckpoint, unix_seconds};

const MAX_FILES: usize = 20_000;
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Default)]
pub struct ParkedFiles(BTreeMap<u64, FileCheckpoint>);

impl ParkedFiles {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &FileCheckpoint)> {
        self.0.iter().map(|(&id, saved)| (id, saved))
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut FileCheckpoint> {
        self.0.get_mut(&id)
    }

    pub fn add(&mut self, id: u64, mut saved: FileCheckpoint) -> &FileCheckpoint {
        saved.parked_at.get_or_insert_with(unix_seconds);
        self.0.entry(id).insert_entry(saved).into_mut()
    }

    pub fn remove(&mut self, id: u64) -> Option<FileCheckpoint> {
        self.0.remove(&id).map(|saved| FileCheckpoint { parked_at: None, ..saved })
    }

    /// Those that are too old, and the oldest of too many.
    pub fn expired(&self) -> Vec<u64> {
        let excess = self.0.len().saturating_sub(MAX_FILES);
        let earliest = Some(unix_seconds().saturating_sub(KEPT_FOR.as_secs()));
        let expired = self.iter().enumerate().filter(|(rank, (_, saved))| *rank < excess || saved.parked_at < earliest);
        expired.map(|(_, (id, _))| id).collect()
    }
}
