//! The aggregator's end of the hop.

use millrace_common::lock;
use millrace_crds::{
    contract::ContractVersion,
    report::{SidecarReport, SidecarSources},
};
use millrace_event::{
    avro::{Malformed, Reader, put_bytes},
    batch::BatchGroup,
};
use millrace_queue::{AckMode, AppendOptions, DedupKey, Queue};
use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    append::{AppendHead, Receipt},
    checkpoints::{Checkpoint, CheckpointFolder},
    closed::{ClosedQueue, ClosedQueues},
    flow::FlowControl,
    hello::{ClientHello, ClientRole, ServerHello},
    messages::{
        APPEND, APPEND_GROUP, AWAIT_DELIVERED, AWAIT_PROGRESS, AWAIT_ROOM, FIND_CHECKPOINT, FIND_CLOSED_QUEUES,
        KEEP_CHECKPOINT, NOTE_CLOSED_QUEUE, PROTOCOL, REPORT, TIMEOUT, json, long,
    },
    progress::Progress,
};
use crate::{
    net::{MemoryBudget, Stream},
    rpc::{self, Answer, Call, Meta, Protocol, Service},
};

/// How long a batch group waits for room before the sidecar is told to try elsewhere.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(4);
const LONGEST_LINGER: Duration = Duration::from_millis(250);
/// How long the answer to a quiet sender waits to say *delivered* too.
const WAIT_FOR_DELIVERY: Duration = Duration::from_millis(500);
const SHUTTING_DOWN: &str = "the aggregator is shutting down";
const LARGEST_REPORT: usize = 1 << 20;

/// What the server asks of its aggregator.
pub trait Handler: Send + Sync {
    /// While this is false, batch groups are refused. Sidecars can still learn what has been delivered.
    fn takes_events(&self) -> bool;
    fn is_a_sink_failing(&self) -> bool;
    /// Answers the calls of Flume's own protocol on one connection.
    fn flume_service(&self, peer: SocketAddr) -> Box<dyn Service>;
    fn checkpoints(&self) -> CheckpointFolder;
    /// Returns newer sources for the sidecar, if there are any that it can follow.
    fn report(&self, report: SidecarReport, version: ContractVersion) -> Option<SidecarSources>;
}

#[derive(Clone)]
pub struct HopServer {
    queue: Queue,
    pipeline: Option<String>,
    ack_mode: AckMode,
    limits: rpc::Limits,
    handler: Arc<dyn Handler>,
    flow: FlowControl,
    appends: TaskTracker,
    closed_queues: Arc<Mutex<ClosedQueues>>,
}

impl HopServer {
    pub fn new(queue: Queue, ack_mode: AckMode, pipeline: Option<String>, handler: Arc<dyn Handler>) -> Self {
        let limits = rpc::Limits { budget: MemoryBudget::waiting(12 << 20), timeout: TIMEOUT, calls: 128 };
        let flow = FlowControl::new(queue.clone(), handler.clone());
        Self {
            queue,
            pipeline,
            ack_mode,
            limits,
            handler,
            flow,
            appends: TaskTracker::new(),
            closed_queues: Arc::default(),
        }
    }

    /// Those that siblings have told of, oldest first.
    pub fn closed_queues(&self) -> Vec<ClosedQueue> {
        lock(&self.closed_queues).all()
    }

    /// Whether no batch group is on its way into the queue.
    pub fn is_idle(&self) -> bool {
        self.appends.is_empty()
    }

    /// A batch group may still be lingering on its way in.
    async fn find_once_idle(&self, dedup_key: DedupKey) -> Option<u64> {
        if !self.is_idle() {
            tokio::time::sleep(2 * LONGEST_LINGER).await;
        }
        self.queue.find(dedup_key)
    }

    /// Serves one sidecar until it leaves or `stop` is cancelled.
    pub async fn serve(&self, stream: Stream, peer: SocketAddr, stop: &CancellationToken) -> Result<(), rpc::Error> {
        let mut ids = self.queue.watch_id();
        let queue_id = *ids.borrow();
        let flume = self.handler.flume_service(peer);
        let service = Connection {
            server: self.clone(),
            version: ContractVersion::OLDEST,
            role: ClientRole::Sibling,
            queue_id,
            flume,
            stop: stop.clone(),
        };
        tokio::select! {
            ended = rpc::serve(stream, service, &self.limits, stop) => ended,
            // The queue was damaged. Its senders find that out from the next handshake.
            _ = async { ids.wait_for(|&id| id != queue_id).await.map(drop) } => Ok(()),
        }
    }
}

