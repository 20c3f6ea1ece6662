//! OpenTelemetry's logs, by gRPC and by HTTP on one port.

mod json;
mod records;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
    http::request::Parts,
};
use millrace_crds::OtlpSource;
use millrace_event::{
    otlp::{GRPC_HEADER, GRPC_PATH, HTTP_PATH},
    protobuf,
};
use millrace_transport::net::{self, Accepted, Clients, Stream, tls::Tls};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    batcher::Batcher,
    listener::{
        Connection, ListenerContext, Protocol, Rejection,
        decoding::{as_text, inflate},
        requests::{self, text_header},
    },
};

const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// The field of `google.rpc.Status`.
const STATUS_MESSAGE: u64 = 2;

type Answer = Response<BoxBody<Bytes, Infallible>>;

impl Protocol for OtlpSource {
    type State = ();

    /// With HTTP/2, one that awaits an answer looks idle too. By then an SDK has given that up.
    const CLIENTS: Clients = Clients::SendAgain { idle_after: Duration::from_secs(15) };

    async fn open(&self, socket: Accepted, tls: Option<&Tls>) -> io::Result<Stream> {
        match tls {
            Some(tls) => tls.accept_http(socket).await,
            None => Ok(Box::new(socket)),
        }
    }

    async fn serve(
        &self,
        Connection { stream, peer, context, stop, .. }: Connection<'_, Self>,
    ) -> Result<(), Rejection> {
        let batcher = Arc::new(Mutex::new(context.writer.batcher(peer.ip())));
        let context = context.clone();
        let answer = move |request| answer(request, peer, context.clone(), batcher.clone());
        match net::http::serve_either_version(stream, requests::BUFFER_BYTES, stop.clone(), answer).await {
            Err(error) if error.downcast_ref().is_some_and(hyper::Error::is_parse) => {
                Err(Rejection::malformed(error.to_string()))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Grpc,
    Protobuf,
    Json,
}

impl Encoding {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let whole = headers.get(CONTENT_TYPE)?.to_str().ok()?;
        match whole.split(';').next()?.trim().to_ascii_lowercase().as_str() {
            "application/grpc" | "application/grpc+proto" => Some(Self::Grpc),
            "application/x-protobuf" | "application/protobuf" => Some(Self::Protobuf),
            "application/json" => Some(Self::Json),
            _ => None,
        }
    }

    /// `problem` is empty for a success.
    fn answer(self, status: StatusCode, problem: &str) -> Answer {
        let mut body = Vec::new();
        let content_type = match self {
            Self::Grpc => return grpc_answer(status, problem),
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        };
        match (self, status.is_success()) {
            (Self::Json, true) => body.extend(b"{}"),
            (Self::Json, false) => body.extend(serde_json::json!({"message": problem}).to_string().bytes()),
            (_, true) => {}
            (_, false) => protobuf::put_text(&mut body, STATUS_MESSAGE, problem.as_bytes()),
        }
        let mut response = net::http::reply(status, content_type, body);
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response.map(BodyExt::boxed)
    }
}

fn grpc_answer(status: StatusCode, problem: &str) -> Answer {
    // Of these, clients try only the last again.
    let code = match status {
        StatusCode::OK => 0,
        StatusCode::BAD_REQUEST => 3,
        StatusCode::PAYLOAD_TOO_LARGE => 8,
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => 12,
        _ => 14,
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(code));
    if let Ok(message) = utf8_percent_encode(problem, GRPC_ESCAPED).to_string().parse() {
        trailers.insert("grpc-message", message);
    }
    let empty_message = &[0; GRPC_HEADER][..if code == 0 { GRPC_HEADER } else { 0 }];
    let response = net::http::reply(StatusCode::OK, "application/grpc", empty_message);
    response.map(|body: Full<Bytes>| body.with_trailers(std::future::ready(Some(Ok(trailers)))).boxed())
}

async fn answer(
    request: Request<Incoming>,
    peer: SocketAddr,
    context: Arc<ListenerContext>,
    batcher: Arc<Mutex<Batcher>>,
) -> Answer {
    let encoding = Encoding::of(request.headers());
    let refuse = |status, problem: &str| encoding.unwrap_or(Encoding::Json).answer(status, problem);
    let path = request.uri().path();
    if path != GRPC_PATH && !path.ends_with(HTTP_PATH) {
        return refuse(StatusCode::NOT_FOUND, "Millrace takes only logs, at /v1/logs");
    } else if request.method() != Method::POST {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "send logs with POST");
    }
    let Some(encoding) = encoding else {
        context.note_rejection(peer, &Rejection::malformed("its Content-Type is not OTLP's"));
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/x-protobuf or application/json");
    };
    let Err(rejection) = requests::take(request, peer, &context, &batcher, read).await else {
        return encoding.answer(StatusCode::OK, "");
    };
    context.note_rejection(peer, &rejection);
    match requests::status_of(&rejection) {
        // OTLP's clients would not send it again.
        StatusCode::REQUEST_TIMEOUT => refuse(StatusCode::SERVICE_UNAVAILABLE, &rejection.to_string()),
        status => refuse(status, &rejection.to_string()),
    }
}

fn read(head: &Parts, body: &[u8], batcher: &mut Batcher) -> Result<(), Rejection> {
    let mut made = Vec::new();
    let request = match Encoding::of(&head.headers) {
        Some(Encoding::Json) => json::to_protobuf(&as_text(body, batcher.room)?, &mut made).map(|()| &made[..])?,
        Some(Encoding::Grpc) => match body.split_first_chunk::<GRPC_HEADER>() {
            Some((&[_, length @ ..], message)) if u32::from_be_bytes(length) as usize != message.len() => {
                return Err(Rejection::malformed("a gRPC call has not exactly one message"));
            }
            Some(([0, ..], message)) => message,
            Some((_, message)) if text_header(head, "grpc-encoding") == Some("gzip") => {
                inflate(flate2::bufread::MultiGzDecoder::new(message), &mut made, batcher).map(|()| &made[..])?
            }
            _ => {
                return Err(Rejection::malformed(
                    "a gRPC call has no message, or one that is not compressed with gzip",
                ));
            }
        },
        _ => body,
    };
    records::read(request, batcher)
}

#[cfg(test)]
pub(crate) mod tests;
