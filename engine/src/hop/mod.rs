//! The hop from sidecar to aggregator: Flume's protocol with the further messages of `protocol.avpr`.
//!
//! An aggregator answers a parcel twice. `appendMillraceBatch` returns once it is *stored*, with its position:
//! the number of events in the queue up to its end. `awaitDelivered` returns how far every sink has come.
//! `report` carries a sidecar's state as JSON, and returns its sources if they have changed.
//! Positions belong to the queue that the handshake named; if that queue is gone, so is what it had not delivered.

mod courier;
mod receiver;
mod stored;

pub use courier::{Courier, News, Want, Whereabouts};
pub use receiver::{Desk, Receiver};

use bytes::Bytes;
use millrace_crds::report::{SidecarReport, SidecarSources};
use std::{sync::LazyLock, time::Duration};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    avro::{Reader, put_bytes, put_long},
    batch::Parcel,
    net::{Dialer, Link, Policy},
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
    pub const LASTING: &str = "millrace.lasting";
}

/// An aggregator answers every call well within this, if only to say that nothing has changed.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_POLL: Duration = Duration::from_secs(4);

static PROTOCOL: LazyLock<Protocol> = LazyLock::new(|| Protocol::new(include_str!("protocol.avpr"), None));

/// How to connect to aggregators. `pipeline` is `namespace/name`, where there is a namespace.
pub fn policy(dialer: Dialer, pipeline: Option<String>) -> Policy {
    let mut greeting = Meta::from([(key::VERSION.into(), VERSION.into())]);
    greeting.extend(pipeline.map(|name| (key::PIPELINE.into(), name)));
    Policy {
        dialer,
        protocol: &PROTOCOL,
        greeting,
        patience: PATIENCE,
        max_backoff: Duration::from_secs(2),
        is_random: false,
    }
}

/// The queue behind a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
struct RemoteQueue {
    id: u64,
    is_lasting: bool,
}

impl RemoteQueue {
    /// `None` for a stock Flume agent.
    fn of(greeting: &Meta) -> Option<Self> {
        Some(Self { id: greeting.get(key::QUEUE)?.parse().ok()?, is_lasting: greeting.get(key::LASTING)? == "true" })
    }
}

async fn append(client: &Client, sender: u64, parcel: &Parcel) -> Result<u64, rpc::Error> {
    let mut head = Vec::new();
    put_long(&mut head, sender.cast_signed());
    put_long(&mut head, xxh3_64(parcel.bytes()).cast_signed());
    Ok(Reader(&client.call(APPEND, &head, parcel.bytes().clone()).await?).length()? as u64)
}

async fn await_delivered(client: &Client, beyond: u64) -> Result<u64, rpc::Error> {
    Ok(Reader(&client.call(AWAIT_DELIVERED, &long(beyond), Bytes::new()).await?).length()? as u64)
}

/// Tells an aggregator how this sidecar is. The answer is a newer version of its sources, if there is one.
pub async fn report(link: &Link, report: &SidecarReport) -> Option<SidecarSources> {
    RemoteQueue::of(&link.greeting)?;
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
