//! A real OpenSearch or Elasticsearch.

use serde_json::{Value, json};
use std::{path::PathBuf, process::Command};

use crate::{Process, eventually, free_port, http::CLIENT, repository, tools};

pub struct Search {
    pub port: u16,
    /// `None` if `e2e/run` started it for the whole suite.
    pub process: Option<Process>,
    /// Its private CA, if it speaks TLS.
    pub authority: Option<PathBuf>,
}

impl Drop for Search {
    /// A kill would end only Elasticsearch's launcher.
    fn drop(&mut self) {
        self.process.as_mut().map(Process::terminate);
    }
}

impl Search {
    /// The OpenSearch that the suite shares.
    pub fn shared() -> Self {
        let port =
            std::env::var("MILLRACE_E2E_SEARCH_PORT").expect("this suite needs its servers; run it with `make e2e`");
        Self { port: port.parse().unwrap(), process: None, authority: None }.until_ready()
    }

    /// One of the stores of `e2e/servers/search`, for this test alone.
    pub fn start(store: &str, rig: &crate::Rig) -> Self {
        let script = repository().join("e2e/servers/search");
        let port = free_port();
        assert!(Command::new(&script).args(["install", store]).status().unwrap().success());
        let mut command = Command::new(script);
        command.args(["run", store, &port.to_string()]);
        let authority = (store == "elasticsearch-8")
            .then(|| tools().join(format!("state/{store}-{port}/config/certs/http_ca.crt")));
        Self { port, process: Some(Process::start(command, &rig.path(store))), authority }.until_ready()
    }

    fn until_ready(self) -> Self {
        eventually(300, || crate::http::get(&format!("{}/_cluster/health?wait_for_status=yellow", self.url())));
        self
    }

    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", if self.authority.is_some() { "https" } else { "http" }, self.port)
    }

    /// `request` is a method and a path, as in `GET /_cat/indices`.
    pub fn call(&self, request: &str, body: Option<Value>) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let request = CLIENT.request(method.parse().unwrap(), self.url() + path);
        match body {
            Some(body) => request.json(&body),
            None => request,
        }
        .send()
        .and_then(reqwest::blocking::Response::json)
        .unwrap()
    }

    pub fn count(&self, index: &str, query: Value) -> u64 {
        self.call(&format!("POST /{index}/_refresh"), None);
        self.call(&format!("POST /{index}/_count"), Some(json!({"query": query})))["count"].as_u64().unwrap_or(0)
    }

    pub fn total(&self, index: &str) -> u64 {
        self.count(index, json!({"match_all": {}}))
    }

    /// What `pick` makes of each document that `query` finds.
    pub fn scan<T>(&self, index: &str, query: Value, source: Value, pick: impl Fn(&Value) -> T) -> Vec<T> {
        const FILTER: &str = "filter_path=_scroll_id,hits.hits._source";
        self.call(&format!("POST /{index}/_refresh"), None);
        let search = json!({"size": 10_000, "sort": ["_doc"], "query": query, "_source": source});
        let mut page = self.call(&format!("POST /{index}/_search?scroll=1m&{FILTER}"), Some(search));
        let mut found = Vec::new();
        while let Some(hits) = page["hits"]["hits"].as_array() {
            found.extend(hits.iter().map(|hit| pick(&hit["_source"])));
            page = self.call(
                &format!("POST /_search/scroll?{FILTER}"),
                Some(json!({"scroll": "1m", "scroll_id": page["_scroll_id"]})),
            );
        }
        found
    }

    pub fn messages(&self, index: &str, query: Value) -> Vec<String> {
        self.scan(index, query, json!(["message"]), |source| source["message"].as_str().unwrap_or_default().into())
    }

    pub fn documents(&self, index: &str) -> Vec<Value> {
        self.scan(index, json!({"match_all": {}}), json!(true), Value::clone)
    }
}
