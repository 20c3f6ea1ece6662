//! The page that lists every field, with a section for each type.

use millrace_crds::LogPipelineSpec;
use serde_json::{Value, json};

use super::schema::{cluster_fields, spec};

pub fn page() -> String {
    let page = String::from(
        "# Pipeline reference\n\n<!-- Made by `make generate` from the types in crds/. -->\n\n\
         Every field of a `LogPipeline` (`millrace.dev/v1alpha1`). Unknown fields are errors. A size is a Kubernetes\n\
         quantity such as `128Mi`, and a duration is like `30s` or `1h30m`. [Transforms](transforms.md) has templates,\n\
         conditions and examples. A `ClusterLogPipeline` has the same fields, and [two more](#clusterlogpipeline).\n",
    );
    let types = schemars::schema_for!(LogPipelineSpec).to_value();
    let mut reference = Reference { page, types: &types, written: Vec::new() };
    reference.write_section("LogPipelineSpec", &spec());
    reference.write_section("ClusterLogPipeline", &json!({"properties": cluster_fields()}));
    reference.page
        + "\nThese are in its `spec`. Its `selector` may be left out, and its name has up to 31 characters. It takes `stdout`,\n\
           which the node agent reads, `events`, `kafka`, and listeners with `listenOn: aggregator`. It takes no `sidecar`, and no `autoscaling`\n\
           together with `storage`. Its aggregators, and the Secrets that it names, are in the operator's namespace. There, and\n\
           in metrics, it is called `cluster--NAME`.\n"
}

struct Reference<'a> {
    page: String,
    /// A schema that has the types' names, which the CRD's has not.
    types: &'a Value,
    written: Vec<String>,
}

impl Reference<'_> {
    /// A table for an object, then one for each type in it that has none yet.
    fn write_section(&mut self, heading: &str, object: &Value) {
        self.page += &format!("\n## {heading}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
        let own_type = self.types["$defs"].get(heading).unwrap_or(self.types);
        let mut subsections = Vec::new();
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let is_list = field["type"] == "array";
            let element = if is_list { &field["items"] } else { field };
            let mut type_ = if name == "tolerations" {
                "Toleration".into()
            } else if element["properties"].is_null() {
                type_name(element)
            } else {
                // A cluster pipeline's only further type is that of `namespaceSelector`.
                let named = own_type["properties"].get(name).unwrap_or(&own_type["properties"]["selector"]);
                let type_ = referred_type(named).unwrap_or(name).to_owned();
                if !self.written.contains(&type_) {
                    self.written.push(type_.clone());
                    subsections.push((type_.clone(), element));
                }
                format!("[{type_}](#{})", type_.to_lowercase())
            };
            if is_list {
                type_.insert_str(0, "list of ");
            }
            let default = default_cell(object, name);
            let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
            self.page += &format!("| `{name}` | {type_} | {default} | {meaning} |\n");
        }
        for (heading, object) in subsections {
            self.write_section(&heading, object);
        }
    }
}

/// The name of the type that a field has, holds a list of, or may have.
fn referred_type(field: &Value) -> Option<&str> {
    match field.get("$ref") {
        Some(path) => path.as_str()?.rsplit('/').next(),
        None => [field.get("items"), field.pointer("/anyOf/0")].into_iter().flatten().find_map(referred_type),
    }
}

fn default_cell(object: &Value, field: &str) -> String {
    if object["required"].as_array().is_some_and(|required| required.contains(&field.into())) {
        return "required".into();
    }
    match &object["properties"][field]["default"] {
        Value::Null | Value::Object(_) => String::new(),
        Value::String(text) => format!("`{text}`"),
        other => format!("`{other}`"),
    }
}

fn type_name(schema: &Value) -> String {
    match (&schema["enum"], schema["type"].as_str()) {
        (Value::Array(values), _) => {
            values.iter().filter_map(Value::as_str).map(|value| format!("`{value}`")).collect::<Vec<_>>().join(", ")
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
