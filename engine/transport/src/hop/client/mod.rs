//! The sending end of the hop. It spreads batch groups over the aggregators and follows each until it is safe.
//!
//! Its owner gives each batch group an id, and must be able to make the same one again until it is settled. Nothing
//! is sent before [`HopClient::wait`] is polled, so the owner can first write down where it is going.

mod queues;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use millrace_common::alarm::Alarm;
use millrace_event::batch::BatchGroup;
use millrace_queue::{AckMode, DedupKey};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    time::Duration,
};
use tokio::{sync::watch, time::Instant};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    append::{AppendHead, Receipt},
    closed::ClosedQueue,
    hello::ServerHello,
    inquiry::Inquiry,
    messages,
    progress::Progress,
    stored::{GRACE, Stored},
    window::{self, Window},
};
use crate::{
    balancer::{Balancer, Link},
    flume, rpc,
};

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
    /// The batch group with this id, made again.
    Again(u64),
    New,
    /// A new one, but none of [`Traffic::Bulk`]: a sink is behind, so what is busy waits where it is.
    NewIfQuiet,
}

/// What kind of sender a batch group is from, which decides where and how soon it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Traffic {
    /// It is small. It goes to the same aggregator as the last, and may wait there this long for others.
    Quiet { linger: Duration },
    #[default]
    Ordinary,
    /// More is waiting behind it.
    Bulk,
}

#[derive(Default)]
struct Waiting {
    group: Option<BatchGroup>,
    sender: Option<u64>,
    first_digest: Option<u64>,
    traffic: Traffic,
    preferred_peer: Option<PreferredPeer>,
}

/// Who may have a batch group already, and so would not store it twice.
#[derive(Clone, Copy)]
struct PreferredPeer {
    address: SocketAddr,
    /// It is not known after a restart.
    queue: Option<u64>,
    /// How long to wait for them.
    until: Instant,
}

enum Reply {
    Appended(Box<Appended>),
    Progress { queue: u64, progress: Option<Progress> },
    Room { address: SocketAddr, has_room: bool },
    ClosedQueues(Vec<ClosedQueue>),
}

struct Appended {
    id: u64,
    link: Link,
    waiting: Waiting,
    result: Result<Receipt, rpc::Error>,
}

pub struct HopClient {
    balancer: Balancer,
    changes: watch::Receiver<()>,
    sender: u64,
    refusals: Alarm,
    waiting: BTreeMap<u64, Waiting>,
    calls: FuturesUnordered<BoxFuture<'static, Reply>>,
    windows: HashMap<SocketAddr, Window>,
    held_bytes: usize,
    stored: HashMap<u64, Stored>,
    /// For each batch group that has had to be sent again, the sinks that have it already.
    sinks_done: HashMap<u64, BTreeSet<String>>,
    inquiry: Inquiry,
    ack_events: Vec<(u64, AckEvent)>,
    /// Settles batch groups at *stored*, for an owner that cannot wait for *delivered*.
    pub accepts_stored: bool,
    /// Follows batch groups to *delivered* even when they are settled already, for [`Self::is_confirmed`].
    pub confirms: bool,
    /// Senders that have the same choose the same aggregator while they are quiet.
    pub affinity: u64,
    is_shutting_down: bool,
    processed_at: Instant,
}

