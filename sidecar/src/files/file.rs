//! One life of one file, and everything that is known of it.

use millrace_event::batch::StreamKey;
use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use super::{
    discovery,
    rotation::{
        FileStat, FileStatus, FoundFile, Location, Role, Writer,
        known::{self, Descriptor, Integrity, Listed, Unlisted},
        names,
    },
    set::FileSet,
    streams::{ReadState, Streams},
};
use crate::{
    content::{Content, Slice},
    fingerprint::{FileId, HeadChange},
    frame::ReadPosition,
    journal::{Change, FileCheckpoint, FileRange, Journal, Range},
};

pub struct TailedFile {
    id: u64,
    set: Arc<FileSet>,
    /// Its set has left the pipeline, so it is kept only until its ranges are settled.
    is_source_removed: bool,
    /// The part that outlasts the process. A change that is found again if it is lost waits for the next save.
    checkpoint: FileCheckpoint,
    pub streams: Streams,
    location: Location,
    path: PathBuf,
    device: Option<u64>,
    stat: FileStat,
    is_matched: bool,
    content: Option<Content>,
    /// Its unfinished end, in case the file is truncated while that waits.
    pub saved_tail: Option<Slice>,
    pub writer: Writer,
    changed_at: Instant,
    was_truncated: bool,
    was_deleted: bool,
    /// The container's earlier files have been told to finish.
    pub has_woken_predecessors: bool,
}

/// What a scan has found to be different about a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Difference {
    None,
    Moved,
    Written,
    /// It was missing, and is back.
    Found,
    /// It was there, and is missing.
    Lost,
}

impl TailedFile {
    /// It is missing until a scan finds it.
    pub fn new(id: u64, set: Arc<FileSet>, checkpoint: FileCheckpoint) -> Self {
        let now = Instant::now();
        Self {
            id,
            streams: Streams::new(set.stream_count()),
            set,
            is_source_removed: false,
            checkpoint,
            location: Location::Missing { since: now },
            path: PathBuf::new(),
            device: None,
            stat: FileStat::default(),
            is_matched: false,
            content: None,
            saved_tail: None,
            writer: Writer::Unknown,
            changed_at: now,
            was_truncated: false,
            was_deleted: false,
            has_woken_predecessors: false,
        }
    }

