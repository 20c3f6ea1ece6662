//! The sources. Each kind is a folder that implements the [`contract`]. Those that take connections share `listener`.
//!
//! Either tier runs them: a sidecar into its spool, an aggregator into its queue.

mod batcher;
pub mod contract;
mod handed_over;
mod listener;
mod multiline;
mod queue_writer;
mod tasks;

pub mod avro;
mod events;
mod exec;
pub mod file;
mod forward;
mod http;
mod kafka;
mod kinds;
mod netcat;
mod otlp;
mod stdout;
mod syslog;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use batcher::Batcher;
pub use contract::{SourceTask, StartError};
pub use handed_over::note_handed_over;
pub use kinds::{runs_as_task, start, validate};
pub use queue_writer::{QueueWriter, Receipt};
pub use tasks::SourceTasks;

#[cfg(test)]
mod tests;
