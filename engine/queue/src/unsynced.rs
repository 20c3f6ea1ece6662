//! Records that are written and not synced. A killed process loses none of them, but a machine that goes down may.

use millrace_common::disk::{self, DiskError, IoContext};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::Position;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Each record is delivered or synced within twice this, which is before an ending sidecar settles for *stored*.
const CHECK_EVERY: Duration = Duration::from_secs(2);

fn marker(folder: &Path) -> PathBuf {
    folder.join("unsynced")
}

pub(super) fn note_boot(folder: &Path) -> Result<(), DiskError> {
    disk::replace(&marker(folder), &fs::read(BOOT_ID).unwrap_or_default()).map(drop)
}

/// Whether the machine has gone down since syncs were deferred. In doubt, it has.
pub(super) fn may_have_lost_records(folder: &Path) -> bool {
    fs::read(marker(folder)).is_ok_and(|then| fs::read(BOOT_ID).ok() != Some(then))
}

/// Once the queue has another id.
pub(super) fn forget_boot(folder: &Path) -> Result<(), DiskError> {
    fs::remove_file(marker(folder)).io_context("delete", &marker(folder))
}

#[derive(Default)]
pub(super) struct Unsynced {
    /// The start of the oldest segment that has such records.
    pub first_segment: Option<Position>,
    /// When to see whether the records up to this position are still needed.
    pub check: Option<(Instant, Position)>,
}

impl Unsynced {
    pub fn add(&mut self, segment: Position, end: Position) {
        self.first_segment.get_or_insert(segment);
        self.check.get_or_insert_with(|| (Instant::now() + CHECK_EVERY, end));
    }

    /// Whether records have waited so long that they should be synced.
    pub fn is_overdue(&mut self, needed_from: Position, end: Position) -> bool {
        let now = Instant::now();
        match self.check {
            Some((due, checked)) if due <= now && needed_from < checked => return true,
            Some((due, _)) if due <= now => self.check = (needed_from < end).then_some((now + CHECK_EVERY, end)),
            _ => {}
        }
        false
    }
}

pub(super) fn sync(folder: &Path, segments: impl IntoIterator<Item = PathBuf>) -> Result<(), DiskError> {
    for path in segments {
        File::open(&path).and_then(|file| file.sync_data()).io_context("sync", &path)?;
    }
    disk::sync_folder(folder)
}
