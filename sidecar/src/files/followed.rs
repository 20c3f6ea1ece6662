//! What is known of a stream's file while the process runs. The journal has what must last.

use std::{path::PathBuf, time::Instant};

use super::{content::Content, discovery::Stamp, rotation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// Under the name that its writer uses.
    Live,
    /// Under another name in a folder that is listed.
    Rotated,
    /// Open, and in no folder that is listed.
    Moved,
    /// Open, and gone once it is closed.
    Deleted,
    /// Without a file since this time, though a copy may yet turn up.
    Orphan(Instant),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reading {
    /// There may be more to read.
    #[default]
    Due,
    CaughtUp,
    /// What is left is unfinished, and is looked at again at this time.
    Holding {
        due: Instant,
    },
}

pub struct Followed {
    /// The index of its source's set.
    pub set: usize,
    pub place: Place,
    pub path: PathBuf,
    pub device: Option<u64>,
    pub content: Option<Content>,
    pub watch: Option<i32>,
    pub stamp: Stamp,
    pub lanes: [Reading; 2],
    /// Where each lane's unfinished end stops, and since when.
    pub held: [Option<(u64, Instant)>; 2],
    pub is_queued: bool,
    /// Its path matches one of the source's globs.
    pub is_matched: bool,
    /// The streams before it have been told to finish.
    pub has_woken_earlier: bool,
    /// Whether a writer has the file open, as far as notices tell.
    pub has_writer: Option<bool>,
    pub changed_at: Instant,
    pub was_truncated: bool,
    /// Its file is known to be gone for good.
    pub was_deleted: bool,
    /// The bytes that are being held, from this offset, in case the file is truncated meanwhile.
    pub remains: Option<(u64, Vec<u8>)>,
}

impl Followed {
    pub fn orphan(set: usize) -> Self {
        let now = Instant::now();
        Self {
            set,
            place: Place::Orphan(now),
            path: PathBuf::new(),
            device: None,
            content: None,
            watch: None,
            stamp: Stamp::default(),
            lanes: [Reading::CaughtUp; 2],
            held: [None; 2],
            is_queued: false,
            is_matched: false,
            has_woken_earlier: false,
            has_writer: None,
            changed_at: now,
            was_truncated: false,
            was_deleted: false,
            remains: None,
        }
    }

    pub fn is_orphan(&self) -> bool {
        matches!(self.place, Place::Orphan(_))
    }

    /// Also true of a rotation that the globs match.
    pub fn looks_rotated(&self) -> bool {
        self.place != Place::Live || rotation::earlier_names(&rotation::file_name(&self.path)).next().is_some()
    }

    pub fn is_caught_up(&self) -> bool {
        self.lanes == [Reading::CaughtUp; 2]
    }

    pub fn is_due(&self) -> bool {
        self.lanes.contains(&Reading::Due)
    }
}
