use schemars::generate::SchemaSettings;
use serde_json::json;
use std::collections::BTreeSet;

use super::*;
use crate::{Source, yaml};

fn version(number: u32) -> ContractVersion {
    ContractVersion(number)
}

#[test]
fn the_highest_shared_version_is_used() {
    let negotiate = |oldest, newest| ContractVersion::negotiate(version(oldest)..=version(newest));
    assert_eq!(negotiate(1, 1), Some(version(1)));
    assert_eq!(negotiate(1, 99), Some(ContractVersion::CURRENT));
    assert_eq!(negotiate(98, 99), None);
    assert_eq!(negotiate(0, 0), None);
}

fn paths_in_schema(path: &str, schema: &Value, paths: &mut BTreeSet<String>) {
    let choices = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    paths.extend(choices.filter_map(Value::as_str).map(|choice| format!("{path}={choice}")));
    for (key, member) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}").trim_start_matches('.').to_owned();
        paths_in_schema(&path, member, paths);
        paths.insert(path);
    }
    let alternatives = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    alternatives.chain(schema.get("items")).for_each(|inner| paths_in_schema(path, inner, paths));
}

#[test]
fn every_setting_has_the_version_that_it_came_in() {
    let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut paths = BTreeSet::new();
    paths_in_schema("", generator.into_root_schema_for::<SidecarSources>().as_value(), &mut paths);
    // No sidecar is ever given one.
    paths.retain(|path| !path.starts_with("sources.kafka"));
    let listed: BTreeSet<_> = SETTINGS.0.keys().map(|path| path.to_string()).collect();
    let differing: Vec<_> = paths.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "settings.txt and the types differ in {differing:#?}");
    assert!(SETTINGS.0.values().all(|&since| since <= ContractVersion::CURRENT));
}

#[test]
fn the_oldest_sidecars_can_follow_each_released_kind_with_its_defaults() {
    let kinds = "[{name: a, file: {paths: [a]}}, {name: b, stdout: {}}, {name: c, exec: {command: [c]}},
        {name: d, avro: {port: 1}}, {name: e, forward: {port: 1}}, {name: f, http: {port: 1}}, {name: g, netcat: {port: 1}}]";
    let sources =
        SidecarSources { sources: yaml::from_str::<Vec<Source>>(kinds).unwrap(), ..SidecarSources::default() };
    assert_eq!(sources.unsupported_setting(ContractVersion::OLDEST), None);
}

#[test]
fn a_newer_field_kind_or_choice_is_named() {
    let settings = Settings::parse("1 sources\n2 maxDelay\n2 sources.otlp\n3 sources.file.start=yesterday");
    let newer = |value: Value, number| settings.find_newer("", &value, version(number));
    assert_eq!(newer(json!({"maxDelay": "2s"}), 1).unwrap(), "maxDelay");
    assert_eq!(newer(json!({"sources": [{"file": {}}, {"otlp": {"port": 1}}]}), 1).unwrap(), "sources.otlp");
    let starting = |start: &str| json!({"sources": [{"file": {"start": start}}]});
    assert_eq!(newer(starting("yesterday"), 2).unwrap(), "sources.file.start=yesterday");
    assert_eq!(newer(starting("yesterday"), 3), None);
    assert_eq!(newer(starting("end"), 1), None);
}
