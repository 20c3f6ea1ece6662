//! Frames bytes that cannot be read a second time: a command's output, or a sample.

use millrace_event::{
    batch::{BatchBuilder, BatchGroup, StreamKey},
    time,
};

use super::{Flush, Framer, Joining, Mark, Pending, Syntax, Window};

pub struct Flow {
    /// What has come and is not yet part of an event. Its owner appends to it.
    pub bytes: Vec<u8>,
    pub pending: Pending,
    envelope: Vec<u8>,
    joining: Joining,
    key: StreamKey,
    from: Mark,
    framer: Framer,
    batch: BatchBuilder,
}

impl Flow {
    pub fn new(joining: Joining, envelope: Vec<u8>) -> Self {
        let key = StreamKey(millrace_common::random_bytes());
        let from = Mark::default();
        Self {
            bytes: Vec::new(),
            pending: Pending::Nothing,
            envelope,
            joining,
            key,
            from,
            framer: Framer::default(),
            batch: BatchBuilder::default(),
        }
    }

    /// The next events. While [`Self::pending`] is `More`, there are others.
    pub fn cut(&mut self, flush: Flush) -> Option<BatchGroup> {
        let window = Window {
            bytes: &self.bytes,
            from: &self.from,
            syntax: Syntax::Text(encoding_rs::UTF_8),
            flush,
            time: time::now(),
        };
        let framed = self.framer.frame(&window, &mut self.joining, &mut self.batch);
        // Zeros are held back as room that a file's writer may fill, which a pipe's cannot.
        let consumed = if framed.pending == Pending::Nothing { self.bytes.len() } else { framed.consumed };
        self.bytes.drain(..consumed);
        self.from.offset = self.from.offset + consumed as u64;
        self.from.continued = framed.continued;
        self.pending = framed.pending;
        BatchGroup::of(&mut self.batch, &self.envelope, self.key)
    }
}
