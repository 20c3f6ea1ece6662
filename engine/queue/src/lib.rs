//! The disk queue: an append-only log of batch groups, with a cursor for each consumer.
//!
//! | File | Holds |
//! |---|---|
//! | `BYTE-EVENT.seg` | Records (`record.rs`), and perhaps room for more. The name is the position of the first. |
//! | `head` | The queue's id, and the position up to which records were synced |
//! | `NAME.cursor` | A consumer's position and totals. It stays for a day after the consumer is removed. |
//! | `unsynced` | If syncs are deferred, the id of the machine's boot in which they were |
//! | `damaged/` | The last few ranges of bytes that could not be read |
//!
//! Invariants:
//! - An append returns, and readers see it, only after it is synced. Where syncs are deferred, it is only written.
//! - A position is never given to two different records under one queue id. When damage is found the id changes,
//!   before any cursor passes the damage, so that senders send again. So it does after a reboot, if syncs were deferred.
//! - A segment is deleted or recycled only after the cursors that passed it are synced.

mod congestion;
mod consumer;
mod cursor;
mod open;
mod read;
mod recent;
mod record;
mod removed;
mod segment;
mod state;
mod state_file;
mod unsynced;
mod writer;

pub use consumer::{Chunk, Consumer};
pub use cursor::{Counts, Ledger};
pub use read::ReadResult;
pub use recent::REMEMBERED_GROUPS;
pub use record::Record;
pub use removed::BACKLOG_KEPT_FOR;

use millrace_common::{alarm::Alarm, disk::DiskError, lock};
use millrace_crds::{WhenFull, report::Component};
use millrace_event::batch::BatchGroup;
use serde::{Deserialize, Serialize};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    thread::JoinHandle,
    time::Duration,
};
use tokio::sync::{oneshot, watch};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{} was written by a newer release; run that release, or give this one an empty folder", .0.display())]
    Newer(PathBuf),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the queue is full")]
    Full,
    #[error("{0}")]
    Disk(Arc<DiskError>),
}

/// When a queue's senders are told that their events are safe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AckMode {
    /// The queue outlives whatever its senders do.
    Stored,
    Delivered,
}

/// A place between two records: the bytes and the events before it, since the queue was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub byte: u64,
    pub event: u64,
}

/// Tells a batch group that is sent again from a new one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DedupKey {
    pub sender: u64,
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub queue_id: u64,
    /// Every consumer is done with this many events.
    pub delivered: u64,
    /// Changes whenever any consumer moves on.
    pub mark: u64,
    /// Some consumer is done with this many.
    pub furthest: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AppendOptions {
    pub dedup_key: Option<DedupKey>,
    /// How long it may wait for others, with which it then shares a write and each sink's request.
    pub linger: Duration,
    /// Its sender keeps no copy, so it is synced even where syncs are deferred.
    pub is_final: bool,
}

struct Shared {
    folder: PathBuf,
    state: Mutex<state::State>,
    recent: Mutex<recent::Recent>,
    end: watch::Sender<Position>,
    progress: watch::Sender<Progress>,
    /// Apart from `progress`, as every connection watches it.
    id: watch::Sender<u64>,
    alarm: Alarm,
    damaged_bytes: prometheus::IntCounter,
    written_bytes: prometheus::IntCounter,
    _lock: std::fs::File,
}

#[derive(Clone)]
pub struct Queue {
    shared: Arc<Shared>,
    writer: Arc<WriterHandle>,
}

struct WriterHandle {
    commands: mpsc::Sender<writer::Command>,
    thread: Option<JoinHandle<()>>,
}

