//! Real Flume, HBase, HDFS, Hive and Kafka, from the jars that `e2e/servers/jars` fetches. All listen on one given address.

mod flume;
mod hbase;
mod hdfs;
mod hive;
mod jvm;
mod kafka;

pub use flume::{flume_agent, log_with_log4j1, log_with_log4j2};
pub use hbase::Hbase;
pub use hdfs::Hdfs;
pub use hive::hive;
pub use jvm::{Client, java};
pub use kafka::Kafka;
