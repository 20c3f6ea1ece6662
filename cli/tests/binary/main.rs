//! The binary as people use it, on loopback, against mocks that can be made to fail.

mod agent;
mod backpressure;
mod batching;
mod commands;
mod delivery;
mod docker_and_fluent_bit;
mod edits;
mod elasticsearch;
mod files;
mod framing;
mod held;
mod hop;
mod import;
mod import_kafka_s3;
mod listeners;
mod metrics;
mod model;
mod otlp;
mod redaction;
mod relay;
mod retention;
mod rolling;
mod s3;
mod shutdown;
mod status;

use millrace_e2e::{LineCheck, MockStore, Process, Rig, until_reaches};

const CONSOLE: &str = "{name: out, console: {}}";

const SETTLED: &str = "millrace_sidecar_settled_events_total";
const DELIVERED: &str = "millrace_sink_delivered_events_total";
const PENDING: &str = "millrace_sink_pending_events";

fn rig() -> Rig {
    Rig::new(env!("CARGO_BIN_EXE_millrace"))
}

/// A rig whose pipeline prints the files that `file`, the inside of a `file` source, names.
fn printing(file: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: app, file: {{{file}}}}}], sinks: [{CONSOLE}]"));
    rig
}

/// A rig whose pipeline sends `logs/*.log` to `store`. `more` is further fields of the spec.
fn storing(store: &MockStore, more: &str) -> Rig {
    sending_to(&store.sink(), more)
}

/// As [`storing`], to any sinks.
fn sending_to(sinks: &str, more: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [logs/*.log]}}}}], sinks: [{sinks}], {more}"));
    rig
}

#[track_caller]
fn until_printed(process: &Process, count: usize) {
    // Counting is much cheaper than parsing, which would take the CPU from the process that is waited for.
    until_reaches(count as u64, || process.lines().len().min(count) as u64);
    LineCheck::of_numbered(count, process.messages()).each_once().unwrap();
}

#[track_caller]
fn until_stored(store: &MockStore, count: usize) {
    until_reaches(count as u64, || store.count().min(count as u64));
    LineCheck::of_numbered(count, store.messages()).each_once().unwrap();
}
