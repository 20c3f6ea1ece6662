use serde_json::{Map, Value, json};

use super::{
    directives::{Directive, children, list},
    parsers::{self, Original},
};
use crate::import::{
    Severity, draft,
    settings::Section,
    syntax::{literal, ruby_pattern},
};

pub(super) fn translate(filter: &Directive) -> Result<Vec<Value>, String> {
    let settings = &filter.settings;
    settings.report_tuning("@id @log_level log_level");
    match filter.kind() {
        "grep" => grep(settings),
        "record_transformer" | "record_modifier" => Ok(records(settings)),
        "parser" => parser(filter),
        "stdout" => Err("millrace tap shows events as they pass".into()),
        _ => Err("Millrace has nothing of this type".into()),
    }
}

fn parser(filter: &Directive) -> Result<Vec<Value>, String> {
    let settings = &filter.settings;
    let reserves_data = settings.is_on("reserve_data");
    let removes_field = settings.is_on("remove_key_name_field");
    if !reserves_data {
        settings.note(Severity::Warning, format_args!("{}: the record's other fields are kept", filter.origin()));
    }
    let original = if reserves_data && !removes_field { Original::Keep } else { Original::Remove };
    parsers::translate(settings, &field(settings.require("key_name")?.value), original)
}

/// `$.a.b` or `$['a']['b']`, as `a.b`.
fn field(accessor: &str) -> String {
    let Some(path) = accessor.strip_prefix('$').filter(|path| path.starts_with(['.', '['])) else {
        return accessor.into();
    };
    path.split(['[', ']', '\'', '"'])
        .map(|part| part.trim_matches('.'))
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(".")
}

/// The tests in a section's `<regexp>` or `<exclude>` directives, and in the older `regexp1 KEY PATTERN`.
fn tests(settings: &Section, name: &str) -> Result<Vec<draft::Condition>, String> {
    let test = |key: &str, pattern: &str| Some(json!({"field": field(key), "matches": ruby_pattern(pattern.trim())}));
    let mut tests = Vec::new();
    for number in 1..=20 {
        let Some(setting) = settings.get(&format!("{name}{number}")) else { continue };
        if let Some((key, pattern)) = setting.value.split_once(' ') {
            tests.push(test(key, pattern));
        }
    }
    for Directive { settings, .. } in children(settings, &[name]) {
        tests.push(test(settings.require("key")?.value, settings.require("pattern")?.value));
    }
    Ok(tests)
}

fn grep(settings: &Section) -> Result<Vec<Value>, String> {
    let mut needed = tests(settings, "regexp")?;
    let mut excluded = tests(settings, "exclude")?;
    for group in children(settings, &["and", "or"]) {
        for (name, list) in [("regexp", &mut needed), ("exclude", &mut excluded)] {
            let tests = tests(&group.settings, name)?;
            let joined = if group.name == "and" { draft::all(tests) } else { draft::any(tests) };
            if joined.is_some() {
                list.push(joined);
            }
        }
    }
    if let Some(needed) = draft::all(needed) {
        excluded.push(Some(draft::not(needed)));
    }
    match draft::any(excluded) {
        Some(when) => Ok(vec![json!({"drop": {}, "when": when})]),
        None => Ok(Vec::new()),
    }
}

fn records(settings: &Section) -> Vec<Value> {
    settings.ignore("enable_ruby");
    let mut fields = Map::new();
    for Directive { settings, .. } in children(settings, &["record"]) {
        for key in settings.keys() {
            let Some(setting) = settings.get(key) else { continue };
            if let Some(template) = template(setting.value).or_else(|| setting.reject("Ruby is not run")) {
                fields.insert(key.into(), template.into());
            }
        }
    }
    let mut transforms = Vec::new();
    if !fields.is_empty() {
        transforms.push(json!({"set": {"fields": fields}}));
    }
    if let Some(setting) = settings.get("remove_keys") {
        let names: Vec<_> = list(setting.value).iter().map(|key| field(key)).collect();
        transforms.push(json!({"remove": {"fields": names}}));
    }
    transforms
}

/// `None` if a placeholder is more than a field.
fn template(value: &str) -> Option<String> {
    let value = value.replace("#{Socket.gethostname}", "${hostname}");
    let mut rest = value.as_str();
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after.split_once('}')?;
        let name = match inside.strip_prefix("record[").filter(|path| path.ends_with(']')) {
            Some(path) => field(&format!("$[{path}")),
            None if inside == "hostname" => "millrace.host".into(),
            None => inside.into(),
        };
        let is_name = name.chars().all(|character| character.is_alphanumeric() || "_.-@/".contains(character));
        let calls_method = inside.contains('.') && !inside.ends_with(']');
        if !is_name || calls_method {
            return None;
        }
        out += &format!("{}${{{name}}}", literal(before));
        rest = after;
    }
    Some(out + &literal(rest))
}
