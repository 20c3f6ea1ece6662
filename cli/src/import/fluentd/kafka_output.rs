//! The outputs `kafka`, `kafka_buffered`, `kafka2`, `rdkafka` and `rdkafka2`.

use serde_json::{Value, json};

use super::{
    directives::{Directive, child, field, list},
    kafka_client::{Options, connection},
    placeholders::Placeholders,
    records,
};
use crate::import::{
    Severity,
    draft::{Condition, set},
    kafka,
    settings::Section,
    syntax::literal,
};

const TUNING: &str = "max_send_retries required_acks ack_timeout idempotent share_producer kafka_agg_max_bytes \
    kafka_agg_max_messages max_buffer_size max_buffer_bytesize connect_timeout socket_timeout max_enqueue_retries \
    enqueue_retry_backoff rdkafka_buffering_max_ms rdkafka_buffering_max_messages rdkafka_message_max_bytes \
    rdkafka_message_max_num rdkafka_delivery_handle_poll_timeout";

/// Flags that have no counterpart, each with what to say if it is on.
const FLAGS: [(&str, Severity, &str); 7] = [
    ("use_default_for_unknown_topic", Severity::NeedsWork, "events wait until their topic exists"),
    ("discard_kafka_delivery_failed", Severity::NotCarriedOver, "events wait for the brokers instead"),
    ("get_kafka_client_log", Severity::NotCarriedOver, "the sink's status tells what is wrong"),
    ("exclude_topic_key", Severity::NotCarriedOver, "the field stays in the record"),
    ("exclude_message_key", Severity::NotCarriedOver, "the field stays in the record"),
    ("exclude_partition_key", Severity::NotCarriedOver, "the field stays in the record"),
    ("exclude_partition", Severity::NotCarriedOver, "the field stays in the record"),
];

pub(super) fn is_one(output: &Directive) -> bool {
    ["kafka", "kafka_buffered", "kafka2", "rdkafka", "rdkafka2"].contains(&output.kind())
}

/// One sink, or two with a test each.
pub(super) fn translate(
    output: &Directive,
    format: Option<&str>,
    placeholders: &mut Placeholders,
    steps: &mut Vec<Value>,
) -> Result<Vec<(Value, Condition)>, String> {
    let settings = &output.settings;
    let topics = topics(output, placeholders)?;
    let mut options = Options::read(settings, "rdkafka_options")?;
    let connection = connection(output, &mut options);
    let own_codec = settings.get("compression_codec").map(|codec| (codec.value.into(), codec));
    let codec = options.take(&["compression.codec", "compression.type"]).or(own_codec);
    let compression = codec.and_then(|(name, from)| kafka::compression(&name, from));
    options.report_unused();
    let key_field = settings.text("message_key_key").unwrap_or("message_key");
    let key = format!("${{{key_field}:-{}}}", settings.text("default_message_key").unwrap_or_default());
    steps.extend(added_fields(settings, placeholders));
    if let Some(fields) = settings.get("exclude_fields") {
        let is_in = |template: &String, name: &str| {
            template.contains(&format!("${{{name}:")) || *template == format!("${{{name}}}")
        };
        let is_used =
            |name: &String| topics.iter().map(|(topic, _)| topic).chain([&key]).any(|it| is_in(it, &field(name)));
        match list(fields.value).iter().any(is_used) {
            true => fields.note(Severity::NeedsWork, "the topic or the key is made of a field that this removes"),
            false => fields.warn("any other sink of these events loses the fields too"),
        }
        steps.push(records::removal(fields));
    }
    report_differences(output, format);
    let sink = |topic| json!({"topic": topic, "key": key, "format": format, "compression": compression});
    Ok(topics
        .into_iter()
        .map(|(topic, test)| (kafka::with_connection(connection.clone(), sink(topic)), test))
        .collect())
}

fn topics(output: &Directive, placeholders: &mut Placeholders) -> Result<Vec<(String, Condition)>, String> {
    let settings = &output.settings;
    let is_by_chunk = output.kind().ends_with('2');
    if is_by_chunk && let Some(topic) = settings.text("topic") {
        settings.report("topic_key default_topic", Severity::NotNeeded, "topic comes before it");
        if topic.contains('%') {
            output.warn("times in a topic's name are each event's own, in UTC");
        }
        return Ok(kafka::topics(None, placeholders.template(topic)?));
    }
    let key = settings.text("topic_key").unwrap_or("topic");
    // These see only the fields that their buffer is keyed by.
    let chunk_keys = child(settings, "buffer").map(|buffer| buffer.argument).filter(|keys| !keys.is_empty());
    let sees_key = !is_by_chunk || list(chunk_keys.unwrap_or("topic")).iter().any(|name| name == key);
    let fallback = match settings.text("default_topic") {
        Some(topic) => literal(topic),
        None => placeholders.tag.template().ok_or("its topic is the tag, which is not worked out")?,
    };
    Ok(kafka::topics(sees_key.then(|| field(key)).as_deref(), fallback))
}

/// What the older outputs have in place of `<inject>`.
fn added_fields(settings: &Section, placeholders: &Placeholders) -> Vec<Value> {
    let mut steps = Vec::new();
    if settings.is_on("output_include_time") {
        let format = settings.get("time_format").inspect(|format| format.warn("the time is in UTC"));
        steps.push(set("time", format.map_or("%s".into(), |format| format.value.replace("%L", "%3f"))));
        steps.extend(format.is_none().then(|| json!({"convert": {"fields": {"time": "int"}}})));
    }
    if settings.is_on("output_include_tag") {
        match placeholders.tag.template() {
            Some(tag) => steps.extend((tag != "${tag}").then(|| set("tag", tag))),
            None => settings.report("output_include_tag", Severity::NotCarriedOver, "the tags are not worked out"),
        }
    }
    steps
}

fn report_differences(output: &Directive, format: Option<&str>) {
    let settings = &output.settings;
    output.warn(match format {
        Some(_) => "each record is the message, with no line end",
        None => "each record's JSON also has @timestamp and millrace",
    });
    output.warn("only a record's key chooses its partition, by murmur2 as in Java, so a key may move to another");
    settings.report("default_partition partition_key", Severity::NeedsWork, kafka::NO_PARTITIONS);
    settings.report("default_partition_key partition_key_key", Severity::NotCarriedOver, kafka::NO_PARTITIONS);
    settings.report("record_key", Severity::NeedsWork, "a record is the whole event or its message");
    settings.report(
        "headers headers_from_record",
        Severity::NotCarriedOver,
        "records have only Millrace's own headers",
    );
    for (key, severity, text) in FLAGS {
        if settings.is_on(key) {
            settings.report(key, severity, text);
        }
    }
    settings.report_tuning(TUNING);
}
