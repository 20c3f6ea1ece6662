use lz4::block::{CompressionMode, compress_bound, compress_to_buffer};

use super::{Codec, FLAG_BITS, FieldKind, HAS_FIELDS, NO_MESSAGE, SPLIT, StreamKey};
use crate::{
    avro::{put_bytes, put_long, put_varint},
    limits,
};

/// Below this, compression saves less than it costs.
const COMPRESS_FROM: usize = 512;
const LZ4_ACCELERATION: i32 = 4;

/// Collects events for one batch at a time, and keeps its buffers between batches.
///
/// An event is made by any number of [`Self::append`] calls for its message, then [`Self::field`] calls,
/// then [`Self::end_event`].
#[derive(Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    index: Vec<u8>,
    compressed: Vec<u8>,
    events: usize,
    last_offset: u64,
    last_time: i64,
    event_start: usize,
    message_length: Option<usize>,
    field_index: Vec<u8>,
    fields: u64,
}

impl BatchBuilder {
    pub fn events(&self) -> usize {
        self.events
    }

    /// Those of the event that is being made.
    pub fn fields(&self) -> usize {
        self.fields as usize
    }

    /// The bytes so far, before compression.
    pub fn size(&self) -> usize {
        self.data.len() + self.index.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.data.len() >= limits::BATCH_BYTES || self.events >= limits::BATCH_EVENTS
    }

    #[inline]
    pub fn append(&mut self, text: &[u8]) {
        debug_assert_eq!(self.fields, 0, "the message comes before the fields");
        self.data.extend_from_slice(text);
        self.message_length = Some(self.data.len() - self.event_start);
    }

    pub fn field(&mut self, key: &[u8], value: &[u8], kind: FieldKind) {
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
        put_varint(&mut self.field_index, key.len() as u64);
        put_varint(&mut self.field_index, (value.len() as u64) << 2 | kind as u64);
        self.fields += 1;
    }

    /// `offset` must be unique in the stream; `time` is in nanoseconds since 1970.
    #[inline]
    pub fn end_event(&mut self, offset: u64, time: i64) {
        self.end_with_flags(offset, time, 0);
    }

    /// As [`Self::end_event`], for one piece of something that was over the size limit.
    pub fn end_split_event(&mut self, offset: u64, time: i64) {
        self.end_with_flags(offset, time, SPLIT);
    }

    #[inline]
    fn end_with_flags(&mut self, offset: u64, time: i64, flags: u64) {
        let length = self.message_length.take().map_or(NO_MESSAGE, |length| (length as u64) << FLAG_BITS);
        let flags = flags | if self.fields > 0 { HAS_FIELDS } else { 0 };
        put_varint(&mut self.index, length | flags);
        put_long(&mut self.index, offset.wrapping_sub(self.last_offset) as i64);
        put_long(&mut self.index, time.wrapping_sub(self.last_time));
        if self.fields > 0 {
            put_varint(&mut self.index, std::mem::take(&mut self.fields));
            self.index.append(&mut self.field_index);
        }
        self.last_offset = offset;
        self.last_time = time;
        self.event_start = self.data.len();
        self.events += 1;
    }

    /// Appends the batch to `out` and begins an empty one. The same events always give the same bytes.
    pub(super) fn finish(&mut self, envelope: &[u8], stream: StreamKey, out: &mut Vec<u8>) {
        let lengths = [self.events, self.data.len(), self.index.len()];
        self.data.extend_from_slice(&self.index);
        let (codec, body) = match self.compress() {
            Some(length) => (Codec::Lz4, &self.compressed[..length]),
            None => (Codec::None, &self.data[..]),
        };
        out.reserve(envelope.len() + body.len() + 64);
        put_bytes(out, envelope);
        out.extend_from_slice(&stream.0);
        for length in lengths {
            put_long(out, length as i64);
        }
        put_long(out, codec as i64);
        put_bytes(out, body);
        self.clear();
    }

    fn compress(&mut self) -> Option<usize> {
        if self.data.len() < COMPRESS_FROM {
            return None;
        }
        let bound = compress_bound(self.data.len()).ok()?;
        if self.compressed.len() < bound {
            // Fresh zeroed pages are not resident until they are written, which `resize` would do.
            self.compressed = vec![0; bound.next_power_of_two()];
        }
        let mode = Some(CompressionMode::FAST(LZ4_ACCELERATION));
        compress_to_buffer(&self.data, mode, false, &mut self.compressed).ok().filter(|&size| size < self.data.len())
    }

    pub fn clear(&mut self) {
        self.data.clear();
        self.index.clear();
        self.field_index.clear();
        self.events = 0;
        self.last_offset = 0;
        self.last_time = 0;
        self.event_start = 0;
        self.message_length = None;
        self.fields = 0;
    }
}
