//! All tailed files, and what they share: descriptors, inotify watches, keys and the order of reading.
//!
//! Ids outlive their files in the queue, the timers and the journal, so every lookup can come up empty.

use millrace_event::batch::StreamKey;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    time::Instant,
};

use super::{
    file::TailedFile,
    losses::{LossReason, Losses},
    rotation::{
        Writer,
        known::{self, Integrity},
    },
    schedule::{ReadQueue, ScanTimer, Timers},
    set::FileSet,
    streams::ReadState,
    watch::Watcher,
};
use crate::journal::{Change, Journal, KeyReuse, RetiredKeys};

pub struct FileTable {
    files: BTreeMap<u64, TailedFile>,
    /// By the set's name, so that the work for one pod does not grow with the number of pods.
    ids_by_set: HashMap<String, BTreeSet<u64>>,
    /// The keys that these files have.
    keys: HashSet<StreamKey>,
    retired_keys: RetiredKeys,
    max_open_files: usize,
    pub watcher: Watcher,
    pub queue: ReadQueue,
    pub timers: Timers,
    pub scan_timer: ScanTimer,
    pub losses: Losses,
    /// When a file was last seen to appear or to be written.
    pub last_write: Instant,
}

impl FileTable {
    pub fn new(retired_keys: RetiredKeys, max_open_files: usize) -> Self {
        let now = Instant::now();
        Self {
            files: BTreeMap::new(),
            ids_by_set: HashMap::new(),
            keys: HashSet::new(),
            retired_keys,
            max_open_files,
            watcher: Watcher::new(),
            queue: ReadQueue::default(),
            timers: Timers::default(),
            scan_timer: ScanTimer::new(now),
            losses: Losses::default(),
            last_write: now,
        }
    }

    pub fn retired_keys(&self) -> &RetiredKeys {
        &self.retired_keys
    }

    pub fn max_open_files(&self) -> usize {
        self.max_open_files
    }

