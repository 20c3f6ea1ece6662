//! Each event as a `LogRecord`, straight from its batch.

use millrace_event::{
    Event, Field, Span, Value, json,
    level::Level,
    otlp::{
        self, group, record, request,
        value::{self, put_json, put_string, put_text_pair},
    },
    protobuf::{Wire, put, put_header, put_nested, put_text, with_header},
    time,
};

use super::owners::{Owners, may_be_owner};
use crate::contract::{EncodedBatch, Encoder};

/// The owners that are compared with an event's, before it gets new ones.
const RECENT_OWNERS: usize = 8;
/// For the owners in a usual request.
const HEADERS_ROOM: usize = 16 << 10;

#[derive(Default)]
pub struct RecordEncoder {
    owners: Vec<Owners>,
    /// For each event, its place in `owners`.
    owners_of: Vec<u32>,
    pod: Vec<u8>,
    key: Vec<u8>,
}

/// The fields that stand for parts of the record, and are no attributes.
#[derive(Default)]
struct Parts {
    has_id: bool,
    level: Option<Level>,
    severity_text: Option<Span>,
    severity_number: Option<u64>,
}

fn number<T: std::str::FromStr>(event: &Event, value: Value) -> Option<T> {
    let Value::Json(json) = value else { return None };
    str::from_utf8(event.bytes(json)).ok()?.parse().ok()
}

/// Appends nothing, unless it is this many bytes in hex.
fn put_id<const BYTES: usize>(out: &mut Vec<u8>, number: u64, hex: &[u8]) -> Option<()> {
    let hex = str::from_utf8(hex).ok().filter(|hex| hex.len() == 2 * BYTES && !hex.starts_with('+'))?;
    put(out, number, Wire::Bytes(&u128::from_str_radix(hex, 16).ok()?.to_be_bytes()[16 - BYTES..]));
    Some(())
}

#[inline]
fn put_value(out: &mut Vec<u8>, number: u64, event: &Event, value: Value) {
    match value {
        Value::Text(text) => put_string(out, number, event.bytes(text)),
        Value::Json(json) => put_nested(out, number, |out| put_json(out, event.bytes(json), 0)),
    }
}

impl RecordEncoder {
    /// Notes the event's owners, and returns their place.
    #[inline]
    fn note_owners(&mut self, event: &mut Event, has_fields: bool) -> usize {
        event.pod_json().clone_into(&mut self.pod);
        let own = |name: &[u8]| {
            let field = event.fields().iter().find(|field| has_fields && event.bytes(field.key) == name);
            match field {
                Some(&Field { value: Value::Json(json), .. }) if may_be_owner(event.bytes(json)) => event.bytes(json),
                _ => &[],
            }
        };
        let (mut host, mut source) = (&[][..], &[][..]);
        let envelope = event.envelope();
        event.for_each_own_metadata(|key, _| match key {
            b"millrace.host" => host = envelope.host.as_bytes(),
            b"millrace.source" => source = envelope.source.as_bytes(),
            _ => {}
        });
        let inputs = [&self.pod[..], own(b"resource"), own(b"scope"), host, source];
        let known = (0..self.owners.len()).rev().take(RECENT_OWNERS).find(|&at| self.owners[at].are_from(inputs));
        let place = known.unwrap_or_else(|| {
            self.owners.push(Owners::new(inputs));
            self.owners.len() - 1
        });
        self.owners_of.push(place as u32);
        place
    }

    /// `None` if the field is an attribute after all.
    #[inline]
    fn put_part(out: &mut Vec<u8>, event: &mut Event, field: Field, parts: &mut Parts, owners: &Owners) -> Option<()> {
        let text = event.is_string(field.value).then(|| event.text(field.value));
        match event.bytes(field.key) {
            name @ (b"message" | b"body") if name == b"message" || event.message().is_none() => {
                put_value(out, record::BODY, event, field.value);
            }
            b"level" => {
                parts.level = Level::from_word(event.bytes(text?)).map(|(level, _)| level);
                parts.severity_text = parts.severity_text.or(text);
            }
            b"severity_text" => parts.severity_text = Some(text?),
            b"severity_number" => {
                parts.severity_number = Some(number(event, field.value).filter(|it| (1..=24).contains(it))?)
            }
            b"trace_flags" => put(out, record::FLAGS, Wire::Fixed32(number(event, field.value)?)),
            b"trace_id" => put_id::<16>(out, record::TRACE_ID, event.bytes(text?))?,
            b"span_id" => put_id::<8>(out, record::SPAN_ID, event.bytes(text?))?,
            b"event_name" => put_text(out, record::EVENT_NAME, event.bytes(text?)),
            b"resource" if owners.has_resource => {}
            b"scope" if owners.has_scope => {}
            _ => return None,
        }
        Some(())
    }

