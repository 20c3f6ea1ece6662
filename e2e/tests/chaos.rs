//! The delivery promise under every fault, into a real OpenSearch. `make chaos` is the long form.

use millrace_e2e::{
    Census, MockStore, Process, Rig, Search,
    chaos::{Chaos, SmallDisk},
    contains, equal, eventually, free_port, numbered, setting,
};
use serde_json::json;

#[test]
fn every_line_is_stored_once_through_random_faults() {
    let rig = Rig::released();
    let search = Search::shared();
    let chaos =
        Chaos { events: setting("CHAOS_LINES", 100_000), faults: setting("CHAOS_FAULTS", 40), fills_disks: true };
    chaos.run(&rig, &search.url(), || search.messages("chaos", json!({"match_all": {}})));
}

fn storing(store: &MockStore) -> Rig {
    let rig = Rig::released();
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}']}}}}", store.url());
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sink}]"));
    rig
}

#[test]
fn f27_a_full_disk_refuses_and_recovers_without_a_restart() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store);
    let _disk = SmallDisk::mount(&rig, "aggregator");
    let aggregator = rig.aggregator("aggregator", port, "");
    let sidecar = rig.sidecar(&[port], "");
    rig.shell("cat /dev/zero >aggregator/filler 2>/dev/null || truncate -s -300K aggregator/filler");
    rig.append("a.log", numbered(0..200_000));
    eventually(30, || contains(aggregator.log(), "No space left on device"));
    assert!(
        sidecar.metric("millrace_sidecar_settled_events_total") <= aggregator.metric("millrace_sink_pending_events")
    );
    store.open();
    eventually(120, || Census::of_numbered(200_000, store.messages()).each_once());
    assert_eq!(aggregator.metric("millrace_queue_damaged_bytes_total"), 0);
}

#[test]
fn f43_a_backlog_of_many_times_the_memory_limit_drains_with_few_descriptors() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store);
    rig.shell("head -c 720M /dev/urandom | base64 -w 6000 >a.log");
    let aggregator = rig.aggregator("aggregator", port, "");
    let lines = rig.shell("wc -l <a.log").trim().parse::<u64>().unwrap();
    assert!(rig.sidecar(&[port], "--once").wait(120).success());
    drop(aggregator);
    // Only what is counted is kept, as the test would hold it all otherwise.
    rig.shell("sed -i 's/sinks:/transforms: [{remove: {fields: [message]}}], sinks:/' pipeline.yaml");
    let mut limited = std::process::Command::new("prlimit");
    // This limit also counts what is only reserved, as most of each thread's stack is.
    limited.args(["--nofile=256", "--data=100000000"]).arg(rig.command("").get_program()).current_dir(rig.path("."));
    limited.args(format!("aggregator -f pipeline.yaml --data-dir aggregator --listen 127.0.0.1:{port}").split(' '));
    let _aggregator = Process::start(limited, &rig.path("limited"));
    store.open();
    eventually(120, || equal(store.offered() as u64, lines));
}
