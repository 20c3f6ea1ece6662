//! Where a file's bytes are, through renames, deletion, truncation and copies.

use std::{os::unix::fs::MetadataExt, path::PathBuf, time::Instant};

use super::TailedFile;
use crate::{
    content::Content,
    files::{
        discovery,
        rotation::{
            FileStat, FoundFile, Location, Role, Writer,
            known::{self, Descriptor, Listed, Unlisted},
            names,
        },
    },
    journal::{Journal, LastSeen},
};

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

    pub(super) fn place(&mut self, found: &FoundFile, location: Location) {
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
        self.has_skipped_rotation |= self.was_deleted && before == Location::Live;
        self.save_last_seen(journal);
        let stat = metadata.as_ref().map_or(self.stat, discovery::stat);
        if self.location == before && self.stat == stat {
            return Difference::None;
        }
        self.stat = stat;
        self.changed_at = Instant::now();
        Difference::Moved
    }

    /// For a file that is polled. `None` if it is not open.
    pub fn has_changed(&mut self, now: Instant) -> Option<bool> {
        let stat = discovery::stat(&self.plain_file()?.metadata().ok()?);
        if std::mem::replace(&mut self.stat, stat) == stat {
            return Some(false);
        }
        if self.set.is_container_logs() {
            self.checkpoint.size = self.checkpoint.size.max(stat.size);
        }
        if self.writer == Writer::Closed {
            self.writer = Writer::Unknown;
        }
        self.changed_at = now - self.quiet_for();
        Some(true)
    }

    pub fn note_writer(&mut self, writer: Writer, now: Instant) {
        self.writer = writer;
        self.changed_at = now;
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
        self.envelopes = Default::default();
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
}
