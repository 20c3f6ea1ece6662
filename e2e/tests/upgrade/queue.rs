//! An aggregator's queue and a sidecar's spool, where they hold the only copy of their events.

use millrace_e2e::{LineCheck, MockStore, Rig, equal, eventually, free_port, http::CLIENT, numbered};
use std::ops::Range;

use crate::{CONSOLE, DELIVERED, FILES, PENDING, SETTLED, UNSETTLED, Versions, files_named, until_sent_once};

fn http_source(port: u16, tier: &str) -> String {
    format!("{{name: posts, http: {{port: {port}, listenOn: {tier}}}}}")
}

/// Returns once the lines are acknowledged.
fn post(port: u16, numbers: Range<usize>) {
    millrace_e2e::connect(port);
    let request = CLIENT.post(format!("http://127.0.0.1:{port}/app")).body(numbered(numbers));
    request.send().unwrap().error_for_status().unwrap();
}

fn segments(rig: &Rig, folder: &str) -> usize {
    files_named(rig, folder, ".seg").len()
}

#[test]
fn each_sink_goes_on_from_its_own_place_in_the_queue() {
    let store = MockStore::start();
    let listener = free_port();
    let Versions { old, new } = Versions::new();
    let sources = format!("{FILES}, {}", http_source(listener, "aggregator"));
    let sinks = format!("{}, {CONSOLE}", store.sink());
    old.pipeline(&format!("sources: [{sources}], sinks: [{sinks}], aggregator: {{queueSize: 1Mi}}"));

    let port = free_port();
    let aggregator = old.aggregator("aggregator", port, "");
    let sidecar = old.sidecar(&[port], "");
    old.append("logs/a.log", numbered(0..1000));
    aggregator.until_metric(DELIVERED, 2 * 1000);
    store.become_unavailable();
    old.append("logs/a.log", numbered(1000..50_000));
    sidecar.until_metric(SETTLED, 50_000);
    post(listener, 50_000..51_000);
    aggregator.until_metric(&format!("{DELIVERED} sink=\"console\""), 51_000);
    assert_eq!(aggregator.metric(&format!("{PENDING} sink=\"search\"")), 50_000);
    drop((sidecar, aggregator));
    assert!(segments(&old, "aggregator/aggregator/queue") > 1);
    old.shell("rm -r logs sidecar");

    let aggregator = new.aggregator("aggregator", port, "");
    assert_eq!(aggregator.metric(&format!("{PENDING} sink=\"search\"")), 50_000);
    post(listener, 51_000..52_000);
    store.recover();
    aggregator.until_metric(DELIVERED, 2 * 52_000);
    until_sent_once(&store, 52_000);
    LineCheck::of_numbered(52_000, aggregator.messages()).each_once().unwrap();
    assert_eq!(aggregator.metric("millrace_sink_received_events_total"), 2 * 52_000);
    assert_eq!(aggregator.metric("millrace_queue_damaged_bytes_total"), 0);
}

#[test]
fn the_spool_keeps_what_was_acknowledged_and_not_delivered() {
    let store = MockStore::start();
    let listener = free_port();
    let Versions { old, new } = Versions::with_pipeline(&[&http_source(listener, "sidecar")], &[&store.sink()]);

    // A third is delivered, a third goes with an aggregator's disk, and a third is never sent.
    let port = free_port();
    let aggregator = old.aggregator("aggregator", port, "--ephemeral");
    let sidecar = old.sidecar(&[port], "");
    post(listener, 0..1000);
    sidecar.until_metric(SETTLED, 1000);
    store.become_unavailable();
    post(listener, 1000..2000);
    aggregator.until_metric(PENDING, 1000);
    drop(aggregator);
    eventually(30, || equal(sidecar.metric("millrace_sidecar_connected_aggregators"), 0));
    post(listener, 2000..3000);
    assert_eq!([SETTLED, UNSETTLED].map(|name| sidecar.metric(name)), [1000, 1000]);
    drop(sidecar);
    assert!(segments(&old, "sidecar/sidecar/spool") > 0);
    old.shell("rm -r aggregator");

    store.recover();
    let _aggregator = new.aggregator("aggregator", port, "--ephemeral");
    let sidecar = new.sidecar(&[port], "");
    post(listener, 3000..4000);
    sidecar.until_metric(SETTLED, 4000);
    until_sent_once(&store, 4000);
    assert_eq!(sidecar.metric("millrace_queue_damaged_bytes_total"), 0);
}
