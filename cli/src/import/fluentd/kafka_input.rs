//! The inputs `kafka`, `kafka_group` and `rdkafka_group`.

use serde_json::{Value, json};

use super::{
    directives::{Directive, children, list},
    kafka_client::{Options, connection},
    parsers,
    tags::Tag,
};
use crate::import::{
    Severity,
    draft::{self, exists, set},
    kafka,
    settings::Section,
    syntax::literal,
};

const TUNING: &str = "interval max_bytes max_wait_time max_wait_ms max_wait_time_ms min_bytes max_batch_size \
    session_timeout offset_commit_interval offset_commit_threshold fetcher_max_queue_size refresh_topic_interval \
    retry_emit_limit retry_wait_seconds retry_limit disable_retry_limit connect_timeout socket_timeout";

pub(super) fn translate(source: &Directive, steps: &mut Vec<Value>) -> Result<(Value, Tag), String> {
    let settings = &source.settings;
    let sections: Vec<_> = children(settings, &["topic"]).into_iter().map(|topic| topic.settings).collect();
    let topics = match settings.text("topics") {
        Some(topics) => list(topics),
        None => sections.iter().filter_map(|topic| topic.text("topic")).map(String::from).collect(),
    };
    if topics.is_empty() {
        return Err("it has no topics".into());
    } else if topics.iter().any(|topic| topic.starts_with(['/', '^'])) {
        return Err(kafka::NO_PATTERNS.into());
    }
    let format = format(source, steps)?;
    let mut options = Options::read(settings, "kafka_configs")?;
    let (group, start) = match source.kind() {
        "kafka" => {
            source.warn("every partition is read, and not only one; after a restart it reads on from where it was");
            (None, start_of_partitions(settings, &sections))
        }
        "kafka_group" => {
            let start = if settings.flag("start_from_beginning") == Some(false) { "end" } else { "beginning" };
            (Some(settings.require("consumer_group")?.value.into()), start)
        }
        _ => {
            let start = options.take(&["auto.offset.reset"]).map_or("end", |(reset, from)| kafka::start(&reset, from));
            (Some(options.text(&["group.id"]).ok_or("it has no group.id")?), start)
        }
    };
    group.iter().for_each(|group| kafka::note_group(settings, group));
    let kind = kafka::source(connection(source, &mut options), &topics, group.as_deref(), start, format);
    options.report_unused();
    let tag = tag(settings, &topics, steps);
    steps.extend(time(source));
    steps.extend(record_fields(settings));
    source.warn("events also have the field kafka, and a record that does not parse goes on as message");
    settings.report_tuning(TUNING);
    Ok((kind, tag))
}

fn format(source: &Directive, steps: &mut Vec<Value>) -> Result<&'static str, String> {
    let settings = &source.settings;
    let name = if source.kind() == "rdkafka_group" { parsers::kind(settings) } else { settings.text("format") };
    match name.unwrap_or("json") {
        "json" => return Ok("json"),
        "text" => {
            let key = settings.text("message_key").filter(|&key| key != "message");
            steps.extend(key.map(|key| json!({"rename": {"fields": {"message": key}}})));
        }
        // The plugin throws away the time that a parser finds.
        _ => steps.extend(parsers::translate(settings, &parsers::Options { keeps_time: true, ..Default::default() })?),
    }
    Ok("text")
}

/// `kafka` has no group, and reads one partition of each topic from a fixed offset.
fn start_of_partitions(settings: &Section, topics: &[Section]) -> &'static str {
    settings.report("offset_zookeeper", Severity::Warning, draft::POSITIONS);
    let mut start = "end";
    for topic in topics.iter().chain([settings]) {
        if let Some(partition) = topic.get("partition").filter(|partition| partition.value != "0") {
            partition.note(Severity::NeedsWork, "every partition is read, so two readers of a topic would double it");
        }
        match topic.get("offset").map(|offset| (offset.value, offset)) {
            None | Some(("-1", _)) => {}
            Some(("-2" | "0", _)) => start = "beginning",
            Some((_, offset)) => offset.note(Severity::NeedsWork, "a topic is read from its beginning or its end"),
        }
    }
    start
}

fn tag(settings: &Section, topics: &[String], steps: &mut Vec<Value>) -> Tag {
    let middle = match topics {
        _ if settings.text("tag_source") == Some("record") => {
            format!("${{{}}}", settings.text("record_tag_key").unwrap_or("tag"))
        }
        [first, others @ ..] if others.iter().all(|other| other == first) => literal(first),
        _ => "${kafka.topic}".into(),
    };
    let [prefix, suffix] = ["add_prefix", "add_suffix"].map(|key| settings.text(key).map(literal));
    let parts: Vec<_> = [prefix, Some(middle), suffix].into_iter().flatten().collect();
    Tag::from_template(&parts.join("."), steps)
}

fn time(source: &Directive) -> Vec<Value> {
    let settings = &source.settings;
    let kind = settings.text("time_source").unwrap_or("now");
    if settings.is_on("use_record_time") || kind == "record" {
        let key = settings.text("record_time_key").unwrap_or("time");
        let format = settings.get("time_format");
        if let Some(format) = format.filter(|format| !format.value.contains(['z', 'Z', 's'])) {
            format.warn(parsers::TAKEN_AS_UTC);
        }
        let timestamp = json!({"field": "time_to_parse", "format": format.map(|format| format.value)});
        // The field stays, and an application's `@timestamp` has another name by now.
        let key = if key == "@timestamp" { "app_@timestamp" } else { key };
        return vec![
            json!({"rename": {"fields": {key: "time_to_parse"}, "keep": true}}),
            json!({"timestamp": timestamp, "when": exists("time_to_parse")}),
        ];
    }
    if kind != "kafka" {
        source.warn("an event has the time of its Kafka record, where Fluentd gave it the time of reading");
    }
    Vec::new()
}

fn record_fields(settings: &Section) -> Vec<Value> {
    let mut steps = Vec::new();
    if settings.is_on("add_offset_in_record") {
        let fields = json!({"kafka.topic": "kafka_topic", "kafka.partition": "kafka_partition"});
        steps.push(json!({"rename": {"fields": fields, "keep": true}}));
        steps.push(set("kafka_offset", "${millrace.offset}"));
        steps.push(json!({"convert": {"fields": {"kafka_offset": "int"}}}));
    }
    if let Some(key) = settings.text("kafka_message_key") {
        steps.push(json!({"rename": {"fields": {"kafka.key": key}, "keep": true}}));
    }
    if settings.is_on("add_headers") {
        steps.push(json!({"json": {"field": "kafka.headers", "keep": true}, "when": exists("kafka.headers")}));
    }
    steps
}
