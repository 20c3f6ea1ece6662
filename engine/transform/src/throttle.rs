//! A pattern that runs into its limit has cost milliseconds. A stream whose events keep doing that would hold up all
//! others, so for a while its patterns get a far lower limit, which ordinary lines still match within.

use millrace_common::{alarm::Alarm, lock};
use millrace_event::batch::Envelope;
use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// The events of one stream that may use up the whole limit in one period.
const HITS: u32 = 4;
const PERIOD: Duration = Duration::from_secs(30);

/// Shared by the clones of a processor.
#[derive(Default)]
pub(super) struct Throttle {
    has_streams: AtomicBool,
    state: Mutex<State>,
    alarm: Option<Alarm>,
}

#[derive(Default)]
struct State {
    /// The hits of each stream in this period.
    hits: HashMap<u64, u32>,
    period_ends: Option<Instant>,
}

/// A listener's events have a stream key for each message, so the envelope says better what belongs together.
fn stream(envelope: &Envelope) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((&envelope.source, &envelope.host, &envelope.file))
}

impl Throttle {
    pub fn with_alarm(alarm: Alarm) -> Self {
        Self { alarm: Some(alarm), ..Self::default() }
    }

    pub fn is_throttled(&self, envelope: &Envelope, now: impl FnOnce() -> Instant) -> bool {
        if !self.has_streams.load(Relaxed) {
            return false;
        }
        let mut state = lock(&self.state);
        let now = now();
        if state.period_ends.is_some_and(|end| now >= end) {
            // The fault lasts until a whole period has gone by with no stream throttled.
            let was_throttling = state.hits.values().any(|&hits| hits >= HITS);
            *state = State { hits: HashMap::new(), period_ends: was_throttling.then(|| now + PERIOD) };
            self.has_streams.store(was_throttling, Relaxed);
            if let Some(alarm) = self.alarm.as_ref().filter(|_| !was_throttling) {
                alarm.clear();
            }
        }
        state.hits.get(&stream(envelope)).is_some_and(|&hits| hits >= HITS)
    }

    /// Returns whether the stream is throttled from now on.
    #[cold]
    pub fn note_hit(&self, envelope: &Envelope, now: Instant) -> bool {
        let mut state = lock(&self.state);
        self.has_streams.store(true, Relaxed);
        state.period_ends.get_or_insert(now + PERIOD);
        let hits = state.hits.entry(stream(envelope)).or_default();
        *hits += 1;
        if let Some(alarm) = self.alarm.as_ref().filter(|_| *hits == HITS) {
            alarm.raise(format_args!(
                "a pattern keeps running into its match limit on events of source {} from {:.100}, so it now gives up \
                 early on them; their millrace.error names the step, whose pattern should backtrack less",
                envelope.source, envelope.host
            ));
        }
        *hits >= HITS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_crds::report::Component;

    #[test]
    fn only_the_stream_that_keeps_hitting_the_limit_is_throttled_and_only_for_a_while() {
        let alarm = Alarm::new("throttle", Component::Pipeline);
        let throttle = Throttle::with_alarm(alarm.clone());
        let [slow, other] = ["slow", "other"].map(|name| Envelope { source: name.into(), ..Envelope::default() });
        let start = Instant::now();
        assert_eq!([(); 4].map(|()| throttle.note_hit(&slow, start)), [false, false, false, true]);
        assert!(throttle.is_throttled(&slow, || start) && !throttle.is_throttled(&other, || start));
        assert!(!throttle.is_throttled(&slow, || start + PERIOD));
        assert!(alarm.cause().unwrap().contains("source slow"));
        assert!(!throttle.is_throttled(&slow, || start + 2 * PERIOD));
        assert_eq!(alarm.cause(), None);
    }
}
