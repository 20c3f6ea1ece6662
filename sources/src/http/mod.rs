//! Events over HTTP: JSON, NDJSON, MessagePack and text, as the body or in the form fields that Fluentd knows.

mod form;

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
use millrace_transport::net::{self, Reservation, with_timeout};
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
use form::{form_fields, is_form, multipart_fields};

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
    let outcome = if matches!(rejection, Rejection::Undelivered) { "" } else { "; no event of this request was taken" };
    let mut response = net::http::text(status, format_args!("{rejection}{outcome}"));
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
    let mut reservation = context.budget.reserve();
    let body = read_body(&head, body, &mut reservation).await?;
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
        _ if looks_like_json(without_bom(&body)) => whole = Some(Syntax::Json),
        _ => whole = Some(Syntax::Text),
    }
    let field = |name: &str| fields.iter().find(|(key, _)| key == name.as_bytes()).map(|(_, value)| &value[..]);
    let named = [("json", Syntax::Json), ("ndjson", Syntax::Json), ("msgpack", Syntax::MessagePack)];
    let in_field = named.into_iter().find_map(|(name, syntax)| Some((syntax, field(name)?)));
    let (syntax, payload) = match (whole, in_field) {
        (Some(syntax), _) if !body.is_empty() => (syntax, &body[..]),
        (_, Some(in_field)) => in_field,
        (Some(syntax), None) => (syntax, &body[..]),
        (None, None) => return Err(Rejection::malformed("the form has none of the fields json, ndjson and msgpack")),
    };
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
    drop((reservation, fields, body));
    let is_safe = tokio::time::timeout(WAIT_FOR_DELIVERY, context.writer.is_safe(receipt)).await;
    if is_safe == Ok(true) { Ok(()) } else { Err(Rejection::Undelivered) }
}

fn looks_like_json(body: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(body).into_iter::<serde::de::IgnoredAny>();
    body.trim_ascii_start().starts_with(b"{") || values.all(|value| value.is_ok())
}

fn text_header<'h>(head: &'h Parts, name: &str) -> Option<&'h str> {
    head.headers.get(name)?.to_str().ok()
}

async fn read_body(head: &Parts, mut body: Incoming, reservation: &mut Reservation) -> Result<Bytes, Rejection> {
    let mut bytes = Vec::new();
    while bytes.len() as u64 + body.size_hint().lower() <= limits::MESSAGE_BYTES as u64 {
        let frame =
            with_timeout(READ_TIMEOUT, async { body.frame().await.transpose().map_err(std::io::Error::other) }).await?;
        let Some(frame) = frame else { return decode(head, bytes, reservation) };
        let data = frame.into_data().unwrap_or_default();
        reservation.add(data.len())?;
        bytes.extend_from_slice(&data);
    }
    Err(Rejection::MESSAGE_TOO_LARGE)
}

fn decode(head: &Parts, bytes: Vec<u8>, reservation: &mut Reservation) -> Result<Bytes, Rejection> {
    let mut inflated = Vec::new();
    match text_header(head, CONTENT_ENCODING.as_str()).unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "identity" | "utf-8" => return Ok(bytes.into()),
        "gzip" | "x-gzip" => inflate(flate2::bufread::MultiGzDecoder::new(&bytes[..]), &mut inflated)?,
        "deflate" => inflate(flate2::bufread::ZlibDecoder::new(&bytes[..]), &mut inflated)?,
        _ => return Err(Rejection::malformed("Content-Encoding is neither gzip nor deflate")),
    }
    reservation.add(inflated.len())?;
    Ok(inflated.into())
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
