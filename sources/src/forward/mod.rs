//! Fluentd's forward protocol.

pub(super) mod handshake;
mod message;

use millrace_crds::ForwardSource;
use millrace_transport::net::Stream;
use std::net::SocketAddr;
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;

use super::{QueueWriter, Rejection, exchange, message_reader::MessageReader};

pub(super) async fn serve(
    stream: Stream,
    peer: SocketAddr,
    spec: &ForwardSource,
    queue_writer: &QueueWriter,
    stop: &CancellationToken,
) -> Result<(), Rejection> {
    let (from, mut to) = tokio::io::split(stream);
    let mut message_reader = MessageReader::new(from, &queue_writer.budget, stop);
    if spec.shared_key.is_some() && !handshake::admit(&mut message_reader, &mut to, spec).await? {
        return Ok(());
    }
    exchange::run(message_reader, to, peer, queue_writer, message::read).await
}

/// Old senders count a server as down unless it answers their datagrams.
pub(super) async fn answer_heartbeats(socket: Option<UdpSocket>) {
    let Some(socket) = socket else { return };
    let own_port = socket.local_addr().map_or(0, |address| address.port());
    loop {
        // Two servers must not answer each other for ever.
        if let Ok((_, sender)) = socket.recv_from(&mut [0; 16]).await
            && sender.port() != own_port
        {
            let _ = socket.send_to(&[0], sender).await;
        }
    }
}
