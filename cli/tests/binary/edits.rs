//! An edit is prepared and then committed, so one that cannot run changes nothing. After a restart it stops only
//! the part that cannot start.

use millrace_e2e::{MockStore, Process, Rig, contains, equal, eventually, free_port, numbered};
use std::net::TcpListener;

use crate::{CONSOLE, DELIVERED, PENDING, sending_to, until_printed, until_stored};

const LOST: &str = "millrace_sink_lost_events_total";

#[test]
fn an_edit_that_cannot_start_leaves_the_sinks_and_their_backlogs_alone_until_it_can() {
    let down = MockStore::closed();
    let other = MockStore::start();
    let files = "{name: files, file: {path: out, format: text}}";
    let rig = sending_to(&format!("{}, {files}", down.sink()), "");
    let with_sinks = |sinks: &str| {
        rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [logs/*.log]}}}}], sinks: [{sinks}, {files}]"));
    };
    rig.append("logs/a.log", numbered(0..10));
    let run = rig.run();
    run.until_metric(&format!("{DELIVERED} sink=\"files\""), 10);

    rig.write("key", "has a space");
    with_sinks(&format!("{{name: other, elasticsearch: {{hosts: ['{}'], apiKey: {{file: key}}}}}}", other.url()));
    eventually(60, || contains(run.log(), "running as before, since the change cannot run: sink other"));
    assert_eq!(run.metric("millrace_fault part=\"pipeline\""), 1);
    assert_eq!(run.metric(&format!("{PENDING} sink=\"search\"")), 10);
    assert!(rig.published_files("out").is_empty(), "a sink that is restarted publishes its files");
    assert!(!rig.path("run/aggregator/queue/other.cursor").exists());
    down.open();
    until_stored(&down, 10);

    rig.write("key", "id:key");
    eventually(60, || equal(run.metric("millrace_fault part=\"pipeline\""), 0));
    rig.append("logs/a.log", "after\n");
    eventually(60, || contains(other.messages().concat(), "after"));
    assert_eq!(down.count(), 10);
}

fn set_sinks(rig: &Rig, sinks: &str) {
    let sources = "[{name: app, file: {paths: [logs/*.log]}}]";
    rig.pipeline(&format!("sources: {sources}, sinks: [{sinks}], aggregator: {{queueSize: 1Mi}}"));
}

/// Runs with the sink of `down` until it has a backlog of 1,000 events, and then takes that sink out.
fn remove_failing_sink(down: &MockStore) -> (Process, Rig) {
    let rig = crate::rig();
    set_sinks(&rig, &format!("{}, {CONSOLE}", down.sink()));
    rig.append("logs/a.log", numbered(0..1000));
    let run = rig.run();
    until_printed(&run, 1000);
    set_sinks(&rig, CONSOLE);
    eventually(60, || contains(run.status().to_string(), "sink search was removed with a backlog"));
    (run, rig)
}

#[test]
fn a_sink_that_is_taken_out_and_put_back_gets_its_backlog_even_after_a_restart() {
    let down = MockStore::closed();
    let (mut run, rig) = remove_failing_sink(&down);
    rig.append("logs/a.log", numbered(1000..1100));
    run.until_metric(&format!("{DELIVERED} sink=\"out\""), 1100);
    run.start_again();
    run.until_metric(&format!("{PENDING} sink=\"search\""), 1000);

    set_sinks(&rig, &format!("{}, {CONSOLE}", down.sink()));
    down.open();
    until_stored(&down, 1100);
    run.until_metric(DELIVERED, 2200);
    assert_eq!([run.metric("millrace_sink_received_events_total"), run.metric(LOST)], [2200, 0]);
    run.until_metric("millrace_fault", 0);
}

#[test]
fn a_removed_sinks_backlog_holds_up_nobody_and_is_counted_and_shown_when_it_goes() {
    let (run, rig) = remove_failing_sink(&MockStore::closed());
    rig.shell("head -c 3M /dev/urandom | base64 -w 4096 >>logs/a.log");
    run.until_metric(&format!("{DELIVERED} sink=\"out\""), 2024);
    assert_eq!(run.metric(&format!("{LOST} sink=\"search\" reason=\"sink_removed\"")), 1000);
    assert_eq!([run.metric("millrace_sink_received_events_total"), run.metric(PENDING)], [3024, 0]);

    let status = rig.call(&format!("status --admin 127.0.0.1:{}", run.admin_port.unwrap()), "").out;
    contains(&status, "ledger: sink search has lost events").unwrap();
    assert!(status.lines().any(|line| line.contains("(removed)") && line.ends_with(" 1000")), "{status}");
}

/// A sink whose API key is in the file of the sink's name.
fn with_key(name: &str, store: &MockStore) -> String {
    format!("{{name: {name}, elasticsearch: {{hosts: ['{}'], apiKey: {{file: {name}}}}}}}", store.url())
}

#[test]
fn after_a_restart_a_sink_that_cannot_start_stops_only_itself_and_keeps_its_backlog() {
    let store = MockStore::closed();
    let files = "{name: files, file: {path: out, format: text}}";
    let rig = sending_to(&format!("{}, {CONSOLE}, {files}", with_key("search", &store)), "");
    rig.write("search", "id:key");
    rig.append("logs/a.log", numbered(0..10));
    let mut run = rig.run();
    until_printed(&run, 10);
    assert!(run.terminate().success());
    let published = rig.published_files("out");

    rig.write("search", "has a space");
    store.open();
    run.start_again();
    rig.append("logs/a.log", numbered(10..20));
    eventually(30, || run.admin("/readyz"));
    until_printed(&run, 20);
    assert_eq!(run.metric(&format!("{PENDING} sink=\"search\"")), 20);
    contains(run.status()["aggregator"]["sinks"][0]["error"].to_string(), "cannot start").unwrap();
    contains(run.status()["aggregator"]["faults"].to_string(), "running without sink search").unwrap();

    rig.write("search", "id:key");
    until_stored(&store, 20);
    run.until_metric("millrace_fault", 0);
    assert_eq!(run.metric(LOST), 0);
    assert_eq!(rig.published_files("out"), published, "a sink that is restarted publishes its files");
}

#[test]
fn a_clusters_new_aggregator_runs_what_it_can_and_each_sink_is_mended_by_itself() {
    let stores = [MockStore::start(), MockStore::start()];
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let rig = crate::rig();
    let as_the_operator = |first_sink: &str| {
        let sources = format!(
            "[{{name: app, file: {{paths: [a.log]}}}}, {{name: web, http: {{port: {port}, listenOn: aggregator}}}}]"
        );
        let spec = format!("sources: {sources}, sinks: [{first_sink}, {}, {CONSOLE}]", with_key("two", &stores[1]));
        let pipeline = millrace_e2e::cluster::pipeline("test, uid: abc", &spec);
        rig.write("pipeline.new", pipeline);
        rig.rename("pipeline.new", "pipeline.yaml");
    };
    as_the_operator(&with_key("one", &stores[0]));
    rig.append("a.log", numbered(0..10));
    let hop = free_port();
    let aggregator = rig.aggregator("aggregator", hop, "--ephemeral");
    let sidecar = rig.sidecar(&[hop], "");
    until_printed(&aggregator, 10);
    assert_eq!(aggregator.metric("millrace_fault source"), 1);

    as_the_operator(&stores[0].sink().replace("search,", "one,"));
    until_stored(&stores[0], 10);
    assert_eq!(sidecar.metric(crate::SETTLED), 0, "one sink still lacks them");

    // The source that is tried again and again must not keep the sink from its own tries.
    rig.write("two", "id:key");
    until_stored(&stores[1], 10);
    sidecar.until_metric(crate::SETTLED, 10);
    drop(taken);
    aggregator.until_metric("millrace_fault", 0);
}

#[test]
fn a_first_start_and_a_single_run_fail_on_a_sink_that_cannot_start() {
    let store = MockStore::start();
    let rig = sending_to(&format!("{}, {CONSOLE}", with_key("search", &store)), "");
    let fails = |arguments: &str| {
        rig.write("search", "has a space");
        rig.write("run.err", "");
        let mut process = rig.start("run", arguments);
        assert_eq!(process.wait(60).code(), Some(1));
        contains(process.log(), "error: sink search").unwrap();
    };
    fails("run");
    fails("run");
    fails(&format!("aggregator --listen 127.0.0.1:{}", free_port()));

    rig.write("search", "id:key");
    assert!(rig.run().terminate().success());
    fails("run --once");
}
