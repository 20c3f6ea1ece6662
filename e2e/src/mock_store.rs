//! A mock of Elasticsearch's bulk API, for faults that a real store does not show on demand.

use serde_json::{Value, json};
use std::{
    collections::HashSet,
    net::TcpListener,
    sync::{Arc, Mutex, RwLock},
};

use crate::http::{self, Request, Response};

#[derive(Clone, Debug)]
pub struct Document {
    pub index: String,
    pub id: String,
    pub source: Value,
}

impl Document {
    /// From its two lines of a bulk request.
    fn parse(action: &str, source: &str) -> Self {
        let action: Value = serde_json::from_str(action).unwrap();
        let create = action["create"].as_object().unwrap();
        assert_eq!(create.keys().collect::<Vec<_>>(), ["_index", "_id"]);
        Self {
            index: create["_index"].as_str().unwrap().into(),
            id: create["_id"].as_str().unwrap().into(),
            source: serde_json::from_str(source).unwrap(),
        }
    }

    pub fn message(&self) -> &str {
        self.source["message"].as_str().unwrap_or_default()
    }
}

/// What to do with a whole request.
pub enum MockReply {
    Serve,
    Answer(u16, Value),
    StoreAndHangUp,
}

/// A status and an error type, for a document that is not stored.
type ItemError = (u16, &'static str);
type RequestRule = dyn Fn(&Request) -> MockReply + Send + Sync;
type ItemRule = dyn Fn(&Document) -> Option<ItemError> + Send + Sync;

#[derive(Default)]
struct Contents {
    documents: Vec<Document>,
    /// By index and id.
    keys: HashSet<(String, String)>,
    offered: usize,
    other_requests: Vec<Request>,
}

impl Contents {
    fn create(&mut self, document: Document, rule: &ItemRule) -> Result<(), ItemError> {
        self.offered += 1;
        if let Some(error) = rule(&document) {
            return Err(error);
        }
        if !self.keys.insert((document.index.clone(), document.id.clone())) {
            return Err((409, "version_conflict_engine_exception"));
        }
        self.documents.push(document);
        Ok(())
    }
}

#[derive(Clone)]
pub struct MockStore {
    pub port: u16,
    contents: Arc<Mutex<Contents>>,
    on_request: Arc<RwLock<Arc<RequestRule>>>,
    on_item: Arc<RwLock<Box<ItemRule>>>,
}

impl MockStore {
    pub fn start() -> Self {
        let store = Self::closed();
        store.open();
        store
    }

    /// One that refuses connections until [`Self::open`].
    pub fn closed() -> Self {
        Self {
            port: crate::free_port(),
            contents: Arc::default(),
            on_request: Arc::new(RwLock::new(Arc::new(|_| MockReply::Serve))),
            on_item: Arc::new(RwLock::new(Box::new(|_| None))),
        }
    }

    pub fn open(&self) {
        let store = self.clone();
        let listener = TcpListener::bind(("127.0.0.1", self.port)).unwrap();
        http::serve(listener, move |request| store.respond(request));
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A sink named `search` that writes here, as a YAML flow map.
    pub fn sink(&self) -> String {
        format!("{{name: search, elasticsearch: {{hosts: ['{}']}}}}", self.url())
    }

    pub fn on_request(&self, rule: impl Fn(&Request) -> MockReply + Send + Sync + 'static) {
        *self.on_request.write().unwrap() = Arc::new(rule);
    }

    /// As [`Self::on_request`], with every other request served.
    pub fn on_bulk(&self, rule: impl Fn(&[u8]) -> MockReply + Send + Sync + 'static) {
        self.on_request(move |request| if is_bulk(request) { rule(&request.body) } else { MockReply::Serve });
    }

    pub fn on_item(&self, rule: impl Fn(&Document) -> Option<ItemError> + Send + Sync + 'static) {
        *self.on_item.write().unwrap() = Box::new(rule);
    }

    /// Answers bulk requests with 503 until [`Self::recover`].
    pub fn become_unavailable(&self) {
        self.on_bulk(|_| MockReply::Answer(503, Value::Null));
    }

    /// Drops every rule.
    pub fn recover(&self) {
        self.on_item(|_| None);
        self.on_request(|_| MockReply::Serve);
    }

    pub fn documents(&self) -> Vec<Document> {
        self.contents.lock().unwrap().documents.clone()
    }

    pub fn messages(&self) -> Vec<String> {
        self.contents.lock().unwrap().documents.iter().map(|document| document.message().into()).collect()
    }

    /// The documents that it holds.
    pub fn count(&self) -> u64 {
        self.contents.lock().unwrap().documents.len() as u64
    }

    /// The documents of all bulk requests that were served, whatever became of them.
    pub fn offered(&self) -> usize {
        self.contents.lock().unwrap().offered
    }

    /// The requests that were not bulk requests.
    pub fn other_requests(&self) -> Vec<Request> {
        self.contents.lock().unwrap().other_requests.clone()
    }

    fn respond(&self, request: &Request) -> Response {
        if !is_bulk(request) {
            self.contents.lock().unwrap().other_requests.push(request.clone());
        }
        let rule = self.on_request.read().unwrap().clone();
        match rule(request) {
            MockReply::Answer(status, body) => Some((status, body.to_string().into())),
            MockReply::Serve => Some((200, self.serve(request).to_string().into())),
            MockReply::StoreAndHangUp => {
                self.serve(request);
                None
            }
        }
    }

    fn serve(&self, request: &Request) -> Value {
        if !is_bulk(request) {
            return json!({});
        }
        assert!(request.body.ends_with(b"\n"));
        let lines: Vec<_> = str::from_utf8(&request.body).unwrap().lines().collect();
        let documents: Vec<_> = lines.chunks(2).map(|pair| Document::parse(pair[0], pair[1])).collect();

        let mut contents = self.contents.lock().unwrap();
        let rule = self.on_item.read().unwrap();
        let results: Vec<_> = documents.into_iter().map(|document| contents.create(document, &**rule)).collect();
        let item = |result: &Result<(), ItemError>| match result {
            Ok(()) => json!({"create": {"status": 201}}),
            Err((status, kind)) => {
                json!({"create": {"status": status, "error": {"type": kind, "reason": "as the test wishes"}}})
            }
        };
        let mut reply = json!({"errors": results.iter().any(Result::is_err)});
        reply["items"] = results.iter().map(item).collect();
        reply
    }
}

fn is_bulk(request: &Request) -> bool {
    request.path.starts_with("/_bulk")
}
