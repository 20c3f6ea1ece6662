//! OpenTelemetry's logs, by HTTP or gRPC.

mod answer;
mod encoder;
mod owners;

use millrace_common::{alarm::Alarm, expiring_fault::ExpiringFault, metrics::prometheus::IntCounter};
use millrace_crds::{
    Header, OtlpProtocol, OtlpSink, RequestCompression,
    report::Component,
    validation::{Checked, Platform, Problem, require},
};
use millrace_event::otlp::{GRPC_HEADER, GRPC_PATH, HTTP_PATH};
use millrace_transport::request_size::Size;
use std::ops::Range;

use crate::{
    contract::{Endpoint, Failure, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    http::{self, Body, HeaderName, Method, Redirects, Url},
};
use answer::Answer;
use encoder::RecordEncoder;

/// Receivers take 4 MiB by default, and each run of records adds its resource.
const REQUEST_BYTES: usize = 1 << 20;
const MAX_HEADERS: usize = 32;

millrace_common::metrics! {
    REJECTED: IntCounterVec = "millrace_sink_rejected_events_total", "Events that a receiver left out of a request that it took, without saying which.", ["pipeline", "sink"];
}

fn headers(config: &OtlpSink) -> Result<Vec<(HeaderName, Header)>, Problem> {
    require(config.headers.len() <= MAX_HEADERS, "headers", format!("may have up to {MAX_HEADERS} entries"))?;
    let header = |(name, value): (&String, &Header)| {
        let field = format!("headers.{name}");
        let name = HeaderName::try_from(name).map_err(|_| Problem::new(&field, "is no name that a header can have"))?;
        let is_ours = ["content-", "grpc-", "transfer-"].iter().any(|start| name.as_str().starts_with(start));
        require(!is_ours, &field, "is set by the sink itself")?;
        let has_control = matches!(value, Header::Text(text) if text.contains(char::is_control));
        require(!has_control, &field, "must be on one line")?;
        Ok((name, value.clone()))
    };
    config.headers.iter().map(header).collect()
}

impl SinkConfig for OtlpSink {
    fn validate(&self, _: Platform) -> Checked {
        http::parse_url(&self.endpoint, "endpoint")?;
        headers(self).map(drop)
    }

    fn warnings(&self, _: Platform) -> Vec<Problem> {
        let is_in_place = |(name, value): &(&String, &Header)| {
            name.eq_ignore_ascii_case("authorization") && matches!(value, Header::Text(_))
        };
        let warning = |(name, _)| {
            Problem::new(format!("headers.{name}"), "shows to whoever may read the pipeline; make it a credential")
        };
        self.headers.iter().filter(is_in_place).map(warning).collect()
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let is_grpc = self.protocol == OtlpProtocol::Grpc;
        let mut headers = headers(self)?;
        let own = |name, value: &str| (HeaderName::from_static(name), Header::Text(value.into()));
        headers.extend(is_grpc.then(|| own("te", "trailers")));
        headers.extend((is_grpc && self.compression == RequestCompression::Gzip).then(|| own("grpc-encoding", "gzip")));
        let endpoint = http::parse_url(&self.endpoint, "endpoint")?;
        let path = match self.protocol {
            OtlpProtocol::Grpc => GRPC_PATH,
            OtlpProtocol::Http if endpoint.path().trim_end_matches('/').ends_with(HTTP_PATH) => "",
            OtlpProtocol::Http => HTTP_PATH,
        };
        // A redirect would turn the POST into a GET, whose success says nothing, and show the headers to another host.
        let redirects = Redirects::Return;
        let options =
            http::Options { tls: self.tls.clone(), authentication: None, headers, redirects, is_http2: is_grpc };
        let SinkEnvironment { pipeline, name, .. } = environment;
        let sink = Otlp {
            client: http::Client::new(options)?,
            url: http::url(&endpoint, path, &[]),
            protocol: self.protocol,
            compression: self.compression,
            rejected: REJECTED.with_label_values(&[pipeline, name]),
            loss: ExpiringFault::of_loss(Alarm::new(pipeline, Component::Other(format!("receiver of sink {name}")))),
        };
        Ok(PreparedSink::new(sink, environment))
    }
}

struct Otlp {
    client: http::Client,
    url: Url,
    protocol: OtlpProtocol,
    compression: RequestCompression,
    rejected: IntCounter,
    loss: ExpiringFault,
}

impl Otlp {
    fn body(&self, request: &Request<'_, RecordEncoder>, events: Range<usize>) -> Body {
        let mut bytes = vec![0; if self.protocol == OtlpProtocol::Grpc { GRPC_HEADER } else { 0 }];
        encoder::write_request(&mut bytes, request.batch, &request.indices[events]);
        if self.protocol == OtlpProtocol::Http {
            return Body { compression: self.compression, ..Body::new("application/x-protobuf", bytes) };
        }
        if self.compression == RequestCompression::Gzip {
            bytes = [&[1; GRPC_HEADER], &http::gzip(&bytes[GRPC_HEADER..])[..]].concat();
        }
        let length = (bytes.len() - GRPC_HEADER) as u32;
        bytes[1..GRPC_HEADER].copy_from_slice(&length.to_be_bytes());
        Body::new("application/grpc", bytes)
    }

    /// Returns why, if the receiver finds them invalid.
    async fn export(
        &self,
        request: &Request<'_, RecordEncoder>,
        events: Range<usize>,
    ) -> Result<Option<String>, RequestError> {
        let body = Some(self.body(request, events));
        let response = self.client.send(Method::POST, self.url.clone(), body, request.timeout).await?;
        match answer::read(&response, self.protocol)? {
            Answer::Invalid(reason) => return Ok(Some(reason)),
            Answer::Taken { rejected: 0 } => {}
            // OTLP forbids sending them again.
            Answer::Taken { rejected } => {
                self.rejected.inc_by(rejected);
                self.loss.raise(format_args!(
                    "has left out {} events, without saying which; see its own log",
                    self.rejected.get()
                ));
            }
        }
        Ok(None)
    }

    /// An answer names no record, so halves are sent until the invalid ones stand alone.
    async fn find_invalid(&self, request: &Request<'_, RecordEncoder>, reason: String) -> Response {
        let mut failures = Response::new();
        let mut waiting = vec![(0..request.indices.len(), Some(reason))];
        while let Some((events, known)) = waiting.pop() {
            let outcome = if known.is_some() { Ok(known) } else { self.export(request, events.clone()).await };
            match outcome {
                Ok(None) => {}
                Ok(Some(reason)) if events.len() == 1 => failures.push((events.start, Failure::Refused(reason))),
                Ok(Some(_)) => {
                    let middle = events.start.midpoint(events.end);
                    waiting.extend([(middle..events.end, None), (events.start..middle, None)]);
                }
                Err(error) => {
                    failures.extend(
                        (events.start..request.indices.len()).map(|at| (at, Failure::Retry(error.cause.clone()))),
                    );
                    tokio::time::sleep(error.pause()).await;
                    break;
                }
            }
        }
        failures
    }
}

impl Sink for Otlp {
    type Encoder = RecordEncoder;
    type Target = ();

    fn limits(&self) -> Limits {
        Limits {
            request: Size { bytes: REQUEST_BYTES, ..Size::UNLIMITED },
            min_request_bytes: 64 << 10,
            concurrency: 2,
            max_concurrency: 8,
            ..Limits::default()
        }
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> RecordEncoder {
        RecordEncoder::default()
    }

    fn endpoints(&self) -> Vec<Endpoint<()>> {
        Endpoint::all_equal([()])
    }

    async fn send(&self, (): (), request: Request<'_, RecordEncoder>) -> Result<Response, RequestError> {
        let Some(reason) = self.export(&request, 0..request.indices.len()).await? else { return Ok(Response::new()) };
        if self.export(&request, 0..0).await?.is_some() {
            return Err(answer::refuses_everything());
        }
        Ok(self.find_invalid(&request, reason).await)
    }
}
