//! Accepting connections as their pool has room.
//!
//! At the cap, a silent connection whose client would send again makes way. If there is none, the new one is closed, or
//! waits if its own client would not send again. Meanwhile the kernel's backlog holds the later ones, with what they send.

use millrace_common::alarm::Alarm;
use socket2::SockRef;
use std::{
    io,
    net::SocketAddr,
    sync::LazyLock,
    time::{Duration, Instant},
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{
    AT_THE_CAP, BACKLOG,
    accepted::Accepted,
    pool::{CONNECTION_BYTES, Clients, Evicted, Place, Pool, Share},
};

/// The memory that is spoken for before listeners' connections get any.
const OTHER_BYTES: u64 = 96 << 20;
/// A burst waits this long in the kernel's backlog before any of it is refused, or a fault is raised.
const WAIT_FOR_PLACE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

static LISTENERS: LazyLock<Pool> = LazyLock::new(|| Pool::within(8, OTHER_BYTES));
static PEERS: LazyLock<Pool> = LazyLock::new(|| Pool::within(2, 0));
static ADMIN: LazyLock<Pool> = LazyLock::new(|| Pool::new(32 * CONNECTION_BYTES, 32));

/// Which connections a port's count among, and whether one of them may be closed for a new one.
#[derive(Clone, Copy)]
pub struct Admission {
    pool: &'static Pool,
    /// The memory that one connection can take.
    bytes: u64,
    clients: Clients,
}

impl Admission {
    pub fn of_listener(bytes: u64, clients: Clients) -> Self {
        Self { pool: &LISTENERS, bytes, clients }
    }

    /// For the hop and the webhook, whose clients lose nothing by connecting again.
    pub(super) fn of_peers() -> Self {
        let clients = Clients::SendAgain { idle_after: Duration::from_secs(5) };
        Self { pool: &PEERS, bytes: CONNECTION_BYTES, clients }
    }

    /// Probes must get through whoever else is connected.
    pub(crate) fn of_admin() -> Self {
        Self { pool: &ADMIN, bytes: CONNECTION_BYTES, clients: Clients::SendAgain { idle_after: LOOK_EVERY } }
    }

    /// The next connection that has a place, for a port with no share of its own.
    pub(crate) async fn accept(
        self,
        listener: &TcpListener,
        on_refusal: impl Fn(SocketAddr),
    ) -> (Accepted, SocketAddr) {
        Acceptor::without_share(self, listener).accept(on_refusal).await
    }
}

pub struct Acceptor<'a> {
    admission: Admission,
    listener: &'a TcpListener,
    port: u16,
    /// It has left the kernel's backlog, and has no place yet.
    waiting: Option<(TcpStream, SocketAddr)>,
    /// What [`Self::accept_queued`] may still take, so that new arrivals cannot keep it going.
    most_queued: u32,
    alarm: Option<Alarm>,
    _share: Option<Share>,
}

impl<'a> Acceptor<'a> {
    /// With a share of the pool. `alarm` is raised while connections wait or are refused.
    pub fn new(admission: Admission, listener: &'a TcpListener, alarm: Alarm) -> Self {
        Self {
            alarm: Some(alarm),
            _share: Some(admission.pool.add_share()),
            ..Self::without_share(admission, listener)
        }
    }

    fn without_share(admission: Admission, listener: &'a TcpListener) -> Self {
        let port = listener.local_addr().map_or(0, |address| address.port());
        Self { admission, listener, port, waiting: None, most_queued: BACKLOG + 1, alarm: None, _share: None }
    }

