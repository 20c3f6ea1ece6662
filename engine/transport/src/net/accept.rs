//! Accepting connections, up to a number that leaves memory and descriptors for everything else.
//!
//! At the cap, a silent connection of any port in the pool makes way. If none has been silent for long, the new one is
//! closed, or waits if its client would not send again.

use futures::task::AtomicWaker;
use millrace_common::{disk, lock, memory};
use std::{
    collections::HashMap,
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, LazyLock, Mutex},
    task::{Context, Poll},
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

/// About the most that a connection takes outside any budget: the buffers of TLS and HTTP, and a small message.
const CONNECTION_BYTES: u64 = 128 << 10;
/// The memory that is spoken for before listeners' connections get any.
const OTHER_BYTES: u64 = 96 << 20;
/// Each port may have this many, whatever the others of its pool have.
const OWN_CONNECTIONS: usize = 4;
const TIME_TO_SPEAK: Duration = Duration::from_millis(500);
/// A burst waits this long in the kernel's backlog before any of it is refused.
const WAIT_FOR_PLACE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

static LISTENERS: LazyLock<Pool> = LazyLock::new(|| Pool::within(8, OTHER_BYTES));
static PEERS: LazyLock<Pool> = LazyLock::new(|| Pool::within(2, 0));
static ADMIN: LazyLock<Pool> = LazyLock::new(|| Pool::new(32));

/// Which connections a port's count among, and when one of them may be closed for a new one.
#[derive(Clone, Copy)]
pub struct Admission {
    pool: &'static Pool,
    /// One connection counts as this many.
    weight: usize,
    idle_after: Duration,
    clients: Clients,
}

/// What a port's clients do when their connection is closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clients {
    SendAgain,
    /// Their write has succeeded, and they may await no answer.
    LoseEvents,
}

struct Pool {
    capacity: usize,
    open: Mutex<Open>,
    closed: Notify,
}

#[derive(Default)]
struct Open {
    connections: HashMap<u64, Arc<Activity>>,
    next_id: u64,
    weight: usize,
}

struct Activity {
    port: u16,
    admission: Admission,
    /// It may be a logger that connects at start-up and logs much later. At most half of a pool is given that credit.
    may_speak_late: bool,
    silence: Mutex<Silence>,
    reader: AtomicWaker,
}

#[derive(Default)]
struct Silence {
    /// Set while we wait for the peer. One that waits for us is not idle.
    since: Option<Instant>,
    has_spoken: bool,
    is_evicted: bool,
}

impl Pool {
    fn new(capacity: usize) -> Self {
        Self { capacity, open: Mutex::default(), closed: Notify::new() }
    }

    /// One descriptor in `parts`, and the memory beyond `other_bytes`.
    fn within(parts: u64, other_bytes: u64) -> Self {
        let by_memory = memory::limit().map_or(u64::MAX, |limit| limit.saturating_sub(other_bytes) / CONNECTION_BYTES);
        Self::new(by_memory.clamp(64, 1 << 16).min(disk::raise_descriptor_limit() / parts) as usize)
    }

    /// Tells a connection to end: first one that never spoke, and last one whose client would lose by it.
    fn evict(&self) -> bool {
        let open = lock(&self.open);
        let now = Instant::now();
        let candidates = open.connections.values().filter_map(|activity| {
            let Admission { idle_after, clients, .. } = activity.admission;
            let silence = lock(&activity.silence);
            let is_in_use = silence.has_spoken || activity.may_speak_late;
            let allowed = if is_in_use { idle_after } else { idle_after.min(TIME_TO_SPEAK) };
            let due = silence.since.filter(|_| !silence.is_evicted)? + allowed;
            // One that never spoke is soon due, which is worth waiting for.
            (due <= now || !is_in_use).then_some(((is_in_use, due > now, clients, due), activity))
        });
        let Some(((_, false, ..), idlest)) = candidates.min_by_key(|&(rank, _)| rank) else { return false };
        lock(&idlest.silence).is_evicted = true;
        idlest.reader.wake();
        true
    }
}

impl Admission {
    pub fn of_listener(weight: usize, idle_after: Duration, clients: Clients) -> Self {
        Self { pool: &LISTENERS, weight, idle_after, clients }
    }

    /// For the hop and the webhook, whose clients lose nothing by connecting again.
    pub(super) fn of_peers() -> Self {
        Self { pool: &PEERS, weight: 1, idle_after: Duration::from_secs(5), clients: Clients::SendAgain }
    }

    /// Probes must get through whoever else is connected.
    pub(crate) fn of_admin() -> Self {
        Self { pool: &ADMIN, weight: 1, idle_after: LOOK_EVERY, clients: Clients::SendAgain }
    }

