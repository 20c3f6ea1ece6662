//! The tailer's entry points.

use millrace_crds::report::SourceReport;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    adopt::ScanHistory,
    buffers::Buffers,
    decoders::Decoders,
    file::TailedFile,
    read::{Accept, Reader},
    release,
    rotation::{Location, ReadMode, Writer},
    scan::{ScanContext, Scanner},
    schedule::{Debounce, ScanNeed, Urgency},
    set::FileSet,
    table::FileTable,
    watch::WatchEvent,
    when_done,
};
use crate::{
    claims::{Place, Predecessor},
    journal::{Change, FileCheckpoint, FileRange, Journal, NewRange, Reread, TailerCheckpoint},
    journal::{PendingRange, State},
    metrics,
    origin::Origin,
};

/// How long turns that give no event go on, before the caller gets one.
const MAX_TIME_WITHOUT_EVENTS: Duration = Duration::from_millis(5);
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
    decoders: Decoders,
}

/// Finds the set that each known file belongs to.
struct Owners<'a> {
    by_name: HashMap<&'a str, &'a Arc<FileSet>>,
    /// Those that have never been scanned. One of them may be a known source under another name.
    new_sets: Vec<&'a Arc<FileSet>>,
}

impl<'a> Owners<'a> {
    fn new(sets: &'a [Arc<FileSet>], scanned: &BTreeSet<String>) -> Self {
        Self {
            by_name: sets.iter().map(|set| (set.name.as_str(), set)).collect(),
            new_sets: sets.iter().filter(|set| !scanned.contains(&set.name)).collect(),
        }
    }

    /// A source that has changed from `file` to `stdout` is another source.
    fn of(&self, file: &FileCheckpoint) -> Option<&'a Arc<FileSet>> {
        let same = self.by_name.get(file.set.as_str()).filter(|set| set.stream_count() == file.positions.len());
        same.or_else(|| self.new_sets.iter().find(|set| set.could_own(file))).copied()
    }
}

impl Tailer {
    /// Goes on from `checkpoint`. The files in it that belong to none of `sets` are parked.
    pub fn start(
        pipeline: &str,
        sets: Vec<Arc<FileSet>>,
        checkpoint: TailerCheckpoint,
        mode: ReadMode,
        max_open_files: usize,
        journal: &mut Journal,
    ) -> Self {
        let owners = Owners::new(&sets, &checkpoint.scanned_sets);
        let mut table = FileTable::new(checkpoint.retired_keys, max_open_files);
        let mut history = ScanHistory {
            scanned_sets: checkpoint.scanned_sets,
            configured_sets: BTreeSet::new(),
            was_checkpoint_lost: checkpoint.was_lost,
            is_first_scan_late: false,
        };
        let mut by_set: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (id, saved) in checkpoint.files {
            match owners.of(&saved).filter(|_| saved.parked_at.is_none()) {
                Some(set) => by_set.entry(&set.name).or_default().push((id, saved)),
                None => table.park_checkpoint(id, saved, journal),
            }
        }
        for set in &sets {
            let Some(files) = by_set.remove(set.name.as_str()) else { continue };
            if files.iter().any(|(_, saved)| saved.set != set.name) {
                history.note_scanned(set, journal);
            }
            table.restore(files, set, journal);
        }
        let mut tailer = Self {
            pipeline: pipeline.into(),
            scanners: Vec::new(),
            table,
            history,
            mode,
            debounce: Debounce::new(Instant::now()),
            has_watch_events: false,
            buffers: None,
            decoders: Decoders::default(),
        };
        tailer.configure(sets, journal);
        tailer
    }

    /// Makes these the file sets. One that keeps its name or its paths keeps its place in its files.
    pub fn configure(&mut self, sets: Vec<Arc<FileSet>>, journal: &mut Journal) {
        let owners = Owners::new(&sets, &self.history.scanned_sets);
        for id in self.table.ids() {
            let Some(saved) = self.table.get(id).map(TailedFile::checkpoint) else { continue };
            let owner = owners.of(saved);
            if let Some(heir) = owner.filter(|set| set.name != saved.set) {
                self.history.note_scanned(heir, journal);
            }
            self.table.reconfigure(id, owner, journal);
        }
        let ScanHistory { scanned_sets, configured_sets, .. } = &mut self.history;
        *configured_sets = sets.iter().map(|set| set.name.clone()).collect();
        if !scanned_sets.is_subset(configured_sets) {
            scanned_sets.retain(|name| configured_sets.contains(name));
            journal.request_snapshot();
        }
        self.scanners = sets.into_iter().map(Scanner::new).collect();
        self.scan(journal);
        // Those of a source that is back were passed over while it was away.
        self.wake_all();
    }

    /// As [`Self::configure`], where the sets that reach a claim have been left out so far.
    pub fn configure_with_claims(&mut self, sets: Vec<Arc<FileSet>>, predecessor: Predecessor, journal: &mut Journal) {
        let on_claims: Vec<_> = sets.iter().filter(|set| set.reaches_a_claim()).cloned().collect();
        match predecessor {
            Predecessor::None => {}
            // One may have left rotations unsent, so nothing counts as history.
            Predecessor::Unknown => on_claims.iter().for_each(|set| self.history.note_scanned(set, journal)),
            Predecessor::Left(place) => self.inherit(place, &on_claims, journal),
        }
        self.history.is_first_scan_late = true;
        self.configure(sets, journal);
        self.history.is_first_scan_late = false;
    }

