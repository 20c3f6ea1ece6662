//! The aggregator's standard output.

use millrace_crds::{
    ConsoleFormat, ConsoleSink,
    validation::{Checked, Platform},
};
use millrace_event::Event;
use millrace_transport::flume;
use std::io::{self, Write};

use crate::{
    contract::{
        Encoder, Endpoint, ErrorKind, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment,
    },
    driver::{PreparedSink, SinkConfig},
};

/// Flume's `maxBytesToLog`.
const FLUME_BODY_BYTES: usize = 16;

impl SinkConfig for ConsoleSink {
    fn validate(&self, _: Platform) -> Checked {
        Ok(())
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        Ok(PreparedSink::new(Console(self.format), environment))
    }
}

struct Console(ConsoleFormat);

impl Sink for Console {
    type Encoder = ConsoleFormat;
    type Target = ();

    fn limits(&self) -> Limits {
        Limits::default()
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> ConsoleFormat {
        self.0
    }

    fn endpoints(&self) -> Vec<Endpoint<()>> {
        Endpoint::all_equal([()])
    }

    async fn send(&self, (): (), request: Request<'_, ConsoleFormat>) -> Result<Response, RequestError> {
        let lines = request.body();
        let print = move || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&lines)?;
            stdout.flush()
        };
        match tokio::task::spawn_blocking(print).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => Ok(Response::new()),
            // An output that has been closed does not open again.
            Err(error) => Err(ErrorKind::Fatal.because(format_args!("cannot write to standard output: {error}"))),
        }
    }
}

impl Encoder for ConsoleFormat {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        match self {
            Self::Json => event.write_document(out),
            Self::Text => event.write_body(out),
            Self::Flume => write_like_flume(event, out),
        }
        out.push(b'\n');
    }
}

/// `Event: { headers:{k=v, k2=v2} body: 68 69 … hi }`
fn write_like_flume(event: &mut Event, out: &mut Vec<u8>) {
    out.extend_from_slice(b"Event: { headers:{");
    let first = out.len();
    flume::for_each_header(event, |key, value| {
        let separator = if out.len() > first { ", " } else { "" };
        let pair = format!("{separator}{}={}", String::from_utf8_lossy(key), String::from_utf8_lossy(value));
        out.extend_from_slice(pair.replace(char::is_control, ".").as_bytes());
    });
    let body = event.body();
    let body = &event.bytes(body)[..body.len().min(FLUME_BODY_BYTES)];
    let hex: String = body.iter().map(|byte| format!("{byte:02X} ")).collect();
    let text: String = body.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte.into() } else { '.' }).collect();
    let shown = if body.is_empty() { "} body: }".into() } else { format!("}} body: {hex:48}{text} }}") };
    out.extend_from_slice(shown.as_bytes());
}
