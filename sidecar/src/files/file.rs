//! One life of one file, and everything that is known of it.

use encoding_rs::{UTF_16BE, UTF_16LE};
use millrace_event::batch::StreamKey;
use std::{
    collections::HashSet,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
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
    content::{self, Content, Slice},
    fingerprint::{FileId, Fingerprint, HeadChange},
    frame::{Format, ReadPosition},
    journal::{Change, FileCheckpoint, FileRange, Journal, LastSeen, Range},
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
    pub absence: Absence,
    /// The size that the journal has.
    saved_size: u64,
    /// Its size when it was found to end in preallocated room, which is no unread text.
    preallocated_size: Option<u64>,
    /// Since when its turns have gone into reaching its next line.
    pub seeking_since: Option<Instant>,
    /// The container's earlier files have been told to finish.
    pub has_woken_predecessors: bool,
}

/// What matters about a file for as long as it has not been found.
#[derive(Clone, Copy, Default)]
pub struct Absence {
    /// It is known only from the checkpoint.
    pub is_unseen: bool,
    /// It was live then, so lines may have been added that nobody has seen.
    pub may_have_grown: bool,
    pub was_parked: bool,
    was_searched_for: bool,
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

/// Gathered while files are restored, from the newest to the oldest.
#[derive(Default)]
pub struct LaterFiles {
    inodes: HashSet<FileId>,
    names: HashSet<String>,
}

impl LaterFiles {
    pub fn add(&mut self, saved: &FileCheckpoint) {
        self.inodes.insert(saved.fingerprint.file);
        if saved.last_seen == LastSeen::Live {
            self.names.insert(saved.name.clone());
        }
    }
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
            saved_size: checkpoint.size,
            absence: Absence::default(),
            preallocated_size: None,
            seeking_since: None,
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

