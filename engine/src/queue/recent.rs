//! The last parcels from each sender, so that one whose answer was lost is not stored twice.

use std::collections::{HashMap, VecDeque};

use super::Sending;

pub const REMEMBERED_PARCELS: usize = 128;
/// Over all senders. Past it, the senders that have been silent longest are forgotten.
const REMEMBERED_IN_ALL: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Recent {
    /// Each parcel's digest and the events up to its end, oldest first.
    senders: HashMap<u64, VecDeque<(u64, u64)>>,
    count: usize,
}

impl Recent {
    pub fn find(&self, sending: Sending) -> Option<u64> {
        self.senders
            .get(&sending.sender)?
            .iter()
            .find(|(digest, _)| *digest == sending.digest)
            .map(|&(_, position)| position)
    }

    pub fn add(&mut self, sending: Sending, position: u64) {
        let parcels = self.senders.entry(sending.sender).or_default();
        if parcels.len() == REMEMBERED_PARCELS {
            parcels.pop_front();
            self.count -= 1;
        }
        parcels.push_back((sending.digest, position));
        self.count += 1;
        if self.count > REMEMBERED_IN_ALL {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        let mut positions: Vec<_> = self.senders.values().flatten().map(|&(_, position)| position).collect();
        let (_, &mut median, _) = positions.select_nth_unstable(self.count / 2);
        self.senders.retain(|_, parcels| {
            parcels.retain(|&(_, position)| position > median);
            parcels.shrink_to_fit();
            !parcels.is_empty()
        });
        self.count = self.senders.values().map(VecDeque::len).sum();
    }
}
