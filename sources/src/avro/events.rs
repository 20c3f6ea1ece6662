//! Flume's events, and what their headers mean.

use bytes::Bytes;
use millrace_event::{
    Exact,
    avro::{Malformed, Reader},
    batch::{self, FieldKind, StreamKey},
    id_hash,
    level::{Level, Scale},
    time,
};
use millrace_transport::flume::header;

use crate::{
    batcher::{Batcher, Origin},
    listener::{Rejection, decoding::inflate},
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
    exact: Option<&'a [u8]>,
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
    /// Shows `visit` each event with its place in the call.
    pub fn for_each<'a>(
        &'a self,
        mut visit: impl FnMut(usize, FlumeEvent<'a>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let mut places = 0..;
        let mut one = |from: &mut Reader<'a>| visit(places.next().unwrap_or_default(), FlumeEvent::read(from)?);
        if self.is_array { Reader(&self.parameters).items(one) } else { one(&mut Reader(&self.parameters)) }
    }
}

impl<'a> FlumeEvent<'a> {
    #[inline]
    pub fn read(from: &mut Reader<'a>) -> Result<Self, Malformed> {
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
            header::EXACT => known.exact = Some(value),
            b"guId" => known.log4j2_id = Some(value),
            _ => {}
        })?;
        let body = from.bytes()?;
        Ok(Self { encoded: &start[..start.len() - from.0.len()], body, known })
    }

    pub fn is_named(&self) -> bool {
        self.known.id.is_some() || self.known.log4j2_id.is_some()
    }

    pub fn has_time(&self) -> bool {
        self.known.milliseconds.is_some()
    }

    /// The fields that its headers give. `message` is what has become of its body.
    fn for_each_field(&self, message: &[u8], mut visit: impl FnMut(&[u8], &[u8], FieldKind)) -> Result<(), Malformed> {
        if let Some(level) = syslog_level(message).filter(|_| self.known.is_log4j) {
            visit(b"level", level.as_bytes(), FieldKind::Text);
        }
        for_each_header(&mut Reader(self.encoded), |key, value| match (key, key.strip_prefix(LOG4J1)) {
            (header::NANOSECONDS | header::ID | header::SOURCE | header::HOST | header::FILE | header::EXACT, _) => {}
            (header::TIMESTAMP, _) if milliseconds(value).is_some() => {}
            (b"timeStamp", _) if milliseconds(value).is_some() => visit(key, value, FieldKind::Header),
            (b"message", _) => visit(b"app_message", value, FieldKind::Text),
            (_, Some(name @ (b"log.level" | b"logger.name" | b"timestamp" | b"message.encoding"))) => {
                visit(key, value, FieldKind::Header);
                match name {
                    b"log.level" => visit(b"level", log4j1_level(value), FieldKind::Text),
                    b"logger.name" => visit(b"logger", value, FieldKind::Text),
                    _ => {}
                }
            }
            _ => visit(key, value, FieldKind::Text),
        })
    }
}

/// Memory that the events of one call use in turn.
#[derive(Default)]
pub struct Scratch {
    inflated: Vec<u8>,
    content: Vec<u8>,
}

pub fn add_event(batcher: &mut Batcher, event: &FlumeEvent, now: i64, scratch: &mut Scratch) -> Result<(), Rejection> {
    let time = begin_event(batcher, event, None, scratch)?;
    Ok(batcher.end(time.unwrap_or(now))?)
}

/// Leaves the event open for further fields, and returns its own time. `identity` is for one that has no name.
#[inline]
pub fn begin_event(
    batcher: &mut Batcher,
    event: &FlumeEvent,
    identity: Option<(StreamKey, u64)>,
    scratch: &mut Scratch,
) -> Result<Option<i64>, Rejection> {
    let Scratch { inflated, content } = scratch;
    let known = &event.known;
    let mut message = event.body;
    let is_gzip = message.starts_with(&[0x1f, 0x8b]);
    // Log4j 2 compresses bodies without saying so. What only looks compressed stays as it is.
    match is_gzip.then(|| inflate(flate2::bufread::GzDecoder::new(message), inflated, batcher)) {
        Some(Ok(())) => message = inflated,
        Some(Err(too_large @ Rejection::TooLarge(_))) => return Err(too_large),
        _ => {}
    }
    if known.is_log4j {
        message = message.strip_suffix(b"\r\n").or(message.strip_suffix(b"\n")).unwrap_or(message);
    }
    let exact = known.exact.map(Exact::read).transpose()?;
    let kubernetes = exact.as_ref().and_then(|exact| exact.kubernetes);
    let stream = exact.as_ref().and_then(|exact| exact.stream);
    let has_pod = batcher.set_origin(Origin { host: known.host, file: known.file, stream, kubernetes });
    let relayed = known.id.and_then(|id| batcher.relayed(id));
    let identity = relayed.or(known.log4j2_id.map(|id| (batcher.named_stream(id), 0))).or(identity);
    let batch = batcher.begin(identity);
    if let Some(exact) = exact {
        if exact.is_only_body() {
            batch.append(event.body);
        } else {
            exact.for_each_field(event.body, |key, value, kind| batch.field(key, value, kind))?;
        }
        if let Some(pod) = kubernetes.filter(|_| !has_pod) {
            batch.field(b"kubernetes", pod, FieldKind::Json);
        }
        if let Some(error) = exact.error {
            batch.field(batch::header::ERROR, error, FieldKind::Header);
        }
        // Its id is that of its Flume form, so that it is the same through Flume and from an older sender.
        message.clone_into(content);
        event.for_each_field(message, |key, value, _| [key, value].iter().for_each(|part| content.extend(*part)))?;
        if batch.fields() > 0 || content != event.body {
            batch.field(batch::header::ID_HASH, &id_hash(content), FieldKind::Header);
        }
    } else {
        batch.append(message);
        event.for_each_field(message, |key, value, kind| batch.field(key, value, kind))?;
    }
    // An agent on the way may have set a new time, and then the nanoseconds are stale.
    let is_current = |&exact: &i64| known.milliseconds.is_none_or(|time| exact / 1_000_000 == time / 1_000_000);
    Ok(known.nanoseconds.filter(is_current).or(known.milliseconds))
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
    Level::from_number(priority as u32 % 8, Scale::Syslog).map(Level::name)
}
