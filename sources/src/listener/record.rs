//! Fluentd's events: a tag, a time, and a record whose members become fields.

use millrace_event::{
    batch::{BatchBuilder, FieldKind, StreamKey},
    json, limits, time,
};

use serde::de::{Deserializer as _, Error as _, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    msgpack::{Token, Tokens},
    rejection::Rejection,
};
use crate::batcher::Batcher;

/// Adds the records of one message to a batcher.
pub struct Records<'a> {
    batcher: &'a mut Batcher,
    tag: &'a [u8],
    /// The stream, if the client named the message, and the number of its records so far.
    stream: Option<StreamKey>,
    count: u64,
    now: i64,
    /// A record that comes without a time may have one as its `time`.
    pub takes_time_field: bool,
    /// Then a `date` that comes first is the time in any form. From others it is only as seconds with a fraction, which
    /// is Fluent Bit's default, behind a proxy that hides its name.
    pub is_from_fluent_bit: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(batcher: &'a mut Batcher, tag: &'a [u8], name: Option<&[u8]>) -> Result<Self, Rejection> {
        if tag.len() > limits::TAG_BYTES {
            return Err(Rejection::NameTooLong);
        }
        let stream = name.map(|name| batcher.named_stream(&[tag, b"\0", name].concat()));
        Ok(Self {
            batcher,
            tag,
            stream,
            count: 0,
            now: time::now(),
            takes_time_field: false,
            is_from_fluent_bit: false,
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    fn identity(&mut self) -> Option<(StreamKey, u64)> {
        self.count += 1;
        self.stream.map(|stream| (stream, self.count - 1))
    }

    pub fn add_text(&mut self, line: &[u8], time: Option<i64>) -> Result<(), Rejection> {
        let identity = self.identity();
        let batch = self.batcher.begin(identity);
        batch.append(line);
        add_tag(batch, self.tag);
        Ok(self.batcher.end(time.unwrap_or(self.now))?)
    }

    /// What is not an object is a message.
    pub fn add_json(&mut self, record: &str, mut time: Option<i64>) -> Result<(), Rejection> {
        if !record.starts_with('{') {
            let text = serde_json::from_str::<String>(record).ok();
            return self.add_text(text.as_deref().unwrap_or(record).as_bytes(), time);
        }

        let identity = self.identity();
        let batch = self.batcher.begin(identity);
        let mut is_first = true;
        let walked = json::members(record, |key, value| {
            let key = json::key_text(&key[1..key.len() - 1], &mut self.key);
            let has_fraction = || value[0].is_ascii_digit() && value.contains(&b'.');
            let may_be_date = std::mem::take(&mut is_first) && (self.is_from_fluent_bit || has_fraction());
            if self.takes_time_field && time.is_none() && (key == b"time" || may_be_date && key == b"date") {
                let text = if let [b'"', inside @ .., b'"'] = value { inside } else { value };
                // Its `java_sql_timestamp` is in UTC, and does not say so.
                let in_utc = || time::parse_instant(&[text, b"Z"].concat()).filter(|_| key == b"date");
                time = time::parse_instant(text).or_else(in_utc);
                if time.is_some() {
                    return;
                }
            }
            let value = json::without_line_ends(value, &mut self.value);
            batch.field(name_beside(self.tag, key), value, FieldKind::Json);
        });
        walked?;
        add_tag(batch, self.tag);
        Ok(self.batcher.end(time.unwrap_or(self.now))?)
    }

    /// Reads `[time, record]`, and gives `add` the record. Fluent Bit sends `[[time, metadata], record]`.
    #[inline]
    pub fn read_entry(
        &mut self,
        from: &mut Tokens,
        add: impl FnOnce(&mut Self, &mut Tokens, Option<i64>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let Token::Array(length @ 2..) = from.next()? else {
            return Err(Rejection::malformed("an entry is not [time, record]"));
        };
        let (time, beside) = match from.next()? {
            Token::Array(parts @ 1..) => (from.next()?, parts - 1),
            time => (time, 0),
        };
        from.skip(time.children() + beside)?;
        if is_group_marker(time) {
            from.skip(1)?;
        } else {
            add(self, from, time.time())?;
        }
        Ok(from.skip(length - 2).map(drop)?)
    }

    pub fn tag(&self) -> &'a [u8] {
        self.tag
    }

    /// What is not a map is a message, but for nil, which Fluentd passes over.
    #[inline]
    pub fn add_msgpack(&mut self, from: &mut Tokens, mut time: Option<i64>) -> Result<(), Rejection> {
        let room = self.batcher.event_room();
        let members = match from.next()? {
            Token::Map(members) => members,
            Token::Nil => return Ok(()),
            Token::Bytes(text) => return self.add_text(text, time),
            other => {
                let mut text = Vec::new();
                return from.write_json(other, &mut text, 0, room).and_then(|()| self.add_text(&text, time));
            }
        };
        let identity = self.identity();
        let batch = self.batcher.begin(identity);
        for _ in 0..members {
            let key = name_beside(self.tag, from.key(&mut self.key, 0, room)?);
            let value = from.next()?;
            if self.takes_time_field && time.is_none() && key == b"time" {
                time = value.time();
                if time.is_some() {
                    continue;
                }
            }
            if let Token::Bytes(text) = value {
                batch.field(key, text, FieldKind::Text);
                continue;
            }
            self.value.clear();
            from.write_json(value, &mut self.value, 1, room)?;
            batch.field(key, &self.value, FieldKind::Json);
            if batch.size() > room + limits::BATCH_BYTES {
                return Err(Rejection::MESSAGE_TOO_LARGE);
            }
        }
        add_tag(batch, self.tag);
        Ok(self.batcher.end(time.unwrap_or(self.now))?)
    }
}

/// Fluent Bit puts entries with the times -1 and -2 around the events of one OpenTelemetry resource.
pub fn is_group_marker(time: Token) -> bool {
    matches!(
        time,
        Token::Extension(0, [0xff, 0xff, 0xff, 0xfe | 0xff, ..]) | Token::Integer(-2 | -1 | 0xffff_fffe | 0xffff_ffff)
    )
}

/// Shows `visit` each value of a JSON array, of which a list would take several times the array's memory.
pub fn for_each_item<'a>(array: &'a str, visit: impl FnMut(&'a str) -> Result<(), Rejection>) -> Result<(), Rejection> {
    struct Items<'r, F>(F, &'r mut Result<(), Rejection>);

    impl<'a, F: FnMut(&'a str) -> Result<(), Rejection>> Visitor<'a> for Items<'_, F> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element::<&RawValue>()? {
                *self.1 = self.0(item.get());
                self.1.as_ref().map_err(A::Error::custom)?;
            }
            Ok(())
        }
    }

    let mut outcome = Ok(());
    let read = serde_json::Deserializer::from_str(array).deserialize_seq(Items(visit, &mut outcome));
    // The error itself may quote a value.
    outcome.and(read.map_err(|error| Rejection::malformed(format!("not a JSON array, at column {}", error.column()))))
}

/// Routing goes by `tag`, so a record's own member of that name steps aside.
#[inline]
fn name_beside<'k>(tag: &[u8], key: &'k [u8]) -> &'k [u8] {
    if key == b"tag" && !tag.is_empty() { b"app_tag" } else { key }
}

fn add_tag(batch: &mut BatchBuilder, tag: &[u8]) {
    if !tag.is_empty() {
        batch.field(b"tag", tag, FieldKind::Text);
    }
}
