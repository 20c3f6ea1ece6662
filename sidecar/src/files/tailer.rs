//! The tailer's entry points.

use millrace_crds::report::SourceReport;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    adopt::ScanHistory,
    buffers::Buffers,
    file::TailedFile,
    read::{Accept, Reader},
    release,
    rotation::{Location, ReadMode, Writer},
    scan::Scanner,
    schedule::{Debounce, ScanNeed},
    set::FileSet,
    table::FileTable,
    watch::WatchEvent,
    when_done,
};
use crate::{
    journal::{Change, FileCheckpoint, FileRange, Journal, KeyReuse, NewRange, Reread, TailerCheckpoint},
    metrics,
};

/// Turns that give no event, after which the caller gets one.
const MAX_EMPTY_TURNS: usize = 256;
const FREE_BUFFERS_AFTER: Duration = Duration::from_secs(2);

/// Follows any number of file sets, of any number of pods, for one pipeline.
pub struct Tailer {
    pipeline: String,
    scanners: Vec<Scanner>,
    table: FileTable,
    history: ScanHistory,
    mode: ReadMode,
    debounce: Debounce,
    has_watch_events: bool,
    /// Made on demand, and freed when the files are idle.
    buffers: Option<Box<Buffers>>,
}

/// File sets by their names.
struct SetIndex(HashMap<String, Arc<FileSet>>);

impl SetIndex {
    fn new(sets: &[Arc<FileSet>]) -> Self {
        Self(sets.iter().map(|set| (set.name.clone(), set.clone())).collect())
    }

    /// A source that has changed from `file` to `stdout` is another source.
    fn owner(&self, file: &FileCheckpoint) -> Option<&Arc<FileSet>> {
        self.0.get(&file.set).filter(|set| set.stream_count() == file.positions.len())
    }
}

impl Tailer {
    /// Goes on from `checkpoint`. The files in it that belong to none of `sets` are forgotten.
    pub fn start(
        pipeline: &str,
        sets: Vec<Arc<FileSet>>,
        checkpoint: TailerCheckpoint,
        mode: ReadMode,
        max_open_files: usize,
        journal: &mut Journal,
    ) -> Self {
        let index = SetIndex::new(&sets);
        let mut table = FileTable::new(checkpoint.retired_keys, max_open_files);
        for (id, saved) in checkpoint.files {
            match index.owner(&saved) {
                Some(set) => table.restore(TailedFile::new(id, set.clone(), saved)),
                None => journal.record(Change::FileEnded(id, KeyReuse::Allowed)),
            }
        }
        let mut tailer = Self {
            pipeline: pipeline.into(),
            scanners: Vec::new(),
            table,
            history: ScanHistory { scanned_sets: checkpoint.scanned_sets, was_checkpoint_lost: checkpoint.was_lost },
            mode,
            debounce: Debounce::new(Instant::now()),
            has_watch_events: false,
            buffers: None,
        };
        tailer.configure(sets, journal);
        tailer
    }

    /// Makes these the file sets. One that keeps its name keeps its place in its files.
    pub fn configure(&mut self, sets: Vec<Arc<FileSet>>, journal: &mut Journal) {
        let index = SetIndex::new(&sets);
        for file in self.table.iter_mut() {
            file.reconfigure(index.owner(file.checkpoint()));
        }
        self.scanners = sets.into_iter().map(Scanner::new).collect();
        self.scan(journal);
    }

    pub fn set_mode(&mut self, mode: ReadMode, journal: &mut Journal) {
        self.mode = mode;
        self.handle_watch_events();
        self.scan(journal);
        self.wake_all();
    }

    pub fn wake_all(&mut self) {
        self.table.wake_all();
    }

