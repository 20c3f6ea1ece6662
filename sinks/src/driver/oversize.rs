//! Tells an event that is too large for a destination from a destination that is full. Flume answers the same to both.

use std::time::Duration;
use tokio::time::Instant;

use crate::contract::Failure;

/// No destination is set up to refuse less.
const SMALLEST_SUSPECT: usize = 2 << 10;
const TRIES: usize = 3;
const EVIDENCE_LASTS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Oversize {
    largest_accepted: usize,
    suspect: Option<Suspect>,
}

struct Suspect {
    bytes: usize,
    last_seen: Instant,
    have_others_passed: bool,
}

impl Oversize {
    /// A request of this size got through.
    pub fn note_accepted(&mut self, bytes: usize) {
        self.largest_accepted = self.largest_accepted.max(bytes);
        self.suspect.take_if(|suspect| suspect.bytes <= bytes);
        if let Some(suspect) = &mut self.suspect {
            suspect.have_others_passed = true;
        }
    }

    /// For an event that was turned away by itself, `tries` times in a row. With `None` it keeps its place in the line.
    /// Otherwise those behind it get their turn, and it is refused once they have passed and it still does not.
    pub fn judge(&mut self, bytes: usize, tries: usize, cause: &str, now: Instant) -> Option<Failure> {
        if tries < TRIES || bytes <= self.largest_accepted.max(SMALLEST_SUSPECT) {
            return None;
        }
        self.suspect.take_if(|suspect| now - suspect.last_seen > EVIDENCE_LASTS);
        let suspect = self.suspect.get_or_insert(Suspect { bytes, last_seen: now, have_others_passed: false });
        suspect.last_seen = now;
        Some(if suspect.have_others_passed {
            Failure::Refused(format!("{bytes} bytes are more than the destination takes: {cause}"))
        } else {
            Failure::Retry(cause.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: usize = 50_000;

    fn judge(oversize: &mut Oversize, bytes: usize) -> Option<Failure> {
        oversize.judge(bytes, TRIES, "full", Instant::now())
    }

    #[test]
    fn a_full_destination_refuses_nothing_for_good() {
        let mut oversize = Oversize::default();
        oversize.note_accepted(10_000);
        assert_eq!(judge(&mut oversize, 10_000), None);
        for _ in 0..10 {
            assert_eq!(judge(&mut oversize, LARGE), Some(Failure::Retry("full".into())));
        }
        oversize.note_accepted(LARGE);
        assert_eq!(judge(&mut oversize, 2 * LARGE), Some(Failure::Retry("full".into())));
    }

    #[test]
    fn an_event_that_fails_before_and_after_others_pass_is_refused() {
        let mut oversize = Oversize::default();
        judge(&mut oversize, LARGE);
        oversize.note_accepted(100);
        assert!(matches!(judge(&mut oversize, LARGE), Some(Failure::Refused(_))));
    }
}