    /// The next connection that has a place. It waits out errors, such as having no descriptor left.
    pub async fn accept(self, listener: &TcpListener, on_refusal: impl Fn(SocketAddr)) -> (Accepted, SocketAddr) {
        let port = listener.local_addr().map_or(0, |address| address.port());
        let mut refuse_from = None;
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok((socket, peer)) => (socket, SocketAddr::new(peer.ip().to_canonical(), peer.port())),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let deadline = *refuse_from.get_or_insert_with(|| Instant::now() + WAIT_FOR_PLACE);
            let Some((id, activity)) = self.find_place(port, deadline).await else {
                on_refusal(peer);
                continue;
            };
            let _ = socket.set_nodelay(true);
            return (Accepted { socket, activity, id }, peer);
        }
    }

    async fn find_place(self, port: u16, deadline: Instant) -> Option<(u64, Arc<Activity>)> {
        loop {
            let closed = self.pool.closed.notified();
            if let Some(place) = self.take_place(port) {
                return Some(place);
            }
            // Meanwhile the kernel's backlog holds the later ones, with what they have sent.
            let is_late = self.clients == Clients::SendAgain && Instant::now() >= deadline;
            if self.pool.evict() || !is_late {
                let _ = tokio::time::timeout(LOOK_EVERY, closed).await;
            }
            if is_late {
                return self.take_place(port);
            }
        }
    }

    fn take_place(self, port: u16) -> Option<(u64, Arc<Activity>)> {
        let open = &mut *lock(&self.pool.open);
        let mut own = open.connections.values().filter(|activity| activity.port == port);
        if open.weight + self.weight > self.pool.capacity && own.nth(OWN_CONNECTIONS - 1).is_some() {
            return None;
        }
        let activity = Arc::new(Activity {
            port,
            admission: self,
            may_speak_late: self.clients == Clients::LoseEvents && open.weight < self.pool.capacity / 2,
            silence: Mutex::default(),
            reader: AtomicWaker::new(),
        });
        open.next_id += 1;
        open.weight += self.weight;
        open.connections.insert(open.next_id, activity.clone());
        Some((open.next_id, activity))
    }
}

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
    activity: Arc<Activity>,
    id: u64,
}

impl Accepted {
    pub fn eviction(&self) -> Eviction {
        Eviction(self.activity.clone())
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
        let mut silence = lock(&self.activity.silence);
        if polled.is_ready() {
            *silence = Silence { since: None, has_spoken: true, is_evicted: false };
        } else if silence.is_evicted {
            let reason = "it was idle, and the connections are at their cap";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, reason)));
        } else {
            silence.since.get_or_insert_with(Instant::now);
            self.activity.reader.register(context.waker());
        }
        polled
    }

    fn socket_to_write(&mut self) -> Pin<&mut TcpStream> {
        if let Some(since) = &mut lock(&self.activity.silence).since {
            *since = Instant::now();
        }
        Pin::new(&mut self.socket)
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        let Admission { pool, weight, .. } = self.activity.admission;
        let mut open = lock(&pool.open);
        open.connections.remove(&self.id);
        open.weight -= weight;
        pool.closed.notify_waiters();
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

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    struct Port(Admission, TcpListener);

    impl Port {
        async fn new(pool: &'static Pool, idle_after: Duration, clients: Clients) -> Self {
            Self(Admission { pool, weight: 1, idle_after, clients }, TcpListener::bind("127.0.0.1:0").await.unwrap())
        }

        async fn connect(&self) -> (TcpStream, Accepted) {
            let client = TcpStream::connect(self.1.local_addr().unwrap()).await.unwrap();
            (client, self.0.accept(&self.1, |_| panic!("refused")).await.0)
        }

        async fn connect_idle(&self) -> (TcpStream, Eviction) {
            let (client, mut accepted) = self.connect().await;
            let eviction = accepted.eviction();
            tokio::spawn(async move { accepted.read_to_end(&mut Vec::new()).await });
            (client, eviction)
        }
    }

    const HOUR: Duration = Duration::from_secs(3600);

    fn pool(capacity: usize) -> &'static Pool {
        Box::leak(Pool::new(capacity).into())
    }

    #[tokio::test]
    async fn a_client_that_would_not_send_again_waits_for_as_long_as_the_others_are_busy() {
        let port = Port::new(pool(4), HOUR, Clients::LoseEvents).await;
        let busy = futures::future::join_all((0..4).map(|_| port.connect())).await;
        let finish = async {
            tokio::time::sleep(WAIT_FOR_PLACE + 4 * LOOK_EVERY).await;
            drop(busy);
        };
        let ((mut client, mut accepted), ()) = tokio::join!(port.connect(), finish);
        client.write_u8(7).await.unwrap();
        assert_eq!(accepted.read_u8().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn idle_connections_of_any_port_make_way_and_an_early_logger_stays() {
        let pool = pool(8);
        let lines = Port::new(pool, HOUR, Clients::LoseEvents).await;
        let http = Port::new(pool, LOOK_EVERY, Clients::SendAgain).await;
        let (_logger, logger) = lines.connect_idle().await;
        let idle = futures::future::join_all((0..7).map(|_| http.connect_idle())).await;
        let mut flood = Vec::new();
        for _ in 0..20 {
            flood.push(lines.connect_idle().await);
        }
        assert!(idle.iter().all(|(_, eviction)| eviction.has_happened()));
        assert!(!logger.has_happened());
    }
}