    #[inline]
    fn put_fields(&mut self, out: &mut Vec<u8>, event: &mut Event, owners: usize) -> Parts {
        let mut parts = Parts::default();
        for at in 0..event.fields().len() {
            let field = event.fields()[at];
            if otlp::is_part(event.bytes(field.key))
                && Self::put_part(out, event, field, &mut parts, &self.owners[owners]).is_some()
            {
                continue;
            }
            let key = json::key_text(event.bytes(field.key), &mut self.key);
            parts.has_id |= key == otlp::ID;
            put_nested(out, record::ATTRIBUTES, |out| {
                put_text(out, value::KEY, key.strip_prefix(b"app_").filter(|name| otlp::is_part(name)).unwrap_or(key));
                put_value(out, value::VALUE, event, field.value);
            });
        }
        if let Some(number) = parts.severity_number.or(parts.level.map(Level::severity_number)) {
            put(out, record::SEVERITY_NUMBER, Wire::Varint(number));
        }
        if let Some(text) = parts.severity_text {
            put_text(out, record::SEVERITY_TEXT, event.bytes(text));
        }
        parts
    }
}

#[inline]
fn put_metadata(out: &mut Vec<u8>, event: &Event, has_id: bool) {
    event.for_each_own_metadata(|key, text| match key {
        b"millrace.file" => put_text_pair(out, record::ATTRIBUTES, b"log.file.path", text),
        b"millrace.stream" => put_text_pair(out, record::ATTRIBUTES, b"log.iostream", text),
        b"millrace.error" => put_text_pair(out, record::ATTRIBUTES, key, text),
        _ => {}
    });
    if !has_id {
        put_text_pair(out, record::ATTRIBUTES, otlp::ID, &event.id());
    }
}

impl Encoder for RecordEncoder {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        let owners = self.note_owners(event, true);
        put_nested(out, group::ITEMS, |out| {
            put(out, record::TIME, Wire::Fixed64(event.time.max(0) as u64));
            put(out, record::OBSERVED_TIME, Wire::Fixed64(event.arrival_time().max(0) as u64));
            let parts = self.put_fields(out, event, owners);
            put_metadata(out, event, parts.has_id);
        });
    }

    /// Some receivers refuse what is old, so its time is only an attribute.
    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.note_owners(event, false);
        put_nested(out, group::ITEMS, |out| {
            put(out, record::OBSERVED_TIME, Wire::Fixed64(time::now() as u64));
            let line = event.raw_line();
            put_string(out, record::BODY, event.bytes(line));
            put_text_pair(out, record::ATTRIBUTES, b"millrace.time", time::Rfc3339::default().format(event.time));
            put_metadata(out, event, false);
        });
    }
}

/// An `ExportLogsServiceRequest` with these of the batch's events. Those of one owner stay in order.
pub fn write_request(out: &mut Vec<u8>, batch: &EncodedBatch<RecordEncoder>, indices: &[usize]) {
    let RecordEncoder { owners, owners_of, .. } = &batch.encoder;
    out.reserve(indices.iter().map(|&index| batch.event(index).bytes.len()).sum::<usize>() + HEADERS_ROOM);
    let mut indices = indices.to_vec();
    indices.sort_by_key(|&index| owners_of[index]);
    for run in indices.chunk_by(|&left, &right| owners_of[left] == owners_of[right]) {
        let Owners { resource, scope, .. } = &owners[owners_of[run[0]] as usize];
        let records = batch.gather(run.iter().copied());
        put_header(out, request::RESOURCE_LOGS, resource.len() + with_header(scope.len() + records.len()));
        out.extend_from_slice(resource);
        put_header(out, group::ITEMS, scope.len() + records.len());
        out.extend_from_slice(scope);
        out.extend_from_slice(&records);
    }
}
