//! The port that sidecars connect to.

use millrace_common::error_chain;
use millrace_transport::{
    hop::HopServer,
    net::{self, Dialer, Stream, tls::Tls},
    rpc,
};
use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{net::TcpListener, runtime::Handle};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::metrics;

#[derive(Clone)]
pub struct HopListener {
    pipeline: Arc<str>,
    pub server: HopServer,
    connections: TaskTracker,
    /// Ends the connections.
    close: CancellationToken,
    last_warning: Arc<std::sync::Mutex<Option<Instant>>>,
}

impl HopListener {
    pub fn new(pipeline: &str, server: HopServer) -> Self {
        Self {
            pipeline: pipeline.into(),
            server,
            connections: TaskTracker::new(),
            close: CancellationToken::new(),
            last_warning: Arc::default(),
        }
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Returns once the calls in hand are answered, or after a second.
    pub async fn close(&self) {
        self.close.cancel();
        self.connections.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connections.wait()).await;
    }

    pub async fn listen(self, listener: TcpListener, tls: Option<Tls>) {
        loop {
            let (socket, peer) = net::accept(&listener).await;
            let this = self.clone();
            let tls = tls.clone();
            self.connections.spawn(async move {
                let Some(tls) = tls else { return this.serve(Box::new(socket), peer).await };
                match tls.accept(socket).await {
                    Ok(stream) => this.serve(stream, peer).await,
                    // A probe connects and leaves.
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
                    Err(error) => this.turn_away(peer, "tls", &error),
                }
            });
        }
    }

    /// For a sidecar in this process.
    pub fn dialer(self) -> Dialer {
        let runtime = Handle::current();
        Dialer::InProcess(Arc::new(move || {
            let (theirs, ours) = tokio::io::duplex(256 << 10);
            let this = self.clone();
            let serve = async move { this.serve(Box::new(ours), ([127, 0, 0, 1], 0).into()).await };
            self.connections.spawn_on(serve, &runtime);
            Box::new(theirs)
        }))
    }

    async fn serve(&self, stream: Stream, peer: SocketAddr) {
        let connected = metrics::SIDECARS.with_label_values(&[&self.pipeline]);
        connected.inc();
        match self.server.serve(stream, peer, &self.close).await {
            Err(error @ (rpc::Error::Malformed(_) | rpc::Error::TooLarge)) => self.turn_away(peer, "malformed", &error),
            Err(error) => tracing::debug!("lost the connection from {peer}: {}", error_chain(&error)),
            Ok(()) => {}
        }
        connected.dec();
    }

    fn turn_away(&self, peer: SocketAddr, reason: &str, error: &dyn std::error::Error) {
        metrics::TURNED_AWAY.with_label_values(&[&self.pipeline, reason]).inc();
        let mut last = millrace_common::lock(&self.last_warning);
        if last.is_none_or(|at| at.elapsed() > Duration::from_secs(5)) {
            tracing::warn!("turned away {peer}: {}", error_chain(error));
            *last = Some(Instant::now());
        }
    }
}
