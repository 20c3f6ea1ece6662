//! Flume's own protocol, and the sending side of it.

mod events;

pub use events::{Events, for_each_header};

use bytes::Bytes;
use millrace_common::backoff::Backoff;
use millrace_event::{Event, avro::put_long, batch::BatchGroup};
use std::{ops::Range, sync::LazyLock, time::Duration};

use crate::{
    balancer::{Balancer, ConnectOptions},
    net::Dialer,
    rpc::{self, Client, Meta, Protocol},
};

/// The hash under which Flume's releases know their protocol. Answering to it saves their clients a round.
const STOCK_HASH: u128 = 0x86aa_dae2_c454_74c0_fe93_ffd0_f235_0a65;

pub static PROTOCOL: LazyLock<Protocol> =
    LazyLock::new(|| Protocol::new(include_str!("protocol.avpr"), Some(STOCK_HASH.to_be_bytes())));

pub const OK: u8 = 0;
pub const FAILED: u8 = 2;

pub mod header {
    /// Milliseconds since 1970.
    pub const TIMESTAMP: &[u8] = b"timestamp";
    pub const NANOSECONDS: &[u8] = b"millrace.time";
    pub const ID: &[u8] = b"millrace.id";
    pub const SOURCE: &[u8] = b"millrace.source";
    pub const HOST: &[u8] = b"millrace.host";
    pub const FILE: &[u8] = b"millrace.file";
}

pub fn connect_options(dialer: Dialer, max_backoff: Duration, is_random: bool) -> ConnectOptions {
    ConnectOptions {
        dialer,
        protocol: &PROTOCOL,
        metadata: Meta::new(),
        timeout: Duration::from_secs(30),
        max_backoff,
        is_random,
    }
}

/// How many events go in one call. A default channel takes 100 at a time, and others fewer.
#[derive(Clone, Debug)]
pub struct BatchSize {
    events: usize,
    /// Successes in a row, or failures in a row if negative.
    streak: i32,
}

impl Default for BatchSize {
    fn default() -> Self {
        Self { events: Self::MOST, streak: 0 }
    }
}

impl BatchSize {
    const MOST: usize = 100;

    fn note(&mut self, succeeded: bool) {
        self.streak = if succeeded { self.streak.max(0) + 1 } else { self.streak.min(0) - 1 };
        if self.streak <= -2 {
            self.events = self.events.div_ceil(2);
        } else if self.streak >= 200 {
            self.events = (self.events * 2).min(Self::MOST);
            self.streak = 0;
        }
    }
}

/// Sends the first events of `range` in one call, and takes them off it if they were accepted.
async fn send_some(
    client: &Client,
    events: &Events,
    range: &mut Range<usize>,
    size: &mut BatchSize,
) -> Result<(), rpc::Error> {
    let (count, encoded) = events.first_of(range.start..range.end.min(range.start + size.events));
    let mut head = Vec::new();
    put_long(&mut head, count as i64);
    let status = client.call("appendBatch", &head, Bytes::from([encoded, &[0]].concat())).await?;
    size.note(status[..] == [OK]);
    if status[..] != [OK] {
        return Err(rpc::Error::Refused(format!(
            "FAILED for {count} events; its channel is full, or takes fewer at a time"
        )));
    }
    range.start += count;
    Ok(())
}

/// Sends events to whichever hosts take them.
pub struct Sender {
    balancer: Balancer,
    size: BatchSize,
    max_backoff: Duration,
}

impl Sender {
    pub fn new(balancer: Balancer, max_backoff: Duration) -> Self {
        Self { balancer, size: BatchSize::default(), max_backoff }
    }

    /// Returns once all are accepted. `report` hears of each call: the events that it took, or why it failed.
    pub async fn send(&mut self, events: &Events, mut report: impl FnMut(Result<usize, String>)) {
        let mut range = 0..events.len();
        let mut changes = self.balancer.changes();
        while !range.is_empty() {
            changes.mark_unchanged();
            let Some(link) = self.balancer.pick(|_| true) else {
                // A host that is resting after a refusal comes back without a change.
                let _ = tokio::time::timeout(self.max_backoff.min(Duration::from_millis(100)), changes.changed()).await;
                continue;
            };
            let before = range.start;
            let result = send_some(&link.client, events, &mut range, &mut self.size).await;
            self.balancer.note(&link, result.is_ok());
            report(
                result
                    .map(|()| range.start - before)
                    .map_err(|error| format!("{}: {}", link.address, millrace_common::error_chain(&error))),
            );
        }
    }
}

/// What a sidecar does when its aggregator turns out to be a Flume agent.
pub(crate) async fn send_group(client: &Client, group: &BatchGroup) -> Result<(), rpc::Error> {
    let mut events = Events::default();
    let mut event = Event::default();
    for batch in group.batches() {
        event.read_batch(&batch, |event| events.push(event))?;
    }
    let mut range = 0..events.len();
    let mut size = BatchSize::default();
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    while !range.is_empty() {
        match send_some(client, &events, &mut range, &mut size).await {
            // Starting the batch group over elsewhere would double what was taken.
            Err(rpc::Error::Refused(_)) if range.start > 0 || size.events > 1 => backoff.wait().await,
            result => result?,
        }
    }
    Ok(())
}
