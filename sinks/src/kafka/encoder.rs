//! Each event as the parts of its record, back to back: the id, the time, the key as Avro's `bytes`, and the value.

use millrace_crds::{
    KafkaFormat, KafkaSink,
    validation::{At, Problem},
};
use millrace_event::{
    Event,
    avro::{Reader, put_bytes},
};
use millrace_kafka as kafka;
use millrace_transform::template::Template;
use millrace_transport::flume::EventWriter;

use super::producer::InFlight;
use crate::{
    contract::{EncodedEvent, Encoder},
    naming::{self, NameNumbers},
};

#[derive(Clone)]
pub struct Layout {
    topic: Template,
    key: Option<Template>,
    format: KafkaFormat,
}

impl Layout {
    pub fn new(config: &KafkaSink) -> Result<Self, Problem> {
        let topic = Template::new(&config.topic).at("topic")?;
        kafka::validate_topic(&topic.example("x")).at("topic")?;
        Ok(Self { topic, key: config.key.as_deref().map(Template::new).transpose().at("key")?, format: config.format })
    }
}

pub struct RecordEncoder {
    layout: Layout,
    flume: EventWriter,
    rendered: Vec<u8>,
    topics: NameNumbers,
    /// The batch's records that the client has, and goes on trying after a request's time is up.
    pub in_flight: InFlight,
}

pub struct Record<'a> {
    pub topic: &'a str,
    pub id: &'a [u8],
    /// Only where the value does not have it.
    pub time: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
}

/// Appends a field's value as part of a topic's name.
fn write_topic_part(out: &mut Vec<u8>, value: &[u8]) {
    let value = if value.iter().all(|&byte| byte == b'.') { b"unknown" } else { value };
    out.extend(value.iter().map(|&byte| if kafka::is_topic_character(byte) { byte } else { b'_' }));
}

impl RecordEncoder {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            flume: EventWriter::default(),
            rendered: Vec::new(),
            topics: NameNumbers::default(),
            in_flight: InFlight::default(),
        }
    }

    fn render_topic(&mut self, event: &mut Event) {
        self.rendered.clear();
        self.layout.topic.render_with(event, &mut self.rendered, write_topic_part);
        if self.rendered.len() > kafka::LONGEST_TOPIC {
            let mut name = String::from_utf8_lossy(&self.rendered).into_owned();
            naming::shorten(&mut name, kafka::LONGEST_TOPIC);
            self.rendered = name.into_bytes();
        }
    }

    fn write_head(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.render_topic(event);
        self.topics.push(&self.rendered);
        out.extend_from_slice(&event.id());
        out.extend_from_slice(&event.time.to_le_bytes());
        self.rendered.clear();
        if let Some(key) = &mut self.layout.key {
            key.render(event, &mut self.rendered);
        }
        put_bytes(out, &self.rendered);
    }

    pub fn record<'a>(&'a self, event: EncodedEvent<'a>) -> Record<'a> {
        const OWN: &str = "this encoder wrote it";
        let (id, rest) = event.bytes.split_first_chunk::<28>().expect(OWN);
        let (time, rest) = rest.split_first_chunk().expect(OWN);
        let mut rest = Reader(rest);
        let key = Some(rest.bytes().expect(OWN)).filter(|key| !key.is_empty());
        Record {
            topic: str::from_utf8(self.topics.name_of(event.index)).expect(OWN),
            id,
            time: (self.layout.format == KafkaFormat::Text).then(|| i64::from_le_bytes(*time)),
            key,
            value: rest.0,
        }
    }
}

impl Encoder for RecordEncoder {
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.write_head(event, out);
        match self.layout.format {
            KafkaFormat::Json => event.write_document(out),
            KafkaFormat::Text => event.write_body(out),
            KafkaFormat::Flume => self.flume.write(event, out),
        }
    }

    fn describe(&mut self, event: &mut Event, document: &mut Vec<u8>) -> Option<String> {
        event.write_document(document);
        self.render_topic(event);
        Some(String::from_utf8_lossy(&self.rendered).into())
    }
}
