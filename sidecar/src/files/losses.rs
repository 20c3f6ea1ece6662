//! What the tailer could not read, and will not try again.

use millrace_crds::report::Component;
use std::sync::atomic::Ordering::Relaxed;

use super::set::FileSet;
use crate::{journal::Journal, metrics};

#[derive(Clone, Copy, PartialEq)]
pub enum LossReason<'a> {
    Truncated,
    Vanished,
    HeldLimit,
    /// It was created and deleted before it could be opened.
    Missed,
    /// For a folder, whose events the kernel has dropped.
    Unnoticed,
    /// With what is wrong with the archive.
    Unreadable(&'a str),
    /// While the collector was down, and it is nowhere to be found.
    RotatedAway,
    /// While the collector was down, and no copy is to be found.
    WrittenOver,
    /// Since the last tick, and no copy is to be found.
    TruncatedUnseen,
    /// The kubelet has rotated a container's log more often than it keeps files, between two scans.
    Expired,
}

impl LossReason<'_> {
    fn label(self) -> &'static str {
        match self {
            Self::Truncated | Self::WrittenOver | Self::TruncatedUnseen => "truncated",
            Self::Vanished | Self::RotatedAway => "vanished",
            Self::HeldLimit => "held_limit",
            Self::Missed | Self::Unnoticed | Self::Expired => "missed",
            Self::Unreadable(_) => "unreadable",
        }
    }

    fn describe(self, name: &str, bytes: u64) -> String {
        let unsent = |event| format!("{bytes} bytes of {name} are lost: before they could be sent, {event}");
        let unseen = |event| format!("lines of {name} may be lost: it was {event} while the collector was down");
        match self {
            Self::Truncated => unsent("it was truncated"),
            Self::Vanished => unsent("it was deleted or moved away"),
            Self::HeldLimit => unsent("it was deleted, and too many deleted files were being held open"),
            Self::Missed => format!("{name} is lost: it was deleted before it could be opened"),
            Self::Unnoticed => format!("files in {name} may be lost: they came and went faster than could be followed"),
            Self::Unreadable(damage) => format!("lines of {name} are lost: it cannot be decompressed: {damage}"),
            Self::TruncatedUnseen => {
                format!("lines of {name} may be lost: it was truncated while it was being written")
            }
            Self::Expired => format!("lines of {name} may be lost: its rotations were deleted before they were seen"),
            Self::RotatedAway => unseen("deleted, or moved to where it cannot be found,"),
            Self::WrittenOver => unseen("truncated, with no copy to be found,"),
        }
    }
}

/// Since the process started.
#[derive(Default)]
pub struct Losses {
    has_failed: bool,
}

impl Losses {
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// For a loss whose size was never seen. It counts as the least that it can be, so that the count shows it.
    pub fn add_unmeasured(&mut self, set: &FileSet, name: &str, reason: LossReason, journal: &mut Journal) {
        self.add(set, name, 1, reason, journal);
    }

    pub fn add(&mut self, set: &FileSet, name: &str, bytes: u64, reason: LossReason, journal: &mut Journal) {
        if bytes == 0 {
            return;
        }
        // A job that writes its log afresh between two single runs has not made the second fail.
        self.has_failed |= reason != LossReason::WrittenOver;
        let cause = reason.describe(name, bytes);
        tracing::error!("source {}: {cause}", set.source);
        journal.record_loss(Component::Source(set.source.clone()), bytes, cause);
        set.lost_bytes.fetch_add(bytes, Relaxed);
        let labels = [&set.pipeline, &set.source, reason.label()];
        metrics::LOST_BYTES.with_label_values(&labels).inc_by(bytes);
        metrics::LOST_FILES.with_label_values(&labels).inc();
    }
}
