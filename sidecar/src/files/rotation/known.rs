//! What has happened to a file that is being tailed.

use std::path::{Path, PathBuf};

use super::{FileStatus, FoundFile, Location, Role, names};
use crate::fingerprint::HeadChange;

/// What a listing says about a file that is in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listed {
    Live,
    /// It is live under another name, which its events carry from now on.
    Renamed,
    Rotated,
}

pub fn when_listed(file: &FileStatus, found: &FoundFile) -> Listed {
    if found.role != Role::Matched {
        return Listed::Rotated;
    }
    if found.path.to_string_lossy() == file.name {
        return Listed::Live;
    }
    let is_rotation = names::is_derived_from(&names::file_name(&found.path), &names::file_name(Path::new(file.name)));
    // A pending range must give the same batch again, and the name is part of that.
    if is_rotation || file.is_copy || file.has_pending_ranges { Listed::Rotated } else { Listed::Renamed }
}

/// What the tailer's own descriptor says about a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Descriptor {
    Closed,
    /// The file still has a name somewhere.
    Linked,
    Unlinked,
    /// The bytes are in memory, or the descriptor cannot be examined.
    Unknown,
}

/// What has become of a file that is not in the listing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlisted {
    Unchanged,
    Moved,
    Deleted,
    /// It counts as missing from now, also if it was missing before.
    Missing,
}

/// `unreadable` is what the listing could not look at or into.
pub fn when_unlisted(file: &FileStatus, descriptor: Descriptor, unreadable: &[PathBuf]) -> Unlisted {
    match descriptor {
        Descriptor::Linked => Unlisted::Moved,
        Descriptor::Unlinked => Unlisted::Deleted,
        Descriptor::Unknown => Unlisted::Unchanged,
        Descriptor::Closed if file.location.is_missing() && !may_be_hidden(file, unreadable) => Unlisted::Unchanged,
        Descriptor::Closed => Unlisted::Missing,
    }
}

/// Such a file is not given up for as long as its folder cannot be read.
fn may_be_hidden(file: &FileStatus, unreadable: &[PathBuf]) -> bool {
    let hides = |above: &PathBuf| Path::new(file.name).starts_with(above) || file.path.starts_with(above);
    !file.was_deleted && !file.was_truncated && unreadable.iter().any(hides)
}

/// Whether a file still holds the bytes that were read from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Integrity {
    Intact,
    /// It was truncated or written over.
    Truncated,
}

/// `read_to` is the furthest offset that has been read.
pub fn integrity(head: HeadChange, size: u64, read_to: u64) -> Integrity {
    if head == HeadChange::Replaced || size < read_to { Integrity::Truncated } else { Integrity::Intact }
}

/// Also true of a rotation that the globs match.
pub fn looks_rotated(file: &FileStatus) -> bool {
    file.location != Location::Live || names::earlier_names(&names::file_name(file.path)).next().is_some()
}
