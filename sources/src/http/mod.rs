//! Events over HTTP: JSON, NDJSON, MessagePack and text, as the body or in the form fields that Fluentd knows.

mod form;
mod post;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    header::{HeaderValue, RETRY_AFTER},
};
use millrace_common::lock;
use millrace_crds::HttpSource;
use millrace_event::limits;
use millrace_transport::net::{self, Clients, MemoryBudget, OverBudget, Reservation, with_timeout};
use std::{
    error::Error,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    batcher::Batcher,
    listener::{
        Connection, ListenerContext, Protocol, READ_TIMEOUT, Rejection, WAIT_FOR_ROOM,
        decoding::{self, Decoded},
    },
};
use post::Post;

/// A client that has given up cannot be told from one that has only closed its half, and each holds a descriptor.
const WAIT_FOR_DELIVERY: Duration = Duration::from_secs(300);
/// A request's head must fit, and Fluentd's clients may have their event in the URL.
const BUFFER_BYTES: usize = 64 << 10;
/// Most clients read no answer until they have sent all, and a close before that hides it from them.
const DISCARD_FOR: Duration = Duration::from_secs(10);

impl Protocol for HttpSource {
    type State = ();

    /// Its clients expect idle connections to be closed.
    const CLIENTS: Clients = Clients::SendAgain { idle_after: Duration::from_secs(1) };

    async fn serve(
        &self,
        Connection { stream, peer, context, stop, .. }: Connection<'_, Self>,
    ) -> Result<(), Rejection> {
        let batcher = &Mutex::new(context.writer.batcher(peer.ip()));
        let answer = |request| answer(request, peer, context, batcher);
        match net::http::serve_until(stream, BUFFER_BYTES, stop.clone(), answer).await {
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
    let Err(rejection) = take(request, peer, context, batcher).await else { return done };
    context.note_rejection(peer, &rejection);
    let status = match rejection {
        Rejection::TooLarge(_) | Rejection::NameTooLong => StatusCode::PAYLOAD_TOO_LARGE,
        Rejection::Malformed(_) | Rejection::TooDeep => StatusCode::BAD_REQUEST,
        Rejection::Connection(_) => StatusCode::REQUEST_TIMEOUT,
        _ => StatusCode::SERVICE_UNAVAILABLE,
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
    peer: SocketAddr,
    context: &ListenerContext,
    batcher: &Mutex<Batcher>,
) -> Result<(), Rejection> {
    let (head, mut incoming) = request.into_parts();
    let mut reservation = MemoryBudget::of_listeners().reserve();
    let body = read_body(&mut incoming, &mut reservation).await.inspect_err(|_| {
        let discard = async move { while let Some(Ok(_)) = incoming.frame().await {} };
        tokio::spawn(tokio::time::timeout(DISCARD_FOR, discard));
    })?;
    let post = Post { head, body, _room: reservation };
    let decoded = decoding::in_place(&post, &mut lock(batcher));
    let Decoded { groups, outcome, room, .. } = match decoded {
        Some(decoded) => {
            drop(post);
            decoded
        }
        None => {
            let decode = decoding::on_thread(Arc::new(post), context.writer.batcher(peer.ip()));
            tokio::time::timeout(WAIT_FOR_ROOM, decode).await.map_err(|_| OverBudget::ForNow)?
        }
    };
    outcome?;
    let receipt = context.store(groups, WAIT_FOR_ROOM).await?;
    drop(room);
    let is_safe = tokio::time::timeout(WAIT_FOR_DELIVERY, context.is_safe(receipt)).await;
    if is_safe == Ok(true) { Ok(()) } else { Err(Rejection::Undelivered) }
}

async fn read_body(body: &mut Incoming, reservation: &mut Reservation) -> Result<Vec<u8>, Rejection> {
    let mut bytes = Vec::new();
    loop {
        let size = body.size_hint().lower().saturating_add(bytes.len() as u64);
        if size > limits::MESSAGE_BYTES as u64 {
            return Err(Rejection::MESSAGE_TOO_LARGE);
        }
        MemoryBudget::of_listeners().check_size(size as usize)?;
        let frame = with_timeout(READ_TIMEOUT, async { body.frame().await.transpose().map_err(broken_body) }).await?;
        let Some(frame) = frame else { return Ok(bytes) };
        let data = frame.into_data().unwrap_or_default();
        reservation.try_cover(bytes.len() + data.len())?;
        net::grow(&mut bytes, data.len());
        bytes.extend_from_slice(&data);
    }
}

/// Only a body whose chunks are wrong would fail the same way again.
fn broken_body(error: hyper::Error) -> Rejection {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
        Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => Rejection::malformed("the body's chunks"),
        _ => io::Error::other(error).into(),
    }
}