struct Connection {
    server: HopServer,
    version: ContractVersion,
    role: ClientRole,
    queue_id: u64,
    flume: Box<dyn Service>,
    stop: CancellationToken,
}

impl Service for Connection {
    fn protocol(&self) -> &'static Protocol {
        &PROTOCOL
    }

    fn handshake(&mut self, client: &Meta) -> Result<Meta, String> {
        let hello = ClientHello::from_meta(client);
        self.role = hello.role;
        let negotiated = hello.negotiate(self.server.pipeline.as_deref());
        self.version = negotiated.map_err(|error| error.to_string())?;
        Ok(ServerHello { version: self.version, queue_id: self.queue_id, ack_mode: self.server.ack_mode }.to_meta())
    }

    fn call(&mut self, call: Call) -> Result<Answer, rpc::Error> {
        if self.version == ContractVersion::OLDEST
            && matches!(call.message, APPEND | REPORT)
            && let Err(error) = self.server.handler.checkpoints().note_version_1_sidecar()
        {
            tracing::debug!("{error}");
        }
        match call.message {
            AWAIT_DELIVERED => {
                let beyond = Reader(&call.parameters).length()? as u64;
                let poll = self.poll(&call);
                Ok(Box::pin(async move {
                    Ok(long(poll.progress(|now| now.delivered > beyond, LONGEST_POLL).await.delivered))
                }))
            }
            AWAIT_PROGRESS => {
                let mark = Reader(&call.parameters).long()?.cast_unsigned();
                let poll = self.poll(&call);
                Ok(Box::pin(async move {
                    let mut answer = Vec::new();
                    poll.progress(|now| now.mark != mark, LONGEST_POLL).await.write(&mut answer);
                    Ok(answer)
                }))
            }
            AWAIT_ROOM => {
                let poll = self.poll(&call);
                let flow = self.server.flow.clone();
                Ok(Box::pin(async move { Ok(vec![poll.until(flow.room(), LONGEST_POLL).await.into()]) }))
            }
            REPORT => Ok(answer(Ok(self.report(Reader(&call.parameters).bytes()?)))),
            NOTE_CLOSED_QUEUE => {
                let queue = serde_json::from_slice(Reader(&call.parameters).bytes()?);
                lock(&self.server.closed_queues).add(queue.map_err(|_| Malformed::new("that is not a closed queue"))?);
                Ok(answer(Ok(Vec::new())))
            }
            FIND_CLOSED_QUEUES => {
                let sender = Reader(&call.parameters).long()?.cast_unsigned();
                Ok(answer(Ok(json(&lock(&self.server.closed_queues).for_sender(sender)))))
            }
            KEEP_CHECKPOINT => {
                let checkpoint = Checkpoint::decode(&call.parameters)?;
                let folder = self.server.handler.checkpoints();
                Ok(on_disk_thread(move || {
                    let _held = call.reservation;
                    folder.keep(checkpoint).map(|()| Vec::new()).map_err(|error| error.to_string())
                }))
            }
            FIND_CHECKPOINT => {
                let key = Reader(&call.parameters).long()?.cast_unsigned();
                let folder = self.server.handler.checkpoints();
                let none = Checkpoint { key, time: 0, content: Default::default() };
                Ok(on_disk_thread(move || Ok(folder.get(key).unwrap_or(none).encode())))
            }
            APPEND => self.append(call, ContractVersion::OLDEST),
            APPEND_GROUP => self.append(call, ContractVersion::CURRENT),
            _ if !self.server.handler.takes_events() => Ok(answer(Err(SHUTTING_DOWN.into()))),
            _ => self.flume.call(call),
        }
    }
}

fn answer(result: Result<Vec<u8>, String>) -> Answer {
    Box::pin(std::future::ready(result))
}

