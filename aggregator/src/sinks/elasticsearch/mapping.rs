//! Installs a lean index template for the indices that a sink writes to, unless one of the user's covers them.
//!
//! A template is made for each *family*: the index's name with its fields filled in and its time left open. A
//! pattern with the fields left open too, such as `*-*`, would change other people's indices.

use elasticsearch::http::{Method, StatusCode};
use millrace_common::backoff::Backoff;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

use super::client::{Client, NoAnswer, Reply, Silence};
use crate::feed::{Outlet, RETRY_CAP};

/// Further families get the store's own mapping.
const MOST_FAMILIES: usize = 256;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub struct Mappings {
    is_data_stream: bool,
    /// For each pattern, when to try again if it is not settled.
    families: Mutex<HashMap<String, Option<Instant>>>,
}

enum Setback {
    Unreachable(String),
    Passing(String),
}

impl From<NoAnswer> for Setback {
    fn from(silence: NoAnswer) -> Self {
        if silence.kind == Silence::NotConnected {
            Self::Unreachable(silence.cause)
        } else {
            Self::Passing(silence.cause)
        }
    }
}

fn answered(reply: Reply) -> Result<Reply, Setback> {
    let is_passing = reply.status.is_server_error()
        || matches!(reply.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED);
    if is_passing { Err(Setback::Passing(reply.describe())) } else { Ok(reply) }
}

impl Mappings {
    pub fn new(is_data_stream: bool) -> Self {
        Self { is_data_stream, families: Mutex::default() }
    }

    /// Returns once `index` may be written to. Other requests wait meanwhile, or they would create it unmapped.
    pub async fn prepare(&self, client: &Client, pattern: &str, index: &str, outlet: &Outlet) {
        let mut families = self.families.lock().await;
        let is_due = families
            .get(pattern)
            .map_or(families.len() < MOST_FAMILIES, |again| again.is_some_and(|at| at <= Instant::now()));
        if !is_due {
            return;
        }
        let mut backoff = Backoff::up_to(RETRY_CAP);
        let mut tries = if families.contains_key(pattern) { 1 } else { 5 };
        let again = loop {
            match self.install(client, pattern, index).await {
                Ok(outcome) => {
                    tracing::info!("{}: {pattern}: {outcome}", outlet.alarm.part());
                    break None;
                }
                Err(Setback::Unreachable(cause)) => outlet.fail(cause),
                Err(Setback::Passing(cause)) if tries <= 1 => {
                    tracing::debug!("{}: {pattern}: no index template for now: {cause}", outlet.alarm.part());
                    break Some(Instant::now() + TRY_AGAIN_AFTER);
                }
                Err(Setback::Passing(_)) => tries -= 1,
            }
            backoff.wait().await;
        };
        families.insert(pattern.into(), again);
    }

    async fn install(&self, client: &Client, pattern: &str, index: &str) -> Result<String, Setback> {
        let filter = [("filter_path", "index_templates.name,index_templates.index_template.index_patterns")];
        let composable = answered(client.call(Method::Get, "_index_template", &filter, None).await?)?;
        let legacy =
            answered(client.call(Method::Get, "_template", &[("filter_path", "*.index_patterns")], None).await?)?;
        if let Some(refusal) = [&composable, &legacy].into_iter().find(|reply| reply.status == StatusCode::FORBIDDEN) {
            return Ok(format!("no index template installed, for lack of the right ({})", refusal.describe()));
        }
        let composable = composable.json();
        let legacy = legacy.json();
        let composable = composable["index_templates"].as_array().into_iter().flatten();
        let composable = composable.map(|it| (it["name"].as_str().unwrap_or_default(), &it["index_template"]));
        let mut all = composable.chain(legacy.as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it)));
        let covers = |template: &Value| {
            template["index_patterns"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it.as_str().is_some_and(|it| matches(it, index)))
        };
        if let Some((name, _)) = all.find(|(_, template)| covers(template)) {
            return Ok(format!("using the index template {name}"));
        }
        let about = client.call(Method::Get, "", &[], None).await.map(|reply| reply.json()).unwrap_or_default();
        let name = format!(
            "millrace-{}",
            pattern.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_").trim_start_matches("millrace-")
        );
        let name = format!(
            "{name:.200}-{:08x}",
            millrace_event::batch::StreamKey::of(&[pattern.as_bytes()])
                .0
                .iter()
                .fold(0u32, |hash, &byte| hash << 8 | u32::from(byte))
        );
        let mut refusal = String::new();
        for (labels, text) in field_types(&about) {
            let body = self.template(pattern, labels, text);
            let reply = answered(
                client
                    .call(Method::Put, &format!("_index_template/{name}"), &[("create", "true")], Some(&body))
                    .await?,
            )?;
            refusal = reply.describe();
            if reply.status.is_success() || refusal.contains("already exists") {
                return Ok(format!("installed the index template {name}"));
            }
            if reply.status != StatusCode::BAD_REQUEST {
                break;
            }
        }
        Ok(format!("no index template installed ({refusal})"))
    }

    fn template(&self, pattern: &str, labels: &str, text: &str) -> Value {
        let keyword = json!({"type": "keyword", "ignore_above": 8191});
        let labels =
            if labels == "object" { json!({"type": "object", "enabled": false}) } else { json!({"type": labels}) };
        let mut template = json!({
            "index_patterns": [pattern],
            "priority": 0,
            "_meta": {"managed_by": "millrace", "version": 1},
            "template": {
                "settings": {"index.refresh_interval": "5s", "index.codec": "best_compression", "index.mapping.ignore_malformed": true},
                "mappings": {
                    "date_detection": false,
                    "dynamic_templates": [
                        {"prose": {
                            "match_mapping_type": "string",
                            "match_pattern": "regex",
                            "match": "(?i)log|msg|error|err|exception|.*message|.*stack_?trace|stack|traceback",
                            "mapping": {"type": text},
                        }},
                        {"strings": {"match_mapping_type": "string", "mapping": keyword}},
                    ],
                    "properties": {
                        "@timestamp": {"type": "date_nanos", "ignore_malformed": false},
                        "message": {"type": text},
                        "kubernetes": {"properties": {
                            "namespace_name": keyword, "pod_name": keyword, "container_name": keyword, "host": keyword,
                            "labels": labels, "annotations": labels, "label_list": keyword,
                        }},
                        "millrace": {"properties": {
                            "source": keyword, "host": keyword, "file": keyword, "stream": keyword,
                            "offset": {"type": "long", "index": false}, "error": {"type": text},
                        }},
                    },
                },
            },
        });
        if self.is_data_stream {
            template["data_stream"] = json!({});
        }
        template
    }
}

/// The types for labels and for prose, likeliest first. The number in `GET /` misleads: OpenSearch can say 7.10.
fn field_types(about: &Value) -> Vec<(&'static str, &'static str)> {
    let mut labels = ["flattened", "flat_object"];
    if about["version"]["distribution"] == "opensearch" {
        labels.reverse();
    }
    let rich = ["match_only_text", "text"].into_iter().flat_map(|text| labels.map(|labels| (labels, text)));
    rich.chain([("object", "text")]).collect()
}

/// Whether a template's pattern, in which `*` is any text, covers `name`.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
