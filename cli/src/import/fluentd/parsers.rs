//! A `<parse>` section, or the older `format` with its settings beside it.

use serde_json::{Map, Value, json};

use super::directives::{child, list};
use crate::import::{
    draft::exists,
    settings::{Section, Setting},
    syntax::ruby_pattern,
};

/// What becomes of the field that is parsed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Original {
    Keep,
    Remove,
}

pub(super) fn translate(owner: &Section, field: &str, original: Original) -> Result<Vec<Value>, String> {
    let section = child(owner, "parse");
    let settings = section.as_ref().map_or(owner, |parse| &parse.settings);
    let kind = if section.is_some() { settings.any(&["@type", "type"]) } else { settings.get("format") };
    let Some(kind) = kind else { return Ok(Vec::new()) };
    let regex = |pattern: String| ("regex", json!({"pattern": pattern}));
    let (name, mut fields) = match kind.value {
        "none" => {
            let rename = settings.text("message_key").map(|key| json!({"rename": {"fields": {field: key}}}));
            return Ok(Vec::from_iter(rename));
        }
        name @ ("json" | "logfmt") => (name, json!({})),
        "regexp" => regex(ruby_pattern(settings.require("expression")?.value)),
        pattern if pattern.starts_with('/') => regex(ruby_pattern(pattern)),
        "multiline" => regex(multiline_pattern(settings)),
        name @ ("apache" | "apache2" | "nginx" | "syslog") => {
            kind.warn("the fields have the names of Millrace's preset");
            ("regex", json!({"preset": name.trim_end_matches('2')}))
        }
        other => return Err(format!("the parser {other} has no counterpart")),
    };
    let time_key = settings.text("time_key").unwrap_or("time");
    let has_time = fields["pattern"].as_str().is_none_or(|pattern| pattern.contains(&format!("<{time_key}>")));
    if field != "message" {
        fields["field"] = field.into();
    }
    if original == Original::Keep {
        fields["keep"] = true.into();
    }
    let mut transforms = vec![json!({name: fields})];
    if has_time {
        transforms.extend(time(settings, time_key));
    }
    transforms.extend(settings.get("types").and_then(conversion));
    Ok(transforms)
}

fn multiline_pattern(settings: &Section) -> String {
    let mut whole = String::new();
    for part in (1..=20).filter_map(|number| settings.get(&format!("format{number}"))) {
        whole += part.value.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).unwrap_or(part.value);
    }
    ruby_pattern(&format!("/{whole}/m"))
}

/// From `types a:integer,b:bool`.
fn conversion(types: Setting) -> Option<Value> {
    let mut fields = Map::new();
    for pair in list(types.value) {
        let Some((name, theirs)) = pair.split_once(':') else { continue };
        let ours = match theirs {
            "integer" => Some("int"),
            "float" | "bool" => Some(theirs),
            "string" => None,
            _ => types.reject(format_args!("{name} stays text")),
        };
        if let Some(ours) = ours {
            fields.insert(name.into(), ours.into());
        }
    }
    if fields.is_empty() { None } else { Some(json!({"convert": {"fields": fields}})) }
}

fn time(settings: &Section, key: &str) -> Vec<Value> {
    settings.ignore("time_type");
    let format = settings.get("time_format").filter(|format| format.value != "%iso8601");
    let zone = settings.text("timezone");
    let is_utc = settings.is_on("utc") || settings.flag("localtime") == Some(false);
    if let Some(format) = format {
        let has_offset = ["%z", "%Z", "%:z", "%s", "Z"].iter().any(|offset| format.value.contains(offset));
        if zone.is_none() && !is_utc && !has_offset {
            format.warn("the time is taken as UTC, where Fluentd took its host's zone; if that differs, add a zone");
        }
    }
    let mut transforms = Vec::new();
    let mut field = key;
    // `timestamp` removes the field that it reads, so it gets a copy.
    if settings.is_on("keep_time_key") {
        field = "time_to_parse";
        transforms.push(json!({"set": {"fields": {field: format!("${{{key}}}")}}, "when": exists(key)}));
    }
    let timestamp = json!({"field": field, "format": format.map(|format| format.value), "zone": zone});
    transforms.push(json!({"timestamp": timestamp, "when": exists(field)}));
    transforms
}
