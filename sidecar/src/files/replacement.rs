//! A file that takes another's name may be a copy of it: an editor has saved it, or `cp` has written over it.
//!
//! What the two share is not sent again, if its lines have times. In doubt it is.

use std::{
    io,
    time::{Duration, Instant},
};

use super::{
    copies,
    rotation::{
        ReadMode,
        known::Integrity,
        times::{self, Evidence},
    },
    table::FileTable,
};
use crate::{
    content::Content,
    fingerprint::HeadMatch,
    journal::{FileCheckpoint, Journal},
};

/// A copy that has not grown for this long is finished.
const COPY_PAUSE: Duration = Duration::from_secs(2);
/// How far back from the end of what is shared a line end and times are looked for.
const LAST_LINES_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// It is read from where its position is now.
    Read,
    /// It is a copy so far, and may still be being made.
    WaitUntil(Instant),
    /// It is empty, has ended, or has become the file that it replaces.
    NothingToRead,
}

/// Decides about the file `id` as far as is possible yet.
pub fn resolve(table: &mut FileTable, id: u64, mode: ReadMode, journal: &mut Journal) -> io::Result<Verdict> {
    let Some(earlier) = table.require(id)?.undecided_predecessor() else { return Ok(Verdict::Read) };
    if table.verify(id, journal)? == Integrity::Truncated {
        return Ok(Verdict::NothingToRead);
    }
    let file = table.require(id)?;
    let deadline = file.status().changed_at + COPY_PAUSE;
    let may_grow = mode != ReadMode::Finishing && Instant::now() < deadline;
    let wait = if may_grow { Verdict::WaitUntil(deadline) } else { Verdict::Read };
    let is_empty = file.checkpoint().fingerprint.is_empty();
    let verdict = match file.content_mut()?.duplicate()? {
        _ if is_empty => Verdict::NothingToRead,
        Some(content) => Comparison { table, journal, id, earlier, content, wait }.run()?,
        None => Verdict::Read,
    };
    if verdict == Verdict::Read {
        table.require(id)?.forget_predecessor();
    } else if may_grow && let Some(earlier) = table.get_mut(earlier).filter(|file| file.saved_tail.is_none()) {
        earlier.keep_waiting();
    }
    Ok(verdict)
}

struct Comparison<'a> {
    table: &'a mut FileTable,
    journal: &'a mut Journal,
    id: u64,
    earlier: u64,
    /// That of the file `id`.
    content: Content,
    /// The verdict on a copy that is shorter than its original.
    wait: Verdict,
}

impl Comparison<'_> {
    fn run(mut self) -> io::Result<Verdict> {
        let Some(earlier) = self.table.get(self.earlier) else { return Ok(Verdict::Read) };
        let saved = earlier.checkpoint().clone();
        if !saved.fingerprint.matches(&mut self.content, HeadMatch::AllowShorter)? {
            Ok(Verdict::Read)
        } else if earlier.location().is_missing() {
            self.continue_missing_file(&saved)
        } else {
            self.skip_shared_lines(&saved)
        }
    }

    /// Only checksums are left of the earlier file. If this one has them all, that goes on in it.
    fn continue_missing_file(mut self, saved: &FileCheckpoint) -> io::Result<Verdict> {
        let length = self.content.length()?;
        let known = saved.furthest_known_offset();
        if !self.are_lines_timed(known.min(length))? {
            return Ok(Verdict::Read);
        }
        if length < known {
            return Ok(self.wait);
        }
        if copies::verified_offset(saved, &mut self.content, length)?.is_none() {
            return Ok(Verdict::Read);
        }
        copies::continue_in(self.table, self.earlier, self.id, self.journal);
        Ok(Verdict::NothingToRead)
    }

    /// The earlier file is still read, as its writer may have it open. This one starts where the two part.
    fn skip_shared_lines(mut self, saved: &FileCheckpoint) -> io::Result<Verdict> {
        let original = self.table.open(self.earlier).and_then(|file| file.content_mut()?.duplicate());
        let Ok(Some(mut original)) = original else { return Ok(Verdict::Read) };
        let length = self.content.length()?;
        let original_length = original.length()?;
        let fingerprint = &saved.fingerprint;
        let end = fingerprint.line_start_before(&mut self.content, length.min(original_length), LAST_LINES_BYTES)?;
        let Some(end) = end else { return Ok(Verdict::Read) };
        if !fingerprint.has_position(&mut original, &end)? || !self.are_lines_timed(end.offset)? {
            return Ok(Verdict::Read);
        }
        let file = self.table.require(self.id)?;
        if file.position(0) != end {
            file.seek(0, end);
            file.save(self.journal);
        }
        Ok(if length < original_length { self.wait } else { Verdict::Read })
    }

    fn are_lines_timed(&mut self, end: u64) -> io::Result<bool> {
        let start = end.saturating_sub(LAST_LINES_BYTES);
        let evidence = times::evidence_of_copy(&self.content.bytes_at(start, (end - start) as usize)?);
        Ok(evidence == Evidence::Strong || evidence == Evidence::Weak && self.content.length()? > end)
    }
}
