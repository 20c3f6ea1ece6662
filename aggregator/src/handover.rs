//! An aggregator whose disk ends with it gives its backlog to its siblings.
//!
//! Its cursors do not move, so sidecars are not told *delivered*: those that are still there send their batch groups
//! again, and a sibling that has one knows it. The handover is for the sidecars that have gone.

use millrace_event::limits;
use millrace_queue::{Consumer, Queue, ReadResult};
use millrace_transport::hop::{AckEvent, Demand, HopClient};
use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Runs until the siblings have stored everything. `left` is kept at the events that they have not.
pub async fn hand_over(queue: &Queue, consumers: &[Consumer], hop_client: &mut HopClient, left: &AtomicU64) {
    let mut next = queue.start();
    let end = queue.end();
    let mut sent = HashMap::new();
    hop_client.accepts_stored = true;
    hop_client.begin_shutdown();
    loop {
        hop_client.review();
        for (ticket, _) in
            hop_client.take_ack_events().into_iter().filter(|(_, ack_events)| *ack_events == AckEvent::Settled)
        {
            sent.remove(&ticket);
        }
        while next < end && hop_client.want() == Some(Demand::New) {
            let records = match queue.alarm().watch(queue.read(next, end, limits::BATCH_BYTES)) {
                Some(ReadResult::Records(records)) => records,
                Some(ReadResult::Gap(to)) => {
                    next = to;
                    continue;
                }
                None => return,
            };
            for record in records {
                next = record.end();
                let done = consumers.iter().filter(|consumer| consumer.position() >= next).map(Consumer::name);
                let group = Some(done.collect::<Vec<_>>())
                    .filter(|done| !done.is_empty())
                    .map_or(record.group.clone(), |done| record.group.skipping(&done));
                sent.insert(record.start.byte, group.events() as u64);
                hop_client.relay(record.start.byte, group, record.dedup_key.map(|dedup_key| dedup_key.sender));
            }
        }
        left.store(end.event - next.event + sent.values().sum::<u64>(), Relaxed);
        if left.load(Relaxed) == 0 {
            return;
        }
        hop_client.wait().await;
    }
}
