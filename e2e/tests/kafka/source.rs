use millrace_e2e::{LineCheck, Rig, equal, eventually, free_port, java::flume_agent, numbered, sleep};
use serde_json::json;

use crate::{DELIVERED, Shared};

/// From a file to Kafka, through Flume's source and sink, and from Kafka again.
pub fn flume_reads_the_sink_and_the_source_reads_flume(shared: &Shared) {
    for topic in ["to-flume", "from-flume", "from-flume-as-text"] {
        shared.kafka().ask(&format!("create {topic} 2"));
    }
    let writing = shared.writing("topic: to-flume, format: flume", "{set: {fields: {country: Zürich}}}");
    writing.write("a.log", numbered(0..1000));
    writing.once("");
    let broker = format!("127.0.0.1:{}", shared.kafka().port);
    let port = free_port();
    let sink = |name: &str, topic: &str, is_avro: bool| {
        format!(
            "a.channels.{name}.type = memory
             a.channels.{name}.capacity = 2000
             a.channels.{name}.transactionCapacity = 1000
             a.sinks.{name}.type = org.apache.flume.sink.kafka.KafkaSink
             a.sinks.{name}.channel = {name}
             a.sinks.{name}.kafka.bootstrap.servers = {broker}
             a.sinks.{name}.kafka.topic = {topic}
             a.sinks.{name}.allowTopicOverride = false
             a.sinks.{name}.useFlumeEventFormat = {is_avro}\n"
        )
    };
    let properties = format!(
        "a.sources = in ready
         a.channels = avro text
         a.sinks = avro text
         a.sources.ready.type = netcat
         a.sources.ready.bind = 127.0.0.1
         a.sources.ready.port = {port}
         a.sources.ready.channels = avro
         a.sources.in.type = org.apache.flume.source.kafka.KafkaSource
         a.sources.in.channels = avro text
         a.sources.in.kafka.bootstrap.servers = {broker}
         a.sources.in.kafka.topics = to-flume
         a.sources.in.kafka.consumer.auto.offset.reset = earliest
         a.sources.in.useFlumeEventFormat = true\n{}{}",
        sink("avro", "from-flume", true),
        sink("text", "from-flume-as-text", false),
    );
    let _flume = flume_agent(&writing, "flume", &properties, port);

    let rigs = ["topics: [from-flume], format: flume", "topics: [from-flume-as-text]"].map(|it| shared.reading(it));
    let runs = rigs.each_ref().map(Rig::run);
    for run in &runs {
        eventually(90, || LineCheck::of_numbered(1000, run.messages()).each_once());
    }
    let event = &runs[0].documents()[0];
    assert_eq!([&event["country"], &event["kafka"]["topic"]], [&json!("Zürich"), &json!("from-flume")], "{event}");
    assert!(event["millrace"]["file"].as_str().unwrap().ends_with("a.log"), "{event}");
}

pub fn it_starts_at_the_end_only_once_and_names_a_missing_topic_and_deleted_records(shared: &Shared) {
    shared.kafka().ask("create old 1");
    shared.kafka().ask("write old 100 110");
    let rig = shared.reading("topics: [old, later], start: end, group: from-the-end");
    let mut run = rig.run();
    run.until_fault("the topic later does not exist; create it");
    shared.kafka().ask("create later 1");
    shared.kafka().ask("write later 0 10");
    run.until_no_fault();
    run.until_metric(DELIVERED, 10);
    assert!(run.terminate().success());

    shared.kafka().ask("write old 10 20");
    run.start_again();
    eventually(60, || LineCheck::of_numbered(20, run.messages()).each_once());
    assert!(run.terminate().success());

    shared.kafka().ask("write old 200 205");
    shared.kafka().ask("write old 20 30");
    shared.kafka().ask("delete-before old 25");
    run.start_again();
    run.until_fault("Kafka has deleted records of old [0] before they were read");
    eventually(60, || LineCheck::of_numbered(30, run.messages()).each_once());
}

pub fn it_commits_nothing_undelivered_and_a_rebalance_doubles_nothing_in_files(shared: &Shared) {
    const COUNT: usize = 400_000;
    shared.kafka().ask("create moving 4");
    shared.kafka().ask(&format!("write moving 0 {}", COUNT / 2));
    let rig = Rig::optimized();
    let brokers = shared.kafka().brokers();
    rig.pipeline(&format!(
        "sources: [{{name: in, kafka: {{{brokers}, topics: [moving], group: moving}}}}],
         sinks: [{{name: out, file: {{path: blocked/out, format: text}}}}]"
    ));
    rig.write("blocked", "");
    let mut first = rig.aggregator("first", free_port(), "--ephemeral");
    first.until_fault("blocked");
    // Long enough for it to pause.
    sleep(5000);
    assert_eq!(shared.kafka().ask("committed moving"), 0);

    std::fs::remove_file(rig.path("blocked")).unwrap();
    eventually(60, || equal(first.metric(DELIVERED) > 0, true));
    let mut second = rig.aggregator("second", free_port(), "--ephemeral");
    for start in (COUNT / 2..COUNT).step_by(COUNT / 8) {
        shared.kafka().ask(&format!("write moving {start} {}", start + COUNT / 8));
        if start == COUNT * 3 / 4 {
            assert!(first.terminate().success());
        }
    }
    eventually(90, || equal(shared.kafka().ask("committed moving"), COUNT));
    assert!(second.terminate().success());
    LineCheck::of_numbered(COUNT, rig.published_lines("blocked/out")).each_once().unwrap();
}