impl WriterHandle {
    /// Also wakes a writer that is lingering.
    fn send_now(&self, command: writer::Command) {
        let _ = self.commands.send(command);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for WriterHandle {
    fn drop(&mut self) {
        self.send_now(writer::Command::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Queue {
    /// Opens or makes the queue in `folder`, which may take `capacity` bytes. `component` is for metrics and the log.
    pub fn open(folder: &Path, capacity: u64, pipeline: &str, component: Component) -> Result<Self, OpenError> {
        let (shared, writer) = open::recover(folder, capacity, pipeline, component)?;
        let (commands, received) = mpsc::channel();
        let thread = std::thread::Builder::new().name("queue".into()).spawn(move || writer.run(&received));
        let thread = Some(millrace_common::disk::IoContext::io_context(thread, "start a thread for", folder)?);
        Ok(Self { shared, writer: Arc::new(WriterHandle { commands, thread }) })
    }

    /// The first half of a change of consumers, and all of it that can fail: a new one begins at the oldest cursor.
    pub fn add_consumers(&self, wanted: &[(&str, WhenFull)]) -> Result<(), DiskError> {
        let names: Vec<_> = wanted.iter().map(|&(name, _)| name).collect();
        lock(&self.shared.state).add_cursors(&self.shared.folder, &names)
    }

    /// The second half: makes these, which have been added, the only consumers. Each goes on from its cursor.
    /// Those that it removes were to get the events up to `owed_to`.
    pub fn commit_consumers(&self, wanted: &[(&str, WhenFull)], owed_to: Position) -> Vec<Consumer> {
        let mut state = lock(&self.shared.state);
        if let Err(error) = state.keep_cursors(wanted, owed_to) {
            self.shared.alarm.raise(error);
        }
        self.shared.publish(&state);
        wanted.iter().map(|(name, _)| Consumer { queue: self.clone(), name: (*name).into() }).collect()
    }

    /// Both halves at once.
    pub fn consumers(&self, wanted: &[(&str, WhenFull)]) -> Result<Vec<Consumer>, DiskError> {
        self.add_consumers(wanted)?;
        Ok(self.commit_consumers(wanted, self.end()))
    }

    pub fn consumer_names(&self) -> Vec<String> {
        let state = lock(&self.shared.state);
        state.cursors.keys().filter(|name| !state.added.contains(*name)).cloned().collect()
    }

    /// For a queue whose senders have been told that it is closed, in case its folder is opened again after all.
    pub fn change_id(&self) -> Result<(), DiskError> {
        let mut state = lock(&self.shared.state);
        state.id = millrace_common::random_id();
        state.save_head().and_then(|()| state.head.sync())
    }

    /// For a queue whose senders keep their events until *delivered*. Only what waits for seconds is synced.
    pub fn defer_syncs(&self) -> Result<(), DiskError> {
        unsynced::note_boot(&self.shared.folder)?;
        lock(&self.shared.state).defers_syncs = true;
        Ok(())
    }

    pub fn set_capacity(&self, capacity: u64) {
        lock(&self.shared.state).capacity = capacity;
    }

    /// Stores all of `groups` or none, waiting up to `timeout` for room. Returns the events up to their end.
    pub async fn append(
        &self,
        groups: Vec<BatchGroup>,
        dedup_key: Option<DedupKey>,
        timeout: Duration,
    ) -> Result<u64, AppendError> {
        self.append_with(groups, AppendOptions { dedup_key, ..AppendOptions::default() }, timeout).await
    }

    pub async fn append_with(
        &self,
        groups: Vec<BatchGroup>,
        options: AppendOptions,
        timeout: Duration,
    ) -> Result<u64, AppendError> {
        let deadline = tokio::time::Instant::now() + timeout;
        let mut progress = self.progress();
        loop {
            progress.mark_unchanged();
            let (reply, replied) = oneshot::channel();
            let command = writer::Command::Append(writer::Append { groups: groups.clone(), options, reply });
            if options.linger.is_zero() {
                self.writer.send_now(command);
            } else {
                let _ = self.writer.commands.send(command);
            }
            let error = match replied.await.expect("the writer outlives every handle") {
                Ok(position) => return Ok(position),
                Err(error) => error,
            };
            let now = tokio::time::Instant::now();
            if now >= deadline {
                return Err(error);
            }
            // Room on the disk can also come from outside.
            let _ = tokio::time::timeout_at(deadline.min(now + Duration::from_millis(500)), progress.changed()).await;
        }
    }

    /// The events up to the end of a batch group that was stored lately.
    pub fn find(&self, dedup_key: DedupKey) -> Option<u64> {
        let id = self.id();
        lock(&self.shared.recent).of_queue(id).find(dedup_key)
    }

    /// The last `count` batch groups that were stored, each with the events up to its end.
    pub fn newest_groups(&self, count: usize) -> Vec<(DedupKey, u64)> {
        let id = self.id();
        lock(&self.shared.recent).of_queue(id).newest(count)
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.shared.progress.subscribe()
    }

    /// The progress now, and how many events each consumer is done with that is ahead of the slowest.
    pub fn consumers_ahead(&self) -> (Progress, Vec<(String, u64)>) {
        let state = lock(&self.shared.state);
        let progress = state.progress();
        let ahead = state.cursors.iter().filter(|(_, cursor)| cursor.at.event > progress.delivered);
        (progress, ahead.map(|(name, cursor)| (name.clone(), cursor.at.event)).collect())
    }

    pub fn end(&self) -> Position {
        *self.shared.end.borrow()
    }

    /// Call nothing else of the queue while its value is borrowed: the queue takes its own lock first.
    pub fn watch_end(&self) -> watch::Receiver<Position> {
        self.shared.end.subscribe()
    }

    /// Returns once every consumer is done with the events up to `position`, or `false` if some were damaged.
    pub async fn delivered(&self, queue_id: u64, position: u64) -> bool {
        let mut progress = self.progress();
        let done = progress.wait_for(|now| now.delivered >= position || now.queue_id != queue_id).await;
        done.is_ok_and(|now| now.queue_id == queue_id)
    }

    pub fn watch_id(&self) -> watch::Receiver<u64> {
        self.shared.id.subscribe()
    }

    pub fn id(&self) -> u64 {
        self.shared.progress.borrow().queue_id
    }

    /// The oldest position that a consumer needs.
    pub fn start(&self) -> Position {
        lock(&self.shared.state).needed_from()
    }

    /// The events that some consumer needs.
    pub fn backlog(&self) -> u64 {
        let state = lock(&self.shared.state);
        state.end.event - state.needed_from().event
    }

    /// The bytes that some consumer needs, and the capacity.
    pub fn fill(&self) -> (u64, u64) {
        let state = lock(&self.shared.state);
        (state.end.byte - state.needed_from().byte, state.capacity)
    }

    pub fn alarm(&self) -> &Alarm {
        &self.shared.alarm
    }
}

impl Shared {
    fn publish(&self, state: &state::State) {
        let now = state.progress();
        self.progress.send_if_modified(|before| std::mem::replace(before, now) != now);
        self.id.send_if_modified(|before| std::mem::replace(before, state.id) != state.id);
        self.end.send_if_modified(|before| std::mem::replace(before, state.end) != state.end);
    }

    fn segment_path(&self, start: Position) -> PathBuf {
        self.folder.join(format!("{:020}-{:020}.seg", start.byte, start.event))
    }
}

#[cfg(test)]
mod tests;
