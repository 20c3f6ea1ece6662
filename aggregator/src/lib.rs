//! The aggregator: stores what sidecars and clients send, and delivers it to each sink at that sink's pace.

mod aggregator;
mod error;
mod fleet;
mod handover;
mod hop_listener;
mod ledgers;
mod metrics;
mod settings;
mod shutdown;
mod sinks;
mod status;
mod tap;

pub use aggregator::Aggregator;
pub use error::Error;
pub use settings::{Drain, Settings, Storage};
