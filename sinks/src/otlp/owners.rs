//! The resource and the scope that a run of records shares. They are made only when what they come from changes.

use millrace_event::{
    otlp::{
        group, resource, scope,
        value::{put_members, put_text_pair},
    },
    protobuf::{put_nested, put_text},
};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The attribute for each field of `kubernetes`.
const POD_FIELDS: [(&str, &str); 6] = [
    ("namespace_name", "k8s.namespace.name"),
    ("pod_name", "k8s.pod.name"),
    ("pod_id", "k8s.pod.uid"),
    ("container_name", "k8s.container.name"),
    ("host", "k8s.node.name"),
    ("container_image", "container.image.name"),
];

/// What they are made from: the event's `kubernetes`, `resource` and `scope` as JSON, and its host and source.
pub type Inputs<T> = [T; 5];

/// As the `otlp` source writes it. An application's own field of that name is an attribute like any other.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Owner {
    name: String,
    version: String,
    schema_url: String,
    attributes: Map<String, Value>,
}

/// Whether a field's JSON is worth reading as one.
#[inline]
pub fn may_be_owner(json: &[u8]) -> bool {
    const LARGEST: usize = 64 << 10;
    let starts = [r#"{"attributes":"#, r#"{"name":"#, r#"{"version":"#, r#"{"schema_url":"#];
    json.len() <= LARGEST && starts.iter().any(|start| json.starts_with(start.as_bytes()))
}

pub struct Owners {
    inputs: Inputs<Vec<u8>>,
    /// The fields of a `ResourceLogs` and of a `ScopeLogs`, but for their items.
    pub resource: Vec<u8>,
    pub scope: Vec<u8>,
    pub has_resource: bool,
    pub has_scope: bool,
}

impl Owners {
    #[inline]
    pub fn are_from(&self, inputs: Inputs<&[u8]>) -> bool {
        self.inputs.iter().zip(inputs).all(|(known, input)| millrace_common::is_equal(known, input))
    }

    pub fn new(inputs @ [pod, resource, scope, host, source]: Inputs<&[u8]>) -> Self {
        let read = |json: &[u8]| serde_json::from_slice::<Owner>(json).ok();
        let resource = read(resource).filter(|it| it.name.is_empty() && it.version.is_empty());
        let scope = read(scope);
        let (has_resource, has_scope) = (resource.is_some(), scope.is_some());
        let mut owners =
            Self { inputs: inputs.map(Vec::from), resource: Vec::new(), scope: Vec::new(), has_resource, has_scope };

        let Owner { attributes, schema_url, .. } = resource.unwrap_or_default();
        let mut known = pod_attributes(&serde_json::from_slice(pod).unwrap_or_default());
        if known.is_empty() && !has_resource {
            known.extend(
                [("host.name", host), ("service.name", source)]
                    .map(|(key, text)| (key.into(), String::from_utf8_lossy(text).into())),
            );
        }
        known.retain(|(key, text)| !text.is_empty() && !attributes.contains_key(key));
        put_nested(&mut owners.resource, group::OWNER, |out| {
            put_members(out, resource::ATTRIBUTES, Value::from(attributes).to_string().as_bytes(), 0);
            known
                .iter()
                .for_each(|(key, text)| put_text_pair(out, resource::ATTRIBUTES, key.as_bytes(), text.as_bytes()));
        });
        put_if_any(&mut owners.resource, group::SCHEMA_URL, &schema_url);

        let Owner { name, version, schema_url, attributes } = scope.unwrap_or_default();
        put_nested(&mut owners.scope, group::OWNER, |out| {
            put_if_any(out, scope::NAME, &name);
            put_if_any(out, scope::VERSION, &version);
            put_members(out, scope::ATTRIBUTES, Value::from(attributes).to_string().as_bytes(), 0);
        });
        put_if_any(&mut owners.scope, group::SCHEMA_URL, &schema_url);
        owners
    }
}

fn put_if_any(out: &mut Vec<u8>, number: u64, text: &str) {
    if !text.is_empty() {
        put_text(out, number, text.as_bytes());
    }
}

/// Under the names of OpenTelemetry's conventions.
fn pod_attributes(pod: &Value) -> Vec<(String, String)> {
    let mut all: Vec<_> = POD_FIELDS.iter().map(|&(field, name)| (name.to_owned(), &pod[field])).collect();
    if let Some(kind) = pod["workload_kind"].as_str().filter(|&kind| kind != "Pod") {
        all.push((format!("k8s.{}.name", kind.to_lowercase()), &pod["workload_name"]));
    }
    let services = [&pod["labels"]["app.kubernetes.io/name"], &pod["workload_name"], &pod["pod_name"]];
    all.extend(services.into_iter().find(|name| name.is_string()).map(|name| ("service.name".into(), name)));
    all.extend(
        pod["labels"].as_object().into_iter().flatten().map(|(key, value)| (format!("k8s.pod.label.{key}"), value)),
    );
    all.into_iter().filter_map(|(key, value)| Some((key, value.as_str()?.into()))).collect()
}
