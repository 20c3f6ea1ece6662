//! The admin port of all three roles: `/metrics`, `/healthz`, `/readyz` and `/status`.

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{Request, StatusCode, body::Incoming};
use millrace_common::metrics;
use millrace_crds::report::Report;
use std::{collections::HashMap, convert::Infallible, sync::Arc};
use tokio::net::TcpListener;

use crate::net::{Admission, http};

pub type Query = HashMap<String, String>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// One of the things that a process runs.
pub trait Handler: Send + Sync {
    fn is_ready(&self) -> bool {
        true
    }

    fn report(&self, _query: &Query, _into: &mut Report) {}

    /// For paths of its own.
    fn answer(&self, _path: &str, _query: &Query) -> Option<Response> {
        None
    }
}

pub async fn serve(listener: TcpListener, handlers: Vec<Arc<dyn Handler>>) {
    let handlers: Arc<[_]> = handlers.into();
    loop {
        let (stream, _) = Admission::of_admin().accept(&listener, drop).await;
        let handlers = handlers.clone();
        tokio::spawn(http::serve(stream, move |request| std::future::ready(answer(&request, &handlers))));
    }
}

pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Response {
    http::text(status, line).map(BodyExt::boxed_unsync)
}

fn answer(request: &Request<Incoming>, handlers: &[Arc<dyn Handler>]) -> Response {
    let query: Query =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    match request.uri().path() {
        "/metrics" => {
            http::reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics::scrape()).map(BodyExt::boxed_unsync)
        }
        "/readyz" if !handlers.iter().all(|handler| handler.is_ready()) => {
            text(StatusCode::SERVICE_UNAVAILABLE, "not ready")
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
        "/status" => {
            let mut report = Report::default();
            handlers.iter().for_each(|handler| handler.report(&query, &mut report));
            http::reply(StatusCode::OK, "application/json", serde_json::to_vec(&report).expect("plain data"))
                .map(BodyExt::boxed_unsync)
        }
        path => {
            let own = handlers.iter().find_map(|handler| handler.answer(path, &query));
            own.unwrap_or_else(|| text(StatusCode::NOT_FOUND, "there are /metrics, /healthz, /readyz and /status"))
        }
    }
}
