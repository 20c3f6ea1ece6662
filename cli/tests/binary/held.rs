//! An index is blocked while the others work. `e2e/tests/chaos.rs` has a real store, and aggregators on an emptyDir.

use millrace_e2e::{LineCheck, MockStore, Rig, contains, equal, eventually, free_port};
use serde_json::json;

use crate::{DELIVERED, PENDING, sending_to, until_stored};

const HELD: &str = "millrace_sink_held_events";

fn with_blocked_index(store: &MockStore) -> Rig {
    store.on_item(|document| (document.index == "blocked").then_some((403, "cluster_block_exception")));
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: '${{to}}'}}}}", store.url());
    sending_to(&sink, "transforms: [{json: {}}, {remove: {fields: [padding]}}], aggregator: {queueSize: 1Mi}")
}

/// Every tenth is for the blocked index. Each takes more than 2 KiB of the queue.
fn write_events(rig: &Rig, count: usize) {
    let event = |number: usize| {
        let padding: String = std::iter::repeat_with(fastrand::alphanumeric).take(2200).collect();
        let index = if number.is_multiple_of(10) { "blocked" } else { "open" };
        format!("{}\n", json!({"to": index, "message": format!("line {number}"), "padding": padding}))
    };
    rig.append("logs/a.log", (0..count).map(event).collect::<String>());
}

#[test]
fn ten_queues_flow_past_a_blocked_index_whose_events_outlast_a_kill_and_then_arrive_once() {
    let store = MockStore::start();
    let rig = with_blocked_index(&store);
    write_events(&rig, 5000);
    let mut run = rig.run();
    eventually(60, || equal(store.count(), 4500));
    run.until_metric(DELIVERED, 4500);
    run.until_metric(PENDING, 500);
    run.start_again();
    assert_eq!([DELIVERED, PENDING, HELD, "millrace_queue_bytes"].map(|name| run.metric(name)), [4500, 500, 500, 0]);
    eventually(60, || contains(run.status()["aggregator"]["sinks"][0]["error"].to_string(), "cluster_block_exception"));

    store.recover();
    until_stored(&store, 5000);
    run.until_metric(DELIVERED, 5000);
    run.until_metric("millrace_fault", 0);
    assert_eq!([run.metric(PENDING), run.metric(HELD)], [0, 0]);
}

#[test]
fn a_single_run_fails_while_events_are_held_and_the_next_delivers_them() {
    let store = MockStore::start();
    let rig = with_blocked_index(&store);
    write_events(&rig, 20);
    let mut run = rig.start("run", "run --once");
    assert!(!run.wait(60).success());
    contains(run.log(), "2 events cannot be written yet").unwrap();

    store.recover();
    rig.once("");
    assert_eq!(store.count(), 20);
}

#[test]
fn where_the_dead_letter_index_cannot_be_read_held_events_go_there_only_once_the_queue_fills() {
    let store = MockStore::start();
    let rig = with_blocked_index(&store);
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let _sidecar = rig.sidecar(&[port], "");
    write_events(&rig, 1);
    eventually(60, || contains(aggregator.status().to_string(), "must be able to write, read and delete"));
    assert_eq!([aggregator.metric(PENDING), store.count()], [1, 0]);

    write_events(&rig, 1000);
    let in_open_index = || store.documents().iter().filter(|document| document.index == "open").count();
    eventually(120, || equal(in_open_index(), 900));
    assert!(aggregator.metric("millrace_sink_dead_lettered_events_total") > 0);
}

#[test]
fn held_events_follow_an_edit_of_their_sinks_name_index_or_kind() {
    let edits = [
        "s/name: search/name: renamed/; s/'${to}'/other/",
        "s/'${to}'/other/",
        "s/elasticsearch: {.*'}}/file: {path: out, format: text}}/",
    ];
    for edit in edits {
        let store = MockStore::start();
        let rig = with_blocked_index(&store);
        write_events(&rig, 20);
        let mut run = rig.run();
        run.until_metric(HELD, 2);
        run.until_metric(DELIVERED, 18);
        rig.write("edit", edit);
        rig.shell("sed -i -f edit pipeline.yaml");
        run.until_metric(DELIVERED, 20);
        run.until_metric("millrace_fault", 0);
        assert!(run.terminate().success());
        LineCheck::of_numbered(20, [store.messages(), rig.published_lines("out")].concat()).each_once().unwrap();
    }
}

#[test]
fn held_events_that_someone_deletes_count_as_lost() {
    let store = MockStore::start();
    let rig = with_blocked_index(&store);
    write_events(&rig, 20);
    let run = rig.run();
    run.until_metric(HELD, 2);
    rig.shell("rm -r run/aggregator/sinks/search/held");
    run.until_metric("millrace_sink_lost_events_total", 2);
    run.until_metric(PENDING, 0);
    assert_eq!([run.metric(DELIVERED), run.metric("millrace_fault part=\"ledger\"")], [18, 1]);
}
