use millrace_common::disk::{self, DiskError};
use millrace_crds::WhenFull;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use super::{Position, cursor::Cursor, state_file::StateFile};

/// What the writer and the consumers share.
pub(super) struct State {
    pub id: u64,
    pub capacity: u64,
    pub head: StateFile<3>,
    /// Where each segment starts. It ends where the next starts, or at `end`.
    pub segments: VecDeque<Position>,
    pub end: Position,
    pub cursors: BTreeMap<String, Cursor>,
    /// Where damage began, so that each consumer's finding it changes the id only once.
    pub known_damage: BTreeSet<u64>,
}

impl State {
    pub fn segment_size(&self) -> u64 {
        (self.capacity / 8).min(16 << 20)
    }

    pub fn save_head(&self) -> Result<(), DiskError> {
        self.head.store([self.id, self.end.byte, self.end.event])
    }

    pub fn start(&self) -> Position {
        self.segments.front().copied().unwrap_or(self.end)
    }

    pub fn needed_from(&self) -> Position {
        self.cursors.values().map(Cursor::needs_from).min().unwrap_or(self.start())
    }

    /// The start of the segment that holds `at`, if any does, and the next segment's start or the end.
    pub fn segment_around(&self, at: Position) -> (Option<Position>, Position) {
        let next = self.segments.partition_point(|start| start.byte <= at.byte);
        (next.checked_sub(1).map(|index| self.segments[index]), self.segments.get(next).copied().unwrap_or(self.end))
    }

    /// Whether the oldest segment can go. Unless room is short, the newest records stay, since after a restart
    /// they tell which batch groups were stored and perhaps never acknowledged.
    pub fn can_trim(&self, is_short_of_room: bool) -> bool {
        let (oldest, end) = self.segment_around(self.start());
        oldest.is_some()
            && end <= self.needed_from()
            && (is_short_of_room || end.byte + self.segment_size() <= self.end.byte)
    }

    pub fn set_consumers(&mut self, folder: &Path, wanted: &[(&str, WhenFull)]) -> Result<(), DiskError> {
        let oldest = self.needed_from();
        for &(name, when_full) in wanted {
            if !self.cursors.contains_key(name) {
                let cursor = Cursor::new(StateFile::open(&folder.join(format!("{name}.cursor")))?, oldest);
                cursor.save()?;
                cursor.slot.sync()?;
                disk::sync_folder(folder)?;
                self.cursors.insert(name.into(), cursor);
            }
            let cursor = self.cursors.get_mut(name).expect("it was just made");
            cursor.when_full = when_full;
            cursor.read = cursor.at;
            // What it had in hand when the queue overflowed is gone now.
            cursor.drop_until(cursor.floor)?;
        }
        let end = self.end;
        for (name, cursor) in self.cursors.extract_if(.., |name, _| wanted.iter().all(|(kept, _)| kept != name)) {
            tracing::info!(
                "sink {name} is no longer in the pipeline; {} events were waiting for it",
                cursor.ledger(end).pending
            );
            cursor.slot.delete()?;
        }
        Ok(())
    }
}