    /// Returns when [`Self::refresh`] has something to do. It is safe to cancel.
    pub async fn wait(&mut self) {
        if self.scanners.is_empty() && self.table.iter().next().is_none() {
            return std::future::pending().await;
        }
        let scan_due = self.table.scan_timer.due();
        let due = self.table.timers.next().map_or(scan_due, |timer| timer.min(scan_due));
        let events = async {
            if self.debounce.until() > Instant::now() {
                tokio::time::sleep_until(self.debounce.until().into()).await;
            }
            self.table.watcher.wait().await;
        };
        self.has_watch_events |= tokio::time::timeout_at(due.into(), events).await.is_ok();
    }

    /// Takes in inotify's events and expired timers, and scans if it is time to.
    pub fn refresh(&mut self, journal: &mut Journal) {
        let now = Instant::now();
        // While there is something to read, nobody calls `wait`.
        if self.has_watch_events || self.is_ready() && now >= self.debounce.until() {
            self.handle_watch_events();
        }
        self.table.wake_expired(now);
        self.scan_if_due(now, journal);
    }

    fn handle_watch_events(&mut self) {
        self.has_watch_events = false;
        let now = Instant::now();
        let events = self.table.watcher.take_events();
        for &event in &events {
            match event {
                WatchEvent::Written(id) => self.table.note_writer(id, Writer::Open, now),
                WatchEvent::Closed(id) => self.table.note_writer(id, Writer::Closed, now),
                WatchEvent::Overflow => self.table.iter_mut().for_each(|file| file.writer = Writer::Unknown),
                WatchEvent::FolderChanged => {}
            }
            if matches!(event, WatchEvent::FolderChanged | WatchEvent::Overflow) {
                self.debounce.note_folder_change(now);
                self.table.scan_timer.request_soon();
            }
        }
        if !events.is_empty() {
            self.debounce.restart(now);
        }
    }

    fn scan_if_due(&mut self, now: Instant, journal: &mut Journal) {
        if now >= self.table.scan_timer.due() {
            self.scan(journal);
        }
    }

    pub(super) fn scan(&mut self, journal: &mut Journal) {
        let began = Instant::now();
        let next_id = journal.state().next_id;
        let mut folders = Vec::new();
        let mut needs_rescan = false;
        for scanner in &mut self.scanners {
            match scanner.scan(&mut self.table, journal, &mut self.history, self.mode) {
                Some(listed) => folders.extend(listed),
                None => needs_rescan = true,
            }
        }
        // A copy that took over a file at once has left no entry of its own, but it has used an id.
        if journal.state().next_id != next_id {
            self.table.sort_queue_by_age();
        }
        // Without all listings, the watches stay as they are.
        if !needs_rescan {
            needs_rescan = self.table.watcher.set_folders(&folders);
        }
        self.release(journal);
        let need = if needs_rescan { ScanNeed::Rescan } else { self.routine_scan_need() };
        self.table.scan_timer.restart(need, began.elapsed(), Instant::now());
    }

    fn routine_scan_need(&self) -> ScanNeed {
        let has_gone_files = || self.table.iter().any(|file| file.location().is_gone());
        if self.table.watcher.needs_polling() {
            ScanNeed::Polling
        } else if has_gone_files() || self.scanners.iter().any(Scanner::has_retries) {
            ScanNeed::Timeouts
        } else {
            ScanNeed::SafetyNet
        }
    }

    fn release(&mut self, journal: &mut Journal) {
        release::release_finished(&mut self.table, self.mode, journal);
        let held = release::limit_held_files(&mut self.table, journal);
        let held_bytes: u64 = held.iter().map(|file| file.bytes).sum();
        metrics::HELD_BYTES.with_label_values(&[&self.pipeline]).set(held_bytes as i64);
        metrics::HELD_FILES.with_label_values(&[&self.pipeline]).set(held.len() as i64);
        if !self.is_ready() && self.table.last_write.elapsed() > FREE_BUFFERS_AFTER {
            self.buffers = None;
        }
    }

