//! Connections: listening, dialling and TLS.

mod accept;
mod accepted;
mod budget;
mod dial;
pub mod http;
mod pool;
pub mod tls;

pub use accept::{Acceptor, Admission};
pub use accepted::{Accepted, Eviction};
pub(crate) use budget::LARGEST_FRAME;
pub use budget::{MemoryBudget, OverBudget, Reservation, grow, largest_event};
pub use dial::{Dialer, deflate};
pub use pool::{CONNECTION_BYTES, Clients};

use std::{io, net::SocketAddr, sync::Once, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// For connecting, and again for each handshake.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

/// The connections that the kernel holds for a port until they are accepted.
const BACKLOG: u32 = 4096;

pub const AT_THE_CAP: &str = "the connections are at their cap, which follows the limits on memory and on open files";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    pub address: SocketAddr,
    pub cause: io::Error,
}

pub fn bind(address: SocketAddr) -> Result<TcpListener, BindError> {
    bind_with(address, |address| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    })
}

/// `0.0.0.0` takes IPv6 as well where there is any, as pods may have either.
pub fn bind_with<T>(address: SocketAddr, bind: impl Fn(SocketAddr) -> io::Result<T>) -> Result<T, BindError> {
    let both = address.ip().is_unspecified().then(|| bind((std::net::Ipv6Addr::UNSPECIFIED, address.port()).into()));
    both.and_then(Result::ok).map_or_else(|| bind(address), Ok).map_err(|cause| BindError { address, cause })
}

/// The next connection of the hop or the webhook that has a place.
pub async fn accept(listener: &TcpListener) -> (Accepted, SocketAddr) {
    let warned = Once::new();
    let warn = |peer| warned.call_once(|| tracing::warn!("turned away {peer}: {AT_THE_CAP}"));
    Admission::of_peers().accept(listener, warn).await
}

/// Splits `host:port` or `[v6]:port`.
pub fn split_address(address: &str) -> Result<(&str, u16), String> {
    let split = || {
        let (host, port) = address.rsplit_once(':')?;
        let host = match host.strip_prefix('[') {
            Some(inner) => inner.strip_suffix(']').filter(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok())?,
            None => Some(host)
                .filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)))?,
        };
        Some((host, port.parse().ok()?)).filter(|&(host, port)| !host.is_empty() && port > 0)
    };
    split().ok_or_else(|| format!("{address:?} is not an address; write HOST:PORT"))
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Fails with a time-out unless `step` ends within `limit`.
pub async fn with_timeout<T, E: From<io::Error>>(
    limit: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("nothing came for {} s", limit.as_secs()));
    tokio::time::timeout(limit, step).await.map_err(late)?
}
