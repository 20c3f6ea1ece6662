//! The sources that listen on a port. Either tier runs them: a sidecar into its spool, an aggregator into its queue.

mod exchange;
pub mod file;
mod flume;
mod forward;
mod http;
mod in_doubt;
mod message_reader;
mod msgpack;
mod netcat;
mod queue_writer;
mod record;
mod session;
mod tasks;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use flume::FlumeService;
pub use queue_writer::QueueWriter;
pub use session::Session;
pub use tasks::{SourceTask, SourceTasks};

use millrace_common::credential::CredentialError;
use millrace_crds::{AvroCompression, Source, SourceKind};
use millrace_event::{avro::Malformed, limits};
use millrace_transport::{
    net::{self, BindError, OverBudget, Stream, tls},
    rpc,
};
use std::{
    io::{self, Read},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long a client may pause in the middle of a message.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("a container of this pod declares port {0}, so the sidecar leaves it alone; choose another")]
    ApplicationsPort(u16),
}

/// Why a client's message was not taken.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("{0} is over the limit")]
    TooLarge(&'static str),
    #[error("values are nested more than {} deep", limits::NESTING)]
    TooDeep,
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error(transparent)]
    Busy(#[from] OverBudget),
    #[error(transparent)]
    Unavailable(#[from] millrace_queue::AppendError),
    #[error(
        "the events are stored but not yet delivered; send them again, with the same Idempotency-Key if they had one"
    )]
    Undelivered,
    #[error(transparent)]
    Connection(#[from] io::Error),
}

impl Rejection {
    const MESSAGE_TOO_LARGE: Self = Self::TooLarge("the size of a message (32 MiB)");

    fn malformed(what: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        Malformed::new(what).into()
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::TooLarge(_) => "too_large",
            Self::TooDeep => "too_deep",
            Self::Unauthorized(_) => "unauthorized",
            Self::Busy(_) => "busy",
            Self::Unavailable(_) => "queue_full",
            Self::Undelivered => "undelivered",
            Self::Connection(error) if error.kind() == io::ErrorKind::TimedOut => "timeout",
            Self::Connection(_) => "connection",
        }
    }
}

impl From<rpc::Error> for Rejection {
    fn from(error: rpc::Error) -> Self {
        match error {
            rpc::Error::Io(error) => error.into(),
            rpc::Error::Malformed(error) => error.into(),
            rpc::Error::TooLarge => {
                Self::TooLarge("the size of a frame (32 MiB; or compression or TLS is set on one side only)")
            }
            rpc::Error::Busy(error) => error.into(),
            rpc::Error::Closed | rpc::Error::Refused(_) => io::Error::from(io::ErrorKind::UnexpectedEof).into(),
        }
    }
}

/// Decompresses into `out`, up to the size of a message.
fn inflate(decoder: impl Read, out: &mut Vec<u8>) -> Result<(), Rejection> {
    out.clear();
    match decoder.take(limits::MESSAGE_BYTES as u64 + 1).read_to_end(out) {
        Ok(length) if length > limits::MESSAGE_BYTES => {
            Err(Rejection::TooLarge("the decompressed size of a message (32 MiB)"))
        }
        Ok(_) => Ok(()),
        Err(error) => Err(Rejection::malformed(format!("does not decompress: {error}"))),
    }
}

struct Listener {
    source: Source,
    queue_writer: Arc<QueueWriter>,
    tls: Option<tls::Tls>,
    stop: CancellationToken,
}

/// Binds a listening source's port. Once stopped, it still answers the messages in hand.
pub fn start(source: &Source, queue_writer: QueueWriter) -> Result<SourceTask, StartError> {
    let spec = source.listener().expect("only listening sources are started");
    for (_, credential) in source.clone().credentials_mut() {
        millrace_common::credential::read(credential)?;
    }
    let tls = spec.tls.map(|tls| tls::Tls::new(None, Some((tls.cert.clone(), tls.key.clone()))));
    tls.as_ref().map(tls::Tls::acceptor).transpose()?;
    let address = SocketAddr::new(spec.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), spec.port);
    let socket = net::bind(address)?;
    let heartbeats = source.forward.as_ref().map(|_| {
        let socket = std::net::UdpSocket::bind(socket.local_addr()?)?;
        socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket))
    });
    let heartbeats = heartbeats.transpose().map_err(|cause| BindError { address, cause })?;
    tracing::info!("source {}: listening on {address}", source.name);
    Ok(SourceTask::spawn(|stop| {
        Arc::new(Listener { source: source.clone(), queue_writer: queue_writer.into(), tls, stop })
            .run(socket, heartbeats)
    }))
}

impl Listener {
    async fn run(self: Arc<Self>, socket: TcpListener, heartbeats: Option<UdpSocket>) -> bool {
        let connections = TaskTracker::new();
        let abandon = CancellationToken::new();
        let _abandon_on_drop = abandon.drop_guard_ref();
        let accept = async {
            loop {
                let (stream, peer) = net::accept(&socket).await;
                let this = self.clone();
                connections.spawn(abandon.clone().run_until_cancelled_owned(async move {
                    let _open = this.queue_writer.count_connection();
                    this.serve(stream, peer)
                        .await
                        .unwrap_or_else(|rejection| this.queue_writer.note_rejection(peer, &rejection));
                }));
            }
        };
        self.stop.run_until_cancelled(futures::future::join(accept, forward::answer_heartbeats(heartbeats))).await;
        drop(socket);
        connections.close();
        connections.wait().await;
        true
    }

    async fn serve(&self, socket: TcpStream, peer: SocketAddr) -> Result<(), Rejection> {
        let is_deflated = self.source.avro.as_ref().is_some_and(|avro| avro.compression == AvroCompression::Deflate);
        let mut first = [0];
        // Health checks and Fluentd's heartbeats connect and leave.
        if (is_deflated || self.tls.is_some())
            && self.stop.run_until_cancelled(socket.peek(&mut first)).await.transpose()? != Some(1)
        {
            return Ok(());
        }
        const TLS_HANDSHAKE: u8 = 0x16;
        let stream: Stream = match (&self.tls, is_deflated) {
            (None, false) => Box::new(socket),
            (None, true) => net::deflate(socket),
            (Some(tls), false) => tls.accept(socket).await?,
            // Flume 1.9 compresses inside TLS, and 1.11 the other way round.
            (Some(tls), true) if first == [TLS_HANDSHAKE] => net::deflate(tls.accept(socket).await?),
            (Some(tls), true) => tls.accept(net::deflate(socket)).await?,
        };
        serve_stream(&self.source, stream, peer, &self.queue_writer, &self.stop).await
    }
}

/// Speaks a source's protocol until the connection ends.
pub(crate) async fn serve_stream(
    source: &Source,
    stream: Stream,
    peer: SocketAddr,
    queue_writer: &Arc<QueueWriter>,
    stop: &CancellationToken,
) -> Result<(), Rejection> {
    match source.kind() {
        Some(SourceKind::Forward(spec)) => forward::serve(stream, peer, spec, queue_writer, stop).await,
        Some(SourceKind::Netcat(spec)) => netcat::serve(stream, peer, spec, queue_writer, stop).await,
        Some(SourceKind::Http(_)) => http::serve(stream, peer, queue_writer, stop).await,
        _ => flume::serve(stream, peer, queue_writer, stop).await,
    }
}

#[cfg(test)]
mod tests;
