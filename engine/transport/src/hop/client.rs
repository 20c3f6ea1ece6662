//! The sending end of the hop. It spreads batch groups over the aggregators and follows each until it is safe.
//!
//! Its owner gives each batch group a ticket number, and must be able to make the same batch group again until the ticket
//! is settled. Nothing is sent before [`HopClient::wait`] is polled, so the owner can first write down the news.

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use millrace_common::{alarm::Alarm, backoff::Backoff};
use millrace_event::batch::BatchGroup;
use millrace_queue::REMEMBERED_GROUPS;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Duration,
};
use tokio::{sync::watch, time::Instant};

use super::{
    RemoteQueue,
    stored::{GRACE, Stored},
};
use crate::{
    balancer::{Balancer, Link},
    flume, rpc,
};

/// What may be on its way to one aggregator, so that one that stalls does not hold up the others.
const LINK_BYTES: usize = 768 << 10;
/// An aggregator knows a batch group again only if it is among the last few from its sender.
const LINK_GROUPS: usize = REMEMBERED_GROUPS / 2;
/// All batch groups in memory.
const HELD_BYTES: usize = 3 << 20;
/// A host's aggregator takes longer to come back than a container, and sending elsewhere may double a batch group.
const PERSISTENT_GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeliveryState {
    #[default]
    Unsent,
    /// The aggregator at this address may or may not have it.
    Sent(SocketAddr),
    Stored {
        queue: u64,
        position: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AckEvent {
    Moved(DeliveryState),
    /// The batch group will never be needed again.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    /// This ticket's batch group, made again.
    Again(u64),
    New,
}

#[derive(Default)]
struct Waiting {
    group: Option<BatchGroup>,
    sender: Option<u64>,
    /// Who may have it already, and so would not store it twice; and how long to wait for them.
    preferred_peer: Option<(SocketAddr, Instant)>,
}

struct Load {
    bytes: usize,
    groups: usize,
    /// Set from a refusal until a batch group is taken again: one at a time, and none before this.
    resting: Option<Instant>,
    backoff: Backoff,
}

enum Reply {
    Appended { ticket: u64, link: Link, waiting: Waiting, result: Result<u64, rpc::Error> },
    Delivered { queue: u64, position: Option<u64> },
}

pub struct HopClient {
    balancer: Balancer,
    changes: watch::Receiver<()>,
    sender: u64,
    refusals: Alarm,
    waiting: BTreeMap<u64, Waiting>,
    calls: FuturesUnordered<BoxFuture<'static, Reply>>,
    loads: HashMap<SocketAddr, Load>,
    held_bytes: usize,
    stored: HashMap<u64, Stored>,
    ack_events: Vec<(u64, AckEvent)>,
    /// Settles tickets at *stored*, for an owner that cannot wait for *delivered*.
    pub accepts_stored: bool,
    /// Follows batch groups to *delivered* even when they are settled already, for [`Self::is_confirmed`].
    pub confirms: bool,
    is_shutting_down: bool,
}

impl HopClient {
    /// `sender` should be the same after a restart, so that aggregators know the batch groups that come again.
    pub fn new(balancer: Balancer, sender: u64, refusals: Alarm) -> Self {
        Self {
            changes: balancer.changes(),
            balancer,
            sender,
            refusals,
            waiting: BTreeMap::new(),
            calls: FuturesUnordered::new(),
            loads: HashMap::new(),
            held_bytes: 0,
            stored: HashMap::new(),
            ack_events: Vec::new(),
            accepts_stored: false,
            confirms: false,
            is_shutting_down: false,
        }
    }

    /// The process is ending: waits for no absent aggregator.
    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
        self.balancer.begin_shutdown();
    }

    /// Takes up a ticket whose batch group is not in memory.
    pub fn restore(&mut self, ticket: u64, whereabouts: DeliveryState) {
        self.changes.mark_changed();
        let preferred_peer = match whereabouts {
            DeliveryState::Stored { queue, position } => {
                return self.stored.entry(queue).or_default().add(position, ticket);
            }
            DeliveryState::Sent(address) => Some((address, Instant::now() + GRACE)),
            DeliveryState::Unsent => None,
        };
        self.waiting.insert(ticket, Waiting { preferred_peer, ..Waiting::default() });
    }

    /// Stops following a ticket that is stored, or that [`Self::want`] asked for.
    pub fn forget(&mut self, ticket: u64, whereabouts: DeliveryState) {
        self.waiting.remove(&ticket);
        if let DeliveryState::Stored { queue, position } = whereabouts {
            self.stored.entry(queue).or_default().tickets.remove(&(position, ticket));
        }
    }

    /// What there is room to send now.
    pub fn want(&self) -> Option<Demand> {
        if self.held_bytes >= HELD_BYTES || !self.balancer.can_pick(|link| self.has_room(link)) {
            return None;
        }
        let missing = self.waiting.iter().find(|(_, waiting)| waiting.group.is_none());
        Some(missing.map_or(Demand::New, |(&ticket, _)| Demand::Again(ticket)))
    }

    pub fn send(&mut self, ticket: u64, group: BatchGroup) {
        self.relay(ticket, group, None);
    }

    /// As [`Self::send`], in the name of the batch group's first sender.
    pub fn relay(&mut self, ticket: u64, group: BatchGroup, sender: Option<u64>) {
        self.held_bytes += group.bytes().len();
        let waiting = self.waiting.entry(ticket).or_default();
        waiting.group = Some(group);
        waiting.sender = sender;
        self.dispatch();
    }

    pub fn take_ack_events(&mut self) -> Vec<(u64, AckEvent)> {
        std::mem::take(&mut self.ack_events)
    }

    /// Whether everything that was stored is known to be delivered.
    pub fn is_confirmed(&self) -> bool {
        self.stored.values().all(|stored| stored.delivered >= stored.newest)
    }

    pub fn balancer(&self) -> &Balancer {
        &self.balancer
    }

    pub fn links(&self) -> Vec<Link> {
        self.balancer.links()
    }

    /// Returns when something may have changed. It is safe to cancel.
    pub async fn wait(&mut self) {
        let deadline = self.next_deadline();
        tokio::select! {
            biased;
            Some(reply) = self.calls.next() => self.note(reply),
            _ = self.changes.changed() => {}
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }

    /// Acts on what has changed. Call it after [`Self::wait`], and before reading the news.
    pub fn review(&mut self) {
        // Polling here would start calls whose news the owner has yet to write down.
        if self.ack_events.iter().all(|(_, ack_events)| !matches!(ack_events, AckEvent::Moved(DeliveryState::Sent(_))))
        {
            while let Some(Some(reply)) = self.calls.next().now_or_never() {
                self.note(reply);
            }
        }
        let links = self.balancer.links();
        self.loads.retain(|address, load| load.groups > 0 || links.iter().any(|link| link.address == *address));
        let queues: Vec<_> = self.stored.keys().copied().collect();
        for queue in queues {
            self.review_queue(queue, &links);
        }
        self.dispatch();
    }

    fn review_queue(&mut self, queue: u64, links: &[Link]) {
        let stored = self.stored.get_mut(&queue).expect("the queue was just listed");
        let link = links.iter().find(|link| RemoteQueue::of(&link.metadata).is_some_and(|remote| remote.id == queue));
        let is_enough = link.is_some() && self.accepts_stored;
        let settled = stored.take_up_to(if is_enough { u64::MAX } else { stored.delivered });
        self.ack_events.extend(settled.map(|ticket| (ticket, AckEvent::Settled)));
        if let Some(link) = link {
            stored.missing_since = None;
            stored.address = Some(link.address);
            let is_awaited = !stored.tickets.is_empty() || self.confirms && stored.delivered < stored.newest;
            if is_awaited && !std::mem::replace(&mut stored.is_polled, true) {
                let client = link.client.clone();
                let beyond = stored.delivered;
                self.calls.push(Box::pin(async move {
                    let position = super::await_delivered(&client, beyond).await.inspect_err(|_| client.close());
                    Reply::Delivered { queue, position: position.ok() }
                }));
            }
            return;
        }
        // Until some aggregator can take them, there is no reason to give up on this one.
        let is_replaced = links.iter().any(|link| Some(link.address) == stored.address);
        let missing_for = stored.missing_since.get_or_insert_with(Instant::now).elapsed();
        if is_replaced || !links.is_empty() && missing_for >= if self.is_shutting_down { GRACE / 10 } else { GRACE } {
            for (_, ticket) in self.stored.remove(&queue).unwrap_or_default().tickets {
                self.waiting.insert(ticket, Waiting::default());
                self.ack_events.push((ticket, AckEvent::Moved(DeliveryState::Unsent)));
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let missing = self.stored.values().filter_map(|stored| stored.missing_since);
        let missing = missing.flat_map(|since| [since + GRACE / 10, since + GRACE]);
        let resting = self.loads.values().filter_map(|load| load.resting);
        let preferring =
            self.waiting.values().take(2 * LINK_GROUPS).filter_map(|waiting| Some(waiting.preferred_peer?.1));
        let now = Instant::now();
        missing.chain(resting).chain(preferring).filter(|&deadline| deadline > now).min()
    }

    fn has_room(&self, link: &Link) -> bool {
        self.loads.get(&link.address).is_none_or(|load| match load.resting {
            Some(until) => load.groups == 0 && until <= Instant::now(),
            None => load.bytes < LINK_BYTES && load.groups < LINK_GROUPS,
        })
    }

    fn dispatch(&mut self) {
        let ready = self.waiting.iter().filter(|(_, waiting)| waiting.group.is_some());
        for (ticket, preferred_peer) in
            ready.map(|(&ticket, waiting)| (ticket, waiting.preferred_peer)).collect::<Vec<_>>()
        {
            let preferred =
                preferred_peer.and_then(|(address, _)| self.links().into_iter().find(|link| link.address == address));
            let link = match (preferred, preferred_peer) {
                (Some(link), _) => Some(link).filter(|link| self.has_room(link)),
                (None, Some((_, until))) if Instant::now() < until && !self.is_shutting_down => None,
                (None, _) => self.balancer.pick(|link| self.has_room(link)),
            };
            if let Some(link) = link {
                self.start_call(ticket, link);
            }
        }
    }

    fn start_call(&mut self, ticket: u64, link: Link) {
        let waiting = self.waiting.remove(&ticket).expect("the ticket was just listed");
        let group = waiting.group.clone().expect("only tickets with parcels are sent");
        let fresh = || Load { bytes: 0, groups: 0, resting: None, backoff: Backoff::up_to(Duration::from_secs(3)) };
        let load = self.loads.entry(link.address).or_insert_with(fresh);
        load.bytes += group.bytes().len();
        load.groups += 1;
        self.ack_events.push((ticket, AckEvent::Moved(DeliveryState::Sent(link.address))));
        let sender = waiting.sender.unwrap_or(self.sender);
        self.calls.push(Box::pin(async move {
            let result = match RemoteQueue::of(&link.metadata) {
                Some(_) => super::append(&link.client, sender, &group).await,
                None => flume::send_group(&link.client, &group).await.map(|()| 0),
            };
            Reply::Appended { ticket, link, waiting, result }
        }));
    }

    fn note(&mut self, reply: Reply) {
        match reply {
            Reply::Appended { ticket, link, waiting, result } => self.note_append(ticket, &link, waiting, result),
            Reply::Delivered { queue, position } => {
                if let Some(stored) = self.stored.get_mut(&queue) {
                    stored.is_polled = false;
                    stored.delivered = stored.delivered.max(position.unwrap_or(0));
                }
            }
        }
    }

    fn note_append(&mut self, ticket: u64, link: &Link, mut waiting: Waiting, result: Result<u64, rpc::Error>) {
        let size = waiting.group.as_ref().map_or(0, |group| group.bytes().len());
        let load = self.loads.get_mut(&link.address).expect("a load is kept while it has calls");
        load.bytes -= size;
        load.groups -= 1;
        let remote = RemoteQueue::of(&link.metadata);
        let position = match result {
            Ok(position) => position,
            Err(error) => {
                waiting.preferred_peer = if let rpc::Error::Refused(reason) = error {
                    self.refusals.raise(format_args!("{} takes no events: {reason}", link.address));
                    if load.resting.is_none_or(|until| until <= Instant::now()) {
                        load.resting = Some(Instant::now() + load.backoff.step());
                    }
                    self.ack_events.push((ticket, AckEvent::Moved(DeliveryState::Unsent)));
                    None
                } else {
                    link.client.close();
                    let grace =
                        if remote.is_some_and(|remote| remote.is_persistent) { PERSISTENT_GRACE } else { GRACE };
                    Some((link.address, Instant::now() + grace))
                };
                self.waiting.insert(ticket, waiting);
                return;
            }
        };
        load.resting = None;
        load.backoff.reset();
        self.refusals.clear();
        self.held_bytes -= size;
        let Some(remote) = remote else { return self.ack_events.push((ticket, AckEvent::Settled)) };
        let stored = self.stored.entry(remote.id).or_default();
        stored.address = Some(link.address);
        if remote.is_persistent || self.accepts_stored {
            stored.newest = stored.newest.max(position);
            self.ack_events.push((ticket, AckEvent::Settled));
        } else {
            stored.add(position, ticket);
            self.ack_events.push((ticket, AckEvent::Moved(DeliveryState::Stored { queue: remote.id, position })));
        }
    }
}
