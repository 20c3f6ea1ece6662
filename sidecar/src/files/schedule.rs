//! What the tailer does next: which files to read, when to scan, and when to take inotify's events.

use millrace_common::tick;
use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    time::{Duration, Instant},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// With inotify a scan is only a safety net, so it takes at most a thousandth of the time within these bounds.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(10);
const LOCAL_SCAN_INTERVAL: Duration = Duration::from_secs(60);
/// Unless scans would then take more than half of the time.
const MAX_RESCAN_DELAY: Duration = Duration::from_millis(500);
/// After one round of events the next waits this long, so that a busy file is read in batches. The first line
/// after a pause goes at once.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// While files are coming and going, one may not be there for long.
const DEBOUNCE_WHILE_ROTATING: Duration = Duration::from_millis(2);
const SAVE_UNREAD_AFTER: Duration = Duration::from_millis(250);
const ROTATING_FOR: Duration = Duration::from_secs(1);

/// The files that have something to read, in turn. None is in it twice.
#[derive(Default)]
pub struct ReadQueue {
    order: VecDeque<u64>,
    members: HashSet<u64>,
}

impl ReadQueue {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push_back(&mut self, id: u64) {
        if self.members.insert(id) {
            self.order.push_back(id);
        }
    }

    pub fn push_front(&mut self, id: u64) {
        if self.members.insert(id) {
            self.order.push_front(id);
        }
    }

    pub fn pop(&mut self) -> Option<u64> {
        let id = self.order.pop_front()?;
        self.members.remove(&id);
        Some(id)
    }

    pub fn sort_by_key<K: Ord>(&mut self, key: impl FnMut(&u64) -> K) {
        self.order.make_contiguous().sort_by_cached_key(key);
    }
}

/// When files' unfinished ends are looked at again. An entry may be stale.
#[derive(Default)]
pub struct Timers(BTreeSet<(Instant, u64)>);

impl Timers {
    pub fn add(&mut self, due: Instant, id: u64) {
        self.0.insert((due, id));
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(due, _)| due)
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<(Instant, u64)> {
        if self.next()? <= now { self.0.pop_first() } else { None }
    }
}

/// The files that have been written and not read since. If that lasts, their sizes are saved, so that a loss can be
/// counted even after a kill.
#[derive(Default)]
pub struct UnreadWrites {
    files: HashSet<u64>,
    since: Option<Instant>,
}

impl UnreadWrites {
    pub fn add(&mut self, id: u64, now: Instant) {
        self.files.insert(id);
        self.since.get_or_insert(now);
    }

    pub fn remove(&mut self, id: u64) {
        if self.files.remove(&id) && self.files.is_empty() {
            self.since = None;
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.since.map(|since| since + SAVE_UNREAD_AFTER)
    }

    pub fn take_if_due(&mut self, now: Instant) -> HashSet<u64> {
        if self.due().is_some_and(|due| due <= now) { std::mem::take(self).files } else { HashSet::new() }
    }
}

/// Why another scan is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum ScanNeed {
    /// Files changed during the last one.
    Rescan,
    /// Not everything can be watched.
    Polling,
    /// Missing, deleted or unreadable files are waiting for a time to pass.
    Timeouts,
    /// The folder may be on a file system that tells inotify nothing.
    SafetyNet,
    /// It is on the node's own disk.
    LocalSafetyNet,
}

/// How soon an event calls for a scan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// No unread line depends on it.
    Eventually,
    Soon,
}

pub struct ScanTimer {
    due: Instant,
    /// Events may bring a scan forward to here, so that scanning takes a bounded share of the time.
    earliest: Instant,
    /// The same for events that can wait, with a smaller share.
    convenient: Instant,
}

impl ScanTimer {
    pub fn new(now: Instant) -> Self {
        Self { due: now, earliest: now, convenient: now }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn request_by(&mut self, time: Instant) {
        self.due = self.due.min(time);
    }

    pub fn request(&mut self, urgency: Urgency) {
        self.request_by(if urgency == Urgency::Soon { self.earliest } else { self.convenient });
    }

    /// Whether the last scan has only just ended, and nothing has asked for another at once.
    pub fn is_fresh(&self, now: Instant) -> bool {
        now < self.earliest.min(self.due)
    }

    /// A scan has just ended, and took `cost`.
    pub fn restart(&mut self, need: ScanNeed, cost: Duration, now: Instant) {
        self.earliest = now + (4 * cost).min(MAX_RESCAN_DELAY).max(cost);
        // A loss is counted only by a scan, so it must not wait long even where scans are slow.
        let unhurried = (20 * cost).min(MAX_SCAN_INTERVAL).max(2 * cost);
        self.convenient = now + unhurried;
        self.due = match need {
            ScanNeed::Rescan => self.earliest,
            ScanNeed::Polling => now + POLL_INTERVAL.max(20 * cost),
            ScanNeed::Timeouts => tick::rounded_up(now + (MIN_SCAN_INTERVAL / 2).max(unhurried)),
            ScanNeed::SafetyNet => {
                let interval = (1000 * cost).clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL).max(20 * cost);
                tick::rounded_up(now + interval - MIN_SCAN_INTERVAL / 2)
            }
            ScanNeed::LocalSafetyNet => tick::after(now, LOCAL_SCAN_INTERVAL),
        };
    }
}

/// Spaces out the rounds in which inotify's events are taken.
pub struct Debounce {
    until: Instant,
    last_folder_change: Option<Instant>,
}

impl Debounce {
    pub fn new(now: Instant) -> Self {
        Self { until: now, last_folder_change: None }
    }

    pub fn until(&self) -> Instant {
        self.until
    }

    pub fn note_folder_change(&mut self, now: Instant) {
        self.last_folder_change = Some(now);
    }

    /// A round that began at `began` has ended. However many files are created, reading gets half of the time.
    pub fn restart(&mut self, began: Instant, now: Instant) {
        let is_rotating = self.last_folder_change.is_some_and(|at| now < at + ROTATING_FOR);
        let usual = if is_rotating { DEBOUNCE_WHILE_ROTATING } else { DEBOUNCE };
        self.until = now + usual.max((now - began).min(MAX_RESCAN_DELAY));
    }
}
