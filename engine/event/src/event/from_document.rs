//! Makes an event again from its document and its id, as for a dead letter.

use serde::Deserialize;
use std::collections::BTreeMap;

use super::{Event, parse_id};
use crate::{
    avro::Malformed,
    batch::{BatchBuilder, BatchGroup, Envelope, FieldKind, Pod},
    json, time,
};

/// What a document has of the envelope. A `remove` may have taken out any of it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    source: String,
    host: String,
    file: Option<String>,
    stream: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct PodMetadata {
    namespace_name: String,
    pod_name: String,
    container_name: Option<String>,
    #[serde(default)]
    host: String,
    labels: BTreeMap<String, String>,
    #[serde(flatten)]
    more: BTreeMap<String, String>,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

impl Pod {
    /// From the `kubernetes` object of a document, if nothing that every pod has was removed from it.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        let PodMetadata { namespace_name, pod_name, container_name, host, labels, more } = parse(json)?;
        Some(Self { namespace_name, pod_name, container_name, host, labels, more })
    }
}

impl Event {
    pub fn from_document(id: &str, document: &str) -> Result<Self, Malformed> {
        let (stream, offset) = parse_id(id.as_bytes()).ok_or(Malformed::new("the id is not one of Millrace's"))?;
        let mut metadata = Metadata::default();
        let mut pod = None;
        let mut time = None;
        let mut batch = BatchBuilder::default();
        let mut fields = Vec::new();
        let members = json::members(document, |key, value| match key {
            b"\"@timestamp\"" => time = parse::<&str>(value).and_then(|text| time::parse_instant(text.as_bytes())),
            b"\"millrace\"" => metadata = parse(value).unwrap_or_default(),
            b"\"message\"" if let Some(text) = parse::<String>(value) => batch.append(text.as_bytes()),
            b"\"kubernetes\"" if let Some(found) = Pod::from_json(value) => pod = Some(found),
            _ => fields.push((key, value)),
        });
        members.map_err(|_| Malformed::new("the document is not a JSON object"))?;
        for (quoted_key, value) in fields {
            let mut key = Vec::new();
            json::unquote(&mut key, quoted_key);
            let mut one_line = Vec::new();
            json::on_one_line(&mut one_line, value);
            batch.field(&key, &one_line, FieldKind::Json);
        }
        batch.end_event(offset, time.ok_or(Malformed::new("the document has no @timestamp"))?);

        let Metadata { source, host, file, stream: output, error } = metadata;
        let envelope = Envelope { source, host, file, stream: output, kubernetes: pod };
        let group = BatchGroup::of(&mut batch, &envelope.encode(), stream).expect("an event was added");
        let mut event = Self::default();
        event.read_batch(&group.batches()[0], |_| {})?;
        event.id_hash = id.as_bytes().last_chunk().copied();
        event.error = error.unwrap_or_default().into_bytes();
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "1ptpfUx5y0t1Fk2XAAAAABQAZnQY";

    #[test]
    fn an_event_gives_back_the_document_and_the_id_that_it_was_made_from() {
        let document = concat!(
            r#"{"@timestamp":"2027-01-01T00:00:00.000000007Z","message":"é\n","n":1,"a\"b":{"c":[null]},"#,
            r#""kubernetes":{"namespace_name":"shop","pod_name":"web-0","host":"node","pod_id":"7","labels":{"app":"web"}},"#,
            r#""millrace":{"source":"app","host":"web-0","file":"/a.log","offset":5120,"error":"why"}}"#
        );
        let mut event = Event::from_document(ID, document).unwrap();
        let mut written = Vec::new();
        event.write_document(&mut written);
        assert_eq!(str::from_utf8(&written), Ok(document));
        assert_eq!(event.id(), ID.as_bytes());
    }

    #[test]
    fn what_was_spoilt_by_hand_is_an_error() {
        for (id, document) in [("7", r#"{"@timestamp":"2027-01-01T00:00:00Z"}"#), (ID, "[]"), (ID, "{}")] {
            assert!(Event::from_document(id, document).is_err(), "{id} {document}");
        }
    }
}
