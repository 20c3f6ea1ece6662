//! Events over HTTP: JSON, NDJSON, MessagePack and text, as the body or in the form fields that Fluentd knows.

mod form;
mod post;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{HeaderValue, RETRY_AFTER},
};
use millrace_crds::HttpSource;
use millrace_transport::net::{self, Clients};
use std::{net::SocketAddr, sync::Mutex, time::Duration};

use crate::{
    batcher::Batcher,
    listener::{Connection, ListenerContext, Protocol, Rejection, requests},
};

impl Protocol for HttpSource {
    type State = ();

    /// Its clients expect idle connections to be closed.
    const CLIENTS: Clients = Clients::SendAgain { idle_after: Duration::from_secs(1) };

    async fn serve(
        &self,
        Connection { stream, peer, context, stop, .. }: Connection<'_, Self>,
    ) -> Result<(), Rejection> {
        let batcher = &Mutex::new(context.writer.batcher(peer.ip()));
        let read = if self.always_json { post::read_text_as_json } else { post::read };
        let answer = |request| answer(request, peer, context, batcher, read);
        match net::http::serve_until(stream, requests::BUFFER_BYTES, stop.clone(), answer).await {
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
    read: requests::Read,
) -> Response<Full<Bytes>> {
    let done = net::http::reply(StatusCode::OK, "text/plain", "");
    match *request.method() {
        Method::GET | Method::HEAD | Method::OPTIONS => return done,
        Method::POST | Method::PUT => {}
        _ if request.method().as_str().eq_ignore_ascii_case("post") => {}
        _ => return net::http::text(StatusCode::METHOD_NOT_ALLOWED, "send events with POST"),
    }
    let Err(rejection) = requests::take(request, peer, context, batcher, read).await else { return done };
    context.note_rejection(peer, &rejection);
    let status = requests::status_of(&rejection);
    let outcome = if matches!(rejection, Rejection::Undelivered) { "" } else { "; no event of this request was taken" };
    let mut response = net::http::text(status, format_args!("{rejection}{outcome}"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    }
    response
}
