//! The promise: what is acknowledged survives the loss of whoever acknowledged it.

use millrace_e2e::{LineCheck, MockStore, Proxy, ProxyMode, contains, eventually, free_port, numbered, sleep};

use crate::{DELIVERED, PENDING, SETTLED, printing, storing, until_printed, until_stored};

#[test]
fn a_sidecar_that_is_killed_before_it_reaches_an_aggregator_loses_nothing() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    rig.append("a.log", numbered(0..10));
    let mut sidecar = rig.sidecar(&[port], "");
    sidecar.until_metric("millrace_source_files", 1);
    sidecar.start_again();
    until_printed(&rig.aggregator("aggregator", port, ""), 10);
}

#[test]
fn a_wiped_aggregator_gets_its_batches_again_even_after_the_sidecar_restarts_and_the_file_is_archived() {
    let store = MockStore::closed();
    let rig = storing(&store, "");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    rig.append("logs/a.log", numbered(0..20_000));
    aggregator.until_metric(PENDING, 20_000);
    sidecar.until_metric("millrace_sidecar_pending_events", 20_000);

    sidecar.kill();
    aggregator.kill();
    rig.shell("rm -r aggregator; mv logs/a.log logs/a.log.1; gzip logs/a.log.1");
    aggregator.start_again();
    sidecar.start_again();
    store.open();
    until_stored(&store, 20_000);
    sidecar.until_metric(SETTLED, 20_000);
    assert_eq!(sidecar.metric("millrace_sidecar_read_events_total"), 20_000);
    assert_eq!(store.offered(), 20_000);
}

#[test]
fn on_a_persistent_disk_stored_is_enough() {
    let store = MockStore::closed();
    let rig = storing(&store, "");
    let port = free_port();
    rig.append("logs/a.log", numbered(0..100));
    let mut aggregator = rig.aggregator("aggregator", port, "");
    rig.sidecar(&[port], "--once").until_success();
    aggregator.start_again();
    store.open();
    until_stored(&store, 100);
}

#[test]
fn once_waits_for_delivery_from_an_ephemeral_aggregator() {
    let store = MockStore::closed();
    let rig = storing(&store, "");
    let port = free_port();
    rig.append("logs/a.log", numbered(0..100));
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "--once");
    aggregator.until_metric(PENDING, 100);
    // Longer than it would wait for an aggregator with a persistent disk.
    sleep(4000);
    assert!(sidecar.is_running());
    store.open();
    sidecar.until_success();
    LineCheck::of_numbered(100, store.messages()).each_once().unwrap();
}

#[test]
fn a_lost_reply_doubles_nothing_even_in_a_sink_without_ids() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "");
    let proxy = Proxy::to(port);
    let mut sidecar = rig.sidecar(&[proxy.address.port()], "");
    rig.append("a.log", numbered(0..10));
    sidecar.until_metric(SETTLED, 10);
    proxy.set(ProxyMode::HoldingReplies);
    rig.append("a.log", numbered(10..20));
    aggregator.until_metric(DELIVERED, 20);

    sidecar.kill();
    aggregator.start_again();
    proxy.set(ProxyMode::Open);
    sidecar.start_again();
    sidecar.until_metric(SETTLED, 20);
    assert_eq!(sidecar.metric("millrace_sidecar_resent_events_total"), 10);
    aggregator.until_metric(PENDING, 0);
    LineCheck::of_numbered(20, aggregator.messages()).each_once().unwrap();
}

#[test]
fn what_a_damaged_ephemeral_queue_lost_is_sent_again() {
    let store = MockStore::closed();
    let rig = storing(&store, "");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let _sidecar = rig.sidecar(&[port], "");
    rig.append("logs/a.log", numbered(0..30_000));
    aggregator.until_metric(PENDING, 30_000);

    aggregator.kill();
    rig.shell(
        "segment=$(ls aggregator/aggregator/queue/*.seg)
         printf damage | dd of=$segment bs=1 seek=60000 conv=notrunc status=none
         truncate -s -7 $segment",
    );
    aggregator.start_again();
    store.open();
    until_stored(&store, 30_000);
    assert!(aggregator.metric("millrace_queue_damaged_bytes_total") > 0);
}

#[test]
fn ranges_that_a_long_outage_spilled_to_disk_are_sent_again() {
    let store = MockStore::closed();
    let rig = storing(&store, "");
    for number in 0..3000 {
        rig.append(&format!("logs/{number}.log"), numbered(number..number + 1));
    }
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    aggregator.until_metric(PENDING, 3000);
    eventually(20, || contains(rig.shell("ls sidecar/sidecar"), "shelf-"));

    sidecar.start_again();
    aggregator.kill();
    rig.shell("rm -r aggregator");
    aggregator.start_again();
    store.open();
    until_stored(&store, 3000);
    sidecar.until_metric(SETTLED, 3000);
}

#[test]
fn two_processes_cannot_share_a_data_folder() {
    let rig = printing("paths: [a.log]");
    let _run = rig.run();
    contains(rig.call("run -f pipeline.yaml --data-dir run", "").err, "another process is using it").unwrap();
}
