//! Sidecars outlive many upgrades of their aggregators, and new ones start while old aggregators still run.

use millrace_e2e::{
    LineCheck, MockStore, Process, Proxy, ProxyMode, Rig, connect, equal, eventually, free_port, numbered, sleep,
};
use serde_json::json;
use std::{io::Write, sync::mpsc};

use crate::{
    CONSOLE, CONTAINER_LOG, DELIVERED, FILES, OUTPUT, PENDING, POD_LOGS, RESENT, SETTLED, UNSETTLED, Versions,
    container_output, until_sent_once,
};

const FILE_SINK: &str = "{name: files, file: {path: out, format: text, roll: {count: 20000}}}";

/// A sidecar with every kind of source, an aggregator on an emptyDir, and TLS between them.
fn check_hop(sidecars: &Rig, aggregators: &Rig) {
    let store = MockStore::closed();
    let listener = free_port();
    let netcat = format!("{{name: lines, netcat: {{port: {listener}}}}}");
    sidecars.pipeline(&format!("sources: [{FILES}, {OUTPUT}, {netcat}], sinks: [{}]", store.sink()));
    sidecars.create_hop_certificate();
    sidecars.append("logs/a.log", numbered(0..10_000));
    sidecars.append(CONTAINER_LOG, container_output(10_000..11_000));
    let port = free_port();
    let aggregator = aggregators.aggregator("aggregator", port, "--ephemeral --tls-dir .");
    let sidecar = sidecars.sidecar(&[port], &format!("{POD_LOGS} --tls-dir ."));
    connect(listener).write_all(numbered(11_000..12_000).as_bytes()).unwrap();

    // A sidecar that took the aggregator for Flume, or its disk for a persistent one, would settle these now.
    aggregator.until_metric(PENDING, 12_000);
    sidecar.until_metric(UNSETTLED, 12_000);
    let fleet = || aggregator.status()["aggregator"]["fleet"].take();
    eventually(30, || equal(fleet()["sidecars"].take(), 1));
    eventually(30, || equal(fleet()["sources"][0].take(), json!({"name": "app", "files": 1, "unreadBytes": 0})));
    assert_eq!(sidecar.metric(SETTLED), 0);

    store.open();
    sidecar.until_metric(SETTLED, 12_000);
    until_sent_once(&store, 12_000);
    let documents = store.documents();
    let source_of = |message| &documents.iter().find(|document| document.message() == message).unwrap().source;
    assert_eq!(source_of("line 0")["millrace"]["file"], json!(sidecars.path("logs/a.log")));
    assert_eq!(source_of("line 10000")["kubernetes"]["pod_name"], "cart-0");
    assert_eq!(source_of("line 10000")["kubernetes"]["container_name"], "app");
    assert_eq!(source_of("line 11000")["millrace"]["source"], "lines");
}

#[test]
fn an_old_sidecar_works_with_a_new_aggregator() {
    let Versions { old, new } = Versions::new();
    check_hop(&old, &new);
}

#[test]
fn a_new_sidecar_works_with_an_old_aggregator() {
    let Versions { old, new } = Versions::new();
    check_hop(&new, &old);
}

#[test]
fn a_backlog_is_handed_over_between_versions() {
    for Versions { old: leaving, new: staying } in [Versions::new(), Versions::new().reversed()] {
        let store = MockStore::closed();
        leaving.pipeline(&format!("sources: [{FILES}], sinks: [{}, {CONSOLE}]", store.sink()));
        leaving.append("logs/a.log", numbered(0..20_000));
        let ports = [free_port(), free_port()];
        let mut first =
            leaving.aggregator("first", ports[0], &format!("--ephemeral --siblings 127.0.0.1:{}", ports[1]));
        let second = staying.aggregator("second", ports[1], "--ephemeral");
        let sidecar = leaving.sidecar(&ports[..1], "");
        first.until_metric(DELIVERED, 20_000);
        assert_eq!(first.metric(PENDING), 20_000);
        drop(sidecar);

        assert!(first.terminate().success());
        store.open();
        second.until_metric(PENDING, 0);
        until_sent_once(&store, 20_000);
        assert_eq!(second.lines().len(), 0, "the console had them already");
    }
}

