//! The tailer's part of the checkpoint. The tailer owns it while the process runs.

use millrace_event::batch::StreamKey;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{fingerprint::Fingerprint, frame::ReadPosition};

const MAX_RETIRED_KEYS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TailerCheckpoint {
    /// The file sets that have had their first scan.
    #[serde(rename = "started")]
    pub scanned_sets: BTreeSet<String>,
    #[serde(rename = "streams")]
    pub files: BTreeMap<u64, FileCheckpoint>,
    #[serde(rename = "retired")]
    pub retired_keys: RetiredKeys,
    /// There was a checkpoint, and it could not be read.
    #[serde(skip)]
    pub was_lost: bool,
}

/// What must outlast the process of one life of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileCheckpoint {
    /// The name of its file set.
    #[serde(rename = "source")]
    pub set: String,
    /// The path that its events name.
    pub name: String,
    #[serde(rename = "identity")]
    pub fingerprint: Fingerprint,
    /// Part of its events' ids. It is given with the first event.
    pub key: Option<StreamKey>,
    /// Its key is random, because the file has begun the same way before.
    #[serde(rename = "isSalted")]
    pub has_random_key: bool,
    /// The most bytes that it is known to have had.
    pub size: u64,
    /// One for a plain file. A container's log has one for stdout and one for stderr.
    #[serde(rename = "marks")]
    pub positions: Vec<ReadPosition>,
    /// It is in an archive that needs no more reading.
    pub is_complete: bool,
    /// It holds the same bytes as this other file, and is read only if that one goes missing.
    pub copy_of: Option<u64>,
    #[serde(rename = "unsettled")]
    pub pending_ranges: u64,
    /// A place near `size`, if that is beyond what has been read. It tells apart unread files that begin alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_end: Option<ReadPosition>,
    /// The file that had its name before, until it is known whether this is a copy of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<u64>,
    #[serde(skip_serializing_if = "LastSeen::is_live")]
    pub last_seen: LastSeen,
    /// It is an archive that cannot be read to its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_damaged: bool,
    /// When it went out of sight, in seconds since 1970. Only its place is kept, in case it returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked_at: Option<u64>,
    /// How far a sidecar of release 0.1.0 may have sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_1_end: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LastSeen {
    /// Under the name that its writer uses.
    #[default]
    Live,
    Rotated,
    Deleted,
}

impl LastSeen {
    fn is_live(&self) -> bool {
        *self == Self::Live
    }
}

impl FileCheckpoint {
    /// The places at which its bytes are known by their checksums.
    pub fn known_positions(&self) -> impl Iterator<Item = &ReadPosition> {
        self.positions.iter().chain(self.unread_end())
    }

    pub fn unread_end(&self) -> Option<&ReadPosition> {
        self.seen_end.as_ref().filter(|end| end.offset > self.furthest_offset())
    }

    pub fn furthest_known_offset(&self) -> u64 {
        self.known_positions().map(|position| position.offset).max().unwrap_or(0)
    }

    pub fn least_offset(&self) -> u64 {
        self.positions.iter().map(|position| position.offset).min().unwrap_or(0)
    }

    pub fn furthest_offset(&self) -> u64 {
        self.positions.iter().map(|position| position.offset).max().unwrap_or(0)
    }

    /// That of the next life of the same file. This life has the id `id`.
    pub fn after_truncation(&self, id: u64) -> Self {
        Self {
            replaces: if self.fingerprint.is_empty() { self.replaces } else { Some(id) },
            set: self.set.clone(),
            name: self.name.clone(),
            fingerprint: Fingerprint::empty(self.fingerprint.file),
            has_random_key: self.has_random_key,
            positions: vec![ReadPosition::default(); self.positions.len()],
            ..Self::default()
        }
    }

    /// `end` is the position at the copy's end, if it is not compressed. Returns how many unread bytes it lacks.
    pub fn move_to_copy(&mut self, copy: Fingerprint, size: u64, end: Option<ReadPosition>) -> u64 {
        let lacking = self.size.saturating_sub(size.max(self.furthest_offset()));
        self.fingerprint.file = copy.file;
        self.size = size;
        self.seen_end.take_if(|end| end.offset > size);
        // Lines that came between the copy and the truncation were read in time, and are not in the copy.
        if let Some(end) = end {
            if size < self.fingerprint.head_end() {
                self.fingerprint = copy;
            }
            for position in self.positions.iter_mut().filter(|position| position.offset > size) {
                *position = end.clone();
            }
        }
        lacking
    }

    /// The running tailer and the replay of the journal share this method and the next two, so that they agree.
    pub fn open_range(&mut self, stream: usize, to: &ReadPosition) {
        let Some(position) = self.positions.get_mut(stream) else { return };
        *position = to.clone();
        self.size = self.size.max(to.offset);
        self.pending_ranges += 1;
    }

    pub fn close_range(&mut self) {
        self.pending_ranges = self.pending_ranges.saturating_sub(1);
    }

    /// Only `remaining` of its ranges are still known. If there were others, it is read again from the start.
    pub fn rewind(&mut self, remaining: u64) {
        if self.pending_ranges > remaining {
            self.positions.fill(self.fingerprint.first_position());
            self.is_complete = false;
        }
        self.pending_ranges = remaining;
    }
}

/// The keys of the latest files to have ended, which a new life of the same file must not get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetiredKeys(VecDeque<StreamKey>);

impl RetiredKeys {
    pub fn add(&mut self, key: StreamKey) {
        self.0.push_back(key);
        self.0.drain(..self.0.len().saturating_sub(MAX_RETIRED_KEYS));
    }

    pub fn into_keys(self) -> impl Iterator<Item = StreamKey> {
        self.0.into_iter()
    }

    pub fn contains(&self, key: StreamKey) -> bool {
        self.0.contains(&key)
    }
}

/// What becomes of a file's key when the file ends. It is stored as a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum KeyReuse {
    /// The file may come back, and then its lines keep their ids.
    Allowed,
    Retired,
}

impl From<bool> for KeyReuse {
    fn from(is_retired: bool) -> Self {
        if is_retired { Self::Retired } else { Self::Allowed }
    }
}

impl From<KeyReuse> for bool {
    fn from(reuse: KeyReuse) -> Self {
        reuse == KeyReuse::Retired
    }
}
