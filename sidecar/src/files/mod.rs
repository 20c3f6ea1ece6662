//! The tailer: follows the files of `file` and `stdout` sources, whatever is done to them.
//!
//! The unit is the *stream*, one life of one file. `scan` matches what is on disk with the known streams, `adopt`
//! decides what an unknown file is, `read` cuts tickets, `recut` makes their batch groups again, and `release` lets go
//! of what is no longer needed.

mod adopt;
mod content;
mod discovery;
mod followed;
mod identity;
mod intake;
mod read;
mod recut;
mod release;
mod rotation;
mod scan;
mod set;
mod unfinished;
mod watch;

pub use identity::Identity;
pub use recut::Recut;

use millrace_common::alarm::Alarm;
use millrace_crds::{Source, report::SourceReport};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{Home, journal::Journal};
use followed::{Followed, Place, Reading};
use set::FileSet;
use watch::{Notice, Watcher};

/// After one round of notices the next waits this long, so that a busy file is read in batches. The first
/// line after a pause goes at once.
const PACE: Duration = Duration::from_millis(20);
/// While files are coming and going, one may not be there for long.
const PACE_WHILE_ROTATING: Duration = Duration::from_millis(2);
const POLL_EVERY: Duration = Duration::from_millis(200);

/// How unfinished ends are treated.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Following,
    /// A file's end is its last line's end, unless it seems that the line is being written.
    Pausing,
    /// A file's end is its last line's end.
    Finishing,
}

pub struct Tailer {
    pipeline: String,
    home: Arc<Home>,
    own_folder: PathBuf,
    sets: Vec<FileSet>,
    streams: BTreeMap<u64, Followed>,
    /// Streams with something to read, in turn.
    queue: VecDeque<u64>,
    /// When holds end, and whose. An entry may be stale.
    timers: BTreeSet<(Instant, u64)>,
    watcher: Watcher,
    listen_at: Instant,
    has_notices: bool,
    last_folder_notice: Option<Instant>,
    scan_at: Instant,
    /// Notices may bring a scan forward to here, so that scanning takes a bounded share of the time.
    earliest_scan: Instant,
    mode: Mode,
    buffers: Option<Box<read::Buffers>>,
    last_growth: Instant,
    descriptors: usize,
    pub lost_bytes: u64,
    /// Since the start, something was lost or could not be read, and will not be tried again.
    pub has_left_out: bool,
}

impl Tailer {
    /// `descriptors` is how many files it may keep open.
    pub fn new(pipeline: &str, home: Arc<Home>, own_folder: PathBuf, descriptors: usize) -> Self {
        let now = Instant::now();
        Self {
            pipeline: pipeline.into(),
            home,
            own_folder,
            sets: Vec::new(),
            streams: BTreeMap::new(),
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            watcher: Watcher::new(),
            listen_at: now,
            has_notices: false,
            last_folder_notice: None,
            scan_at: now,
            earliest_scan: now,
            mode: Mode::Following,
            buffers: None,
            last_growth: now,
            descriptors,
            lost_bytes: 0,
            has_left_out: false,
        }
    }

    /// Makes these the sources. One that keeps its name keeps its place in its files.
    pub fn configure(&mut self, sources: &[Source], journal: &mut Journal) {
        self.sets.iter_mut().for_each(|set| set.is_removed = true);
        for set in
            sources.iter().filter_map(|source| FileSet::new(source, &self.home, &self.own_folder, &self.pipeline))
        {
            match self.sets.iter_mut().find(|old| old.name() == set.name() && old.lanes() == set.lanes()) {
                Some(old) => *old = set,
                None => self.sets.push(set),
            }
        }
        let unfollowed = journal.state().streams.iter().filter(|(id, _)| !self.streams.contains_key(id));
        let unfollowed: Vec<_> = unfollowed
            .map(|(&id, stream)| {
                (id, self.sets.iter().position(|set| set.name() == stream.source && set.lanes() == stream.marks.len()))
            })
            .collect();
        for (id, set) in unfollowed {
            match set {
                Some(set) => drop(self.streams.insert(id, Followed::orphan(set))),
                None => journal.record(crate::journal::Change::Ended(id, false)),
            }
        }
        self.scan(journal);
    }

