//! The sinks. Each kind is a folder that implements the [`contract`], and the `driver` runs them all.

mod aws;
pub mod contract;
pub mod dead_letters;
pub mod driver;
mod hadoop;
pub mod held;
mod http;
mod naming;
pub mod rolling;

pub mod avro;
mod console;
pub mod elasticsearch;
mod file;
pub mod hbase;
mod hdfs;
mod kafka;
mod kinds;
mod metrics;
mod otlp;
mod s3;

pub use kinds::{prepare, validate, warnings};
