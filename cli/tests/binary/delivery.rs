//! The promise: what is acknowledged survives the loss of whoever acknowledged it.

use millrace_e2e::{
    LineCheck, MockReply, MockStore, Process, Proxy, ProxyMode, Rig, contains, equal, eventually, free_port, numbered,
    sleep,
};
use rustix::process::Signal;

use crate::{printing, relay::receiver, rig, storing, until_printed, until_stored};

#[track_caller]
fn until_pending(aggregator: &Process, count: u64) {
    eventually(30, || equal(aggregator.metric("millrace_sink_pending_events"), count));
}

#[test]
fn f03_nothing_is_given_up_before_it_is_delivered() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    rig.append("a.log", numbered(0..10));
    let mut sidecar = rig.sidecar(&[port], "").until_ready();
    sleep(300);
    sidecar.start_again();
    until_printed(&rig.aggregator("aggregator", port, ""), 10);
}

#[test]
fn a_wiped_aggregator_gets_its_parcels_again_even_after_the_sidecar_restarts_and_the_file_is_archived() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store, "");
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    rig.append("logs/a.log", numbered(0..20_000));
    until_pending(&aggregator, 20_000);
    eventually(20, || equal(sidecar.metric("millrace_sidecar_pending_events"), 20_000));
    sidecar.kill();
    aggregator.kill();
    rig.shell("rm -r aggregator; mv logs/a.log logs/a.log.1; gzip logs/a.log.1");
    aggregator.start_again();
    sidecar.start_again();
    store.open();
    until_stored(&store, 20_000);
    eventually(20, || {
        equal(["read", "settled"].map(|it| sidecar.metric(&format!("millrace_sidecar_{it}_events_total"))), [20_000; 2])
    });
    assert_eq!(store.offered(), 20_000);
}

#[test]
fn on_a_lasting_disk_stored_is_enough() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..100));
    let mut aggregator = rig.aggregator("aggregator", port, "");
    assert!(rig.sidecar(&[port], "--once").wait(30).success());
    aggregator.start_again();
    store.open();
    until_stored(&store, 100);
}

#[test]
fn once_waits_for_delivery_from_an_ephemeral_aggregator() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..100));
    let _aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "--once");
    sleep(4000);
    assert!(sidecar.is_running());
    store.open();
    assert!(sidecar.wait(30).success());
    LineCheck::of_numbered(100, store.messages()).each_once().unwrap();
}

#[test]
fn many_runs_that_end_as_their_last_requests_are_answered_all_exit() {
    let store = MockStore::start();
    store.on_request(|request| {
        sleep(if request.method == "POST" { 3300 } else { 0 });
        MockReply::Answer(200, serde_json::json!({"errors": false}))
    });
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..20_000));
    let runs: Vec<_> = (0..20).map(|number| rig.start(&format!("run-{number}"), "run --once")).collect();
    runs.into_iter().for_each(|run| drop(run.until_success()));
}

#[test]
fn a_lost_answer_doubles_nothing_even_in_a_sink_without_ids() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "");
    let proxy = Proxy::to(port);
    let mut sidecar = rig.sidecar(&[proxy.address.port()], "");
    rig.append("a.log", numbered(0..10));
    until_printed(&aggregator, 10);
    sleep(200);
    proxy.set(ProxyMode::LosingReplies);
    rig.append("a.log", (10..20).map(|number| format!("line {number}\n")).collect::<String>() + "{}\n");
    eventually(20, || equal(aggregator.lines().len(), 21));
    sleep(200);
    sidecar.start_again();
    aggregator.start_again();
    proxy.set(ProxyMode::Open);
    eventually(30, || equal(sidecar.metric("millrace_sidecar_settled_events_total"), 21));
    assert_eq!(aggregator.lines().len(), 21);
}

#[test]
fn an_ending_aggregator_hands_its_backlog_to_a_sibling() {
    let store = MockStore::closed();
    let ports = [free_port(), free_port()];
    let rig = rig();
    let sinks =
        format!("{{name: search, elasticsearch: {{hosts: ['{}']}}}}, {{name: out, console: {{}}}}", store.url());
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sinks}]"));
    let flags = format!("--ephemeral --siblings 127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
    let mut first = rig.aggregator("first", ports[0], &flags);
    let second = rig.aggregator("second", ports[1], &flags);
    let mut sidecar = rig.sidecar(&ports[..1], "");
    rig.append("a.log", numbered(0..30_000));
    until_printed(&first, 30_000);
    sidecar.kill();
    assert!(first.terminate().success());
    store.open();
    until_stored(&store, 30_000);
    assert_eq!(second.lines().len(), 0, "the console had them already");
}

