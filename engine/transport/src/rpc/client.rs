use bytes::{Buf, Bytes};
use millrace_common::lock;
use millrace_event::avro::{Malformed, Reader, put_bytes};
use std::{collections::HashMap, io, sync::Mutex, time::Duration};
use tokio::{
    io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    sync::{Notify, mpsc, oneshot},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Error, Meta, Protocol, frame,
    handshake::{self, Match, REQUEST, RESPONSE, Request},
};
use crate::net::{HANDSHAKE_TIME, Stream, with_timeout};

/// The key under which a server's handshake says why it turns a client away.
pub(super) const REFUSAL: &str = "millrace.refusal";

/// Makes calls on one connection, any number at a time.
#[derive(Clone)]
pub struct Client {
    calls: mpsc::UnboundedSender<Outgoing>,
    closed: CancellationToken,
    timeout: Duration,
}

struct Outgoing {
    head: Vec<u8>,
    body: Bytes,
    reply: oneshot::Sender<Bytes>,
}

struct Unanswered {
    replies: HashMap<u32, oneshot::Sender<Bytes>>,
    /// When the server last answered, or was first asked.
    since: Instant,
}

impl Client {
    /// Shakes hands. The returned future does the connection's work, and ends with the reason that it ended.
    pub async fn connect(
        stream: Stream,
        protocol: &Protocol,
        metadata: &Meta,
        timeout: Duration,
    ) -> Result<(Self, Meta, impl Future<Output = Error> + use<>), Error> {
        let (from, to) = tokio::io::split(stream);
        let mut from = BufReader::with_capacity(1024, from);
        let mut to = BufWriter::with_capacity(4096, to);
        let metadata = with_timeout(HANDSHAKE_TIME, shake_hands(&mut from, &mut to, protocol, metadata)).await?;
        let (calls, outgoing) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let close_on_drop = closed.clone().drop_guard();
        let client = Self { calls, closed: closed.clone(), timeout };
        let connection = async move {
            let unanswered = Mutex::new(Unanswered { replies: HashMap::new(), since: Instant::now() });
            let changed = Notify::new();
            // Declared last, so that the link counts as closed before any caller learns that its call failed.
            let _close_on_drop = close_on_drop;
            let ended = tokio::select! {
                ended = send(to, outgoing, &unanswered, &changed) => ended,
                ended = receive(from, &unanswered, &changed, timeout) => ended,
                ended = watch_for_silence(&unanswered, &changed, timeout) => ended,
                () = closed.cancelled() => Ok(()),
            };
            ended.err().unwrap_or(Error::Closed)
        };
        Ok((client, metadata, connection))
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Calls `message` with the encoded parameters `first` and then `rest`, which is not copied.
    pub async fn call(&self, message: &str, first: &[u8], rest: Bytes) -> Result<Bytes, Error> {
        let mut head = vec![0];
        put_bytes(&mut head, message.as_bytes());
        head.extend_from_slice(first);
        let (reply, replied) = oneshot::channel();
        let _ = self.calls.send(Outgoing { head, body: rest, reply });
        // A server may answer other calls and never this one.
        let reply = with_timeout(6 * self.timeout, async { replied.await.map_err(|_| Error::Closed) }).await;
        let reply = reply.inspect_err(|_| self.close())?;
        let mut reader = Reader(&reply);
        reader.items(|entry| entry.bytes().and_then(|_| entry.bytes()).map(drop))?;
        if reader.take(1)? == [0] {
            return Ok(reply.slice_ref(reader.0));
        }
        reader.long()?;
        Err(Error::Refused(String::from_utf8_lossy(reader.bytes()?).into()))
    }
}

/// A call with no name is answered with the handshake alone. Sending our text spares a second round.
async fn shake_hands(
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    protocol: &Protocol,
    metadata: &Meta,
) -> Result<Meta, Error> {
    let request = Request {
        client_hash: protocol.hash,
        client_protocol: Some(protocol.text.clone()),
        server_hash: protocol.hash,
        meta: handshake::to_wire(metadata),
    };
    let mut head = Vec::new();
    let mut body = Vec::new();
    REQUEST.write(&mut body, &request);
    body.extend_from_slice(&[0, 0]);
    frame::put_head(&mut head, 0, body.len());
    to.write_all(&[head, body].concat()).await?;
    to.flush().await?;
    let reply = frame::read(from, None, HANDSHAKE_TIME).await?.ok_or(Error::Closed)?;
    let response = RESPONSE.read(&mut Reader(&reply.body))?;
    let mut meta = handshake::from_wire(response.meta);
    match meta.remove(REFUSAL) {
        Some(reason) => Err(Error::Refused(reason)),
        None if response.r#match == Match::None => {
            Err(Error::Refused("the server does not accept our protocol".into()))
        }
        None => Ok(meta),
    }
}

async fn send(
    mut to: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    unanswered: &Mutex<Unanswered>,
    changed: &Notify,
) -> Result<(), Error> {
    let mut serial = 0u32;
    while let Some(Outgoing { head, body, reply }) = outgoing.recv().await {
        serial = serial.wrapping_add(1);
        {
            let mut unanswered = lock(unanswered);
            if unanswered.replies.is_empty() {
                unanswered.since = Instant::now();
                changed.notify_one();
            }
            unanswered.replies.insert(serial, reply);
        }
        let mut start = Vec::with_capacity(12 + head.len());
        frame::put_head(&mut start, serial, head.len() + body.len());
        start.extend_from_slice(&head);
        to.write_all_buf(&mut start.as_slice().chain(body)).await?;
        if outgoing.is_empty() {
            to.flush().await?;
        }
    }
    Ok(())
}

async fn receive(
    mut from: impl AsyncBufRead + Unpin,
    unanswered: &Mutex<Unanswered>,
    changed: &Notify,
    timeout: Duration,
) -> Result<(), Error> {
    while let Some(frame) = frame::read(&mut from, None, timeout).await? {
        let mut unanswered = lock(unanswered);
        unanswered.since = Instant::now();
        let reply = unanswered.replies.remove(&frame.serial).ok_or(Malformed::new("an answer to no call"))?;
        let _ = reply.send(frame.body);
        if unanswered.replies.is_empty() {
            changed.notify_one();
        }
    }
    Ok(())
}

/// `changed` tells of the first call and the last answer, so that a connection has no timer between the two.
async fn watch_for_silence(unanswered: &Mutex<Unanswered>, changed: &Notify, timeout: Duration) -> Result<(), Error> {
    loop {
        let waiting_since = {
            let unanswered = lock(unanswered);
            (!unanswered.replies.is_empty()).then_some(unanswered.since)
        };
        match waiting_since.map(|since| since + timeout) {
            None => changed.notified().await,
            Some(deadline) if deadline > Instant::now() => drop(timeout_at(deadline, changed.notified()).await),
            Some(_) => {
                let silence = format!("no answer for {} s", timeout.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, silence).into());
            }
        }
    }
}
