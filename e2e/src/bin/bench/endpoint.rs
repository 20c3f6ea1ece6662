//! A bulk endpoint that only counts, so that the store's cost is out of the picture.

use millrace_e2e::{free_port, http, sleep};
use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

pub struct Endpoint {
    pub port: u16,
    documents: Arc<AtomicUsize>,
}

impl Endpoint {
    pub fn closed() -> Self {
        Self { port: free_port(), documents: Arc::default() }
    }

    /// A large request counts only if it has `proof`.
    pub fn open(&self, delay_ms: u64, proof: &'static str) {
        let documents = self.documents.clone();
        http::serve(TcpListener::bind(("127.0.0.1", self.port)).unwrap(), move |request| {
            if request.path.starts_with("/_bulk") {
                assert!(
                    request.body.len() < 100_000 || memchr::memmem::find(&request.body, proof.as_bytes()).is_some(),
                    "no {proof}"
                );
                sleep(delay_ms);
                documents.fetch_add(memchr::memchr_iter(b'\n', &request.body).count() / 2, SeqCst);
            }
            Some((200, br#"{"errors":false,"items":[]}"#.into()))
        });
    }

    pub fn count(&self) -> usize {
        self.documents.load(SeqCst)
    }
}