    /// The events and the bytes that are not yet sent, and that the next pod will find on a claim.
    pub fn left_on_claims(&self, state: &State, origin: &Origin) -> (u64, u64) {
        let stays = |file: &&TailedFile| file.location().is_listed() && origin.is_on_claim(file.path());
        let is_in_one = |range: &&PendingRange| range.file().and_then(|id| self.table.get(id)).filter(stays).is_some();
        let events = state.pending.values().filter(is_in_one).map(|range| range.events).sum();
        (events, self.table.iter().filter(stays).map(TailedFile::unread_bytes).sum())
    }

    fn inherit(&mut self, Place { checkpoint, is_final }: Place, sets: &[Arc<FileSet>], journal: &mut Journal) {
        tracing::info!("going on where an earlier pod ended, in {} files", checkpoint.files.len());
        let new_ids: HashMap<_, _> = checkpoint.files.keys().map(|&id| (id, journal.new_id())).collect();
        let renumber = |id: Option<u64>| new_ids.get(&id?).copied();
        let owners = Owners::new(sets, &checkpoint.scanned_sets);
        let mut by_set: HashMap<&str, Vec<_>> = HashMap::new();
        for (id, saved) in checkpoint.files {
            let Some(set) = owners.of(&saved) else { continue };
            let saved =
                FileCheckpoint { copy_of: renumber(saved.copy_of), replaces: renumber(saved.replaces), ..saved };
            self.table.park_checkpoint(new_ids[&id], saved, journal);
            by_set.entry(&set.name).or_default().push(new_ids[&id]);
        }
        for set in sets {
            if let Some(ids) = by_set.get(set.name.as_str()) {
                self.history.note_scanned(set, journal);
                self.table.unpark(ids, set, journal);
                self.table.update_each(ids, |file| file.absence.may_have_grown &= !is_final);
            }
        }
        self.table.retire_keys(checkpoint.retired_keys);
        journal.request_snapshot();
    }

