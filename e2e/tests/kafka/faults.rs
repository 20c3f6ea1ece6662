use millrace_e2e::{
    LineCheck, Rig, Search, connect, equal, eventually, free_port, java::Kafka, numbered, until_reaches,
};
use rustix::process::Signal;
use serde_json::json;

use crate::DELIVERED;

#[test]
fn a_million_lines_go_through_kafka_to_opensearch_once_whatever_is_killed() {
    const ROUNDS: usize = 10;
    const LINES: usize = 1_000_000;
    let writing = Rig::optimized();
    let mut kafka = Kafka::start(&writing);
    kafka.ask("create logs 6");
    let search = Search::shared();
    let brokers = kafka.brokers();
    writing.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: ['*.log']}}}}], sinks: [{{name: out, kafka: {{{brokers}, topic: logs}}}}]"
    ));
    let reading = Rig::optimized();
    reading.pipeline(&format!(
        "sources: [{{name: in, kafka: {{{brokers}, topics: [logs], format: json}}}}], sinks: [{}]",
        search.sink("index: through-kafka")
    ));
    let port = free_port();
    let mut writer = writing.aggregator("writer", port, "--ephemeral");
    let mut sidecar = writing.sidecar(&[port], "");
    let mut readers = vec![reading.aggregator("reader-0", free_port(), "--ephemeral")];

    for round in 0..ROUNDS {
        // Each fault comes while a round's lines are under way.
        let before = writer.metric(DELIVERED);
        let is_repeated = round == 1;
        if is_repeated {
            kafka.broker.signal(Signal::STOP);
        }
        writing.append(&format!("{}.log", round % 3), numbered(round * LINES / ROUNDS..(round + 1) * LINES / ROUNDS));
        // The sidecar never hears that these have reached Kafka, so they are written again.
        if is_repeated {
            eventually(60, || equal(writer.metric("millrace_sink_received_events_total") > before, true));
            sidecar.signal(Signal::STOP);
            kafka.broker.signal(Signal::CONT);
            eventually(60, || equal(writer.metric("millrace_sink_pending_events"), 0));
            sidecar.kill();
        }
        eventually(120, || (writer.metric(DELIVERED) > before).then_some(()).ok_or("nothing is delivered".into()));
        match round {
            0 | 7 => sidecar.start_again(),
            1 | 5 | 8 => {
                writer.kill();
                std::fs::remove_dir_all(writing.path("writer")).unwrap();
                writer.start_again();
                if is_repeated {
                    sidecar.start_again();
                }
            }
            2 => readers.push(reading.aggregator("reader-1", free_port(), "--ephemeral")),
            3 | 6 => {
                kafka.broker.start_again();
                connect(kafka.port);
            }
            4 => {
                readers[0].kill();
                std::fs::remove_dir_all(reading.path("reader-0")).unwrap();
                readers[0].start_again();
            }
            _ => readers[1].kill(),
        }
    }
    until_reaches(LINES as u64, || search.total("through-kafka"));
    // Records that were written twice may come last.
    let records = eventually(120, || {
        let end = kafka.ask("end logs");
        equal(&kafka.ask("committed millrace.test.in"), &end).map(|()| end)
    });
    println!("{LINES} lines were {records} records in Kafka");
    assert!(records.as_u64() > Some(LINES as u64), "no line was written twice");
    LineCheck::of_numbered(LINES, search.messages("through-kafka", json!({"match_all": {}}))).each_once().unwrap();
    readers[0].until_no_fault();
    writer.until_no_fault();
}
