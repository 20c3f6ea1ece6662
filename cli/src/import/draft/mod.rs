//! A pipeline while it is being put together, and its text.

mod fields;

use millrace_crds::{validation::Platform, yaml};
use serde_json::{Value, json};
use std::net::{IpAddr, Ipv4Addr};

use super::{
    note::{Lines, Note, Severity},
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
    sources: Vec<Item>,
    transforms: Vec<Item>,
    sinks: Vec<Item>,
    /// The fields that events had, and now lack, each with the line that made it.
    lacking: Vec<(usize, String)>,
    pub notes: Vec<Note>,
}

const ALWAYS_DIFFERENT: &str = "\
# As in any pipeline: an empty line gives no event, a document also has millrace and its client's tag, and each file
# that a sink writes has a unique part in its name. A record's own tag becomes app_tag where it comes with its client's,
# and an @timestamp without an offset becomes app_@timestamp.
";

/// No valid pipeline has more sources or sinks, so names beyond them need not be compared.
const MAX_NAMED_ITEMS: usize = 64;

/// A `when`, or `None` for every event.
pub type Condition = Option<Value>;

fn join(word: &str, mut tests: Vec<Value>) -> Condition {
    tests.dedup();
    if tests.len() > 1 { Some(json!({word: tests})) } else { tests.pop() }
}

pub fn all(tests: impl IntoIterator<Item = Condition>) -> Condition {
    join("all", tests.into_iter().flatten().collect())
}

pub fn any(tests: impl IntoIterator<Item = Condition>) -> Condition {
    join("any", tests.into_iter().collect::<Option<_>>()?)
}

pub fn one_of(field: &str, values: &[impl AsRef<str>]) -> Value {
    match &values.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
        [only] => json!({"field": field, "equals": only}),
        several => json!({"field": field, "in": several}),
    }
}

pub fn exists(field: &str) -> Value {
    json!({"field": field, "exists": true})
}

pub fn missing(field: &str) -> Value {
    json!({"field": field, "exists": false})
}

pub fn not(test: Value) -> Value {
    json!({"not": test})
}

pub fn set(field: &str, template: impl Into<Value>) -> Value {
    json!({"set": {"fields": {field: template.into()}}})
}

pub const POSITIONS: &str = "positions are not carried over; so as to double nothing, begin with start: end";

/// The old agents put an event in the index of its own time, however old.
pub const ANY_AGE: &str = "3650d";

/// `None` for UTC, whose names these are. Otherwise a name, or an offset.
pub fn zone(setting: Setting) -> Option<String> {
    let name = setting.text();
    let offset = ["GMT", "UTC"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let zone = match offset.split_at_checked(1) {
        _ if ["", "Z", "Etc/UTC"].contains(&offset) => return None,
        Some((sign @ ("+" | "-"), hours)) if hours.find(':').unwrap_or(hours.len()) == 1 => format!("{sign}0{hours}"),
        _ => offset.into(),
    };
    match millrace_event::time::zone(&zone) {
        Ok(_) => Some(zone),
        Err(_) => setting.reject("it names no zone, so UTC is taken"),
    }
}

/// A template for a file's whole path, as its folder and the start of its name.
pub fn folder_and_prefix(template: &str) -> (&str, &str) {
    match template.rsplit_once('/') {
        Some((folder, name)) => (folder.trim_end_matches('/'), name),
        None => (".", template),
    }
}

pub fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| "its port is not a number up to 65535".into())
}

/// A listener's fields, from its `bind`. Flume and Fluentd listen on every address by default.
pub fn listener(port: u16, bind: Option<Setting>) -> Value {
    let address = match bind {
        Some(bind) => bind_address(bind),
        None => Ipv4Addr::UNSPECIFIED.into(),
    };
    if address == Ipv4Addr::LOCALHOST {
        return json!({"port": port});
    }
    json!({"port": port, "bind": address, "listenOn": "aggregator"})
}

