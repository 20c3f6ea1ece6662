//! Flume events that were stored, but whose client gave up before the answer.
//!
//! While a sink is down, Flume's clients time out and send the same events again and again. An event with an id is known
//! by that. Equal content alone proves nothing, as applications repeat themselves, so the others count as sent again
//! only if all of this holds:
//!
//! - they begin the first call of a new connection from the same address, as after a time-out;
//! - they are the start of a call that was given up, byte for byte and in order;
//! - they have a time among their headers, or are not all equal.

use millrace_common::memory;
use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::events::Events;
use crate::queue_writer::Receipt;

const MOST_EVENTS: usize = 200_000;
/// A client that sends again does so within its back-off.
const KEPT_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct InDoubt {
    /// How many events with this fingerprint there are, the latest's receipt, and since when.
    events: HashMap<u64, (u32, Receipt, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallOrder {
    First,
    Later,
}

/// The events of a call that an earlier call has stored.
#[derive(Default)]
pub struct Repeats {
    /// The places of those with an id, in order.
    named: Vec<usize>,
    /// Those without one before this place.
    unnamed_before: usize,
    found: Vec<(u64, Receipt)>,
}

impl Repeats {
    pub fn has(&self, place: usize, is_named: bool) -> bool {
        if is_named { self.named.binary_search(&place).is_ok() } else { place < self.unnamed_before }
    }

    /// Where the last of them is in the queue.
    pub fn position(&self) -> u64 {
        self.found.iter().map(|(_, receipt)| receipt.position).max().unwrap_or(0)
    }
}

/// Shows `visit` the place of each event that can be known again, whether it has an id, and its fingerprint.
fn for_each_fingerprint(client: IpAddr, events: &Events, mut visit: impl FnMut(usize, bool, u64)) {
    let bits = match client {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let client = (bits >> 64) as u64 ^ bits as u64;
    let mut so_far = client;
    let mut first = None;
    let mut is_distinctive = false;
    // A call that is malformed is refused when it is decoded.
    let _ = events.for_each(|place, event| {
        if event.is_named() {
            visit(place, true, xxh3_64_with_seed(event.encoded, client));
            return Ok(());
        }
        so_far = xxh3_64_with_seed(event.encoded, so_far);
        is_distinctive |= event.has_time() || *first.get_or_insert(event.encoded) != event.encoded;
        if is_distinctive {
            visit(place, false, so_far);
        }
        Ok(())
    });
}

impl InDoubt {
    pub fn add_call(&mut self, client: IpAddr, events: &Events, receipt: Receipt) {
        for_each_fingerprint(client, events, |_, _, fingerprint| self.add(fingerprint, receipt));
    }

    /// For a call that was refused after all.
    pub fn put_back(&mut self, repeats: &Repeats) {
        repeats.found.iter().for_each(|&(fingerprint, receipt)| self.add(fingerprint, receipt));
    }

    pub fn take_repeats(&mut self, client: IpAddr, events: &Events, order: CallOrder, queue_id: u64) -> Repeats {
        if self.events.values().next().is_some_and(|(.., since)| since.elapsed() > KEPT_FOR) {
            self.events.retain(|_, (.., since)| since.elapsed() <= KEPT_FOR);
        }
        let mut repeats = Repeats::default();
        if self.events.is_empty() {
            return repeats;
        }
        for_each_fingerprint(client, events, |place, is_named, fingerprint| {
            let may_repeat = is_named || order == CallOrder::First;
            let Some(receipt) = may_repeat.then(|| self.take(fingerprint, queue_id)).flatten() else { return };
            repeats.found.push((fingerprint, receipt));
            if is_named { repeats.named.push(place) } else { repeats.unnamed_before = place + 1 }
        });
        repeats
    }

    fn add(&mut self, fingerprint: u64, receipt: Receipt) {
        // Each takes about 100 bytes.
        if self.events.len() < memory::share(4096, MOST_EVENTS) {
            let count = self.events.get(&fingerprint).map_or(0, |(count, ..)| *count);
            self.events.insert(fingerprint, (count + 1, receipt, Instant::now()));
        }
    }

    fn take(&mut self, fingerprint: u64, queue_id: u64) -> Option<Receipt> {
        let (count, receipt, since) = self.events.remove(&fingerprint)?;
        if count > 1 {
            self.events.insert(fingerprint, (count - 1, receipt, since));
        }
        (receipt.queue_id == queue_id && since.elapsed() <= KEPT_FOR).then_some(receipt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_transport::flume::EventWriter;

    /// Each word is an event's body, after its one header if it has a `=`.
    fn call(words: &str) -> Events {
        let mut out = Vec::new();
        let mut writer = EventWriter::default();
        for word in words.split(' ') {
            out.push(2);
            word.split_once('=').inspect(|(key, value)| writer.header(key.as_bytes(), value.as_bytes()));
            writer.end_event(word.as_bytes(), &mut out);
        }
        out.push(0);
        Events { parameters: out.into(), is_array: true }
    }

    fn new_events(given_up: &str, next: &str, order: CallOrder) -> String {
        let client = [127, 0, 0, 1].into();
        let mut in_doubt = InDoubt::default();
        in_doubt.add_call(client, &call(given_up), Receipt { queue_id: 1, position: 9 });
        let repeats = in_doubt.take_repeats(client, &call(next), order, 1);
        let new = next.split(' ').enumerate().filter(|(place, word)| !repeats.has(*place, word.starts_with("guId")));
        new.map(|(_, word)| word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_call_that_is_sent_again_is_known_also_when_it_has_grown() {
        assert_eq!(new_events("a a b", "a a b a", CallOrder::First), "a");
        assert_eq!(new_events("timestamp=1799999999000", "timestamp=1799999999000 b", CallOrder::First), "b");
        assert_eq!(new_events("guId=1 guId=2", "guId=2 guId=3", CallOrder::Later), "guId=3");
    }

    #[test]
    fn an_event_that_is_merely_equal_to_one_in_doubt_is_new() {
        assert_eq!(new_events("ping ping", "ping ping", CallOrder::First), "ping ping");
        assert_eq!(new_events("a b c", "b c", CallOrder::First), "b c");
        assert_eq!(new_events("a b", "a b", CallOrder::Later), "a b");
    }
}
