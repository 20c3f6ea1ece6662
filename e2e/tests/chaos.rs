//! The delivery promise under every fault, into a real OpenSearch and into files. `make chaos` is the long form.

use millrace_e2e::{
    LineCheck, MockStore, Process, Rig, Search,
    chaos::{Chaos, Disks, Scenario, SmallDisk},
    contains, eventually, free_port, numbered, setting, until_reaches,
};
use serde_json::json;
use std::process::Command;

fn run_random_faults(scenario: Scenario) {
    let search = Search::shared();
    let chaos = Chaos {
        scenario,
        disks: Disks::Small,
        events: setting("CHAOS_LINES", 100_000),
        faults: setting("CHAOS_FAULTS", 40),
    };
    chaos.run(&Rig::optimized(), &search.url(), || search.messages(scenario.index(), json!({"match_all": {}})));
}

#[test]
fn random_faults_that_wipe_aggregators_lose_nothing_and_double_nothing_in_the_store() {
    run_random_faults(Scenario::EphemeralReplaced);
}

#[test]
fn random_faults_around_ephemeral_aggregators_double_nothing_even_in_files() {
    run_random_faults(Scenario::EphemeralRunning);
}

#[test]
fn random_faults_with_persistent_aggregators_double_nothing_even_in_files() {
    run_random_faults(Scenario::Persistent);
}

fn write_pipeline(rig: &Rig, store: &MockStore, transforms: &str) {
    let sources = "{name: app, file: {paths: [a.log]}}";
    rig.pipeline(&format!("sources: [{sources}], transforms: [{transforms}], sinks: [{}]", store.sink()));
}

#[test]
fn a_full_disk_refuses_events_and_recovers_without_a_restart() {
    let rig = Rig::optimized();
    let store = MockStore::closed();
    write_pipeline(&rig, &store, "");
    let _disk = SmallDisk::mount(&rig, "aggregator");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "");
    let sidecar = rig.sidecar(&[port], "");

    rig.shell("cat /dev/zero >aggregator/filler 2>/dev/null || truncate -s -300K aggregator/filler");
    rig.append("a.log", numbered(0..200_000));
    eventually(30, || contains(aggregator.log(), "No space left on device"));
    let settled = sidecar.metric("millrace_sidecar_settled_events_total");
    assert!(settled <= aggregator.metric("millrace_sink_pending_events"));

    store.open();
    until_reaches(200_000, || store.count());
    LineCheck::of_numbered(200_000, store.messages()).each_once().unwrap();
    assert_eq!(aggregator.metric("millrace_queue_damaged_bytes_total"), 0);
}

#[test]
fn a_backlog_of_many_times_the_memory_limit_drains_with_few_descriptors() {
    let rig = Rig::optimized();
    let store = MockStore::closed();
    write_pipeline(&rig, &store, "");
    rig.shell("head -c 720M /dev/urandom | base64 -w 6000 >a.log");
    let lines = rig.shell("wc -l <a.log").trim().parse().unwrap();
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "");
    rig.sidecar(&[port], "--once").until_success();
    drop(aggregator);

    // Only what is counted is kept, as the test would hold it all otherwise.
    write_pipeline(&rig, &store, "{remove: {fields: [message]}}");
    let aggregator =
        rig.command(&format!("aggregator -f pipeline.yaml --data-dir aggregator --listen 127.0.0.1:{port}"));
    let mut limited = Command::new("prlimit");
    // This limit also counts what is only reserved, as most of each thread's stack is.
    limited.args(["--nofile=256", "--data=100000000"]);
    // It counts what glibc keeps for each thread too, and the number of threads depends on the machine's load.
    limited.env("MALLOC_ARENA_MAX", "2");
    limited.arg(aggregator.get_program()).args(aggregator.get_args()).current_dir(rig.path("."));
    let _aggregator = Process::start(limited, &rig.path("limited"));
    store.open();
    until_reaches(lines, || store.offered() as u64);
}
