//! The memory that a read passes through. All files share it, so reading allocates nothing for an event.

use millrace_common::lock;
use millrace_event::batch::{BatchBuilder, BatchGroup, StreamKey};
use std::io;

use super::file::TailedFile;
use crate::{
    content::Slice,
    fingerprint::{CHECKSUM_BYTES, checksum},
    frame::{Flush, Framed, Framer, ReadPosition, Window},
};

const MAX_SAVED_TAIL_BYTES: usize = 64 << 10;
/// No text has this many in a row, in any encoding.
const ZEROS: &[u8] = &[0; 4];

#[derive(Default)]
pub struct Buffers {
    /// The bytes that a position's checksum covers, and then the chunk.
    bytes: Vec<u8>,
    framer: Framer,
    batch: BatchBuilder,
}

/// Where to read.
pub struct ReadRequest {
    pub stream: usize,
    pub from: ReadPosition,
    pub length: usize,
    /// For lines that have no time of their own.
    pub time: i64,
    /// The file's size, if it is known to have had that just now.
    pub size: Option<u64>,
}

/// Bytes that are in the [`Buffers`].
pub struct Chunk {
    pub stream: usize,
    pub from: ReadPosition,
    pub time: i64,
    /// It reaches the end of what has been written.
    pub is_at_end: bool,
    /// Only zeros follow its text, up to the end of the file.
    pub ends_in_room: bool,
    start: usize,
    end: usize,
}

impl Chunk {
    pub fn length(&self) -> usize {
        self.end - self.start
    }
}

impl Buffers {
    /// `None` if the bytes before the position are not the ones that were there.
    pub fn load(&mut self, file: &mut TailedFile, request: ReadRequest) -> io::Result<Option<Chunk>> {
        let ReadRequest { stream, from, length, time, size } = request;
        let fingerprint = &file.checkpoint().fingerprint;
        let start = fingerprint.checksum_length(from.offset);
        if self.bytes.len() < start + length {
            self.bytes = vec![0; CHECKSUM_BYTES + length];
        }
        let content = file.content_mut()?;
        let offset = from.offset - start as u64;
        let end = content.read_to_size(offset, &mut self.bytes[..start + length], size.unwrap_or(u64::MAX))?;
        if end < start || checksum(&self.bytes[..start]) != from.checksum {
            return Ok(None);
        }
        let is_short = end < start + length;
        let ends_in_zeros = self.bytes[start..end].ends_with(ZEROS);
        let ends_in_room = ends_in_zeros && (is_short || content.is_preallocated_from(offset + end as u64 - 1)?);
        Ok(Some(Chunk { stream, from, time, is_at_end: is_short || ends_in_room, ends_in_room, start, end }))
    }

    /// The same bytes for another stream, from its own position. `None` if that is not among them.
    pub fn for_stream(&self, chunk: &Chunk, stream: usize, from: ReadPosition) -> Option<Chunk> {
        let ahead = from.offset.checked_sub(chunk.from.offset).filter(|&ahead| ahead <= chunk.length() as u64)?;
        let start = chunk.start + ahead as usize;
        (checksum(&self.bytes[..start]) == from.checksum).then_some(Chunk { stream, from, start, ..*chunk })
    }

    /// Whether a chunk begins with zeros that more text follows.
    pub fn begins_with_hole(&self, chunk: &Chunk) -> bool {
        let bytes = self.bytes(chunk);
        bytes.starts_with(ZEROS) && (!chunk.is_at_end || bytes.iter().any(|&byte| byte != 0))
    }

    /// Leaves out the zeros at a chunk's end, but for one that may be half of a UTF-16 character.
    pub fn trim_zeros(&self, file: &TailedFile, chunk: &mut Chunk) {
        let bytes = self.bytes(chunk);
        if bytes.ends_with(ZEROS) {
            let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            chunk.end = chunk.start + length.next_multiple_of(file.unit_bytes()).min(bytes.len());
        }
    }

    pub fn bytes(&self, chunk: &Chunk) -> &[u8] {
        &self.bytes[chunk.start..chunk.end]
    }

    /// Shortens a chunk to its whole lines, if it has any.
    pub fn trim_to_last_line(&self, chunk: &mut Chunk) {
        if let Some(at) = memchr::memrchr(b'\n', self.bytes(chunk)) {
            chunk.end = chunk.start + at + 1;
        }
    }

    /// The position after a chunk's first `length` bytes.
    pub fn position_after(&self, chunk: &Chunk, length: usize) -> ReadPosition {
        ReadPosition {
            offset: chunk.from.offset + length as u64,
            checksum: checksum(&self.bytes[..chunk.start + length]),
            ..ReadPosition::default()
        }
    }

    /// A copy of what follows a chunk's first `consumed` bytes, from which that can be loaded again.
    pub fn copy_tail(&self, chunk: &Chunk, consumed: usize) -> Option<Slice> {
        let start = (chunk.start + consumed).saturating_sub(CHECKSUM_BYTES);
        if chunk.end - start > MAX_SAVED_TAIL_BYTES {
            return None;
        }
        let offset = chunk.from.offset - chunk.start as u64 + start as u64;
        Some(Slice { offset, bytes: self.bytes[start..chunk.end].to_vec() })
    }

    /// Replaces the batch with the chunk's events.
    pub fn frame(&mut self, file: &TailedFile, chunk: &Chunk, flush: Flush) -> Framed {
        self.batch.clear();
        let window = window(&self.bytes, file, chunk, flush);
        self.framer.frame(&window, &mut lock(&file.set().multiline), &mut self.batch)
    }

    /// The text of a chunk that holds only an unfinished line.
    pub fn unfinished_text(&mut self, file: &TailedFile, chunk: &Chunk) -> Vec<u8> {
        self.framer.text(&window(&self.bytes, file, chunk, Flush::Everything))
    }

    pub fn has_events(&self) -> bool {
        self.batch.events() > 0
    }

    /// Compresses the batch. `None` if it is empty.
    pub fn finish(&mut self, envelope: &[u8], key: StreamKey) -> Option<BatchGroup> {
        BatchGroup::of(&mut self.batch, envelope, key)
    }
}

fn window<'a>(bytes: &'a [u8], file: &TailedFile, chunk: &'a Chunk, flush: Flush) -> Window<'a> {
    let format = file.set().format(&file.checkpoint().fingerprint, chunk.stream);
    let version_1_end = file.checkpoint().version_1_end.unwrap_or(0);
    Window { bytes: &bytes[chunk.start..chunk.end], from: &chunk.from, format, flush, time: chunk.time, version_1_end }
}
