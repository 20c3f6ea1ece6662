//! An edit is prepared and then committed, so one that cannot run changes nothing.

use millrace_e2e::{MockStore, Process, Rig, contains, equal, eventually, numbered};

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
