//! What tests of the whole binary share. It uses Millrace only as people do: by its command line, files and ports.
//!
//! Everything here panics on failure, with what a reader of the test's output needs.

pub mod chaos;
pub mod cluster;
mod container_log;
mod environment;
pub mod http;
pub mod java;
mod kdc;
mod lines;
pub mod metrics;
mod mock_bucket;
mod mock_store;
mod ports;
mod process;
mod proxy;
mod rig;
mod search;
mod wait;

pub use container_log::{ContainerLog, POD_LOGS};
pub use environment::{Guide, example, last_release, repository, setting, tools};
pub use kdc::Kdc;
pub use lines::{LineCheck, numbered};
pub use mock_bucket::MockBucket;
pub use mock_store::{Document, MockReply, MockStore};
pub use ports::{connect, free_port};
pub use process::Process;
pub use proxy::{Proxy, ProxyMode};
pub use rig::{Rig, loopback_addresses};
pub use search::Search;
pub use wait::{contains, equal, eventually, sleep, until_reaches};
