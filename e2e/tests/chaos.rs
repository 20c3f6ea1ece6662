//! The delivery promise under every fault, into a real OpenSearch and into files. `make chaos` is the long form.

use millrace_e2e::{
    LineCheck, MockStore, Process, Rig, Search,
    chaos::{Chaos, Collector, Disks, Scenario, SmallDisk},
    contains, equal, eventually, free_port, numbered, setting, until_reaches,
};
use serde_json::{Value, json};
use std::{ops::Range, process::Command};

fn run_random_faults(collector: Collector, scenario: Scenario) {
    let search = Search::shared();
    let chaos = Chaos {
        collector,
        scenario,
        disks: Disks::Small,
        events: setting("CHAOS_LINES", 100_000),
        faults: setting("CHAOS_FAULTS", 40),
    };
    chaos.run(&Rig::optimized(), &search.url(), || search.messages(&chaos.index(), json!({"match_all": {}})));
}

#[test]
fn random_faults_that_wipe_aggregators_lose_nothing_and_double_nothing_in_the_store() {
    run_random_faults(Collector::Sidecar, Scenario::EphemeralReplaced);
}

#[test]
fn random_faults_and_orderly_rollouts_of_ephemeral_aggregators_double_nothing_even_in_files() {
    run_random_faults(Collector::Sidecar, Scenario::EphemeralOrderly);
}

#[test]
fn random_faults_with_persistent_aggregators_double_nothing_even_in_files() {
    run_random_faults(Collector::Sidecar, Scenario::Persistent);
}

#[test]
fn random_faults_that_wipe_aggregators_lose_nothing_through_the_agent() {
    run_random_faults(Collector::Agent, Scenario::EphemeralReplaced);
}

#[test]
fn random_faults_and_orderly_rollouts_double_nothing_through_the_agent() {
    run_random_faults(Collector::Agent, Scenario::EphemeralOrderly);
}

#[test]
fn random_faults_with_persistent_aggregators_double_nothing_through_the_agent() {
    run_random_faults(Collector::Agent, Scenario::Persistent);
}

/// Ten times what the queue holds goes to two indices, of which one is read-only or closed.
fn flow_past_a_blocked_index(prefix: &str, flags: &str, [block, lift]: [(&str, Option<Value>); 2]) {
    const EVENTS: u64 = 20_000;
    let search = Search::shared();
    let rig = Rig::optimized();
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: '{prefix}-${{to}}'}}}}", search.url());
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sink}], aggregator: {{queueSize: 1Mi}},
         transforms: [{{json: {{}}}}, {{remove: {{fields: [padding]}}}}]"
    ));
    let change = |(request, body): (&str, _)| {
        assert_eq!(search.call(&request.replace("INDEX", &format!("{prefix}-blocked")), body)["acknowledged"], true);
    };
    change(("PUT /INDEX", None));
    change(block);
    let write = |numbers: Range<u64>| {
        let event = |number: u64| {
            let padding: String = std::iter::repeat_with(fastrand::alphanumeric).take(550).collect();
            let index = if number.is_multiple_of(4) { "blocked" } else { "open" };
            format!("{}\n", json!({"to": index, "message": format!("line {number}"), "padding": padding}))
        };
        rig.append("a.log", numbers.map(event).collect::<String>());
    };
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, flags);
    let sidecar = rig.sidecar(&[port], "");
    write(0..EVENTS / 2);
    until_reaches(EVENTS / 4, || search.total(&format!("{prefix}-open")).min(EVENTS / 4));
    aggregator.kill();
    if flags == "--ephemeral" {
        rig.shell("rm -r aggregator");
    }
    aggregator.start_again();
    write(EVENTS / 2..EVENTS);
    sidecar.until_metric("millrace_sidecar_settled_events_total", EVENTS as usize);
    aggregator.until_metric("millrace_queue_bytes", 0);
    assert_eq!(search.total(&format!("{prefix}-open")), EVENTS / 4 * 3);
    let sink = || aggregator.status()["aggregator"]["sinks"][0].take();
    // After a kill, the batches that were in hand are set aside twice in a folder, and once in the store.
    eventually(60, || equal(sink()["heldInStore"].as_u64().unwrap() >= EVENTS / 4, true));
    contains(sink()["error"].to_string(), "set aside").unwrap();

    change(lift);
    aggregator.until_metric("millrace_sink_pending_events", 0);
    aggregator.until_metric("millrace_fault", 0);
    let messages = search.messages(&format!("{prefix}-open,{prefix}-blocked"), json!({"match_all": {}}));
    LineCheck::of_numbered(EVENTS as usize, messages).each_once().unwrap();
    assert_eq!(sink()["received"], sink()["delivered"]);
    assert_eq!(search.total(&format!("{prefix}-dead-letters")), 0);
}

#[test]
fn events_flow_past_a_read_only_index_through_the_loss_of_an_ephemeral_aggregator() {
    let read_only = |is_set| ("PUT /INDEX/_settings", Some(json!({"index.blocks.write": is_set})));
    flow_past_a_blocked_index("held-ephemeral", "--ephemeral", [read_only(true), read_only(false)]);
}

#[test]
fn events_flow_past_a_closed_index_through_a_kill_of_an_aggregator_with_storage() {
    flow_past_a_blocked_index("held-volume", "--volume", [("POST /INDEX/_close", None), ("POST /INDEX/_open", None)]);
}

#[test]
fn events_that_are_set_aside_follow_an_edit_of_the_index() {
    let search = Search::shared();
    let rig = Rig::optimized();
    let write_to = |index: &str| {
        let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: {index}}}}}", search.url());
        rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sink}]"));
    };
    search.call("PUT /held-before", Some(json!({"settings": {"index.blocks.write": true}})));
    write_to("held-before");
    rig.append("a.log", numbered(0..100));
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.sidecar(&[port], "--once").until_success();
    assert_eq!(aggregator.metric("millrace_sink_held_events"), 100);

    write_to("held-after");
    aggregator.until_metric("millrace_sink_delivered_events_total", 100);
    LineCheck::of_numbered(100, search.messages("held-after", json!({"match_all": {}}))).each_once().unwrap();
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
    limited.arg(aggregator.get_program()).args(aggregator.get_args()).current_dir(rig.path("."));
    let _aggregator = Process::start(limited, &rig.path("limited"));
    store.open();
    until_reaches(lines, || store.offered() as u64);
}
