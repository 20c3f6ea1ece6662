//! The events of a whole request.

use hyper::{header::CONTENT_TYPE, http::request::Parts};
use millrace_event::{json, time};
use serde_json::value::RawValue;

use super::form::{form_fields, is_form, multipart_fields};
use crate::{
    batcher::Batcher,
    listener::{
        Rejection,
        decoding::as_text,
        msgpack::{Token, Tokens},
        record::{Records, for_each_item},
        requests::text_header,
    },
};

pub fn read(head: &Parts, body: &[u8], batcher: &mut Batcher) -> Result<(), Rejection> {
    read_with(Syntax::Text, head, body, batcher)
}

pub fn read_text_as_json(head: &Parts, body: &[u8], batcher: &mut Batcher) -> Result<(), Rejection> {
    read_with(Syntax::Json, head, body, batcher)
}

/// `text` is the syntax of a body that says it is text.
fn read_with(text: Syntax, head: &Parts, body: &[u8], batcher: &mut Batcher) -> Result<(), Rejection> {
    let mut fields = form_fields(head.uri.query().unwrap_or_default().as_bytes());
    let mut whole = None;
    let content_type = text_header(head, CONTENT_TYPE.as_str()).unwrap_or_default();
    match content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "multipart/form-data" => fields.extend(multipart_fields(content_type, body)?),
        "application/msgpack" | "application/x-msgpack" => whole = Some(Syntax::MessagePack),
        kind if kind.contains("json") => whole = Some(Syntax::Json),
        kind if kind.starts_with("text/") => whole = Some(text),
        // This is also what curl calls everything else.
        _ if is_form(body) => fields.extend(form_fields(body)),
        _ if looks_like_json(without_bom(body)) => whole = Some(Syntax::Json),
        _ => whole = Some(Syntax::Text),
    }
    let field = |name: &str| fields.iter().find(|(key, _)| key == name.as_bytes()).map(|(_, value)| &value[..]);
    let named = [("json", Syntax::Json), ("ndjson", Syntax::Json), ("msgpack", Syntax::MessagePack)];
    let in_field = named.into_iter().find_map(|(name, syntax)| Some((syntax, field(name)?)));
    let (syntax, payload) = match (whole, in_field) {
        (Some(syntax), _) if !body.is_empty() => (syntax, body),
        (_, Some(in_field)) => in_field,
        (Some(syntax), None) => (syntax, body),
        (None, None) => return Err(Rejection::malformed("the form has none of the fields json, ndjson and msgpack")),
    };
    let time = field("time").filter(|time| *time != b"0").map(|time| {
        time::parse_instant(time).ok_or(Rejection::malformed("the time parameter is not seconds since 1970"))
    });
    let path: Vec<u8> = percent_encoding::percent_decode_str(head.uri.path().trim_matches('/')).collect();
    let tag: Vec<u8> = path.into_iter().map(|byte| if byte == b'/' { b'.' } else { byte }).collect();
    let name = text_header(head, "idempotency-key").map(str::as_bytes);
    let room = batcher.room;
    let mut records = Records::new(batcher, &tag, name)?;
    records.is_from_fluent_bit = text_header(head, "user-agent").is_some_and(|agent| agent.starts_with("Fluent-Bit"));
    read_events(syntax, payload, time.transpose()?, room, records)
}

fn looks_like_json(body: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(body).into_iter::<serde::de::IgnoredAny>();
    body.trim_ascii_start().starts_with(b"{") || values.all(|value| value.is_ok())
}

#[derive(Clone, Copy)]
enum Syntax {
    /// Values one after another, each an event or an array of events.
    Json,
    MessagePack,
    Text,
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Fluent Bit sends `[time, record]` or `[[time, metadata], record]`, one after another.
fn is_entry(mut from: Tokens) -> Option<bool> {
    (from.next().ok()? == Token::Array(2)).then_some(())?;
    let mut first = Tokens(from.skip(1).ok()?);
    let time = match first.next().ok()? {
        Token::Array(2) => first.next().ok()?,
        time => time,
    };
    let is_time = matches!(time, Token::Extension(0, _) | Token::Integer(_) | Token::Double(_));
    Some(is_time && matches!(from.next().ok()?, Token::Map(_)))
}

fn read_events(
    syntax: Syntax,
    payload: &[u8],
    time: Option<i64>,
    room: usize,
    mut records: Records,
) -> Result<(), Rejection> {
    records.takes_time_field = true;
    if let Syntax::MessagePack = syntax {
        let mut from = Tokens(payload);
        while !from.0.is_empty() {
            let is_list = matches!({ from }.next()?, Token::Array(_)) && is_entry(from) != Some(true);
            for _ in 0..if is_list { from.next()?.children() } else { 1 } {
                match is_entry(from) {
                    Some(true) => records.read_entry(&mut from, |records, from, own| records.add_msgpack(from, own))?,
                    _ => records.add_msgpack(&mut from, time)?,
                }
            }
        }
        return Ok(());
    }
    let text = match encoding_rs::Encoding::for_bom(payload) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => encoding.decode(payload).0,
        _ => as_text(without_bom(payload), room)?,
    };
    if let Syntax::Text = syntax {
        return text
            .lines()
            .filter(|line| !line.is_empty())
            .try_for_each(|line| records.add_text(line.as_bytes(), time));
    }
    // The usual body. serde_json takes several times as long to find its items.
    if text.starts_with('[') && json::is_one_line_value(text.trim_ascii_end().as_bytes()) {
        return json::items(text.as_bytes()).try_for_each(|item| records.add_json(&text[item], time));
    }
    let not_json = |error| Rejection::malformed(format!("not JSON: {error}"));
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        match value.map_err(not_json)?.get() {
            array if array.starts_with('[') => for_each_item(array, |item| records.add_json(item, time))?,
            record => records.add_json(record, time)?,
        }
    }
    Ok(())
}