    /// The next connection that has a place. It waits out errors, such as having no descriptor left. It is safe to cancel.
    pub async fn accept(&mut self, on_refusal: impl Fn(SocketAddr)) -> (Accepted, SocketAddr) {
        let mut deadline = None;
        loop {
            if self.waiting.is_none() {
                let arrival = tokio::select! {
                    biased;
                    arrival = self.listener.accept() => arrival,
                    arrival = async {
                        // Nobody is waiting. After a refusal, the fault lasts until the next would not be refused.
                        if deadline.is_some() {
                            self.until_room().await;
                            deadline = None;
                        }
                        self.alarm.iter().for_each(Alarm::clear);
                        self.listener.accept().await
                    } => arrival,
                };
                self.waiting = or_pause(arrival).await;
            }
            if let Some(accepted) = self.admit(&mut deadline, &on_refusal).await {
                return accepted;
            }
        }
    }

    /// As [`Self::accept`], but only of those that have connected already, whose clients may have written and left.
    pub async fn accept_queued(&mut self, on_refusal: impl Fn(SocketAddr)) -> Option<(Accepted, SocketAddr)> {
        let mut deadline = None;
        loop {
            if self.waiting.is_none() {
                self.most_queued = self.most_queued.checked_sub(1)?;
                self.waiting = match accept_now(self.listener) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                    arrival => or_pause(arrival).await,
                };
            }
            if let Some(accepted) = self.admit(&mut deadline, &on_refusal).await {
                return Some(accepted);
            }
        }
    }

    async fn until_room(&self) {
        let Admission { pool, bytes, .. } = self.admission;
        loop {
            let freed = pool.freed();
            if pool.has_room(self.port, bytes) {
                return;
            }
            freed.await;
        }
    }

    /// Gives the connection that is waiting a place, or refuses it. Those that are refused in a row share a `deadline`.
    async fn admit(
        &mut self,
        deadline: &mut Option<Instant>,
        on_refusal: &impl Fn(SocketAddr),
    ) -> Option<(Accepted, SocketAddr)> {
        self.waiting.as_ref()?;
        let place = self.find_place(*deadline.get_or_insert_with(|| Instant::now() + WAIT_FOR_PLACE)).await;
        let (socket, peer) = self.waiting.take()?;
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        if place.is_none() {
            self.raise("are refused");
            on_refusal(peer);
        }
        Some((Accepted::new(socket, place?), peer))
    }

    async fn find_place(&self, deadline: Instant) -> Option<Place> {
        let Admission { pool, bytes, clients } = self.admission;
        loop {
            let freed = pool.freed();
            if let Some(place) = pool.take_place(self.port, bytes, clients) {
                return Some(place);
            }
            let evicted = pool.evict_for(self.port);
            if Instant::now() < deadline {
                let _ = timeout(LOOK_EVERY, freed).await;
            } else if clients == Clients::LoseEvents {
                self.raise("wait, and what they send is not read");
                match evicted {
                    Evicted::NoneCanBe => freed.await,
                    Evicted::One | Evicted::NoneYet => drop(timeout(WAIT_FOR_PLACE, freed).await),
                }
            } else {
                if evicted == Evicted::One {
                    let _ = timeout(LOOK_EVERY, freed).await;
                }
                return pool.take_place(self.port, bytes, clients);
            }
        }
    }

    fn raise(&self, outcome: &str) {
        if let Some(alarm) = &self.alarm {
            alarm
                .raise(format_args!("new connections {outcome}: {AT_THE_CAP}; close idle ones, or raise those limits"));
        }
    }
}

/// Asks the kernel itself, as the runtime may not yet have heard of the last arrivals.
fn accept_now(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (socket, peer) = SockRef::from(listener).accept()?;
    socket.set_nonblocking(true)?;
    Ok((TcpStream::from_std(socket.into())?, peer.as_socket().ok_or(io::ErrorKind::Unsupported)?))
}

async fn or_pause<T>(arrival: io::Result<T>) -> Option<T> {
    if let Err(error) = &arrival {
        tracing::warn!("cannot accept a connection: {error}");
        sleep(Duration::from_secs(1)).await;
    }
    arrival.ok()
}

