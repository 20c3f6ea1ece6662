//! The output to Loki, which takes OTLP from its version 3 on.

use serde_json::{Map, Value, json};

use super::directives::{Directive, child};
use crate::import::{Severity, syntax::literal};

pub(super) fn translate(output: &Directive, steps: &mut Vec<Value>) -> Value {
    let settings = &output.settings;
    output.warn("it needs Loki 3. Fields arrive as structured metadata; Loki's otlp_config says which are labels");
    let url = settings.text("url").unwrap_or("https://logs-prod-us-central1.grafana.net");
    let labels = settings.get("extra_labels").and_then(|setting| {
        serde_json::from_str::<Map<String, Value>>(setting.value)
            .ok()
            .or_else(|| setting.reject("it is no JSON object"))
    });
    let as_template = |(name, value): (String, Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        (name, Value::from(literal(&text)))
    };
    steps.extend(labels.map(|labels| json!({"set": {"fields": Map::from_iter(labels.into_iter().map(as_template))}})));
    if let Some(label) = child(settings, "label") {
        label.skip(Severity::NotCarriedOver, "name these fields in Loki's otlp_config");
    }
    let login = "give the sink an Authorization header, from a variable or a Secret";
    settings.report("username password bearer_token_file", Severity::NeedsWork, login);
    let tenant = settings.get("tenant").inspect(|tenant| {
        if tenant.value.contains("${") {
            tenant.note(Severity::NeedsWork, "a sink has one tenant; make one for each, with a when");
        }
    });
    json!({"otlp": {
        "endpoint": format!("{}/otlp", url.trim_end_matches('/')),
        "headers": tenant.map(|tenant| json!({"X-Scope-OrgID": tenant.value})),
        "tls": settings.text("ca_cert").map(|file| json!({"ca": {"file": file}})),
    }})
}
