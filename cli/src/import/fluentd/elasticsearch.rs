//! The outputs to Elasticsearch and OpenSearch.

use serde_json::{Value, json};

use super::{
    aws,
    directives::{Directive, field, list},
    placeholders::Placeholders,
    secrets::credential,
};
use crate::import::{
    Severity,
    draft::{self, exists, missing},
};

pub(super) fn translate(
    output: &Directive,
    placeholders: &mut Placeholders,
    steps: &mut Vec<Value>,
) -> Result<Vec<(Value, draft::Condition)>, String> {
    let settings = &output.settings;
    let (endpoints, signing) = aws::endpoints(output)?.unzip();
    let scheme = settings.text("scheme").unwrap_or("http");
    let port = settings.text("port").unwrap_or("9200");
    let path = settings.text("path").map(|path| format!("/{}", path.trim_matches('/'))).unwrap_or_default();
    let url = |host: &String| match host {
        _ if host.contains(['@', '$']) => Err("its host has a user or a placeholder in it"),
        _ if host.contains("://") => Ok(host.clone()),
        _ if host.contains(':') => Ok(format!("{scheme}://{host}{path}")),
        _ => Ok(format!("{scheme}://{host}:{port}{path}")),
    };
    let hosts = endpoints.unwrap_or_else(|| list(settings.any(&["hosts", "host"]).map_or("localhost", |it| it.value)));
    let stream = settings.text("data_stream_name");
    let index = if settings.is_on("logstash_format") {
        settings.ignore("index_name");
        let prefix = placeholders.template(settings.text("logstash_prefix").unwrap_or("logstash"))?;
        let separator = settings.text("logstash_prefix_separator").unwrap_or("-");
        format!("{prefix}{separator}{}", settings.text("logstash_dateformat").unwrap_or("%Y.%m.%d"))
    } else {
        settings.report_tuning("logstash_prefix logstash_prefix_separator logstash_dateformat");
        placeholders.template(stream.or(settings.text("index_name")).unwrap_or("fluentd"))?
    };
    if settings.flag("utc_index") == Some(false) {
        settings.note(Severity::Warning, "the date in an index's name is in UTC");
    }
    if let Some(key) = settings.text("time_key").filter(|&key| key != "@timestamp") {
        steps.push(json!({"rename": {"fields": {key: "time_to_parse"}, "keep": true}}));
        let format = settings.get("time_key_format").map(|format| format.value);
        steps.push(json!({"timestamp": {"field": "time_to_parse", "format": format}, "when": exists("time_to_parse")}));
    }
    if settings.flag("ssl_verify") == Some(false) && scheme == "https" {
        settings.note(Severity::Warning, "the store's certificate is checked; give its authority as tls.ca");
    }
    settings.report(
        "id_key",
        Severity::NotCarriedOver,
        "each document has its event's id, so equal keys replace nothing",
    );
    // A signature takes the place of a login.
    let user = if signing.is_none() { settings.text("user") } else { None };
    let password = credential(settings, "password", "elasticsearch password").filter(|_| user.is_some());
    let hosts = hosts.iter().map(url).collect::<Result<Vec<_>, _>>()?;
    let sink = |index: &str| {
        json!({"elasticsearch": {
            "hosts": hosts,
            "index": lower_case(index),
            "dataStream": stream.is_some().then_some(true),
            "backfill": index.contains('%').then_some(draft::ANY_AGE),
            "username": user.filter(|_| password.is_some()),
            "password": password,
            "aws": signing,
            "tls": settings.text("ca_file").map(|file| json!({"ca": {"file": file}})),
        }})
    };
    Ok(match settings.text("target_index_key").map(field) {
        Some(key) => vec![(sink(&format!("${{{key}}}")), Some(exists(&key))), (sink(&index), Some(missing(&key)))],
        None => vec![(sink(&index), None)],
    })
}

/// Of a template's own text, as the store takes no other.
fn lower_case(template: &str) -> String {
    let mut is_in_field = false;
    let mut previous = ' ';
    let lower = |character: char| {
        is_in_field = character == '{' || is_in_field && character != '}';
        let is_text = !is_in_field && std::mem::replace(&mut previous, character) != '%';
        if is_text { character.to_ascii_lowercase() } else { character }
    };
    template.chars().map(lower).collect()
}
