//! A stand-in for Elasticsearch's bulk API, for faults that a real store does not show on demand.

use serde_json::{Value, json};
use std::{
    collections::HashSet,
    net::TcpListener,
    sync::{Arc, Mutex, RwLock},
};

use crate::http::{self, Answer, Request};

#[derive(Clone, Debug)]
pub struct Document {
    pub index: String,
    pub id: String,
    pub source: Value,
}

impl Document {
    pub fn message(&self) -> &str {
        self.source["message"].as_str().unwrap_or_default()
    }
}

/// What to do with a whole request.
pub enum Verdict {
    Serve,
    Answer(u16, Value),
    StoreAndHangUp,
}

type RequestRule = dyn Fn(&Request) -> Verdict + Send + Sync;
/// A status and an error type, for a document that is not to be stored.
type ItemRule = dyn Fn(&Document) -> Option<(u16, &'static str)> + Send + Sync;

#[derive(Default)]
struct Contents {
    documents: Vec<Document>,
    ids: HashSet<(String, String)>,
    /// The documents of each bulk request, whatever became of them.
    offered: usize,
    others: Vec<Request>,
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
        let on_request = Arc::new(RwLock::new(Arc::new(|_: &Request| Verdict::Serve) as Arc<RequestRule>));
        Self {
            port: crate::free_port(),
            contents: Arc::default(),
            on_request,
            on_item: Arc::new(RwLock::new(Box::new(|_| None))),
        }
    }

    pub fn open(&self) {
        let store = self.clone();
        http::serve(TcpListener::bind(("127.0.0.1", self.port)).unwrap(), move |request| store.answer(request));
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn on_request(&self, rule: impl Fn(&Request) -> Verdict + Send + Sync + 'static) {
        *self.on_request.write().unwrap() = Arc::new(rule);
    }

    pub fn on_item(&self, rule: impl Fn(&Document) -> Option<(u16, &'static str)> + Send + Sync + 'static) {
        *self.on_item.write().unwrap() = Box::new(rule);
    }

    pub fn documents(&self) -> Vec<Document> {
        self.contents.lock().unwrap().documents.clone()
    }

    pub fn messages(&self) -> Vec<String> {
        self.contents.lock().unwrap().documents.iter().map(|document| document.message().into()).collect()
    }

    pub fn offered(&self) -> usize {
        self.contents.lock().unwrap().offered
    }

    /// The requests that were not bulk requests.
    pub fn other_requests(&self) -> Vec<Request> {
        self.contents.lock().unwrap().others.clone()
    }

    fn answer(&self, request: &Request) -> Answer {
        let is_bulk = request.path.starts_with("/_bulk");
        if !is_bulk {
            self.contents.lock().unwrap().others.push(request.clone());
        }
        let rule = self.on_request.read().unwrap().clone();
        let (status, body) = match rule(request) {
            Verdict::Answer(status, body) => (status, body),
            Verdict::Serve if is_bulk => (200, self.bulk(&request.body)),
            Verdict::Serve => (200, json!({})),
            Verdict::StoreAndHangUp => return is_bulk.then(|| self.bulk(&request.body)).and(None),
        };
        Some((status, body.to_string().into()))
    }

    fn bulk(&self, body: &[u8]) -> Value {
        assert!(body.ends_with(b"\n"));
        let lines: Vec<Value> =
            str::from_utf8(body).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut contents = self.contents.lock().unwrap();
        let rule = self.on_item.read().unwrap();
        let items = lines.chunks(2).map(|pair| {
            assert_eq!(pair[0]["create"].as_object().unwrap().keys().collect::<Vec<_>>(), ["_index", "_id"]);
            let [index, id] = ["_index", "_id"].map(|key| pair[0]["create"][key].as_str().unwrap().to_owned());
            let document = Document { index: index.clone(), id: id.clone(), source: pair[1].clone() };
            contents.offered += 1;
            let is_known = contents.ids.contains(&(index.clone(), id.clone()));
            match rule(&document).or(is_known.then_some((409, "version_conflict_engine_exception"))) {
                Some((status, kind)) => {
                    json!({"create": {"status": status, "error": {"type": kind, "reason": "as the test wishes"}}})
                }
                None => {
                    contents.ids.insert((index, id));
                    contents.documents.push(document);
                    json!({"create": {"status": 201}})
                }
            }
        });
        let items: Vec<_> = items.collect();
        json!({"errors": items.iter().any(|item| item["create"]["status"] != 201), "items": items})
    }
}