fn queue_of(link: &Link) -> Option<u64> {
    ServerHello::from_meta(&link.metadata).map(|server| server.queue_id)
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
            windows: HashMap::new(),
            held_bytes: 0,
            stored: HashMap::new(),
            sinks_done: HashMap::new(),
            inquiry: Inquiry::default(),
            ack_events: Vec::new(),
            accepts_stored: false,
            confirms: false,
            affinity: sender,
            is_shutting_down: false,
            processed_at: Instant::now(),
        }
    }

    /// The process is shutting down, so it waits for no absent aggregator.
    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
        self.balancer.begin_shutdown();
    }

    /// Takes up a batch group that is not in memory.
    pub fn restore(&mut self, id: u64, state: DeliveryState) {
        self.changes.mark_changed();
        let preferred_peer = match state {
            DeliveryState::Stored { queue, position } => {
                return self.stored.entry(queue).or_default().add(position, id);
            }
            DeliveryState::Sent(address) => Some(PreferredPeer { address, queue: None, until: Instant::now() + GRACE }),
            DeliveryState::Unsent => None,
        };
        self.waiting.insert(id, Waiting { preferred_peer, ..Waiting::default() });
    }

    /// Stops following a batch group that is stored, or that [`Self::demand`] asked for.
    pub fn forget(&mut self, id: u64, state: DeliveryState) {
        self.waiting.remove(&id);
        if let DeliveryState::Stored { queue, position } = state {
            self.stored.entry(queue).or_default().undelivered.remove(&(position, id));
        }
    }

    /// What there is room to send now.
    pub fn demand(&self) -> Option<Demand> {
        if self.held_bytes >= HELD_BYTES || !self.balancer.can_pick(|link| self.has_room(link)) {
            return None;
        }
        // With one aggregator events stay in order, so new ones wait for those that are in doubt.
        if self.inquiry.is_under_way && self.links().len() == 1 {
            return None;
        }
        let missing = self.waiting.iter().find(|(_, waiting)| waiting.group.is_none());
        if let Some((&id, _)) = missing {
            return Some(Demand::Again(id));
        }
        if self.is_shutting_down || self.balancer.can_pick(|link| self.has_credit(link)) {
            return Some(Demand::New);
        }
        let is_congested = |link: &Link| self.windows.get(&link.address).is_some_and(|it| it.credit.is_withdrawn());
        self.balancer.can_pick(is_congested).then_some(Demand::NewIfQuiet)
    }

    pub fn send(&mut self, id: u64, group: BatchGroup, traffic: Traffic) {
        self.waiting.entry(id).or_default().traffic = traffic;
        self.relay(id, group, None);
    }

    /// For one that [`Demand::Again`] has asked for. It is known by `first_digest`, even if it is no longer the same.
    pub fn resend(&mut self, id: u64, group: BatchGroup, first_digest: Option<u64>) {
        self.waiting.entry(id).or_default().first_digest = first_digest;
        self.send(id, group, Traffic::Ordinary);
    }

    /// As [`Self::send`], in the name of the batch group's first sender.
    pub fn relay(&mut self, id: u64, group: BatchGroup, sender: Option<u64>) {
        let waiting = self.waiting.entry(id).or_default();
        let done: Vec<_> = self.sinks_done.get(&id).into_iter().flatten().map(String::as_str).collect();
        let group = if done.is_empty() { group } else { group.skipping(&done) };
        self.held_bytes += group.bytes().len();
        waiting.group = Some(group);
        waiting.sender = sender;
        self.dispatch();
    }

    pub fn take_ack_events(&mut self) -> Vec<(u64, AckEvent)> {
        for (id, _) in self.ack_events.iter().filter(|(_, event)| *event == AckEvent::Settled) {
            self.sinks_done.remove(id);
        }
        std::mem::take(&mut self.ack_events)
    }

    /// Whether everything that was stored is known to be delivered.
    pub fn is_confirmed(&self) -> bool {
        self.stored.values().all(|stored| stored.is_given_up || stored.progress.delivered >= stored.newest)
    }

    /// Each queue that has stored a batch group, with the position of the last.
    pub fn queues(&self) -> Vec<(u64, u64)> {
        self.stored.iter().map(|(&queue, stored)| (queue, stored.newest)).collect()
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

    /// Acts on what has changed. Call it after [`Self::wait`], and before [`Self::take_ack_events`].
    pub fn process_replies(&mut self) {
        self.processed_at = Instant::now();
        // Polling here would start calls that the owner has yet to write down.
        if self.ack_events.iter().all(|(_, event)| !matches!(event, AckEvent::Moved(DeliveryState::Sent(_)))) {
            while let Some(Some(reply)) = self.calls.next().now_or_never() {
                self.note(reply);
            }
        }
        let links = self.balancer.links();
        self.windows.retain(|address, window| !window.is_empty() || links.iter().any(|link| link.address == *address));
        self.follow_queues(&links);
        self.await_room(&links);
        self.dispatch();
    }

    fn next_deadline(&self) -> Option<Instant> {
        let missing = self.stored.values().filter_map(|stored| stored.missing_since);
        let missing = missing.flat_map(|since| [since + GRACE / 10, since + GRACE]);
        let paused = self.windows.values().filter_map(|window| window.paused_until);
        let preferring = self
            .waiting
            .values()
            .take(2 * window::MAX_GROUPS)
            .filter_map(|waiting| Some(waiting.preferred_peer?.until));
        // One that has passed since the last look has not been acted on, and nothing else may wake the owner.
        missing.chain(paused).chain(preferring).filter(|&deadline| deadline > self.processed_at).min()
    }

    fn has_room(&self, link: &Link) -> bool {
        self.windows.get(&link.address).is_none_or(Window::has_room)
    }

    fn has_credit(&self, link: &Link) -> bool {
        self.windows.get(&link.address).is_none_or(|window| window.has_room() && window.credit.is_available())
    }

    fn await_room(&mut self, links: &[Link]) {
        for link in links {
            let Some(Window { credit, .. }) = self.windows.get_mut(&link.address) else { continue };
            if credit.is_withdrawn() && !std::mem::replace(&mut credit.is_room_awaited, true) {
                let link = link.clone();
                self.calls.push(Box::pin(async move {
                    // After a failure, the next batch group finds out.
                    Reply::Room { address: link.address, has_room: messages::await_room(&link).await.unwrap_or(true) }
                }));
            }
        }
    }

    fn dispatch(&mut self) {
        let in_memory = self.waiting.iter().filter(|(_, waiting)| waiting.group.is_some());
        let ready: Vec<_> = in_memory.map(|(&id, waiting)| (id, waiting.preferred_peer, waiting.traffic)).collect();
        for (id, preferred_peer, traffic) in ready {
            let Some(link) = self.choose_link(preferred_peer, traffic) else { continue };
            let is_in_doubt = preferred_peer.is_some_and(|peer| peer.queue.is_none() || peer.queue != queue_of(&link));
            if !is_in_doubt || self.knows_closed_queues(&self.links()) && !self.find_in_closed_queue(id) {
                self.start_call(id, link);
            }
        }
    }

    /// If one has the waiting batch group, it is followed from there.
    fn find_in_closed_queue(&mut self, id: u64) -> bool {
        let Waiting { group: Some(group), sender, first_digest, .. } = &self.waiting[&id] else { return false };
        let digest = first_digest.unwrap_or_else(|| xxh3_64(group.unmarked()));
        let key = DedupKey { sender: sender.unwrap_or(self.sender), digest };
        let Some((queue, position)) = self.inquiry.known.find(key) else { return false };
        self.held_bytes -= group.bytes().len();
        self.waiting.remove(&id);
        // This also wakes the owner for another turn, in which it is followed.
        self.restore(id, DeliveryState::Stored { queue, position });
        self.ack_events.push((id, AckEvent::Moved(DeliveryState::Stored { queue, position })));
        true
    }

    fn choose_link(&self, preferred_peer: Option<PreferredPeer>, traffic: Traffic) -> Option<Link> {
        if let Some(PreferredPeer { address, queue, until }) = preferred_peer {
            let can_wait = Instant::now() < until && !self.is_shutting_down;
            match self.links().into_iter().find(|link| link.address == address) {
                Some(link) => {
                    let may_be_closed = queue != queue_of(&link) && messages::knows_closed_queues(&link);
                    let must_wait = may_be_closed && can_wait && !self.balancer.has_all_links();
                    return (self.has_room(&link) && !must_wait).then_some(link);
                }
                None if can_wait => return None,
                None => {}
            }
        }
        let best = match traffic {
            Traffic::Quiet { .. } => self.balancer.favourite(self.affinity, |link| self.has_room(link)),
            Traffic::Ordinary => None,
            Traffic::Bulk => self.balancer.pick(|link| self.has_credit(link)),
        };
        best.or_else(|| self.balancer.pick(|link| self.has_room(link)))
    }

    fn start_call(&mut self, id: u64, link: Link) {
        let waiting = self.waiting.remove(&id).expect("it was just listed");
        let group = waiting.group.clone().expect("only what is in memory is sent");
        let window = self.windows.entry(link.address).or_default();
        window.add(group.bytes().len());
        let mut head = AppendHead {
            sender: waiting.sender.unwrap_or(self.sender),
            first_digest: waiting.first_digest,
            is_final: self.accepts_stored,
            ..AppendHead::default()
        };
        match waiting.traffic {
            Traffic::Quiet { linger } => head.linger = linger,
            Traffic::Ordinary => {}
            Traffic::Bulk => window.credit.take(),
        }
        self.ack_events.push((id, AckEvent::Moved(DeliveryState::Sent(link.address))));
        self.calls.push(Box::pin(async move {
            let result = match ServerHello::from_meta(&link.metadata) {
                Some(_) => messages::append(&link, head, &group).await,
                None => flume::send_group(&link.client, &group).await.map(|()| Receipt::default()),
            };
            Reply::Appended(Box::new(Appended { id, link, waiting, result }))
        }));
    }

    fn note(&mut self, reply: Reply) {
        match reply {
            Reply::Appended(appended) => self.note_appended(*appended),
            Reply::Room { address, has_room } => {
                if let Some(Window { credit, .. }) = self.windows.get_mut(&address) {
                    credit.is_room_awaited = false;
                    if has_room {
                        credit.note_room();
                    }
                }
            }
            Reply::ClosedQueues(queues) => self.inquiry.finish(queues),
            Reply::Progress { queue, progress } => {
                if let Some(stored) = self.stored.get_mut(&queue) {
                    stored.is_polled = false;
                    progress.into_iter().for_each(|progress| stored.progress.merge(progress));
                }
            }
        }
    }

    fn note_appended(&mut self, Appended { id, link, waiting, result }: Appended) {
        let size = waiting.group.as_ref().map_or(0, |group| group.bytes().len());
        let window = self.windows.get_mut(&link.address).expect("a window is kept while it has calls");
        window.remove(size);
        if waiting.traffic == Traffic::Bulk {
            window.credit.give_back(result.as_ref().is_ok_and(|receipt| receipt.is_congested));
        }
        let server = ServerHello::from_meta(&link.metadata);
        match result {
            Ok(receipt) => {
                window.note_success();
                self.refusals.clear();
                self.held_bytes -= size;
                let event =
                    server.map_or(AckEvent::Settled, |server| self.note_stored(id, link.address, server, receipt));
                self.ack_events.push((id, event));
            }
            Err(rpc::Error::Refused(reason)) => {
                window.note_refusal();
                self.refusals.raise(format_args!("{} takes no events: {reason}", link.address));
                self.ack_events.push((id, AckEvent::Moved(DeliveryState::Unsent)));
                self.waiting.insert(id, Waiting { preferred_peer: None, ..waiting });
            }
            Err(_) => {
                link.client.close();
                let is_persistent = server.is_some_and(|server| server.ack_mode == AckMode::Stored);
                let until = Instant::now() + if is_persistent { PERSISTENT_GRACE } else { GRACE };
                let peer = PreferredPeer { address: link.address, queue: queue_of(&link), until };
                self.waiting.insert(id, Waiting { preferred_peer: Some(peer), ..waiting });
            }
        }
    }

    fn note_stored(&mut self, id: u64, address: SocketAddr, server: ServerHello, receipt: Receipt) -> AckEvent {
        let position = receipt.position;
        let stored = self.stored.entry(server.queue_id).or_default();
        stored.address = Some(address);
        receipt.progress.into_iter().for_each(|progress| stored.progress.merge(progress));
        if server.ack_mode == AckMode::Stored || self.accepts_stored || stored.progress.delivered >= position {
            stored.newest = stored.newest.max(position);
            return AckEvent::Settled;
        }
        stored.add(position, id);
        AckEvent::Moved(DeliveryState::Stored { queue: server.queue_id, position })
    }
}