    /// A file that a scan has just found and opened.
    pub fn opened(mut self, found: &FoundFile, location: Location, content: Content) -> Self {
        self.place(found, location);
        self.stat = found.stat;
        self.content = Some(content);
        self
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn set(&self) -> &Arc<FileSet> {
        &self.set
    }

    pub fn checkpoint(&self) -> &FileCheckpoint {
        &self.checkpoint
    }

    pub fn location(&self) -> Location {
        self.location
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn status(&self) -> FileStatus<'_> {
        let saved = &self.checkpoint;
        let starts_at_end = saved.positions.first().is_some_and(|position| position.offset >= saved.size);
        FileStatus {
            name: &saved.name,
            path: &self.path,
            birth: saved.fingerprint.file.birth,
            stat: self.stat,
            location: self.location,
            writer: self.writer,
            changed_at: self.changed_at,
            is_matched: self.is_matched,
            is_copy: saved.copy_of.is_some(),
            is_caught_up: self.streams.are_caught_up(),
            is_fully_read: saved.least_offset() >= saved.size,
            has_pending_ranges: saved.pending_ranges > 0,
            has_saved_tail: self.saved_tail.is_some(),
            was_skipped: saved.key.is_none() && (starts_at_end || saved.is_complete),
            was_truncated: self.was_truncated,
            was_deleted: self.was_deleted,
            is_source_removed: self.is_source_removed,
        }
    }

    pub fn unread_bytes(&self) -> u64 {
        let saved = &self.checkpoint;
        if saved.copy_of.is_some() || saved.is_complete {
            return 0;
        }
        let size = if self.plain_file().is_some() { saved.size.max(self.stat.size) } else { saved.size };
        size.saturating_sub(saved.least_offset())
    }

    pub fn save(&self, journal: &mut Journal) {
        journal.record(Change::FileSaved(self.id, self.checkpoint.clone()));
    }

    /// After an edit of the pipeline. `None` if its source has been removed.
    pub fn reconfigure(&mut self, set: Option<&Arc<FileSet>>) {
        self.is_source_removed = set.is_none();
        if let Some(set) = set {
            self.set = set.clone();
        }
    }

    pub fn is_source_removed(&self) -> bool {
        self.is_source_removed
    }

    // Opening and closing

    pub fn content(&self) -> Option<&Content> {
        self.content.as_ref()
    }

    /// Fails if it is closed.
    pub fn content_mut(&mut self) -> io::Result<&mut Content> {
        self.content.as_mut().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Its descriptor, if it is open and not compressed.
    pub fn plain_file(&self) -> Option<&File> {
        match &self.content {
            Some(Content::Plain(file)) => Some(file),
            _ => None,
        }
    }

    /// Fails with `NotFound` if its path leads to another file now.
    pub fn reopen(&mut self) -> io::Result<()> {
        let (content, metadata) = Content::open(&self.path, self.set.allowed_folders.as_deref())?;
        if FileId::of(&metadata) != self.checkpoint.fingerprint.file {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.content = Some(content);
        Ok(())
    }

    pub fn close(&mut self) {
        self.content = None;
    }

    /// Closes a file that cannot be opened again.
    pub fn abandon(&mut self) {
        if self.streams.are_caught_up() && self.plain_file().is_some() {
            // What is left is preallocated room, which must not count as lost.
            self.checkpoint.size = self.checkpoint.least_offset();
        }
        self.saved_tail = None;
        self.set_missing();
    }

    fn set_missing(&mut self) {
        self.content = None;
        self.location = Location::Missing { since: Instant::now() };
        self.streams.set_all(ReadState::CaughtUp);
    }

    // Rotation

    fn place(&mut self, found: &FoundFile, location: Location) {
        self.location = location;
        self.path.clone_from(&found.path);
        self.device = Some(found.device);
        self.is_matched = found.role == Role::Matched;
    }

    /// Whether a listed file with the same inode on `device` could be this one.
    pub fn could_be_on(&self, device: u64) -> bool {
        let has_left_inode = self.was_truncated && self.location.is_missing();
        !has_left_inode && self.device.is_none_or(|known| known == device)
    }

    pub fn note_listed(&mut self, found: &FoundFile, journal: &mut Journal) -> Difference {
        let listed = known::when_listed(&self.status(), found);
        let before = self.location;
        self.place(found, if listed == Listed::Rotated { Location::Rotated } else { Location::Live });
        if listed == Listed::Renamed {
            self.take_own_name(journal);
        }
        if before.is_missing() || self.stat != found.stat {
            self.changed_at = Instant::now();
            return if before.is_missing() { Difference::Found } else { Difference::Written };
        }
        if self.location == before { Difference::None } else { Difference::Moved }
    }

    pub fn note_unlisted(&mut self, unreadable: &[PathBuf]) -> Difference {
        let metadata = self.content().and_then(Content::file).and_then(|file| file.metadata().ok());
        let descriptor = match &metadata {
            Some(metadata) if metadata.nlink() == 0 => Descriptor::Unlinked,
            Some(_) => Descriptor::Linked,
            None if self.content.is_some() => Descriptor::Unknown,
            None => Descriptor::Closed,
        };
        let before = self.location;
        self.location = match known::when_unlisted(&self.status(), descriptor, unreadable) {
            Unlisted::Unchanged => return Difference::None,
            Unlisted::Missing => {
                self.set_missing();
                return if before.is_missing() { Difference::None } else { Difference::Lost };
            }
            Unlisted::Moved => Location::Moved,
            Unlisted::Deleted => Location::Deleted,
        };
        self.was_deleted = self.location == Location::Deleted;
        let stat = metadata.as_ref().map_or(self.stat, discovery::stat);
        if self.location == before && self.stat == stat {
            return Difference::None;
        }
        self.stat = stat;
        self.changed_at = Instant::now();
        Difference::Moved
    }

    pub fn note_writer(&mut self, writer: Writer, now: Instant) {
        self.writer = writer;
        self.changed_at = now;
    }

    /// Checks that the open file still holds what was read from it, and notes its size.
    pub fn verify(&mut self, journal: &mut Journal) -> io::Result<Integrity> {
        let content = self.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let Some(file) = content.file() else { return Ok(Integrity::Intact) };
        let stat = discovery::stat(&file.metadata()?);
        if content.is_plain() {
            let saved = &mut self.checkpoint;
            let was_empty = saved.fingerprint.is_empty();
            let head = saved.fingerprint.update(content)?;
            if known::integrity(head, stat.size, saved.furthest_offset()) == Integrity::Truncated {
                return Ok(Integrity::Truncated);
            }
            saved.size = stat.size;
            if head == HeadChange::Grown {
                if was_empty {
                    for position in &mut saved.positions {
                        position.offset = saved.fingerprint.text_start;
                    }
                }
                self.save(journal);
            }
        }
        self.stat = stat;
        Ok(Integrity::Intact)
    }

    /// This life goes missing, to wait for a copy. Returns the next life, which has the descriptor.
    pub fn end_by_truncation(&mut self, journal: &mut Journal) -> Option<Self> {
        let location = self.location;
        let content = self.content.take();
        self.was_truncated = true;
        self.set_missing();
        // A rotated file that is written over is often a copy, which only a scan can tell.
        if content.is_none() || location == Location::Rotated {
            return None;
        }
        Some(Self {
            is_source_removed: self.is_source_removed,
            location,
            path: self.path.clone(),
            device: self.device,
            content,
            writer: self.writer,
            ..Self::new(journal.new_id(), self.set.clone(), self.checkpoint.after_truncation())
        })
    }

    /// Goes on in `copy`, which ends as a file of its own. Returns how many unread bytes the copy lacks.
    pub fn continue_in(&mut self, mut copy: Self, journal: &mut Journal) -> u64 {
        let metadata = copy.plain_file().and_then(|file| file.metadata().ok());
        let size = metadata.map_or(copy.checkpoint.size, |metadata| metadata.len());
        let fingerprint = copy.checkpoint.fingerprint.clone();
        let end = match &mut copy.content {
            Some(content) if content.is_plain() => fingerprint.position_at(content, size).ok(),
            _ => None,
        };
        *self = Self { id: self.id, checkpoint: std::mem::take(&mut self.checkpoint), ..copy };
        let is_read = self.checkpoint.positions.iter().all(|at| at.offset >= size && at.carry.is_empty());
        self.checkpoint.is_complete = is_read && names::is_archive(&self.path);
        let lacking = self.checkpoint.move_to_copy(fingerprint, size, end);
        self.save(journal);
        lacking
    }

    /// From now on its events name its own path, and it is no other file's copy.
    pub fn take_own_name(&mut self, journal: &mut Journal) {
        self.checkpoint.copy_of = None;
        self.checkpoint.name = self.path.to_string_lossy().into();
        self.save(journal);
    }

    /// A missing file goes on in what was kept of its end.
    pub fn continue_in_saved_tail(&mut self) {
        let Some(tail) = self.saved_tail.take() else { return };
        self.content = Some(Content::Memory(tail));
        self.location = Location::Deleted;
        self.writer = Writer::Closed;
        self.stat = FileStat::default();
    }

    // Reading

    /// The stream that is ready and furthest behind.
    pub fn next_stream(&self) -> Option<usize> {
        let ready = self.checkpoint.positions.iter().enumerate().filter(|&(stream, _)| self.streams.is_ready(stream));
        ready.min_by_key(|(_, position)| position.offset).map(|(stream, _)| stream)
    }

    pub fn position(&self, stream: usize) -> ReadPosition {
        self.checkpoint.positions.get(stream).cloned().unwrap_or_default()
    }

    /// Moves a stream without a range, as over bytes that hold no event.
    pub fn seek(&mut self, stream: usize, to: ReadPosition) {
        if let Some(position) = self.checkpoint.positions.get_mut(stream) {
            *position = to;
        }
    }

    pub fn skip_hole(&mut self, stream: usize) -> io::Result<()> {
        let offset = self.position(stream).offset;
        let content = self.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        match content.skip_zeros(offset)? {
            Some(next) if next > offset => {
                let position = self.checkpoint.fingerprint.position_at(content, next)?;
                self.seek(stream, position);
            }
            _ => self.streams.set(stream, ReadState::CaughtUp),
        }
        Ok(())
    }

    /// Saves a file that has ended, whose positions may have moved without a range.
    pub fn save_if_finished(&mut self, journal: &mut Journal) {
        if self.location != Location::Live && self.streams.are_caught_up() {
            self.checkpoint.is_complete = matches!(self.content, Some(Content::Archive(_)));
            self.save(journal);
        }
    }

    /// The next scan finds the file changed, and tries again.
    pub fn note_read_failure(&mut self) {
        self.streams.set_all(ReadState::CaughtUp);
        self.stat = FileStat::default();
    }

    /// Gives the file its key. With `None`, its natural key belongs to another file.
    pub fn assign_key(&mut self, natural: Option<StreamKey>, journal: &mut Journal) -> StreamKey {
        self.checkpoint.has_random_key |= natural.is_none();
        let key = match natural {
            Some(key) if !self.checkpoint.has_random_key => key,
            _ => StreamKey(millrace_common::random_bytes()),
        };
        self.checkpoint.key = Some(key);
        self.save(journal);
        key
    }

    /// Moves past `range`, and returns the id under which it is pending.
    pub fn open_range(&mut self, range: FileRange, events: u64, journal: &mut Journal) -> u64 {
        self.checkpoint.open_range(range.stream, &range.to);
        journal.record_range(Range::File(range), events)
    }

    pub fn close_range(&mut self) {
        self.checkpoint.close_range();
    }

    /// See [`FileCheckpoint::rewind`].
    pub fn rewind(&mut self, remaining_ranges: u64) {
        self.checkpoint.rewind(remaining_ranges);
    }
}