#[cfg(test)]
mod tests {
    use super::{super::Eviction, *};
    use futures::FutureExt;
    use millrace_crds::report::Component;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const HTTP: Clients = Clients::SendAgain { idle_after: LOOK_EVERY };

    struct Port {
        acceptor: Acceptor<'static>,
        alarm: Alarm,
    }

    impl Port {
        async fn new(pool: &'static Pool, clients: Clients) -> Self {
            let listener = Box::leak(TcpListener::bind("127.0.0.1:0").await.unwrap().into());
            let alarm = Alarm::new("accept", Component::Pipeline);
            Self { acceptor: Acceptor::new(Admission { pool, bytes: 1, clients }, listener, alarm.clone()), alarm }
        }

        async fn dial(&self) -> TcpStream {
            TcpStream::connect(self.acceptor.listener.local_addr().unwrap()).await.unwrap()
        }

        async fn connect(&mut self, count: usize) -> Vec<(TcpStream, Accepted)> {
            let mut connections = Vec::new();
            for _ in 0..count {
                connections.push((self.dial().await, self.acceptor.accept(|_| panic!("refused")).await.0));
            }
            connections
        }

        async fn connect_idle(&mut self, count: usize) -> Vec<(TcpStream, Eviction)> {
            let read = |(client, mut accepted): (_, Accepted)| {
                let eviction = accepted.eviction();
                tokio::spawn(async move { accepted.read_to_end(&mut Vec::new()).await });
                (client, eviction)
            };
            self.connect(count).await.into_iter().map(read).collect()
        }

        async fn accept_until_fault(&mut self) -> String {
            while self.alarm.cause().is_none() {
                assert!(timeout(2 * WAIT_FOR_PLACE, self.acceptor.accept(drop)).await.is_err());
            }
            self.alarm.cause().unwrap()
        }
    }

    fn pool(connections: u64) -> &'static Pool {
        Box::leak(Pool::new(connections, connections).into())
    }

    #[tokio::test]
    async fn a_client_that_would_not_send_again_waits_with_a_fault_raised_and_displaces_none_of_its_kind() {
        let mut port = Port::new(pool(4), Clients::LoseEvents).await;
        let mut idle = port.connect_idle(4).await;
        port.dial().await.write_u8(7).await.unwrap();
        assert!(port.accept_until_fault().await.contains("wait"));
        assert!(idle.iter().all(|(_, eviction)| !eviction.has_happened()));

        idle.pop();
        let (mut accepted, _) = port.acceptor.accept_queued(drop).await.unwrap();
        assert_eq!(accepted.read_u8().await.unwrap(), 7);
        assert!(port.acceptor.accept(drop).now_or_never().is_none());
        assert_eq!(port.alarm.cause(), None);
    }

    #[tokio::test]
    async fn a_refusal_is_a_fault_until_there_is_room() {
        let mut port = Port::new(pool(4), HTTP).await;
        let busy = port.connect(4).await;
        let mut refused = port.dial().await;
        let alarm = port.alarm.clone();
        let observe = async {
            assert_eq!(refused.read(&mut [0]).await.unwrap(), 0);
            assert!(alarm.cause().unwrap().contains("refused"));
            drop(busy);
            while alarm.cause().is_some() {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            _ = port.acceptor.accept(drop) => panic!("accepted"),
            observed = timeout(Duration::from_secs(60), observe) => observed.unwrap(),
        }
    }

    #[tokio::test]
    async fn idle_connections_make_way_for_another_port_only_beyond_their_share() {
        let pool = pool(16);
        let mut lines = Port::new(pool, Clients::LoseEvents).await;
        let mut http = Port::new(pool, HTTP).await;
        let idle = http.connect_idle(12).await;
        let _loggers = lines.connect_idle(12).await;
        let _waiting = lines.dial().await;
        lines.accept_until_fault().await;
        assert_eq!(idle.iter().filter(|(_, eviction)| eviction.has_happened()).count(), 8);
    }
}
