//! A connection on which messages follow one another, and each may ask for an acknowledgement.

use futures::{StreamExt, stream::FuturesOrdered};
use millrace_transport::net::{Stream, with_timeout};
use std::{net::SocketAddr, time::Duration};
use tokio::io::{AsyncWriteExt, WriteHalf};

use super::{
    context::{ListenerContext, READ_TIMEOUT},
    message_reader::{MessageReader, Syntax},
    rejection::Rejection,
};
use crate::batcher::Batcher;

/// Clients that ask for no acknowledgement cannot send again, so they are made to wait and never refused.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(365 * 86_400);
/// Reading stops while this many rounds of messages wait for their acknowledgements.
const UNACKNOWLEDGED_ROUNDS: usize = 64;

/// Adds a whole message's events to the batcher, and appends the acknowledgement that it asks for.
pub trait Read: Fn(Syntax, &[u8], &mut Batcher, &mut Vec<u8>) -> Result<(), Rejection> {}

impl<F: Fn(Syntax, &[u8], &mut Batcher, &mut Vec<u8>) -> Result<(), Rejection>> Read for F {}

pub async fn run(
    mut message_reader: MessageReader<'_>,
    mut to: WriteHalf<Stream>,
    peer: SocketAddr,
    context: &ListenerContext,
    read: impl Read,
) -> Result<(), Rejection> {
    let mut batcher = context.writer.batcher(peer.ip());
    let mut acknowledgements = FuturesOrdered::new();
    let mut ended = None;
    loop {
        tokio::select! {
            biased;
            Some(answer) = acknowledgements.next() => {
                let (is_safe, acks): (bool, Vec<u8>) = answer;
                // The only way to refuse is to close.
                if !is_safe {
                    return Ok(());
                }
                with_timeout(READ_TIMEOUT, async { to.write_all(&acks).await.and(to.flush().await) }).await?;
            }
            more = message_reader.fill(), if ended.is_none() && acknowledgements.len() < UNACKNOWLEDGED_ROUNDS => {
                let (acks, outcome) = read_up_to_error(&message_reader, &mut batcher, &read);
                message_reader.consume_all();
                let receipt = context.store(batcher.take(), WAIT_FOR_ROOM).await?;
                if !acks.is_empty() {
                    acknowledgements.push_back(async move { (context.writer.is_safe(receipt).await, acks) });
                }
                ended = match outcome.and(more) {
                    Ok(true) => None,
                    end => Some(end.map(drop)),
                };
            }
            () = tokio::time::sleep(READ_TIMEOUT), if ended.is_some() && !acknowledgements.is_empty() => return Ok(()),
            else => return ended.unwrap_or(Ok(())),
        }
    }
}

/// A bad message leaves none of its own events, and takes none of the good ones before it.
fn read_up_to_error(
    message_reader: &MessageReader,
    batcher: &mut Batcher,
    read: &impl Read,
) -> (Vec<u8>, Result<(), Rejection>) {
    let (syntax, mut messages) = message_reader.messages();
    let mut outcome = Ok(());
    loop {
        let mut acks = Vec::new();
        let mut results = messages.iter().map(|bytes| read(syntax, bytes, batcher, &mut acks)).enumerate();
        let Some((at, error)) = results.find(|(_, result)| result.is_err()) else { return (acks, outcome) };
        outcome = error;
        messages.truncate(at);
        batcher.discard();
    }
}
