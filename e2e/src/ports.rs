//! Ports on loopback.

use std::{
    collections::HashSet,
    net::TcpStream,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use crate::{eventually, setting};

/// Below the range that the kernel gives to clients, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    // Suites that run side by side have a range each.
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| {
        AtomicU16::new(10_000 + 6000 * setting("MILLRACE_E2E_LANE", 0) as u16 + fastrand::u16(..4000))
    });
    let taken = ports_in_use();
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if !taken.contains(&port) {
            return port;
        }
    }
}

/// A trial bind would not do: a child that another thread is starting inherits the socket, and holds it until `exec`.
fn ports_in_use() -> HashSet<u16> {
    let local_port = |line: &str| {
        let (_, port) = line.split_whitespace().nth(1)?.split_once(':')?;
        u16::from_str_radix(port, 16).ok()
    };
    let mut ports = HashSet::new();
    for protocol in ["tcp", "tcp6", "udp", "udp6"] {
        // A kernel without IPv6 has no table for it.
        let table = std::fs::read_to_string(format!("/proc/net/{protocol}")).unwrap_or_default();
        ports.extend(table.lines().filter_map(local_port));
    }
    ports
}

/// Waits for a server to listen.
#[track_caller]
pub fn connect(port: u16) -> TcpStream {
    let attempt = || TcpStream::connect(("127.0.0.1", port)).map_err(|error| format!("port {port}: {error}"));
    let stream = eventually(120, attempt);
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}
