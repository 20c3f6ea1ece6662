//! A connection that has a place in a pool.

use millrace_common::lock;
use socket2::{SockRef, TcpKeepalive};
use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::pool::{Activity, Place, Silence};

/// A peer that has vanished gives up its place after ten minutes. One that is only cut off for less loses nothing.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(180)).with_interval(Duration::from_secs(30)).with_retries(14);

/// Tells whether a connection was ended to make way for another.
pub struct Eviction(Arc<Activity>);

impl Eviction {
    pub fn has_happened(&self) -> bool {
        lock(&self.0.silence).is_evicted
    }
}

/// A connection that has a place until it is dropped. If it is to make way, a read that would wait fails instead.
pub struct Accepted {
    socket: TcpStream,
    place: Place,
}

impl Accepted {
    pub(super) fn new(socket: TcpStream, place: Place) -> Self {
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
        Self { socket, place }
    }

    pub fn eviction(&self) -> Eviction {
        Eviction(self.place.activity.clone())
    }

    /// The first byte that a read would give.
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        let peek = |context: &mut Context| {
            let polled = self.socket.poll_peek(context, &mut ReadBuf::new(&mut byte));
            self.note_read(context, polled)
        };
        let count = std::future::poll_fn(peek).await?;
        Ok((count > 0).then_some(byte[0]))
    }

    fn note_read<T>(&self, context: &Context, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        let mut silence = lock(&self.place.activity.silence);
        if polled.is_ready() {
            *silence = Silence { since: None, has_spoken: true, is_evicted: false };
        } else if silence.is_evicted {
            let reason = "it was idle, and the connections are at their cap";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, reason)));
        } else {
            silence.since.get_or_insert_with(Instant::now);
            self.place.activity.reader.register(context.waker());
        }
        polled
    }

    fn socket_to_write(&mut self) -> Pin<&mut TcpStream> {
        if let Some(since) = &mut lock(&self.place.activity.silence).since {
            *since = Instant::now();
        }
        Pin::new(&mut self.socket)
    }
}

impl AsyncRead for Accepted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_read(context, into);
        self.note_read(context, polled)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket_to_write().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.socket_to_write().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
