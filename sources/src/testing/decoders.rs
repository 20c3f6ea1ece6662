//! Each decoder as a function of any bytes. It panics only on a fault of ours, such as a document that is not JSON.

use millrace_crds::{KafkaFormat, Transform, yaml};
use millrace_event::{
    Event,
    batch::{BatchGroup, Envelope, StreamKey},
    testing::group_of,
};
use millrace_transform::Processor;
use rdkafka::{
    Timestamp,
    message::{Header, OwnedHeaders, OwnedMessage},
};
use serde::de::IgnoredAny;

use super::TestListener;
use crate::{Batcher, kafka::records::RecordReader};

pub type Decoder = Box<dyn FnMut(&[u8])>;
type Named = (&'static str, fn() -> Decoder);

pub const DECODERS: [Named; 10] = [
    ("flume", || listener("avro: {port: 1}")),
    ("forward", || listener("forward: {port: 1}")),
    ("http", || listener("http: {port: 1}")),
    ("syslog", || listener("syslog: {port: 1}")),
    ("otlp", || otlp("application/x-protobuf")),
    ("otlp-json", || otlp("application/json")),
    ("kafka-json", || kafka(KafkaFormat::Json)),
    ("kafka-flume", || kafka(KafkaFormat::Flume)),
    ("batch", group),
    ("line", line),
];

fn listener(kind: &str) -> Decoder {
    let listening = TestListener::new(kind);
    Box::new(move |bytes| drop(listening.exchange(bytes, 1 + bytes.len() / 3)))
}

/// The bytes are a request's body.
fn otlp(content_type: &'static str) -> Decoder {
    let mut decode = listener("otlp: {port: 1}");
    Box::new(move |body| {
        let head =
            format!("POST /v1/logs HTTP/1.1\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n", body.len());
        decode(&[head.as_bytes(), body].concat());
    })
}

/// The bytes are a record's value, once from any producer and once from a Millrace sink.
fn kafka(format: KafkaFormat) -> Decoder {
    let mut reader = RecordReader::new(Batcher::new(Envelope::default(), StreamKey([0; 12])), format);
    let mut processor = Processor::new(&[]).unwrap();
    Box::new(move |bytes| {
        let records = ["other", "millrace.id"].map(|key| {
            let headers = OwnedHeaders::new().insert(Header { key, value: Some("1ptpfUx5y0t1Fk2XAAAAABQAZnQY") });
            let key = bytes.get(..3).map(Vec::from);
            OwnedMessage::new(Some(bytes.into()), key, "t".into(), Timestamp::NotAvailable, 0, 0, Some(headers))
        });
        let groups = reader.read(&records);
        assert_eq!(groups.iter().map(BatchGroup::events).sum::<usize>(), 2);
        for batch in groups.iter().flat_map(BatchGroup::batches) {
            processor.process(&batch, |event, _| check_document(event)).unwrap();
        }
    })
}

/// A second line would be a request of its own to the store.
fn one_line(event: &mut Event) -> Vec<u8> {
    let mut text = Vec::new();
    event.write_document(&mut text);
    assert!(!text.contains(&b'\n'));
    text
}

fn check_document(event: &mut Event) {
    let text = String::from_utf8(one_line(event)).expect("a document is UTF-8");
    assert!(serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
}

fn group() -> Decoder {
    let mut processor = Processor::new(&[]).unwrap();
    Box::new(move |bytes| {
        let Ok(group) = BatchGroup::decode(bytes.to_vec().into()) else { return };
        for batch in group.batches() {
            // A peer is trusted to have checked its JSON values.
            let _ = processor.process(&batch, |event, _| drop(one_line(event)));
        }
    })
}

fn line() -> Decoder {
    let transforms = "[{json: {}}, {logfmt: {}}, {parse: {}}, {timestamp: {field: t}}, {convert: {fields: {i: int, f: float, b: bool}}},
        {rename: {fields: {a.b: c}}}, {set: {fields: {s: '${a.c}%Y'}}}, {remove: {fields: [a.d]}}, {redact: {preset: email}}]";
    let mut processor = Processor::new(&yaml::from_str::<Vec<Transform>>(transforms).unwrap()).unwrap();
    Box::new(move |bytes| processor.process(&group_of([bytes]).batches()[0], |event, _| check_document(event)).unwrap())
}
