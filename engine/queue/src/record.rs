//! A record is a header of little-endian numbers, then a batch group.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | `MRQ` and the format's version |
//! | 4 | CRC-32 of the record's byte position and of all that follows this field |
//! | 4 | The batch group's length |
//! | 8 | The events before this record |
//! | 8 | When it was stored, in nanoseconds since 1970 |
//! | 8, 8 | The sender and the batch group's digest, or zeros |
//!
//! With the position in the checksum, a log line that looks like a record is never taken for one.

use bytes::{Buf, BufMut};
use millrace_event::{batch::BatchGroup, limits};
use std::io::{self, Read};

use super::{DedupKey, Position};

pub(super) const MAGIC: &[u8; 4] = b"MRQ1";
pub(super) const HEADER_BYTES: usize = 44;

#[derive(Clone, Debug)]
pub struct Record {
    pub start: Position,
    pub stored_at: i64,
    pub dedup_key: Option<DedupKey>,
    pub group: BatchGroup,
}

fn checksum(byte: u64, header: &[u8], group: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in [&byte.to_le_bytes(), &header[8..], group] {
        hasher.update(part);
    }
    hasher.finalize()
}

impl Record {
    pub fn end(&self) -> Position {
        let byte = self.start.byte + (HEADER_BYTES + self.group.bytes().len()) as u64;
        Position { byte, event: self.start.event + self.group.events() as u64 }
    }

    /// Roughly the bytes that a sink will make of it.
    pub fn estimated_size(&self) -> usize {
        self.group.raw_length() + 256 * self.group.events()
    }

    pub(super) fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let mut fields = &mut header[8..];
        fields.put_u32_le(self.group.bytes().len() as u32);
        fields.put_u64_le(self.start.event);
        fields.put_i64_le(self.stored_at);
        fields.put_u64_le(self.dedup_key.map_or(0, |dedup_key| dedup_key.sender));
        fields.put_u64_le(self.dedup_key.map_or(0, |dedup_key| dedup_key.digest));
        let checksum = checksum(self.start.byte, &header, self.group.bytes());
        header[..4].copy_from_slice(MAGIC);
        header[4..8].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    /// The record at `byte`, or `None` if what is there is not a whole one.
    pub(super) fn read(from: &mut impl Read, byte: u64) -> io::Result<Option<Self>> {
        let mut fill = |buffer: &mut [u8]| match from.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            result => result.map(|()| true),
        };
        let mut header = [0; HEADER_BYTES];
        if !fill(&mut header)? || !header.starts_with(MAGIC) {
            return Ok(None);
        }
        let mut fields = &header[4..];
        let expected = fields.get_u32_le();
        let length = fields.get_u32_le() as usize;
        if length > 2 * limits::RECORD_BYTES {
            return Ok(None);
        }
        let mut group = vec![0; length];
        if !fill(&mut group)? || checksum(byte, &header, &group) != expected {
            return Ok(None);
        }
        let event = fields.get_u64_le();
        let stored_at = fields.get_i64_le();
        let dedup_key =
            Some(DedupKey { sender: fields.get_u64_le(), digest: fields.get_u64_le() }).filter(|it| it.sender != 0);
        Ok(BatchGroup::decode(group.into()).ok().map(|group| Self {
            start: Position { byte, event },
            stored_at,
            dedup_key,
            group,
        }))
    }
}
