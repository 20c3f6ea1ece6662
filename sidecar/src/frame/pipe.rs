//! Frames bytes that cannot be read a second time: a command's output, or a sample.

use millrace_event::{
    batch::{BatchBuilder, BatchGroup, StreamKey},
    time,
};

use super::{Flush, Format, Framer, MultilineRule, ReadPosition, Remainder, Window};

pub struct PipeFramer {
    /// What has come and is not yet part of an event. Its owner appends to it.
    pub buffer: Vec<u8>,
    remainder: Remainder,
    envelope: Vec<u8>,
    multiline: MultilineRule,
    key: StreamKey,
    position: ReadPosition,
    framer: Framer,
    batch: BatchBuilder,
}

impl PipeFramer {
    pub fn new(multiline: MultilineRule, envelope: Vec<u8>) -> Self {
        Self {
            buffer: Vec::new(),
            remainder: Remainder::Nothing,
            envelope,
            multiline,
            key: StreamKey(millrace_common::random_bytes()),
            position: ReadPosition::default(),
            framer: Framer::default(),
            batch: BatchBuilder::default(),
        }
    }

    /// What the last call of [`Self::next_batch`] left in the buffer.
    pub fn remainder(&self) -> Remainder {
        self.remainder
    }

    pub fn next_batch(&mut self, flush: Flush) -> Option<BatchGroup> {
        let format = Format::Text(encoding_rs::UTF_8);
        let window =
            Window { bytes: &self.buffer, from: &self.position, format, flush, time: time::now(), version_1_end: 0 };
        let framed = self.framer.frame(&window, &mut self.multiline, &mut self.batch);
        // Zeros are held back as room that a file's writer may fill, which a pipe's cannot.
        let consumed = if framed.remainder == Remainder::Nothing { self.buffer.len() } else { framed.consumed };
        self.buffer.drain(..consumed);
        self.position.offset += consumed as u64;
        self.position.continued = framed.continued;
        self.remainder = framed.remainder;
        BatchGroup::of(&mut self.batch, &self.envelope, self.key)
    }
}
