//! What a draft's events have, and where they go.

use serde_json::Value;

use super::{Condition, Draft};
use crate::import::note::{Note, Severity};

/// Whether a test or a template in this JSON reads the field.
pub(super) fn reads(json: &str, field: &str) -> bool {
    let forms = ["\"field\":\"F\"", "\"field\":\"F.", "${F}", "${F.", "${F:"];
    forms.iter().any(|form| json.contains(&form.replace('F', field)))
}

fn writes_only_messages(sink: &Value) -> bool {
    ["hdfs", "file", "s3", "kafka"].iter().any(|kind| sink[kind]["format"] == "text")
}

/// Whether it sets, moves or removes the field.
fn changes(transform: &Value, field: &str) -> bool {
    let steps = transform.as_object().into_iter().flatten().filter(|(kind, _)| *kind != "when");
    steps.map(|(_, step)| step["fields"].to_string()).any(|fields| fields.contains(&format!("\"{field}\"")))
}

impl Draft {
    /// One for each field that the import has made up to hold a tag, a part of one, or a route.
    pub(super) fn helper_field_notes(&self) -> Vec<Note> {
        let mut named = Vec::new();
        let mut notes = Vec::new();
        for item in &self.transforms {
            let text = item.value.to_string();
            for name in text.split('"').filter(|word| word.starts_with("fluentd_") && !word.contains(' ')) {
                if !named.contains(&name.to_owned()) {
                    named.push(name.to_owned());
                    let text = format!("{}: events also get the field {name}, which stays in them", item.origin);
                    notes.push(Note { line: item.line, severity: Severity::Warning, text });
                }
            }
        }
        notes
    }

    /// Whether an earlier step or a client may have given events another time than that of their reading.
    pub fn has_own_times(&self) -> bool {
        self.transforms.iter().any(|item| item.value.get("timestamp").is_some())
            || self.sources.iter().any(|item| ["avro", "kafka"].iter().any(|kind| item.value.get(kind).is_some()))
    }

    pub fn has_sink_to(&self, kind: &Value) -> bool {
        let place = |sink: &Value| {
            let keys = ["urls", "bucket", "path", "brokers", "topic"];
            ["hdfs", "file", "s3", "kafka"].map(|name| keys.map(|key| sink[name][key].clone()))
        };
        place(kind).as_flattened().iter().any(|part| !part.is_null())
            && self.sinks.iter().any(|item| place(&item.value) == place(kind))
    }

    /// Whether a step or a client may have given a Flume agent's events this header.
    pub fn may_have_header(&self, name: &str) -> bool {
        let takes_any = |source: &Value| {
            source.get("avro").is_some() || source.get("http").is_some() || source["kafka"]["format"] == "flume"
        };
        self.sources.iter().any(|item| takes_any(&item.value))
            || self.transforms.iter().any(|item| changes(&item.value, name))
    }

    /// The Kafka sources whose events, of those that pass `when`, still have the name of their topic in `field`.
    pub fn sources_with_topic_in(&self, field: &str, when: &Condition) -> Vec<&Value> {
        let is_for = |test: &Value, name: &Value| {
            let test = test.to_string();
            !test.contains("millrace.source") || test.contains(&name.to_string())
        };
        let keeps_topic = |name: &Value| {
            let steps = self.transforms.iter().map(|item| &item.value);
            let mut steps = steps.filter(|step| is_for(&step["when"], name) && changes(step, field));
            // A later step that looks at the field first only fills it in where it is missing.
            steps.next().is_some_and(|step| step["set"]["fields"][field] == "${kafka.topic}")
                && steps.all(|step| reads(&step["when"].to_string(), field))
        };
        let when = Value::from(when.clone());
        let sources = self.sources.iter().map(|item| &item.value);
        sources.filter(|source| is_for(&when, &source["name"]) && keeps_topic(&source["name"])).collect()
    }

    /// Takes out the steps that copy a record's place to a header, where nothing reads that or passes it on.
    pub fn remove_unread_kafka_headers(&mut self) {
        if !self.sinks.iter().all(|item| writes_only_messages(&item.value)) {
            return;
        }
        for at in (0..self.transforms.len()).rev() {
            let fields = self.transforms[at].value["set"]["fields"].as_object();
            let Some((name, Value::String(template))) = fields.and_then(|fields| fields.iter().next()) else {
                continue;
            };
            let is_header = template.starts_with("${kafka.") || (name == "offset" && template == "${millrace.offset}");
            let mut later = self.transforms[at + 1..].iter().chain(&self.sinks);
            if is_header && !later.any(|item| reads(&item.value.to_string(), name)) {
                self.transforms.remove(at);
            }
        }
    }
}
