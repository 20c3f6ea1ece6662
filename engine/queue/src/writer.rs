//! The one thread that changes segments. Appends that arrive during a sync share the next one.

use millrace_common::{
    disk::{self, DiskError, IoContext},
    lock,
};
use millrace_crds::WhenFull;
use millrace_event::{batch::BatchGroup, time};
use std::{
    fs, io,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

use super::{
    AppendError, AppendOptions, Position, Record, Shared,
    record::HEADER_BYTES,
    segment::{ActiveSegment, SMALL_WRITE},
    state::Trim,
    unsynced::{self, Unsynced},
};

/// A sidecar that sends full batch groups has more coming, and a sync costs the same for several.
const LINGER: Duration = Duration::from_millis(3);
/// Sidecars do not wait for one answer to send more, so the small batch groups of many can share a sync, and then a sink's
/// request. The first after a pause does not wait.
const SYNC_PACE: Duration = Duration::from_millis(10);
const LINGER_BYTES: u64 = 512 << 10;

pub(super) enum Command {
    Append(Append),
    Trim,
    Stop,
}

pub(super) struct Append {
    pub groups: Vec<BatchGroup>,
    pub options: AppendOptions,
    pub reply: Reply,
}

type Reply = oneshot::Sender<Result<u64, AppendError>>;

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub active: Option<ActiveSegment>,
    pub unsynced: Unsynced,
}

/// Appends that are written and synced together.
#[derive(Default)]
struct Commit {
    records: Vec<Record>,
    replies: Vec<(Reply, u64)>,
    bytes: u64,
    is_final: bool,
}

