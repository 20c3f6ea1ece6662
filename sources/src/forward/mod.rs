//! Fluentd's forward protocol.

pub(crate) mod handshake;
mod message;

use futures::future::BoxFuture;
use millrace_crds::{
    ForwardSource,
    validation::{Checked, require},
};
use millrace_transport::net::Clients;
use std::{io, net::SocketAddr};
use tokio::net::UdpSocket;

use crate::listener::{Connection, Protocol, Rejection, exchange, message_reader::MessageReader};

impl Protocol for ForwardSource {
    type State = ();

    const CLIENTS: Clients = Clients::LoseEvents;
    const PLAIN_BYTES: u64 = exchange::CONNECTION_BYTES;

    fn validate_own(&self) -> Checked {
        require(self.users.is_empty() || self.shared_key.is_some(), "users", "needs sharedKey")
    }

    async fn serve(
        &self,
        Connection { stream, peer, context, stop, .. }: Connection<'_, Self>,
    ) -> Result<(), Rejection> {
        let (from, mut to) = tokio::io::split(stream);
        let mut reader = MessageReader::new(from, stop);
        if self.shared_key.is_some() && !handshake::admit(&mut reader, &mut to, self).await? {
            return Ok(());
        }
        exchange::run(reader, to, peer, context, message::read).await
    }

    fn companion(&self, address: SocketAddr) -> io::Result<Option<BoxFuture<'static, ()>>> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Some(Box::pin(answer_heartbeats(UdpSocket::from_std(socket)?, address.port()))))
    }
}

/// Old senders count a server as down unless it answers their datagrams.
async fn answer_heartbeats(socket: UdpSocket, own_port: u16) {
    loop {
        // Two servers must not answer each other for ever.
        if let Ok((_, sender)) = socket.recv_from(&mut [0; 16]).await
            && sender.port() != own_port
        {
            let _ = socket.send_to(&[0], sender).await;
        }
    }
}
