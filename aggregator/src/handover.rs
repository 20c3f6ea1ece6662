//! An aggregator whose disk ends with it gives its backlog to its siblings.
//!
//! Its cursors do not move, so sidecars are not told *delivered*: those that are still there send their batch groups
//! again, and a sibling that has one knows it. The handover is for the sidecars that have gone.

use millrace_common::alarm::Alarm;
use millrace_crds::{LogPipeline, report::Component};
use millrace_event::limits;
use millrace_queue::{Consumer, Position, Queue, ReadResult, Record};
use millrace_transport::{
    balancer::Balancer,
    hop::{self, AckEvent, Demand, HopClient},
    net::Dialer,
};
use std::collections::HashMap;

pub struct Handover {
    client: HopClient,
    queue: Queue,
    consumers: Vec<Consumer>,
    /// The first record that has not been sent. There is none until the handover begins.
    next: Option<Position>,
    /// The events of each record that is on its way, by its first byte.
    in_flight: HashMap<u64, u64>,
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
        let options = hop::connect_options(dialer, pipeline.qualified_name());
        let balancer = Balancer::start(siblings, options, Alarm::new(pipeline.name(), Component::Siblings));
        let sender = millrace_common::random_id().max(1);
        let mut client = HopClient::new(balancer, sender, Alarm::new(pipeline.name(), Component::Handover));
        client.accepts_stored = true;
        client.begin_shutdown();
        Self { client, queue, consumers, next: None, in_flight: HashMap::new() }
    }

    pub fn is_connected(&self) -> bool {
        !self.client.links().is_empty()
    }

    pub fn begin(&mut self) {
        self.next = Some(self.queue.start());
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
        let end = self.queue.end();
        while let Some(next) = self.next
            && next < end
            && self.client.demand() == Some(Demand::New)
        {
            match self.queue.alarm().watch(self.queue.read(next, end, limits::BATCH_BYTES)) {
                Some(ReadResult::Records(records)) => records.into_iter().for_each(|record| self.send(record)),
                Some(ReadResult::Gap(to)) => self.next = Some(to),
                None => return,
            }
        }
    }

    fn send(&mut self, record: Record) {
        let end = record.end();
        let done: Vec<_> = self.consumers.iter().filter(|sink| sink.position() >= end).map(Consumer::name).collect();
        let group = if done.is_empty() { record.group } else { record.group.skipping(&done) };
        self.next = Some(end);
        self.in_flight.insert(record.start.byte, group.events() as u64);
        self.client.relay(record.start.byte, group, record.dedup_key.map(|key| key.sender));
    }
}
