//! A pod's output through the Kubernetes API, for namespaces that do not allow the node's log folder.
//!
//! What the API gives is written to files in the runtime's format, and the tailer reads those as it would the
//! node's. The API has no offsets and serves only a container's current file, so after an interruption lines are
//! matched by their times, and those that were rotated away meanwhile are a gap.

mod cursor;
mod local_log;
mod response;

use futures::future::join_all;
use http_body_util::BodyExt;
use hyper::{Response, StatusCode, body::Incoming};
use millrace_common::{alarm::Alarm, backoff::Backoff, credential, error_chain, metrics::prometheus::IntCounter};
use millrace_crds::Credential;
use millrace_event::time;
use millrace_sources::contract::Exit;
use millrace_transport::net::{self, tls::Tls};
use std::{io, path::PathBuf, time::Duration};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::origin::ApiServer;
use cursor::Cursor;
use local_log::LocalLog;
use response::{FetchError, Overlap, ResponseWriter};

/// The longest between two looks at a container that has stopped.
const MAX_DELAY_WHEN_STOPPED: Duration = Duration::from_secs(10);
const MAX_DELAY_BEFORE_START: Duration = Duration::from_secs(1);
/// A connection can die without a word, and a quiet container's looks just the same.
const RECONNECT_AFTER: Duration = Duration::from_secs(300);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct LogApi {
    pub server: ApiServer,
    /// `/api/v1/namespaces/NAMESPACE/pods/POD/log`
    pub path: String,
    /// Holds `token` and `cluster.crt`.
    pub identity: PathBuf,
    pub folder: PathBuf,
    pub alarm: Alarm,
    pub gaps: IntCounter,
}

/// Which of a container's logs is asked for.
#[derive(Clone, Copy, PartialEq)]
enum Query {
    /// That of its current run, until the run ends.
    Follow,
    /// That of its current run, as far as it goes now.
    Current,
    Previous,
}

impl Query {
    fn parameter(self) -> &'static str {
        match self {
            Self::Follow => "follow=true",
            Self::Current => "follow=false",
            Self::Previous => "previous=true",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fetched {
    /// The container has had no such run.
    NotStarted,
    ToEnd,
}

impl LogApi {
    /// Returns `true`, as failures are only raised: the sidecar ends well without the API.
    pub async fn run(self, containers: Vec<String>, stop: CancellationToken) -> Exit {
        join_all(containers.iter().map(|container| self.follow(container, &stop))).await;
        Exit::Success
    }

    async fn follow(&self, container: &str, stop: &CancellationToken) {
        let mut backoff = Backoff::up_to(MAX_DELAY_WHEN_STOPPED);
        let mut log = None;
        let until_stopped = async {
            loop {
                self.attempt(container, Query::Follow, &mut log, &mut backoff).await;
                backoff.wait().await;
            }
        };
        stop.run_until_cancelled(until_stopped).await;
        self.attempt(container, Query::Current, &mut log, &mut backoff).await;
    }

    async fn attempt(&self, container: &str, query: Query, log: &mut Option<LocalLog>, backoff: &mut Backoff) {
        let result = async {
            let log = match log {
                Some(log) => log,
                None => log.insert(LocalLog::open(self.folder.join(container))?),
            };
            let before = log.cursor();
            backoff.cap = match self.catch_up(container, query, log).await? {
                Fetched::NotStarted => MAX_DELAY_BEFORE_START,
                Fetched::ToEnd => MAX_DELAY_WHEN_STOPPED,
            };
            if log.cursor() != before {
                backoff.reset();
            }
            Ok::<(), FetchError>(())
        };
        if let Err(error) = result.await {
            self.alarm.raise(format_args!("cannot get the output of {container}: {}", error_chain(&error)));
            // It is opened again, as a write may have been cut short.
            *log = None;
        }
    }

    async fn catch_up(&self, container: &str, query: Query, log: &mut LocalLog) -> Result<Fetched, FetchError> {
        let had_run_ended = std::mem::take(&mut log.has_run_ended);
        match self.fetch(container, query, Overlap::Required, log).await {
            Err(FetchError::NoOverlap) => {}
            Ok(Fetched::NotStarted) => {
                log.has_run_ended = had_run_ended;
                return Ok(Fetched::NotStarted);
            }
            result => return result,
        }
        // The container may have restarted. Then the rest of its last run, or a whole run between, is still to be had.
        let has_gap = match self.fetch(container, Query::Previous, Overlap::Required, log).await {
            Ok(Fetched::ToEnd) => false,
            Ok(Fetched::NotStarted) => true,
            Err(FetchError::NoOverlap | FetchError::LogRemoved(_)) => {
                match self.fetch(container, Query::Previous, Overlap::Optional, log).await {
                    Ok(_) | Err(FetchError::LogRemoved(_)) => !had_run_ended,
                    Err(error) => return Err(error),
                }
            }
            Err(error) => return Err(error),
        };
        if has_gap {
            tracing::warn!(
                "{}: some output of {container} may be missing: it was rotated away unread",
                self.alarm.part()
            );
            self.gaps.inc();
        }
        self.fetch(container, query, Overlap::Optional, log).await
    }

    /// Adds the lines after the log's cursor to it.
    async fn fetch(
        &self,
        container: &str,
        query: Query,
        overlap: Overlap,
        log: &mut LocalLog,
    ) -> Result<Fetched, FetchError> {
        let response = self.request(container, query, log.cursor()).await?;
        match response.status() {
            StatusCode::OK | StatusCode::NO_CONTENT => self.alarm.clear(),
            StatusCode::BAD_REQUEST => return Ok(Fetched::NotStarted),
            status => return Err(FetchError::Status(status)),
        }
        let mut body = response.into_body();
        let mut writer = ResponseWriter::new(log, overlap);
        loop {
            writer.log.wait_for_room().await?;
            match tokio::time::timeout(RECONNECT_AFTER, body.frame()).await {
                Ok(Some(frame)) => writer.write(&frame.map_err(io::Error::other)?.into_data().unwrap_or_default())?,
                Ok(None) => break,
                Err(_elapsed) => return Ok(Fetched::ToEnd),
            }
        }
        writer.write_buffered()?;
        writer.log.has_run_ended = query == Query::Follow;
        // The current run may just have no lines yet, but the previous one will get no more.
        if query == Query::Previous && overlap == Overlap::Required && writer.is_skipping() {
            return Err(FetchError::NoOverlap);
        }
        Ok(Fetched::ToEnd)
    }

    async fn request(&self, container: &str, query: Query, cursor: Option<Cursor>) -> io::Result<Response<Incoming>> {
        let mut path = format!("{}?timestamps=true&container={container}&{}", self.path, query.parameter());
        if let Some(cursor) = cursor {
            // The API takes whole seconds, and the response must begin before the cursor.
            path += &format!("&sinceTime={:.0}", time::timestamp(cursor.time - time::SECOND));
        }
        let token = credential::read(&self.credential("token")).map_err(io::Error::other)?;
        let ApiServer { host, port, .. } = &self.server;
        let socket = net::with_timeout(net::HANDSHAKE_TIME, TcpStream::connect((host.as_str(), *port))).await?;
        let stream = Tls::new(Some(self.credential("cluster.crt")), None).connect(host, socket).await?;
        net::with_timeout(RESPONSE_TIMEOUT, net::http::get(stream, "kubernetes.default.svc", &path, Some(&token))).await
    }

    fn credential(&self, name: &str) -> Credential {
        Credential { file: Some(self.identity.join(name).to_string_lossy().into()), ..Credential::default() }
    }
}

#[cfg(test)]
mod tests;