fn bind_address(bind: Setting) -> IpAddr {
    let address = bind.text().parse().ok();
    if address.is_none() && bind.text() != "localhost" {
        bind.note(
            Severity::NeedsWork,
            "bind takes an IP address; until it has one, only this host's clients are heard",
        );
    }
    address.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let set = members.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn legal_name(text: &str, fallback: &str) -> String {
    let name = text.to_ascii_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    match format!("{name:.36}").trim_matches('-') {
        "" => fallback.into(),
        name => name.into(),
    }
}

pub fn pipeline_name(agent: &str) -> String {
    legal_name(agent, "imported")
}

fn unique_name(name: String, items: &[Item]) -> String {
    let is_taken = items.iter().take(MAX_NAMED_ITEMS).any(|item| item.value["name"] == name);
    if is_taken { format!("{name}-{}", items.len() + 1) } else { name }
}

fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

impl Item {
    fn new(from: &Section, origin: &str, value: Value) -> Self {
        Self { line: from.line(), origin: origin.into(), value: without_nulls(value) }
    }
}

impl Draft {
    pub fn new(name: &str, line: usize) -> Self {
        Self { name: pipeline_name(name), line, ..Self::default() }
    }

    /// Adds one for each field that is lacking, and by which events are chosen or sent somewhere.
    pub fn with_notes(self, mut notes: Vec<Note>) -> Self {
        let tests = self.transforms.iter().map(|item| &item.value["when"]);
        let uses: String = tests.chain(self.sinks.iter().map(|item| &item.value)).map(Value::to_string).collect();
        for (line, field) in &self.lacking {
            if fields::reads(&uses, field) {
                let text = format!("events are chosen or sent by {field}, which they no longer get here");
                notes.push(Note { line: *line, severity: Severity::NeedsWork, text });
            }
        }
        let has_listener =
            self.sources.iter().any(|item| ["file", "exec", "kafka"].iter().all(|it| item.value.get(it).is_none()));
        for item in self.transforms.iter().chain(&self.sinks) {
            if has_listener && item.value.to_string().contains("${millrace.host}") {
                let text = format!("{}: for a listener's events, the host is the sender's address", item.origin);
                notes.push(Note { line: item.line, severity: Severity::Warning, text });
            }
        }
        notes.extend(self.helper_field_notes());
        notes.sort_by_key(|note| (!note.is_failure(), note.line));
        notes.dedup();
        Self { notes, ..self }
    }

    pub fn note_lacking(&mut self, line: usize, field: &str) {
        self.lacking.push((line, field.into()));
    }

    /// The fields of its kind, such as those under `file`.
    pub fn source_mut(&mut self, name: &str, kind: &str) -> Option<&mut Value> {
        self.sources.iter_mut().find(|item| item.value["name"] == name)?.value.get_mut(kind)
    }

    /// Returns the name that it got.
    pub fn add_source(&mut self, from: &Section, origin: &str, name: &str, kind: Value) -> String {
        let name = unique_name(legal_name(name, "sour"), &self.sources);
        self.sources.push(Item::new(from, origin, merged(json!({"name": name}), kind)));
        name
    }

    /// The transform may have a `when` of its own.
    pub fn add_transform(&mut self, from: &Section, origin: &str, when: &Condition, mut transform: Value) {
        let own = transform.get("when").filter(|own| !own.is_null()).cloned();
        transform["when"] = all([when.clone(), own]).into();
        self.transforms.push(Item::new(from, origin, transform));
    }

    /// Adds transforms for the events of these sources alone.
    pub fn add_transforms_for(&mut self, sources: &[String], from: &Section, origin: &str, transforms: Vec<Value>) {
        let when = self.is_from(sources);
        for transform in transforms {
            self.add_transform(from, origin, &when, transform);
        }
    }

    pub fn add_sink(&mut self, from: &Section, origin: &str, name: &str, when: Condition, kind: Value) {
        let name = unique_name(legal_name(name, "sink"), &self.sinks);
        self.sinks.push(Item::new(from, origin, merged(json!({"name": name, "when": when}), kind)));
    }

    /// The test for events from these of the sources.
    pub fn is_from(&self, sources: &[String]) -> Condition {
        if sources.len() >= self.sources.len() {
            return None;
        }
        Some(one_of("millrace.source", sources))
    }

    fn lists(&self) -> [(&'static str, &[Item]); 3] {
        [("sources", &self.sources), ("transforms", &self.transforms), ("sinks", &self.sinks)]
    }

    /// The commented file, once it has passed the checks.
    pub fn render(&self, file: &str, lines: &Lines) -> Result<String, Note> {
        let error = |line, reason: String| Note::error(line, format!("no pipeline for {}: {reason}", self.name));
        for (list, items) in [("sources", &self.sources), ("sinks", &self.sinks)] {
            if items.is_empty() {
                return Err(error(self.line, format!("it has no {list} that can be carried over")));
            }
        }
        let text = self.to_yaml(file, lines);
        let pipelines = yaml::parse(&text).map_err(|invalid| error(self.line, invalid.message))?;
        let mut problems =
            pipelines.iter().flat_map(|(_, pipeline)| millrace_validation::problems(pipeline, Platform::Host));
        match problems.next() {
            Some(problem) => Err(error(self.line_of(&problem.field), problem.to_string())),
            None => Ok(text),
        }
    }

    fn to_yaml(&self, file: &str, lines: &Lines) -> String {
        let mut text = String::new();
        if self.notes.iter().any(Note::is_failure) {
            text +=
                "# NOT READY TO RUN: events would be dropped or misrouted. See the lines that say \"needs work\".\n";
        }
        text += &format!("# Imported from {}.\n", file.replace(char::is_control, " "));
        text += ALWAYS_DIFFERENT;
        for note in &self.notes {
            text += &format!("# Line {}: {note}\n", lines.describe(note.line));
        }
        let heading =
            json!({"apiVersion": "millrace.dev/v1alpha1", "kind": "LogPipeline", "metadata": {"name": self.name}});
        text += &yaml::to_string(&heading);
        text += "spec:\n  # In a cluster, add a selector for the pods.\n";
        for (list, items) in self.lists() {
            if !items.is_empty() {
                text += &format!("  {list}:\n");
            }
            for Item { line, origin, value } in items {
                text += &format!("    # Line {}: {}\n", lines.describe(*line), origin.replace(char::is_control, " "));
                text.extend(yaml::to_string(&[value]).lines().map(|line| format!("    {line}\n")));
            }
        }
        text
    }

    /// The line of the configuration that a field such as `spec.sinks[2].file` came from.
    fn line_of(&self, field: &str) -> usize {
        for (list, items) in self.lists() {
            for (index, item) in items.iter().enumerate() {
                if field.starts_with(&format!("spec.{list}[{index}]")) {
                    return item.line;
                }
            }
        }
        self.line
    }
}
