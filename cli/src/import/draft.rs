//! A pipeline while it is being put together, and its text.

use millrace_crds::{validation::Platform, yaml};
use serde_json::{Value, json};
use std::{fmt::Write, net::IpAddr};

use super::{
    Note, Weight,
    settings::{Section, Setting},
};

/// A source, transform or sink, with the line that it came from.
struct Item {
    line: usize,
    origin: String,
    value: Value,
}

#[derive(Default)]
pub struct Draft {
    pub name: String,
    line: usize,
    lists: [Vec<Item>; 3],
    pub notes: Vec<Note>,
}

const LISTS: [&str; 3] = ["sources", "transforms", "sinks"];

/// A `when`, or `None` for every event.
pub type Test = Option<Value>;

fn join(word: &str, mut tests: Vec<Value>) -> Test {
    tests.dedup();
    if tests.len() > 1 { Some(json!({word: tests})) } else { tests.pop() }
}

pub fn all(tests: impl IntoIterator<Item = Test>) -> Test {
    join("all", tests.into_iter().flatten().collect())
}

pub fn any(tests: impl IntoIterator<Item = Test>) -> Test {
    join("any", tests.into_iter().collect::<Option<_>>()?)
}

pub fn one_of(field: &str, values: &[impl AsRef<str>]) -> Value {
    match &values.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
        [only] => json!({"field": field, "equals": only}),
        several => json!({"field": field, "in": several}),
    }
}

pub fn exists(field: &str, exists: bool) -> Test {
    Some(json!({"field": field, "exists": exists}))
}

pub fn set(field: &str, template: impl Into<Value>) -> Value {
    json!({"set": {"fields": {field: template.into()}}})
}

/// A listener's fields, from its `bind`.
pub fn listener(port: u16, bind: Option<Setting>, by_default: &str) -> Value {
    let address = match bind.map_or(by_default, |it| it.word()) {
        "localhost" => None,
        text => {
            text.parse::<IpAddr>().ok().or_else(|| bind?.refuse("bind takes an IP address, so it listens on loopback"))
        }
    };
    let address = address.filter(|&address| address != IpAddr::from([127, 0, 0, 1]));
    json!({"port": port, "bind": address, "listenOn": address.map(|_| "aggregator")})
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            members.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn legal_name(text: &str, fallback: &str) -> String {
    let name = text.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    Some(format!("{name:.36}").trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or(fallback).into()
}

impl Draft {
    pub fn new(name: &str, line: usize) -> Self {
        Self { name: legal_name(name, "imported"), line, ..Self::default() }
    }

    pub fn with_notes(self, notes: Vec<Note>) -> Self {
        Self { notes, ..self }
    }

    fn add(&mut self, list: usize, from: &Section, origin: &str, value: Value) {
        self.lists[list].push(Item { line: from.line(), origin: origin.into(), value: without_nulls(value) });
    }

    fn add_named(&mut self, list: usize, from: &Section, origin: &str, name: &str, fields: [Value; 2]) -> String {
        let name = legal_name(name, &LISTS[list][..4]);
        let place = self.lists[list].len() + 1;
        let is_taken = self.lists[list].iter().take(64).any(|item| item.value["name"] == name);
        let name = if is_taken { format!("{name}-{place}") } else { name };
        let members = fields.into_iter().flat_map(|it| it.as_object().cloned().unwrap_or_default());
        self.add(list, from, origin, [("name".into(), json!(name))].into_iter().chain(members).collect());
        name
    }

    /// Returns the name that it got.
    pub fn source(&mut self, from: &Section, origin: &str, name: &str, kind: Value) -> String {
        self.add_named(0, from, origin, name, [kind, Value::Null])
    }

    /// The step may have a `when` of its own.
    pub fn transform(&mut self, from: &Section, origin: &str, when: &Test, mut step: Value) {
        step["when"] = all([when.clone(), step.get("when").cloned().filter(|own| !own.is_null())]).into();
        self.add(1, from, origin, step);
    }

    pub fn sink(&mut self, from: &Section, origin: &str, name: &str, when: Test, kind: Value) {
        self.add_named(2, from, origin, name, [json!({"when": when}), kind]);
    }

    /// The test for events from these of the sources.
    pub fn is_from(&self, sources: &[String]) -> Test {
        (sources.len() < self.lists[0].len()).then(|| one_of("millrace.source", sources))
    }

    /// The commented file, once it has passed the checks.
    pub fn render(&self, file: &str) -> Result<String, Note> {
        let error =
            |line, text| Note { line, weight: Weight::Error, text: format!("no pipeline for {}: {text}", self.name) };
        let mut text = format!("# Imported from {}.\n", file.replace(char::is_control, " "));
        self.notes.iter().for_each(|note| writeln!(text, "# Line {note}").expect("writing to memory"));
        text += &yaml::to_string(
            &json!({"apiVersion": "millrace.dev/v1alpha1", "kind": "LogPipeline", "metadata": {"name": self.name}}),
        );
        text += "spec:\n  # In a cluster, add a selector for the pods.\n";
        for (list, items) in LISTS.iter().zip(&self.lists) {
            match *list {
                _ if !items.is_empty() => text += &format!("  {list}:\n"),
                "transforms" => {}
                _ => return Err(error(self.line, format!("it has no {list} that can be carried over"))),
            }
            for Item { line, origin, value } in items {
                text += &format!("    # Line {line}: {}\n", origin.replace(char::is_control, " "));
                text.extend(yaml::to_string(&[value]).lines().map(|line| format!("    {line}\n")));
            }
        }
        let pipelines = yaml::parse(&text).map_err(|it| error(self.line, it.message))?;
        let Some(problem) = millrace_validation::problems(&pipelines[0].1, Platform::Host).into_iter().next() else {
            return Ok(text);
        };
        let item = LISTS.iter().zip(&self.lists).find_map(|(list, items)| {
            items.get(problem.field.strip_prefix(&format!("spec.{list}["))?.split(']').next()?.parse::<usize>().ok()?)
        });
        Err(error(item.map_or(self.line, |item| item.line), problem.to_string()))
    }
}
