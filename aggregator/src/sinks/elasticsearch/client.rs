//! Requests to one cluster: taking its hosts in turn, with the credentials as they are now.

use bytes::Bytes;
use elasticsearch::{
    auth::Credentials,
    cert::{Certificate, CertificateValidation},
    http::{
        Method, StatusCode, Url,
        headers::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue},
        transport::{SingleNodeConnectionPool, Transport, TransportBuilder},
    },
};
use millrace_common::{backoff::Backoff, credential, error_chain, lock};
use millrace_crds::{ElasticsearchSink, RequestCompression};
use serde_json::Value;
use std::{
    io::Write,
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{SinkError, sinks::VALIDATED};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client {
    spec: ElasticsearchSink,
    hosts: Mutex<Hosts>,
}

#[derive(Default)]
struct Hosts {
    list: Vec<Host>,
    /// The authorities that the transports were built with.
    authorities: Option<String>,
    next: usize,
}

struct Host {
    transport: Transport,
    /// After a failure, it is used before this only if all others have failed too.
    rests_until: Instant,
    backoff: Backoff,
}

pub struct Request<'a> {
    pub method: Method,
    pub path: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// With its content type.
    pub body: Option<(&'static str, Bytes)>,
    pub timeout: Duration,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

/// No answer came.
#[derive(Debug)]
pub struct NoAnswer {
    pub cause: String,
    pub kind: Silence,
}

#[derive(Debug, PartialEq)]
pub enum Silence {
    NotConnected,
    TimedOut,
    Other,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The status, and what the store said or the start of it.
    pub fn describe(&self) -> String {
        let error = &self.json()["error"];
        let said = match (error["type"].as_str(), error["reason"].as_str()) {
            (Some(kind), Some(reason)) => format!("{kind}: {reason}"),
            _ => String::from_utf8_lossy(&self.body).replace(char::is_control, " "),
        };
        format!("{}: {said:.400}", self.status)
    }
}

impl Client {
    pub fn new(spec: &ElasticsearchSink) -> Result<Self, SinkError> {
        let client = Self { spec: spec.clone(), hosts: Mutex::default() };
        client.next_transport()?;
        Ok(client)
    }

    fn credentials(&self) -> Result<Option<Credentials>, SinkError> {
        Ok(match (&self.spec.username, &self.spec.password, &self.spec.api_key) {
            (Some(user), Some(password), _) => Some(Credentials::Basic(user.clone(), credential::read(password)?)),
            (.., Some(key)) => match credential::read(key)?.trim() {
                key if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    return Err(SinkError::Setup("the API key has characters that none has".into()));
                }
                key => Some(key.split_once(':').map_or(Credentials::EncodedApiKey(key.into()), |(id, secret)| {
                    Credentials::ApiKey(id.into(), secret.into())
                })),
            },
            _ => None,
        })
    }

    fn next_transport(&self) -> Result<(usize, Transport), SinkError> {
        let authorities = self.spec.tls.as_ref().map(|tls| credential::read(&tls.ca)).transpose()?;
        let credentials = self.credentials()?;
        let hosts = &mut *lock(&self.hosts);
        if hosts.list.is_empty() || hosts.authorities != authorities {
            hosts.list =
                self.spec.hosts.iter().map(|url| Host::new(url, authorities.as_deref())).collect::<Result<_, _>>()?;
            hosts.authorities = authorities;
        }
        let now = Instant::now();
        let count = hosts.list.len();
        let in_turn = (0..count).map(|step| (hosts.next + step) % count);
        let chosen = in_turn.min_by_key(|&host| hosts.list[host].rests_until.max(now)).expect(VALIDATED);
        hosts.next = chosen + 1;
        Ok((chosen, hosts.list[chosen].transport.clone_with_auth(credentials)))
    }

    pub async fn send(&self, Request { method, path, query, body, timeout }: Request<'_>) -> Result<Reply, NoAnswer> {
        let (host, transport) = self
            .next_transport()
            .map_err(|error| NoAnswer { cause: error.to_string(), kind: Silence::NotConnected })?;
        let mut headers = HeaderMap::new();
        let body = body.map(|(content_type, bytes)| {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            if self.spec.compression == RequestCompression::None || !content_type.ends_with("ndjson") {
                return bytes;
            }
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect("writing to memory").into()
        });
        let exchange = async {
            let response = transport
                .send(method, path, headers, Some(query).filter(|query| !query.is_empty()), body, Some(timeout))
                .await?;
            Ok::<_, elasticsearch::Error>(Reply { status: response.status_code(), body: response.bytes().await? })
        };
        let reply = exchange.await;
        let is_well = reply.as_ref().is_ok_and(|reply| !reply.status.is_server_error());
        lock(&self.hosts).list[host].note(is_well, reply.as_ref().is_err_and(elasticsearch::Error::is_timeout));
        reply.map_err(|error| {
            let inner = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<reqwest::Error>());
            let kind = match inner {
                Some(inner) if inner.is_connect() => Silence::NotConnected,
                Some(inner) if inner.is_timeout() => Silence::TimedOut,
                _ => Silence::Other,
            };
            let deepest = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            NoAnswer {
                cause: format!("no answer from {}: {}", self.spec.hosts[host], error_chain(deepest.unwrap_or(&error))),
                kind,
            }
        })
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply, NoAnswer> {
        let body = body.map(|body| ("application/json", body.to_string().into()));
        self.send(Request { method, path, query, body, timeout: TIMEOUT / 3 }).await
    }
}

impl Host {
    fn new(url: &str, authorities: Option<&str>) -> Result<Self, SinkError> {
        let pool = SingleNodeConnectionPool::new(Url::parse(url).expect(VALIDATED));
        let mut builder = TransportBuilder::new(pool).disable_proxy().enable_meta_header(false);
        if let Some(pem) = authorities {
            let trusted = Certificate::from_pem(pem.as_bytes())
                .map_err(|_| SinkError::Setup("tls.ca holds no PEM certificate".into()))?;
            builder = builder.cert_validation(CertificateValidation::Full(trusted));
        }
        let transport = builder.build().map_err(|error| SinkError::Setup(error_chain(&error)))?;
        Ok(Self { transport, rests_until: Instant::now(), backoff: Backoff::up_to(Duration::from_secs(10)) })
    }

    /// Finding out that a host hangs is costly, so it is not tried again soon.
    fn note(&mut self, is_well: bool, has_hung: bool) {
        if is_well {
            self.backoff.reset();
        }
        let rest = if has_hung {
            4 * TIMEOUT
        } else if is_well {
            Duration::ZERO
        } else {
            self.backoff.step()
        };
        self.rests_until = Instant::now() + rest;
    }
}
