use millrace_crds::ConsoleFormat;
use millrace_event::Event;
use millrace_transport::flume;
use std::{
    io::{self, Write},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

use crate::feed::Feed;

const CHUNK_WEIGHT: usize = 512 << 10;
/// Flume's `maxBytesToLog`.
const FLUME_BODY_BYTES: usize = 16;

/// An output that has been closed does not open again, so that ends the aggregator.
pub async fn run(format: ConsoleFormat, mut feed: Feed, broken: CancellationToken) {
    let mut out = Vec::new();
    while let Some(mut work) = feed.next(CHUNK_WEIGHT, Duration::ZERO).await {
        out.clear();
        work.for_each(|event, _| {
            match format {
                ConsoleFormat::Json => event.write_document(&mut out),
                ConsoleFormat::Text => event.write_body(&mut out),
                ConsoleFormat::Flume => write_like_flume(event, &mut out),
            }
            out.push(b'\n');
        });
        let print = move || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&out).and_then(|()| stdout.flush()).map(|()| out)
        };
        match tokio::task::spawn_blocking(print).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(buffer) => out = buffer,
            Err(error) => {
                feed.outlet.fail(format_args!("cannot write to standard output: {error}"));
                return broken.cancel();
            }
        }
        work.finish();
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
