//! How large a request may be, learnt from what a server refuses.

/// Successes in a row after which a larger size is tried: at first, and after many such tries have failed.
const FIRST_PROBE_AFTER: u32 = 8;
const LAST_PROBE_AFTER: u32 = 256;
/// One refusal can be chance.
const OVERLOADS_BEFORE_SHRINKING: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub events: usize,
    pub bytes: usize,
}

impl Size {
    pub const UNLIMITED: Self = Self { events: usize::MAX, bytes: usize::MAX };

    /// As many events of these lengths as fit, and at least one.
    pub fn fit(self, lengths: impl Iterator<Item = usize>) -> Self {
        let mut size = Self { events: 0, bytes: 0 };
        for length in lengths.take(self.events) {
            if size.bytes + length > self.bytes && size.events > 0 {
                break;
            }
            size.events += 1;
            size.bytes += length;
        }
        size
    }
}

#[derive(Debug)]
pub struct RequestSize {
    max: Size,
    min_bytes: usize,
    limit: Size,
    successes: u32,
    overloads: u32,
    probe_after: u32,
    /// The limit was last raised, and not lowered.
    is_probing: bool,
}

impl RequestSize {
    /// Overload alone makes no request smaller than `min_bytes`.
    pub fn new(max: Size, min_bytes: usize) -> Self {
        Self {
            max,
            min_bytes,
            limit: max,
            successes: 0,
            overloads: 0,
            probe_after: FIRST_PROBE_AFTER,
            is_probing: false,
        }
    }

    pub fn limit(&self) -> Size {
        self.limit
    }

    pub fn note_success(&mut self) {
        self.overloads = 0;
        self.successes += 1;
        if self.successes < self.probe_after {
            return;
        }
        if self.is_probing {
            self.probe_after = FIRST_PROBE_AFTER;
        }
        self.successes = 0;
        self.is_probing = true;
        self.limit.events = self.limit.events.saturating_mul(2).min(self.max.events);
        self.limit.bytes = self.limit.bytes.saturating_mul(2).min(self.max.bytes);
    }

    pub fn note_too_large(&mut self, sent: Size) {
        self.lower_to(Size { bytes: self.limit.bytes.min(sent.bytes / 2).max(1), ..self.limit });
    }

    /// A full channel or a circuit breaker may never let this size through.
    pub fn note_overload(&mut self, sent: Size) {
        self.successes = 0;
        self.overloads += 1;
        if self.overloads >= OVERLOADS_BEFORE_SHRINKING && sent.bytes > self.min_bytes {
            self.lower_to(Size { events: self.limit.events.min(sent.events.div_ceil(2)), ..self.limit });
        }
    }

    fn lower_to(&mut self, limit: Size) {
        if std::mem::take(&mut self.is_probing) {
            self.probe_after = (2 * self.probe_after).min(LAST_PROBE_AFTER);
        }
        self.successes = 0;
        self.limit = limit;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes requests of 100-byte events to a server that takes `capacity` at a time. Returns how many it refused.
    fn refusals(size: &mut RequestSize, capacity: usize, requests: usize) -> usize {
        let mut refused = 0;
        for _ in 0..requests {
            let sent = size.limit().fit(std::iter::repeat(100));
            if sent.events > capacity {
                size.note_overload(sent);
                refused += 1;
            } else {
                size.note_success();
            }
        }
        refused
    }

    #[test]
    fn it_settles_below_what_the_server_takes_and_seldom_tries_more() {
        let mut size = RequestSize::new(Size { events: 100, bytes: usize::MAX }, 0);
        refusals(&mut size, 10, 1000);
        assert!(refusals(&mut size, 10, 2560) <= 20);
        assert!((5..=14).contains(&size.limit().events), "{size:?}");
        refusals(&mut size, 100, 400);
        assert_eq!(size.limit().events, 100);
    }

    #[test]
    fn an_outage_does_not_shrink_requests_below_the_floor() {
        let mut size = RequestSize::new(Size { events: usize::MAX, bytes: 1 << 20 }, 64 << 10);
        refusals(&mut size, 0, 100);
        assert!((32 << 10..=64 << 10).contains(&size.limit().fit(std::iter::repeat(100)).bytes), "{size:?}");
    }

    #[test]
    fn an_event_over_the_limit_goes_alone() {
        let limit = Size { events: 10, bytes: 100 };
        assert_eq!(limit.fit([500, 1].into_iter()), Size { events: 1, bytes: 500 });
        assert_eq!(limit.fit([60, 40, 1].into_iter()), Size { events: 2, bytes: 100 });
    }
}
