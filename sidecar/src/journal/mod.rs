//! The checkpoint, in the file `journal`. `format` describes it.
//!
//! It has two parts. The journal keeps the pending ranges and the totals, its [`State`]. The tailer keeps the files:
//! it gets them from [`Journal::open`], records each change, and hands them over whenever a snapshot is written.
//!
//! Each change is written before what it describes is sent, so a killed process loses none. Syncs come every few
//! seconds: after a power failure the state is a little old, which repeats events under the same ids and loses none.

mod files;
mod format;
mod ranges;
mod spill;
mod state;

pub use files::{FileCheckpoint, KeyReuse, RetiredKeys, TailerCheckpoint};
pub use ranges::{FileRange, NewRange, PendingRange, Range, Reread};
pub use state::{Change, State};

use millrace_common::{
    alarm::Alarm,
    disk::{self, DiskError, IoContext},
};
use millrace_crds::report::Component;
use millrace_transport::hop::DeliveryState;
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::error::Error;
use format::Loaded;

const SYNC_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 1 << 20;
const WRITE_BUFFER_BYTES: usize = 16 << 10;

pub struct Journal {
    state: State,
    path: PathBuf,
    /// `None` while the file is behind `state`, after a failed write.
    file: Option<File>,
    unwritten: Vec<u8>,
    bytes_until_snapshot: usize,
    is_unsynced: bool,
    last_sync: Instant,
    /// Spill files that are deleted once the journal is synced.
    obsolete_spills: Vec<u64>,
    alarm: Alarm,
    _folder_lock: File,
}

/// What [`Journal::load_spilled`] has brought back.
pub enum SpillLoad {
    Nothing,
    Ranges(Vec<(u64, PendingRange)>),
    /// A file was damaged, and all spilled ranges are given up. The tailer must rewind.
    Lost,
}

/// Falls back on the journal as it was before its last snapshot.
fn load_latest(path: &Path) -> Result<Loaded, Error> {
    let previous = path.with_extension("previous");
    match format::load(path)? {
        Loaded::Absent => format::load(&previous),
        Loaded::Damaged => {
            let _ = fs::rename(path, path.with_extension("damaged"));
            match format::load(&previous)? {
                Loaded::Absent => Ok(Loaded::Damaged),
                loaded => Ok(loaded),
            }
        }
        intact => Ok(intact),
    }
}

