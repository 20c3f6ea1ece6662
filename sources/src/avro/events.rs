//! Flume's events, and what their headers mean.

use bytes::Bytes;
use millrace_event::{
    avro::{Malformed, Reader},
    batch::FieldKind,
    parse_id, time,
};
use millrace_transport::flume::header;

use crate::{
    batcher::Batcher,
    listener::{Rejection, inflate},
};

/// The parameters of a call.
pub struct Events {
    pub parameters: Bytes,
    pub is_array: bool,
}

pub struct FlumeEvent<'a> {
    pub encoded: &'a [u8],
    body: &'a [u8],
    known: Known<'a>,
}

/// The headers that say something about the event as a whole.
#[derive(Default)]
struct Known<'a> {
    milliseconds: Option<i64>,
    nanoseconds: Option<i64>,
    id: Option<&'a [u8]>,
    log4j2_id: Option<&'a [u8]>,
    host: Option<&'a [u8]>,
    file: Option<&'a [u8]>,
    is_log4j: bool,
}

const LOG4J1: &[u8] = b"flume.client.log4j.";

fn number(digits: &[u8], unit: i64) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse::<i64>().ok()?.checked_mul(unit).filter(|&time| time >= 0)
}

fn milliseconds(digits: &[u8]) -> Option<i64> {
    // Some clients put seconds there, and those are not meant as days in January 1970.
    number(digits, if matches!(digits.len(), 9 | 10) { time::SECOND } else { 1_000_000 })
}

fn for_each_header<'a>(from: &mut Reader<'a>, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<(), Malformed> {
    from.items(|entry| entry.bytes().and_then(|key| entry.bytes().map(|value| visit(key, value))))
}

impl Events {
    pub fn for_each<'a>(
        &'a self,
        mut visit: impl FnMut(FlumeEvent<'a>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let mut one = |from: &mut Reader<'a>| {
            let start = from.0;
            let mut known = Known::default();
            for_each_header(from, |key, value| match key {
                header::TIMESTAMP => known.milliseconds = milliseconds(value).or(known.milliseconds),
                b"timeStamp" | b"flume.client.log4j.timestamp" => {
                    known.milliseconds = known.milliseconds.or(milliseconds(value));
                    known.is_log4j = true;
                }
                header::NANOSECONDS => known.nanoseconds = number(value, 1),
                header::ID => known.id = Some(value),
                header::HOST => known.host = Some(value),
                header::FILE => known.file = Some(value),
                b"guId" => known.log4j2_id = Some(value),
                _ => {}
            })?;
            let body = from.bytes()?;
            visit(FlumeEvent { encoded: &start[..start.len() - from.0.len()], body, known })
        };
        if self.is_array { Reader(&self.parameters).items(one) } else { one(&mut Reader(&self.parameters)) }
    }
}

pub fn add_event(
    batcher: &mut Batcher,
    FlumeEvent { encoded, mut body, known }: FlumeEvent,
    now: i64,
    inflated: &mut Vec<u8>,
) -> Result<(), Rejection> {
    let is_gzip = body.starts_with(&[0x1f, 0x8b]);
    // Log4j 2 compresses bodies without saying so. What only looks compressed stays as it is.
    match is_gzip.then(|| inflate(flate2::bufread::GzDecoder::new(body), inflated)) {
        Some(Ok(())) => body = inflated,
        Some(Err(too_large @ Rejection::TooLarge(_))) => return Err(too_large),
        _ => {}
    }
    if known.is_log4j {
        body = body.strip_suffix(b"\r\n").or(body.strip_suffix(b"\n")).unwrap_or(body);
    }
    batcher.set_origin(known.host, known.file);
    let relayed = known.id.and_then(parse_id).map(|(stream, offset)| (batcher.named_stream(&stream.0), offset));
    let identity = relayed.or(known.log4j2_id.map(|id| (batcher.named_stream(id), 0)));
    let batch = batcher.begin(identity);
    batch.append(body);
    if let Some(level) = syslog_level(body).filter(|_| known.is_log4j) {
        batch.field(b"level", level.as_bytes(), FieldKind::Text);
    }
    for_each_header(&mut Reader(encoded), |key, value| match (key, key.strip_prefix(LOG4J1)) {
        (header::NANOSECONDS | header::ID | header::SOURCE | header::HOST | header::FILE, _) => {}
        (header::TIMESTAMP, _) if milliseconds(value).is_some() => {}
        (b"timeStamp", _) if milliseconds(value).is_some() => batch.field(key, value, FieldKind::Header),
        (b"message", _) => batch.field(b"app_message", value, FieldKind::Text),
        (_, Some(name @ (b"log.level" | b"logger.name" | b"timestamp" | b"message.encoding"))) => {
            batch.field(key, value, FieldKind::Header);
            match name {
                b"log.level" => batch.field(b"level", log4j1_level(value), FieldKind::Text),
                b"logger.name" => batch.field(b"logger", value, FieldKind::Text),
                _ => {}
            }
        }
        _ => batch.field(key, value, FieldKind::Text),
    })?;
    // An agent on the way may have set a new time, and then the nanoseconds are stale.
    let is_current = |&exact: &i64| known.milliseconds.is_none_or(|time| exact / 1_000_000 == time / 1_000_000);
    Ok(batcher.end(known.nanoseconds.filter(is_current).or(known.milliseconds).unwrap_or(now))?)
}

fn log4j1_level(number: &[u8]) -> &[u8] {
    match number {
        b"5000" => b"TRACE",
        b"10000" => b"DEBUG",
        b"20000" => b"INFO",
        b"30000" => b"WARN",
        b"40000" => b"ERROR",
        b"50000" => b"FATAL",
        custom => custom,
    }
}

/// Log4j 2 sends no level, but its default layout begins with a syslog priority.
fn syslog_level(body: &[u8]) -> Option<&'static str> {
    let rest = body.strip_prefix(b"<")?;
    let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    let priority = number(&rest[..digits], 1).filter(|_| rest[digits..].starts_with(b">1 "))?;
    Some(["FATAL", "FATAL", "FATAL", "ERROR", "WARN", "INFO", "INFO", "DEBUG"][priority as usize % 8])
}
