//! Events as a sink has encoded them: back to back in one buffer, from which requests are sliced.

use bytes::Bytes;
use millrace_common::lock;
use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

/// The position of an event that does not come from the queue, such as a dead letter.
pub const NOT_QUEUED: u64 = u64::MAX;

const LARGEST_POOLED: usize = 32 << 20;

/// Buffers that come back when their batch is done. A fresh one costs a page fault for each 4 KiB.
#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

struct PooledBuffer {
    bytes: Vec<u8>,
    pool: BufferPool,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if self.bytes.capacity() <= LARGEST_POOLED {
            self.bytes.clear();
            lock(&self.pool.0).push(std::mem::take(&mut self.bytes));
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    end: usize,
    position: u64,
}

pub struct BatchEncoder<E> {
    encoder: E,
    buffer: PooledBuffer,
    entries: Vec<Entry>,
}

impl<E> BatchEncoder<E> {
    pub fn new(encoder: E, pool: &BufferPool, events: usize) -> Self {
        let bytes = lock(&pool.0).pop().unwrap_or_default();
        Self { encoder, buffer: PooledBuffer { bytes, pool: pool.clone() }, entries: Vec::with_capacity(events) }
    }

    /// Adds the one event that `write` appends.
    #[inline]
    pub fn push<T>(&mut self, position: u64, write: impl FnOnce(&mut E, &mut Vec<u8>) -> T) -> T {
        let written = write(&mut self.encoder, &mut self.buffer.bytes);
        self.entries.push(Entry { end: self.buffer.bytes.len(), position });
        written
    }

    /// As [`Self::push`], but adds nothing if `write` fails before it has appended anything.
    pub fn try_push<X>(
        &mut self,
        position: u64,
        write: impl FnOnce(&mut E, &mut Vec<u8>) -> Result<(), X>,
    ) -> Result<(), X> {
        write(&mut self.encoder, &mut self.buffer.bytes)?;
        self.push(position, |_, _| Ok(()))
    }

    pub fn finish(self) -> EncodedBatch<E> {
        EncodedBatch { encoder: self.encoder, bytes: Bytes::from_owner(self.buffer), entries: self.entries }
    }
}

pub struct EncodedBatch<E> {
    /// With whatever it noted while it encoded.
    pub encoder: E,
    bytes: Bytes,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct EncodedEvent<'a> {
    /// Its place in the batch.
    pub index: usize,
    /// The number of events before it in the queue.
    pub position: u64,
    pub bytes: &'a [u8],
}

impl<E> EncodedBatch<E> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    fn range(&self, index: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].end);
        start..self.entries[index].end
    }

    #[inline]
    pub fn event(&self, index: usize) -> EncodedEvent<'_> {
        EncodedEvent { index, position: self.entries[index].position, bytes: &self.bytes[self.range(index)] }
    }

    /// These events back to back. They are copied only if they do not lie so already.
    pub fn gather(&self, indices: impl IntoIterator<Item = usize>) -> Bytes {
        let mut runs = Vec::<Range<usize>>::new();
        for event in indices.into_iter().map(|index| self.range(index)) {
            match runs.last_mut() {
                Some(run) if run.end == event.start => run.end = event.end,
                _ => runs.push(event),
            }
        }
        match &runs[..] {
            [only] => self.bytes.slice(only.clone()),
            _ => runs.into_iter().map(|run| &self.bytes[run]).collect::<Vec<_>>().concat().into(),
        }
    }
}

/// Some of a batch's events, and at least one.
pub struct Request<'a, E> {
    pub batch: &'a EncodedBatch<E>,
    pub indices: &'a [usize],
    pub timeout: Duration,
}

impl<'a, E> Request<'a, E> {
    pub fn events(&self) -> impl Iterator<Item = EncodedEvent<'a>> + use<'a, E> {
        let batch = self.batch;
        self.indices.iter().map(move |&index| batch.event(index))
    }

    pub fn body(&self) -> Bytes {
        self.batch.gather(self.indices.iter().copied())
    }
}
