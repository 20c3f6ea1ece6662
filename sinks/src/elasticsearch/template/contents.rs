//! The settings, mappings and aliases in a template of ours, and which of them are the user's.

use serde_json::{Value, json};
use std::collections::HashSet;

use crate::elasticsearch::mapping::rules::{self, TextSupport};

/// Today's settings and mappings, with what the user has added to or changed in those of an `old` version.
pub fn contents(text: TextSupport, old: &Value) -> Value {
    let stock = Stock::new();
    let mut contents = unedited(text);
    for (key, value) in entries(old).filter(|(key, _)| *key != "settings" && *key != "mappings") {
        contents[key] = value.clone();
    }
    copy_settings(&mut contents["settings"], "", &old["settings"]);
    let mappings = &mut contents["mappings"];
    for (key, value) in entries(&old["mappings"]) {
        let path = format!("mappings.{key}");
        match key.as_str() {
            "properties" => stock.copy_fields(&mut mappings[key], &path, value),
            // The first that matches applies, and ours match everything.
            "dynamic_templates" => {
                let added = value.as_array().into_iter().flatten().filter(|rule| !stock.has(&path, rule));
                mappings[key] = added.cloned().chain(rules::for_all_values(text)).collect();
            }
            _ => mappings[key] = value.clone(),
        }
    }
    contents
}

/// Whether a template has anything that no version of ours came with.
pub fn is_edited(contents: &Value) -> bool {
    let stock = Stock::new();
    let is_stock =
        |part: &&str| entries(&contents[part]).all(|(key, value)| stock.has(&format!("{part}.{key}"), value));
    !["settings", "mappings", "aliases", "lifecycle"].iter().all(is_stock)
}

fn unedited(text: TextSupport) -> Value {
    json!({"settings": rules::settings(text), "mappings": rules::mappings(text)})
}

/// What version 1 had and today's has not.
fn only_in_version_1() -> Value {
    let keyword = json!({"type": "keyword", "ignore_above": 8191});
    // A list stands for the forms that different stores got.
    let text = json!({"type": ["match_only_text", "text"]});
    let labels = json!({"type": ["flattened", "flat_object", "object"], "enabled": false});
    let prose = "(?i)log|msg|error|err|exception|.*message|.*stack_?trace|stack|traceback";
    json!({"mappings": {
        "dynamic_templates": [
            {"prose": {"match_mapping_type": "string", "match_pattern": "regex", "match": prose, "mapping": text}},
            {"strings": {"match_mapping_type": "string", "mapping": keyword}},
        ],
        "properties": {
            "kubernetes": {"properties": {
                "namespace_name": keyword, "pod_name": keyword, "container_name": keyword, "host": keyword,
                "labels": labels, "annotations": labels, "label_list": keyword,
            }},
            "millrace": {"properties": {"source": keyword, "host": keyword, "file": keyword, "stream": keyword}},
        },
    }})
}

/// Each `path=value` that a template of ours has come with. Stores give settings back dotted, and as text.
struct Stock(HashSet<String>);

impl Stock {
    fn new() -> Self {
        let versions: Vec<_> = TextSupport::ALL.map(unedited).into_iter().chain([only_in_version_1()]).collect();
        Self(versions.iter().flat_map(entries).flat_map(|(part, value)| leaves(part, value)).collect())
    }

    fn has(&self, path: &str, value: &Value) -> bool {
        leaves(path, value).iter().all(|leaf| self.0.contains(leaf))
    }

    fn copy_fields(&self, into: &mut Value, parent: &str, properties: &Value) {
        for (name, mapping) in entries(properties) {
            let path = format!("{parent}.{name}");
            if mapping["properties"].is_object() && into[name]["properties"].is_object() {
                self.copy_fields(&mut into[name]["properties"], &format!("{path}.properties"), &mapping["properties"]);
                for (key, value) in entries(mapping).filter(|(key, _)| *key != "properties") {
                    into[name][key] = value.clone();
                }
            } else if !self.has(&path, mapping) {
                into[name] = mapping.clone();
            }
        }
    }
}

fn leaves(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(object) if !object.is_empty() => {
            object.iter().flat_map(|(key, value)| leaves(&format!("{path}.{key}"), value)).collect()
        }
        Value::Array(values) => values.iter().flat_map(|value| leaves(path, value)).collect(),
        Value::String(text) => vec![format!("{path}={text}")],
        _ => vec![format!("{path}={value}")],
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Under dotted names, so that they replace ours.
fn copy_settings(into: &mut Value, prefix: &str, settings: &Value) {
    for (name, value) in entries(settings) {
        if value.is_object() {
            copy_settings(into, &format!("{prefix}{name}."), value);
        } else {
            into[format!("{prefix}{name}")] = value.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_keeps_what_the_user_added_and_nothing_else() {
        let mut old = json!({"settings": {"index.mapping.ignore_malformed": "true"}, "aliases": {}, "mappings": {
            "dynamic_templates": [{"strings": {"match_mapping_type": "string", "mapping": {"type": "keyword"}}}],
            "properties": {"kubernetes": {"properties": {"labels": {"type": "flat_object"}}}},
        }});
        let text = TextSupport::ALL[0];
        assert!(!is_edited(&old));
        assert_eq!(contents(text, &old)["mappings"], rules::mappings(text));

        let rule = json!({"addresses": {"match": "*_ip", "mapping": {"type": "ip"}}});
        old["mappings"]["dynamic_templates"].as_array_mut().unwrap().push(rule.clone());
        let mut expected = rules::mappings(text);
        expected["dynamic_templates"].as_array_mut().unwrap().insert(0, rule);
        for mappings in [&mut old["mappings"], &mut expected] {
            mappings["dynamic"] = false.into();
            mappings["_source"] = json!({"excludes": ["secret"]});
            mappings["properties"]["kubernetes"]["properties"]["zone"] = json!({"type": "keyword"});
        }
        let new = contents(text, &old);
        assert_eq!(new["mappings"], expected);
        assert!(is_edited(&new));
        assert!(is_edited(&json!({"aliases": {"all": {}}})));
    }
}
