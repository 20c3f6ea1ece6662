//! A TCP proxy whose connections can be cut, stalled, or made to lose their replies.

use std::{
    io::{Read, Write},
    net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyMode {
    Open,
    /// Connections are closed as they come.
    Closed,
    /// Bytes wait.
    Stalled,
    /// Requests get through, and replies wait.
    HoldingReplies,
    /// Requests get through, and the connection is closed in place of a reply.
    LosingReplies,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

struct State {
    mode: ProxyMode,
    clients: Vec<TcpStream>,
}

#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// To a port on loopback.
    pub fn to(port: u16) -> Self {
        Self::on([127, 0, 0, 1].into(), port)
    }

    pub fn on(ip: IpAddr, port: u16) -> Self {
        let listener = TcpListener::bind((ip, crate::free_port())).unwrap();
        let state = Arc::new(Mutex::new(State { mode: ProxyMode::Open, clients: Vec::new() }));
        let proxy = Self { address: listener.local_addr().unwrap(), state };
        let accepting = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                accepting.accept(client, port);
            }
        });
        proxy
    }

    fn mode(&self) -> ProxyMode {
        self.state.lock().unwrap().mode
    }

    pub fn set(&self, mode: ProxyMode) {
        self.state.lock().unwrap().mode = mode;
        if mode == ProxyMode::Closed {
            self.cut();
        }
    }

    pub fn cut(&self) {
        for client in self.state.lock().unwrap().clients.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    fn accept(&self, client: TcpStream, port: u16) {
        // Locked throughout, so that no connection slips past a cut.
        let mut state = self.state.lock().unwrap();
        if state.mode == ProxyMode::Closed {
            return;
        }
        let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
        state.clients.retain(|client| client.peer_addr().is_ok());
        state.clients.push(client.try_clone().unwrap());
        for (from, to, direction) in [(&client, &server, Direction::Requests), (&server, &client, Direction::Replies)] {
            let proxy = self.clone();
            let from = from.try_clone().unwrap();
            let to = to.try_clone().unwrap();
            std::thread::spawn(move || proxy.copy(from, to, direction));
        }
    }

    fn holds(&self, direction: Direction) -> bool {
        match self.mode() {
            ProxyMode::Stalled => true,
            ProxyMode::HoldingReplies => direction == Direction::Replies,
            ProxyMode::Open | ProxyMode::Closed | ProxyMode::LosingReplies => false,
        }
    }

    fn copy(&self, mut from: TcpStream, mut to: TcpStream, direction: Direction) {
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while self.holds(direction) {
                crate::sleep(10);
            }
            let is_lost = direction == Direction::Replies && self.mode() == ProxyMode::LosingReplies;
            if is_lost || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    }
}
