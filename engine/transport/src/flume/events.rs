use millrace_event::{
    Event,
    avro::{put_bytes, put_long, put_text},
};
use std::ops::Range;

use super::header;

/// A call is cut short at this size, whatever its count.
const CALL_BYTES: usize = 2 << 20;

/// Encoded `AvroFlumeEvent`s, back to back.
#[derive(Default)]
pub struct Events {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    headers: Vec<u8>,
    header_count: i64,
}

impl Events {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a header to the event that [`Self::end_event`] will end. Of two with one key, the later counts.
    pub fn header(&mut self, key: &[u8], value: &[u8]) {
        put_text(&mut self.headers, key);
        put_text(&mut self.headers, value);
        self.header_count += 1;
    }

    pub fn end_event(&mut self, body: &[u8]) {
        if self.header_count > 0 {
            put_long(&mut self.bytes, std::mem::take(&mut self.header_count));
            self.bytes.append(&mut self.headers);
        }
        self.bytes.push(0);
        put_bytes(&mut self.bytes, body);
        self.ends.push(self.bytes.len());
    }

    /// The message becomes the body. Fields and metadata become headers.
    pub fn push(&mut self, event: &mut Event) {
        let mut digits = itoa::Buffer::new();
        self.header(header::TIMESTAMP, digits.format(event.time / 1_000_000).as_bytes());
        self.header(header::NANOSECONDS, digits.format(event.time).as_bytes());
        self.header(header::ID, &event.id());
        event.for_each_metadata(|key, value| self.header(key, value));
        for_each_header(event, |key, value| {
            self.header(if key == header::TIMESTAMP { b"app_timestamp" } else { key }, value)
        });
        let body = event.body();
        self.end_event(event.bytes(body));
    }

    /// As many of `range` as fit in one call.
    pub(super) fn first_of(&self, range: Range<usize>) -> (usize, &[u8]) {
        let start = range.start.checked_sub(1).map_or(0, |before| self.ends[before]);
        let count = self.ends[range.clone()].partition_point(|&end| end - start <= CALL_BYTES).max(1);
        (count, &self.bytes[start..self.ends[range.start + count - 1]])
    }
}

/// The headers that an event arrived with, and its fields other than `message`.
pub fn for_each_header(event: &mut Event, mut visit: impl FnMut(&[u8], &[u8])) {
    for &(key, value) in event.headers() {
        visit(event.bytes(key), event.bytes(value));
    }
    event.for_each_field(visit);
}
