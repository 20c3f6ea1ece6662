//! The connections from a sidecar to its aggregators.

use millrace_e2e::{MockStore, contains, equal, eventually, free_port, numbered, sleep};
use rustix::process::Signal;

use crate::{CONSOLE, DELIVERED, SETTLED, printing, sending_to, storing, until_printed, until_stored};

#[test]
fn load_is_shared_and_leaves_an_aggregator_that_hangs() {
    let store = MockStore::start();
    let rig = storing(&store, "");
    let ports = [free_port(), free_port()];
    let sidecar = rig.sidecar(&ports, "");
    let mut first = rig.aggregator("first", ports[0], "--ephemeral");
    let second = rig.aggregator("second", ports[1], "--ephemeral");
    sidecar.until_metric("millrace_sidecar_connected_aggregators", 2);
    rig.append("logs/a.log", numbered(0..80_000));
    until_stored(&store, 80_000);
    let shares = [&first, &second].map(|aggregator| aggregator.metric("millrace_sink_received_events_total"));
    assert!(shares.iter().all(|&share| share > 20_000), "{shares:?}");

    first.signal(Signal::STOP);
    rig.append("logs/a.log", numbered(80_000..100_000));
    until_stored(&store, 100_000);
}

#[test]
fn a_sink_that_was_ahead_when_its_aggregator_vanished_gets_nothing_again() {
    let store = MockStore::closed();
    let rig = sending_to(&format!("{}, {CONSOLE}", store.sink()), "");
    rig.append("logs/a.log", numbered(0..30_000));
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let sidecar = rig.sidecar(&[port], "");
    for _ in 0..2 {
        aggregator.until_metric("millrace_sink_pending_events sink=\"search\"", 30_000);
        aggregator.until_metric("millrace_sink_pending_events sink=\"out\"", 0);
        // For the answer that is on its way.
        sleep(1000);
        aggregator.kill();
        rig.shell("rm -r aggregator");
        aggregator.start_again();
    }
    store.open();
    sidecar.until_metric(SETTLED, 30_000);
    assert_eq!(aggregator.metric(DELIVERED), 30_000);
    until_stored(&store, 30_000);
    until_printed(&aggregator, 30_000);
}

#[test]
fn the_hop_goes_beyond_loopback_only_with_tls_or_on_request() {
    let rig = printing("paths: [a.log]");
    // Not loopback by name, yet only this machine and a port of the test's own, should the check ever let it pass.
    let port = free_port();
    for command in [format!("sidecar --to 0.0.0.0:{port}"), format!("aggregator --listen :{port}")] {
        let output = rig.call(&format!("{command} -f pipeline.yaml"), "");
        assert_eq!(output.code, 1);
        contains(output.err, "needs --tls-dir, or --plaintext").unwrap();
    }
}

#[test]
fn only_a_sidecar_with_the_pipelines_certificate_is_accepted() {
    let rig = printing("paths: [a.log]");
    for folder in ["good", "other"] {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        rig.write(&format!("{folder}/tls.crt"), issued.cert.pem());
        rig.write(&format!("{folder}/tls.key"), issued.signing_key.serialize_pem());
    }
    rig.shell("cp good/tls.crt good/ca.crt; cp good/tls.crt other/ca.crt");
    rig.append("a.log", numbered(0..10));
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--tls-dir good");
    let _sidecar = rig.sidecar(&[port], "--tls-dir other");
    let rejected = || aggregator.metric("millrace_aggregator_rejected_connections_total reason=\"tls\"");
    eventually(20, || equal(rejected() > 0, true));
    assert!(aggregator.lines().is_empty());

    rig.shell("cp good/* other/");
    until_printed(&aggregator, 10);
}
