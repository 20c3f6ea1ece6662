use async_compression::tokio::{bufread::ZlibDecoder, write::ZlibEncoder};
use std::{io, net::SocketAddr, sync::Arc};
use tokio::{io::BufReader, net::TcpStream};

use super::{Duplex, HANDSHAKE_TIME, Stream, split_address, tls::Tls, with_timeout};

/// How a client reaches its servers.
#[derive(Clone)]
pub enum Dialer {
    Tcp {
        tls: Option<Tls>,
        deflate: bool,
    },
    /// Each call gives a new connection to a server in this process.
    InProcess(Arc<dyn Fn() -> Stream + Send + Sync>),
}

impl Dialer {
    pub(crate) async fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        match self {
            Self::Tcp { .. } => Ok(with_timeout(HANDSHAKE_TIME, tokio::net::lookup_host(address)).await?.collect()),
            Self::InProcess(_) => Ok(vec![SocketAddr::from(([127, 0, 0, 1], 0))]),
        }
    }

    /// `name` is the `host:port` that `address` was resolved from.
    pub(crate) async fn dial(&self, name: &str, address: SocketAddr) -> io::Result<Stream> {
        let (tls, is_deflated) = match self {
            Self::Tcp { tls, deflate } => (tls, *deflate),
            Self::InProcess(connect) => return Ok(connect()),
        };
        let socket = with_timeout(HANDSHAKE_TIME, TcpStream::connect(address)).await?;
        // Dialling a closed local port can, once in a while, connect a socket to itself.
        if socket.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        socket.set_nodelay(true)?;
        // Flume 1.11 runs TLS inside the compression.
        let stream: Stream = if is_deflated { deflate(socket) } else { Box::new(socket) };
        match tls {
            Some(tls) => tls.connect(split_address(name).map_err(io::Error::other)?.0, stream).await,
            None => Ok(stream),
        }
    }
}

/// Flume's `deflate`: one zlib stream in each direction, for the life of the connection.
pub fn deflate(stream: impl Duplex + 'static) -> Stream {
    let (from, to) = tokio::io::split(stream);
    Box::new(tokio::io::join(ZlibDecoder::new(BufReader::new(from)), ZlibEncoder::new(to)))
}
