//! The hop from sidecar to aggregator: Flume's protocol with the further messages of `protocol.avpr`.
//!
//! An aggregator answers a batch group twice. `appendMillraceBatch` returns once it is *stored*, with its position:
//! the number of events in the queue up to its end. `awaitProgress` returns how far each sink has come, and
//! `awaitDelivered`, of version 1, only how far the slowest has.
//! `report` carries a sidecar's state as JSON, and returns its sources if they have changed.
//! `noteClosedQueue` and `findClosedQueues` pass on what became of the queue of an aggregator that has shut down.
//! `keepCheckpoint` and `findCheckpoint` pass a place in files from one pod to the next.
//! The text of an error is for people: no side goes by it.

mod checkpoints;
mod client;
mod closed;
mod hello;
mod inquiry;
mod messages;
mod progress;
mod server;
mod stored;
mod window;

pub use checkpoints::{Checkpoint, CheckpointFolder, LARGEST_CHECKPOINT};
pub use client::{AckEvent, DeliveryState, Demand, HopClient};
pub use closed::{ClosedQueue, NEWEST_GROUPS};
pub use messages::{ReportError, connect_options, handover_options, knows_closed_queues, note_closed_queue, report};
pub use server::{Handler, HopServer};

#[cfg(test)]
mod tests;