/// The release's aggregator stores batches whose replies never arrive. Then both tiers are killed, and these take over.
fn check_repeated_batches(versions: &Versions, sidecars: &Rig, aggregators: &Rig) {
    let old = &versions.old;
    old.pipeline(&format!("sources: [{FILES}, {OUTPUT}], sinks: [{FILE_SINK}]"));
    old.append("logs/a.log", numbered(0..100));
    old.append(CONTAINER_LOG, container_output(100..200));
    let port = free_port();
    let proxy = Proxy::to(port);
    let aggregator = old.aggregator("aggregator", port, "");
    let sidecar = old.sidecar(&[proxy.address.port()], POD_LOGS);
    sidecar.until_metric(SETTLED, 200);
    proxy.set(ProxyMode::HoldingReplies);
    old.append("logs/a.log", numbered(200..300));
    old.append(CONTAINER_LOG, container_output(300..400));
    aggregator.until_metric(DELIVERED, 400);
    sidecar.until_metric(UNSETTLED, 200);
    drop((sidecar, aggregator));
    proxy.set(ProxyMode::Open);

    let mut aggregator = aggregators.aggregator("aggregator", port, "");
    let sidecar = sidecars.sidecar(&[proxy.address.port()], POD_LOGS);
    sidecar.until_metric(SETTLED, 400);
    assert_eq!(sidecar.metric(RESENT), 200);
    aggregator.until_metric(PENDING, 0);
    assert!(aggregator.terminate().success());
    LineCheck::of_numbered(400, old.published_lines("out")).each_once().unwrap();
}

#[test]
fn a_new_aggregator_recognises_batches_that_an_old_one_stored() {
    let versions = Versions::new();
    check_repeated_batches(&versions, &versions.old, &versions.new);
}

#[test]
fn an_old_aggregator_recognises_batches_that_a_new_sidecar_reads_again() {
    let versions = Versions::new();
    check_repeated_batches(&versions, &versions.new, &versions.old);
}

#[derive(Clone, Copy)]
enum Tier {
    Sidecar,
    Aggregator,
}

/// Writes and rotates until `stop` is dropped. Returns how many lines that was.
fn write_steadily(rig: &Rig, stop: mpsc::Receiver<()>) -> usize {
    let mut written = 0;
    while stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
        rig.append("logs/a.log", numbered(written..written + 100));
        written += 100;
        if written.is_multiple_of(10_000) {
            rig.rename("logs/a.log", &format!("logs/a.log.{}", written / 10_000));
        }
        sleep(5);
    }
    written
}

fn until_more_is_delivered(aggregator: &Process) {
    let wanted = aggregator.metric("millrace_sink_received_events_total") + 15_000;
    eventually(60, || equal(aggregator.metric(DELIVERED) >= wanted, true));
}

fn check_upgrade_under_load(order: [Tier; 2]) {
    let Versions { old, new } = Versions::with_pipeline(&[FILES], &[FILE_SINK]);
    let port = free_port();
    let mut aggregator = old.aggregator("aggregator", port, "");
    let mut sidecar = old.sidecar(&[port], "").until_ready();
    let written = std::thread::scope(|scope| {
        let (running, stop) = mpsc::channel();
        let application = scope.spawn(|| write_steadily(&old, stop));
        until_more_is_delivered(&aggregator);
        for tier in order {
            match tier {
                Tier::Sidecar => {
                    sidecar.kill();
                    sidecar = new.sidecar(&[port], "");
                }
                Tier::Aggregator => {
                    aggregator.kill();
                    aggregator = new.aggregator("aggregator", port, "");
                }
            }
            until_more_is_delivered(&aggregator);
        }
        drop(running);
        application.join().unwrap()
    });
    sidecar.until_metric(SETTLED, written);
    aggregator.until_metric(PENDING, 0);
    assert!(aggregator.terminate().success());
    LineCheck::of_numbered(written, new.published_lines("out")).each_once().unwrap();
    assert_eq!(new.files("out").len(), written.div_ceil(20_000));
}

#[test]
fn replacing_the_aggregator_and_then_the_sidecar_under_load_leaves_each_line_once_in_files() {
    check_upgrade_under_load([Tier::Aggregator, Tier::Sidecar]);
}

#[test]
fn replacing_the_sidecar_and_then_the_aggregator_under_load_leaves_each_line_once_in_files() {
    check_upgrade_under_load([Tier::Sidecar, Tier::Aggregator]);
}
