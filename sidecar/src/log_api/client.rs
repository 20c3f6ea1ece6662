//! Requests for a container's log.

use http_body_util::{BodyExt, Limited};
use hyper::{StatusCode, body::Incoming};
use millrace_common::credential;
use millrace_crds::Credential;
use millrace_event::time;
use millrace_transport::net::{self, tls::Tls};
use std::{io, path::PathBuf, time::Duration};
use tokio::net::TcpStream;

use super::cursor::TimedLine;
use crate::origin::ApiServer;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Holds a line's time.
const FILE_START_BYTES: usize = 64;
/// The kubelet's errors do not heed `limitBytes`.
const MAX_ERROR_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("the log no longer has the last line that was read")]
    NoOverlap,
    /// The log of a container's earlier run has been garbage collected.
    #[error("the kubelet said: {0}")]
    LogRemoved(String),
    #[error("the kubelet said: {0}")]
    Kubelet(String),
    #[error("the API server answered {0}")]
    Status(StatusCode),
    #[error("a line has no time")]
    NoTimestamp,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl FetchError {
    /// The kubelet reports its own errors in the stream, as a line without a time.
    pub fn of_kubelet(line: &[u8]) -> Self {
        let message = format!("{:.200}", String::from_utf8_lossy(line).trim_end());
        if line.starts_with(b"unable to retrieve container logs") {
            Self::LogRemoved(message)
        } else {
            Self::Kubelet(message)
        }
    }
}

/// Which of a container's logs is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Query {
    /// That of its current run, until the run ends.
    Follow,
    /// That of its current run, as far as it goes now.
    Current,
    Previous,
}

pub struct Client {
    pub server: ApiServer,
    /// `/api/v1/namespaces/NAMESPACE/pods/POD/log`
    pub path: String,
    /// Holds `token` and `cluster.crt`.
    pub identity: PathBuf,
}

impl Client {
    /// The lines from a little before `since`. `None` if the container has had no such run.
    pub async fn lines(
        &self,
        container: &str,
        query: Query,
        since: Option<i64>,
    ) -> Result<Option<Incoming>, FetchError> {
        let mut parameters = String::from(match query {
            Query::Follow => "follow=true",
            Query::Current => "follow=false",
            Query::Previous => "previous=true",
        });
        if let Some(since) = since {
            // The API takes whole seconds.
            parameters += &format!("&sinceTime={:.0}", time::timestamp(since - time::SECOND));
        }
        self.get(container, &parameters).await
    }

    /// The time of the first line in the container's current file, unless that is empty.
    pub async fn file_start(&self, container: &str) -> Result<Option<i64>, FetchError> {
        let Some(body) = self.first_bytes(container).await? else { return Ok(None) };
        let read = async { Limited::new(body, MAX_ERROR_BYTES).collect().await.map_err(io::Error::other) };
        let bytes = net::with_timeout(RESPONSE_TIMEOUT, read).await?.to_bytes();
        match TimedLine::parse(&bytes) {
            Some(line) => Ok(Some(line.time)),
            None if bytes.is_empty() => Ok(None),
            None => Err(FetchError::of_kubelet(&bytes)),
        }
    }

    pub async fn has_started(&self, container: &str) -> bool {
        matches!(self.first_bytes(container).await, Ok(Some(_)))
    }

    async fn first_bytes(&self, container: &str) -> Result<Option<Incoming>, FetchError> {
        self.get(container, &format!("limitBytes={FILE_START_BYTES}")).await
    }

    async fn get(&self, container: &str, parameters: &str) -> Result<Option<Incoming>, FetchError> {
        let path = format!("{}?timestamps=true&container={container}&{parameters}", self.path);
        let token = credential::read(&self.credential("token")).map_err(io::Error::other)?;
        let ApiServer { host, port, .. } = &self.server;
        let socket = net::with_timeout(net::HANDSHAKE_TIME, TcpStream::connect((host.as_str(), *port))).await?;
        let stream = Tls::new(Some(self.credential("cluster.crt")), None).connect(host, socket).await?;
        let request = net::http::get(stream, "kubernetes.default.svc", &path, Some(&token));
        let response = net::with_timeout(RESPONSE_TIMEOUT, request).await?;
        match response.status() {
            StatusCode::OK | StatusCode::NO_CONTENT => Ok(Some(response.into_body())),
            StatusCode::BAD_REQUEST => Ok(None),
            status => Err(FetchError::Status(status)),
        }
    }

    pub(super) fn credential(&self, name: &str) -> Credential {
        Credential { file: Some(self.identity.join(name).to_string_lossy().into()), ..Credential::default() }
    }
}
