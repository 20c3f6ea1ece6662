//! What the sources that listen on a port share: binding, TLS, accepting, limits and stopping.

mod context;
pub mod exchange;
pub mod message_reader;
pub mod msgpack;
pub mod record;
mod rejection;

pub use context::{ListenerContext, READ_TIMEOUT, WAIT_FOR_ROOM};
pub use rejection::{Rejection, inflate};

use futures::future::{BoxFuture, OptionFuture};
use millrace_crds::{
    ADMIN_PORT, HOP_PORT,
    validation::{Checked, Platform, require},
};
use millrace_transport::net::{self, BindError, Stream, tls::Tls};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    contract::{Exit, SourceTask, StartError},
    queue_writer::QueueWriter,
};

/// What is spoken on a listener's connections.
pub trait Protocol: Send + Sync + 'static {
    /// Speaks it until the connection ends. Once stopped, it still answers the messages in hand.
    fn serve(&self, connection: Connection<'_>) -> impl Future<Output = Result<(), Rejection>> + Send;

    /// Whether the whole connection is one compressed stream.
    fn is_compressed(&self) -> bool {
        false
    }

    /// Puts the layers under the protocol on a new connection.
    fn open(&self, socket: TcpStream, tls: Option<&Tls>) -> impl Future<Output = io::Result<Stream>> + Send {
        async move {
            match tls {
                Some(tls) => tls.accept(socket).await,
                None => Ok(Box::new(socket) as Stream),
            }
        }
    }

    /// Binds whatever else it needs at the listener's address. The task runs for as long as the listener accepts.
    fn companion(&self, _address: SocketAddr) -> io::Result<Option<BoxFuture<'static, ()>>> {
        Ok(None)
    }
}

pub struct Connection<'a> {
    pub stream: Stream,
    pub peer: SocketAddr,
    pub context: &'a Arc<ListenerContext>,
    pub stop: &'a CancellationToken,
}

pub fn validate(listener: millrace_crds::Listener, platform: Platform) -> Checked {
    require(listener.port > 0, "port", "must be between 1 and 65535")?;
    if platform == Platform::Cluster {
        require(listener.bind.is_none(), "bind", "is for plain hosts; in a cluster, listenOn decides")?;
        require(![HOP_PORT, ADMIN_PORT].contains(&listener.port), "port", "is Millrace's own")?;
        require(listener.port >= 1024, "port", "must be 1024 or more, as Millrace does not run as root")?;
    }
    Ok(())
}

pub fn start(
    config: millrace_crds::Listener,
    protocol: impl Protocol,
    writer: QueueWriter,
) -> Result<SourceTask, StartError> {
    let tls = config.tls.map(|tls| Tls::new(None, Some((tls.cert.clone(), tls.key.clone()))));
    tls.as_ref().map(Tls::acceptor).transpose()?;
    let address = SocketAddr::new(config.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), config.port);
    let socket = net::bind(address)?;
    let companion = socket.local_addr().and_then(|bound| protocol.companion(bound));
    let companion = companion.map_err(|cause| BindError { address, cause })?;
    tracing::info!("source {}: listening on {address}", writer.source());
    let context = Arc::new(ListenerContext::new(writer));
    Ok(SourceTask::spawn(|stop| Arc::new(Listener { protocol, context, tls, stop }).run(socket, companion)))
}

struct Listener<P> {
    protocol: P,
    context: Arc<ListenerContext>,
    tls: Option<Tls>,
    stop: CancellationToken,
}

impl<P: Protocol> Listener<P> {
    async fn run(self: Arc<Self>, socket: TcpListener, companion: Option<BoxFuture<'static, ()>>) -> Exit {
        let connections = TaskTracker::new();
        let abort = CancellationToken::new();
        let _abort_on_drop = abort.drop_guard_ref();
        let accept = async {
            loop {
                let (stream, peer) = net::accept(&socket).await;
                let listener = self.clone();
                connections.spawn(abort.clone().run_until_cancelled_owned(async move {
                    let _open = listener.context.count_connection();
                    if let Err(rejection) = listener.serve(stream, peer).await {
                        listener.context.note_rejection(peer, &rejection);
                    }
                }));
            }
        };
        self.stop.run_until_cancelled(futures::future::join(accept, OptionFuture::from(companion))).await;
        drop(socket);
        connections.close();
        connections.wait().await;
        Exit::Success
    }

    async fn serve(&self, socket: TcpStream, peer: SocketAddr) -> Result<(), Rejection> {
        // Health checks and Fluentd's heartbeats connect and leave, which is no failed handshake.
        if (self.tls.is_some() || self.protocol.is_compressed())
            && self.stop.run_until_cancelled(socket.peek(&mut [0])).await.transpose()? != Some(1)
        {
            return Ok(());
        }
        let stream = self.protocol.open(socket, self.tls.as_ref()).await?;
        self.protocol.serve(Connection { stream, peer, context: &self.context, stop: &self.stop }).await
    }
}
