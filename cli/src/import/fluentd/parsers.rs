//! A `<parse>` section, or the older `format` with its settings beside it.

use serde_json::{Map, Value, json};

use super::directives::{child, list};
use crate::import::{draft::exists, settings::Section, syntax::ruby_pattern};

pub(super) fn translate(owner: &Section, field: &str, keep: bool) -> Result<Vec<Value>, String> {
    let section = child(owner, "parse");
    let settings = section.as_ref().map_or(owner, |it| &it.settings);
    let kind = if section.is_some() { settings.any(&["@type", "type"]) } else { settings.get("format") };
    let Some(kind) = kind else { return Ok(Vec::new()) };
    let regex = |pattern: String| ("regex", json!({"pattern": pattern}));
    let (name, mut fields) = match kind.value {
        "none" => {
            let rename = settings.text("message_key").map(|key| json!({"rename": {"fields": {field: key}}}));
            return Ok(Vec::from_iter(rename));
        }
        name @ ("json" | "logfmt") => (name, json!({})),
        "regexp" => regex(ruby_pattern(settings.need("expression")?.value)),
        pattern if pattern.starts_with('/') => regex(ruby_pattern(pattern)),
        "multiline" => {
            let parts = (1..=20).filter_map(|number| settings.get(&format!("format{number}")));
            let whole: String = parts
                .map(|it| it.value.strip_prefix('/').and_then(|it| it.strip_suffix('/')).unwrap_or(it.value))
                .collect();
            regex(ruby_pattern(&format!("/{whole}/m")))
        }
        name @ ("apache" | "apache2" | "nginx" | "syslog") => {
            kind.warn("the fields have the names of Millrace's preset");
            ("regex", json!({"preset": name.trim_end_matches('2')}))
        }
        other => return Err(format!("the parser {other} has no counterpart")),
    };
    let time_key = settings.text("time_key").unwrap_or("time");
    let has_time = fields["pattern"].as_str().is_none_or(|pattern| pattern.contains(&format!("<{time_key}>")));
    fields["field"] = (field != "message").then_some(field).into();
    fields["keep"] = keep.then_some(true).into();
    let mut steps = vec![json!({name: fields})];
    if has_time {
        steps.extend(time(settings, time_key));
    }
    if let Some(types) = settings.get("types") {
        let convert = |pair: &String| {
            let (name, kind) = pair.split_once(':')?;
            let same = [("integer", "int"), ("float", "float"), ("bool", "bool")]
                .into_iter()
                .find(|(theirs, _)| *theirs == kind);
            same.map(|(_, ours)| (name.to_owned(), ours.into()))
                .or_else(|| (kind != "string").then(|| types.refuse(format_args!("{name} stays text")))?)
        };
        let fields: Map<_, _> = list(types.value).iter().filter_map(convert).collect();
        steps.extend((!fields.is_empty()).then(|| json!({"convert": {"fields": fields}})));
    }
    Ok(steps)
}

fn time(settings: &Section, key: &str) -> Vec<Value> {
    settings.get("time_type");
    let format = settings.get("time_format").filter(|it| it.value != "%iso8601");
    let zone = settings.text("timezone");
    let is_utc = settings.flag("utc") == Some(true) || settings.flag("localtime") == Some(false);
    if let Some(format) = format.filter(|it| {
        zone.is_none() && !is_utc && !["%z", "%Z", "%:z", "%s", "Z"].iter().any(|zone| it.value.contains(zone))
    }) {
        format.warn("the time is taken as UTC, where Fluentd took its host's zone; if that differs, add a zone");
    }
    let is_kept = settings.flag("keep_time_key") == Some(true);
    let field = if is_kept { "time_to_parse" } else { key };
    let copy = is_kept.then(|| json!({"set": {"fields": {field: format!("${{{key}}}")}}, "when": exists(key, true)}));
    let parse = json!({"timestamp": {"field": field, "format": format.map(|it| it.value), "zone": zone}, "when": exists(field, true)});
    copy.into_iter().chain([parse]).collect()
}
