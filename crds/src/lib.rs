//! `LogPipeline` and `ClusterLogPipeline`: their types, their defaults and the CRDs generated from them.
//!
//! Doc comments on the types become the descriptions that `kubectl explain` prints.

mod agent;
mod aws;
mod cluster;
mod component;
mod condition;
pub mod contract;
mod credential;
mod hbase;
mod injection;
mod kafka;
mod kerberos;
mod kinds;
mod listener;
mod metrics;
mod otlp;
mod owner;
mod parser;
mod pipeline;
pub mod report;
mod rolling;
mod sink;
mod source;
mod status;
mod transform;
mod units;
pub mod validation;
mod workload;
pub mod yaml;

pub use agent::*;
pub use aws::*;
pub use cluster::*;
pub use condition::*;
pub use credential::*;
pub use hbase::*;
pub use injection::*;
pub use kafka::*;
pub use kerberos::*;
pub use listener::*;
pub use metrics::*;
pub use otlp::*;
pub use owner::*;
pub use parser::*;
pub use pipeline::*;
pub use rolling::*;
pub use sink::*;
pub use source::*;
pub use status::*;
pub use transform::*;
pub use units::*;
pub use workload::*;

/// The names of sources and sinks, which also appear in file names and metric labels.
pub const NAME_PATTERN: &str = "^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$";
