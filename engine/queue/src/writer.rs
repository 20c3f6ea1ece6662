//! The one thread that changes segments. Appends that arrive during a sync share the next one.

use millrace_common::{
    disk::{self, DiskError, IoContext},
    lock,
};
use millrace_crds::WhenFull;
use millrace_event::{batch::BatchGroup, time};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, IoSlice, Write},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

use super::{AppendError, DedupKey, Position, Record, Shared, record::HEADER_BYTES, state::Trim};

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
    pub dedup_key: Option<DedupKey>,
    pub reply: Reply,
}

type Reply = oneshot::Sender<Result<u64, AppendError>>;

pub(super) struct Active {
    pub file: File,
    pub start: Position,
}

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub active: Option<Active>,
}

/// Appends that are written and synced together.
#[derive(Default)]
struct Commit {
    records: Vec<Record>,
    replies: Vec<(Reply, u64)>,
    bytes: u64,
}

impl Writer {
    pub fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let mut paced_until = Instant::now();
        while let Ok(first) = commands.recv() {
            let mut pending = Commit::default();
            let mut next = Some(first);
            let deadline = Instant::now() + LINGER;
            while let Some(command) = next {
                match command {
                    Command::Append(append) => self.admit(append, &mut pending),
                    Command::Trim => {}
                    Command::Stop => return,
                }
                if pending.bytes >= lock(&self.shared.state).segment_size() / 2 {
                    break;
                }
                let from_sidecar =
                    pending.records.last().filter(|it| it.dedup_key.is_some() && pending.bytes < LINGER_BYTES);
                next = match from_sidecar.map(|record| if record.group.is_full() { deadline } else { paced_until }) {
                    Some(until) => commands.recv_timeout(until.saturating_duration_since(Instant::now())).ok(),
                    None => commands.try_recv().ok(),
                };
            }
            if !pending.records.is_empty() {
                paced_until = Instant::now() + SYNC_PACE;
            }
            self.commit(pending);
            self.trim(Trim::Routine);
        }
    }

    fn admit(&mut self, Append { groups, dedup_key, reply }: Append, pending: &mut Commit) {
        let (id, end) = {
            let state = lock(&self.shared.state);
            (state.id, state.end)
        };
        if let Some(position) = dedup_key.and_then(|key| lock(&self.shared.recent).of_queue(id).find(key)) {
            let _ = reply.send(Ok(position));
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
        let mut state = lock(&self.shared.state);
        let mut unneeded = Vec::new();
        while state.can_trim(trim) {
            unneeded.extend(state.segments.pop_front());
        }
        if unneeded.is_empty() {
            return false;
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
        let synced = files.iter().try_for_each(|file| file.sync());
        let deleted = unneeded.into_iter().map(|start| self.shared.segment_path(start)).map(|path| {
            fs::remove_file(&path)
                .io_context("delete", &path)
                .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
        });
        deleted.fold(synced, Result::and).unwrap_or_else(|error| self.shared.alarm.raise(error));
        true
    }

    fn commit(&mut self, Commit { records, replies, .. }: Commit) {
        let Some(last) = records.last() else { return };
        let mut written = self.write(&records);
        // The disk may be smaller than the queue's capacity.
        while written.as_ref().is_err_and(is_out_of_space) && (self.trim(Trim::ShortOfRoom) || self.drop_oldest()) {
            written = self.write(&records);
        }
        let written = written.map_err(Arc::new);
        match &written {
            Ok(()) => {
                for record in &records {
                    if let Some(key) = record.dedup_key {
                        lock(&self.shared.recent).add(key, record.end().event);
                    }
                }
                let mut state = lock(&self.shared.state);
                state.end = last.end();
                self.shared.alarm.watch(state.save_head());
                self.shared.publish(&state);
            }
            Err(error) => self.shared.alarm.raise(error),
        }
        for (reply, position) in replies {
            let _ = reply.send(written.clone().map(|()| position).map_err(AppendError::Disk));
        }
    }

    /// Writes and syncs all of `records`, or leaves none of them.
    fn write(&mut self, records: &[Record]) -> Result<(), DiskError> {
        let at = records[0].start;
        let segment_size = lock(&self.shared.state).segment_size();
        let mut active = match self.active.take().filter(|active| at.byte - active.start.byte < segment_size) {
            Some(active) => active,
            None => self.begin_segment(at)?,
        };
        let headers: Vec<_> = records.iter().map(Record::header).collect();
        let parts = headers.iter().zip(records).flat_map(|(header, record)| [&header[..], record.group.bytes()]);
        let written = write_all(&mut active.file, &mut parts.map(IoSlice::new).collect::<Vec<_>>());
        let written =
            written.and_then(|()| active.file.sync_data()).io_context("write", &self.shared.segment_path(active.start));
        // After a failed sync the file's pages cannot be trusted, so the next append begins a new segment.
        match &written {
            Ok(()) => self.active = Some(active),
            Err(_) => drop(active.file.set_len(at.byte - active.start.byte)),
        }
        let mut state = lock(&self.shared.state);
        if written.is_err() && state.segments.pop_back_if(|start| *start == at).is_some() {
            let _ = fs::remove_file(self.shared.segment_path(at));
        }
        written
    }

    fn begin_segment(&self, start: Position) -> Result<Active, DiskError> {
        let path = self.shared.segment_path(start);
        let file = OpenOptions::new().append(true).create(true).open(&path).io_context("create", &path)?;
        file.set_len(0).io_context("empty", &path)?;
        disk::sync_folder(&self.shared.folder)?;
        let mut state = lock(&self.shared.state);
        if state.segments.back() != Some(&start) {
            state.segments.push_back(start);
        }
        Ok(Active { file, start })
    }
}

fn is_out_of_space(error: &DiskError) -> bool {
    matches!(error.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn write_all(file: &mut File, mut parts: &mut [IoSlice]) -> io::Result<()> {
    while !parts.is_empty() {
        match file.write_vectored(parts)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut parts, written),
        }
    }
    Ok(())
}
