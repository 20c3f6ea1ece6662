//! Fluentd's forward protocol.

pub(super) mod handshake;
mod message;

use millrace_crds::ForwardSource;
use std::net::SocketAddr;
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;

use super::{Inlet, Rejection, exchange, inbox::Inbox};
use crate::net::Stream;

pub(super) async fn serve(
    stream: Stream,
    peer: SocketAddr,
    spec: &ForwardSource,
    inlet: &Inlet,
    stop: &CancellationToken,
) -> Result<(), Rejection> {
    let (from, mut to) = tokio::io::split(stream);
    let mut inbox = Inbox::new(from, &inlet.budget, stop);
    if spec.shared_key.is_some() && !handshake::admit(&mut inbox, &mut to, spec).await? {
        return Ok(());
    }
    exchange::run(inbox, to, peer, inlet, message::read).await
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
