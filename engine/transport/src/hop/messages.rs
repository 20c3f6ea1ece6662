//! The hop's messages, as a client calls them.

use bytes::Bytes;
use millrace_crds::{
    contract::ContractVersion,
    report::{SidecarReport, SidecarSources},
};
use millrace_event::{
    avro::{Reader, put_bytes, put_long},
    batch::BatchGroup,
};
use millrace_queue::AckMode;
use std::{sync::LazyLock, time::Duration};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    append::{AppendHead, Receipt},
    closed::ClosedQueue,
    hello::{ClientHello, ClientRole, ServerHello},
    progress::Progress,
};
use crate::{
    balancer::{ConnectOptions, Link},
    net::Dialer,
    rpc::{self, Client, Protocol},
};

pub const APPEND: &str = "appendMillraceBatch";
pub const APPEND_GROUP: &str = "appendGroup";
pub const AWAIT_ROOM: &str = "awaitRoom";
pub const AWAIT_DELIVERED: &str = "awaitDelivered";
pub const AWAIT_PROGRESS: &str = "awaitProgress";
pub const REPORT: &str = "report";
pub const KEEP_CHECKPOINT: &str = "keepCheckpoint";
pub const FIND_CHECKPOINT: &str = "findCheckpoint";
pub const NOTE_CLOSED_QUEUE: &str = "noteClosedQueue";
pub const FIND_CLOSED_QUEUES: &str = "findClosedQueues";

/// An aggregator answers every call well within this, if only to say that nothing has changed.
pub const TIMEOUT: Duration = Duration::from_secs(10);

pub static PROTOCOL: LazyLock<Protocol> = LazyLock::new(|| Protocol::new(include_str!("protocol.avpr"), None));

/// How to connect to aggregators. `pipeline` is `namespace/name`, where there is a namespace.
pub fn connect_options(dialer: Dialer, pipeline: Option<String>) -> ConnectOptions {
    let metadata = ClientHello::new(pipeline).to_meta();
    ConnectOptions { dialer, protocol: &PROTOCOL, metadata, timeout: TIMEOUT, max_backoff: Duration::from_secs(2) }
}

/// As [`connect_options`], for an aggregator that hands over its backlog.
pub fn handover_options(dialer: Dialer, pipeline: Option<String>) -> ConnectOptions {
    let metadata = ClientHello { role: ClientRole::Sibling, ..ClientHello::new(pipeline.clone()) }.to_meta();
    ConnectOptions { metadata, ..connect_options(dialer, pipeline) }
}

/// The digest of `head` is filled in.
pub(super) async fn append(link: &Link, head: AppendHead, group: &BatchGroup) -> Result<Receipt, rpc::Error> {
    let (message, version) = if is_past_version_1(link) {
        (APPEND_GROUP, ContractVersion::CURRENT)
    } else {
        (APPEND, ContractVersion::OLDEST)
    };
    let head = AppendHead { digest: xxh3_64(group.bytes()), ..head }.encode(version);
    Ok(Receipt::read(&mut Reader(&link.client.call(message, &head, group.bytes().clone()).await?), version)?)
}

/// Returns whether there is room, as soon as there is, or after a few seconds.
pub(super) async fn await_room(link: &Link) -> Result<bool, rpc::Error> {
    Ok(link.client.call(AWAIT_ROOM, &[], Bytes::new()).await?[..] != [0])
}

/// Returns once a sink has come further than `known`, or after a few seconds.
pub(super) async fn await_progress(link: &Link, known: &Progress) -> Result<Progress, rpc::Error> {
    if is_past_version_1(link) {
        let answer = link.client.call(AWAIT_PROGRESS, &long(known.mark), Bytes::new()).await?;
        return Ok(Progress::read(&mut Reader(&answer))?);
    }
    let answer = link.client.call(AWAIT_DELIVERED, &long(known.delivered), Bytes::new()).await?;
    Ok(Progress::of_slowest_sink(Reader(&answer).length()? as u64))
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Rpc(#[from] rpc::Error),
    #[error(transparent)]
    UnreadableEdit(#[from] serde_json::Error),
}

/// Tells an aggregator how this sidecar is. The answer is a newer version of its sources, if there is one.
pub async fn report(link: &Link, report: &SidecarReport) -> Result<Option<SidecarSources>, ReportError> {
    if ServerHello::from_meta(&link.metadata).is_none() {
        return Ok(None);
    }
    let answer = link.client.call(REPORT, &json(report), Bytes::new()).await?;
    match Reader(&answer).bytes().map_err(rpc::Error::from)? {
        [] => Ok(None),
        edit => Ok(Some(serde_json::from_slice(edit)?)),
    }
}

pub fn is_past_version_1(link: &Link) -> bool {
    ServerHello::from_meta(&link.metadata).is_some_and(|server| server.version > ContractVersion::OLDEST)
}

/// A queue on a disk that is kept is never closed for good.
pub fn knows_closed_queues(link: &Link) -> bool {
    is_past_version_1(link)
        && ServerHello::from_meta(&link.metadata).is_some_and(|server| server.ack_mode == AckMode::Delivered)
}

pub async fn note_closed_queue(client: &Client, queue: &ClosedQueue) -> Result<(), rpc::Error> {
    client.call(NOTE_CLOSED_QUEUE, &json(queue), Bytes::new()).await.map(drop)
}

pub async fn find_closed_queues(client: &Client, sender: u64) -> Option<Vec<ClosedQueue>> {
    let answer = client.call(FIND_CLOSED_QUEUES, &long(sender), Bytes::new()).await.ok()?;
    serde_json::from_slice(Reader(&answer).bytes().ok()?).ok()
}

/// As Avro's `bytes`.
pub fn json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, &serde_json::to_vec(value).expect("plain data"));
    out
}

pub fn long(value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    put_long(&mut out, value.cast_signed());
    out
}
