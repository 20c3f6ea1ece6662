//! What the kubelet may have done with a log that it follows for us, judged by the lines' times.
//!
//! `ReadLogs` in Kubernetes' cri-client reads its file to the end, and then takes one inotify event. For each that
//! tells of a new file, it opens whichever is current by then, from the start. So once it is two rotations behind, it
//! skips a file and later repeats one. It begins to watch only when it first reaches an end, so after a rotation
//! before that it stays on the old file. The stream shows none of this.

use millrace_event::time;
use std::collections::VecDeque;

/// The kubelet looks for files to rotate every 10 s, and can be set to 3 s.
pub const MIN_FILE_SECONDS: u64 = 2;
const MIN_FILE_LIFE: i64 = MIN_FILE_SECONDS as i64 * time::SECOND;
/// Lines of a container's two streams are out of order by less than this.
const MAX_DISORDER: i64 = time::SECOND / 2;

/// How a line relates to those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Next,
    /// There was time for a whole file in between, and the kubelet was far enough behind to miss it.
    Jump,
    /// A file begins again, or the node's clock was set back.
    Back,
}

pub struct Follower {
    requested_at: i64,
    /// When the file that it reads was last known to be the current one.
    current_at: i64,
    previous: Option<i64>,
    /// The times of the lines within [`MAX_DISORDER`] of the newest, in order.
    recent: VecDeque<i64>,
    is_late: bool,
    is_watching: bool,
}

impl Follower {
    pub fn new(now: i64) -> Self {
        Self {
            requested_at: now,
            current_at: now,
            previous: None,
            recent: VecDeque::new(),
            is_late: false,
            is_watching: false,
        }
    }

    /// Whether there can have been two rotations before its last line came.
    pub fn is_late(&self) -> bool {
        self.is_late
    }

    /// Whether it is known to hear of rotations.
    pub fn is_watching(&self) -> bool {
        self.is_watching
    }

    pub fn judge(&self, time: i64) -> Step {
        let Some(&newest) = self.recent.back() else { return Step::Next };
        if time > newest {
            let has_room_for_file = time - self.current_at >= MIN_FILE_LIFE;
            return if self.is_late && has_room_for_file { Step::Jump } else { Step::Next };
        }
        let has_come_before = self.previous != Some(time) && self.recent.binary_search(&time).is_ok();
        if has_come_before || newest - time > MAX_DISORDER { Step::Back } else { Step::Next }
    }

    pub fn note_line(&mut self, time: i64, now: i64) {
        self.previous = Some(time);
        self.current_at = self.current_at.max(time);
        self.is_late = now - self.current_at >= MIN_FILE_LIFE;
        self.is_watching |= time - self.requested_at >= MIN_FILE_LIFE && now - time < MAX_DISORDER;
        let newest = self.recent.back().map_or(time, |&newest| newest.max(time));
        if newest - time <= MAX_DISORDER
            && let Err(place) = self.recent.binary_search(&time)
        {
            self.recent.insert(place, time);
        }
        while self.recent.front().is_some_and(|oldest| newest - oldest > MAX_DISORDER) {
            self.recent.pop_front();
        }
    }

    /// Its file was still the current one at this time.
    pub fn note_current(&mut self, time: i64) {
        self.current_at = self.current_at.max(time);
    }

    /// It has sent nothing for a while, and its file is still the current one.
    pub fn note_caught_up(&mut self) {
        self.is_late = false;
        self.is_watching |= self.previous.is_some();
    }
}