/// An aggregator whose console has printed 100 lines, and whose `avro` sink waits for something at `next`.
fn with_a_backlog_for_flume(rig: &Rig, [own, sibling, next]: [u16; 3]) -> (Process, Process) {
    let sinks = format!(
        "{{name: next, avro: {{hosts: [{{address: '127.0.0.1:{next}'}}], maxBackoff: 200ms}}}}, {{name: out, console: {{}}}}"
    );
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sinks}]"));
    rig.append("a.log", numbered(0..100));
    let first = rig.aggregator("first", own, &format!("--ephemeral --siblings 127.0.0.1:{sibling}"));
    let sidecar = rig.sidecar(&[own, sibling], "");
    until_printed(&first, 100);
    (first, sidecar)
}

#[test]
fn a_sibling_knows_what_it_was_handed_when_the_sidecar_sends_that_again() {
    let rig = rig();
    let ports = [free_port(), free_port(), free_port()];
    let (mut first, sidecar) = with_a_backlog_for_flume(&rig, ports);
    let second = rig.aggregator("second", ports[1], "--ephemeral");
    assert!(first.terminate().success());
    eventually(30, || equal(sidecar.metric("millrace_sidecar_resent_events_total"), 100));
    let (next, _folder) = receiver(ports[2], "", "json");
    eventually(30, || equal(sidecar.metric("millrace_sidecar_settled_events_total"), 100));
    until_printed(&next, 100);
    assert!(second.lines().is_empty());
}

#[test]
fn an_ending_aggregator_delivers_by_itself_what_no_sibling_takes() {
    let rig = rig();
    let ports = [free_port(), free_port(), free_port()];
    let (mut first, mut sidecar) = with_a_backlog_for_flume(&rig, ports);
    sidecar.kill();
    // It cannot begin a segment where there is no folder.
    let _second = rig.aggregator("second", ports[1], "--ephemeral");
    rig.shell("rm -r second/aggregator/queue");
    first.signal(Signal::TERM);
    eventually(20, || contains(first.log(), "takes no events"));
    let (next, _folder) = receiver(ports[2], "", "json");
    until_printed(&next, 100);
    assert!(first.wait(30).success());
}

#[test]
fn f09_lines_that_come_after_the_signal_are_still_read() {
    let rig = printing("paths: ['logs/*.log']");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "").until_ready();
    sidecar.signal(Signal::TERM);
    for number in 0..5 {
        rig.append("logs/a.log", numbered(number..number + 1));
        sleep(600);
    }
    rig.append("logs/b.log", "line 5");
    assert!(sidecar.wait(30).success());
    LineCheck::of_numbered(6, aggregator.messages()).each_once().unwrap();
}

#[test]
fn f37_a_sidecar_that_is_ending_tries_at_once_and_says_what_it_could_not_send() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    rig.append("a.log", numbered(0..10));
    let mut sidecar = rig.sidecar(&[port], "").until_ready();
    assert!(sidecar.terminate().success());
    contains(sidecar.log(), "70 bytes unread").unwrap();
    sidecar.start_again();
    sleep(3000);
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    assert!(sidecar.terminate().success());
    LineCheck::of_numbered(10, aggregator.messages()).each_once().unwrap();
}

#[test]
fn f35_f36_load_is_shared_and_leaves_an_aggregator_that_hangs() {
    let store = MockStore::start();
    let ports = [free_port(), free_port()];
    let rig = storing(&store, "");
    let _sidecar = rig.sidecar(&ports, "");
    let mut first = rig.aggregator("first", ports[0], "--ephemeral");
    let second = rig.aggregator("second", ports[1], "--ephemeral");
    eventually(20, || equal([&first, &second].map(|it| it.metric("millrace_aggregator_connections")), [1, 1]));
    sleep(200);
    rig.append("logs/a.log", numbered(0..80_000));
    until_stored(&store, 80_000);
    assert!([&first, &second].iter().all(|it| it.metric("millrace_sink_received_events_total") > 20_000));
    first.signal(Signal::STOP);
    rig.append("logs/a.log", numbered(80_000..100_000));
    until_stored(&store, 100_000);
}

