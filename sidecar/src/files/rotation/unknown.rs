//! What a file is that the tailer has not seen before, and where reading it starts.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use super::{FileStatus, FoundFile, Location, ReadMode, Role, names, times};
use crate::fingerprint::HeadMatch;

/// An archive that is still incomplete after this long is not being written any more.
const COMPRESSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether an archive that looks unfinished is worth waiting for.
pub fn may_still_be_compressing(found: &FoundFile, mode: ReadMode, now: SystemTime) -> bool {
    let modified = Duration::from_secs(found.stat.modified.0.max(0) as u64);
    let born = Duration::from_nanos(found.id.birth.unwrap_or(0));
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let age = now.checked_sub(modified.max(born));
    mode != ReadMode::Finishing && age.is_some_and(|age| age < COMPRESSION_TIMEOUT)
}

/// Whether `found` could hold the bytes of `original`, going by names and ages.
pub fn could_be_copy_of(found: &FoundFile, original: &FileStatus) -> bool {
    if names::is_archive(&found.path) {
        return true;
    }
    let live = Path::new(original.name);
    let is_named_after = || {
        names::is_derived_from(&names::file_name(&found.path), &names::file_name(live))
            || found.role.live_path() == Some(live)
    };
    match original.location {
        // A copy is made after its original was. A file that was renamed is older than the one after it.
        Location::Live => found.id.birth >= original.birth && is_named_after(),
        Location::Missing { .. } | Location::Deleted => is_named_after(),
        Location::Rotated | Location::Moved => false,
    }
}

/// A copy of a file that was still being written can lack its last lines.
pub fn head_match(original: &FileStatus) -> HeadMatch {
    if original.was_truncated || original.location == Location::Live {
        HeadMatch::AllowShorter
    } else {
        HeadMatch::Whole
    }
}

/// How to confirm that a file with the same head as a known one is a copy of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    /// It is a file of its own, however alike the two are.
    NotACopy,
    /// Compare its last bytes with the original's at the same offset.
    LastBytes,
    /// The original cannot be read, so compare the checksums at its read positions.
    Checksums,
}

/// `head` is the first bytes of the file at `path`.
pub fn comparison(path: &Path, head: &[u8], original: &FileStatus) -> Comparison {
    let is_replacement = Path::new(original.name) == path;
    if is_replacement && (original.was_truncated || !times::has_time(head)) {
        Comparison::NotACopy
    } else if is_replacement || original.location.is_missing() {
        Comparison::Checksums
    } else {
        Comparison::LastBytes
    }
}

/// What an unknown file has turned out to be, with the path that its events will name.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    New(String),
    /// An earlier life of a live path, rotated before it was seen.
    Rotation(String),
    /// A copy or an archive of a known file.
    Copy(String),
    Unrelated,
}

/// `original` is the known file whose bytes it was found to repeat.
pub fn classify(found: &FoundFile, original: Option<&FileStatus>) -> Kind {
    match (original, &found.role) {
        (Some(original), _) => Kind::Copy(original.name.into()),
        (None, Role::Matched) => Kind::New(found.path.to_string_lossy().into()),
        (None, Role::RotationOf(live) | Role::ArchivedFrom(live)) => Kind::Rotation(live.to_string_lossy().into()),
        (None, Role::Other) => Kind::Unrelated,
    }
}

/// The circumstances in which a file was found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// Its source has never listed its files before.
    pub is_first_scan: bool,
    pub was_checkpoint_lost: bool,
    /// The source has `start: end`.
    pub starts_at_end: bool,
    /// Its folder holds only what this pod wrote, so no rotation there is older than the collector.
    pub is_in_pods_own_folder: bool,
    /// See [`predates_known_rotations`].
    pub predates_known_rotations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartAt {
    Beginning,
    End,
}

pub fn start_at(role: &Role, arrival: &Arrival) -> StartAt {
    let is_old = match role {
        // Repeating lines is better than losing them.
        _ if arrival.was_checkpoint_lost => false,
        Role::Matched => arrival.is_first_scan && arrival.starts_at_end,
        Role::RotationOf(_) | Role::ArchivedFrom(_) | Role::Other => {
            let skips_rotations = arrival.starts_at_end || !arrival.is_in_pods_own_folder;
            arrival.is_first_scan && skips_rotations || arrival.predates_known_rotations
        }
    };
    if is_old { StartAt::End } else { StartAt::Beginning }
}

/// Names like `app-1.log`, and files in an archive folder, count as rotations only once a live file has been seen
/// to become one. Those that are older than that file were there all along.
pub fn predates_known_rotations<'a>(found: &FoundFile, known: impl Iterator<Item = FileStatus<'a>>) -> bool {
    let live = match &found.role {
        Role::RotationOf(live) if names::is_infix_rotation(&found.path, live) => live,
        Role::ArchivedFrom(live) => return predates_archived(found, live, known),
        _ => return false,
    };
    let rotations = known.filter(|file| !file.was_skipped && names::is_infix_rotation(file.path, live));
    let oldest = rotations.map(|file| file.stat.modified).min();
    oldest.is_some_and(|oldest| found.stat.modified < oldest)
}

fn predates_archived<'a>(found: &FoundFile, live: &Path, known: impl Iterator<Item = FileStatus<'a>>) -> bool {
    let archived = known.filter(|file| Path::new(file.name) == live && file.path.parent() == found.path.parent());
    let (skipped, read): (Vec<_>, Vec<_>) = archived.partition(|file| file.was_skipped);
    let modified = |file: &FileStatus| file.stat.modified;
    let first = read.iter().map(modified).min().or(skipped.iter().map(modified).max());
    first.is_some_and(|first| found.stat.modified < first)
}
