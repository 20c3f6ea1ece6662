//! Answers Flume's calls.

use millrace_common::lock;
use millrace_event::time;
use millrace_transport::{
    flume,
    net::OverBudget,
    rpc::{self, Answer, Call, Protocol, Service},
};
use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::Mutex as Turn;
use tokio_util::sync::CancellationToken;

use super::{
    events::{Events, Scratch, add_event},
    in_doubt::{CallOrder, InDoubt, Repeats},
};
use crate::{
    batcher::Batcher,
    listener::{
        ListenerContext, READ_TIMEOUT, Rejection, WAIT_FOR_ROOM,
        decoding::{self, Decoded, Message},
    },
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

struct Append {
    events: Events,
    repeats: Repeats,
}

impl Message for Append {
    fn size(&self) -> usize {
        self.events.parameters.len()
    }

    fn decode(&self, batcher: &mut Batcher, _: &mut Vec<u8>) -> Result<(), Rejection> {
        let now = time::now();
        let mut scratch = Scratch::default();
        let added = self.events.for_each(|place, event| match self.repeats.has(place, event.is_named()) {
            true => Ok(()),
            false => add_event(batcher, &event, now, &mut scratch),
        });
        added.inspect_err(|_| batcher.discard())
    }
}

impl FlumeReceiver {
    pub fn new(writer: QueueWriter) -> Self {
        Self { context: Arc::new(ListenerContext::new(writer)), in_doubt: Arc::default() }
    }

    pub fn service(&self, peer: SocketAddr) -> impl Service + use<> {
        self.service_until(peer, CancellationToken::new())
    }

    /// For a connection that is no longer read once `stop` is cancelled.
    pub(super) fn service_until(&self, peer: SocketAddr, stop: CancellationToken) -> impl Service + use<> {
        FlumeService { receiver: self.clone(), peer, stop, batcher: None, turn: Arc::default() }
    }

    async fn store(&self, decoded: Decoded) -> Result<Receipt, Rejection> {
        decoded.outcome?;
        let receipt = self.context.store(decoded.groups, WAIT_FOR_ROOM).await?;
        drop(decoded.room);
        Ok(receipt)
    }

    /// Whether the events are safe, or `None` if the client has given up before that was known.
    async fn await_safe(
        &self,
        receipt: Receipt,
        began: Instant,
        hung_up: &CancellationToken,
        stop: &CancellationToken,
    ) -> Option<bool> {
        let is_safe = || self.context.is_safe(receipt);
        match hung_up.run_until_cancelled(is_safe()).await {
            // It is we who have stopped reading. The client still waits, and would send again after a refusal.
            None if stop.is_cancelled() => Some(is_safe().await),
            None if began.elapsed() < SHORTEST_TIMEOUT => tokio::time::timeout(READ_TIMEOUT, is_safe()).await.ok(),
            answer => answer,
        }
    }
}

struct FlumeService {
    receiver: FlumeReceiver,
    peer: SocketAddr,
    stop: CancellationToken,
    /// Made on first use, as most of the hop's connections never need it.
    batcher: Option<Box<Batcher>>,
    /// Held by a call that is decoded on a thread, so that no later one passes it.
    turn: Arc<Turn<()>>,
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
        let stop = self.stop.clone();
        let began = Instant::now();
        let order = if self.batcher.is_none() { CallOrder::First } else { CallOrder::Later };
        let writer = &receiver.context.writer;
        let batcher = self.batcher.get_or_insert_with(|| writer.batcher(peer.ip()).into());
        let repeats = lock(&receiver.in_doubt).take_repeats(peer.ip(), &events, order, writer.queue_id());
        let append = Arc::new(Append { events, repeats });
        let turn = self.turn.clone();
        let own_turn = turn.clone().try_lock_owned().ok();
        let decoded = own_turn.as_ref().and_then(|_| decoding::in_place(&*append, batcher));
        let own_turn = own_turn.filter(|_| decoded.is_none());
        if let Some(Decoded { outcome: Err(Rejection::Malformed(error)), .. }) = decoded {
            return Err(error.into());
        }
        Ok(Box::pin(async move {
            let _reservation = reservation;
            let decode = async {
                if let Some(decoded) = decoded {
                    return decoded;
                }
                let _turn = match own_turn {
                    Some(own_turn) => own_turn,
                    None => turn.lock_owned().await,
                };
                decoding::on_thread(append.clone(), receiver.context.writer.batcher(peer.ip())).await
            };
            let stored = match tokio::time::timeout(WAIT_FOR_ROOM, decode).await {
                Ok(decoded) => receiver.store(decoded).await,
                Err(_) => Err(OverBudget::ForNow.into()),
            };
            let mut receipt = match stored {
                Ok(receipt) => receipt,
                Err(rejection) => {
                    lock(&receiver.in_doubt).put_back(&append.repeats);
                    receiver.context.note_rejection(peer, &rejection);
                    return Ok(vec![flume::FAILED]);
                }
            };
            receipt.position = receipt.position.max(append.repeats.position());
            let is_safe = receiver.await_safe(receipt, began, &hung_up, &stop).await;
            if is_safe.is_none() {
                lock(&receiver.in_doubt).add_call(peer.ip(), &append.events, receipt);
            }
            Ok(vec![if is_safe == Some(true) { flume::OK } else { flume::FAILED }])
        }))
    }
}
