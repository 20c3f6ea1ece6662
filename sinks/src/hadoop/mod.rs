//! What the clients of HBase and HDFS share.

mod channel;

pub use channel::{Channel, Protection};

/// Declares protobuf messages with one line for each field.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty = [$($how:tt)+];)* })+) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($how)+, tag = $tag)] pub $field: $type,)* }
    )+};
}

pub(crate) use messages;
