//! What tests and the fuzzer share.

mod decoders;
mod listening;

pub use decoders::{DECODERS, Decoder};
pub use listening::{Exchange, TestListener};
