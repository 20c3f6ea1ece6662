//! Flume's own protocol, and the sending side of it.

mod events;

pub use events::{EventWriter, for_each_header, without_exact};

use bytes::Bytes;
use millrace_common::backoff::Backoff;
use millrace_event::{Event, avro::put_long, batch::BatchGroup};
use std::{sync::LazyLock, time::Duration};

use crate::{
    request_size::{RequestSize, Size},
    rpc::{self, Client, Protocol},
};

/// A default channel takes 100 events at a time, and others fewer.
pub const MAX_CALL: Size = Size { events: 100, bytes: 2 << 20 };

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
    /// What headers of text cannot say, as [`millrace_event::Exact`] reads it. It is not text, so Flume never gets it.
    pub const EXACT: &[u8] = b"millrace.exact";
}

/// Sends `count` encoded events in one call.
pub async fn append_batch(client: &Client, count: usize, events: &[u8]) -> Result<(), rpc::Error> {
    let mut head = Vec::new();
    put_long(&mut head, count as i64);
    match client.call("appendBatch", &head, Bytes::from([events, &[0]].concat())).await?[..] {
        [OK] => Ok(()),
        _ => Err(rpc::Error::Refused(format!(
            "FAILED for {count} events; its channel is full, or takes fewer at a time"
        ))),
    }
}

/// What a sidecar does when its aggregator turns out to be a Flume agent.
pub(crate) async fn send_group(client: &Client, group: &BatchGroup) -> Result<(), rpc::Error> {
    let mut writer = EventWriter::default();
    let mut event = Event::default();
    let mut encoded = Vec::new();
    let mut lengths = Vec::with_capacity(group.events());
    for batch in group.batches() {
        event.read_batch(&batch, |event| {
            let start = encoded.len();
            writer.write(event, &mut encoded);
            lengths.push(encoded.len() - start);
        })?;
    }
    let mut sent = Size { events: 0, bytes: 0 };
    let mut request_size = RequestSize::new(MAX_CALL, 0);
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    while sent.events < lengths.len() {
        let size = request_size.limit().fit(lengths[sent.events..].iter().copied());
        match append_batch(client, size.events, &encoded[sent.bytes..][..size.bytes]).await {
            Ok(()) => {
                request_size.note_success();
                sent = Size { events: sent.events + size.events, bytes: sent.bytes + size.bytes };
            }
            // Starting the group over elsewhere would double what was taken.
            Err(rpc::Error::Refused(_)) if sent.events > 0 || size.events > 1 => {
                request_size.note_overload(size);
                backoff.wait().await;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
