//! What tells one life of a file from another. A path does not, and neither does an inode alone: inodes are
//! reused, and a truncated file keeps its own.

use encoding_rs::Encoding;
use millrace_event::batch::StreamKey;
use serde::{Deserialize, Serialize};
use std::{fs::Metadata, io, os::unix::fs::MetadataExt, time::SystemTime};
use xxhash_rust::xxh3::xxh3_64;

use super::content::Content;
use crate::frame::Mark;

const HEAD_BYTES: usize = 1024;
pub const ANCHOR_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// Nanoseconds since 1970, where the file system keeps that.
    pub birth: Option<u64>,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        let birth = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self { inode: metadata.ino(), birth: birth.map(|since| since.as_nanos() as u64) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    /// The file that holds the stream now.
    pub file: FileId,
    /// Where the text begins, after any hole or byte order mark.
    pub origin: u64,
    /// The encoding that a byte order mark gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// The length and hash of the first bytes from `origin`. It grows with the file, up to a limit.
    pub head: (usize, u64),
    /// The same for the first line.
    pub first_line: (usize, u64),
}

#[derive(Debug, PartialEq)]
pub enum Head {
    Same,
    Grown,
    Other,
}

fn print(bytes: &[u8]) -> (usize, u64) {
    (bytes.len(), xxh3_64(bytes))
}

/// Zeros at the end are not written yet.
fn written(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// The anchor for an offset, from the bytes before it. There is none at the origin.
pub fn anchor(before: &[u8]) -> u64 {
    if before.is_empty() { 0 } else { xxh3_64(&before[before.len().saturating_sub(ANCHOR_BYTES)..]) }
}

impl Identity {
    pub fn first_mark(&self) -> Mark {
        Mark { offset: self.origin, ..Mark::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.head.0 == 0
    }

    /// How many bytes before `offset` its anchor covers.
    pub fn anchor_length(&self, offset: u64) -> usize {
        offset.saturating_sub(self.origin).min(ANCHOR_BYTES as u64) as usize
    }

    pub fn mark_at(&self, content: &mut Content, offset: u64) -> io::Result<Mark> {
        let length = self.anchor_length(offset);
        Ok(Mark { offset, anchor: anchor(&content.bytes_at(offset - length as u64, length)?), ..Mark::default() })
    }

    /// Whether `content` still begins as this stream did. Takes in more of the head if there is more.
    pub fn follow(&mut self, content: &mut Content) -> io::Result<Head> {
        if self.is_empty() && !self.find_origin(content)? {
            return Ok(Head::Same);
        }
        let mut buffer = [0; HEAD_BYTES];
        let length = content.read_at(self.origin, &mut buffer)?;
        let bytes = written(&buffer[..length]);
        if !self.is_empty() && bytes.get(..self.head.0).map(print) != Some(self.head) {
            return Ok(Head::Other);
        }
        if bytes.len() == self.head.0 {
            return Ok(Head::Same);
        }
        self.head = print(bytes);
        self.first_line = print(&bytes[..memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())]);
        Ok(Head::Grown)
    }

    /// Returns `false` while there is too little to tell.
    fn find_origin(&mut self, content: &mut Content) -> io::Result<bool> {
        let start = content.bytes_at(0, 4)?;
        if matches!(start[..], [] | [0xef] | [0xef, 0xbb] | [0xff] | [0xfe]) {
            return Ok(false);
        }
        let marked = Encoding::for_bom(&start);
        self.encoding = marked.map(|(encoding, _)| encoding.name().into());
        self.origin = match marked {
            Some((_, length)) => length as u64,
            // Big-endian UTF-16 begins with one zero, so an even number are passed over.
            None if start.starts_with(&[0, 0]) => match content.skip_zeros(0)? {
                Some(first) => first - first % 2,
                None => return Ok(false),
            },
            None => 0,
        };
        Ok(true)
    }

    /// Whether `content` has the same head. With `may_be_shorter`, the same first line is enough for a short one.
    pub fn begins(&self, content: &mut Content, may_be_shorter: bool) -> io::Result<bool> {
        let bytes = content.bytes_at(self.origin, self.head.0)?;
        let is_short = may_be_shorter && bytes.len() < self.head.0;
        Ok(!self.is_empty()
            && (print(&bytes) == self.head
                || is_short && bytes.get(..self.first_line.0).map(print) == Some(self.first_line)))
    }

    /// Made only of what another reader of the same file would also find. Ids depend on it never changing.
    pub fn key(&self, scope: &[u8]) -> StreamKey {
        let numbers = [self.file.inode, self.file.birth.unwrap_or(0), self.origin, self.first_line.1];
        StreamKey::of(&[scope, &numbers.map(u64::to_le_bytes).concat()])
    }
}
