//! Flume's Avro source: `append` and `appendBatch`, and what Log4j's appenders put in them.

use bytes::Bytes;
use millrace_common::lock;
use millrace_event::{
    avro::{Malformed, Reader},
    batch::FieldKind,
    parse_id, time,
};
use millrace_transport::{
    flume::{self, header},
    net::Stream,
    rpc::{self, Answer, Call, Protocol, Service},
};
use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;

use super::{QueueWriter, READ_TIMEOUT, Rejection, Session, in_doubt::fingerprint, inflate, queue_writer::Receipt};

/// Flume ignores shorter time-outs, so a client that leaves sooner has not given up waiting.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(900);

pub(super) async fn serve(
    stream: Stream,
    peer: SocketAddr,
    queue_writer: &Arc<QueueWriter>,
    stop: &CancellationToken,
) -> Result<(), Rejection> {
    let limits = rpc::Limits { budget: queue_writer.budget.clone(), timeout: READ_TIMEOUT, calls: 32 };
    Ok(rpc::serve(stream, FlumeService::new(queue_writer.clone(), peer), &limits, stop).await?)
}

pub struct FlumeService {
    queue_writer: Arc<QueueWriter>,
    peer: SocketAddr,
    /// Made on first use, as most of the hop's connections never need it.
    session: Option<Box<Session>>,
}

impl FlumeService {
    pub fn new(queue_writer: Arc<QueueWriter>, peer: SocketAddr) -> Self {
        Self { queue_writer, peer, session: None }
    }
}

impl Service for FlumeService {
    fn protocol(&self) -> &'static Protocol {
        &flume::PROTOCOL
    }

    fn call(&mut self, Call { message, parameters, lease, hung_up }: Call) -> Result<Answer, rpc::Error> {
        let events = match message {
            "append" | "appendBatch" => Events { parameters, is_array: message == "appendBatch" },
            _ => return Ok(Box::pin(std::future::ready(Err(format!("there is no message named {message:.100}"))))),
        };
        let queue_writer = self.queue_writer.clone();
        let peer = self.peer;
        let hung_up = hung_up.clone();
        let began = Instant::now();
        let session = self.session.get_or_insert_with(|| queue_writer.session(peer).into());
        let earlier = read_new_events(&events, session, &queue_writer, peer).map_err(|rejection| match rejection {
            Rejection::Malformed(error) => error.into(),
            _ => rpc::Error::TooLarge,
        })?;
        let groups = session.take();
        Ok(Box::pin(async move {
            let _lease = lease;
            let mut receipt = match queue_writer.store(groups, QueueWriter::WAIT_FOR_ROOM).await {
                Ok(receipt) => receipt,
                Err(error) => {
                    earlier
                        .into_iter()
                        .for_each(|(fingerprint, receipt)| lock(&queue_writer.in_doubt).add(fingerprint, receipt));
                    queue_writer.note_rejection(peer, &error.into());
                    return Ok(vec![flume::FAILED]);
                }
            };
            receipt.position = earlier.iter().map(|(_, earlier)| earlier.position).fold(receipt.position, u64::max);
            let mut is_safe = hung_up.run_until_cancelled(queue_writer.is_safe(receipt)).await;
            if is_safe.is_none() && began.elapsed() < SHORTEST_TIMEOUT {
                is_safe = tokio::time::timeout(READ_TIMEOUT, queue_writer.is_safe(receipt)).await.ok();
            }
            if is_safe.is_none() {
                let mut in_doubt = lock(&queue_writer.in_doubt);
                let _ = events.for_each(|event| {
                    in_doubt.add(fingerprint(peer.ip(), event.encoded), receipt);
                    Ok(())
                });
            }
            Ok(vec![if is_safe == Some(true) { flume::OK } else { flume::FAILED }])
        }))
    }
}

/// Puts the events into `session`, but for those that are in the queue already. Returns those.
fn read_new_events(
    events: &Events,
    session: &mut Session,
    queue_writer: &QueueWriter,
    peer: SocketAddr,
) -> Result<Vec<(u64, Receipt)>, Rejection> {
    let mut in_doubt = Some(lock(&queue_writer.in_doubt)).and_then(|mut all| (!all.is_empty()).then_some(all));
    let now = time::now();
    let mut earlier = Vec::new();
    let mut inflated = Vec::new();
    events.for_each(|event| {
        if let Some(in_doubt) = &mut in_doubt {
            let fingerprint = fingerprint(peer.ip(), event.encoded);
            if let Some(receipt) = in_doubt.take(fingerprint, queue_writer.queue().id()) {
                earlier.push((fingerprint, receipt));
                return Ok(());
            }
        }
        add_event(session, event, now, &mut inflated)
    })?;
    Ok(earlier)
}

struct Events {
    parameters: Bytes,
    is_array: bool,
}

struct FlumeEvent<'a> {
    encoded: &'a [u8],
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
    fn for_each<'a>(&'a self, mut visit: impl FnMut(FlumeEvent<'a>) -> Result<(), Rejection>) -> Result<(), Rejection> {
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

fn add_event(
    session: &mut Session,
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
    session.set_origin(known.host, known.file);
    let relayed = known.id.and_then(parse_id).map(|(stream, offset)| (session.named_stream(&stream.0), offset));
    let identity = relayed.or(known.log4j2_id.map(|id| (session.named_stream(id), 0)));
    let batch = session.begin(identity);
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
    session.end(known.nanoseconds.filter(is_current).or(known.milliseconds).unwrap_or(now))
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
