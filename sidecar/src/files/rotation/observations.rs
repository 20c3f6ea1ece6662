//! The plain facts that decisions are made from.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use crate::fingerprint::FileId;

/// Whether more is expected to be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadMode {
    Following,
    /// The process stops and will start again. A half-written line waits for that, if its file does.
    Pausing,
    /// Nothing more will be read later. A file's end is its last line's end.
    Finishing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    /// Under the name that its writer uses.
    Live,
    /// Under another name in a folder that is listed.
    Rotated,
    /// Open, and in no folder that is listed.
    Moved,
    /// Open, and gone once it is closed.
    Deleted,
    /// Neither open nor listed, though a copy may yet turn up.
    Missing { since: Instant },
}

impl Location {
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Missing { .. })
    }

    /// Whether it can be opened again by its path.
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Live | Self::Rotated)
    }

    /// Whether no folder has it any more, as far as is known.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Missing { .. } | Self::Deleted)
    }
}

/// Whether a writer has the file open, as far as inotify tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Unknown,
    Open,
    Closed,
}

/// What changes when a file is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileStat {
    pub size: u64,
    /// Seconds since 1970, and nanoseconds.
    pub modified: (i64, i64),
}

/// A file in a folder's listing.
#[derive(Clone, Debug)]
pub struct FoundFile {
    pub path: PathBuf,
    pub device: u64,
    pub id: FileId,
    pub stat: FileStat,
    pub role: Role,
}

/// What a listed file's name says about it.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// One of the source's globs matches it.
    Matched,
    /// It is named like a rotation of this matching path.
    RotationOf(PathBuf),
    /// The same, in another folder to which that path's files have been seen to move, as with logrotate's `olddir`.
    ArchivedFrom(PathBuf),
    /// It is of interest only if a known file's bytes have moved into it.
    Other,
}

impl Role {
    /// The path that a rotation once had.
    pub fn live_path(&self) -> Option<&Path> {
        match self {
            Self::RotationOf(live) | Self::ArchivedFrom(live) => Some(live),
            Self::Matched | Self::Other => None,
        }
    }
}

/// A tailed file at one moment.
#[derive(Clone, Copy, Debug)]
pub struct FileStatus<'a> {
    /// The path that its events name.
    pub name: &'a str,
    /// Where it was last found.
    pub path: &'a Path,
    pub birth: Option<u64>,
    pub stat: FileStat,
    pub location: Location,
    pub writer: Writer,
    pub changed_at: Instant,
    /// One of the source's globs matches `path`.
    pub is_matched: bool,
    pub is_copy: bool,
    /// The last read found nothing more.
    pub is_caught_up: bool,
    /// It has been read to the greatest size that it is known to have had.
    pub is_fully_read: bool,
    pub has_pending_ranges: bool,
    /// Its unfinished last line is kept in memory.
    pub has_saved_tail: bool,
    /// It was there before reading began, and no event has come from it.
    pub was_skipped: bool,
    pub was_truncated: bool,
    pub was_deleted: bool,
    pub is_source_removed: bool,
}
