//! The aggregator: stores what sidecars and clients send, and delivers it to each sink at that sink's pace.
//!
//! The `port` and the listeners fill the queue. Each of the `sinks` takes chunks of it from a `feed`.

mod aggregator;
mod deliveries;
mod feed;
mod handover;
mod metrics;
mod port;
mod sinks;
mod status;
mod tap;

pub use aggregator::{Aggregator, Drain, Settings};
pub use sinks::elasticsearch::{Replayed, replay};

use millrace_common::{credential::CredentialError, disk::DiskError};
use millrace_crds::validation::Problem;
use millrace_queue::OpenError;
use millrace_sources::StartError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Queue(#[from] OpenError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error("source {0}: {1}")]
    Source(String, StartError),
    #[error("sink {0}: {1}")]
    Sink(String, SinkError),
    #[error("a sink could not go on; what it has not written stays in the queue")]
    Broken,
    #[error("{0} events were not delivered")]
    Undelivered(u64),
    #[error("a sink could not finish its files")]
    Unfinished,
}

#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{0}")]
    Setup(String),
}
