//! How far each of a file's streams has been read, and the ranges that are pending.

use millrace_event::batch::StreamKey;
use std::{
    io,
    time::{Duration, Instant},
};

use super::TailedFile;
use crate::{
    content::Content,
    files::{
        rotation::{FileStat, Location},
        streams::ReadState,
    },
    frame::ReadPosition,
    journal::{FileRange, Journal, Volume},
};

/// A file is busy if it gives this much within [`BULK_PERIOD`], or has it waiting.
const BULK_BYTES: u64 = 64 << 10;
const BULK_PERIOD: Duration = Duration::from_millis(500);

impl TailedFile {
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

    /// Its size when it was last looked at.
    pub fn seen_size(&self) -> u64 {
        self.stat.size
    }

    pub fn has_bulk_to_read(&self) -> bool {
        let (read, since) = self.recently_read;
        let polled = if self.preallocated_size.is_none() && self.plain_file().is_some() { self.stat.size } else { 0 };
        let unread = self.unread_bytes().max(polled.saturating_sub(self.checkpoint.least_offset()));
        unread >= BULK_BYTES || unread + read >= BULK_BYTES && since.elapsed() < BULK_PERIOD
    }

    /// Counts `bytes` that are about to be sent.
    pub fn note_read(&mut self, bytes: usize) -> Volume {
        let now = Instant::now();
        let (read, since) = &mut self.recently_read;
        if now - *since >= BULK_PERIOD {
            *read = 0;
            *since = now;
        }
        *read += bytes as u64;
        if *read >= BULK_BYTES { Volume::Bulk } else { Volume::Small }
    }

    /// Moves past `range`, and returns the id under which it is pending.
    pub fn open_range(&mut self, range: FileRange, events: u64, volume: Volume, journal: &mut Journal) -> u64 {
        self.checkpoint.open_range(range.stream, &range.to);
        journal.record_file_range(range, events, volume)
    }

    pub fn close_range(&mut self) {
        self.checkpoint.close_range();
    }

    /// See [`FileCheckpoint::rewind`].
    pub fn rewind(&mut self, remaining_ranges: u64) {
        self.checkpoint.rewind(remaining_ranges);
    }
}
