//! The Kafka source and sink, and the channel, which is either or both.

use serde_json::{Value, json};

use super::{component::Component, kafka_client::connection, routing::Routes};
use crate::import::{
    Draft, Severity,
    draft::{self, Condition, exists, missing, set},
    kafka,
    settings::Section,
    syntax::{flume_template, literal},
};

const TUNING: &str = "batchDurationMillis flumeBatchSize kafka.flumeBatchSize requiredAcks pollTimeout \
    kafka.pollTimeout capacity transactionCapacity";

fn format(is_avro: bool) -> &'static str {
    if is_avro { "flume" } else { "text" }
}

/// Copies a part of the field `kafka`, which a record may lack.
fn header(name: &str, part: &str) -> Value {
    let mut step = set(name, format!("${{kafka.{part}}}"));
    step["when"] = exists(&format!("kafka.{part}"));
    step
}

fn consumer(settings: &Section, topics: &[&str], by_default: &'static str, is_avro: bool) -> Result<Value, String> {
    let connection = connection(settings, "consumer")?;
    let group = settings.any(&["kafka.consumer.group.id", "groupId"]).map_or("flume", |group| group.text());
    kafka::note_group(settings, group);
    if let Some(zookeeper) = settings.get("zookeeperConnect") {
        zookeeper.warn("offsets that are only in ZooKeeper are not read; let the old agent catch up before it stops");
    }
    let reset = settings.get_or_misspelled("kafka.consumer.auto.offset.reset", "kafka.auto.offset.reset");
    let start = reset.map_or(by_default, |reset| kafka::start(reset.text(), reset));
    settings.report("migrateZookeeperOffsets", Severity::NotCarriedOver, "only the offsets in Kafka count");
    settings.report_tuning(TUNING);
    Ok(kafka::source(connection, topics, Some(group), start, format(is_avro)))
}

/// With the steps that give Flume's headers.
pub(super) fn source(settings: &Section) -> Result<(Value, Vec<Value>), String> {
    if settings.get("kafka.topics.regex").is_some() {
        return Err(kafka::NO_PATTERNS.into());
    }
    let topics = settings.any(&["kafka.topics", "topic"]).ok_or("it has no kafka.topics")?.list();
    let is_avro = settings.is_on("useFlumeEventFormat");
    let kind = consumer(settings, &topics, "end", is_avro)?;
    let named = settings.section("header");
    let copy = |name| Some(header(name, &format!("headers.{}", named.text(name)?)));
    let mut steps: Vec<_> = named.keys().into_iter().filter_map(copy).collect();
    let topic = Some(settings.text("topicHeader").unwrap_or("topic"));
    let topic = topic.filter(|_| settings.flag("setTopicHeader") != Some(false));
    let place = [
        topic.map(|name| (name, set(name, "${kafka.topic}"))),
        Some(("partition", header("partition", "partition"))),
        Some(("offset", set("offset", "${millrace.offset}"))),
    ];
    for (name, mut step) in place.into_iter().flatten() {
        // A header that came in the record stays.
        step["when"] = draft::all([step.get("when").cloned(), is_avro.then(|| missing(name))]).into();
        steps.push(step);
    }
    steps.push(header("key", "key"));
    Ok((kind, steps))
}

fn producer(settings: &Section, topic: &str, is_avro: bool, draft: &Draft) -> Result<Value, String> {
    let connection = connection(settings, "producer")?;
    let codec = settings.get_or_misspelled("kafka.producer.compression.type", "kafka.compression.codec");
    settings.report("partitionIdHeader defaultPartitionId", Severity::NeedsWork, kafka::NO_PARTITIONS);
    settings.report_tuning(TUNING);
    let own = json!({
        "topic": topic,
        "key": draft.may_have_header("key").then_some("${key}"),
        "format": format(is_avro),
        "compression": codec.and_then(|codec| kafka::compression(codec.text(), codec)),
    });
    Ok(kafka::with_connection(connection, own))
}

