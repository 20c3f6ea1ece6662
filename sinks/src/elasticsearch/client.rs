//! Requests to one node of the cluster.

use bytes::Bytes;
use elasticsearch::BulkParts;
use millrace_crds::{ElasticsearchSink, RequestCompression};
use serde_json::Value;
use std::time::Duration;

use crate::{
    contract::{RequestError, SetupError},
    http::{self, Authentication, Body, Method, Response, StatusCode, Url},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const BULK_FILTER: &str = "errors,error,items.*.status,items.*.error.type,items.*.error.reason";

pub struct Client {
    http: http::Client,
    compression: RequestCompression,
}

impl Client {
    pub fn new(config: &ElasticsearchSink) -> Result<Self, SetupError> {
        let authentication = match (config.username.clone(), config.password.clone()) {
            (Some(user), Some(password)) => Some(Authentication::Basic { user, password }),
            _ => config.api_key.clone().map(Authentication::ApiKey),
        };
        let options = http::Options { tls: config.tls.clone(), authentication, ..http::Options::default() };
        Ok(Self { http: http::Client::new(options)?, compression: config.compression })
    }

    pub async fn bulk(&self, host: &Url, bytes: Bytes, timeout: Duration) -> Result<Response, RequestError> {
        let url = http::url(host, &BulkParts::None.url(), &[("filter_path", BULK_FILTER)]);
        let body = Body { content_type: "application/x-ndjson", bytes, compression: self.compression };
        self.http.send(Method::POST, url, Some(body), timeout).await
    }

    pub async fn call(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Response, RequestError> {
        let body = body.map(|body| Body::new("application/json", body.to_string()));
        self.http.send(method, url, body, CALL_TIMEOUT).await
    }
}

/// The status, and what the store said or the start of it.
pub fn describe(response: &Response) -> String {
    let error = &response.json()["error"];
    let said = match (error["type"].as_str(), error["reason"].as_str()) {
        (Some(kind), Some(reason)) => format!("{kind}: {reason}"),
        _ => String::from_utf8_lossy(&response.body).replace(char::is_control, " "),
    };
    format!("{}: {said:.400}", response.status)
}

/// For a response that is not a success.
pub fn error_of(response: &Response) -> RequestError {
    let remedy = match response.status {
        StatusCode::UNAUTHORIZED => "; check the sink's username and password, or its apiKey",
        StatusCode::FORBIDDEN => "; the user needs create_doc and create_index on the sink's indices",
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            "; check that hosts names Elasticsearch itself, with the right scheme"
        }
        StatusCode::PAYLOAD_TOO_LARGE => return response.error_kind().because("413: too large for the store"),
        _ => "",
    };
    response.error_kind().because(format_args!("{}{remedy}", describe(response)))
}
