//! Fluentd's forward protocol.

pub(super) mod handshake;
mod inbox;
mod message;

use futures::{StreamExt, stream::FuturesOrdered};
use millrace_crds::ForwardSource;
use std::{net::SocketAddr, time::Duration};
use tokio::{io::AsyncWriteExt, net::UdpSocket};
use tokio_util::sync::CancellationToken;

use super::{Inlet, PATIENCE, Rejection, Session};
use crate::net::{Stream, within};
use inbox::{Inbox, Syntax};

/// Clients that ask for no acknowledgement cannot send again, so they are made to wait and never refused.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(365 * 86_400);
/// Reading stops while this many rounds of messages wait for their acknowledgements.
const UNACKNOWLEDGED_ROUNDS: usize = 64;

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
    let mut session = inlet.session(peer);
    let mut acknowledgements = FuturesOrdered::new();
    let mut ended = None;
    loop {
        tokio::select! {
            biased;
            Some(answer) = acknowledgements.next() => {
                let (is_safe, acks): (bool, Vec<u8>) = answer;
                // The protocol's only way to refuse is to close.
                if !is_safe {
                    return Ok(());
                }
                within(PATIENCE, async { to.write_all(&acks).await.and(to.flush().await) }).await?;
            }
            more = inbox.fill(), if ended.is_none() && acknowledgements.len() < UNACKNOWLEDGED_ROUNDS => {
                let (syntax, mut messages) = inbox.messages();
                let (acks, read) = read_up_to_error(syntax, &mut messages, &mut session);
                inbox.consume_all();
                let receipt = inlet.store(session.take(), WAIT_FOR_ROOM).await?;
                if !acks.is_empty() {
                    acknowledgements.push_back(async move { (inlet.is_safe(receipt).await, acks) });
                }
                ended = match read.and(more) {
                    Ok(true) => None,
                    end => Some(end.map(drop)),
                };
            }
            () = tokio::time::sleep(PATIENCE), if ended.is_some() && !acknowledgements.is_empty() => return Ok(()),
            else => return ended.unwrap_or(Ok(())),
        }
    }
}

/// A bad message leaves none of its own events, and takes none of the good ones before it.
fn read_up_to_error(
    syntax: Syntax,
    messages: &mut Vec<&[u8]>,
    session: &mut Session,
) -> (Vec<u8>, Result<(), Rejection>) {
    let mut outcome = Ok(());
    loop {
        let mut acks = Vec::new();
        let mut results = messages.iter().map(|bytes| message::read(syntax, bytes, session, &mut acks)).enumerate();
        let Some((at, error)) = results.find(|(_, result)| result.is_err()) else { return (acks, outcome) };
        outcome = error;
        messages.truncate(at);
        session.discard();
    }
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
