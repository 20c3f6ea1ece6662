//! What one Millrace tells another of an event, beside Flume's body and headers: these as Avro's `bytes`, each empty if
//! there is none, and then a kind, a key and a value for each field until the end.
//!
//! 1. the `kubernetes` object, as JSON;
//! 2. `millrace.stream`;
//! 3. `millrace.error`.

use super::{Event, Field, Value, path::Metadata};
use crate::{
    avro::{Malformed, Reader, put_bytes},
    batch::FieldKind,
    json,
};

/// The kind of a field whose text is the body.
const BODY: u8 = 3;

impl Event {
    pub fn write_exact(&mut self, out: &mut Vec<u8>) {
        let kubernetes = self.envelope.kubernetes.is_some().then(|| self.kubernetes_object()).flatten();
        put_bytes(out, self.bytes(kubernetes.unwrap_or_default()));
        let stream = self.envelope.stream.as_deref().filter(|_| !self.removed_metadata.contains(Metadata::Stream));
        put_bytes(out, stream.unwrap_or_default().as_bytes());
        put_bytes(out, &self.error);
        let mut put = |kind: u8, key: &[u8], value: &[u8]| {
            out.push(kind);
            put_bytes(out, key);
            put_bytes(out, value);
        };
        let mut name = Vec::new();
        for &Field { key, value } in &self.fields {
            match (json::key_text(self.bytes(key), &mut name), value) {
                (key @ b"message", Value::Text(_)) => put(BODY, key, b""),
                (key, Value::Text(text)) => put(FieldKind::Text as u8, key, self.bytes(text)),
                (key, Value::Json(json)) => put(FieldKind::Json as u8, key, self.bytes(json)),
            }
        }
        for &(key, value) in &self.headers {
            put(FieldKind::Header as u8, self.bytes(key), self.bytes(value));
        }
    }
}

/// What [`Event::write_exact`] wrote. Anyone may have sent it.
pub struct Exact<'a> {
    pub kubernetes: Option<&'a [u8]>,
    pub stream: Option<&'a [u8]>,
    pub error: Option<&'a [u8]>,
    fields: Reader<'a>,
}

impl<'a> Exact<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let mut optional = || from.bytes().map(|bytes| Some(bytes).filter(|bytes| !bytes.is_empty()));
        let kubernetes = optional()?.filter(|json| json::is_one_line_value(json));
        Ok(Self { kubernetes, stream: optional()?, error: optional()?, fields: from })
    }

    /// Whether the body is its message, and it has no other field.
    pub fn is_only_body(&self) -> bool {
        self.fields.0 == b"\x03\x0emessage\0"
    }

    pub fn for_each_field(&self, body: &[u8], mut visit: impl FnMut(&[u8], &[u8], FieldKind)) -> Result<(), Malformed> {
        let mut from = self.fields;
        let mut body = Some(body);
        while let Ok(&[kind]) = from.take(1) {
            let key = from.bytes()?;
            let value = from.bytes()?;
            match kind {
                BODY => visit(key, body.take().unwrap_or_default(), FieldKind::Text),
                _ if kind == FieldKind::Header as u8 => visit(key, value, FieldKind::Header),
                _ if kind == FieldKind::Json as u8 && json::is_one_line_value(value) => {
                    visit(key, value, FieldKind::Json)
                }
                _ => visit(key, value, FieldKind::Text),
            }
        }
        Ok(())
    }
}