    pub fn get(&self, id: u64) -> Option<&TailedFile> {
        self.files.get(&id)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut TailedFile> {
        self.files.get_mut(&id)
    }

    /// For callers that treat a file that has ended like one that is not on disk.
    pub fn require(&mut self, id: u64) -> io::Result<&mut TailedFile> {
        self.get_mut(id).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &TailedFile> {
        self.files.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut TailedFile> {
        self.files.values_mut()
    }

    pub fn ids(&self) -> Vec<u64> {
        self.files.keys().copied().collect()
    }

    /// Oldest first.
    pub fn in_set<'a>(&'a self, set: &FileSet) -> impl DoubleEndedIterator<Item = &'a TailedFile> + use<'a> {
        let ids = self.ids_by_set.get(&set.name).into_iter().flatten();
        ids.filter_map(|id| self.files.get(id)).filter(|file| !file.is_source_removed())
    }

    pub fn copies_of<'a>(&'a self, original: &'a TailedFile) -> impl Iterator<Item = &'a TailedFile> {
        self.in_set(original.set()).filter(|file| file.checkpoint().copy_of == Some(original.id()))
    }

    /// Adds a file that the journal has already.
    pub fn restore(&mut self, file: TailedFile) {
        self.ids_by_set.entry(file.set().name.clone()).or_default().insert(file.id());
        self.keys.extend(file.checkpoint().key);
        self.files.insert(file.id(), file);
    }

    /// Adds an open file, and queues it to be read.
    pub fn add(&mut self, file: TailedFile, journal: &mut Journal) {
        let id = file.id();
        file.save(journal);
        self.restore(file);
        self.update_watch(id);
        self.wake(id);
        self.last_write = Instant::now();
    }

    pub fn remove(&mut self, id: u64, reuse: KeyReuse, journal: &mut Journal) -> Option<TailedFile> {
        let file = self.files.remove(&id)?;
        if let Some(ids) = self.ids_by_set.get_mut(&file.set().name) {
            ids.remove(&id);
            if ids.is_empty() {
                self.ids_by_set.remove(&file.set().name);
            }
        }
        self.watcher.unwatch(id);
        if let Some(key) = file.checkpoint().key {
            self.keys.remove(&key);
            if reuse == KeyReuse::Retired {
                self.retired_keys.add(key);
            }
        }
        journal.record(Change::FileEnded(id, reuse));
        Some(file)
    }

    /// Stops tailing a file.
    pub fn end(&mut self, id: u64, journal: &mut Journal) {
        let Some(file) = self.get(id) else { return };
        let reuse = if self.may_return(file) { KeyReuse::Allowed } else { KeyReuse::Retired };
        self.remove(id, reuse, journal);
    }

    /// Whether a file that ends has merely gone out of sight.
    fn may_return(&self, file: &TailedFile) -> bool {
        let status = file.status();
        let inode = file.checkpoint().fingerprint.file;
        let is_inode_reused =
            || self.files.range(file.id() + 1..).any(|(_, later)| later.checkpoint().fingerprint.file == inode);
        let is_over = status.was_truncated || status.was_deleted || status.birth.is_none() || is_inode_reused();
        status.is_source_removed || !is_over
    }

    pub fn count_lost(&mut self, id: u64, bytes: u64, reason: LossReason) {
        if let Some(file) = self.files.get(&id) {
            self.losses.add(file, bytes, reason);
        }
    }

    /// inotify has reported a write to a file, or its closing.
    pub fn note_writer(&mut self, id: u64, writer: Writer, now: Instant) {
        let Some(file) = self.get_mut(id) else { return };
        file.note_writer(writer, now);
        self.last_write = now;
        self.wake(id);
    }

    /// Queues a file to be read.
    pub fn wake(&mut self, id: u64) {
        if let Some(file) = self.files.get_mut(&id)
            && !file.location().is_missing()
        {
            file.streams.set_all(ReadState::Ready);
            self.queue.push_back(id);
        }
    }

    pub fn wake_all(&mut self) {
        for id in self.ids() {
            self.wake(id);
        }
    }

    pub fn wake_at(&mut self, id: u64, stream: usize, due: Instant) {
        if let Some(file) = self.files.get_mut(&id) {
            file.streams.set(stream, ReadState::WaitingUntil(due));
            self.timers.add(due, id);
        }
    }

    pub fn wake_expired(&mut self, now: Instant) {
        while let Some((due, id)) = self.timers.pop_expired(now) {
            if self.get(id).is_some_and(|file| file.streams.any(ReadState::WaitingUntil(due))) {
                self.wake(id);
            }
        }
    }

    /// Gives a file that has had its turn another, if it has more.
    pub fn requeue(&mut self, id: u64) {
        let Some(file) = self.files.get(&id).filter(|file| file.streams.any(ReadState::Ready)) else { return };
        // A rotated file is finished before the next is begun, and before it can be deleted.
        if file.writer != Writer::Open && known::looks_rotated(&file.status()) {
            self.queue.push_front(id);
        } else {
            self.queue.push_back(id);
        }
    }

    /// What was written first is read first.
    pub fn sort_queue_by_age(&mut self) {
        let age = |file: &TailedFile| {
            let status = file.status();
            (status.stat.modified, !known::looks_rotated(&status))
        };
        self.queue.sort_by_key(|id| self.files.get(id).map(age));
    }

    /// Watches the descriptor that a file has now, or nothing.
    pub fn update_watch(&mut self, id: u64) {
        self.watcher.set_file(id, self.files.get(&id).and_then(TailedFile::plain_file));
    }

    /// Returns a file, having opened it again if it was closed.
    pub fn open(&mut self, id: u64) -> io::Result<&mut TailedFile> {
        if self.require(id)?.content().is_none() {
            self.free_descriptor();
            self.require(id)?.reopen()?;
            self.update_watch(id);
        }
        self.require(id)
    }

    /// At the limit, closes the idlest of the files that can be opened again. Their watches stay, so a late write
    /// is noticed at once.
    pub fn free_descriptor(&mut self) {
        if self.files.len() < self.max_open_files {
            return;
        }
        let mut open: Vec<_> = self.files.values_mut().filter(|file| file.content().is_some()).collect();
        if open.len() < self.max_open_files {
            return;
        }
        open.retain(|file| file.location().is_listed());
        open.sort_by_cached_key(|file| (!file.streams.are_caught_up(), file.status().changed_at));
        for file in open.into_iter().take(self.max_open_files / 8 + 1) {
            file.close();
        }
    }

    /// Checks that a file still holds what was read from it. If not, its next life begins.
    pub fn verify(&mut self, id: u64, journal: &mut Journal) -> io::Result<Integrity> {
        let integrity = self.open(id)?.verify(journal)?;
        if integrity == Integrity::Truncated {
            self.handle_truncation(id, journal);
        }
        Ok(integrity)
    }

    pub fn handle_truncation(&mut self, id: u64, journal: &mut Journal) {
        self.watcher.unwatch(id);
        if let Some(next_life) = self.get_mut(id).and_then(|file| file.end_by_truncation(journal)) {
            self.add(next_life, journal);
        }
        self.last_write = Instant::now();
        self.scan_timer.request_by(Instant::now());
    }

    /// A file's key, which it gets on the first call.
    pub fn key(&mut self, id: u64, journal: &mut Journal) -> Option<StreamKey> {
        let file = self.get(id)?;
        let saved = file.checkpoint();
        if saved.key.is_some() {
            return saved.key;
        }
        // A file that begins again with the same first line would get the same key, and its lines the same ids.
        let natural = file.set().natural_key(&saved.fingerprint, &saved.name);
        let is_taken = self.retired_keys.contains(natural) || self.keys.contains(&natural);
        let available = if is_taken { None } else { Some(natural) };
        let key = self.get_mut(id)?.assign_key(available, journal);
        self.keys.insert(key);
        Some(key)
    }
}
