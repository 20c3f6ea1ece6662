//! Millrace's two tiers, with default settings, and with a disk that dies with the aggregator, as in a cluster.

use millrace_e2e::{MockBucket, Process, Rig, free_port, sleep};
use std::time::Instant;

use crate::{
    cost::Cost,
    input::{POD_FOLDER, Source},
    rows::{Hop, Setup, Sink},
};

/// Returns a sidecar, the aggregator, and then whatever else the row needs.
pub fn start(setup: &Setup) -> Vec<Process> {
    let Setup { row, rig, input, .. } = setup;
    let mut others = Vec::new();
    if row.sink == Sink::Avro {
        others.push(start_flume_receiver(setup));
    }
    let source = source(setup);
    let sinks = sinks(setup);
    rig.pipeline(&format!("sources: [{{name: app, {source}}}], transforms: [{}], sinks: [{sinks}]", row.transforms));
    let tls = match row.hop {
        Hop::Plaintext => "",
        Hop::Tls => {
            rig.create_hop_certificate();
            "--tls-dir ."
        }
    };
    let hop = free_port();
    let aggregator = rig.aggregator("aggregator", hop, &format!("--ephemeral {tls}"));
    let sidecar = match row.input.source {
        Source::Sidecars(count) => {
            others.extend((1..count).map(|pod| start_in_pod(rig, pod, hop)));
            start_in_pod(rig, 0, hop)
        }
        Source::Container => rig.sidecar(&[hop], &pod_logs_flag(input)),
        Source::Files(_) | Source::Listener(_) => rig.sidecar(&[hop], tls),
    };
    [sidecar, aggregator].into_iter().chain(others).collect()
}

/// Sends the `events` in `input` through both tiers to a real server. `spec` is the rest of the pipeline.
pub fn deliver(input: &Rig, events: usize, source: &str, spec: &str) -> Cost {
    let rig = Rig::optimized();
    rig.pipeline(&format!("sources: [{{name: app, {source}}}], {spec}"));
    let hop = free_port();
    let aggregator = rig.aggregator("aggregator", hop, "--ephemeral");
    let began = Instant::now();
    let sidecar = rig.sidecar(&[hop], &pod_logs_flag(input));
    while aggregator.metric("millrace_sink_delivered_events_total") < events as u64 {
        sleep(20);
    }
    Cost::of(&[sidecar, aggregator], began)
}

fn pod_logs_flag(input: &Rig) -> String {
    format!("--pod-logs {}", input.path(POD_FOLDER).display())
}

fn source(setup: &Setup) -> String {
    match setup.row.input.source {
        Source::Files(_) => format!("file: {{paths: ['{}']}}", setup.input.path("logs/*.log").display()),
        Source::Sidecars(_) => "file: {paths: ['*.log']}".into(),
        Source::Container => "stdout: {}".into(),
        Source::Listener(client) => format!("{}: {{port: {}}}", client.source_kind(), setup.listener_port),
    }
}

fn sinks(setup: &Setup) -> String {
    match setup.row.sink {
        Sink::Bulk(count) => (0..count).map(|number| bulk_sink(setup, number)).collect::<Vec<_>>().join(", "),
        Sink::SlowBulk | Sink::Backlog => bulk_sink(setup, 0),
        Sink::Files => "{name: out, file: {path: out}}".into(),
        Sink::Console => "{name: out, console: {}}".into(),
        Sink::Otlp => format!("{{name: out, otlp: {{endpoint: 'http://127.0.0.1:{}'}}}}", setup.store_port),
        Sink::Kafka => format!("{{name: out, kafka: {{brokers: ['127.0.0.1:{}'], topic: logs}}}}", setup.store_port),
        Sink::S3(compression) => format!(
            "{{name: out, s3: {{{}, path: logs, compression: {compression}, roll: {{idle: 1500ms}}}}}}",
            MockBucket::fields(setup.store_port)
        ),
        Sink::Avro => format!("{{name: out, avro: {{hosts: [{{address: '127.0.0.1:{}'}}]}}}}", setup.listener_port),
    }
}

fn bulk_sink(setup: &Setup, number: usize) -> String {
    format!("{{name: s{number}, elasticsearch: {{hosts: ['http://127.0.0.1:{}'], index: logs}}}}", setup.store_port)
}

/// Another Millrace, which is not measured, takes Flume's place and passes the events on to be counted.
fn start_flume_receiver(setup: &Setup) -> Process {
    let source = format!("{{name: in, avro: {{port: {}}}}}", setup.listener_port);
    setup.rig.pipeline(&format!("sources: [{source}], sinks: [{}]", bulk_sink(setup, 0)));
    setup.rig.rename("pipeline.yaml", "next.yaml");
    setup.rig.start("next", "run -f next.yaml").until_ready()
}

fn start_in_pod(rig: &Rig, pod: usize, hop: u16) -> Process {
    let folder = rig.path(format!("pods/{pod}"));
    std::fs::create_dir_all(&folder).unwrap();
    let mut command = rig.command(&format!("sidecar -f ../../pipeline.yaml --data-dir data --to 127.0.0.1:{hop}"));
    command.current_dir(folder);
    Process::start(command, &rig.path("sidecars"))
}
