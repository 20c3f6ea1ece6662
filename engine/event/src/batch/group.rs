use bytes::Bytes;

use super::{Batch, BatchBuilder, StreamKey};
use crate::{
    avro::{Malformed, Reader, put_bytes, put_long},
    limits,
};

/// Batches that travel, and are acknowledged, together: one call on the hop and one record in a queue.
///
/// It is `Parcel` of `hop/protocol.avpr`: the names of the sinks that have these events already, then the batches.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchGroup {
    bytes: Bytes,
    events: usize,
    raw_length: usize,
}

impl BatchGroup {
    /// Checks the structure, but not the compressed bodies.
    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        let mut events = 0;
        let mut raw_length = 0;
        let mut reader = Reader(&bytes);
        reader.items(|name| name.string().map(drop))?;
        reader.items(|item| {
            let batch = Batch::read(item)?;
            events += batch.events;
            raw_length += batch.raw_length();
            Ok::<_, Malformed>(())
        })?;
        if !reader.0.is_empty() || events == 0 || raw_length > limits::RECORD_BYTES {
            return Err(Malformed::new("a batch group is empty, too large, or has bytes after its end"));
        }
        Ok(Self { bytes, events, raw_length })
    }

    /// A batch group of the one batch in `builder`, or `None` if that is empty.
    pub fn of(builder: &mut BatchBuilder, envelope: &[u8], stream: StreamKey) -> Option<Self> {
        let mut group = BatchGroupBuilder::default();
        group.add(builder, envelope, stream);
        group.finish()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn events(&self) -> usize {
        self.events
    }

    /// The size of the events once decompressed.
    pub fn raw_length(&self) -> usize {
        self.raw_length
    }

    /// The sinks that have these events already, and the encoded array of batches.
    fn parts(&self) -> (Vec<&str>, Reader<'_>) {
        let mut names = Vec::new();
        let mut reader = Reader(&self.bytes);
        reader
            .items(|name| name.string().map(|name| names.push(name)))
            .expect("a batch group is checked when it is made");
        (names, reader)
    }

    /// Whether it was cut for its size, give or take a line, and not because its source had no more.
    pub fn is_full(&self) -> bool {
        self.raw_length >= limits::BATCH_BYTES * 3 / 4 || self.events >= limits::BATCH_EVENTS
    }

    pub fn is_for(&self, sink: &str) -> bool {
        !self.parts().0.contains(&sink)
    }

    pub fn batches(&self) -> Vec<Batch<'_>> {
        let mut batches = Vec::new();
        let read = self.parts().1.items(|item| Batch::read(item).map(|batch| batches.push(batch)));
        read.expect("a batch group is checked when it is made");
        batches
    }

    /// Its bytes as they were before any [`Self::skipping`].
    pub fn unmarked(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - self.parts().1.0.len() - 1..]
    }

    /// The same events, marked as already delivered to `sinks` too.
    pub fn skipping(&self, sinks: &[&str]) -> Self {
        let (mut names, batches) = self.parts();
        names.extend(sinks);
        let mut bytes = Vec::with_capacity(self.bytes.len() + 64);
        for name in names {
            put_long(&mut bytes, 1);
            put_bytes(&mut bytes, name.as_bytes());
        }
        bytes.push(0);
        bytes.extend_from_slice(batches.0);
        Self { bytes: bytes.into(), ..*self }
    }
}

/// Writes each batch as an array block of its own, so that batch groups can be joined without decoding them.
pub struct BatchGroupBuilder {
    bytes: Vec<u8>,
    events: usize,
    raw_length: usize,
}

impl Default for BatchGroupBuilder {
    fn default() -> Self {
        Self { bytes: vec![0], events: 0, raw_length: 0 }
    }
}

impl BatchGroupBuilder {
    pub fn raw_length(&self) -> usize {
        self.raw_length
    }

    pub fn is_full(&self) -> bool {
        self.raw_length.max(self.bytes.len()) >= limits::BATCH_BYTES || self.events >= limits::BATCH_EVENTS
    }

    /// Takes the events out of `builder`.
    pub fn add(&mut self, builder: &mut BatchBuilder, envelope: &[u8], stream: StreamKey) {
        if builder.events() > 0 {
            self.events += builder.events();
            self.raw_length += builder.size();
            put_long(&mut self.bytes, 1);
            builder.finish(envelope, stream, &mut self.bytes);
        }
    }

    pub fn join(&mut self, group: &BatchGroup) {
        let batches = group.parts().1.0;
        self.bytes.extend_from_slice(&batches[..batches.len() - 1]);
        self.events += group.events;
        self.raw_length += group.raw_length;
    }

    pub fn finish(mut self) -> Option<BatchGroup> {
        self.bytes.push(0);
        (self.events > 0).then(|| BatchGroup {
            bytes: self.bytes.into(),
            events: self.events,
            raw_length: self.raw_length,
        })
    }
}
