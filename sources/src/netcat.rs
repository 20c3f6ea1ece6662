//! Lines over TCP.

use millrace_crds::NetcatSource;
use millrace_transport::net::Stream;
use std::net::SocketAddr;
use tokio_util::sync::CancellationToken;

use super::{QueueWriter, Rejection, Session, exchange, message_reader::MessageReader, record::Records};

pub(super) async fn serve(
    stream: Stream,
    peer: SocketAddr,
    spec: &NetcatSource,
    queue_writer: &QueueWriter,
    stop: &CancellationToken,
) -> Result<(), Rejection> {
    let (from, to) = tokio::io::split(stream);
    let answer: &[u8] = if spec.acknowledge { b"OK\n" } else { b"" };
    let read = |_, lines: &[u8], session: &mut Session, acks: &mut Vec<u8>| {
        let mut records = Records::new(session, b"", None)?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            let line = &lines[std::mem::replace(&mut start, end + 1)..end];
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            match line.strip_suffix(b"\r").unwrap_or(line) {
                b"" => {}
                line => records.add_text(line, None)?,
            }
            acks.extend_from_slice(answer);
        }
        Ok(())
    };
    exchange::run(MessageReader::new(from, &queue_writer.budget, stop).of_lines(), to, peer, queue_writer, read).await
}
