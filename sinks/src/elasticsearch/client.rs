//! Requests to one node of the cluster.

use bytes::Bytes;
use elasticsearch::BulkParts;
use futures::FutureExt;
use millrace_common::lock;
use millrace_crds::{ElasticsearchSink, RequestCompression};
use serde_json::Value;
use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};
use tokio::sync::{Notify, Semaphore};

use crate::{
    aws,
    contract::{ErrorKind, RequestError, SetupError},
    http::{self, Authentication, Body, Method, Response, StatusCode, Url},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// After a call has timed out, a node is asked only what events cannot go without, for this long.
const SILENT_FOR: Duration = Duration::from_secs(30);
/// Of each kind, as a request can have hundreds of indices.
const CALLS_AT_A_TIME: usize = 8;
const BULK_FILTER: &str = "errors,error,items.*.status,items.*.error.type,items.*.error.reason,items.*.failure_store";

pub struct Client {
    http: http::Client,
    compression: RequestCompression,
    calls_to_master: Semaphore,
    calls_to_shards: Semaphore,
    /// When a call to the master last timed out, by the node that it went through.
    timeouts: Mutex<HashMap<Url, Instant>>,
    timed_out: Notify,
}

/// The client with the node that a request goes to, for the calls that go with that request.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub client: &'a Client,
    pub host: &'a Url,
}

impl Node<'_> {
    /// Whether the cluster's master has lately failed to answer. Bulks for indices that exist do not need it.
    pub fn is_silent(self) -> bool {
        lock(&self.client.timeouts).get(self.host).is_some_and(|at| at.elapsed() < SILENT_FOR)
    }

    /// Waits for a turn that another's call has, but not behind calls that time out.
    pub async fn unless_silent<T>(self, turn: impl Future<Output = T>) -> Result<T, RequestError> {
        let timed_out = self.client.timed_out.notified();
        let turn = if self.is_silent() {
            tokio::task::unconstrained(turn).now_or_never()
        } else {
            tokio::select! {
                biased;
                () = timed_out => None,
                turn = turn => Some(turn),
            }
        };
        turn.ok_or_else(|| ErrorKind::TimedOut.because("no answer to a call for templates or mappings"))
    }

    /// As [`Self::ask`], for what the master has no part in.
    pub async fn ask_shards(self, path: &str, query: &[(&str, &str)], body: &Value) -> Result<Response, RequestError> {
        let _turn = self.client.calls_to_shards.acquire().await;
        conclusive(self.client.call(Method::POST, http::url(self.host, path, query), Some(body)).await?)
    }

    /// Fails unless the answer is [`conclusive`].
    pub async fn ask(
        self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response, RequestError> {
        let _turn = self.unless_silent(self.client.calls_to_master.acquire()).await?;
        let response = self.client.call(method, http::url(self.host, path, query), body).await;
        if response.as_ref().is_err_and(|error| error.kind == ErrorKind::TimedOut) {
            lock(&self.client.timeouts).insert(self.host.clone(), Instant::now());
            self.client.timed_out.notify_waiters();
        }
        conclusive(response?)
    }

    pub async fn get(self, path: &str, query: &[(&str, &str)]) -> Result<Response, RequestError> {
        self.ask(Method::GET, path, query, None).await
    }

    pub async fn put(self, path: &str, body: &Value) -> Result<Response, RequestError> {
        self.ask(Method::PUT, path, &[], Some(body)).await
    }

    pub async fn delete(self, path: &str) -> Result<Response, RequestError> {
        self.ask(Method::DELETE, path, &[], None).await
    }
}

impl Client {
    pub fn new(config: &ElasticsearchSink) -> Result<Self, SetupError> {
        let authentication = match (config.username.clone(), config.password.clone()) {
            (Some(user), Some(password)) => Some(Authentication::Basic { user, password }),
            _ => config.api_key.clone().map(Authentication::ApiKey),
        };
        let signing = config.aws.clone().map(|aws| Authentication::Aws(aws, aws::Service::OpenSearch));
        let authentication = authentication.or(signing);
        let options = http::Options { tls: config.tls.clone(), authentication, ..http::Options::default() };
        Ok(Self {
            http: http::Client::new(options)?,
            compression: config.compression,
            calls_to_master: Semaphore::new(CALLS_AT_A_TIME),
            calls_to_shards: Semaphore::new(CALLS_AT_A_TIME),
            timeouts: Mutex::default(),
            timed_out: Notify::new(),
        })
    }

    pub async fn bulk(&self, host: &Url, bytes: Bytes, timeout: Duration) -> Result<Response, RequestError> {
        let url = http::url(host, &BulkParts::None.url(), &[("filter_path", BULK_FILTER)]);
        let body = Body { compression: self.compression, ..Body::new("application/x-ndjson", bytes) };
        self.http.send(Method::POST, url, Some(body), timeout).await
    }

    pub async fn call(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Response, RequestError> {
        let body = body.map(|body| Body::new("application/json", body.to_string()));
        self.http.send(method, url, body, CALL_TIMEOUT).await
    }
}

/// How many of a call's tries a failure uses up.
pub fn tries_used_by(error: &RequestError) -> u32 {
    match error.kind {
        ErrorKind::Unreachable => 0,
        ErrorKind::TimedOut => 2,
        _ => 1,
    }
}

/// The status and the error's type. The rest of an answer may quote events.
pub fn describe(response: &Response) -> String {
    match error_type(&response.json()["error"]) {
        "" => response.status.to_string(),
        kind => format!("{}: {kind}", response.status),
    }
}

/// Empty unless it looks like the name of one of the store's exceptions.
pub fn error_type(error: &Value) -> &str {
    let is_name = |kind: &&str| kind.len() <= 80 && kind.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    error["type"].as_str().filter(is_name).unwrap_or_default()
}

/// Fails for an answer that may be different another time.
fn conclusive(response: Response) -> Result<Response, RequestError> {
    let status = response.status;
    if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED) {
        return Err(RequestError { kind: ErrorKind::Unavailable, ..error_of(&response) });
    }
    Ok(response)
}

/// For a response that is not a success.
pub fn error_of(response: &Response) -> RequestError {
    let remedy = match response.status {
        StatusCode::UNAUTHORIZED => "; check the sink's username and password, or its apiKey",
        StatusCode::FORBIDDEN
            if response.header("x-amzn-requestid").is_some() && response.json()["error"].is_null() =>
        {
            "; check the sink's aws settings, and that the domain's policy lets this identity in"
        }
        StatusCode::FORBIDDEN => "; the user needs create_doc and create_index on the sink's indices",
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            "; check that hosts names Elasticsearch itself, with the right scheme"
        }
        StatusCode::PAYLOAD_TOO_LARGE => return response.error_kind().because("413: too large for the store"),
        _ => "",
    };
    response.error_kind().because(format_args!("{}{remedy}", describe(response)))
}
