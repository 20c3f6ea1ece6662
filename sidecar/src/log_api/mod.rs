//! A pod's output through the Kubernetes API, for namespaces that do not allow the node's log folder.
//!
//! What the API gives is written to files in the runtime's format, and the tailer reads those as it would the
//! node's. The API has no offsets and serves only a container's current file, so after an interruption lines are
//! matched by their times, and those that were rotated away meanwhile are a gap.

mod output;

use futures::future::join_all;
use http_body_util::BodyExt;
use hyper::{StatusCode, body::Incoming};
use millrace_common::{alarm::Alarm, backoff::Backoff, credential, metrics::prometheus::IntCounter};
use millrace_crds::Credential;
use millrace_event::time;
use millrace_transport::net::{self, tls::Tls};
use std::{io, path::PathBuf, time::Duration};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::origin::ApiServer;
use output::{Output, Seam};

/// The longest between two looks at a container that is not running.
const IDLE_CAP: Duration = Duration::from_secs(10);
const WAITING_CAP: Duration = Duration::from_secs(1);
/// A connection can die without a word, and a quiet container's looks just the same.
const RECONNECT_AFTER: Duration = Duration::from_secs(300);
const LONGEST_LINE: usize = 4 << 20;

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

#[derive(PartialEq)]
enum Ended {
    NotStarted,
    /// The stream's end: the container has stopped, or all that there is was asked for.
    Whole,
    /// The last line that we have is not in this log.
    NoSeam,
}

impl LogApi {
    pub async fn run(self, containers: Vec<String>, stop: CancellationToken) -> bool {
        join_all(containers.iter().map(|container| self.follow(container, &stop))).await;
        true
    }

    async fn follow(&self, container: &str, stop: &CancellationToken) {
        let mut backoff = Backoff::up_to(IDLE_CAP);
        let mut output = None;
        loop {
            let is_last = stop.is_cancelled();
            let catch_up = async {
                let output = match &mut output {
                    Some(output) => output,
                    None => output.insert(Output::open(self.folder.join(container))?),
                };
                let before = output.seam;
                self.catch_up(container, output, !is_last).await.map(|ended| (ended, output.seam != before))
            };
            let result = if is_last { Some(catch_up.await) } else { stop.run_until_cancelled(catch_up).await };
            match result {
                Some(Ok((ended, has_grown))) => {
                    backoff.cap = if ended == Ended::NotStarted { WAITING_CAP } else { IDLE_CAP };
                    if has_grown {
                        backoff.reset();
                    }
                }
                Some(Err(error)) => {
                    self.alarm.raise(format_args!(
                        "cannot get the output of {container}: {}",
                        millrace_common::error_chain(&error)
                    ));
                    // It is opened again, as a write may have been cut short.
                    output = None;
                }
                None => {}
            }
            if is_last {
                return;
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    async fn catch_up(&self, container: &str, output: &mut Output, follow: bool) -> io::Result<Ended> {
        let current = format!("container={container}&follow={follow}");
        let previous = format!("container={container}&previous=true");
        let had_ended = std::mem::take(&mut output.has_ended);
        let ended = self.fetch(&current, output, true).await?;
        if ended != Ended::NoSeam {
            output.has_ended |= had_ended && ended == Ended::NotStarted;
            return Ok(ended);
        }
        // The container may have restarted. Then the rest of its last run, or a whole run between, is still to be had.
        let or_collected =
            |error: io::Error| if error.kind() == io::ErrorKind::NotFound { Ok(Ended::NoSeam) } else { Err(error) };
        let before = self.fetch(&previous, output, true).await.or_else(or_collected)?;
        if before == Ended::NoSeam {
            self.fetch(&previous, output, false).await.or_else(or_collected)?;
        }
        if before == Ended::NotStarted || before == Ended::NoSeam && !had_ended {
            tracing::warn!(
                "{}: some output of {container} may be missing: it was rotated away unread",
                self.alarm.part()
            );
            self.gaps.inc();
        }
        self.fetch(&current, output, false).await
    }

    async fn request(&self, query: &str, seam: Option<Seam>) -> io::Result<hyper::Response<Incoming>> {
        let file = |name| Credential {
            file: Some(self.identity.join(name).to_string_lossy().into()),
            ..Credential::default()
        };
        let token = credential::read(&file("token")).map_err(io::Error::other)?;
        let since =
            seam.map(|seam| format!("&sinceTime={:.0}", time::timestamp(seam.time - time::SECOND))).unwrap_or_default();
        let ApiServer { host, port, .. } = &self.server;
        let socket = net::with_timeout(net::HANDSHAKE_TIME, TcpStream::connect((host.as_str(), *port))).await?;
        let stream = Tls::new(Some(file("cluster.crt")), None).connect(host, socket).await?;
        let path = format!("{}?timestamps=true&{query}{since}", self.path);
        net::with_timeout(RECONNECT_AFTER / 10, net::http::get(stream, "kubernetes.default.svc", &path, Some(&token)))
            .await
    }

    /// Writes the lines after the output's seam. With `needs_seam`, writes nothing unless that comes up.
    async fn fetch(&self, query: &str, output: &mut Output, needs_seam: bool) -> io::Result<Ended> {
        let response = self.request(query, output.seam).await?;
        match response.status() {
            StatusCode::OK | StatusCode::NO_CONTENT => self.alarm.clear(),
            StatusCode::BAD_REQUEST => return Ok(Ended::NotStarted),
            status => return Err(io::Error::other(format!("the API server answered {status}"))),
        }
        let mut body = response.into_body();
        let mut unfinished = Vec::new();
        let mut lines = output.resume(needs_seam);
        loop {
            lines.output.wait_for_room().await?;
            let Ok(frame) = tokio::time::timeout(RECONNECT_AFTER, body.frame()).await else { return Ok(Ended::Whole) };
            let data = frame.transpose().map_err(io::Error::other)?.map(|frame| frame.into_data().unwrap_or_default());
            let fresh = unfinished.len();
            unfinished.extend_from_slice(data.as_deref().unwrap_or_default());
            // The last line of a container that has stopped needs no line end.
            let whole = match &data {
                Some(_) => memchr::memrchr(b'\n', &unfinished[fresh..]).map_or(0, |at| fresh + at + 1),
                None => unfinished.len(),
            };
            if !lines.add(&unfinished[..whole])? {
                return Ok(Ended::NoSeam);
            }
            unfinished.drain(..whole);
            if unfinished.len() > LONGEST_LINE {
                lines.add_start_of_line(&mut unfinished)?;
            }
            if data.is_none() {
                lines.output.has_ended = query.ends_with("follow=true");
                return Ok(if lines.is_looking() && needs_seam && query.ends_with("previous=true") {
                    Ended::NoSeam
                } else {
                    Ended::Whole
                });
            }
        }
    }
}
