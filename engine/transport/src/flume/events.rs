use millrace_event::{
    Event,
    avro::{Reader, put_bytes, put_long, put_text},
};

use super::header;

/// Writes `AvroFlumeEvent`s.
#[derive(Default)]
pub struct EventWriter {
    headers: Vec<u8>,
    header_count: i64,
    exact: Option<Vec<u8>>,
}

impl EventWriter {
    /// One whose [`Self::write`] begins each event with a block of headers of its own, with [`header::EXACT`].
    pub fn with_exact() -> Self {
        Self { exact: Some(Vec::new()), ..Self::default() }
    }

    /// Adds a header to the event that [`Self::end_event`] will write. Of two with one key, the later counts.
    pub fn header(&mut self, key: &[u8], value: &[u8]) {
        put_text(&mut self.headers, key);
        put_text(&mut self.headers, value);
        self.header_count += 1;
    }

    pub fn end_event(&mut self, body: &[u8], out: &mut Vec<u8>) {
        if self.header_count > 0 {
            put_long(out, std::mem::take(&mut self.header_count));
            out.append(&mut self.headers);
        }
        out.push(0);
        put_bytes(out, body);
    }

    /// The message becomes the body. Fields and metadata become headers.
    pub fn write(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        if let Some(exact) = &mut self.exact {
            exact.clear();
            event.write_exact(exact);
            put_long(out, 1);
            put_bytes(out, header::EXACT);
            put_bytes(out, exact);
        }
        let mut digits = itoa::Buffer::new();
        self.header(header::TIMESTAMP, digits.format(event.time / 1_000_000).as_bytes());
        self.header(header::NANOSECONDS, digits.format(event.time).as_bytes());
        self.header(header::ID, &event.id());
        event.for_each_metadata(|key, value| self.header(key, value));
        for_each_header(event, |key, value| {
            self.header(if key == header::TIMESTAMP { b"app_timestamp" } else { key }, value)
        });
        let body = event.body();
        self.end_event(event.bytes(body), out);
    }
}

/// An encoded event as Flume is to get it.
pub fn without_exact(event: &[u8]) -> &[u8] {
    let mut reader = Reader(event);
    let has_exact = matches!((reader.long(), reader.bytes()), (Ok(1), Ok(header::EXACT))) && reader.bytes().is_ok();
    if has_exact { reader.0 } else { event }
}

/// The headers that an event arrived with, and its fields other than `message`.
pub fn for_each_header(event: &mut Event, mut visit: impl FnMut(&[u8], &[u8])) {
    for &(key, value) in event.headers() {
        visit(event.bytes(key), event.bytes(value));
    }
    event.for_each_field(visit);
}
