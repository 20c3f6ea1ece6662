//! A batch's events as the transforms have left them, for another workspace with the same constants.

use super::{Event, Field, Span, fields::KeyBits, path::MetadataSet};
use crate::{avro::Malformed, batch::Batch};

/// It holds only what was made of the batch, and means nothing without it.
#[derive(Default)]
pub struct Snapshot {
    events: Vec<Saved>,
    /// For each event, what was added to the buffer and then its error.
    bytes: Vec<u8>,
    fields: Vec<Field>,
    headers: Vec<(Span, Span)>,
}

struct Saved {
    offset: u64,
    time: i64,
    arrival_time: i64,
    id_hash: Option<[u8; 4]>,
    content: Span,
    line: Option<Span>,
    is_piece: bool,
    key_bits: KeyBits,
    removed_metadata: MetadataSet,
    /// Of the added bytes, the error, the fields and the headers.
    lengths: [u32; 4],
}

impl Snapshot {
    /// Adds the batch's next event.
    #[inline]
    pub fn push(&mut self, event: &Event) {
        if self.events.is_empty() {
            self.events.reserve_exact(event.batch.remaining + 1);
            self.fields.reserve(event.fields.len().min(32) * (event.batch.remaining + 1));
        }
        let added = &event.buffer[event.batch.index.end..];
        self.bytes.extend_from_slice(added);
        self.bytes.extend_from_slice(&event.error);
        self.fields.extend_from_slice(&event.fields);
        self.headers.extend_from_slice(&event.headers);
        self.events.push(Saved {
            offset: event.offset,
            time: event.time,
            arrival_time: event.batch.time,
            id_hash: event.id_hash,
            content: event.content,
            line: event.line,
            is_piece: event.is_piece,
            key_bits: event.key_bits,
            removed_metadata: event.removed_metadata.clone(),
            lengths: [added.len(), event.error.len(), event.fields.len(), event.headers.len()].map(|it| it as u32),
        });
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        self.events.capacity() * size_of::<Saved>()
            + self.bytes.capacity()
            + self.fields.capacity() * size_of::<Field>()
            + self.headers.capacity() * size_of::<(Span, Span)>()
    }
}

#[inline]
fn take<'a, T>(from: &mut &'a [T], length: u32) -> &'a [T] {
    from.split_off(..length as usize).expect("it was pushed with this length")
}

#[inline]
fn replace<T: Copy>(items: &mut Vec<T>, with: &[T]) {
    items.clear();
    items.extend_from_slice(with);
}

impl Event {
    /// As [`Self::read_batch`], with the events of a snapshot that was made of `batch`.
    #[inline]
    pub fn read_snapshot(
        &mut self,
        batch: &Batch,
        snapshot: &Snapshot,
        mut visit: impl FnMut(&mut Self),
    ) -> Result<(), Malformed> {
        self.load(batch)?;
        let (mut bytes, mut fields, mut headers) = (&snapshot.bytes[..], &snapshot.fields[..], &snapshot.headers[..]);
        for saved in &snapshot.events {
            let [added, error, field_count, header_count] = saved.lengths;
            self.buffer.truncate(self.batch.index.end);
            self.buffer.extend_from_slice(take(&mut bytes, added));
            replace(&mut self.error, take(&mut bytes, error));
            replace(&mut self.fields, take(&mut fields, field_count));
            replace(&mut self.headers, take(&mut headers, header_count));
            self.offset = saved.offset;
            self.time = saved.time;
            self.batch.time = saved.arrival_time;
            self.id_hash = saved.id_hash;
            self.content = saved.content;
            self.line = saved.line;
            self.is_piece = saved.is_piece;
            self.key_bits = saved.key_bits;
            self.removed_metadata = saved.removed_metadata.clone();
            visit(self);
        }
        Ok(())
    }
}
