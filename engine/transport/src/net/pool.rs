//! The connections that may be open at once, which leave memory and descriptors for everything else.
//!
//! Half of a pool is divided among its listeners, and no other can take a listener's part. The rest goes to whoever
//! comes first.

use futures::task::AtomicWaker;
use millrace_common::{disk, lock, memory};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::{Notify, futures::Notified};

/// About the most that a connection takes outside any budget: the buffers of TLS and HTTP, and a small message.
pub const CONNECTION_BYTES: u64 = 128 << 10;
/// Each port may have this many, however small its share.
const OWN_CONNECTIONS: u64 = 4;
const TIME_TO_SPEAK: Duration = Duration::from_millis(500);

/// What a port's clients do when their connection is closed.
#[derive(Clone, Copy, PartialEq)]
pub enum Clients {
    /// So at the cap, one that has been silent this long makes way.
    SendAgain { idle_after: Duration },
    /// Their next write succeeds, and they may await no answer. So they never make way, and are never refused.
    LoseEvents,
}

pub(super) struct Pool {
    /// In bytes.
    capacity: u64,
    /// What a connection counts as at least, so that the descriptors last as long as the bytes.
    least_cost: u64,
    open: Mutex<Open>,
    freed: Notify,
}

#[derive(Default)]
struct Open {
    /// The bytes of each port that has connections.
    used: HashMap<u16, u64>,
    shares: u64,
    /// Those that can make way, each with the silence that it is allowed.
    evictable: HashMap<u64, (Arc<Activity>, Duration)>,
    next_id: u64,
}

pub(super) struct Activity {
    port: u16,
    pub silence: Mutex<Silence>,
    pub reader: AtomicWaker,
}

#[derive(Default)]
pub(super) struct Silence {
    /// Set while we wait for the peer. One that waits for us is not idle.
    pub since: Option<Instant>,
    pub has_spoken: bool,
    pub is_evicted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evicted {
    One,
    NoneYet,
    /// Only a connection that ends by itself can make room.
    NoneCanBe,
}

impl Pool {
    pub fn new(capacity: u64, descriptors: u64) -> Self {
        Self { capacity, least_cost: capacity / descriptors.max(1), open: Mutex::default(), freed: Notify::new() }
    }

    /// One descriptor in `parts`, and the memory beyond `other_bytes`.
    pub fn within(parts: u64, other_bytes: u64) -> Self {
        let bytes = memory::limit().map_or(u64::MAX, |limit| limit.saturating_sub(other_bytes));
        Self::new(bytes.clamp(64 * CONNECTION_BYTES, CONNECTION_BYTES << 16), disk::raise_descriptor_limit() / parts)
    }

    /// Completes when there may be more room than at this call.
    pub fn freed(&self) -> Notified<'_> {
        self.freed.notified()
    }

    pub fn add_share(&'static self) -> Share {
        lock(&self.open).shares += 1;
        Share(self)
    }

    fn share(&self, open: &Open) -> u64 {
        (self.capacity / 2).checked_div(open.shares).unwrap_or(0)
    }

    fn fits(&self, open: &Open, port: u16, cost: u64) -> bool {
        let share = self.share(open);
        let own = open.used.get(&port).unwrap_or(&0) + cost;
        let others = open.used.iter().filter(|(other, _)| **other != port).map(|(_, &used)| used);
        let beyond_shares: u64 = others.chain([own]).map(|used| used.saturating_sub(share)).sum();
        own <= share.max(OWN_CONNECTIONS * cost) || beyond_shares + share * open.shares <= self.capacity
    }

    pub fn has_room(&self, port: u16, bytes: u64) -> bool {
        self.fits(&lock(&self.open), port, bytes.max(self.least_cost))
    }

    pub fn take_place(&'static self, port: u16, bytes: u64, clients: Clients) -> Option<Place> {
        let cost = bytes.max(self.least_cost);
        let open = &mut *lock(&self.open);
        if !self.fits(open, port, cost) {
            return None;
        }
        let activity = Arc::new(Activity { port, silence: Mutex::default(), reader: AtomicWaker::new() });
        *open.used.entry(port).or_default() += cost;
        open.next_id += 1;
        if let Clients::SendAgain { idle_after } = clients {
            open.evictable.insert(open.next_id, (activity.clone(), idle_after));
        }
        Some(Place { pool: self, id: open.next_id, cost, activity })
    }

    /// Tells a connection to end whose room would be of use to `port`: first one that never spoke.
    pub fn evict_for(&self, port: u16) -> Evicted {
        let open = lock(&self.open);
        let share = self.share(&open);
        let is_in_the_way = |other: u16| other == port || open.used.get(&other).is_some_and(|&used| used > share);
        let mut in_the_way = open.evictable.values().filter(|(activity, _)| is_in_the_way(activity.port)).peekable();
        if in_the_way.peek().is_none() {
            return Evicted::NoneCanBe;
        }
        let now = Instant::now();
        let candidates = in_the_way.filter_map(|(activity, idle_after)| {
            let silence = lock(&activity.silence);
            let allowed = if silence.has_spoken { *idle_after } else { TIME_TO_SPEAK.min(*idle_after) };
            let due = silence.since.filter(|_| !silence.is_evicted)? + allowed;
            // One that never spoke is soon due, which is worth waiting for.
            (due <= now || !silence.has_spoken).then_some(((silence.has_spoken, due), activity))
        });
        let idlest = candidates.min_by_key(|&(rank, _)| rank).filter(|&((_, due), _)| due <= now);
        let Some((_, idlest)) = idlest else { return Evicted::NoneYet };
        lock(&idlest.silence).is_evicted = true;
        idlest.reader.wake();
        Evicted::One
    }
}

/// Sets a part of the pool aside for one listener, until it is dropped.
pub(super) struct Share(&'static Pool);

impl Drop for Share {
    fn drop(&mut self) {
        lock(&self.0.open).shares -= 1;
        self.0.freed.notify_waiters();
    }
}

/// One connection's room, until it is dropped.
pub(super) struct Place {
    pool: &'static Pool,
    id: u64,
    cost: u64,
    pub activity: Arc<Activity>,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut open = lock(&self.pool.open);
        open.evictable.remove(&self.id);
        open.used.entry(self.activity.port).and_modify(|used| *used -= self.cost);
        open.used.retain(|_, used| *used > 0);
        self.pool.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(pool: &'static Pool, port: u16, bytes: u64) -> Vec<Place> {
        std::iter::from_fn(|| pool.take_place(port, bytes, Clients::LoseEvents)).collect()
    }

    #[test]
    fn no_listener_can_take_the_share_of_another() {
        let pool: &Pool = Box::leak(Pool::new(100, 100).into());
        let _shares = [pool.add_share(), pool.add_share()];
        let first = fill(pool, 1, 1);
        let second = fill(pool, 2, 1);
        assert_eq!([first.len(), second.len()], [75, 25]);
        drop(first);
        assert_eq!(fill(pool, 2, 1).len(), 50);
    }

    #[test]
    fn the_cap_is_by_memory_or_by_descriptors_whichever_ends_first() {
        let pool: &Pool = Box::leak(Pool::new(1000, 50).into());
        assert_eq!([1, 100].map(|bytes| fill(pool, 1, bytes).len()), [50, 10]);
    }
}