impl Writer {
    pub fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let mut paced_until = Instant::now();
        loop {
            let until_check = self.unsynced.check.map(|(due, _)| due.saturating_duration_since(Instant::now()));
            match commands.recv_timeout(until_check.unwrap_or(Duration::MAX)) {
                Ok(first) => {
                    let Some(pending) = self.gather(first, commands, paced_until) else { break };
                    if !pending.records.is_empty() {
                        paced_until = Instant::now() + SYNC_PACE;
                    }
                    self.commit(pending);
                    self.trim(Trim::Routine);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let state = lock(&self.shared.state);
            let is_overdue = self.unsynced.is_overdue(state.needed_from(), state.end);
            drop(state);
            if is_overdue {
                self.sync_deferred().unwrap_or_else(|error| self.shared.alarm.raise(error));
            }
        }
    }

    /// Admits appends until one of them can wait no longer. `None` if it is told to stop.
    fn gather(&mut self, first: Command, commands: &mpsc::Receiver<Command>, paced_until: Instant) -> Option<Commit> {
        let began = Instant::now();
        let (most_bytes, defers_syncs) = {
            let state = lock(&self.shared.state);
            (state.segment_size() / 2, state.defers_syncs)
        };
        let mut pending = Commit::default();
        let mut due: Option<Instant> = None;
        let mut next = Some(first);
        while pending.bytes < most_bytes {
            match next.take().or_else(|| commands.try_recv().ok()) {
                Some(Command::Append(append)) => {
                    let AppendOptions { dedup_key, linger, .. } = append.options;
                    let until = match dedup_key {
                        None => began,
                        Some(_) if !linger.is_zero() => began + linger,
                        Some(_) if !append.groups.iter().any(BatchGroup::is_full) => paced_until,
                        Some(_) if defers_syncs => began,
                        Some(_) => began + LINGER,
                    };
                    due = Some(due.map_or(until, |due| due.min(until)));
                    self.admit(append, &mut pending);
                }
                Some(Command::Trim) => {}
                Some(Command::Stop) => return None,
                None => match due.and_then(|due| due.checked_duration_since(Instant::now())) {
                    // Appends that may linger do not wake it.
                    Some(rest) if (1..LINGER_BYTES).contains(&pending.bytes) => thread::park_timeout(rest),
                    _ => break,
                },
            }
        }
        Some(pending)
    }

    fn sync_deferred(&mut self) -> Result<(), DiskError> {
        let Some(first) = std::mem::take(&mut self.unsynced).first_segment else { return Ok(()) };
        let segments = lock(&self.shared.state).segments.clone();
        let paths = segments.into_iter().filter(|start| *start >= first).map(|start| self.shared.segment_path(start));
        unsynced::sync(&self.shared.folder, paths)
    }

    fn admit(&mut self, Append { groups, options, reply }: Append, pending: &mut Commit) {
        let dedup_key = options.dedup_key;
        pending.is_final |= options.is_final;
        let (id, end) = {
            let state = lock(&self.shared.state);
            (state.id, state.end)
        };
        if let Some(position) = dedup_key.and_then(|key| lock(&self.shared.recent).of_queue(id).find(key)) {
            let synced = if options.is_final { self.sync_deferred() } else { Ok(()) };
            let _ = reply.send(synced.map(|()| position).map_err(|error| AppendError::Disk(error.into())));
            return;
        }
        if let Some(twin) = pending.records.iter().find(|record| dedup_key.is_some() && record.dedup_key == dedup_key) {
            return pending.replies.push((reply, twin.end().event));
        }
        let bytes: u64 = groups.iter().map(|group| (HEADER_BYTES + group.bytes().len()) as u64).sum();
        if !self.make_room(bytes, pending) {
            self.shared
                .alarm
                .raise("is full, so senders wait; see which sink is failing, or raise aggregator.queueSize");
            let _ = reply.send(Err(AppendError::Full));
            return;
        }
        let mut start = pending.records.last().map_or(end, Record::end);
        let stored_at = time::now();
        for group in groups {
            let record = Record { start, stored_at, dedup_key, group };
            start = record.end();
            pending.records.push(record);
        }
        pending.bytes += bytes;
        pending.replies.push((reply, start.event));
    }

    /// An empty queue takes one append of any size, or it could never be taken.
    fn make_room(&mut self, bytes: u64, pending: &Commit) -> bool {
        loop {
            let state = lock(&self.shared.state);
            let fits = state.end.byte - state.start().byte + pending.bytes + bytes <= state.capacity;
            if fits || state.segments.is_empty() && pending.records.is_empty() {
                return true;
            }
            drop(state);
            if !self.trim(Trim::ShortOfRoom) && !self.drop_oldest() {
                return false;
            }
        }
    }

    /// Takes the oldest segment from the consumers that still need it, if all of them agreed to that.
    fn drop_oldest(&self) -> bool {
        let mut state = lock(&self.shared.state);
        let (_, end) = state.segment_around(state.start());
        let behind: Vec<_> = state.cursors.values_mut().filter(|cursor| cursor.needs_from() < end).collect();
        if behind.is_empty() || behind.iter().any(|cursor| cursor.when_full == WhenFull::Block) {
            return false;
        }
        for cursor in behind {
            cursor.drop_until(end).unwrap_or_else(|error| self.shared.alarm.raise(error));
        }
        self.shared.publish(&state);
        true
    }

    /// Deletes the segments that no one needs, and says whether there were any.
    fn trim(&mut self, trim: Trim) -> bool {
        let unneeded = self.take_unneeded(trim, usize::MAX);
        for path in &unneeded {
            if let Err(error) = fs::remove_file(path).io_context("delete", path)
                && !error.is_not_found()
            {
                self.shared.alarm.raise(error);
            }
        }
        !unneeded.is_empty()
    }

    /// Takes up to `most` segments out of the queue, and returns their files.
    fn take_unneeded(&mut self, trim: Trim, most: usize) -> Vec<PathBuf> {
        let mut state = lock(&self.shared.state);
        let mut unneeded = Vec::new();
        while unneeded.len() < most && state.can_trim(trim) {
            unneeded.extend(state.segments.pop_front().map(|start| self.shared.segment_path(start)));
        }
        if unneeded.is_empty() {
            return unneeded;
        }
        if state.segments.is_empty() {
            self.active = None;
        }
        let start = state.start();
        for cursor in state.removed.values_mut() {
            cursor.drop_until(start).unwrap_or_else(|error| self.shared.alarm.raise(error));
        }
        let files: Vec<_> =
            state.cursors.values().chain(state.removed.values()).map(|cursor| cursor.file.clone()).collect();
        drop(state);
        files.iter().try_for_each(|file| file.sync()).unwrap_or_else(|error| self.shared.alarm.raise(error));
        unneeded
    }

    fn commit(&mut self, Commit { records, replies, bytes, is_final }: Commit) {
        let Some(last) = records.last() else { return };
        let mut written = self.write(&records, is_final);
        // The disk may be smaller than the queue's capacity.
        while written.as_ref().is_err_and(is_out_of_space) && (self.trim(Trim::ShortOfRoom) || self.drop_oldest()) {
            written = self.write(&records, is_final);
        }
        let written = written.map_err(Arc::new);
        match &written {
            Ok(()) => {
                self.shared.written_bytes.inc_by(bytes);
                for record in &records {
                    if let Some(key) = record.dedup_key {
                        lock(&self.shared.recent).add(key, record.end().event);
                    }
                }
                let mut state = lock(&self.shared.state);
                let before = std::mem::replace(&mut state.end, last.end());
                for idle in state.cursors.values_mut().filter(|cursor| cursor.at == before) {
                    idle.throughput.moved_at = Instant::now();
                }
                self.shared.alarm.watch(state.save_head());
                self.shared.publish(&state);
            }
            Err(error) => self.shared.alarm.raise(error),
        }
        for (reply, position) in replies {
            let _ = reply.send(written.clone().map(|()| position).map_err(AppendError::Disk));
        }
    }

    /// Writes all of `records`, or leaves none of them.
    fn write(&mut self, records: &[Record], is_final: bool) -> Result<(), DiskError> {
        let at = records[0].start;
        let end = records.last().map_or(at, Record::end);
        let (segment_size, defers_syncs) = {
            let state = lock(&self.shared.state);
            (state.segment_size(), state.defers_syncs)
        };
        if let Some(full) = self.active.take_if(|active| active.used() >= segment_size) {
            full.close(at);
        }
        let mut active = match self.active.take() {
            Some(active) => active,
            None => self.begin_segment(at, segment_size)?,
        };
        let synced = active.write(records).and_then(|()| {
            if defers_syncs {
                return Ok(());
            }
            if end.byte - at.byte <= SMALL_WRITE {
                let room = lock(&self.shared.state).room_after(end);
                active.preallocate(room.min(segment_size.saturating_sub(active.used())));
            }
            active.sync()
        });
        let mut written =
            synced.or_else(|error| Err(error).io_context("write", &self.shared.segment_path(active.start)));
        if defers_syncs {
            self.unsynced.add(active.start, end);
            written = written.and_then(|()| if is_final { self.sync_deferred() } else { Ok(()) });
        }
        // After a failed sync the file's pages cannot be trusted, so the next append begins a new segment.
        match &written {
            Ok(()) => self.active = Some(active),
            Err(_) => active.close(at),
        }
        let mut state = lock(&self.shared.state);
        if written.is_err() && state.segments.pop_back_if(|start| *start == at).is_some() {
            let _ = fs::remove_file(self.shared.segment_path(at));
        }
        written
    }

    fn begin_segment(&mut self, start: Position, size: u64) -> Result<ActiveSegment, DiskError> {
        let path = self.shared.segment_path(start);
        let unneeded = self.take_unneeded(Trim::Recycle, 1).pop();
        let active = match &unneeded {
            Some(unneeded) => ActiveSegment::recycle(unneeded, &path, start, size)?,
            None => ActiveSegment::create(&path, start)?,
        };
        // If a power loss undid the move, the file could be recycled to this position again, with valid records in it.
        if unneeded.is_some() || !lock(&self.shared.state).defers_syncs {
            disk::sync_folder(&self.shared.folder)?;
        }
        let mut state = lock(&self.shared.state);
        if state.segments.back() != Some(&start) {
            state.segments.push_back(start);
        }
        Ok(active)
    }
}

fn is_out_of_space(error: &DiskError) -> bool {
    matches!(error.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
