//! The hop from sidecar to aggregator: Flume's protocol with the further messages of `protocol.avpr`.
//!
//! `appendGroup` returns once a batch group is *stored*, with its position: the number of events in the queue up to its
//! end. How far each sink has come rides on that answer, and for a quiet sender the answer waits a moment to say
//! *delivered* too. Otherwise `awaitProgress` tells. A busy sender that is told of congestion calls `awaitRoom`.
//! Version 1 has `appendMillraceBatch` and `awaitDelivered` in their place.
//! `report` carries a sidecar's state as JSON, and returns its sources if they have changed.
//! `noteClosedQueue` and `findClosedQueues` pass on what became of the queue of an aggregator that has shut down.
//! `keepCheckpoint` and `findCheckpoint` pass a place in files from one pod to the next.
//! The text of an error is for people: no side goes by it.

mod append;
mod checkpoints;
mod client;
mod closed;
mod flow;
mod hello;
mod inquiry;
mod messages;
mod progress;
mod server;
mod stored;
mod window;

pub use checkpoints::{Checkpoint, CheckpointFolder, LARGEST_CHECKPOINT};
pub use client::{AckEvent, DeliveryState, Demand, HopClient, Traffic};
pub use closed::{ClosedQueue, NEWEST_GROUPS};
pub use messages::{ReportError, connect_options, handover_options, knows_closed_queues, note_closed_queue, report};
pub use server::{Handler, HopServer};

#[cfg(test)]
mod tests;
