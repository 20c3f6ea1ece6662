//! Events move as a [`batch`], which owns their bytes. An [`Event`] is a view of one of them.

pub mod avro;
pub mod batch;
mod event;
pub mod json;
pub mod level;
pub mod limits;
pub mod otlp;
pub mod protobuf;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod time;

pub use event::{
    Constants, Event, Exact, Field, FieldPath, Key, PIECE, PatternUse, Reached, Snapshot, Span, Value, id_hash,
    parse_id,
};