    fn reader<'a>(&'a mut self, journal: &'a mut Journal) -> Reader<'a> {
        Reader { table: &mut self.table, journal, buffers: self.buffers.get_or_insert_default(), mode: self.mode }
    }

    /// Whether [`Self::read`] has files to look at.
    pub fn is_ready(&self) -> bool {
        !self.table.queue.is_empty()
    }

    /// Reads from whichever file's turn it is, and records the range as pending.
    pub fn read(&mut self, journal: &mut Journal) -> Option<NewRange> {
        for _ in 0..MAX_EMPTY_TURNS {
            self.scan_if_due(Instant::now(), journal);
            let id = self.table.queue.pop()?;
            if let Some(range) = self.reader(journal).take_turn(id) {
                return Some(range);
            }
        }
        None
    }

    /// Gives the same bytes as when the range was first read, as long as the file or a whole copy is there.
    pub fn reread(&mut self, range: &FileRange, journal: &mut Journal) -> Reread {
        if let Reread::Batches(batches) = self.reader(journal).reread(range, Accept::Whole) {
            return Reread::Batches(batches);
        }
        if self.table.get(range.file).is_none() {
            return Reread::Gone;
        }
        self.scan(journal);
        self.reader(journal).reread(range, Accept::Prefix)
    }

    /// One of this file's ranges is no longer pending.
    pub fn close_range(&mut self, file: u64) {
        if let Some(file) = self.table.get_mut(file) {
            file.close_range();
        }
    }

    /// Reads again the files that had ranges beyond those that `remaining_ranges` counts for each.
    pub fn rewind(&mut self, remaining_ranges: impl Fn(u64) -> u64) {
        for file in self.table.iter_mut() {
            file.rewind(remaining_ranges(file.id()));
        }
        self.wake_all();
    }

    /// For the end of a single run, where a file's end is its end and nothing needs to be idle first.
    pub fn apply_when_done(&mut self, journal: &mut Journal) {
        let is_done = |file: &&TailedFile| file.streams.are_caught_up() && file.checkpoint().pending_ranges == 0;
        let done: Vec<_> = self.table.iter().filter(is_done).map(TailedFile::id).collect();
        for id in done {
            when_done::apply(&mut self.table, id, journal);
        }
    }

    pub fn checkpoint(&self) -> TailerCheckpoint {
        TailerCheckpoint {
            scanned_sets: self.history.scanned_sets.clone(),
            files: self.table.iter().map(|file| (file.id(), file.checkpoint().clone())).collect(),
            retired_keys: self.table.retired_keys().clone(),
            was_lost: false,
        }
    }

    /// Whether every file has been read as far as this mode reads.
    pub fn is_drained(&self) -> bool {
        let has_tail_to_come = |file: &TailedFile| file.location().is_missing() && file.saved_tail.is_some();
        !self.is_ready() && !self.table.iter().any(has_tail_to_come)
    }

    pub fn last_write(&self) -> Instant {
        self.table.last_write
    }

    /// Whether ending now would lose files that only this process still has.
    pub fn holds_deleted_files(&self) -> bool {
        self.table.iter().any(|file| file.location() == Location::Deleted)
    }

    pub fn lost_bytes(&self) -> u64 {
        self.table.losses.bytes
    }

    /// Whether something was lost or skipped since the start, or cannot be read now.
    pub fn has_failures(&self) -> bool {
        !self.table.losses.is_empty() || self.scanners.iter().any(|scanner| scanner.set().alarm.cause().is_some())
    }

    /// One report for each file set.
    pub fn backlog(&self) -> Vec<SourceReport> {
        let report = |set: &FileSet| SourceReport {
            name: set.source.clone(),
            files: self.table.in_set(set).filter(|file| file.location() == Location::Live).count() as u64,
            unread_bytes: self.table.in_set(set).map(TailedFile::unread_bytes).sum(),
        };
        self.scanners.iter().map(Scanner::set).map(report).collect()
    }
}
