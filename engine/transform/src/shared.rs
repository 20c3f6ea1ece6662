//! What the transforms have made of the latest batches. The first sink to read a batch leaves it here for the others.

use millrace_common::lock;
use millrace_event::Snapshot;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use crate::Disposition;

/// Tells a batch from every other. Later ones have greater keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchKey {
    pub position: u64,
    pub stored_at: i64,
}

#[derive(Default)]
pub(super) struct Transformed {
    pub events: Snapshot,
    pub dispositions: Vec<Disposition>,
}

/// A sink that comes while it is being filled waits for that. `None` is for a batch that cannot be shared.
pub(super) type Slot = Arc<OnceLock<Option<Transformed>>>;

pub(super) struct SharedBatches {
    sinks: usize,
    most_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<BatchKey, Entry>,
    bytes: usize,
    /// The last that was dropped for room.
    dropped: Option<BatchKey>,
}

struct Entry {
    slot: Slot,
    readers_left: usize,
    bytes: usize,
}

/// For an entry whose batch is small, or was not kept.
const ENTRY_BYTES: usize = 512;

impl SharedBatches {
    pub fn new(sinks: usize, most_bytes: usize) -> Self {
        Self { sinks, most_bytes, state: Mutex::default() }
    }

    pub fn largest_batch(&self) -> usize {
        self.most_bytes / 2
    }

    /// For each sink once. `None` if that sink is too far behind the others.
    pub fn slot(&self, key: BatchKey) -> Option<Slot> {
        let State { entries, bytes, dropped } = &mut *lock(&self.state);
        if Some(key) <= *dropped {
            return None;
        }
        let entry = entries.entry(key).or_insert_with(|| {
            *bytes += ENTRY_BYTES;
            Entry { slot: Slot::default(), readers_left: self.sinks, bytes: ENTRY_BYTES }
        });
        entry.readers_left -= 1;
        if entry.readers_left > 0 {
            return Some(entry.slot.clone());
        }
        let entry = entries.remove(&key)?;
        *bytes -= entry.bytes;
        Some(entry.slot)
    }

    pub fn note_filled(&self, key: BatchKey, size: usize) {
        let State { entries, bytes, dropped } = &mut *lock(&self.state);
        if let Some(entry) = entries.get_mut(&key) {
            entry.bytes += size;
            *bytes += size;
        }
        while *bytes > self.most_bytes
            && let Some((oldest, entry)) = entries.pop_first()
        {
            *bytes -= entry.bytes;
            *dropped = Some(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_event::{
        Event,
        batch::{BatchBuilder, BatchGroup, Envelope, FieldKind, StreamKey},
    };
    use proptest::prelude::*;

    use super::*;
    use crate::{Processor, tests::compile};

    const STEPS: &str = "{parse: {}}, {json: {field: inner}}, {drop: {}, when: {field: level, equals: DEBUG}},
        {set: {fields: {copy: '${level}-${millrace.id}'}}}, {remove: {fields: [secret, millrace.host]}}";

    fn group(lines: &[impl AsRef<str>]) -> BatchGroup {
        let mut batch = BatchBuilder::default();
        for (offset, line) in lines.iter().enumerate() {
            batch.append(line.as_ref().as_bytes());
            if offset % 3 == 1 {
                batch.field(b"header", b"value", FieldKind::Header);
            }
            batch.end_event(offset as u64 * 100, offset as i64);
        }
        BatchGroup::of(&mut batch, &Envelope::default().encode(), StreamKey::default()).unwrap()
    }

    /// All that a sink can see of each event.
    fn read(processor: &mut Processor, position: u64, group: &BatchGroup) -> Vec<String> {
        let mut seen = Vec::new();
        let see = |event: &mut Event, disposition| {
            let mut text = event.id().to_vec();
            event.write_document(&mut text);
            event.write_plain_document(&mut text);
            seen.push(format!(
                "{} {disposition:?} {} {}",
                text.escape_ascii(),
                event.arrival_time(),
                event.headers().len()
            ));
        };
        processor.process_first(BatchKey { position, stored_at: 0 }, &group.batches()[0], see).unwrap();
        seen
    }

    /// It shows by what it gives whether it ran its own steps.
    fn without_steps(processor: &Processor) -> Processor {
        Processor { steps: Vec::new(), ..processor.clone() }
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(200))]

        #[test]
        fn later_sinks_see_the_same_events_without_running_the_steps(lines in prop::collection::vec(prop_oneof![
            r#"\{"level":"(debug|info)","msg":"[a-z ]{0,9}\\n","secret":"x","inner":"(\{\\"a\\":1\}|no)"\}"#,
            "2027-01-01 10:00:0[0-9] (DEBUG|WARN) secret=[a-z]{3} .{0,20}",
            ".{0,30}",
        ], 1..20)) {
            let group = group(&lines);
            let alone = read(&mut compile(STEPS).unwrap(), 0, &group);
            let mut first = compile(STEPS).unwrap().shared_by(3, 1 << 20);
            prop_assert_eq!(&read(&mut first, 0, &group), &alone);
            for _ in 0..2 {
                prop_assert_eq!(&read(&mut without_steps(&first), 0, &group), &alone);
            }
            prop_assert_eq!(lock(&first.shared.unwrap().state).bytes, 0);
        }
    }

    #[test]
    fn a_sink_that_is_far_behind_runs_the_steps_itself() {
        let group = group(&[r#"{"level":"info"}"#; 10]);
        let mut ahead = compile(STEPS).unwrap().shared_by(2, 100_000);
        let transformed: Vec<_> = (0..100).map(|position| read(&mut ahead, position, &group)).collect();
        let mut behind = without_steps(&ahead);
        let is_shared = |position| read(&mut behind, position, &group) == transformed[0];
        assert_eq!([0, 99].map(is_shared), [false, true]);
        assert!(lock(&ahead.shared.unwrap().state).bytes <= 100_000);
    }

    #[test]
    fn a_throttle_is_not_shared() {
        assert!(compile("{throttle: {perSecond: 1}}").unwrap().shared_by(2, 1 << 20).shared.is_none());
    }
}
