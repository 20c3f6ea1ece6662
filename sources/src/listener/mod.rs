//! What the sources that listen on a port share: binding, TLS, accepting, limits and stopping.

mod context;
pub mod datagrams;
pub mod decoding;
pub mod exchange;
pub mod message_reader;
pub mod msgpack;
pub mod pieces;
pub mod record;
mod rejection;
pub mod requests;
pub mod syslog_framing;

pub use context::{ListenerContext, READ_TIMEOUT, WAIT_FOR_ROOM};
pub use rejection::Rejection;

use futures::future::{BoxFuture, OptionFuture};
use millrace_crds::{
    ADMIN_PORT, HOP_PORT, Listens,
    validation::{Checked, Platform, require},
};
use millrace_transport::net::{
    self, Accepted, Acceptor, Admission, BindError, CONNECTION_BYTES, Clients, Stream, tls::Tls,
};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    contract::{Exit, SourceConfig, SourceTask, StartError, TaskSource},
    queue_writer::QueueWriter,
};

/// zlib's state for both directions takes about as much memory as this many connections.
const COMPRESSED_WEIGHT: u64 = 4;
/// A connection is read for this long after a stop, and for as long again whenever it sends more.
const LAST_CALL: Duration = Duration::from_millis(200);

/// What is spoken on a listener's connections. Implemented by the kind's type in `crds`, which makes that a source.
pub trait Protocol: Listens + Clone + Send + Sync + 'static {
    /// What the connections of one listener share.
    type State: Default + Send + Sync;

    const CLIENTS: Clients = Clients::SendAgain { idle_after: READ_TIMEOUT };

    /// The memory that a connection without TLS can take outside the listeners' budget.
    const PLAIN_BYTES: u64 = CONNECTION_BYTES;

    /// Checks the settings that other listeners lack.
    fn validate_own(&self) -> Checked {
        Ok(())
    }

    /// Speaks it until the connection ends. Once stopped, it still answers the messages in hand.
    fn serve(&self, connection: Connection<'_, Self>) -> impl Future<Output = Result<(), Rejection>> + Send;

    /// Whether the whole connection is one compressed stream.
    fn is_compressed(&self) -> bool {
        false
    }

    /// Puts the layers under the protocol on a new connection.
    fn open(&self, socket: Accepted, tls: Option<&Tls>) -> impl Future<Output = io::Result<Stream>> + Send {
        async move {
            match tls {
                Some(tls) => tls.accept(socket).await,
                None => Ok(Box::new(socket) as Stream),
            }
        }
    }

    /// If it takes datagrams in place of connections, how each is read.
    fn datagrams(&self) -> Option<datagrams::Read> {
        None
    }

    /// Binds whatever else it needs at the listener's address. The task runs for as long as the listener accepts.
    fn companion(&self, _address: SocketAddr) -> io::Result<Option<BoxFuture<'static, ()>>> {
        Ok(None)
    }
}

pub struct Connection<'a, P: Protocol> {
    pub stream: Stream,
    pub peer: SocketAddr,
    pub context: &'a Arc<ListenerContext>,
    pub state: &'a P::State,
    pub stop: &'a CancellationToken,
}