impl Journal {
    pub fn open(folder: &Path, pipeline: &str) -> Result<(Self, TailerCheckpoint), Error> {
        let folder_lock = disk::lock_folder(folder)?;
        let path = folder.join("journal");
        let new_state = || State::new(millrace_common::random_id().max(1));
        let (state, tailer) = match load_latest(&path)? {
            Loaded::Intact(state, tailer) => (*state, tailer),
            Loaded::Absent => (new_state(), TailerCheckpoint::default()),
            Loaded::Damaged => (new_state(), TailerCheckpoint { was_lost: true, ..TailerCheckpoint::default() }),
        };
        let mut journal = Self {
            state,
            path,
            file: None,
            unwritten: Vec::new(),
            bytes_until_snapshot: 0,
            is_unsynced: true,
            last_sync: Instant::now(),
            obsolete_spills: Vec::new(),
            alarm: Alarm::new(pipeline, Component::Checkpoint),
            _folder_lock: folder_lock,
        };
        let written = journal.write_snapshot(&tailer);
        journal.finish_sync(written);
        Ok((journal, tailer))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn new_id(&mut self) -> u64 {
        let id = self.state.next_id;
        self.state.next_id += 1;
        id
    }

    pub fn record(&mut self, change: Change) {
        if self.file.is_some() {
            format::write_line(&mut self.unwritten, &change);
        }
        self.state.apply(change);
        self.is_unsynced = true;
    }

    /// Returns the new pending range's id.
    pub fn record_range(&mut self, range: Range, events: u64) -> u64 {
        let id = self.new_id();
        self.record(Change::RangeRead(id, PendingRange { range, events, delivery: DeliveryState::Unsent }));
        id
    }

    /// Writes what has been recorded. A failure is reported and stops nothing: the logs must still flow.
    /// `tailer` is called only if a snapshot is due.
    pub fn write(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) {
        if let Some(file) = &mut self.file
            && !self.unwritten.is_empty()
        {
            self.bytes_until_snapshot = self.bytes_until_snapshot.saturating_sub(self.unwritten.len());
            let written = file.write_all(&self.unwritten).io_context("write", &self.path);
            if self.alarm.watch(written).is_none() {
                self.file = None;
            }
            self.unwritten.clear();
            self.unwritten.shrink_to(WRITE_BUFFER_BYTES);
        }
        if self.next_sync().is_some_and(|due| due <= Instant::now()) {
            self.sync(tailer);
        }
    }

    pub fn next_sync(&self) -> Option<Instant> {
        let interval = if self.file.is_some() { SYNC_EVERY } else { RETRY_EVERY };
        self.is_unsynced.then_some(self.last_sync + interval)
    }

    pub fn sync(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) {
        let needs_snapshot = self.bytes_until_snapshot == 0 || !self.unwritten.is_empty();
        let synced = match self.file.take() {
            Some(file) if !needs_snapshot => file.sync_data().io_context("sync", &self.path).map(|()| file),
            _ => self.write_snapshot(&tailer()),
        };
        self.finish_sync(synced);
    }

    fn finish_sync(&mut self, synced: Result<File, DiskError>) {
        self.file = self.alarm.watch(synced);
        self.is_unsynced = self.file.is_none();
        self.last_sync = Instant::now();
        if self.file.is_some() {
            for id in self.obsolete_spills.drain(..) {
                let _ = fs::remove_file(spill::path(&self.path, id));
            }
        }
    }

    fn write_snapshot(&mut self, tailer: &TailerCheckpoint) -> Result<File, DiskError> {
        self.unwritten = Vec::new();
        let line = format::snapshot(&self.state, tailer);
        // Where there are no hard links there is no spare copy, and damage costs a longer repeat.
        if self.path.exists() {
            let previous = self.path.with_extension("previous");
            let _ = fs::remove_file(&previous);
            let _ = fs::hard_link(&self.path, previous);
        }
        self.bytes_until_snapshot = MIN_BYTES_BETWEEN_SNAPSHOTS.max(2 * line.len());
        disk::replace(&self.path, &line)
    }

    /// Moves ranges to disk if too many are in memory, and returns those.
    pub fn spill(&mut self) -> Vec<(u64, PendingRange)> {
        if self.file.is_none() {
            return Vec::new();
        }
        let Some(ranges) = spill::next_to_spill(&self.state) else { return Vec::new() };
        let id = self.new_id();
        if self.alarm.watch(spill::write(&spill::path(&self.path, id), &ranges)).is_none() {
            self.file = None;
            return Vec::new();
        }
        self.record(Change::Spilled(id, ranges.iter().map(|(id, _)| *id).collect()));
        ranges
    }

    /// Brings back the oldest spilled ranges if there is room for them.
    pub fn load_spilled(&mut self) -> SpillLoad {
        let Some(id) = spill::next_to_load(&self.state) else { return SpillLoad::Nothing };
        let path = spill::path(&self.path, id);
        match spill::read(&path) {
            Ok(Some(ranges)) => {
                self.obsolete_spills.push(id);
                self.record(Change::SpillLoaded(id, ranges.clone()));
                SpillLoad::Ranges(ranges)
            }
            Ok(None) => {
                tracing::warn!("{} is damaged; some events will be sent again, under the same ids", path.display());
                self.obsolete_spills.extend(self.state.spilled.keys());
                self.record(Change::SpillLost(id));
                SpillLoad::Lost
            }
            Err(error) => {
                self.alarm.raise(error);
                SpillLoad::Nothing
            }
        }
    }
}

#[cfg(test)]
mod tests;
