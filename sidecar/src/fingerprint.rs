//! What tells one life of a file from another. A path does not, and neither does an inode alone: inodes are
//! reused, and a truncated file keeps its own.

use encoding_rs::Encoding;
use millrace_event::batch::StreamKey;
use serde::{Deserialize, Serialize};
use std::{fs::Metadata, io, os::unix::fs::MetadataExt, time::SystemTime};
use xxhash_rust::xxh3::xxh3_64;

use crate::{content::Content, frame::ReadPosition};

const HEAD_BYTES: usize = 1024;
/// How many bytes before a read position its checksum covers.
pub const CHECKSUM_BYTES: usize = 256;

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

/// The length and the hash of some bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Digest(usize, u64);

impl Digest {
    fn of(bytes: &[u8]) -> Self {
        Self(bytes.len(), xxh3_64(bytes))
    }

    fn length(self) -> usize {
        self.0
    }

    fn hash(self) -> u64 {
        self.1
    }

    fn is_prefix_of(self, bytes: &[u8]) -> bool {
        bytes.get(..self.length()).map(Self::of) == Some(self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fingerprint {
    /// The file that holds the bytes now.
    pub file: FileId,
    /// Where the text begins, after any hole or byte order mark.
    #[serde(rename = "origin")]
    pub text_start: u64,
    /// The encoding that a byte order mark gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<String>,
    /// The first bytes of the text. It grows with the file, up to a limit.
    head: Digest,
    first_line: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeadChange {
    Same,
    Grown,
    Replaced,
}

/// How much of a head another file must have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeadMatch {
    Whole,
    /// In a file that is shorter than the head, the same first line is enough.
    AllowShorter,
}

/// The checksum for an offset, from the bytes before it. There is none at the start of the text.
pub fn checksum(before: &[u8]) -> u64 {
    if before.is_empty() { 0 } else { xxh3_64(&before[before.len().saturating_sub(CHECKSUM_BYTES)..]) }
}

/// Zeros at the end are not written yet.
fn without_trailing_zeros(bytes: &[u8]) -> &[u8] {
    let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    &bytes[..length]
}

impl Fingerprint {
    /// Of a file of which nothing has been seen.
    pub fn empty(file: FileId) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.head.length() == 0
    }

    pub fn has_whole_head(&self) -> bool {
        self.head.length() == HEAD_BYTES
    }

    pub fn head_end(&self) -> u64 {
        self.text_start + self.head.length() as u64
    }

    /// `None` while more may be added to the first line.
    pub fn first_line_hash(&self) -> Option<u64> {
        let is_whole = self.first_line.length() < self.head.length() || self.has_whole_head();
        is_whole.then_some(self.first_line.hash())
    }

    pub fn bom_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label(self.encoding.as_ref()?.as_bytes())
    }

    pub fn first_position(&self) -> ReadPosition {
        ReadPosition { offset: self.text_start, ..ReadPosition::default() }
    }

    /// How many bytes before `offset` its checksum covers.
    pub fn checksum_length(&self, offset: u64) -> usize {
        offset.saturating_sub(self.text_start).min(CHECKSUM_BYTES as u64) as usize
    }

    pub fn position_at(&self, content: &mut Content, offset: u64) -> io::Result<ReadPosition> {
        let length = self.checksum_length(offset);
        let before = content.bytes_at(offset - length as u64, length)?;
        Ok(ReadPosition { offset, checksum: checksum(&before), ..ReadPosition::default() })
    }

    /// Whether `content` has the bytes before `position` that its checksum was made from.
    pub fn has_position(&self, content: &mut Content, position: &ReadPosition) -> io::Result<bool> {
        Ok(self.position_at(content, position.offset)?.checksum == position.checksum)
    }

    /// The position after the last line end before `end`, if there is one within `reach` bytes.
    pub fn line_start_before(&self, content: &mut Content, end: u64, reach: u64) -> io::Result<Option<ReadPosition>> {
        let start = end.saturating_sub(reach).max(self.text_start);
        let bytes = content.bytes_at(start, end.saturating_sub(start) as usize)?;
        let Some(at) = memchr::memrchr(b'\n', &bytes) else { return Ok(None) };
        let is_utf16le =
            (start + at as u64).is_multiple_of(2) && bytes.get(at + 1) == Some(&0) && bytes[..at].ends_with(&[0]);
        self.position_at(content, start + (at + 1 + usize::from(is_utf16le)) as u64).map(Some)
    }

    /// A position near the end of the first `size` bytes. It is after a whole line, which no writer goes back to.
    pub fn seen_end(&self, content: &mut Content, size: u64) -> io::Result<Option<ReadPosition>> {
        self.line_start_before(content, size, HEAD_BYTES as u64)
    }

    /// Checks that `content` still begins as it did, and takes in more of the head if there is more.
    pub fn update(&mut self, content: &mut Content) -> io::Result<HeadChange> {
        if self.is_empty() && !self.find_text_start(content)? {
            return Ok(HeadChange::Same);
        }
        let mut buffer = [0; HEAD_BYTES];
        let length = content.read_at(self.text_start, &mut buffer)?;
        let bytes = without_trailing_zeros(&buffer[..length]);
        if !self.is_empty() && !self.head.is_prefix_of(bytes) {
            return Ok(HeadChange::Replaced);
        }
        if bytes.len() == self.head.length() {
            return Ok(HeadChange::Same);
        }
        let line_end = memchr::memchr(b'\n', bytes).unwrap_or(bytes.len());
        self.head = Digest::of(bytes);
        self.first_line = Digest::of(&bytes[..line_end]);
        Ok(HeadChange::Grown)
    }

    /// Returns `false` while there is too little to tell.
    fn find_text_start(&mut self, content: &mut Content) -> io::Result<bool> {
        let start = content.bytes_at(0, 4)?;
        if matches!(start[..], [] | [0xef] | [0xef, 0xbb] | [0xff] | [0xfe]) {
            return Ok(false);
        }
        let bom = Encoding::for_bom(&start);
        self.encoding = bom.map(|(encoding, _)| encoding.name().into());
        self.text_start = match bom {
            Some((_, length)) => length as u64,
            // Big-endian UTF-16 begins with one zero, so an even number are skipped.
            None if start.starts_with(&[0, 0]) => match content.skip_zeros(0)? {
                Some(first) => first - first % 2,
                None => return Ok(false),
            },
            None => 0,
        };
        Ok(true)
    }

    /// Whether `content` has the same head.
    pub fn matches(&self, content: &mut Content, required: HeadMatch) -> io::Result<bool> {
        if self.is_empty() {
            return Ok(false);
        }
        let bytes = content.bytes_at(self.text_start, self.head.length())?;
        if required == HeadMatch::AllowShorter && bytes.len() < self.head.length() {
            return Ok(self.first_line.is_prefix_of(&bytes));
        }
        Ok(self.head.is_prefix_of(&bytes))
    }

    /// Made only of what another reader of the same file would also find. Ids depend on it never changing.
    pub fn key(&self, scope: &[u8]) -> StreamKey {
        let numbers = [self.file.inode, self.file.birth.unwrap_or(0), self.text_start, self.first_line.hash()];
        StreamKey::of(&[scope, &numbers.map(u64::to_le_bytes).concat()])
    }
}