    /// A file from the checkpoint. `later` are those of its set with greater ids.
    pub fn restored(id: u64, set: Arc<FileSet>, checkpoint: FileCheckpoint, later: &LaterFiles) -> Self {
        let was_truncated = later.inodes.contains(&checkpoint.fingerprint.file);
        let was_live = checkpoint.last_seen == LastSeen::Live
            && !later.names.contains(&checkpoint.name)
            && names::earlier_names(&names::file_name(Path::new(&checkpoint.name))).next().is_none();
        Self {
            was_truncated,
            was_deleted: checkpoint.last_seen == LastSeen::Deleted,
            absence: Absence { is_unseen: true, may_have_grown: was_live && !was_truncated, ..Absence::default() },
            ..Self::new(id, set, checkpoint)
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
        saved.size.saturating_sub(saved.least_offset())
    }

    /// How long it has not been written, going both by what was noticed and by its own time.
    pub fn quiet_for(&self) -> Duration {
        let (seconds, nanoseconds) = self.stat.modified;
        let modified = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(modified).min(self.changed_at.elapsed())
    }

    pub fn is_damaged(&self) -> bool {
        self.checkpoint.is_damaged
    }

    /// What is wrong with its archive, if that was not known before.
    pub fn take_new_damage(&mut self, journal: &mut Journal) -> Option<String> {
        let damage = self.content()?.damage().filter(|_| !self.checkpoint.is_damaged)?.to_owned();
        self.checkpoint.is_damaged = true;
        self.save(journal);
        Some(damage)
    }

    /// The bytes that its encoding takes at a time.
    pub fn unit_bytes(&self) -> usize {
        match self.set.format(&self.checkpoint.fingerprint, 0) {
            Format::Text(encoding) if encoding == UTF_16LE || encoding == UTF_16BE => 2,
            _ => 1,
        }
    }

    pub fn into_checkpoint(self) -> FileCheckpoint {
        self.checkpoint
    }

    pub fn save(&mut self, journal: &mut Journal) {
        self.saved_size = self.checkpoint.size;
        journal.record(Change::FileSaved(self.id, self.checkpoint.clone()));
    }

    /// After an edit of the pipeline. `None` if its source has been removed.
    pub fn reconfigure(&mut self, set: Option<&Arc<FileSet>>, journal: &mut Journal) {
        self.is_source_removed = set.is_none();
        let Some(set) = set else { return };
        self.set = set.clone();
        if self.checkpoint.set != set.name {
            self.checkpoint.set.clone_from(&set.name);
            self.save(journal);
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
        self.content.as_ref()?.plain_file()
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

    /// Gives up the descriptor of a file that cannot be opened again.
    pub fn abandon(&mut self) -> Option<Content> {
        if self.streams.are_caught_up() && self.plain_file().is_some() {
            // What is left is preallocated room, which must not count as lost.
            self.checkpoint.size = self.checkpoint.least_offset();
        }
        self.saved_tail = None;
        let content = self.content.take();
        self.set_missing();
        content
    }

    fn set_missing(&mut self) {
        self.content = None;
        self.location = Location::Missing { since: Instant::now() };
        self.streams.set_all(ReadState::CaughtUp);
    }

    /// A missing file's timeout begins again, as a copy is still being made or examined.
    pub fn keep_waiting(&mut self) {
        if self.location.is_missing() {
            self.location = Location::Missing { since: Instant::now() };
        }
    }

    /// Whether it is missing, and may have lines that another folder could give.
    pub fn is_worth_a_search(&self) -> bool {
        let has_more = self.was_truncated || self.unread_bytes() > 0 || self.checkpoint.pending_ranges > 0;
        let is_wanted = self.location.is_missing() && !self.was_deleted && (self.absence.is_unseen || has_more);
        is_wanted && !self.absence.was_searched_for && !self.set.is_container_logs()
    }

    pub fn note_searched(&mut self) {
        self.absence.was_searched_for = true;
    }

    /// Its unread bytes have been counted as lost.
    pub fn write_off(&mut self) {
        self.checkpoint.size = self.checkpoint.least_offset();
    }

    // Rotation

    /// inotify has reported it. The next scan has the last word.
    pub fn note_name_deleted(&mut self) {
        self.was_deleted |= self.location.is_listed();
    }

    fn save_last_seen(&mut self, journal: &mut Journal) {
        let last_seen = match self.location {
            Location::Live => LastSeen::Live,
            Location::Rotated | Location::Moved => LastSeen::Rotated,
            Location::Deleted => LastSeen::Deleted,
            Location::Missing { .. } => return,
        };
        if std::mem::replace(&mut self.checkpoint.last_seen, last_seen) != last_seen {
            self.save(journal);
        }
    }

    /// The file that had its name, while it is open whether this one is a copy of that.
    pub fn undecided_predecessor(&self) -> Option<u64> {
        self.checkpoint.replaces.filter(|_| self.checkpoint.key.is_none() && !self.set.is_container_logs())
    }

    pub fn forget_predecessor(&mut self) {
        self.checkpoint.replaces = None;
    }

    fn place(&mut self, found: &FoundFile, location: Location) {
        self.location = location;
        self.path.clone_from(&found.path);
        self.device = Some(found.device);
        self.is_matched = found.role == Role::Matched;
        self.was_deleted = false;
        self.absence.is_unseen = false;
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
        self.save_last_seen(journal);
        if before.is_missing() || self.stat != found.stat {
            self.changed_at = Instant::now();
            return if before.is_missing() { Difference::Found } else { Difference::Written };
        }
        if self.location == before { Difference::None } else { Difference::Moved }
    }

    pub fn note_unlisted(&mut self, unreadable: &[PathBuf], journal: &mut Journal) -> Difference {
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
        self.save_last_seen(journal);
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
            if let Some(end) = saved.unread_end()
                && !saved.fingerprint.has_position(content, end)?
            {
                return Ok(Integrity::Truncated);
            }
            let head = saved.fingerprint.update(content)?;
            if known::integrity(head, stat.size, saved.furthest_offset()) == Integrity::Truncated {
                return Ok(Integrity::Truncated);
            }
            // This life ends with nothing in it, and a scan finds the archive.
            if was_empty && head == HeadChange::Grown && content.has_become_archive(&self.path)? {
                saved.fingerprint = Fingerprint::empty(saved.fingerprint.file);
                saved.size = 0;
                self.content = None;
                return Ok(Integrity::Truncated);
            }
            if self.preallocated_size != Some(stat.size) {
                saved.size = stat.size;
            }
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

    /// As [`Self::verify`], for a file that is not being read: it checks the read positions too, and saves how much
    /// is unread.
    pub fn observe(&mut self, journal: &mut Journal) -> io::Result<Integrity> {
        let content = self.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let saved = &self.checkpoint;
        let mut end = None;
        if content.is_plain() {
            // The new end is taken first, so that it is of this life if the checks pass.
            let size = content.length()?;
            if size > saved.furthest_known_offset() && !saved.fingerprint.is_empty() && !self.set.is_container_logs() {
                end = saved.fingerprint.seen_end(content, size)?;
            }
            for position in &saved.positions {
                if !saved.fingerprint.has_position(content, position)? {
                    return Ok(Integrity::Truncated);
                }
            }
        }
        let was_empty = saved.fingerprint.is_empty();
        match self.verify(journal) {
            Ok(Integrity::Intact) => {}
            // Its turns at being read take it through the zeros that it begins with.
            Err(error) if content::needs_more_steps(&error) => return Ok(Integrity::Intact),
            other => return other,
        }
        if was_empty && !self.checkpoint.fingerprint.is_empty() {
            return self.observe(journal);
        }
        self.absence = Absence::default();
        let saved = &mut self.checkpoint;
        let has_new_end = end.as_ref().is_some_and(|end| end.offset > saved.furthest_known_offset());
        if has_new_end {
            saved.seen_end = end;
        }
        if has_new_end || saved.size != self.saved_size && saved.size > saved.furthest_offset() {
            self.save(journal);
        }
        Ok(Integrity::Intact)
    }

    /// Only zeros follow `offset`.
    pub fn note_text_end(&mut self, offset: u64, journal: &mut Journal) {
        self.preallocated_size = Some(self.stat.size);
        self.checkpoint.size = offset;
        if self.saved_size > offset {
            self.save(journal);
        }
    }

    /// This life goes missing, to wait for a copy. Returns the next life, which has the descriptor.
    pub fn end_by_truncation(&mut self, journal: &mut Journal) -> Option<Self> {
        let location = self.location;
        let content = self.content.take();
        self.was_truncated = true;
        self.absence.was_searched_for = false;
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
            is_matched: self.is_matched,
            was_deleted: self.was_deleted,
            writer: self.writer,
            ..Self::new(journal.new_id(), self.set.clone(), self.checkpoint.after_truncation(self.id))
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
        self.checkpoint.last_seen = copy.checkpoint.last_seen;
        self.checkpoint.is_damaged = copy.checkpoint.is_damaged;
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
        self.content = Some(Content::in_memory(tail));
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

    /// Moves a stream over some of the zeros at its position. Returns whether there may be text after them.
    pub fn skip_hole(&mut self, stream: usize, journal: &mut Journal) -> io::Result<bool> {
        let from = self.position(stream);
        let unit = self.unit_bytes() as u64;
        let content = self.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let Some(next) = content.skip_some_zeros(from.offset)? else {
            self.note_text_end(from.offset, journal);
            return Ok(false);
        };
        let next = next - (next - from.offset) % unit;
        if next == from.offset {
            return Ok(false);
        }
        let ReadPosition { offset, checksum, .. } = self.checkpoint.fingerprint.position_at(content, next)?;
        content.forget_samples();
        self.seek(stream, ReadPosition { offset, checksum, ..from });
        Ok(true)
    }

    /// Saves a file that has ended, whose positions may have moved without a range.
    pub fn save_if_finished(&mut self, journal: &mut Journal) {
        if self.location != Location::Live && self.streams.are_caught_up() {
            self.checkpoint.is_complete = self.content().is_some_and(Content::is_archive);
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
