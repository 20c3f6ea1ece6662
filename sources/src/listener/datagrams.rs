//! A listener on UDP. Its senders hear nothing, so all that it can do about a loss is to count it.

use millrace_common::expiring_fault::ExpiringFault;
use millrace_transport::net;
use socket2::{Domain, Socket, Type};
use std::{
    fs, io,
    net::{IpAddr, SocketAddr},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    time::{Duration, Instant},
};
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;

use super::{ListenerContext, Rejection};
use crate::{
    batcher::{Batcher, Origin},
    contract::{Exit, SourceTask, StartError},
    queue_writer::QueueWriter,
};

const LARGEST_DATAGRAM: usize = 64 << 10;
/// The kernel gives at most `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 8 << 20;
/// What is read on while earlier datagrams are being stored.
const ROUND_BYTES: usize = 1 << 20;
/// Meanwhile the kernel drops what it has no room for.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(365 * 86_400);
const COUNT_DROPS_EVERY: Duration = Duration::from_secs(1);

pub type Read = fn(&[u8], &mut Batcher) -> Result<(), Rejection>;

pub(super) fn start(address: SocketAddr, writer: QueueWriter, read: Read) -> Result<SourceTask, StartError> {
    let socket = net::bind_with(address, bind)?;
    tracing::info!("source {}: listening on {address}, for UDP", writer.source());
    let alarm = writer.alarm();
    let receiver = Receiver {
        batcher: writer.batcher(""),
        is_in_pod: writer.has_host(),
        buffer: vec![0; LARGEST_DATAGRAM],
        unstored: 0,
        sender: None,
        fault: ExpiringFault::of_loss(alarm),
        dropped: 0,
        socket,
        read,
    };
    Ok(SourceTask::spawn(|stop| run(receiver, ListenerContext::new(writer), stop)))
}

fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.bind(&address.into())?;
    UdpSocket::from_std(socket.into())
}

struct Receiver {
    socket: UdpSocket,
    read: Read,
    batcher: Batcher,
    /// Then the host stays the pod.
    is_in_pod: bool,
    buffer: Vec<u8>,
    unstored: usize,
    sender: Option<IpAddr>,
    fault: ExpiringFault,
    /// By the kernel, when that was last counted.
    dropped: u64,
}

impl Receiver {
    /// Adds the datagrams that are there, as far as the round has room.
    fn drain(&mut self, context: &ListenerContext) {
        while self.unstored < ROUND_BYTES
            && let Ok((length, peer)) = self.socket.try_recv_from(&mut self.buffer)
        {
            self.unstored += length + 1;
            if !self.is_in_pod && self.sender.replace(peer.ip()) != Some(peer.ip()) {
                let host = peer.ip().to_canonical().to_string();
                self.batcher.set_origin(Origin { host: Some(host.as_bytes()), ..Origin::default() });
            }
            if let Err(rejection) = (self.read)(&self.buffer[..length], &mut self.batcher) {
                context.note_rejection(peer, &rejection);
            }
        }
    }

    /// Stores what it has, and reads on meanwhile.
    async fn store(&mut self, context: &ListenerContext) {
        self.unstored = 0;
        let mut store = std::pin::pin!(context.store(self.batcher.take(), WAIT_FOR_ROOM));
        let stored = loop {
            tokio::select! {
                biased;
                stored = &mut store => break stored,
                _ = self.socket.readable(), if self.unstored < ROUND_BYTES => self.drain(context),
                () = tokio::time::sleep(COUNT_DROPS_EVERY) => self.count_drops(context),
            }
        };
        if let Err(error) = stored {
            self.fault.raise(format_args!("datagrams are lost: {error}"));
        }
    }

    fn count_drops(&mut self, context: &ListenerContext) {
        if let Some(dropped) = kernels_drops(&self.socket).filter(|&dropped| dropped > self.dropped) {
            context.note_dropped(dropped - std::mem::replace(&mut self.dropped, dropped));
            self.fault
                .raise(format_args!("{dropped} datagrams are lost, as they came faster than they could be stored"));
        }
    }
}

async fn run(mut receiver: Receiver, context: ListenerContext, stop: CancellationToken) -> Exit {
    let mut count_due: Option<Instant> = None;
    // Enough for what the socket holds at a stop, though senders go on.
    let mut last_rounds = 2 * RECEIVE_BUFFER / ROUND_BYTES;
    loop {
        if receiver.unstored == 0 {
            let wait = count_due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            stop.run_until_cancelled(tokio::time::timeout(wait, receiver.socket.readable())).await;
        }
        receiver.drain(&context);
        let is_idle = receiver.unstored == 0;
        if !is_idle {
            receiver.store(&context).await;
            count_due.get_or_insert(Instant::now() + COUNT_DROPS_EVERY);
        }
        if count_due.take_if(|due| *due <= Instant::now() || stop.is_cancelled()).is_some() {
            receiver.count_drops(&context);
        }
        last_rounds -= usize::from(stop.is_cancelled());
        if stop.is_cancelled() && is_idle || last_rounds == 0 {
            return Exit::Success;
        }
    }
}

/// From the socket's row in the kernel's table, where the tenth column is its inode and the last its drops.
fn kernels_drops(socket: &UdpSocket) -> Option<u64> {
    let inode = fs::metadata(format!("/proc/self/fd/{}", socket.as_raw_fd())).ok()?.ino().to_string();
    let table = if socket.local_addr().ok()?.is_ipv4() { "/proc/self/net/udp" } else { "/proc/self/net/udp6" };
    let table = fs::read_to_string(table).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
