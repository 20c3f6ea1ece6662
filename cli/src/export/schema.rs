use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use millrace_crds::{ClusterLogPipeline, LogPipeline};
use serde_json::{Map, Value, json};

fn spec_of(crd: &CustomResourceDefinition) -> Value {
    json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take()
}

pub(super) fn spec() -> Value {
    spec_of(&LogPipeline::crd())
}

/// The fields that only a `ClusterLogPipeline` has.
pub(super) fn cluster_fields() -> Map<String, Value> {
    let shared = spec();
    let mut fields = spec_of(&ClusterLogPipeline::crd())["properties"].as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| shared["properties"].get(name).is_none());
    fields
}

/// The CRD's schema in JSON Schema's own words, and as strict as the parser is.
pub fn for_editors() -> Value {
    let mut spec = spec();
    let mut when = spec["properties"]["sinks"]["items"]["properties"]["when"].clone();
    let mut forbidden = Map::new();
    for (name, field) in cluster_fields() {
        spec["properties"][&name] = field;
        forbidden.insert(name, false.into());
    }
    standardise(&mut spec);
    standardise(&mut when);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "LogPipeline",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": "millrace.dev/v1alpha1"},
            "kind": {"enum": ["LogPipeline", "ClusterLogPipeline"]},
            "metadata": {"type": "object", "required": ["name"]},
            "spec": spec,
            "status": {"type": "object"},
        },
        "if": {"properties": {"kind": {"const": "LogPipeline"}}},
        "then": {"properties": {"spec": {"properties": forbidden}}},
        "definitions": {"when": when},
    })
}

fn standardise(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.contains_key("x-kubernetes-preserve-unknown-fields") {
        // A CRD cannot be recursive, so a nested `when` is an object with any fields.
        if keywords.contains_key("type") {
            *schema = json!({"$ref": "#/definitions/when"});
            return;
        }
        let is_header = keywords.get("title").is_some_and(|title| title == millrace_crds::Header::TITLE);
        let types = ["string", "number", "boolean"].into_iter().chain(is_header.then_some("object"));
        keywords.insert("type".into(), types.collect());
    } else if keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.insert("type".into(), json!(["string", "number"]));
    }
    keywords.retain(|keyword, _| !keyword.starts_with("x-") && !["nullable", "format"].contains(&keyword.as_str()));
    if keywords.get("type") == Some(&"object".into()) {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(standardise),
            ("items" | "additionalProperties", inner) => standardise(inner),
            _ => {}
        }
    }
}
