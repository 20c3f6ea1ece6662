//! The unit of work. A batch is encoded and compressed once; the same bytes cross the hop and lie in the queue.
//!
//! A batch is the Avro record `Batch` of `hop/protocol.avpr`. Its body, once decompressed, is the events' bytes
//! back to back and then an index with these varints for each event:
//!
//! 1. the message's length, shifted left by [`FLAG_BITS`], with the flags below;
//! 2. its offset in the stream, zigzag, less the previous event's;
//! 3. its time in nanoseconds, zigzag, less the previous event's;
//! 4. with [`HAS_FIELDS`]: their number, then for each the key's length, and the value's length shifted
//!    left by two with its [`FieldKind`]. The keys and values follow the message.

mod builder;
mod envelope;
mod group;

pub use builder::BatchBuilder;
pub use envelope::{Envelope, Pod};
pub use group::{BatchGroup, BatchGroupBuilder};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    avro::{Malformed, Reader},
    limits,
};

pub(crate) const FLAG_BITS: u32 = 3;
/// The event is one piece of something that was over the size limit.
pub(crate) const SPLIT: u64 = 1;
pub(crate) const HAS_FIELDS: u64 = 2;
pub(crate) const NO_MESSAGE: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldKind {
    Text = 0,
    /// One valid JSON value on one line.
    Json = 1,
    /// A Flume header that has become something else, kept only to be passed on to Flume.
    Header = 2,
}

/// The keys of [`FieldKind::Header`]s that say something of an event that another Millrace has passed on.
pub mod header {
    /// The end of its id, in place of the hash of its content.
    pub const ID_HASH: &[u8] = b"millrace.idHash";
    pub const ERROR: &[u8] = b"millrace.error";
}

/// Names a sequence of events in which offsets are unique: one life of one file, or one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamKey(pub [u8; 12]);

impl StreamKey {
    /// Event ids are made of this, so it may never change between releases.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Xxh3::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        let digest = hasher.digest128().to_le_bytes();
        Self(std::array::from_fn(|at| digest[at]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Codec {
    None = 0,
    Lz4 = 1,
}

/// An encoded batch, borrowed from a [`BatchGroup`].
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// An encoded [`Envelope`].
    pub envelope: &'a [u8],
    pub stream: StreamKey,
    pub events: usize,
    pub(crate) data_length: usize,
    index_length: usize,
    codec: Codec,
    body: &'a [u8],
}

impl<'a> Batch<'a> {
    fn read(from: &mut Reader<'a>) -> Result<Self, Malformed> {
        let batch = Self {
            envelope: from.bytes()?,
            stream: StreamKey(from.take(12)?.try_into().expect("twelve bytes were taken")),
            events: from.length()?,
            data_length: from.length()?,
            index_length: from.length()?,
            codec: match from.long()? {
                0 => Codec::None,
                1 => Codec::Lz4,
                other => return Err(Malformed::new(format!("unknown codec {other}"))),
            },
            body: from.bytes()?,
        };
        if batch.data_length.saturating_add(batch.index_length) > limits::RECORD_BYTES {
            return Err(Malformed::new("a batch is over the size limit"));
        }
        if batch.events > batch.index_length {
            return Err(Malformed::new("a batch claims more events than it lists"));
        }
        Ok(batch)
    }

    pub fn raw_length(&self) -> usize {
        self.data_length + self.index_length
    }

    /// Fills `into`, which is [`Self::raw_length`] long.
    pub(crate) fn decompress(&self, into: &mut [u8]) -> Result<(), Malformed> {
        let filled = match self.codec {
            Codec::None if self.body.len() == into.len() => {
                into.copy_from_slice(self.body);
                Some(into.len())
            }
            Codec::None => None,
            Codec::Lz4 => lz4::block::decompress_to_buffer(self.body, Some(into.len() as i32), into).ok(),
        };
        if filled == Some(into.len()) { Ok(()) } else { Err(Malformed::new("a batch does not decompress")) }
    }
}

#[cfg(test)]
mod tests;
