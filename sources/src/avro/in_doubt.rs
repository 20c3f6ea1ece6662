//! Flume events that were stored, but whose client gave up before the answer.
//!
//! Flume's events have no ids, and while a sink is down its clients time out and send the same events again and
//! again. These are known by their content, which is safe only because the client never heard that they were taken.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::queue_writer::Receipt;

const MOST_EVENTS: usize = 200_000;
/// A client that sends again does so within its back-off.
const KEPT_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct InDoubt {
    /// How many events with this fingerprint there are, the latest's receipt, and since when.
    events: HashMap<u64, (u32, Receipt, Instant)>,
}

pub(super) fn fingerprint(client: IpAddr, event: &[u8]) -> u64 {
    let bits = match client {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    xxh3_64_with_seed(event, (bits >> 64) as u64 ^ bits as u64)
}

impl InDoubt {
    pub fn is_empty(&mut self) -> bool {
        if self.events.values().next().is_some_and(|(.., since)| since.elapsed() > KEPT_FOR) {
            self.events.retain(|_, (.., since)| since.elapsed() <= KEPT_FOR);
        }
        self.events.is_empty()
    }

    pub fn add(&mut self, fingerprint: u64, receipt: Receipt) {
        if self.events.len() < MOST_EVENTS {
            let count = self.events.get(&fingerprint).map_or(0, |(count, ..)| *count);
            self.events.insert(fingerprint, (count + 1, receipt, Instant::now()));
        }
    }

    /// Where the event is in this queue already, if it is one that is being sent again.
    pub fn take(&mut self, fingerprint: u64, queue_id: u64) -> Option<Receipt> {
        let (count, receipt, since) = self.events.remove(&fingerprint)?;
        if count > 1 {
            self.events.insert(fingerprint, (count - 1, receipt, since));
        }
        (receipt.queue_id == queue_id && since.elapsed() <= KEPT_FOR).then_some(receipt)
    }
}