    pub fn set_mode(&mut self, mode: ReadMode, journal: &mut Journal) {
        self.mode = mode;
        self.handle_watch_events(journal);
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
        if self.is_inspecting() {
            self.has_watch_events = true;
            return tokio::task::yield_now().await;
        }
        let timers = self.table.timers.next().into_iter().chain(self.table.unread_writes.due());
        let due = timers.fold(self.table.scan_timer.due(), Instant::min);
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
            self.handle_watch_events(journal);
        }
        self.table.wake_expired(now);
        for id in self.table.unread_writes.take_if_due(now) {
            if self.table.get(id).is_some_and(|file| file.content().is_some()) {
                // A failure comes again when it is read.
                let _ = self.table.observe(id, journal);
            }
        }
        self.step_inspection();
        self.scan_if_due(now, journal);
    }

    fn is_inspecting(&self) -> bool {
        self.mode != ReadMode::Pausing && self.scanners.iter().any(|scanner| scanner.inspections.has_steps())
    }

    fn step_inspection(&mut self) {
        if !self.is_inspecting() {
            return;
        }
        for scanner in self.scanners.iter_mut().filter(|scanner| scanner.inspections.has_steps()) {
            scanner.inspections.step();
            if !scanner.inspections.has_steps() {
                self.table.scan_timer.request(Urgency::Soon);
            }
        }
    }

    fn handle_watch_events(&mut self, journal: &mut Journal) {
        self.has_watch_events = false;
        let now = Instant::now();
        let events = self.table.watcher.take_events();
        let mut urgency = None;
        let mut has_folder_changed = false;
        for event in &events {
            match *event {
                WatchEvent::Written(id) => self.table.note_writer(id, Writer::Open, now),
                WatchEvent::Closed(id) => self.table.note_writer(id, Writer::Closed, now),
                WatchEvent::Overflow => self.table.iter_mut().for_each(|file| file.writer = Writer::Unknown),
                WatchEvent::Name(..) | WatchEvent::FolderChanged => {}
            }
            has_folder_changed |= !matches!(event, WatchEvent::Written(_) | WatchEvent::Closed(_));
            if matches!(event, WatchEvent::FolderChanged | WatchEvent::Overflow) {
                urgency = Some(Urgency::Soon);
            }
        }
        if has_folder_changed {
            self.debounce.note_folder_change(now);
            let mut context =
                ScanContext { table: &mut self.table, journal, history: &mut self.history, mode: self.mode };
            for scanner in &mut self.scanners {
                urgency = urgency.max(scanner.note_events(&events, &mut context));
            }
        }
        if let Some(urgency) = urgency {
            self.table.scan_timer.request(urgency);
        }
        if !events.is_empty() {
            self.debounce.restart(now, Instant::now());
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
        let mut needs_rescan = false;
        let mut context = ScanContext { table: &mut self.table, journal, history: &mut self.history, mode: self.mode };
        for scanner in &mut self.scanners {
            needs_rescan |= !scanner.scan(&mut context);
            needs_rescan |= scanner.inspections.is_busy() && !scanner.inspections.has_steps();
        }
        // A copy that took over a file at once has left no entry of its own, but it has used an id.
        if journal.state().next_id != next_id {
            self.table.sort_queue_by_age();
        }
        needs_rescan |= self.table.watcher.set_folders(self.scanners.iter().flat_map(Scanner::folders));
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
            self.decoders.free_idle(&mut self.table);
        }
    }

    fn reader<'a>(&'a mut self, journal: &'a mut Journal) -> Reader<'a> {
        Reader {
            table: &mut self.table,
            journal,
            buffers: self.buffers.get_or_insert_default(),
            decoders: &mut self.decoders,
            mode: self.mode,
        }
    }

    /// Whether [`Self::read`] has files to look at.
    pub fn is_ready(&self) -> bool {
        !self.table.queue.is_empty()
    }

    /// Reads from whichever file's turn it is, and records the range as pending.
    pub fn read(&mut self, journal: &mut Journal) -> Option<NewRange> {
        let began = Instant::now();
        self.scan_if_due(began, journal);
        loop {
            let id = self.table.queue.pop()?;
            if let Some(range) = self.reader(journal).take_turn(id) {
                return Some(range);
            }
            // The turn may have found a truncation, whose copy is to be looked for at once.
            let now = Instant::now();
            self.scan_if_due(now, journal);
            if now - began >= MAX_TIME_WITHOUT_EVENTS {
                return None;
            }
        }
    }

    /// Gives the same bytes as when the range was first read, as long as the file or a whole copy is there.
    pub fn reread(&mut self, range: &FileRange, journal: &mut Journal) -> Reread {
        let Some(file) = self.table.get(range.file) else { return Reread::Gone };
        if file.location().is_missing() && self.table.scan_timer.is_fresh(Instant::now()) {
            return Reread::Later;
        }
        if let reread @ (Reread::Batches(_) | Reread::Seeking) = self.reader(journal).reread(range, Accept::Whole) {
            return reread;
        }
        self.scan(journal);
        self.reader(journal).reread(range, Accept::Prefix)
    }

    /// One of this file's ranges is no longer pending.
    pub fn close_range(&mut self, file: u64) {
        if let Some(file) = self.table.get_mut(file) {
            file.close_range();
        } else if let Some(saved) = self.table.parked.get_mut(file) {
            saved.close_range();
        }
    }

    /// A range could not be read again. If its file is parked, it is read from there should it return.
    pub fn note_lost_range(&mut self, range: &FileRange, journal: &mut Journal) {
        if let Some(saved) = self.table.parked.get_mut(range.file)
            && let Some(position) = saved.positions.get_mut(range.stream).filter(|it| it.offset > range.from.offset)
        {
            position.clone_from(&range.from);
            saved.size = saved.least_offset();
            saved.is_complete = false;
            journal.record(Change::FileSaved(range.file, saved.clone()));
        }
    }

    /// Reads again the files that had ranges beyond those that `remaining_ranges` counts for each.
    pub fn rewind(&mut self, remaining_ranges: impl Fn(u64) -> u64) {
        for file in self.table.iter_mut() {
            file.rewind(remaining_ranges(file.id()));
        }
        self.wake_all();
    }

    /// If nothing will be read later, the files that are still missing are given up.
    pub fn finish(&mut self, journal: &mut Journal) {
        if self.mode == ReadMode::Finishing {
            let missing = self.table.iter().filter(|file| file.location().is_missing());
            for id in missing.map(TailedFile::id).collect::<Vec<_>>() {
                release::give_up(&mut self.table, id, journal);
            }
        }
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
        let files = self.table.iter().map(|file| (file.id(), file.checkpoint())).chain(self.table.parked.iter());
        TailerCheckpoint {
            scanned_sets: self.history.scanned_sets.clone(),
            files: files.map(|(id, saved)| (id, saved.clone())).collect(),
            retired_keys: self.table.retired_keys().clone(),
            was_lost: false,
        }
    }

    /// Whether every file has been read as far as this mode reads.
    pub fn is_drained(&self) -> bool {
        let has_tail_to_come = |file: &TailedFile| file.location().is_missing() && file.saved_tail.is_some();
        let has_archives_left =
            self.mode != ReadMode::Pausing && self.scanners.iter().any(|it| it.inspections.is_busy());
        !self.is_ready() && !has_archives_left && !self.table.iter().any(has_tail_to_come)
    }

    pub fn last_write(&self) -> Instant {
        self.table.last_write
    }

    /// Whether ending now would lose files that only this process still has.
    pub fn holds_deleted_files(&self) -> bool {
        self.table.iter().any(|file| file.location() == Location::Deleted)
    }

    /// Whether something was lost since the start, or cannot be read now.
    pub fn has_failures(&self) -> bool {
        self.table.losses.has_failed() || self.scanners.iter().any(|scanner| scanner.set().alarm.cause().is_some())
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