    pub fn set_mode(&mut self, mode: Mode, journal: &mut Journal) {
        self.mode = mode;
        self.note_notices();
        self.scan(journal);
        self.wake_all();
    }

    pub fn wake_all(&mut self) {
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            self.wake(id);
        }
    }

    /// Takes in notices, ends holds, and scans if it is time to.
    pub fn refresh(&mut self, journal: &mut Journal) {
        let now = Instant::now();
        if self.has_notices || now >= self.listen_at && !self.queue.is_empty() {
            self.note_notices();
        }
        while let Some(&(due, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.remove(&(due, id));
            let is_its = |lane: &Reading| matches!(lane, Reading::Holding { due: until } if *until == due);
            if self.streams.get(&id).is_some_and(|stream| stream.lanes.iter().any(is_its)) {
                self.wake(id);
            }
        }
        if now >= self.scan_at {
            self.scan(journal);
        }
    }

    fn note_notices(&mut self) {
        let now = Instant::now();
        let notices = self.watcher.take_notices();
        for &notice in &notices {
            match notice {
                Notice::Written(id) | Notice::Closed(id) => {
                    let Some(stream) = self.streams.get_mut(&id) else { continue };
                    stream.has_writer = Some(notice == Notice::Written(id));
                    stream.changed_at = now;
                    self.last_growth = now;
                    self.wake(id);
                }
                Notice::Folder => self.last_folder_notice = Some(now),
                Notice::Overflow => {
                    self.streams.values_mut().for_each(|stream| stream.has_writer = None);
                    self.last_folder_notice = Some(now);
                }
            }
        }
        if self.last_folder_notice == Some(now) {
            self.scan_at = self.scan_at.min(self.earliest_scan);
        }
        let is_rotating = self.last_folder_notice.is_some_and(|at| at.elapsed() < Duration::from_secs(1));
        if !notices.is_empty() {
            self.listen_at = now + if is_rotating { PACE_WHILE_ROTATING } else { PACE };
        }
        self.has_notices = false;
    }

    fn wake(&mut self, id: u64) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_orphan()) else { return };
        stream.lanes[..self.sets[stream.set].lanes()].fill(Reading::Due);
        if !std::mem::replace(&mut stream.is_queued, true) {
            self.queue.push_back(id);
        }
    }

    /// Returns when [`Self::refresh`] has something to do. It is safe to cancel.
    pub async fn wait(&mut self) {
        if self.sets.is_empty() {
            return std::future::pending().await;
        }
        let due = self.timers.first().map_or(self.scan_at, |&(due, _)| due.min(self.scan_at));
        let notices = async {
            if self.listen_at > Instant::now() {
                tokio::time::sleep_until(self.listen_at.into()).await;
            }
            self.watcher.wait().await;
        };
        self.has_notices |= tokio::time::timeout_at(due.into(), notices).await.is_ok();
    }

    /// Whether every file has been read as far as this mode reads.
    pub fn is_drained(&self) -> bool {
        let is_settling = |stream: &Followed| stream.is_orphan() && stream.remains.is_some();
        self.queue.is_empty() && !self.streams.values().any(is_settling)
    }

    pub fn last_growth(&self) -> Instant {
        self.last_growth
    }

    /// Whether ending now would lose files that only this process still has.
    pub fn holds_deleted_files(&self) -> bool {
        self.streams.values().any(|stream| stream.place == Place::Deleted)
    }

    pub fn alarms(&self) -> impl Iterator<Item = &Alarm> {
        self.sets.iter().filter(|set| !set.is_removed).map(|set| &set.alarm)
    }

    pub fn backlog(&self, journal: &Journal) -> Vec<SourceReport> {
        let mut backlog: Vec<_> =
            self.sets.iter().map(|set| SourceReport { name: set.name().into(), ..SourceReport::default() }).collect();
        for (id, followed) in &self.streams {
            let SourceReport { files, unread_bytes: bytes, .. } = &mut backlog[followed.set];
            *files += u64::from(followed.place == Place::Live);
            *bytes += release::unread(&journal.state().streams[id], followed);
        }
        backlog.into_iter().zip(&self.sets).filter(|(_, set)| !set.is_removed).map(|(backlog, _)| backlog).collect()
    }
}

#[cfg(test)]
mod tests;
