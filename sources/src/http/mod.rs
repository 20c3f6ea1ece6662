//! Events over HTTP: JSON, NDJSON, MessagePack and text, as the body or in the form fields that Fluentd knows.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER},
    http::request::Parts,
};
use millrace_common::lock;
use millrace_crds::{
    HttpSource,
    validation::{Checked, Platform},
};
use millrace_event::{limits, time};
use millrace_transport::net::{self, Lease, with_timeout};
use serde_json::value::RawValue;
use std::{net::SocketAddr, sync::Mutex, time::Duration};

use crate::{
    batcher::Batcher,
    contract::{SourceConfig, SourceTask, StartError, TaskSource},
    listener::{
        self, Connection, ListenerContext, Protocol, READ_TIMEOUT, Rejection, WAIT_FOR_ROOM, inflate,
        msgpack::{Token, Tokens},
        record::Records,
    },
    queue_writer::QueueWriter,
};

/// A client that has given up cannot be told from one that has only closed its half, and each holds a descriptor.
const WAIT_FOR_DELIVERY: Duration = Duration::from_secs(300);

impl SourceConfig for HttpSource {
    fn validate(&self, platform: Platform) -> Checked {
        listener::validate(self.listener(), platform)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl TaskSource for HttpSource {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        listener::start(self.listener(), self.clone(), writer)
    }
}

impl Protocol for HttpSource {
    async fn serve(&self, Connection { stream, peer, context, stop }: Connection<'_>) -> Result<(), Rejection> {
        let batcher = &Mutex::new(context.writer.batcher(peer.ip()));
        match net::http::serve_until(stream, stop.clone(), |request| answer(request, peer, context, batcher)).await {
            Err(error) if error.is_parse() => Err(Rejection::malformed(error.to_string())),
            _ => Ok(()),
        }
    }
}

async fn answer(
    request: Request<Incoming>,
    peer: SocketAddr,
    context: &ListenerContext,
    batcher: &Mutex<Batcher>,
) -> Response<Full<Bytes>> {
    let done = net::http::reply(StatusCode::OK, "text/plain", "");
    match *request.method() {
        Method::GET | Method::HEAD | Method::OPTIONS => return done,
        Method::POST | Method::PUT => {}
        _ if request.method().as_str().eq_ignore_ascii_case("post") => {}
        _ => return net::http::text(StatusCode::METHOD_NOT_ALLOWED, "send events with POST"),
    }
    let Err(rejection) = take(request, context, batcher).await else { return done };
    context.note_rejection(peer, &rejection);
    let status = match rejection {
        Rejection::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        Rejection::Busy(_) | Rejection::Unavailable(_) | Rejection::Undelivered => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    };
    let disposition =
        if matches!(rejection, Rejection::Undelivered) { "" } else { "; no event of this request was taken" };
    let mut response = net::http::text(status, format_args!("{rejection}{disposition}"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    }
    response
}

async fn take(
    request: Request<Incoming>,
    context: &ListenerContext,
    batcher: &Mutex<Batcher>,
) -> Result<(), Rejection> {
    let (head, body) = request.into_parts();
    let mut lease = context.budget.lease();
    let body = read_body(&head, body, &mut lease).await?;
    let mut fields = form_fields(head.uri.query().unwrap_or_default().as_bytes());
    let mut whole = None;
    let content_type = text_header(&head, CONTENT_TYPE.as_str()).unwrap_or_default();
    match content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "multipart/form-data" => fields.extend(multipart_fields(content_type, body.clone()).await?),
        "application/msgpack" | "application/x-msgpack" => whole = Some(Syntax::MessagePack),
        kind if kind.contains("json") => whole = Some(Syntax::Json),
        kind if kind.starts_with("text/") => whole = Some(Syntax::Text),
        // This is also what curl calls everything else.
        _ if is_form(&body) => fields.extend(form_fields(&body)),
        _ if serde_json::Deserializer::from_slice(without_mark(&body))
            .into_iter::<serde::de::IgnoredAny>()
            .all(|it| it.is_ok()) =>
        {
            whole = Some(Syntax::Json);
        }
        _ => {
            whole =
                Some(if without_mark(&body).trim_ascii_start().starts_with(b"{") { Syntax::Json } else { Syntax::Text })
        }
    }
    let field = |name: &str| fields.iter().find(|(key, _)| key == name.as_bytes()).map(|(_, value)| &value[..]);
    let named = [("json", Syntax::Json), ("ndjson", Syntax::Json), ("msgpack", Syntax::MessagePack)];
    let in_field = named.into_iter().find_map(|(name, syntax)| Some((syntax, field(name)?)));
    let (syntax, payload) = whole
        .map(|syntax| (syntax, &body[..]))
        .filter(|_| !body.is_empty() || in_field.is_none())
        .or(in_field)
        .ok_or(Rejection::malformed("the form has none of the fields json, ndjson and msgpack"))?;
    let time = field("time").filter(|time| *time != b"0").map(|time| {
        time::parse_instant(time).ok_or(Rejection::malformed("the time parameter is not seconds since 1970"))
    });
    let path: Vec<u8> = percent_encoding::percent_decode_str(head.uri.path().trim_matches('/')).collect();
    let tag: Vec<u8> = path.into_iter().map(|byte| if byte == b'/' { b'.' } else { byte }).collect();
    let groups = {
        let mut batcher = lock(batcher);
        let name = text_header(&head, "idempotency-key").map(str::as_bytes);
        let read = Records::new(&mut batcher, &tag, name)
            .and_then(|records| read_events(syntax, payload, time.transpose()?, records));
        read.inspect_err(|_| batcher.discard())?;
        batcher.take()
    };
    let receipt = context.store(groups, WAIT_FOR_ROOM).await?;
    drop((lease, fields, body));
    let is_safe = tokio::time::timeout(WAIT_FOR_DELIVERY, context.writer.is_safe(receipt)).await;
    if is_safe == Ok(true) { Ok(()) } else { Err(Rejection::Undelivered) }
}

fn text_header<'h>(head: &'h Parts, name: &str) -> Option<&'h str> {
    head.headers.get(name)?.to_str().ok()
}

