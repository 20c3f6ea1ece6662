use kube::CustomResourceExt;
use millrace_crds::LogPipeline;
use serde_json::{Value, json};
use std::fmt::Write;

fn spec() -> Value {
    json!(LogPipeline::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take()
}

/// The CRD's schema in JSON Schema's own words, and as strict as the parser is.
pub fn for_editors() -> Value {
    let mut spec = spec();
    let mut when = spec["properties"]["sinks"]["items"]["properties"]["when"].clone();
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
            "kind": {"const": "LogPipeline"},
            "metadata": {"type": "object", "required": ["name"]},
            "spec": spec,
            "status": {"type": "object"},
        },
        "definitions": {"when": when},
    })
}

fn standardise(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    match (keywords.contains_key("x-kubernetes-preserve-unknown-fields"), keywords.contains_key("type")) {
        (true, true) => return *schema = json!({"$ref": "#/definitions/when"}),
        (true, false) => keywords.insert("type".into(), json!(["string", "number", "boolean"])),
        _ if keywords.contains_key("x-kubernetes-int-or-string") => {
            keywords.insert("type".into(), json!(["string", "number"]))
        }
        _ => None,
    };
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

pub fn reference() -> String {
    let mut page = String::from(
        "# Pipeline reference\n\n<!-- Made by `make generate` from the types in crds/. -->\n\n\
         Every field of a `LogPipeline` (`millrace.dev/v1alpha1`). Unknown fields are errors. A size is a Kubernetes\n\
         quantity such as `128Mi`, and a duration is like `30s` or `1h30m`. [Transforms](transforms.md) has templates,\n\
         conditions and examples.\n",
    );
    section(&mut page, "spec", &spec(), &mut Vec::new());
    page
}

/// A table for an object, then one for each object in it that has none yet.
fn section(page: &mut String, path: &str, object: &Value, written: &mut Vec<(Value, String)>) {
    let _ = write!(page, "\n## {path}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
    let mut inner = Vec::new();
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let (element, list) = if field["type"] == "array" { (&field["items"], "[]") } else { (field, "") };
        let kind = match &element["properties"] {
            _ if name == "tolerations" => "Toleration".into(),
            Value::Null => type_name(element),
            fields => {
                if written.iter().all(|(known, _)| known != fields) {
                    written.push((fields.clone(), format!("{path}.{name}{list}")));
                    inner.push((format!("{path}.{name}{list}"), element));
                }
                let heading = written.iter().find(|(known, _)| known == fields).map_or("", |(_, heading)| heading);
                format!("[object](#{})", heading.to_lowercase().replace(['.', '[', ']'], ""))
            }
        };
        let default = match &field["default"] {
            _ if object["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into())) => {
                "required".into()
            }
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{}`", value.as_str().map_or(value.to_string(), String::from)),
        };
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
        let _ = writeln!(
            page,
            "| `{name}` | {}{kind} | {default} | {meaning} |",
            if list.is_empty() { "" } else { "list of " }
        );
    }
    inner.into_iter().for_each(|(path, object)| section(page, &path, object, written));
}

fn type_name(schema: &Value) -> String {
    match (&schema["enum"], schema["type"].as_str()) {
        (Value::Array(values), _) => {
            values.iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ")
        }
        (_, Some("object")) if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        (_, Some("string")) if schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("ms|")) => {
            "duration".into()
        }
        (_, Some(name)) => name.into(),
        _ if schema["pattern"].is_string() => "quantity".into(),
        _ => "string, number or boolean".into(),
    }
}
