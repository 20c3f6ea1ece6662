//! A record is a header of little-endian numbers, then a parcel.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | `MRQ` and the format's version |
//! | 4 | CRC-32 of the record's byte position and of all that follows this field |
//! | 4 | The parcel's length |
//! | 8 | The events before this record |
//! | 8 | When it was stored, in nanoseconds since 1970 |
//! | 8, 8 | The sender and the parcel's digest, or zeros |
//!
//! With the position in the checksum, a log line that looks like a record is never taken for one.

use bytes::{Buf, BufMut};
use std::io::{self, Read};

use super::{Position, Sending};
use crate::{batch::Parcel, limits};

pub(super) const MAGIC: &[u8; 4] = b"MRQ1";
pub(super) const HEADER_BYTES: usize = 44;

#[derive(Clone, Debug)]
pub struct Record {
    pub start: Position,
    pub stored_at: i64,
    pub sending: Option<Sending>,
    pub parcel: Parcel,
}

fn checksum(byte: u64, header: &[u8], parcel: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in [&byte.to_le_bytes(), &header[8..], parcel] {
        hasher.update(part);
    }
    hasher.finalize()
}

impl Record {
    pub fn end(&self) -> Position {
        let byte = self.start.byte + (HEADER_BYTES + self.parcel.bytes().len()) as u64;
        Position { byte, event: self.start.event + self.parcel.events() as u64 }
    }

    /// Roughly the bytes that a sink will make of it.
    pub fn weight(&self) -> usize {
        self.parcel.raw_length() + 256 * self.parcel.events()
    }

    pub(super) fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let mut fields = &mut header[8..];
        fields.put_u32_le(self.parcel.bytes().len() as u32);
        fields.put_u64_le(self.start.event);
        fields.put_i64_le(self.stored_at);
        fields.put_u64_le(self.sending.map_or(0, |sending| sending.sender));
        fields.put_u64_le(self.sending.map_or(0, |sending| sending.digest));
        let checksum = checksum(self.start.byte, &header, self.parcel.bytes());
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
        let (expected, length) = (fields.get_u32_le(), fields.get_u32_le() as usize);
        if length > 2 * limits::RECORD_BYTES {
            return Ok(None);
        }
        let mut parcel = vec![0; length];
        if !fill(&mut parcel)? || checksum(byte, &header, &parcel) != expected {
            return Ok(None);
        }
        let (event, stored_at) = (fields.get_u64_le(), fields.get_i64_le());
        let sending =
            Some(Sending { sender: fields.get_u64_le(), digest: fields.get_u64_le() }).filter(|it| it.sender != 0);
        Ok(Parcel::decode(parcel.into()).ok().map(|parcel| Self {
            start: Position { byte, event },
            stored_at,
            sending,
            parcel,
        }))
    }
}
