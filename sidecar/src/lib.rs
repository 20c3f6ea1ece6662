//! The sidecar: reads, frames and forwards. It parses nothing.
//!
//! `files` and the `spool` cut their events into batch groups, each with a ticket in the `journal`. The `forwarder`
//! hands those to the hop, and has a batch group made again from its ticket if an aggregator loses it.

mod ending;
mod exec;
mod files;
mod forwarder;
mod frame;
mod home;
mod journal;
mod log_api;
mod metrics;
mod reporter;
mod sample;
mod source_tasks;
mod spool;

pub use forwarder::{Forwarder, Outcome, Settings};
pub use home::Home;
pub use reporter::latest_sources;
pub use sample::read_sample;

use millrace_common::disk::DiskError;
use millrace_queue::OpenError;
use millrace_sources::StartError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Spool(#[from] OpenError),
    #[error("{} was written by a newer release; run that release, or give this one an empty folder", .0.display())]
    Newer(std::path::PathBuf),
    #[error("source {0}: {1}")]
    Source(String, StartError),
}