fn on_disk_thread(work: impl FnOnce() -> Result<Vec<u8>, String> + Send + 'static) -> Answer {
    Box::pin(async { tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())? })
}

impl Connection {
    fn append(&self, call: Call, version: ContractVersion) -> Result<Answer, rpc::Error> {
        let poll = self.poll(&call);
        let Call { parameters, reservation, .. } = call;
        let mut reader = Reader(&parameters);
        let AppendHead { sender, digest, first_digest, linger, is_final } = AppendHead::read(&mut reader, version)?;
        if xxh3_64(reader.0) != digest {
            return Err(Malformed::new("a batch was damaged on its way").into());
        }
        let group = BatchGroup::decode(parameters.slice_ref(reader.0))?;
        // What a sibling has handed over must be known when its sidecar sends it again.
        let is_marked = group.unmarked().len() < group.bytes().len();
        let digest = first_digest.unwrap_or_else(|| if is_marked { xxh3_64(group.unmarked()) } else { digest });
        let dedup_key = DedupKey { sender, digest };
        let options = AppendOptions { dedup_key: Some(dedup_key), linger: linger.min(LONGEST_LINGER), is_final };
        let server = self.server.clone();
        let counted = server.handler.takes_events().then(|| server.appends.token());
        let is_collector = self.role == ClientRole::Collector && self.version > ContractVersion::OLDEST;
        Ok(Box::pin(async move {
            let position = match counted {
                Some(_counted) => server
                    .queue
                    .append_with(vec![group], options, WAIT_FOR_ROOM)
                    .await
                    .map_err(|error| error.to_string())?,
                // To refuse one that is here already would send it to a second aggregator. But a sibling, which may be
                // this very aggregator, must not leave its backlog with one that is leaving too.
                None if is_collector => server.find_once_idle(dedup_key).await.ok_or(SHUTTING_DOWN)?,
                None => return Err(SHUTTING_DOWN.into()),
            };
            drop(reservation);
            let mut receipt = Receipt { position, ..Receipt::default() };
            if version > ContractVersion::OLDEST {
                let awaits_delivery = server.ack_mode == AckMode::Delivered && !linger.is_zero() && !is_final;
                let is_enough = |now: &millrace_queue::Progress| !awaits_delivery || now.furthest >= position;
                receipt.progress = Some(poll.progress(is_enough, WAIT_FOR_DELIVERY).await);
                receipt.is_congested = server.flow.is_congested();
            }
            Ok(receipt.encode())
        }))
    }

    fn report(&self, json: &[u8]) -> Vec<u8> {
        let report = if json.len() < LARGEST_REPORT { serde_json::from_slice(json).ok() } else { None };
        let edit = report.and_then(|report| self.server.handler.report(report, self.version));
        let mut answer = Vec::new();
        put_bytes(&mut answer, &edit.map(|edit| serde_json::to_vec(&edit).expect("plain data")).unwrap_or_default());
        answer
    }

    fn poll(&self, call: &Call) -> LongPoll {
        let queue = self.server.queue.clone();
        LongPoll { queue, queue_id: self.queue_id, hung_up: call.hung_up.clone(), stop: self.stop.clone() }
    }
}

/// A call whose answer waits for something.
struct LongPoll {
    queue: Queue,
    queue_id: u64,
    hung_up: CancellationToken,
    stop: CancellationToken,
}

impl LongPoll {
    /// Returns whether `awaited` has ended, and not the time or the connection.
    async fn until(&self, awaited: impl Future<Output = ()>, timeout: Duration) -> bool {
        tokio::select! {
            biased;
            () = awaited => true,
            () = tokio::time::sleep(timeout) => false,
            () = self.hung_up.cancelled() => false,
            () = self.stop.cancelled() => false,
        }
    }

    /// The sinks' progress, as soon as it `is_enough`, and at the latest after `timeout`.
    async fn progress(&self, is_enough: impl Fn(&millrace_queue::Progress) -> bool, timeout: Duration) -> Progress {
        let mut progress = self.queue.progress();
        self.until(async { drop(progress.wait_for(is_enough).await) }, timeout).await;
        Progress::of(&self.queue, self.queue_id)
    }
}
