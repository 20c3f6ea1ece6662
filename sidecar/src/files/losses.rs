//! What the tailer could not read, and will not try again.

use super::file::TailedFile;
use crate::metrics;

#[derive(Clone, Copy)]
pub enum LossReason {
    Truncated,
    Vanished,
    HeldLimit,
}

impl LossReason {
    fn label(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Vanished => "vanished",
            Self::HeldLimit => "held_limit",
        }
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::Truncated => "it was truncated",
            Self::Vanished => "it was deleted or moved away",
            Self::HeldLimit => "it was deleted, and too many deleted files were being held open",
        }
    }
}

/// Since the process started.
#[derive(Default)]
pub struct Losses {
    pub bytes: u64,
    /// Files that are corrupt or of a kind that cannot be read. How much text they hold is not known.
    pub unreadable_files: u64,
}

impl Losses {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.unreadable_files == 0
    }

    pub fn add(&mut self, file: &TailedFile, bytes: u64, reason: LossReason) {
        if bytes == 0 {
            return;
        }
        self.bytes += bytes;
        let set = file.set();
        tracing::error!(
            "source {}: {bytes} bytes of {} are lost: before they could be sent, {}",
            set.source,
            file.checkpoint().name,
            reason.explanation()
        );
        metrics::LOST_BYTES.with_label_values(&[&set.pipeline, &set.source, reason.label()]).inc_by(bytes);
    }
}
