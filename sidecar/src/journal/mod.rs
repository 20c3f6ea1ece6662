//! The checkpoint, in the file `journal`. `format` describes it.
//!
//! It has two parts. The journal keeps the pending ranges and the totals, its [`State`]. The tailer keeps the files:
//! it gets them from [`Journal::open`], records each change, and hands them over whenever a snapshot is written.
//!
//! Each change is written before what it describes is sent, so a killed process loses none. Syncs come now and
//! then, on another thread: after a power failure the state is a little old, which repeats events under the same ids
//! and loses none.

mod files;
mod format;
mod losses;
mod ranges;
mod spill;
mod state;
mod sync;

pub use files::{FileCheckpoint, KeyReuse, LastSeen, RetiredKeys, TailerCheckpoint};
pub use losses::unix_seconds;
pub use ranges::{FileRange, NewRange, PendingRange, Range, Reread, Volume};
pub use state::{Change, State};

use millrace_common::{
    alarm::Alarm,
    disk::{self, DiskError, IoContext},
    tick,
};
use millrace_crds::report::Component;
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::error::Error;
use format::Loaded;
use losses::{Loss, LossFault};
use sync::BackgroundSync;

const SYNC_EVERY: Duration = Duration::from_secs(5);
/// A sync costs more than many seconds of a quiet pod's lines do, and has few repeats to prevent.
const SYNC_EVERY_WHILE_QUIET: Duration = Duration::from_secs(30);
const QUIET_EVENTS: u64 = 10_000;
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Losses come in bursts, and each is saved by a snapshot.
const REQUESTED_SNAPSHOT_INTERVAL: Duration = Duration::from_secs(1);
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 1 << 20;
const WRITE_BUFFER_BYTES: usize = 16 << 10;

