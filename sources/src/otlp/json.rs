//! OTLP's JSON, written again as protobuf, so that there is one reader of records.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use millrace_event::{
    json,
    otlp::{group, record, request, resource, scope, value},
    protobuf::{Wire, put, put_nested},
};

use crate::listener::Rejection;

#[derive(Clone, Copy)]
enum Kind {
    Request,
    ResourceLogs,
    Resource,
    ScopeLogs,
    Scope,
    Record,
    Pair,
    Any,
    Array,
    Pairs,
    Text,
    Bool,
    Int,
    Double,
    Time,
    Flags,
    Severity,
    Hex,
    Base64,
}

/// The field of a message that has this name, in lower case and without underscores.
fn field(message: Kind, name: &[u8]) -> Option<(u64, Kind)> {
    use Kind::*;
    Some(match (message, name) {
        (Request, b"resourcelogs") => (request::RESOURCE_LOGS, ResourceLogs),
        (ResourceLogs, b"resource") => (group::OWNER, Resource),
        (ResourceLogs, b"scopelogs") => (group::ITEMS, ScopeLogs),
        (ResourceLogs | ScopeLogs, b"schemaurl") => (group::SCHEMA_URL, Text),
        (Resource, b"attributes") => (resource::ATTRIBUTES, Pair),
        (ScopeLogs, b"scope") => (group::OWNER, Scope),
        (ScopeLogs, b"logrecords") => (group::ITEMS, Record),
        (Scope, b"name") => (scope::NAME, Text),
        (Scope, b"version") => (scope::VERSION, Text),
        (Scope, b"attributes") => (scope::ATTRIBUTES, Pair),
        (Record, b"timeunixnano") => (record::TIME, Time),
        (Record, b"observedtimeunixnano") => (record::OBSERVED_TIME, Time),
        (Record, b"severitynumber") => (record::SEVERITY_NUMBER, Severity),
        (Record, b"severitytext") => (record::SEVERITY_TEXT, Text),
        (Record, b"body") => (record::BODY, Any),
        (Record, b"attributes") => (record::ATTRIBUTES, Pair),
        (Record, b"flags") => (record::FLAGS, Flags),
        (Record, b"traceid") => (record::TRACE_ID, Hex),
        (Record, b"spanid") => (record::SPAN_ID, Hex),
        (Record, b"eventname") => (record::EVENT_NAME, Text),
        (Pair, b"key") => (value::KEY, Text),
        (Pair, b"value") => (value::VALUE, Any),
        (Any, b"stringvalue") => (value::STRING, Text),
        (Any, b"boolvalue") => (value::BOOL, Bool),
        (Any, b"intvalue") => (value::INT, Int),
        (Any, b"doublevalue") => (value::DOUBLE, Double),
        (Any, b"arrayvalue") => (value::ARRAY, Array),
        (Any, b"kvlistvalue") => (value::LIST_OF_PAIRS, Pairs),
        (Any, b"bytesvalue") => (value::BYTES, Base64),
        (Array, b"values") => (value::ITEMS, Any),
        (Pairs, b"values") => (value::ITEMS, Pair),
        _ => return None,
    })
}

pub fn to_protobuf(text: &str, out: &mut Vec<u8>) -> Result<(), Rejection> {
    put_members(out, Kind::Request, text.trim_start_matches('\u{feff}'))
}

/// Members that are not known are passed over, as OTLP demands.
fn put_members(out: &mut Vec<u8>, message: Kind, object: &str) -> Result<(), Rejection> {
    let mut outcome = Ok(());
    let walked = json::members(object, |key, value| {
        let mut name = [0; 24];
        let letters = key.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let length = name.iter_mut().zip(letters).map(|(to, from)| *to = from.to_ascii_lowercase()).count();
        let Some((number, kind)) = field(message, &name[..length]) else { return };
        let mut add = |item: &[u8]| {
            if outcome.is_ok() && item != b"null" {
                let wrong = || Rejection::malformed(format!("{:.40} has a wrong value", String::from_utf8_lossy(key)));
                outcome = put_value(out, number, kind, str::from_utf8(item).unwrap_or_default())
                    .unwrap_or_else(|| Err(wrong()));
            }
        };
        if value.starts_with(b"[") { json::items(value).for_each(|item| add(&value[item])) } else { add(value) }
    });
    outcome.and(walked.map_err(Rejection::from))
}

/// `None` if it is not of that kind. Numbers may be in quotes.
fn put_value(out: &mut Vec<u8>, number: u64, kind: Kind, json: &str) -> Option<Result<(), Rejection>> {
    let bare = json.trim_matches('"');
    let bytes;
    let value = match kind {
        Kind::Text => {
            return json
                .starts_with('"')
                .then(|| put_nested(out, number, |out| json::unquote(out, json.as_bytes())))
                .map(Ok);
        }
        Kind::Bool => Wire::Varint(bare.parse::<bool>().ok()?.into()),
        Kind::Int => Wire::Varint(bare.parse::<i64>().ok()? as u64),
        Kind::Double => Wire::Fixed64(bare.parse::<f64>().ok()?.to_bits()),
        Kind::Time => Wire::Fixed64(bare.parse().ok().or_else(|| Some(bare.parse::<f64>().ok()? as u64))?),
        Kind::Flags => Wire::Fixed32(bare.parse().ok()?),
        Kind::Severity => Wire::Varint(bare.parse().ok().or_else(|| severity_by_name(bare))?),
        Kind::Hex => {
            let byte = |at| u8::from_str_radix(bare.get(at..at + 2)?, 16).ok();
            bytes = (0..bare.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?;
            Wire::Bytes(&bytes)
        }
        Kind::Base64 => {
            bytes = STANDARD_NO_PAD.decode(bare.replace(['\\', '='], "").replace('-', "+").replace('_', "/")).ok()?;
            Wire::Bytes(&bytes)
        }
        message => {
            return json.starts_with('{').then(|| put_nested(out, number, |out| put_members(out, message, json)));
        }
    };
    put(out, number, value);
    Some(Ok(()))
}

/// Protobuf's own JSON writers give `SEVERITY_NUMBER_WARN2` and the like.
fn severity_by_name(name: &str) -> Option<u64> {
    let name = name.strip_prefix("SEVERITY_NUMBER_")?;
    let (word, step) = name.split_at(name.trim_end_matches(['2', '3', '4']).len());
    let first =
        millrace_event::level::Level::from_word(word.as_bytes()).map_or(0, |(level, _)| level.severity_number());
    Some(first + step.parse::<u8>().map_or(0, |step| u64::from(step) - 1))
}
