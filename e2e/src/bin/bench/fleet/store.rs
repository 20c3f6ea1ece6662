//! A bulk endpoint that counts documents, and notes how long ago each was written. Only a parsed one tells that.

use millrace_e2e::{free_port, http};
use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

const SENT: &[u8] = b"\"sent\":";

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

#[derive(Default)]
struct Received {
    count: usize,
    timed: usize,
    delays: Vec<Duration>,
}

pub struct Store {
    pub port: u16,
    received: Arc<Mutex<Received>>,
}

impl Store {
    /// With `rate`, it works on one request at a time, at that many documents a second.
    pub fn start(rate: Option<f64>) -> Self {
        let store = Self { port: free_port(), received: Arc::default() };
        let received = store.received.clone();
        let busy_until = Mutex::new(Duration::ZERO);
        http::serve(TcpListener::bind(("127.0.0.1", store.port)).unwrap(), move |request| {
            if request.path.starts_with("/_bulk") {
                let count = memchr::memchr_iter(b'\n', &request.body).count() / 2;
                if let Some(rate) = rate {
                    let mut until = busy_until.lock().unwrap();
                    *until = now().max(*until) + Duration::from_secs_f64(count as f64 / rate);
                    let wait = until.saturating_sub(now());
                    drop(until);
                    std::thread::sleep(wait);
                }
                received.lock().unwrap().add(count, &request.body);
            }
            Some((200, br#"{"errors":false,"items":[]}"#.into()))
        });
        store
    }

    pub fn count(&self) -> usize {
        self.received.lock().unwrap().count
    }

    pub fn timed_count(&self) -> usize {
        self.received.lock().unwrap().timed
    }

    pub fn take_delays(&self) -> Vec<Duration> {
        std::mem::take(&mut self.received.lock().unwrap().delays)
    }
}

impl Received {
    fn add(&mut self, count: usize, body: &[u8]) {
        let now = now();
        self.count += count;
        for at in memchr::memmem::find_iter(body, SENT) {
            let digits = body[at + SENT.len()..].iter().take_while(|byte| byte.is_ascii_digit());
            let sent = digits.fold(0, |number, digit| 10 * number + u64::from(digit - b'0'));
            self.delays.push(now.saturating_sub(Duration::from_micros(sent)));
            self.timed += 1;
        }
    }
}