fn with_a_hung_sink(when_full: &str) -> (Rig, MockStore, Process) {
    let store = MockStore::start();
    let rig = rig();
    store.on_request(
        |request| if request.method == "POST" { MockReply::Answer(503, ().into()) } else { MockReply::Serve },
    );
    let sinks = format!(
        "{{name: search, whenFull: {when_full}, elasticsearch: {{hosts: ['{}']}}}}, {{name: out, console: {{}}}}",
        store.url()
    );
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sinks}], aggregator: {{queueSize: 1Mi}}"
    ));
    let run = rig.run();
    rig.append("a.log", numbered(0..50_000));
    until_printed(&run, 50_000);
    rig.append("a.log", numbered(50_000..400_000));
    (rig, store, run)
}

#[test]
fn f18_a_hung_sink_holds_up_no_other_until_the_queue_is_full() {
    let (rig, store, run) = with_a_hung_sink("block");
    eventually(30, || contains(run.log(), "is full"));
    assert!(
        rig.files("run/aggregator/queue").iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 1100 << 10
    );
    store.on_request(|_| MockReply::Serve);
    eventually(120, || equal(run.metric("millrace_sink_delivered_events_total"), 800_000));
    until_stored(&store, 400_000);
}

#[test]
fn f18_a_sink_that_may_drop_has_its_losses_counted() {
    let (_rig, store, run) = with_a_hung_sink("drop");
    eventually(60, || equal(run.metric("millrace_sink_delivered_events_total sink=\"out\""), 400_000));
    store.on_request(|_| MockReply::Serve);
    until_pending(&run, 0);
    let check = LineCheck::of_numbered(400_000, store.messages());
    assert!(check.lost > 0 && check.doubled == 0, "{check:?}");
    assert_eq!(run.metric("millrace_sink_lost_events_total reason=\"queue_full\""), check.lost as u64);
}

#[test]
fn f10_what_a_damaged_ephemeral_queue_lost_is_sent_again() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store, "");
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let _sidecar = rig.sidecar(&[port], "");
    rig.append("logs/a.log", numbered(0..30_000));
    until_pending(&aggregator, 30_000);
    aggregator.kill();
    rig.shell("S=$(ls aggregator/aggregator/queue/*.seg); printf damage | dd of=$S bs=1 seek=60000 conv=notrunc status=none; truncate -s -7 $S");
    aggregator.start_again();
    store.open();
    until_stored(&store, 30_000);
    assert!(aggregator.metric("millrace_queue_damaged_bytes_total") > 0);
}

#[test]
fn a_long_outage_of_small_batches_is_followed_to_its_end() {
    let store = MockStore::closed();
    let port = free_port();
    let rig = storing(&store, "");
    (0..3000).for_each(|file| rig.append(&format!("logs/{file}.log"), numbered(file..file + 1)));
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    until_pending(&aggregator, 3000);
    eventually(20, || contains(rig.shell("ls sidecar/sidecar"), "shelf-"));
    sidecar.start_again();
    aggregator.kill();
    rig.shell("rm -r aggregator");
    aggregator.start_again();
    store.open();
    until_stored(&store, 3000);
    eventually(30, || equal(sidecar.metric("millrace_sidecar_settled_events_total"), 3000));
}

#[test]
fn the_hop_goes_beyond_loopback_only_with_tls_or_on_request() {
    let rig = printing("paths: [a.log]");
    for command in ["sidecar --to 192.0.2.1:1", "aggregator --listen :1"] {
        let ended = rig.call(&format!("{command} -f pipeline.yaml"), "");
        assert_eq!(ended.code, 1);
        contains(ended.err, "needs --tls-dir, or --plaintext").unwrap();
    }
}

#[test]
fn only_a_sidecar_with_the_pipelines_certificate_is_heard() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    let issue = |folder: &str| {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        rig.write(&format!("{folder}/tls.crt"), own.cert.pem());
        rig.write(&format!("{folder}/tls.key"), own.signing_key.serialize_pem());
    };
    issue("good");
    issue("other");
    rig.shell("cp good/tls.crt good/ca.crt; cp good/tls.crt other/ca.crt");
    rig.append("a.log", numbered(0..10));
    let aggregator = rig.aggregator("aggregator", port, "--tls-dir good");
    let _sidecar = rig.sidecar(&[port], "--tls-dir other");
    eventually(20, || {
        equal(aggregator.metric("millrace_aggregator_rejected_connections_total reason=\"tls\"") > 0, true)
    });
    assert!(aggregator.lines().is_empty());
    rig.shell("cp good/* other/");
    until_printed(&aggregator, 10);
}

#[test]
fn two_processes_cannot_share_a_data_folder() {
    let rig = printing("paths: [a.log]");
    let _run = rig.run();
    contains(rig.call("run -f pipeline.yaml --data-dir run", "").err, "another process is using it").unwrap();
}