async fn read_body(head: &Parts, mut body: Incoming, lease: &mut Lease) -> Result<Bytes, Rejection> {
    let mut bytes = Vec::new();
    while bytes.len() as u64 + body.size_hint().lower() <= limits::MESSAGE_BYTES as u64 {
        let frame =
            with_timeout(READ_TIMEOUT, async { body.frame().await.transpose().map_err(std::io::Error::other) }).await?;
        let Some(frame) = frame else { return decode(head, bytes, lease) };
        let data = frame.into_data().unwrap_or_default();
        lease.add(data.len())?;
        bytes.extend_from_slice(&data);
    }
    Err(Rejection::MESSAGE_TOO_LARGE)
}

fn decode(head: &Parts, bytes: Vec<u8>, lease: &mut Lease) -> Result<Bytes, Rejection> {
    let mut inflated = Vec::new();
    match text_header(head, CONTENT_ENCODING.as_str()).unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "identity" | "utf-8" => return Ok(bytes.into()),
        "gzip" | "x-gzip" => inflate(flate2::bufread::MultiGzDecoder::new(&bytes[..]), &mut inflated)?,
        "deflate" => inflate(flate2::bufread::ZlibDecoder::new(&bytes[..]), &mut inflated)?,
        _ => return Err(Rejection::malformed("Content-Encoding is neither gzip nor deflate")),
    }
    lease.add(inflated.len())?;
    Ok(inflated.into())
}

type Fields = Vec<(Vec<u8>, Bytes)>;
const KNOWN_FIELDS: [&[u8]; 4] = [b"json", b"ndjson", b"msgpack", b"time"];

/// A line of logfmt has spaces between its pairs, and a form has none but in JSON that was not encoded.
fn is_form(body: &[u8]) -> bool {
    let Some(equals) = body.iter().position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') else {
        return false;
    };
    let is_json = matches!(body[equals..], [b'=', b'{' | b'[', ..]);
    equals > 0
        && body[equals] == b'='
        && (is_json
            || !body.trim_ascii_end().iter().any(u8::is_ascii_whitespace)
            || body.starts_with(b"time=") && memchr::memmem::find(body, b"&json=").is_some()
            || body.starts_with(b"msgpack="))
}

fn form_fields(form: &[u8]) -> Fields {
    let pairs = form.split(|&byte| byte == b'&').filter_map(|pair| Some(pair.split_at(memchr::memchr(b'=', pair)?)));
    let decode = |value: &[u8]| {
        let spaced: Vec<u8> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        percent_encoding::percent_decode(&spaced).collect::<Vec<u8>>().into()
    };
    pairs
        .filter(|(key, _)| KNOWN_FIELDS.contains(key))
        .take(16)
        .map(|(key, value)| (key.to_vec(), decode(&value[1..])))
        .collect()
}

async fn multipart_fields(content_type: &str, body: Bytes) -> Result<Fields, Rejection> {
    let read = async {
        let once = futures::stream::once(std::future::ready(Ok::<_, std::io::Error>(body)));
        let mut form = multer::Multipart::new(once, multer::parse_boundary(content_type)?);
        let mut fields = Fields::new();
        while let Some(field) = form.next_field().await?.filter(|_| fields.len() < 64) {
            fields.push((field.name().unwrap_or_default().into(), field.bytes().await?));
        }
        Ok(fields)
    };
    read.await.map_err(|error: multer::Error| Rejection::malformed(error.to_string()))
}

#[derive(Clone, Copy)]
enum Syntax {
    /// Values one after another, each an event or an array of events.
    Json,
    MessagePack,
    Text,
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn read_events(syntax: Syntax, payload: &[u8], time: Option<i64>, mut records: Records) -> Result<(), Rejection> {
    records.takes_time_field = true;
    if let Syntax::MessagePack = syntax {
        let mut from = Tokens(payload);
        while !from.0.is_empty() {
            let count = if let Token::Array(_) = { from }.next()? { from.next()?.children() } else { 1 };
            (0..count).try_for_each(|_| records.add_msgpack(&mut from, time))?;
        }
        return Ok(());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(payload);
    if let Syntax::Text = syntax {
        return text
            .lines()
            .filter(|line| !line.is_empty())
            .try_for_each(|line| records.add_text(line.as_bytes(), time));
    }
    let not_json = |error| Rejection::malformed(format!("not JSON: {error}"));
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        match value.map_err(not_json)?.get() {
            array if array.starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(array).map_err(not_json)?;
                items.iter().try_for_each(|item| records.add_json(item.get(), time))?;
            }
            record => records.add_json(record, time)?,
        }
    }
    Ok(())
}
