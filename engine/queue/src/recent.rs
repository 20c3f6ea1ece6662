//! The last batch groups from each sender, so that one whose answer was lost is not stored twice.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
};

use super::DedupKey;

pub const REMEMBERED_GROUPS: usize = 128;
/// Over all senders. Past it, the senders that have been silent longest are forgotten.
const REMEMBERED_IN_ALL: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Recent {
    /// Each batch group's digest and the events up to its end, oldest first.
    senders: HashMap<u64, VecDeque<(u64, u64)>>,
    count: usize,
    queue_id: u64,
}

impl Recent {
    /// After damage the queue has another id, and a batch group that comes again must be stored again.
    pub fn of_queue(&mut self, queue_id: u64) -> &mut Self {
        if self.queue_id != queue_id {
            *self = Self { queue_id, ..Self::default() };
        }
        self
    }

    pub fn newest(&self, count: usize) -> Vec<(DedupKey, u64)> {
        let mut all = Vec::new();
        for (&sender, groups) in &self.senders {
            all.extend(groups.iter().map(|&(digest, position)| (DedupKey { sender, digest }, position)));
        }
        all.sort_by_key(|&(_, position)| Reverse(position));
        all.truncate(count);
        all
    }

    pub fn find(&self, dedup_key: DedupKey) -> Option<u64> {
        self.senders
            .get(&dedup_key.sender)?
            .iter()
            .find(|(digest, _)| *digest == dedup_key.digest)
            .map(|&(_, position)| position)
    }

    pub fn add(&mut self, dedup_key: DedupKey, position: u64) {
        let groups = self.senders.entry(dedup_key.sender).or_default();
        if groups.len() == REMEMBERED_GROUPS {
            groups.pop_front();
            self.count -= 1;
        }
        groups.push_back((dedup_key.digest, position));
        self.count += 1;
        if self.count > REMEMBERED_IN_ALL {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        let mut positions: Vec<_> = self.senders.values().flatten().map(|&(_, position)| position).collect();
        let (_, &mut median, _) = positions.select_nth_unstable(self.count / 2);
        self.senders.retain(|_, groups| {
            groups.retain(|&(_, position)| position > median);
            groups.shrink_to_fit();
            !groups.is_empty()
        });
        self.count = self.senders.values().map(VecDeque::len).sum();
    }
}
