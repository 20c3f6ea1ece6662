//! The hop from sidecar to aggregator: Flume's protocol with the further messages of `protocol.avpr`.
//!
//! An aggregator answers a batch group twice. `appendMillraceBatch` returns once it is *stored*, with its position:
//! the number of events in the queue up to its end. `awaitDelivered` returns how far every sink has come.
//! `report` carries a sidecar's state as JSON, and returns its sources if they have changed.
//! Positions belong to the queue that the handshake named; if that queue is gone, so is what it had not delivered.

mod client;
mod server;
mod stored;

pub use client::{AckEvent, DeliveryState, Demand, HopClient};
pub use server::{Handler, HopServer};

use bytes::Bytes;
use millrace_crds::report::{SidecarReport, SidecarSources};
use millrace_event::{
    avro::{Reader, put_bytes, put_long},
    batch::BatchGroup,
};
use std::{sync::LazyLock, time::Duration};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    balancer::{ConnectOptions, Link},
    net::Dialer,
    rpc::{self, Client, Meta, Protocol},
};

/// A side refuses a version that it does not know. Messages may be added within a version.
const VERSION: &str = "1";
const APPEND: &str = "appendMillraceBatch";
const AWAIT_DELIVERED: &str = "awaitDelivered";
const REPORT: &str = "report";

mod key {
    pub const VERSION: &str = "millrace.version";
    pub const PIPELINE: &str = "millrace.pipeline";
    pub const QUEUE: &str = "millrace.queue";
    pub const PERSISTENT: &str = "millrace.lasting";
}

/// An aggregator answers every call well within this, if only to say that nothing has changed.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_POLL: Duration = Duration::from_secs(4);

static PROTOCOL: LazyLock<Protocol> = LazyLock::new(|| Protocol::new(include_str!("protocol.avpr"), None));

/// How to connect to aggregators. `pipeline` is `namespace/name`, where there is a namespace.
pub fn connect_options(dialer: Dialer, pipeline: Option<String>) -> ConnectOptions {
    let mut metadata = Meta::from([(key::VERSION.into(), VERSION.into())]);
    metadata.extend(pipeline.map(|name| (key::PIPELINE.into(), name)));
    ConnectOptions {
        dialer,
        protocol: &PROTOCOL,
        metadata,
        timeout: TIMEOUT,
        max_backoff: Duration::from_secs(2),
        is_random: false,
    }
}

/// The queue behind a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
struct RemoteQueue {
    id: u64,
    is_persistent: bool,
}

impl RemoteQueue {
    /// `None` for a stock Flume agent.
    fn of(metadata: &Meta) -> Option<Self> {
        Some(Self {
            id: metadata.get(key::QUEUE)?.parse().ok()?,
            is_persistent: metadata.get(key::PERSISTENT)? == "true",
        })
    }
}

async fn append(client: &Client, sender: u64, group: &BatchGroup) -> Result<u64, rpc::Error> {
    let mut head = Vec::new();
    put_long(&mut head, sender.cast_signed());
    put_long(&mut head, xxh3_64(group.bytes()).cast_signed());
    Ok(Reader(&client.call(APPEND, &head, group.bytes().clone()).await?).length()? as u64)
}

async fn await_delivered(client: &Client, beyond: u64) -> Result<u64, rpc::Error> {
    Ok(Reader(&client.call(AWAIT_DELIVERED, &long(beyond), Bytes::new()).await?).length()? as u64)
}

/// Tells an aggregator how this sidecar is. The answer is a newer version of its sources, if there is one.
pub async fn report(link: &Link, report: &SidecarReport) -> Option<SidecarSources> {
    RemoteQueue::of(&link.metadata)?;
    let mut parameters = Vec::new();
    put_bytes(&mut parameters, &serde_json::to_vec(report).expect("plain data"));
    let answer = link.client.call(REPORT, &parameters, Bytes::new()).await.ok()?;
    serde_json::from_slice(Reader(&answer).bytes().ok()?).ok()
}

fn long(value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    put_long(&mut out, value.cast_signed());
    out
}

#[cfg(test)]
mod tests;
