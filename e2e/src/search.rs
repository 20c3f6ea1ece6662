//! A real OpenSearch or Elasticsearch.

use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf, process::Command};

use crate::{Process, Rig, eventually, free_port, http, repository, tools};

pub struct Search {
    pub port: u16,
    /// `None` if `e2e/run` started it for the whole suite.
    pub process: Option<Process>,
    /// The certificate of its private certificate authority, if it speaks TLS.
    pub ca_file: Option<PathBuf>,
}

impl Drop for Search {
    /// A kill would end only Elasticsearch's launcher.
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.terminate();
        }
    }
}

impl Search {
    /// The OpenSearch that the suite shares.
    pub fn shared() -> Self {
        let port =
            std::env::var("MILLRACE_E2E_SEARCH_PORT").expect("this suite needs its servers; run it with `make e2e`");
        Self { port: port.parse().unwrap(), process: None, ca_file: None }.until_ready()
    }

    /// One of the stores of `e2e/servers/search`, for this test alone.
    pub fn start(store: &str, rig: &Rig) -> Self {
        let script = repository().join("e2e/servers/search");
        assert!(Command::new(&script).args(["install", store]).status().unwrap().success());
        let port = free_port();
        let mut command = Command::new(script);
        command.args(["run", store, &port.to_string()]);
        let ca_file = match store {
            "elasticsearch-8" => Some(tools().join(format!("state/{store}-{port}/config/certs/http_ca.crt"))),
            _ => None,
        };
        Self { port, process: Some(Process::start(command, &rig.path(store))), ca_file }.until_ready()
    }

    fn until_ready(self) -> Self {
        eventually(300, || http::get(&format!("{}/_cluster/health?wait_for_status=yellow", self.url())));
        self
    }

    pub fn url(&self) -> String {
        let scheme = if self.ca_file.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    /// A sink named `search` that writes here, as a YAML flow map. `fields` are further fields of it.
    pub fn sink(&self, fields: &str) -> String {
        let tls = self.ca_file.as_ref().map(|file| format!("tls: {{ca: {{file: {file:?}}}}},")).unwrap_or_default();
        format!("{{name: search, elasticsearch: {{hosts: ['{}'], {tls} {fields}}}}}", self.url())
    }

    /// `request` is a method and a path, as in `GET /_cat/indices`.
    pub fn call(&self, request: &str, body: Option<Value>) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let mut request = http::CLIENT.request(method.parse().unwrap(), self.url() + path);
        if let Some(body) = body {
            request = request.json(&body);
        }
        request.send().unwrap().json().unwrap()
    }

    /// The reply to a search, if no shard failed.
    fn search(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.call(&format!("POST {path}"), Some(body));
        if reply["_shards"]["failed"] == 0 { Ok(reply) } else { Err(format!("{path}: {reply}")) }
    }

    /// An index that is not there has none. Any other error fails, or it would pass for an empty index.
    #[track_caller]
    pub fn count(&self, index: &str, query: Value) -> u64 {
        self.call(&format!("POST /{index}/_refresh"), None);
        let request = format!("POST /{index}/_count?ignore_unavailable=true");
        // A new index answers with an error until its shard has started.
        eventually(30, || {
            let reply = self.call(&request, Some(json!({"query": query})));
            reply["count"].as_u64().ok_or_else(|| reply.to_string())
        })
    }

    #[track_caller]
    pub fn total(&self, index: &str) -> u64 {
        self.count(index, json!({"match_all": {}}))
    }

    /// How many documents a query finds, as people type it.
    #[track_caller]
    pub fn found(&self, index: &str, query: &str) -> u64 {
        self.count(index, json!({"query_string": {"query": query}}))
    }

    /// The result of one aggregation over what `query` finds.
    #[track_caller]
    pub fn aggregate(&self, index: &str, query: &str, aggregation: Value) -> Value {
        self.call(&format!("POST /{index}/_refresh"), None);
        let search = json!({"size": 0, "query": {"query_string": {"query": query}}, "aggs": {"it": aggregation}});
        self.search(&format!("/{index}/_search"), search).unwrap()["aggregations"]["it"].clone()
    }

    /// `function` is one such as `avg`.
    #[track_caller]
    pub fn figure(&self, index: &str, function: &str, field: &str) -> f64 {
        let result = self.aggregate(index, "*", json!({function: {"field": field}}));
        result["value"].as_f64().unwrap_or_else(|| panic!("{function} of {field}: {result}"))
    }

    /// How many documents have each value of a field.
    #[track_caller]
    pub fn groups(&self, index: &str, field: &str) -> BTreeMap<String, u64> {
        let result = self.aggregate(index, "*", json!({"terms": {"field": field, "size": 10_000}}));
        let group = |bucket: &Value| {
            let key = bucket["key"].as_str().map_or_else(|| bucket["key"].as_f64().unwrap().to_string(), String::from);
            (key, bucket["doc_count"].as_u64().unwrap())
        };
        result["buckets"].as_array().unwrap().iter().map(group).collect()
    }

    /// What `pick` makes of each document that `query` finds. Errors count as in [`Self::count`].
    pub fn scan<T>(&self, index: &str, query: Value, source: Value, pick: impl Fn(&Value) -> T) -> Vec<T> {
        const FILTER: &str = "filter_path=error,_shards.failed,_scroll_id,hits.hits._source";
        self.call(&format!("POST /{index}/_refresh"), None);
        let search = json!({"size": 10_000, "sort": ["_doc"], "query": query, "_source": source});
        let first = format!("/{index}/_search?scroll=1m&ignore_unavailable=true&{FILTER}");
        let mut page = eventually(30, || self.search(&first, search.clone()));
        let mut found = Vec::new();
        while let Some(hits) = page["hits"]["hits"].as_array() {
            found.extend(hits.iter().map(|hit| pick(&hit["_source"])));
            let next = json!({"scroll": "1m", "scroll_id": page["_scroll_id"]});
            page = self.search(&format!("/_search/scroll?{FILTER}"), next).unwrap();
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
