//! How the roles reach each other. From the bottom up: connections in [`net`], Avro [`rpc`], a [`balancer`] over
//! several servers, [`flume`]'s protocol, and the [`hop`] that extends it.

pub mod admin;
pub mod balancer;
pub mod flume;
pub mod hop;
pub mod net;
pub mod request_size;
pub mod rpc;
