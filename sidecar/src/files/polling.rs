//! A file that is written steadily is looked at on each tick, and its writes wake nobody.
//!
//! A container's log is polled from its first write. Any other file may be truncated with no warning, which would take
//! its unread lines with it. So it is polled only while it is written in every tick, in a folder where nothing else
//! happens, and never again once its source has seen a truncation.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{
    rotation::{Location, Writer},
    set::FileSet,
    table::FileTable,
};

/// A container's log is watched again after this many ticks without a write.
const IDLE_TICKS: u8 = 5;
/// A copy that logrotate is making may be followed by a truncation.
const AFTER_FOLDER_CHANGE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Polling {
    is_enabled: bool,
    /// Each with its ticks since the last write.
    files: BTreeMap<u64, u8>,
    /// The watched files that have been written since the last tick, and in the one before.
    written: HashSet<u64>,
    written_before: HashSet<u64>,
    /// The sets whose files are not polled, and until when. `None` is for good.
    watched_sets: HashMap<String, Option<Instant>>,
}

impl Polling {
    pub fn has(&self, id: u64) -> bool {
        self.files.contains_key(&id)
    }

    pub fn needs_tick(&self) -> bool {
        !self.files.is_empty() || !self.written.is_empty() || !self.written_before.is_empty()
    }
}

impl FileTable {
    pub fn enable_polling(&mut self, is_enabled: bool) {
        self.polling.is_enabled = is_enabled;
        if !is_enabled {
            self.polling.written.clear();
            for id in self.polling.files.keys().copied().collect::<Vec<_>>() {
                self.stop_polling(id);
            }
        }
    }

    /// inotify has reported a write to a file, or its closing.
    pub fn note_writer(&mut self, id: u64, writer: Writer, now: Instant) {
        let Some(file) = self.get_mut(id) else { return };
        file.note_writer(writer, now);
        let is_live_container_log = file.set().is_container_logs() && file.location() == Location::Live;
        self.last_write = now;
        if self.polling.is_enabled && is_live_container_log {
            return self.start_polling(id);
        }
        if self.polling.is_enabled {
            self.polling.written.insert(id);
        }
        self.unread_writes.add(id, now);
        self.wake(id);
    }

    /// Queues the polled files that have changed, and decides which are polled until the next tick.
    pub fn poll(&mut self, now: Instant) {
        let mut files = std::mem::take(&mut self.polling.files);
        let mut idle = Vec::new();
        for (&id, idle_ticks) in &mut files {
            let Some(file) = self.get_mut(id) else {
                idle.push(id);
                continue;
            };
            let limit = if file.set().is_container_logs() { IDLE_TICKS } else { 1 };
            // Whatever else has looked at it may have seen a write first.
            let is_waiting = !file.streams.are_caught_up() || file.unread_bytes() > 0;
            match file.has_changed(now) {
                Some(true) => {
                    *idle_ticks = 0;
                    self.last_write = now;
                    self.unread_writes.add(id, now);
                }
                Some(false) => *idle_ticks += 1,
                None => *idle_ticks = limit,
            }
            if *idle_ticks >= limit {
                idle.push(id);
            } else if *idle_ticks == 0 || is_waiting {
                self.wake(id);
            }
        }
        self.polling.files = files;
        for id in idle {
            self.stop_polling(id);
        }
        self.poll_steady_files(now);
    }

    fn poll_steady_files(&mut self, now: Instant) {
        let Polling { written, written_before, watched_sets, .. } = &mut self.polling;
        watched_sets.retain(|_, until| until.is_none_or(|until| now < until));
        let steady: Vec<_> = written.intersection(written_before).copied().collect();
        *written_before = std::mem::take(written);
        for id in steady {
            if self.get(id).is_some_and(|file| !self.polling.watched_sets.contains_key(&file.set().name)) {
                self.start_polling(id);
            }
        }
    }

    pub fn note_folder_change(&mut self, set: &FileSet, now: Instant) {
        self.watch_set(set, Some(now + AFTER_FOLDER_CHANGE));
    }

    pub fn note_truncation(&mut self, set: &FileSet) {
        self.watch_set(set, None);
    }

    fn watch_set(&mut self, set: &FileSet, until: Option<Instant>) {
        if set.is_container_logs() {
            return;
        }
        let known = self.polling.watched_sets.insert(set.name.clone(), until);
        match known {
            Some(None) => drop(self.polling.watched_sets.insert(set.name.clone(), None)),
            Some(Some(_)) => {}
            None => {
                let polled = self.in_set(set).map(|file| file.id()).filter(|&id| self.polling.has(id));
                for id in polled.collect::<Vec<_>>() {
                    self.stop_polling(id);
                }
            }
        }
    }

    fn start_polling(&mut self, id: u64) {
        self.polling.files.insert(id, 0);
        self.report_writes(id, false);
    }

    /// It is read once more, as a write may have come just before its watch is back.
    fn stop_polling(&mut self, id: u64) {
        self.polling.files.remove(&id);
        self.report_writes(id, true);
        self.wake(id);
    }
}
