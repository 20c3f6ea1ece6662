//! The binary as people use it, on loopback, against stand-ins that can be made to fail.
//! A test whose name begins with `f` and a number is of a way in which other collectors have lost logs.

mod commands;
mod delivery;
mod elasticsearch;
mod files;
mod framing;
mod import;
mod listeners;
mod model;
mod relay;
mod rolling;

use millrace_e2e::{LineCheck, MockStore, Process, Rig, eventually};

fn rig() -> Rig {
    Rig::new(env!("CARGO_BIN_EXE_millrace"))
}

/// A rig whose pipeline prints the files that `file`, the inside of a `file` source, names.
fn printing(file: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: app, file: {{{file}}}}}], sinks: [{{name: out, console: {{}}}}]"));
    rig
}

/// A rig whose pipeline sends `logs/*.log` to `store`. `more` is further fields of the spec.
fn storing(store: &MockStore, more: &str) -> Rig {
    let rig = rig();
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}']}}}}", store.url());
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [logs/*.log]}}}}], sinks: [{sink}], {more}"));
    rig
}

#[track_caller]
fn until_printed(process: &Process, count: usize) {
    eventually(60, || LineCheck::of_numbered(count, process.messages()).each_once());
}

#[track_caller]
fn until_stored(store: &MockStore, count: usize) {
    eventually(60, || LineCheck::of_numbered(count, store.messages()).each_once());
}
