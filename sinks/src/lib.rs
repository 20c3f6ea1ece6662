//! The sinks.

pub mod naming;
