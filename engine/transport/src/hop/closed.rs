//! What became of the queue of an aggregator that has shut down and taken its disk with it.
//!
//! That aggregator tells its siblings, and a sidecar asks them before it sends anything again. Otherwise each sink
//! without ids would get twice what was delivered or handed over in the last moments, and all that another sink held up.

use millrace_queue::DedupKey;
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

/// Sidecars ask within seconds, and few aggregators shut down in that time.
const QUEUES_KEPT: usize = 16;
/// Only a sender's last few can be in doubt.
pub const NEWEST_GROUPS: usize = 8192;

/// Positions count events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClosedQueue {
    pub id: u64,
    /// In nanoseconds since 1970. It only decides which are forgotten first.
    pub closed_at: i64,
    /// How far each sink had come.
    pub sinks: BTreeMap<String, u64>,
    /// Siblings have stored everything up to here that a sink still lacked.
    pub handed_over: u64,
    /// Their queues' ids, each with the position up to which it must deliver for that.
    pub successors: Vec<(u64, u64)>,
    /// Sender, digest and position.
    pub newest_groups: Vec<(u64, u64, u64)>,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Delivered,
    /// Once these queues have delivered up to these positions. None of them is known to be closed.
    Awaits(Vec<(u64, u64)>),
    /// It must be sent again, but not to these sinks.
    Dropped {
        done: Vec<String>,
    },
}

#[derive(Default)]
pub struct ClosedQueues(VecDeque<ClosedQueue>);

impl ClosedQueues {
    pub fn add(&mut self, queue: ClosedQueue) {
        self.0.retain(|known| known.id != queue.id);
        self.0.push_front(queue);
        self.0.make_contiguous().sort_by_key(|queue| Reverse(queue.closed_at));
        self.0.truncate(QUEUES_KEPT);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<ClosedQueue> {
        self.0.iter().rev().cloned().collect()
    }

    /// Oldest first, and without the batch groups of other senders.
    pub fn for_sender(&self, sender: u64) -> Vec<ClosedQueue> {
        let for_sender = |queue: &ClosedQueue| ClosedQueue {
            sinks: queue.sinks.clone(),
            successors: queue.successors.clone(),
            newest_groups: queue.newest_groups.iter().copied().filter(|group| group.0 == sender).collect(),
            ..*queue
        };
        self.0.iter().rev().map(for_sender).collect()
    }

    pub fn get(&self, id: u64) -> Option<&ClosedQueue> {
        self.0.iter().find(|queue| queue.id == id)
    }

    /// The queue that stored a batch group, and its position there.
    pub fn find(&self, key: DedupKey) -> Option<(u64, u64)> {
        self.0.iter().find_map(|queue| {
            let found = queue.newest_groups.iter().find(|group| (group.0, group.1) == (key.sender, key.digest));
            found.map(|group| (queue.id, group.2))
        })
    }

    /// The sinks that had the events up to `position` in the queue `id`.
    pub fn sinks_done(&self, id: u64, position: u64) -> Vec<String> {
        let sinks = self.get(id).into_iter().flat_map(|queue| &queue.sinks);
        sinks.filter(|(_, done)| **done >= position).map(|(name, _)| name.clone()).collect()
    }

    /// That of the events up to `position` in the queue `id`.
    pub fn fate(&self, id: u64, position: u64) -> Fate {
        let dropped = || Fate::Dropped { done: self.sinks_done(id, position) };
        let mut awaited = Vec::new();
        let mut asked = BTreeMap::new();
        let mut open = vec![(id, position)];
        while let Some((id, position)) = open.pop() {
            // This also ends a circle, which only a faulty peer could report.
            if asked.get(&id) >= Some(&position) {
                continue;
            }
            asked.insert(id, position);
            match self.get(id) {
                None => awaited.push((id, position)),
                Some(closed) if closed.has_delivered(position) => {}
                Some(closed) if position <= closed.handed_over => open.extend(&closed.successors),
                Some(_) => return dropped(),
            }
        }
        if awaited.is_empty() { Fate::Delivered } else { Fate::Awaits(awaited) }
    }
}

impl ClosedQueue {
    fn has_delivered(&self, position: u64) -> bool {
        !self.sinks.is_empty() && self.sinks.values().all(|&done| done >= position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed(id: u64, [search, files]: [u64; 2], handed_over: u64, successors: &[(u64, u64)]) -> ClosedQueue {
        let sinks = [("search".into(), search), ("files".into(), files)].into();
        ClosedQueue { id, sinks, handed_over, successors: successors.into(), ..ClosedQueue::default() }
    }

    #[test]
    fn events_are_followed_through_one_handover_after_another() {
        let mut queues = ClosedQueues::default();
        queues.add(closed(1, [10, 90], 50, &[(2, 700), (3, 40)]));
        assert_eq!(queues.fate(1, 10), Fate::Delivered);
        assert_eq!(queues.fate(1, 50), Fate::Awaits(vec![(3, 40), (2, 700)]));
        assert_eq!(queues.fate(1, 90), Fate::Dropped { done: vec!["files".into()] });
        assert_eq!(queues.fate(1, 91), Fate::Dropped { done: Vec::new() });

        queues.add(closed(2, [600, 600], 800, &[(3, 300)]));
        queues.add(closed(3, [300, 300], 0, &[]));
        assert_eq!(queues.fate(1, 50), Fate::Delivered);
        queues.add(closed(3, [299, 300], 0, &[]));
        assert_eq!(queues.fate(1, 50), Fate::Dropped { done: vec!["files".into()] });
    }
}
