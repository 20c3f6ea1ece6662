//! Kafka's records as events. One that is not in the source's format is kept as text, since nobody can be told.

use millrace_crds::KafkaFormat;
use millrace_event::{
    avro::Reader,
    batch::{self, BatchGroup, FieldKind, StreamKey},
    json, limits, time,
};
use millrace_kafka::Record;
use millrace_transport::flume::header;

use crate::{
    avro::events::{FlumeEvent, Scratch, begin_event},
    batcher::{Batcher, Origin},
    listener::Rejection,
};

/// Of a key, and of a record's headers together.
const LARGEST_METADATA: usize = 16 << 10;

pub struct RecordReader {
    batcher: Batcher,
    format: KafkaFormat,
    /// The last record's partition, and its stream.
    partition: (String, i32, StreamKey),
    flume: Scratch,
    /// The field `kafka` of the record in hand.
    metadata: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// What a record's headers and its place say of its event.
struct Known {
    identity: (StreamKey, u64),
    /// It has the id that a Millrace sink gave it, and the same event may be in another record too.
    is_relayed: bool,
    time: i64,
}

impl RecordReader {
    pub fn new(batcher: Batcher, format: KafkaFormat) -> Self {
        Self {
            batcher,
            format,
            partition: (String::new(), -1, StreamKey([0; 12])),
            flume: Scratch::default(),
            metadata: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// Each record gives at least one event, and always the same.
    pub fn read(&mut self, mut records: &[impl Record]) -> Vec<BatchGroup> {
        let mut groups = Vec::new();
        while let Some((at, error)) = records.iter().enumerate().find_map(|(at, it)| Some((at, self.add(it).err()?))) {
            // A part of it may be in the batch, which can only be forgotten as a whole.
            self.batcher.discard();
            groups.extend(self.read(&records[..at]));
            self.add_in_pieces(&records[at], &error, &mut groups);
            records = &records[at + 1..];
        }
        groups.extend(self.batcher.take());
        groups
    }

    fn add(&mut self, record: &impl Record) -> Result<(), Rejection> {
        let known = self.describe(record);
        let value = record.payload().unwrap_or_default();
        let own_time = match self.format {
            KafkaFormat::Text if value.len() > limits::EVENT_BYTES => {
                return Err(Rejection::TooLarge("a line (1 MiB)"));
            }
            KafkaFormat::Text => self.begin_text(value, known.identity, None),
            KafkaFormat::Json => match simdutf8::basic::from_utf8(value).ok().and_then(|it| Document::read(it, &known))
            {
                Some(document) => self.begin_json(&document, &known)?,
                None => self.begin_text(value, known.identity, Some("the record is not a JSON object")),
            },
            KafkaFormat::Flume => {
                let mut from = Reader(value);
                match FlumeEvent::read(&mut from).ok().filter(|_| from.0.is_empty()) {
                    Some(event) => begin_event(&mut self.batcher, &event, Some(known.identity), &mut self.flume)?,
                    None => self.begin_text(value, known.identity, Some("the record is not an event of Flume's")),
                }
            }
        };
        self.batcher.batch().field(b"kafka", &self.metadata, FieldKind::Json);
        Ok(self.batcher.end(own_time.unwrap_or(known.time))?)
    }

    /// Also writes `metadata`. That is part of what the id is a hash of, so for a relayed event it leaves out the partition.
    fn describe(&mut self, record: &impl Record) -> Known {
        let (topic, partition, stream) = &mut self.partition;
        if (record.topic(), record.partition()) != (topic, *partition) {
            record.topic().clone_into(topic);
            *partition = record.partition();
            *stream = self.batcher.named_stream(format!("{topic}/{partition}").as_bytes());
        }
        let mut relayed = None;
        let mut time = None;
        let out = &mut self.metadata;
        out.clear();
        out.extend_from_slice(b"{\"topic\":");
        json::quote(out, topic.as_bytes());
        let mut others = 0;
        record.for_each_header(|key, value| match (key, value) {
            (header::ID, id) => relayed = self.batcher.relayed(id),
            (header::NANOSECONDS, digits) => time = str::from_utf8(digits).ok().and_then(|it| it.parse().ok()),
            (key, value) if out.len() + key.len() + value.len() <= LARGEST_METADATA => {
                out.extend_from_slice(if others == 0 { b",\"headers\":{" } else { b"," });
                json::quote(out, key);
                out.push(b':');
                json::quote(out, value);
                others += 1;
            }
            _ => {}
        });
        out.extend((others > 0).then_some(b'}'));
        if let Some(key) = record.key() {
            out.extend_from_slice(b",\"key\":");
            json::quote(out, &key[..key.len().min(LARGEST_METADATA)]);
        }
        if relayed.is_none() {
            out.extend_from_slice(b",\"partition\":");
            out.extend_from_slice(itoa::Buffer::new().format(*partition).as_bytes());
        }
        out.push(b'}');
        let record_time = || record.timestamp().to_millis()?.checked_mul(1_000_000);
        Known {
            identity: relayed.unwrap_or((*stream, record.offset() as u64)),
            is_relayed: relayed.is_some(),
            time: time.or_else(record_time).filter(|&time| time >= 0).unwrap_or_else(time::now),
        }
    }

    /// It has no time of its own.
    fn begin_text(&mut self, text: &[u8], identity: (StreamKey, u64), error: Option<&str>) -> Option<i64> {
        self.batcher.set_origin(Origin::default());
        let batch = self.batcher.begin(Some(identity));
        batch.append(text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text));
        if let Some(error) = error {
            batch.field(batch::header::ERROR, error.as_bytes(), FieldKind::Header);
        }
        None
    }

    fn begin_json(&mut self, document: &Document, known: &Known) -> Result<Option<i64>, Rejection> {
        let own =
            document.millrace.and_then(|json| serde_json::from_slice::<OwnMetadata>(json).ok()).unwrap_or_default();
        let has_pod = self.batcher.set_origin(Origin {
            host: own.host.as_ref().map(Text::as_bytes),
            file: own.file.as_ref().map(Text::as_bytes),
            stream: own.stream.as_ref().map(Text::as_bytes),
            kubernetes: document.kubernetes,
        });
        let batch = self.batcher.begin(Some(known.identity));
        json::members(document.text, |key, value| {
            let key = match json::key_text(&key[1..key.len() - 1], &mut self.key) {
                b"@timestamp" if document.time.is_some() => return,
                b"millrace" if known.is_relayed => return,
                b"kubernetes" if has_pod => return,
                b"kafka" => b"app_kafka",
                key => key,
            };
            let value = json::without_line_ends(value, &mut self.value);
            batch.field(key, value, FieldKind::Json);
        })?;
        if let Some(error) = &own.error {
            batch.field(batch::header::ERROR, error.as_bytes(), FieldKind::Header);
        }
        Ok(document.time)
    }

    fn add_in_pieces(&mut self, record: &impl Record, reason: &Rejection, groups: &mut Vec<BatchGroup>) {
        let Known { identity: (stream, offset), time, .. } = self.describe(record);
        let stream = StreamKey::of(&[&stream.0, &offset.to_le_bytes()]);
        let whole = record.payload().unwrap_or_default();
        let largest = limits::EVENT_BYTES.min(self.batcher.event_room() / 2);
        let mut start = 0;
        while start < whole.len() {
            let is_boundary = |&end: &usize| whole.get(end).is_none_or(|byte| byte & 0xc0 != 0x80);
            let limit = whole.len().min(start + largest);
            let end = (limit.saturating_sub(3).max(start + 1)..=limit).rfind(is_boundary).unwrap_or(limit);
            self.batcher.set_origin(Origin::default());
            let batch = self.batcher.begin(Some((stream, start as u64)));
            batch.append(&whole[start..end]);
            batch.field(b"kafka", &self.metadata, FieldKind::Json);
            let error = format!("{}; bytes {start}-{end} of a record: {reason}", millrace_event::PIECE);
            batch.field(batch::header::ERROR, error.as_bytes(), FieldKind::Header);
            self.batcher.end(time).expect("a piece is within the limits");
            groups.extend(self.batcher.take());
            start = end;
        }
    }
}

/// A JSON object, with the members that are about its event where a Millrace sink wrote it.
struct Document<'a> {
    text: &'a str,
    time: Option<i64>,
    kubernetes: Option<&'a [u8]>,
    millrace: Option<&'a [u8]>,
}

impl<'a> Document<'a> {
    fn read(text: &'a str, known: &Known) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut document = Self { text, time: None, kubernetes: None, millrace: None };
        let walked = json::members(text, |key, value| match (key, value) {
            _ if !known.is_relayed => {}
            (b"\"@timestamp\"", [b'"', time @ .., b'"']) => document.time = time::parse_instant(time),
            (b"\"kubernetes\"", _) => document.kubernetes = Some(value),
            (b"\"millrace\"", _) => document.millrace = Some(value),
            _ => {}
        });
        walked.ok().map(|()| document)
    }
}

#[derive(Default, serde::Deserialize)]
struct OwnMetadata<'a> {
    #[serde(borrow)]
    host: Option<Text<'a>>,
    file: Option<Text<'a>>,
    stream: Option<Text<'a>>,
    error: Option<Text<'a>>,
}

/// Inside an `Option`, serde would copy a bare `Cow`.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);

impl Text<'_> {
    fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
