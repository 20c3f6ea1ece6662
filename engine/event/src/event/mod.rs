//! One event at a time, as slices of its batch.
//!
//! An [`Event`] is a reusable workspace with one buffer: the pipeline's constant names, then the decompressed
//! batch, then whatever the transforms of the current event have made. Keys and values are ranges of it, so
//! nothing is allocated per event.

mod access;
mod document;
mod envelopes;
mod exact;
mod fields;
mod from_document;
mod id;
mod nested;
mod path;
mod snapshot;

pub use exact::Exact;
pub use fields::{Constants, Key};
pub use id::{id_hash, parse_id};
pub use nested::Reached;
pub use path::FieldPath;
pub use snapshot::Snapshot;

use std::{fmt::Display, io::Write, ops::Range, sync::Arc};

use crate::{
    avro::{Malformed, Reader},
    batch::{self, Batch, Envelope, FieldKind},
    time::Rfc3339,
};

/// How the error of a piece begins.
pub const PIECE: &str = "split: part of an event that was over the size limit";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    fn range(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn len(self) -> usize {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub fn slice(self, within: Range<usize>) -> Self {
        Self { start: self.start + within.start, end: self.start + within.end }
    }

    /// Where `part` lies in this span, if it does.
    pub fn range_of(self, part: Self) -> Option<Range<usize>> {
        (self.start <= part.start && part.end <= self.end).then(|| part.start - self.start..part.end - self.start)
    }

    /// The span of `part`, which is a subslice of `whole`, the bytes of `self`.
    #[inline]
    pub fn of_part(self, whole: &[u8], part: &[u8]) -> Self {
        let start = part.as_ptr().addr() - whole.as_ptr().addr();
        self.slice(start..start + part.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// Any bytes.
    Text(Span),
    /// One valid JSON value on one line.
    Json(Span),
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Escaped as for a JSON string, without the quotes.
    pub key: Span,
    pub value: Value,
}

/// What the patterns that look at an event and the one who runs them tell each other.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatternUse {
    /// They get only [`limits::THROTTLED_PATTERN_STEPS`](crate::limits::THROTTLED_PATTERN_STEPS).
    pub is_throttled: bool,
    pub has_hit_limit: bool,
}

#[derive(Clone)]
pub struct Event {
    buffer: Vec<u8>,
    constants_end: usize,
    batch: Cursor,
    envelopes: envelopes::Envelopes,
    envelope: Arc<Envelope>,
    id_prefix: [u8; 16],
    /// The end of the id, for an event whose content is no longer as it arrived.
    id_hash: Option<[u8; 4]>,
    offset: u64,
    /// Nanoseconds since 1970.
    pub time: i64,
    /// All of the event's bytes as they arrived.
    content: Span,
    /// The message as it arrived, unless a transform has taken something out that this would give away.
    line: Option<Span>,
    is_piece: bool,
    pub patterns: PatternUse,
    fields: Vec<Field>,
    headers: Vec<(Span, Span)>,
    key_bits: fields::KeyBits,
    error: Vec<u8>,
    removed_metadata: path::MetadataSet,
    metadata: document::RenderedMetadata,
    clock: Rfc3339,
    scratch: Vec<u8>,
    found: Vec<(Span, Reached, Value)>,
}

/// Where the next event of the loaded batch is.
#[derive(Clone, Default)]
struct Cursor {
    remaining: usize,
    data: Span,
    index: Span,
    time: i64,
}

impl Cursor {
    #[inline]
    fn take(&mut self, length: u64) -> Result<Span, Malformed> {
        if length > self.data.len() as u64 {
            return Err(Malformed::new("an event reaches past the end of its batch"));
        }
        let span = self.data.slice(0..length as usize);
        self.data.start = span.end;
        Ok(span)
    }
}

impl Default for Event {
    fn default() -> Self {
        Self::new(Constants::default())
    }
}

impl Event {
    pub fn new(constants: Constants) -> Self {
        Self {
            constants_end: constants.0.len(),
            buffer: constants.0,
            batch: Cursor::default(),
            envelopes: Default::default(),
            envelope: Arc::default(),
            id_prefix: [0; 16],
            id_hash: None,
            offset: 0,
            time: 0,
            content: Span::default(),
            line: None,
            is_piece: false,
            patterns: PatternUse::default(),
            fields: Vec::new(),
            headers: Vec::new(),
            key_bits: Default::default(),
            error: Vec::new(),
            removed_metadata: Default::default(),
            metadata: Default::default(),
            clock: Rfc3339::default(),
            scratch: Vec::new(),
            found: Vec::new(),
        }
    }

    /// Becomes each event of `batch` in turn, and shows it to `visit`.
    #[inline]
    pub fn read_batch(&mut self, batch: &Batch, mut visit: impl FnMut(&mut Self)) -> Result<(), Malformed> {
        self.load(batch)?;
        while self.advance()? {
            visit(self);
        }
        Ok(())
    }

    /// Makes `batch` the one that [`Self::advance`] goes through.
    fn load(&mut self, batch: &Batch) -> Result<(), Malformed> {
        self.batch.remaining = 0;
        self.load_envelope(batch.envelope)?;
        let body = Span { start: self.constants_end, end: self.constants_end + batch.raw_length() };
        self.buffer.resize(body.end, 0);
        self.buffer.shrink_to(2 * body.end.max(crate::limits::BATCH_BYTES));
        batch.decompress(&mut self.buffer[body.range()])?;
        let data = body.slice(0..batch.data_length);
        let index = body.slice(batch.data_length..body.len());
        self.batch = Cursor { remaining: batch.events, data, index, time: 0 };
        self.offset = 0;
        self.id_prefix = id::prefix(batch.stream);
        Ok(())
    }

    /// Moves to the batch's next event. Returns `false` after the last.
    #[inline]
    fn advance(&mut self) -> Result<bool, Malformed> {
        if self.batch.remaining == 0 {
            return Ok(false);
        }
        self.batch.remaining -= 1;
        self.buffer.truncate(self.batch.index.end);
        self.fields.clear();
        self.headers.clear();
        self.error.clear();
        self.key_bits = Default::default();
        self.removed_metadata = Default::default();
        self.line = None;
        self.id_hash = None;

        let mut index = Reader(&self.buffer[self.batch.index.range()]);
        let head = index.varint()?;
        self.offset = self.offset.wrapping_add_signed(index.long()?);
        self.batch.time = self.batch.time.wrapping_add(index.long()?);
        self.batch.index.start = self.batch.index.end - index.0.len();
        self.time = self.batch.time;
        self.content = self.batch.take(head >> batch::FLAG_BITS)?;
        if head & batch::NO_MESSAGE == 0 {
            self.line = Some(self.content);
            self.set(Key::MESSAGE, Value::Text(self.content));
        }
        self.is_piece = head & batch::SPLIT != 0;
        if self.is_piece {
            self.note_error(PIECE);
        }
        if head & batch::HAS_FIELDS != 0 {
            self.read_fields()?;
        }
        Ok(true)
    }

    fn read_fields(&mut self) -> Result<(), Malformed> {
        for _ in 0..self.index_entry()? {
            let key_length = self.index_entry()?;
            let value_head = self.index_entry()?;
            let key = self.batch.take(key_length)?;
            let value = self.batch.take(value_head >> 2)?;
            let is_json = value_head & 3 == FieldKind::Json as u64;
            // A line end here would become a line of its own in a bulk request.
            if is_json && (value.is_empty() || memchr::memchr(b'\n', self.bytes(value)).is_some()) {
                return Err(Malformed::new("a JSON value is not on one line"));
            }
            self.content.end = value.end;
            if value_head & 3 == FieldKind::Header as u64 {
                self.add_header(key, value);
                continue;
            }
            let key = self.key_from_text(key);
            self.add_foreign(key, if is_json { Value::Json(value) } else { Value::Text(value) });
        }
        self.end_foreign();
        Ok(())
    }

    fn add_header(&mut self, key: Span, value: Span) {
        match &self.buffer[key.range()] {
            batch::header::ID_HASH => self.id_hash = id::checked_hash(self.bytes(value)),
            batch::header::ERROR => {
                self.buffer[value.range()].clone_into(&mut self.error);
                self.is_piece |= self.error.starts_with(PIECE.as_bytes());
            }
            _ => self.headers.push((key, value)),
        }
    }

    fn index_entry(&mut self) -> Result<u64, Malformed> {
        let mut index = Reader(&self.buffer[self.batch.index.range()]);
        let number = index.varint()?;
        self.batch.index.start = self.batch.index.end - index.0.len();
        Ok(number)
    }

    /// The time that the event arrived with, whatever the transforms have made of it.
    pub fn arrival_time(&self) -> i64 {
        self.batch.time
    }

    /// Whether it is one of several that something over the size limit was split into. Which one is not known.
    pub fn is_piece(&self) -> bool {
        self.is_piece
    }

    /// All of the event's bytes as they arrived.
    pub fn content(&self) -> Span {
        self.content
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.buffer[span.range()]
    }

    #[inline]
    pub fn is_string(&self, value: Value) -> bool {
        match value {
            Value::Text(_) => true,
            Value::Json(json) => self.bytes(json).starts_with(b"\""),
        }
    }

    /// Keeps `bytes` until the next event.
    pub fn store(&mut self, bytes: &[u8]) -> Span {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(bytes);
        Span { start, end: self.buffer.len() }
    }

    /// Keeps what `write` makes until the next event.
    pub fn store_with(&mut self, write: impl FnOnce(&mut Self, &mut Vec<u8>)) -> Span {
        let mut made = std::mem::take(&mut self.scratch);
        made.clear();
        write(self, &mut made);
        let span = self.store(&made);
        self.scratch = made;
        span
    }

    /// Adds to `millrace.error`. The reason must not quote the event, which may yet be redacted.
    pub fn note_error(&mut self, reason: impl Display) {
        let separator = if self.error.is_empty() { "" } else { "; " };
        write!(self.error, "{separator}{reason}").expect("writing to memory");
    }

    pub fn has_error(&self) -> bool {
        !self.error.is_empty()
    }

    pub fn error(&self) -> &[u8] {
        &self.error
    }

    /// The keys and values of the Flume headers that are not among the fields.
    pub fn headers(&self) -> &[(Span, Span)] {
        &self.headers
    }

    /// Stops the line and the headers, as they arrived, from being written anywhere.
    pub fn withhold_line(&mut self) {
        self.line = None;
        self.headers.clear();
    }
}