impl<P: Protocol> SourceConfig for P {
    fn validate(&self, platform: Platform) -> Checked {
        self.validate_own()?;
        let listener = self.listener();
        require(listener.port > 0, "port", "must be between 1 and 65535")?;
        if platform == Platform::Cluster {
            require(listener.bind.is_none(), "bind", "is for plain hosts; in a cluster, listenOn decides")?;
            require(![HOP_PORT, ADMIN_PORT].contains(&listener.port), "port", "is Millrace's own")?;
            require(listener.port >= 1024, "port", "must be 1024 or more, as Millrace does not run as root")?;
        }
        Ok(())
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl<P: Protocol> TaskSource for P {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        let config = self.listener();
        let tls = config.tls.map(|tls| Tls::new(None, Some((tls.cert.clone(), tls.key.clone()))));
        tls.as_ref().map(Tls::acceptor).transpose()?;
        let address = SocketAddr::new(config.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), config.port);
        if let Some(read) = self.datagrams() {
            return datagrams::start(address, writer, read);
        }
        let socket = net::bind(address)?;
        let companion = socket.local_addr().and_then(|bound| self.companion(bound));
        let companion = companion.map_err(|cause| BindError { address, cause })?;
        tracing::info!("source {}: listening on {address}", writer.source());
        let context = Arc::new(ListenerContext::new(writer));
        let stop = CancellationToken::new();
        let listener = Arc::new(Listener { protocol: self.clone(), state: P::State::default(), context, tls, stop });
        Ok(SourceTask::spawn(|stop| listener.run(socket, companion, stop)))
    }
}

struct Listener<P: Protocol> {
    protocol: P,
    state: P::State,
    context: Arc<ListenerContext>,
    tls: Option<Tls>,
    /// Tells the connections to finish.
    stop: CancellationToken,
}

impl<P: Protocol> Listener<P> {
    async fn run(
        self: Arc<Self>,
        socket: TcpListener,
        companion: Option<BoxFuture<'static, ()>>,
        stop: CancellationToken,
    ) -> Exit {
        let connections = TaskTracker::new();
        let abort = CancellationToken::new();
        let _abort_on_drop = abort.drop_guard_ref();
        let spawn = |(stream, peer)| {
            connections.spawn(abort.clone().run_until_cancelled_owned(self.clone().serve_and_count(stream, peer)));
        };
        let note_refusal = |peer| self.context.note_rejection(peer, &Rejection::TooManyConnections);
        let writer = &self.context.writer;
        let alarm = writer.alarm();
        let mut acceptor = Acceptor::new(Admission::of_listener(self.connection_bytes(), P::CLIENTS), &socket, alarm);
        let accept = async {
            loop {
                spawn(acceptor.accept(note_refusal).await);
            }
        };
        stop.run_until_cancelled(futures::future::join(accept, OptionFuture::from(companion))).await;

        // These read on until their clients are quiet, and their places are needed for those that wait.
        if P::CLIENTS == Clients::LoseEvents {
            self.stop.cancel();
        }
        let mut last_call = Duration::ZERO;
        while let Some(connection) = acceptor.accept_queued(note_refusal).await {
            spawn(connection);
            last_call = LAST_CALL;
        }
        drop(acceptor);
        drop(socket);
        connections.close();
        let _ = tokio::time::timeout(last_call, connections.wait()).await;
        self.stop.cancel();
        connections.wait().await;
        Exit::Success
    }

    fn connection_bytes(&self) -> u64 {
        match &self.tls {
            _ if self.protocol.is_compressed() => COMPRESSED_WEIGHT * CONNECTION_BYTES,
            Some(_) => CONNECTION_BYTES,
            None => P::PLAIN_BYTES,
        }
    }

    async fn serve_and_count(self: Arc<Self>, socket: Accepted, peer: SocketAddr) {
        let _open = self.context.count_connection();
        let eviction = socket.eviction();
        let ended = self.serve(socket, peer).await;
        if let Err(rejection) = if eviction.has_happened() { Err(Rejection::Evicted) } else { ended } {
            self.context.note_rejection(peer, &rejection);
        }
    }

    async fn serve(&self, socket: Accepted, peer: SocketAddr) -> Result<(), Rejection> {
        // Health checks and Fluentd's heartbeats connect and leave, which is no failed handshake.
        if (self.tls.is_some() || self.protocol.is_compressed())
            && self.stop.run_until_cancelled(socket.peek()).await.transpose()?.flatten().is_none()
        {
            return Ok(());
        }
        let stream = self.protocol.open(socket, self.tls.as_ref()).await?;
        self.protocol
            .serve(Connection { stream, peer, context: &self.context, state: &self.state, stop: &self.stop })
            .await
    }
}
