//! Whether a file still holds what was read from it.

use std::io;

use super::{Absence, TailedFile};
use crate::{
    content,
    files::{
        discovery,
        rotation::known::{self, Integrity},
    },
    fingerprint::{Fingerprint, HeadChange},
    journal::Journal,
};

impl TailedFile {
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
}
