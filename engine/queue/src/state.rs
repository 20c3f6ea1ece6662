use millrace_common::disk::{self, DiskError};
use millrace_crds::WhenFull;
use millrace_event::time;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use super::{
    Position, Progress,
    cursor::{Backlog, Cursor, Removal},
    state_file::StateFile,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trim {
    /// As `Recycle`, but one segment stays for that.
    Routine,
    /// The newest records stay, since after a restart they tell which batch groups were stored and perhaps never
    /// acknowledged.
    Recycle,
    ShortOfRoom,
}

/// What the writer and the consumers share.
pub(super) struct State {
    pub id: u64,
    pub capacity: u64,
    pub defers_syncs: bool,
    pub head: StateFile<3>,
    /// Where each segment starts. It ends where the next starts, or at `end`.
    pub segments: VecDeque<Position>,
    pub end: Position,
    pub cursors: BTreeMap<String, Cursor>,
    /// Those of consumers that have been removed. They keep segments only while there is room, and nobody waits for them.
    pub removed: BTreeMap<String, Cursor>,
    /// Where damage began, so that each consumer's finding it changes the id only once.
    pub known_damage: BTreeSet<u64>,
    /// The cursors that have been added and not yet committed.
    pub added: BTreeSet<String>,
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

    pub fn progress(&self) -> Progress {
        let mark = self.cursors.values().fold(0, |sum: u64, cursor| sum.wrapping_add(cursor.needs_from().event));
        let furthest = self.cursors.values().map(|cursor| cursor.at.event).max().unwrap_or(0);
        Progress { queue_id: self.id, delivered: self.needed_from().event, mark, furthest }
    }

    /// The start of the segment that holds `at`, if any does, and the next segment's start or the end.
    pub fn segment_around(&self, at: Position) -> (Option<Position>, Position) {
        let next = self.segments.partition_point(|start| start.byte <= at.byte);
        (next.checked_sub(1).map(|index| self.segments[index]), self.segments.get(next).copied().unwrap_or(self.end))
    }

    /// Whether the oldest segment can go.
    pub fn can_trim(&self, trim: Trim) -> bool {
        let segments = if trim == Trim::Routine { 2 } else { 1 };
        let end = self.segments.get(segments).copied().unwrap_or(self.end);
        let may_need = |cursor: &Cursor| cursor.can_resume() && cursor.at < end;
        !self.segments.is_empty()
            && end <= self.needed_from()
            && (trim == Trim::ShortOfRoom
                || end.byte + self.segment_size() <= self.end.byte && !self.removed.values().any(may_need))
    }

    /// What would be left of the capacity with records up to `end`.
    pub fn room_after(&self, end: Position) -> u64 {
        self.capacity.saturating_sub(end.byte - self.start().byte)
    }

    /// Makes a cursor, at the oldest one, for each name that has none. It makes all of them or none.
    pub fn add_cursors(&mut self, folder: &Path, names: &[&str]) -> Result<(), DiskError> {
        let oldest = self.needed_from();
        let path = |name: &str| folder.join(format!("{name}.cursor"));
        let is_new = |name: &&str| !self.cursors.contains_key(*name) && !self.removed.contains_key(*name);
        let new: Vec<&str> = names.iter().copied().filter(is_new).collect();
        let create = |&name: &&str| {
            let cursor = Cursor::new(StateFile::open(&path(name))?.into(), oldest);
            cursor.save()?;
            cursor.file.sync()?;
            disk::sync_folder(folder)?;
            Ok((name.to_owned(), cursor))
        };
        match new.iter().map(create).collect::<Result<Vec<_>, _>>() {
            Ok(cursors) => {
                self.added.extend(new.iter().map(|&name| name.into()));
                self.cursors.extend(cursors);
                Ok(())
            }
            Err(error) => {
                new.iter().for_each(|name| drop(std::fs::remove_file(path(name))));
                Err(error)
            }
        }
    }

    /// Has each of these read again from its cursor. The others are removed, and were to get the events up to `owed_to`.
    /// An error stops none of that.
    pub fn keep_cursors(&mut self, wanted: &[(&str, WhenFull)], owed_to: Position) -> Result<(), DiskError> {
        let mut result = Ok(());
        let added = std::mem::take(&mut self.added);
        let earlier = self.cursors.iter().filter(|(name, _)| !added.contains(*name));
        let oldest = earlier.map(|(_, cursor)| cursor.needs_from()).min();
        let start = self.start();
        let mut backlog = if added.is_empty() { Backlog::Kept } else { Backlog::Inherited };
        for (name, mut cursor) in wanted.iter().filter_map(|(name, _)| self.removed.remove_entry(*name)) {
            result = result.and(cursor.drop_until(start));
            let from = if cursor.can_resume() {
                start
            } else {
                backlog = Backlog::Inherited;
                oldest.unwrap_or(self.end)
            };
            result = result.and(cursor.put_back(from));
            self.cursors.insert(name, cursor);
        }
        for (name, mut cursor) in std::mem::take(&mut self.cursors) {
            let Some(&(_, when_full)) = wanted.iter().find(|(kept, _)| *kept == name) else {
                cursor.read = cursor.at;
                result = result.and(cursor.drop_until(cursor.floor));
                result = result.and(cursor.remove(Removal { time: time::now(), owed_to, backlog }));
                let pending = cursor.ledger(self.end).pending;
                tracing::info!("sink {name} is no longer in the pipeline; {pending} events were waiting for it");
                self.removed.insert(name, cursor);
                continue;
            };
            // A sink that is only renamed must not repeat what it finished since the new cursor was made.
            if let Some(oldest) = oldest
                && added.contains(&name)
            {
                cursor = Cursor::new(cursor.file, oldest);
                result = result.and(cursor.save());
            }
            cursor.when_full = when_full;
            cursor.read = cursor.at;
            // What it had in hand when the queue overflowed is gone now.
            result = result.and(cursor.drop_until(cursor.floor));
            self.cursors.insert(name, cursor);
        }
        result
    }
}
