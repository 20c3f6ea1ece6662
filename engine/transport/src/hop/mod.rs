//! The hop from sidecar to aggregator: Flume's protocol with the further messages of `protocol.avpr`.
//!
//! An aggregator answers a batch group twice. `appendMillraceBatch` returns once it is *stored*, with its position:
//! the number of events in the queue up to its end. `awaitDelivered` returns how far every sink has come.
//! `report` carries a sidecar's state as JSON, and returns its sources if they have changed.
//! The text of an error is for people: no side goes by it.

mod client;
mod closed;
mod hello;
mod inquiry;
mod messages;
mod server;
mod stored;
mod window;

pub use client::{AckEvent, DeliveryState, Demand, HopClient};
pub use messages::{ReportError, connect_options, report};
pub use server::{Handler, HopServer};

#[cfg(test)]
mod tests;
pub use closed::{ClosedQueue, NEWEST_GROUPS};
pub use messages::{knows_closed_queues, note_closed_queue};
