use serde_json::{Map, Value, json};

use super::{
    directives::{Directive, children, list},
    parsers,
};
use crate::import::{
    Weight, draft,
    settings::Section,
    syntax::{literal, ruby_pattern},
};

pub(super) fn translate(filter: &Directive) -> Result<Vec<Value>, String> {
    let settings = &filter.settings;
    settings.tuning("@id @log_level log_level");
    match filter.kind() {
        "grep" => grep(settings),
        "record_transformer" | "record_modifier" => Ok(records(settings)),
        "parser" => {
            let keeps_all = settings.flag("reserve_data") == Some(true);
            let is_removed = settings.flag("remove_key_name_field") == Some(true);
            if !keeps_all {
                settings.note(Weight::Warning, format_args!("{}: the record's other fields are kept", filter.origin()));
            }
            parsers::translate(settings, &field(settings.need("key_name")?.value), keeps_all && !is_removed)
        }
        "stdout" => Err("millrace tap shows events as they pass".into()),
        _ => Err("Millrace has nothing of this type".into()),
    }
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
fn tests(settings: &Section, name: &str) -> Result<Vec<draft::Test>, String> {
    let test = |key: &str, pattern: &str| Some(json!({"field": field(key), "matches": ruby_pattern(pattern.trim())}));
    let older = (1..=20).filter_map(|number| settings.get(&format!("{name}{number}"))?.value.split_once(' '));
    let newer = children(settings, &[name])
        .into_iter()
        .map(|it| Ok(test(it.settings.need("key")?.value, it.settings.need("pattern")?.value)));
    older.map(|(key, pattern)| Ok(test(key, pattern))).chain(newer).collect()
}

fn grep(settings: &Section) -> Result<Vec<Value>, String> {
    let mut needed = tests(settings, "regexp")?;
    let mut excluded = tests(settings, "exclude")?;
    for group in children(settings, &["and", "or"]) {
        let join = |tests: Vec<draft::Test>| if group.name == "and" { draft::all(tests) } else { draft::any(tests) };
        needed.extend(join(tests(&group.settings, "regexp")?).map(Some));
        excluded.extend(join(tests(&group.settings, "exclude")?).map(Some));
    }
    excluded.extend(draft::all(needed).map(|needed| Some(json!({"not": needed}))));
    Ok(Vec::from_iter(draft::any(excluded).map(|when| json!({"drop": {}, "when": when}))))
}

fn records(settings: &Section) -> Vec<Value> {
    settings.get("enable_ruby");
    let mut fields = Map::new();
    for Directive { settings, .. } in children(settings, &["record"]) {
        for (key, setting) in settings.rests().into_iter().filter_map(|key| Some((key, settings.get(key)?))) {
            let template = template(setting.value).or_else(|| setting.refuse("Ruby is not run"));
            fields.extend(template.map(|template| (key.to_owned(), template.into())));
        }
    }
    let removed = settings.get("remove_keys").map(|it| list(it.value).iter().map(|key| field(key)).collect::<Vec<_>>());
    let set = (!fields.is_empty()).then(|| json!({"set": {"fields": fields}}));
    set.into_iter().chain(removed.map(|names| json!({"remove": {"fields": names}}))).collect()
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
        if !name.chars().all(|it| it.is_alphanumeric() || "_.-@/".contains(it))
            || inside.contains('.') && !inside.ends_with(']')
        {
            return None;
        }
        out = format!("{out}{}${{{name}}}", literal(before));
        rest = after;
    }
    Some(out + &literal(rest))
}
