//! An aggregator whose disk ends with it gives its backlog to its siblings.
//!
//! Its cursors do not move, so sidecars are not told *delivered*: those that are still there send their parcels
//! again, and a sibling that has one knows it. The handover is for the sidecars that have gone.

use millrace_engine::{
    hop::{Courier, News, Want},
    limits,
    queue::{Consumer, Queue, Stretch},
};
use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Runs until the siblings have stored everything. `left` is kept at the events that they have not.
pub async fn hand_over(queue: &Queue, consumers: &[Consumer], courier: &mut Courier, left: &AtomicU64) {
    let (mut next, end) = (queue.start(), queue.end());
    let mut sent = HashMap::new();
    courier.accepts_stored = true;
    courier.hurry();
    loop {
        courier.review();
        for (ticket, _) in courier.take_news().into_iter().filter(|(_, news)| *news == News::Settled) {
            sent.remove(&ticket);
        }
        while next < end && courier.want() == Some(Want::New) {
            let records = match queue.alarm().watch(queue.read(next, end, limits::BATCH_BYTES)) {
                Some(Stretch::Records(records)) => records,
                Some(Stretch::Gap(to)) => {
                    next = to;
                    continue;
                }
                None => return,
            };
            for record in records {
                next = record.end();
                let done = consumers.iter().filter(|consumer| consumer.position() >= next).map(Consumer::name);
                let parcel = Some(done.collect::<Vec<_>>())
                    .filter(|done| !done.is_empty())
                    .map_or(record.parcel.clone(), |done| record.parcel.skipping(&done));
                sent.insert(record.start.byte, parcel.events() as u64);
                courier.relay(record.start.byte, parcel, record.sending.map(|sending| sending.sender));
            }
        }
        left.store(end.event - next.event + sent.values().sum::<u64>(), Relaxed);
        if left.load(Relaxed) == 0 {
            return;
        }
        courier.wait().await;
    }
}
