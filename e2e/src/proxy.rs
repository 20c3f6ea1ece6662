//! A TCP proxy whose connections can be cut, stalled, or made to lose their replies.

use std::{
    io::{Read, Write},
    net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    Open,
    /// Connections are closed as they come.
    Closed,
    /// Bytes wait.
    Stalled,
    /// Requests get through, and the connection is closed in place of a reply.
    LosingReplies,
}

struct State {
    passage: Passage,
    connections: Vec<TcpStream>,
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
        let state = Arc::new(Mutex::new(State { passage: Passage::Open, connections: Vec::new() }));
        let proxy = Self { address: listener.local_addr().unwrap(), state };
        let accepting = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| accepting.passage() != Passage::Closed) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let mut state = accepting.state.lock().unwrap();
                state.connections.retain(|connection| connection.peer_addr().is_ok());
                state.connections.push(client.try_clone().unwrap());
                for (from, to, is_reply) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap(), false), (server, client, true)]
                {
                    let proxy = accepting.clone();
                    std::thread::spawn(move || proxy.pump(from, to, is_reply));
                }
            }
        });
        proxy
    }

    fn passage(&self) -> Passage {
        self.state.lock().unwrap().passage
    }

    pub fn set(&self, passage: Passage) {
        self.state.lock().unwrap().passage = passage;
        if passage == Passage::Closed {
            self.cut();
        }
    }

    pub fn cut(&self) {
        for connection in self.state.lock().unwrap().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, is_reply: bool) {
        let mut buffer = vec![0; 64 << 10];
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while self.passage() == Passage::Stalled {
                crate::sleep(10);
            }
            if is_reply && self.passage() == Passage::LosingReplies || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = [from, to].map(|stream| stream.shutdown(Shutdown::Both));
    }
}
