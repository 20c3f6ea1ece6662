use millrace_crds::KafkaFormat;
use millrace_event::{
    batch::{Envelope, StreamKey},
    testing::documents,
};
use rdkafka::{
    Timestamp,
    message::{Header, OwnedHeaders, OwnedMessage},
};
use serde_json::{Value, json};

use super::records::RecordReader;
use crate::Batcher;

const ID: &str = "1ptpfUx5y0t1Fk2XAAAAABQAZnQY";

fn record(partition: i32, offset: i64, value: impl Into<Vec<u8>>, headers: &[(&str, &str)]) -> OwnedMessage {
    let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| all.insert(Header { key, value: Some(value) });
    let headers = headers.iter().fold(OwnedHeaders::new(), add);
    let time = Timestamp::CreateTime(1_800_000_000_000 + offset);
    OwnedMessage::new(Some(value.into()), None, "logs".into(), time, partition, offset, Some(headers))
}

fn read(format: KafkaFormat, records: &[OwnedMessage]) -> Vec<Value> {
    let mut reader = RecordReader::new(Batcher::new(Envelope::default(), StreamKey([1; 12])), format);
    reader.read(records).iter().flat_map(documents).collect()
}

fn ids(events: &[Value]) -> Vec<&Value> {
    events.iter().map(|event| &event["millrace"]["id"]).collect()
}

#[test]
fn a_record_has_the_id_of_its_place_whatever_it_is_read_with() {
    let records =
        [record(0, 7, "same\r\n", &[("trace", "a\"b")]), record(1, 7, "same", &[]), record(1, 8, "same", &[])];
    let events = read(KafkaFormat::Text, &records);
    assert_eq!(events[0]["message"], "same");
    assert_eq!(events[0]["kafka"], json!({"topic": "logs", "headers": {"trace": "a\"b"}, "partition": 0}));
    assert_eq!(ids(&events).into_iter().collect::<std::collections::HashSet<_>>().len(), 3);
    assert_eq!(read(KafkaFormat::Text, &records[2..]), events[2..]);
}

#[test]
fn an_event_that_a_sink_wrote_twice_has_one_id_and_keeps_its_origin() {
    let pod = json!({"namespace_name": "shop", "pod_name": "web-0", "labels": {"app": "web"}});
    let document = |second: u8| {
        let time = format!("2027-01-01T00:00:0{second}Z");
        json!({"@timestamp": time, "message": "m", "n": 1, "kubernetes": pod, "millrace": {"host": "h", "file": "/a\"b"}})
    };
    let headers = [("millrace.id", ID)];
    let records = [record(0, 1, document(1).to_string(), &headers), record(3, 9, document(2).to_string(), &headers)];
    let events = read(KafkaFormat::Json, &records);
    assert_eq!(ids(&events)[0], ids(&events)[1]);
    let event = &events[0];
    assert!(event["@timestamp"].as_str().unwrap().starts_with("2027-01-01T00:00:01"));
    assert_eq!([&event["n"], &event["kubernetes"], &event["millrace"]["file"]], [&json!(1), &pod, &json!("/a\"b")]);
}

#[test]
fn a_record_that_is_not_in_the_format_is_kept_as_text_beside_the_others() {
    let cases = [(KafkaFormat::Json, &b"{\"message\":\n \"good\"}"[..]), (KafkaFormat::Flume, b"\0\x08good")];
    for (format, good) in cases {
        let events = read(format, &[record(0, 0, good, &[]), record(0, 1, "{bad", &[]), record(0, 2, good, &[])]);
        let messages: Vec<_> = events.iter().map(|event| &event["message"]).collect();
        assert_eq!(messages, ["good", "{bad", "good"]);
        assert!(events[1]["millrace"]["error"].as_str().unwrap().starts_with("the record is not"));
    }
}

#[test]
fn a_record_over_the_limit_is_split_between_characters() {
    let long = format!("x{}", "é".repeat(1 << 20));
    let events = read(KafkaFormat::Text, &[record(0, 0, "<", &[]), record(0, 1, &*long, &[]), record(0, 2, ">", &[])]);
    let text: String = events.iter().map(|event| event["message"].as_str().unwrap()).collect();
    assert!(text == format!("<{long}>"));
    assert_eq!(ids(&events).into_iter().collect::<std::collections::HashSet<_>>().len(), 5);
}
