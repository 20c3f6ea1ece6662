//! Answers Flume's calls.

use millrace_common::lock;
use millrace_event::time;
use millrace_transport::{
    flume,
    rpc::{self, Answer, Call, Protocol, Service},
};
use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;

use super::{
    events::{Events, add_event},
    in_doubt::{InDoubt, fingerprint},
};
use crate::{
    batcher::Batcher,
    listener::{ListenerContext, READ_TIMEOUT, Rejection, WAIT_FOR_ROOM},
    queue_writer::{QueueWriter, Receipt},
};

/// Flume ignores shorter time-outs, so a client that leaves sooner has not given up waiting.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(900);

/// Takes Flume's events, on an `avro` source's port or on the hop's.
#[derive(Clone)]
pub struct FlumeReceiver {
    pub(super) context: Arc<ListenerContext>,
    pub(super) in_doubt: Arc<Mutex<InDoubt>>,
}

/// Events of a call that an earlier call has stored, each by its fingerprint.
type Repeats = Vec<(u64, Receipt)>;

impl FlumeReceiver {
    pub fn new(writer: QueueWriter) -> Self {
        Self { context: Arc::new(ListenerContext::new(writer)), in_doubt: Arc::default() }
    }

    pub fn service(&self, peer: SocketAddr) -> impl Service + use<> {
        FlumeService { receiver: self.clone(), peer, batcher: None }
    }

    /// Puts the events into `batcher`, but for those that are in the queue already.
    fn read_new(&self, events: &Events, batcher: &mut Batcher, peer: SocketAddr) -> Result<Repeats, Rejection> {
        let mut in_doubt = Some(lock(&self.in_doubt));
        // Nearly always there are none, and then connections need not wait for each other.
        in_doubt.take_if(|in_doubt| in_doubt.is_empty());
        let now = time::now();
        let mut repeats = Repeats::new();
        let mut inflated = Vec::new();
        events.for_each(|event| {
            if let Some(in_doubt) = &mut in_doubt {
                let fingerprint = fingerprint(peer.ip(), event.encoded);
                if let Some(receipt) = in_doubt.take(fingerprint, self.context.writer.queue_id()) {
                    repeats.push((fingerprint, receipt));
                    return Ok(());
                }
            }
            add_event(batcher, event, now, &mut inflated)
        })?;
        Ok(repeats)
    }

    /// Whether the events are safe, or `None` if the client has given up before that was known.
    async fn await_safe(&self, receipt: Receipt, began: Instant, hung_up: &CancellationToken) -> Option<bool> {
        let is_safe = || self.context.writer.is_safe(receipt);
        match hung_up.run_until_cancelled(is_safe()).await {
            None if began.elapsed() < SHORTEST_TIMEOUT => tokio::time::timeout(READ_TIMEOUT, is_safe()).await.ok(),
            answer => answer,
        }
    }

    fn note_in_doubt(&self, events: &Events, peer: SocketAddr, receipt: Receipt) {
        let mut in_doubt = lock(&self.in_doubt);
        let _ = events.for_each(|event| {
            in_doubt.add(fingerprint(peer.ip(), event.encoded), receipt);
            Ok(())
        });
    }
}

struct FlumeService {
    receiver: FlumeReceiver,
    peer: SocketAddr,
    /// Made on first use, as most of the hop's connections never need it.
    batcher: Option<Box<Batcher>>,
}

impl Service for FlumeService {
    fn protocol(&self) -> &'static Protocol {
        &flume::PROTOCOL
    }

    fn call(&mut self, Call { message, parameters, reservation, hung_up }: Call) -> Result<Answer, rpc::Error> {
        let events = match message {
            "append" | "appendBatch" => Events { parameters, is_array: message == "appendBatch" },
            _ => return Ok(Box::pin(std::future::ready(Err(format!("there is no message named {message:.100}"))))),
        };
        let receiver = self.receiver.clone();
        let peer = self.peer;
        let hung_up = hung_up.clone();
        let began = Instant::now();
        let batcher = self.batcher.get_or_insert_with(|| receiver.context.writer.batcher(peer.ip()).into());
        let repeats = receiver.read_new(&events, batcher, peer).map_err(|rejection| match rejection {
            Rejection::Malformed(error) => error.into(),
            _ => rpc::Error::TooLarge,
        })?;
        let groups = batcher.take();
        Ok(Box::pin(async move {
            let _reservation = reservation;
            let mut receipt = match receiver.context.store(groups, WAIT_FOR_ROOM).await {
                Ok(receipt) => receipt,
                Err(error) => {
                    for (fingerprint, receipt) in repeats {
                        lock(&receiver.in_doubt).add(fingerprint, receipt);
                    }
                    receiver.context.note_rejection(peer, &error.into());
                    return Ok(vec![flume::FAILED]);
                }
            };
            receipt.position = repeats.iter().map(|(_, earlier)| earlier.position).fold(receipt.position, u64::max);
            let is_safe = receiver.await_safe(receipt, began, &hung_up).await;
            if is_safe.is_none() {
                receiver.note_in_doubt(&events, peer, receipt);
            }
            Ok(vec![if is_safe == Some(true) { flume::OK } else { flume::FAILED }])
        }))
    }
}
