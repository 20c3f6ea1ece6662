//! A sidecar's journal: its place in each file, and the ranges that are not yet delivered.

use millrace_e2e::{MockStore, Process, Rig, contains, equal, eventually, free_port, numbered};

use crate::{
    CONTAINER_LOG, FILES, OUTPUT, PENDING, POD_LOGS, RESENT, SETTLED, UNSETTLED, Versions, container_output,
    files_named, until_sent_once,
};

const JOURNAL: &str = "sidecar/sidecar/journal";

/// The release's two tiers, with ranges that are stored and cannot be delivered.
struct Outage {
    versions: Versions,
    store: MockStore,
    port: u16,
    aggregator: Process,
    sidecar: Process,
}

impl Outage {
    /// Lines 0 to 1000 are delivered before it begins.
    fn begin() -> Self {
        let store = MockStore::start();
        let versions = Versions::with_pipeline(&[FILES, OUTPUT], &[&store.sink()]);
        let old = &versions.old;
        old.append("logs/a.log", numbered(0..500));
        old.append(CONTAINER_LOG, container_output(500..1000));
        let port = free_port();
        let aggregator = old.aggregator("aggregator", port, "--ephemeral");
        let sidecar = old.sidecar(&[port], POD_LOGS);
        sidecar.until_metric(SETTLED, 1000);
        store.become_unavailable();
        Self { versions, store, port, aggregator, sidecar }
    }

    /// Waits until both tiers have every line up to `count`.
    fn until_stored(&self, count: usize) {
        self.aggregator.until_metric(PENDING, count - 1000);
        self.sidecar.until_metric(UNSETTLED, count - 1000);
    }

    /// Lines 1000 to 6000, in files that are rotated in every way.
    fn write_and_rotate(&self) {
        let rig = &self.versions.old;
        let rotations = [
            "mv a.log a.log.1; gzip a.log.1",
            "cp a.log a.log.2; : >a.log",
            "mv a.log a.log.3",
            // The last lines stay in the live file.
            ":",
        ];
        for (round, rotation) in (1..).zip(rotations) {
            rig.append("logs/a.log", numbered(round * 1000..round * 1000 + 1000));
            self.until_stored(round * 1000 + 1000);
            rig.shell(&format!("cd logs; {rotation}"));
        }
        rig.append(CONTAINER_LOG, container_output(5000..6000));
        self.until_stored(6000);
    }

    /// Starts today's two tiers in place of the release's, and checks that they deliver lines 0 to `count`.
    /// Returns how many the sidecar had to read again.
    fn upgrade_and_deliver(mut self, count: usize) -> u64 {
        self.sidecar.kill();
        self.aggregator.kill();
        self.store.recover();
        let new = &self.versions.new;
        let _aggregator = new.aggregator("aggregator", self.port, "--ephemeral");
        let sidecar = new.sidecar(&[self.port], POD_LOGS);
        sidecar.until_metric(SETTLED, count);
        until_sent_once(&self.store, count);
        assert_eq!(sidecar.metric("millrace_sidecar_read_events_total"), count as u64);
        assert_eq!(sidecar.metric("millrace_sidecar_lost_events_total"), 0);
        assert!(!sidecar.log().contains("damaged"));
        sidecar.metric(RESENT)
    }

    fn wipe_aggregator(&mut self) {
        self.sidecar.kill();
        self.aggregator.kill();
        self.versions.old.shell("rm -r aggregator");
    }
}

/// Lines 6000 to 8000, and a further rotation of each log, which no sidecar has seen.
fn write_while_down(rig: &Rig) {
    rig.append("logs/a.log", numbered(6000..6500));
    rig.shell("cd logs; mv a.log a.log.4; gzip a.log.3");
    rig.append("logs/a.log", numbered(6500..7000));
    rig.rename(CONTAINER_LOG, &format!("{CONTAINER_LOG}.20270101-000000"));
    rig.append(CONTAINER_LOG, container_output(7000..8000));
}

#[test]
fn unsettled_ranges_are_read_again_from_rotated_files() {
    let mut outage = Outage::begin();
    outage.write_and_rotate();
    outage.wipe_aggregator();
    let old = &outage.versions.old;
    contains(old.read(JOURNAL), r#"{"cut":["#).unwrap();
    write_while_down(old);
    assert_eq!(outage.upgrade_and_deliver(8000), 5000);
}

/// A start folds the journal's changes into its first line, which has a format of its own.
#[test]
fn unsettled_ranges_in_the_journals_snapshot_are_read_again() {
    let mut outage = Outage::begin();
    outage.write_and_rotate();
    outage.aggregator.kill();
    outage.sidecar.start_again();
    let old = outage.versions.old.clone();
    eventually(30, || equal(old.read(JOURNAL).contains(r#"{"cut":["#), false));
    outage.wipe_aggregator();
    contains(old.read(JOURNAL).lines().next().unwrap(), r#""whereabouts":{"stored":"#).unwrap();
    write_while_down(&old);
    assert_eq!(outage.upgrade_and_deliver(8000), 5000);
}

#[test]
fn ranges_that_a_queue_still_has_are_followed_to_delivery_and_not_sent_again() {
    let outage = Outage::begin();
    outage.write_and_rotate();
    let journal = || outage.versions.old.read(JOURNAL);
    eventually(30, || equal(journal().matches(r#"{"stored":"#).count(), journal().matches(r#"{"cut":["#).count()));
    assert_eq!(outage.upgrade_and_deliver(6000), 0);
}

#[test]
fn ranges_that_were_spilled_to_disk_are_read_again() {
    let mut outage = Outage::begin();
    let old = outage.versions.old.clone();
    // Each file makes a range of its own, and a sidecar keeps about 2,000 in memory.
    for number in 1000..4000 {
        old.append(&format!("logs/{number}.log"), numbered(number..number + 1));
    }
    outage.until_stored(4000);
    let spilled = || files_named(&old, "sidecar/sidecar", "shelf-").len();
    eventually(30, || equal(spilled() >= 2, true));
    outage.wipe_aggregator();
    assert_eq!(outage.upgrade_and_deliver(4000), 3000);
}

/// Today's binary joins these lines, and the release did not.
#[test]
fn a_trace_that_the_release_has_sent_keeps_its_events_and_the_next_is_joined() {
    let store = MockStore::start();
    let stalled = format!("{{name: stalled, avro: {{hosts: [{{address: '127.0.0.1:{}'}}]}}}}", free_port());
    let Versions { old, new } = Versions::with_pipeline(&[FILES], &[&store.sink(), &stalled]);
    let trace = "/a.rb:8:in `pay': no (RuntimeError)\n\tfrom /a.rb:5:in `run'\n";
    old.append("logs/a.log", trace);
    let port = free_port();
    let mut aggregator = old.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = old.sidecar(&[port], "");
    eventually(30, || equal(store.count(), 2));
    sidecar.until_metric(UNSETTLED, 2);
    sidecar.kill();
    aggregator.kill();
    old.shell("rm -r aggregator");

    new.pipeline(&format!("sources: [{FILES}], sinks: [{}]", store.sink()));
    new.append("logs/a.log", format!("done\n{trace}"));
    let _aggregator = new.aggregator("aggregator", port, "--ephemeral");
    new.sidecar(&[port], "").until_metric(SETTLED, 4);
    let mut expected = Vec::from_iter(trace.lines().chain(["done", trace.trim_end()]));
    let mut messages = store.messages();
    expected.sort();
    messages.sort();
    assert_eq!(messages, expected);
    assert_eq!(store.offered(), 6);
}
