//! One request's additions to a writer's files, as one object: a line of JSON, and then the blocks back to back.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::rolling::staging::Target;

const VERSION: u32 = 1;

/// A file that is unfinished once its segment is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub target: Target,
    pub length: u64,
    /// How much of that is in this segment.
    pub added: u64,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    files: BTreeMap<u64, Listed>,
}

#[derive(Clone)]
pub struct Segment {
    /// By number, which is also the order of their blocks.
    pub files: BTreeMap<u64, Listed>,
    pub bytes: Bytes,
    header_length: usize,
}

impl Segment {
    /// `blocks` are for the files that have something added, in their order.
    pub fn new(files: BTreeMap<u64, Listed>, blocks: &[Bytes]) -> Self {
        let header = Header { version: VERSION, files };
        let mut bytes = serde_json::to_vec(&header).expect("plain data");
        bytes.push(b'\n');
        let header_length = bytes.len();
        bytes.reserve_exact(blocks.iter().map(Bytes::len).sum());
        blocks.iter().for_each(|block| bytes.extend_from_slice(block));
        Self { files: header.files, bytes: bytes.into(), header_length }
    }

    /// `None` if it is damaged, or from a newer release.
    pub fn read(bytes: Bytes) -> Option<Self> {
        let header_length = memchr::memchr(b'\n', &bytes)? + 1;
        let Header { version, files } = serde_json::from_slice(&bytes[..header_length]).ok()?;
        let mut added = files.values().map(|file| Some(file.added).filter(|&added| added <= file.length));
        let length = added.try_fold(header_length as u64, |sum, added| sum.checked_add(added?))?;
        (version == VERSION && length == bytes.len() as u64).then_some(Self { files, bytes, header_length })
    }

    /// Each with its file's number.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, &Listed, Bytes)> {
        let mut rest = self.bytes.slice(self.header_length..);
        let added = self.files.iter().filter(|(_, file)| file.added > 0);
        added.map(move |(&number, file)| (number, file, rest.split_to(file.added as usize)))
    }
}
