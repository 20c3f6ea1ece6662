//! Installs a lean index template for the indices that a sink writes to, unless one of the user's covers them.
//!
//! A template is made for each *family*: the index's name with its fields filled in and its time left open. A
//! pattern with the fields left open too, such as `*-*`, would change other people's indices.

use elasticsearch::indices::{IndicesGetIndexTemplateParts, IndicesGetTemplateParts, IndicesPutIndexTemplateParts};
use millrace_crds::ElasticsearchSink;
use millrace_event::batch::StreamKey;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

use super::client::{Client, describe, error_of};
use crate::{
    contract::{ErrorKind, RequestError},
    http::{self, Method, Response, StatusCode, Url},
};

/// Further families get the store's own mapping.
const MAX_FAMILIES: usize = 256;
/// Events wait for their template through this many failures, and for this long. Then they go without it.
const TRIES: u32 = 5;
const TRYING_TIME: Duration = Duration::from_secs(1);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub struct IndexTemplates {
    sink: String,
    is_data_stream: bool,
    /// By pattern.
    families: Mutex<HashMap<String, Family>>,
}

#[derive(Clone, Copy)]
enum Family {
    Failing { tries: u32, since: Instant },
    Postponed { until: Instant },
    Settled,
}

/// Fails for an answer that may be different another time.
fn conclusive(response: Response) -> Result<Response, RequestError> {
    let status = response.status;
    if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED) {
        return Err(RequestError { kind: ErrorKind::Unavailable, ..error_of(&response) });
    }
    Ok(response)
}

impl IndexTemplates {
    pub fn new(config: &ElasticsearchSink, sink: &str) -> Self {
        Self { sink: sink.into(), is_data_stream: config.data_stream, families: Mutex::default() }
    }

    /// Succeeds once `index` may be written to. Other requests wait meanwhile, or they would create it unmapped.
    pub async fn ensure(&self, client: &Client, host: &Url, pattern: &str, index: &str) -> Result<(), RequestError> {
        let mut families = self.families.lock().await;
        let family = families.get(pattern).copied();
        let is_due = match family {
            None => families.len() < MAX_FAMILIES,
            Some(Family::Failing { .. }) => true,
            Some(Family::Postponed { until }) => until <= Instant::now(),
            Some(Family::Settled) => false,
        };
        if !is_due {
            return Ok(());
        }
        let error = match self.install(client, host, pattern, index).await {
            Ok(outcome) => {
                tracing::info!("sink {}: {pattern}: {outcome}", self.sink);
                families.insert(pattern.into(), Family::Settled);
                return Ok(());
            }
            Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
            Err(error) => error,
        };
        let next = match family {
            None => Family::Failing { tries: 1, since: Instant::now() },
            Some(Family::Failing { tries, since }) if tries + 1 < TRIES || since.elapsed() < TRYING_TIME => {
                Family::Failing { tries: tries + 1, since }
            }
            Some(_) => Family::Postponed { until: Instant::now() + TRY_AGAIN_AFTER },
        };
        families.insert(pattern.into(), next);
        if let Family::Failing { .. } = next {
            return Err(error);
        }
        tracing::debug!("sink {}: {pattern}: no index template for now: {error}", self.sink);
        Ok(())
    }

    /// Says, for the log, what came of it.
    async fn install(&self, client: &Client, host: &Url, pattern: &str, index: &str) -> Result<String, RequestError> {
        let list = async |path: &str, filter| {
            conclusive(client.call(Method::GET, http::url(host, path, &[("filter_path", filter)]), None).await?)
        };
        let filter = "index_templates.name,index_templates.index_template.index_patterns";
        let composable = list(&IndicesGetIndexTemplateParts::None.url(), filter).await?;
        let legacy = list(&IndicesGetTemplateParts::None.url(), "*.index_patterns").await?;
        if let Some(refusal) = [&composable, &legacy].into_iter().find(|it| it.status == StatusCode::FORBIDDEN) {
            return Ok(format!("no index template installed, for lack of permission ({})", describe(refusal)));
        }
        if let Some(name) = covering_template(&composable.json(), &legacy.json(), index) {
            return Ok(format!("using the index template {name}"));
        }
        let about = client.call(Method::GET, http::url(host, "/", &[]), None).await;
        let name = template_name(pattern);
        let url = http::url(host, &IndicesPutIndexTemplateParts::Name(&name).url(), &[("create", "true")]);
        let mut refusal = String::new();
        for (labels, text) in field_types(&about.map(|response| response.json()).unwrap_or_default()) {
            let body = self.template(pattern, labels, text);
            let response = conclusive(client.call(Method::PUT, url.clone(), Some(&body)).await?)?;
            refusal = describe(&response);
            // The store has no error type for this.
            if response.status.is_success() || refusal.contains("already exists") {
                return Ok(format!("installed the index template {name}"));
            }
            if response.status != StatusCode::BAD_REQUEST {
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

/// The name of a template, in the store's two listings, that applies to `index`.
fn covering_template(composable: &Value, legacy: &Value, index: &str) -> Option<String> {
    let composable = composable["index_templates"].as_array().into_iter().flatten();
    let composable = composable.map(|entry| (entry["name"].as_str().unwrap_or_default(), &entry["index_template"]));
    let legacy = legacy.as_object().into_iter().flatten().map(|(name, template)| (name.as_str(), template));
    let covers = |template: &Value| {
        let mut patterns = template["index_patterns"].as_array().into_iter().flatten().filter_map(Value::as_str);
        patterns.any(|pattern| matches(pattern, index))
    };
    composable.chain(legacy).find(|(_, template)| covers(template)).map(|(name, _)| name.into())
}

/// Stores hold templates under these names, so they may not change.
fn template_name(pattern: &str) -> String {
    let plain = pattern.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
    let name = format!("millrace-{}", plain.trim_start_matches("millrace-"));
    let StreamKey([.., a, b, c, d]) = StreamKey::of(&[pattern.as_bytes()]);
    format!("{name:.200}-{:08x}", u32::from_be_bytes([a, b, c, d]))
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