pub struct Journal {
    state: State,
    path: PathBuf,
    /// `None` while the file is behind `state`, after a failed write.
    file: Option<File>,
    unwritten: Vec<u8>,
    bytes_until_snapshot: usize,
    /// Set by what only a snapshot saves.
    snapshot_due: Option<Instant>,
    /// How long the last snapshot took to make.
    snapshot_cost: Duration,
    /// Nothing more may be sent before a snapshot is written.
    needs_snapshot_now: bool,
    is_unsynced: bool,
    /// The events that had been read at the last sync.
    read_when_synced: u64,
    /// The pending range that small ones join. It has not been sent.
    open_range: Option<u64>,
    last_sync: Instant,
    background_sync: Option<BackgroundSync>,
    /// Spill files that are deleted once the journal is synced.
    obsolete_spills: Vec<u64>,
    alarm: Alarm,
    loss_fault: LossFault,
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
            snapshot_due: None,
            needs_snapshot_now: false,
            snapshot_cost: Duration::ZERO,
            is_unsynced: true,
            read_when_synced: 0,
            open_range: None,
            last_sync: Instant::now(),
            background_sync: None,
            obsolete_spills: Vec::new(),
            alarm: Alarm::new(pipeline, Component::Checkpoint),
            loss_fault: LossFault::new(pipeline),
            _folder_lock: folder_lock,
        };
        if let Some(loss) = &journal.state.losses.latest {
            journal.loss_fault.raise(loss);
        }
        let written = journal.write_snapshot(|| tailer.clone());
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
        self.record(Change::RangeRead(id, PendingRange::new(range, events)));
        self.open_range = None;
        id
    }

    /// Small ranges join each other until [`Self::seal`]. Returns the id of the pending range that this one is in.
    pub fn record_file_range(&mut self, range: FileRange, events: u64, volume: Volume) -> u64 {
        if let (Some(id), Volume::Small) = (self.open_range, volume) {
            self.record(Change::RangeJoined(id, range, events));
            return id;
        }
        let id = self.record_range(Range::File(range), events);
        self.open_range = (volume == Volume::Small).then_some(id);
        id
    }

    /// The pending range is about to be sent.
    pub fn seal(&mut self, id: u64) {
        self.open_range.take_if(|open| *open == id);
    }

    /// Counts `bytes` of files as lost, and raises a fault. Events are counted by their ranges.
    pub fn record_loss(&mut self, part: Component, bytes: u64, cause: String) {
        let loss = Loss::new(part, cause);
        self.loss_fault.raise(&loss);
        self.state.losses.bytes = self.state.losses.bytes.saturating_add(bytes);
        self.state.losses.latest = Some(loss);
        self.request_snapshot();
    }

    /// For what no [`Change`] says.
    pub fn request_snapshot(&mut self) {
        self.snapshot_due.get_or_insert(self.last_sync + REQUESTED_SNAPSHOT_INTERVAL.max(10 * self.snapshot_cost));
    }

    /// Closes a range whose events cannot be read again.
    pub fn lose_range(&mut self, id: u64, reason: &str) {
        let Some(pending) = self.state.pending.get(&id) else { return };
        self.report_lost_events(pending.part(), pending.events, reason);
        self.record(Change::RangeLost(id));
    }

    /// Only `events` of a range could be read again, and it will settle with those.
    pub fn shorten_range(&mut self, id: u64, events: u64, reason: &str) {
        let Some(pending) = self.state.pending.get_mut(&id).filter(|pending| pending.events > events) else { return };
        let lost = pending.events - events;
        let part = pending.part();
        pending.events = events;
        self.state.totals.lost += lost;
        self.report_lost_events(part, lost, reason);
        // A replay must not settle it with its first count.
        self.needs_snapshot_now = true;
    }

    fn report_lost_events(&mut self, part: Component, events: u64, reason: &str) {
        let cause = format!("{events} events are lost: {reason}");
        tracing::error!("{cause}");
        self.record_loss(part, 0, cause);
    }

    /// Writes what has been recorded. A failure is reported and stops nothing: the logs must still flow.
    /// `tailer` is called only if a snapshot is due.
    pub fn write(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) {
        self.append();
        self.loss_fault.expire();
        if self.background_sync.as_ref().is_some_and(BackgroundSync::is_finished) {
            self.finish_background_sync();
        }
        let is_due = self.background_sync.is_none() && self.next_sync().is_some_and(|due| due <= Instant::now());
        if self.needs_snapshot_now || is_due && self.file.is_none() {
            self.sync(tailer);
        } else if is_due {
            self.begin_background_sync(tailer);
        }
    }

    fn append(&mut self) {
        let Some(file) = self.file.as_mut().filter(|_| !self.unwritten.is_empty()) else { return };
        self.bytes_until_snapshot = self.bytes_until_snapshot.saturating_sub(self.unwritten.len());
        let written = file.write_all(&self.unwritten).io_context("write", &self.path);
        if self.alarm.watch(written).is_none() {
            self.file = None;
        }
        if let Some(sync) = &mut self.background_sync {
            sync.note_appended(&self.unwritten);
        }
        self.unwritten.clear();
        self.unwritten.shrink_to(WRITE_BUFFER_BYTES);
    }

    /// A busy disk can take seconds to sync, in which files would come and go unread.
    fn begin_background_sync(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) {
        let needs_snapshot = self.snapshot_due.take().is_some() || self.bytes_until_snapshot == 0;
        let snapshot = needs_snapshot.then(|| self.snapshot(tailer));
        let spills = std::mem::take(&mut self.obsolete_spills).into_iter().map(|id| spill::path(&self.path, id));
        match BackgroundSync::begin(&self.path, snapshot, spills.collect()) {
            Ok(sync) => self.background_sync = Some(sync),
            Err(error) => self.finish_sync(Err(error)),
        }
        self.note_sync();
    }

    fn note_sync(&mut self) {
        self.is_unsynced = self.file.is_none();
        self.last_sync = Instant::now();
        self.read_when_synced = self.state.totals.read;
    }

    fn finish_background_sync(&mut self) {
        let Some(sync) = self.background_sync.take() else { return };
        // After a failed write, it lacks changes.
        let Some(file) = self.file.take() else { return sync.abandon() };
        self.file = self.alarm.watch(sync.finish()).map(|new| new.unwrap_or(file));
        self.is_unsynced |= self.file.is_none();
    }

    /// When [`Self::write`] has something to do, even if nothing is recorded.
    pub fn next_deadline(&self) -> Option<Instant> {
        let sync = match &self.background_sync {
            Some(running) => Some(running.next_check(self.next_sync())),
            None => self.next_sync(),
        };
        sync.into_iter().chain(self.loss_fault.end()).min()
    }

    fn next_sync(&self) -> Option<Instant> {
        let is_quiet = self.state.totals.read.saturating_sub(self.read_when_synced) < QUIET_EVENTS;
        let due = match self.file {
            None => self.last_sync + RETRY_EVERY,
            Some(_) if is_quiet => tick::rounded_up(self.last_sync + SYNC_EVERY_WHILE_QUIET),
            Some(_) => self.last_sync + SYNC_EVERY,
        };
        self.is_unsynced.then_some(due).into_iter().chain(self.snapshot_due).min()
    }

    /// Returns once all that has been recorded is on disk.
    pub fn sync(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) {
        self.finish_background_sync();
        let is_requested = self.snapshot_due.take().is_some() | std::mem::take(&mut self.needs_snapshot_now);
        let needs_snapshot = is_requested || self.bytes_until_snapshot == 0 || !self.unwritten.is_empty();
        let synced = match self.file.take() {
            Some(file) if !needs_snapshot => sync::sync_with_name(&self.path).map(|()| file),
            _ => self.write_snapshot(tailer),
        };
        self.finish_sync(synced);
    }

    fn finish_sync(&mut self, synced: Result<File, DiskError>) {
        self.file = self.alarm.watch(synced);
        self.note_sync();
        if self.file.is_some() {
            for id in self.obsolete_spills.drain(..) {
                let _ = fs::remove_file(spill::path(&self.path, id));
            }
        }
    }

    fn snapshot(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) -> Vec<u8> {
        let began = Instant::now();
        let line = format::snapshot(&self.state, &tailer());
        self.snapshot_cost = began.elapsed();
        self.bytes_until_snapshot = MIN_BYTES_BETWEEN_SNAPSHOTS.max(2 * line.len());
        line
    }

    fn write_snapshot(&mut self, tailer: impl FnOnce() -> TailerCheckpoint) -> Result<File, DiskError> {
        self.unwritten = Vec::new();
        let line = self.snapshot(tailer);
        sync::keep_as_previous(&self.path);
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
