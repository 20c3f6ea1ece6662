//! Avro RPC over TCP, framed as Avro's Netty transport frames it. Flume and the hop both use it.

mod client;
mod frame;
mod handshake;
mod server;

pub use client::Client;
pub use handshake::{Meta, Protocol};
pub use server::{Answer, Call, Limits, Service, serve};

use millrace_event::avro::Malformed;

use crate::net::OverBudget;

/// A key of the handshake. A client that gives it learns whether the server is a Millrace that reads
/// [`flume::header::EXACT`](crate::flume::header::EXACT), as all of today's do.
pub const EXACT_EVENTS: &str = "millrace.exactEvents";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a message is over the limit of {} MiB, or the peer speaks another protocol", millrace_event::limits::MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Busy(#[from] OverBudget),
    #[error("the connection was closed")]
    Closed,
    /// The server answered, with an error.
    #[error("refused: {0}")]
    Refused(String),
}
