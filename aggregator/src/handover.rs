//! An aggregator whose disk ends with it gives its backlog to its siblings.
//!
//! Its cursors do not move, so sidecars are not told *delivered*. They learn from the siblings where their batch groups
//! have gone, and keep them until they are delivered there. Listeners' clients cannot do that, so they are answered once a
//! sibling has stored their events.

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_common::alarm::Alarm;
use millrace_crds::{LogPipeline, report::Component};
use millrace_event::{limits, time};
use millrace_queue::{Consumer, Position, Queue, ReadResult, Record};
use millrace_sources::Receipt;
use millrace_transport::{
    balancer::{Balancer, Link},
    hop::{self, AckEvent, CheckpointFolder, ClosedQueue, Demand, HopClient},
    net::Dialer,
};
use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

/// For the siblings to be reached and told what became of the queue.
const TIME_TO_TELL: Duration = Duration::from_secs(2);
/// Handing over frees no room, and listeners must still store what their clients have written.
const ROOM_FOR_LISTENERS: u64 = 64 << 20;

pub struct Handover {
    client: HopClient,
    queue: Queue,
    consumers: Vec<Consumer>,
    /// The first record that has not been sent. There is none until the handover begins.
    next: Option<Position>,
    /// Where the queue was first found damaged. Senders must send everything after that again.
    first_gap: Option<u64>,
    /// The events of each record that is on its way, by its position.
    in_flight: BTreeMap<u64, u64>,
}

impl Handover {
    /// Begins to connect. Each of `siblings` is `host:port`.
    pub fn connect(
        pipeline: &LogPipeline,
        siblings: Vec<String>,
        dialer: Dialer,
        queue: Queue,
        consumers: Vec<Consumer>,
    ) -> Self {
        let options = hop::handover_options(dialer, pipeline.qualified_name());
        let balancer = Balancer::start(siblings, options, Alarm::new(pipeline.name(), Component::Siblings));
        let sender = millrace_common::random_id().max(1);
        let mut client = HopClient::new(balancer, sender, Alarm::new(pipeline.name(), Component::Handover));
        client.accepts_stored = true;
        client.begin_shutdown();
        Self { client, queue, consumers, next: None, first_gap: None, in_flight: BTreeMap::new() }
    }

    pub fn is_connected(&self) -> bool {
        !self.client.links().is_empty()
    }

    pub fn begin(&mut self) {
        let (_, capacity) = self.queue.fill();
        self.queue.set_capacity(capacity.saturating_add(ROOM_FOR_LISTENERS));
        self.next = Some(self.queue.start());
    }

    /// The events before this position are delivered, or stored by a sibling.
    fn handed_over(&self) -> u64 {
        let not_stored = [self.in_flight.keys().next().copied(), self.first_gap, self.next.map(|next| next.event)];
        not_stored.into_iter().flatten().min().unwrap_or(0)
    }

    /// The events that no sibling has stored, once the handover has begun.
    pub fn left(&self) -> Option<u64> {
        Some(self.queue.end().event - self.next?.event + self.in_flight.values().sum::<u64>())
    }

    /// Waits for something to happen. It is safe to cancel.
    pub async fn wait(&mut self) {
        self.client.wait().await;
    }

    /// Takes in the siblings' answers, and sends what there is room for.
    pub fn advance(&mut self) {
        self.client.process_replies();
        for (id, _) in self.client.take_ack_events().into_iter().filter(|(_, event)| *event == AckEvent::Settled) {
            self.in_flight.remove(&id);
        }
        millrace_sources::note_handed_over(Receipt { queue_id: self.queue.id(), position: self.handed_over() });
        let end = self.queue.end();
        while let Some(next) = self.next
            && next < end
            && self.client.demand() == Some(Demand::New)
        {
            match self.queue.alarm().watch(self.queue.read(next, end, limits::BATCH_BYTES)) {
                Some(ReadResult::Records(records)) => records.into_iter().for_each(|record| self.send(record)),
                Some(ReadResult::Gap(to)) => {
                    // The queue also drops what every sink has come past in the meantime.
                    if to > self.queue.start() {
                        self.first_gap.get_or_insert(next.event);
                    }
                    self.next = Some(to);
                }
                None => return,
            }
        }
    }

    /// Tells the siblings what became of this queue, and of the `earlier` ones that it was told of. The sinks have stopped.
    /// They also get the sidecars' `checkpoints`. Returns whether any may have heard.
    pub async fn close(self, earlier: Vec<ClosedQueue>, checkpoints: &CheckpointFolder) -> bool {
        let newest = self.queue.newest_groups(hop::NEWEST_GROUPS);
        let own = ClosedQueue {
            id: self.queue.id(),
            closed_at: time::now(),
            sinks: self.consumers.iter().map(|sink| (sink.name().into(), sink.position().event)).collect(),
            handed_over: self.handed_over(),
            successors: self.client.queues(),
            newest_groups: newest.into_iter().map(|(key, position)| (key.sender, key.digest, position)).collect(),
        };
        let tell = async |link: Link| {
            for queue in [&own].into_iter().chain(earlier.iter().rev()) {
                let _ = hop::note_closed_queue(&link.client, queue).await;
            }
            for checkpoint in checkpoints.keys().into_iter().filter_map(|key| checkpoints.get(key)) {
                checkpoint.leave_with(std::slice::from_ref(&link)).await;
            }
        };
        let balancer = self.client.balancer();
        let mut changes = balancer.changes();
        let mut told = HashSet::new();
        let mut calls = FuturesUnordered::new();
        // An address that drops packets takes long to fail, and must not keep the others waiting.
        let tell_all = async {
            loop {
                let is_complete = balancer.untried_hosts().is_empty();
                let links = balancer.links().into_iter().filter(hop::knows_closed_queues);
                calls.extend(links.filter(|link| told.insert(link.address)).map(&tell));
                tokio::select! {
                    Some(()) = calls.next() => {}
                    _ = changes.changed(), if !is_complete => {}
                    else => return,
                }
            }
        };
        let _ = tokio::time::timeout(TIME_TO_TELL, tell_all).await;
        !told.is_empty()
    }

    fn send(&mut self, record: Record) {
        let end = record.end();
        let done: Vec<_> = self.consumers.iter().filter(|sink| sink.position() >= end).map(Consumer::name).collect();
        let group = if done.is_empty() { record.group } else { record.group.skipping(&done) };
        self.next = Some(end);
        self.in_flight.insert(record.start.event, group.events() as u64);
        self.client.relay(record.start.event, group, record.dedup_key.map(|key| key.sender));
    }
}
