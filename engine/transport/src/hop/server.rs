//! The aggregator's end of the hop.

use millrace_crds::report::{SidecarReport, SidecarSources};
use millrace_event::{
    avro::{Malformed, Reader, put_bytes},
    batch::BatchGroup,
};
use millrace_queue::{AckMode, DedupKey, Queue};
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use xxhash_rust::xxh3::xxh3_64;

use super::{APPEND, AWAIT_DELIVERED, LONGEST_POLL, PROTOCOL, REPORT, TIMEOUT, VERSION, key, long};
use crate::{
    net::{Budget, Stream},
    rpc::{self, Answer, Call, Meta, Protocol, Service},
};

/// How long a batch group waits for room before the sidecar is told to try elsewhere.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

/// What the receiver asks of its aggregator.
pub trait Handler: Send + Sync {
    /// While this is false, batch groups are refused. Sidecars can still learn what has been delivered.
    fn takes_events(&self) -> bool;
    /// Answers the calls of Flume's own protocol on one connection.
    fn flume_service(&self, peer: SocketAddr) -> Box<dyn Service>;
    fn hear(&self, report: SidecarReport) -> Option<SidecarSources>;
}

#[derive(Clone)]
pub struct HopServer {
    queue: Queue,
    pipeline: Option<String>,
    ack_mode: AckMode,
    limits: rpc::Limits,
    handler: Arc<dyn Handler>,
    appends: TaskTracker,
}

impl HopServer {
    pub fn new(queue: Queue, ack_mode: AckMode, pipeline: Option<String>, handler: Arc<dyn Handler>) -> Self {
        let limits = rpc::Limits { budget: Budget::waiting(12 << 20), timeout: TIMEOUT, calls: 128 };
        Self { queue, pipeline, ack_mode, limits, handler, appends: TaskTracker::new() }
    }

    /// Whether no batch group is on its way into the queue.
    pub fn is_idle(&self) -> bool {
        self.appends.is_empty()
    }

    /// Serves one sidecar until it leaves or `stop` is cancelled.
    pub async fn serve(&self, stream: Stream, peer: SocketAddr, stop: &CancellationToken) -> Result<(), rpc::Error> {
        let mut progress = self.queue.progress();
        let queue_id = progress.borrow().queue_id;
        let flume = self.handler.flume_service(peer);
        let service = Connection { server: self.clone(), queue_id, flume, stop: stop.clone() };
        tokio::select! {
            ended = rpc::serve(stream, service, &self.limits, stop) => ended,
            // The queue was damaged. Its senders find that out from the next handshake.
            _ = async { progress.wait_for(|now| now.queue_id != queue_id).await.map(drop) } => Ok(()),
        }
    }
}

struct Connection {
    server: HopServer,
    queue_id: u64,
    flume: Box<dyn Service>,
    stop: CancellationToken,
}

impl Service for Connection {
    fn protocol(&self) -> &'static Protocol {
        &PROTOCOL
    }

    fn handshake(&mut self, client: &Meta) -> Result<Meta, String> {
        if let Some(version) = client.get(key::VERSION).filter(|version| *version != VERSION) {
            return Err(format!("this aggregator speaks version {VERSION} of the hop, not {version}; upgrade it"));
        }
        // A pod's address can pass to another pipeline's aggregator.
        if let (Some(ours), Some(theirs)) = (&self.server.pipeline, client.get(key::PIPELINE))
            && ours != theirs
        {
            return Err(format!("this aggregator does not belong to the pipeline {theirs}"));
        }
        Ok(Meta::from([
            (key::VERSION.into(), VERSION.into()),
            (key::QUEUE.into(), self.queue_id.to_string()),
            (key::PERSISTENT.into(), (self.server.ack_mode == AckMode::Stored).to_string()),
        ]))
    }

    fn call(&mut self, call: Call) -> Result<Answer, rpc::Error> {
        match call.message {
            AWAIT_DELIVERED => {
                Ok(self.await_delivered(Reader(&call.parameters).length()? as u64, call.hung_up.clone()))
            }
            REPORT => {
                let report = serde_json::from_slice(Reader(&call.parameters).bytes()?)
                    .ok()
                    .filter(|_| call.parameters.len() < 64 << 10);
                let sources = report.and_then(|report| self.server.handler.hear(report));
                let mut answer = Vec::new();
                put_bytes(
                    &mut answer,
                    &sources.and_then(|sources| serde_json::to_vec(&sources).ok()).unwrap_or_default(),
                );
                Ok(Box::pin(std::future::ready(Ok(answer))))
            }
            _ if !self.server.handler.takes_events() => Ok(Box::pin(async { Err("the aggregator is ending".into()) })),
            APPEND => self.append(call),
            _ => self.flume.call(call),
        }
    }
}

impl Connection {
    fn append(&self, Call { parameters, lease, .. }: Call) -> Result<Answer, rpc::Error> {
        let mut reader = Reader(&parameters);
        let sender = reader.long()?.cast_unsigned();
        let digest = reader.long()?.cast_unsigned();
        if xxh3_64(reader.0) != digest {
            return Err(Malformed::new("a parcel was damaged on its way").into());
        }
        let group = BatchGroup::decode(parameters.slice_ref(reader.0))?;
        // What a sibling has handed over must be known when its sidecar sends it again.
        let is_marked = group.unmarked().len() < group.bytes().len();
        let dedup_key = DedupKey { sender, digest: if is_marked { xxh3_64(group.unmarked()) } else { digest } };
        let queue = self.server.queue.clone();
        let counted = self.server.appends.token();
        Ok(Box::pin(async move {
            let _held = (lease, counted);
            let position = queue.append(vec![group], Some(dedup_key), WAIT_FOR_ROOM).await;
            position.map(long).map_err(|error| error.to_string())
        }))
    }

    fn await_delivered(&self, beyond: u64, hung_up: CancellationToken) -> Answer {
        let mut progress = self.server.queue.progress();
        let queue_id = self.queue_id;
        let stop = self.stop.clone();
        Box::pin(async move {
            tokio::select! {
                _ = async { progress.wait_for(|now| now.delivered > beyond).await.map(drop) } => {}
                () = tokio::time::sleep(LONGEST_POLL) => {}
                () = hung_up.cancelled() => {}
                () = stop.cancelled() => {}
            }
            let now = *progress.borrow();
            Ok(long(if now.queue_id == queue_id { now.delivered } else { 0 }))
        })
    }
}
