//! Gives the known files to their sets: at the start, after an edit, and from the pod that had a claim before.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::Tailer;
use crate::{
    claims::{Place, Predecessor},
    files::{
        adopt::ScanHistory, decoders::Decoders, file::TailedFile, rotation::ReadMode, scanners::Scanners,
        schedule::Debounce, set::FileSet, table::FileTable,
    },
    journal::{FileCheckpoint, Journal, PendingRange, State, TailerCheckpoint},
    origin::Origin,
};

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
            version_1_until: None,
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
            scanners: Scanners::default(),
            release_due: None,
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
        let mut moved = Vec::new();
        for id in self.table.ids() {
            let Some(file) = self.table.get(id) else { continue };
            let owner = owners.of(file.checkpoint());
            if owner.is_some_and(|set| Arc::ptr_eq(set, file.set())) && !file.is_source_removed() {
                continue;
            }
            if let Some(heir) = owner.filter(|set| set.name != file.checkpoint().set) {
                self.history.note_scanned(heir, journal);
            }
            self.table.reconfigure(id, owner, journal);
            moved.push(id);
        }
        let ScanHistory { scanned_sets, configured_sets, .. } = &mut self.history;
        *configured_sets = sets.iter().map(|set| set.name.clone()).collect();
        if !scanned_sets.is_subset(configured_sets) {
            scanned_sets.retain(|name| configured_sets.contains(name));
            journal.request_snapshot();
        }
        self.scanners.configure(sets, &mut self.table);
        self.scan_due(Instant::now(), journal);
        // Those of a source that is back were passed over while it was away.
        moved.into_iter().for_each(|id| self.table.wake(id));
    }

    pub fn has_files_of(&self, set: &FileSet) -> bool {
        self.table.in_set(set).next().is_some()
    }

    /// As [`Self::configure`], where the sets that reach a claim have been left out so far.
    pub fn configure_with_claims(&mut self, sets: Vec<Arc<FileSet>>, predecessor: Predecessor, journal: &mut Journal) {
        let on_claims: Vec<_> = sets.iter().filter(|set| set.reaches_a_claim()).cloned().collect();
        match predecessor {
            Predecessor::None => {}
            Predecessor::Version1 { until } => self.history.version_1_until = Some(until.cast_unsigned()),
            // One may have left rotations unsent, so nothing counts as history.
            Predecessor::Unknown => on_claims.iter().for_each(|set| self.history.note_scanned(set, journal)),
            Predecessor::Left(place) => self.inherit(place, &on_claims, journal),
        }
        self.history.is_first_scan_late = true;
        self.configure(sets, journal);
        self.history.is_first_scan_late = false;
        self.history.version_1_until = None;
    }

    /// The events and the bytes that are not yet sent, and that the next pod will find on a claim.
    pub fn left_on_claims(&self, state: &State, origin: &Origin) -> (u64, u64) {
        let stays = |file: &&TailedFile| file.location().is_listed() && origin.is_on_claim(file.path());
        let is_in_one = |pending: &&PendingRange| {
            let mut files = pending.file_ranges().map(|range| self.table.get(range.file)).peekable();
            files.peek().is_some() && files.all(|file| file.filter(stays).is_some())
        };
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
}
