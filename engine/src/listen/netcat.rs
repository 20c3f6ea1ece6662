//! Lines over TCP.

use millrace_crds::NetcatSource;
use std::net::SocketAddr;
use tokio_util::sync::CancellationToken;

use super::{Inlet, Rejection, Session, exchange, inbox::Inbox, record::Records};
use crate::net::Stream;

pub(super) async fn serve(
    stream: Stream,
    peer: SocketAddr,
    spec: &NetcatSource,
    inlet: &Inlet,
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
    exchange::run(Inbox::new(from, &inlet.budget, stop).of_lines(), to, peer, inlet, read).await
}