/// One sink, or two with a test each.
pub(super) fn sinks(sink: &Component, when: &Condition, draft: &Draft) -> Result<Vec<(Value, Condition)>, String> {
    let settings = &sink.settings;
    let topic = settings.any(&["kafka.topic", "topic"]).map_or("default-flume-topic", |topic| topic.text());
    let header = settings.text("topicHeader").unwrap_or("topic");
    let topics = match settings.flag("allowTopicOverride") {
        // Then Flume does not read escapes either.
        Some(false) => kafka::topics(None, literal(topic)),
        _ => kafka::topics(Some(header).filter(|name| draft.may_have_header(name)), topic_template(sink, topic)?),
    };
    let is_avro = settings.is_on("useFlumeEventFormat");
    let translate = |(topic, test): (String, _)| Ok((producer(settings, &topic, is_avro, draft)?, test));
    let sinks = topics.into_iter().map(translate).collect::<Result<Vec<_>, String>>()?;
    if settings.flag("allowTopicOverride") != Some(false) {
        note_source_topics(sink, header, &sinks[0].0["kafka"]["brokers"], draft.sources_with_topic_in(header, when));
    }
    settings.section("header").report_unused(Severity::NotCarriedOver, "records have only Millrace's own headers");
    Ok(sinks)
}

fn topic_template(sink: &Component, topic: &str) -> Result<String, String> {
    let template = flume_template(topic)?;
    if template.contains('%') {
        sink.warn("times in a topic's name are in UTC, where Flume took its host's zone");
    }
    // A missing header gives nothing, as in Flume, unless that would leave no name.
    let is_one_header = template.starts_with("${") && template.find('}') == Some(template.len() - 1);
    Ok(if is_one_header { template } else { template.replace('}', ":-}") })
}

/// Flume's Kafka source sets the very header that overrides its sink's topic.
fn note_source_topics(sink: &Component, header: &str, brokers: &Value, sources: Vec<&Value>) {
    for source in sources {
        let is_ours = |broker: &Value| brokers.as_array().is_some_and(|ours| ours.contains(broker));
        let (severity, effect) = match source["kafka"]["brokers"].as_array().into_iter().flatten().any(is_ours) {
            true => (Severity::NeedsWork, "go back to the topic that they came from, without end"),
            false => (Severity::Warning, "go to a topic named like the one that they came from"),
        };
        let text = format!(
            "{}: as in Flume, events with a Kafka source's header {header} {effect}; \
            if that is not meant, set allowTopicOverride = false and import again",
            sink.origin
        );
        sink.settings.note(severity, text);
    }
}

/// Others may write to its topic or read it, so events still go through Kafka where the agent has both ends.
pub(super) struct Channel<'a> {
    component: Component<'a>,
    /// The source that it became, if a sink takes from it.
    source: Option<String>,
}

impl<'a> Channel<'a> {
    /// Adds its source. `None` if it is left out.
    pub fn new(component: Component<'a>, has_sink: bool, draft: &mut Draft) -> Option<Self> {
        let mut channel = Self { component, source: None };
        if has_sink {
            let Component { settings, origin, name, .. } = &channel.component;
            let start = if settings.flag("readSmallestOffset") == Some(false) { "end" } else { "beginning" };
            let kind =
                channel.component.ok_or_skip(consumer(settings, &[channel.topic()], start, channel.is_avro()))?;
            channel.source = Some(draft.add_source(settings, origin, name, kind));
        }
        Some(channel)
    }

    fn topic(&self) -> &'a str {
        self.component.settings.any(&["kafka.topic", "topic"]).map_or("flume-channel", |topic| topic.text())
    }

    fn is_avro(&self) -> bool {
        self.component.settings.flag("parseAsFlumeEvent") != Some(false)
    }

    /// Adds its sink, once all sources are known. From then on the channel's events are those of its topic.
    pub fn connect(self, routes: &mut Routes<'a>, draft: &mut Draft) {
        let Component { settings, origin, name, .. } = &self.component;
        let client = settings.section("kafka");
        match routes.events_of(name, draft) {
            Some(when) => {
                let kind = producer(settings, &literal(self.topic()), self.is_avro(), draft);
                if let Some(kind) = self.component.ok_or_skip(kind) {
                    draft.add_sink(settings, origin, name, when, kind);
                }
                if self.source.is_some() {
                    self.component.warn("events still go through its topic, which others may use too");
                }
            }
            None if self.source.is_none() => {
                return self.component.skip(Severity::NotCarriedOver, "nothing here uses it");
            }
            None => client.section("producer").report_unused(Severity::NotCarriedOver, "no source here writes to it"),
        }
        match self.source {
            Some(source) => {
                draft.add_transforms_for(std::slice::from_ref(&source), settings, origin, vec![header("key", "key")]);
                routes.feed_only_from(name, source);
            }
            None => {
                client.section("consumer").report_unused(Severity::NotNeeded, "no sink reads from it");
                routes.mark_written(name);
            }
        }
    }
}
