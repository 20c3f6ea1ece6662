//! What each tier does with its backlog when it is told to stop.

use millrace_e2e::{
    LineCheck, MockReply, MockStore, Process, Rig, connect, contains, eventually, free_port, numbered, sleep,
};
use rustix::process::Signal;
use serde_json::json;
use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::{
    CONSOLE, DELIVERED, PENDING, SETTLED, printing, relay::receiver, rig, sending_to, storing, until_printed,
    until_stored,
};

#[test]
fn many_runs_that_end_as_their_last_requests_are_answered_all_exit() {
    let store = MockStore::start();
    store.on_request(|request| {
        if request.method == "POST" {
            sleep(3300);
        }
        MockReply::Answer(200, json!({"errors": false}))
    });
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..20_000));
    let runs: Vec<_> = (0..20).map(|number| rig.start(&format!("run-{number}"), "run --once")).collect();
    for run in runs {
        run.until_success();
    }
}

#[test]
fn a_stopping_aggregator_hands_its_backlog_to_a_sibling() {
    let store = MockStore::closed();
    let rig = sending_to(&format!("{}, {CONSOLE}", store.sink()), "");
    let ports = [free_port(), free_port()];
    let flags = format!("--ephemeral --siblings 127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
    let mut first = rig.aggregator("first", ports[0], &flags);
    let second = rig.aggregator("second", ports[1], &flags);
    let mut sidecar = rig.sidecar(&ports[..1], "");
    rig.append("logs/a.log", numbered(0..30_000));
    until_printed(&first, 30_000);

    sidecar.kill();
    assert!(first.terminate().success());
    store.open();
    until_stored(&store, 30_000);
    assert_eq!(second.lines().len(), 0, "the console had them already");
}

/// An aggregator whose console has printed 100 lines, and whose `avro` sink has nothing to send them to.
struct BacklogForFlume {
    aggregator: Process,
    sidecar: Process,
    sibling_port: u16,
    flume_port: u16,
    rig: Rig,
}

impl BacklogForFlume {
    fn start() -> Self {
        let port = free_port();
        let sibling_port = free_port();
        let flume_port = free_port();
        let avro =
            format!("{{name: next, avro: {{hosts: [{{address: '127.0.0.1:{flume_port}'}}], maxBackoff: 200ms}}}}");
        let rig = sending_to(&format!("{avro}, {CONSOLE}"), "");
        rig.append("logs/a.log", numbered(0..100));
        let aggregator = rig.aggregator("first", port, &format!("--ephemeral --siblings 127.0.0.1:{sibling_port}"));
        let sidecar = rig.sidecar(&[port, sibling_port], "");
        aggregator.until_metric(DELIVERED, 100);
        Self { aggregator, sidecar, sibling_port, flume_port, rig }
    }

    fn start_sibling(&self) -> Process {
        self.rig.aggregator("second", self.sibling_port, "--ephemeral")
    }
}

#[test]
fn a_sidecar_follows_what_was_handed_over_and_keeps_it_until_it_is_delivered() {
    let mut backlog = BacklogForFlume::start();
    let mut sibling = backlog.start_sibling();
    assert!(backlog.aggregator.terminate().success());
    // Long enough for the sidecar to give up on the first.
    sleep(6500);
    assert_eq!(backlog.sidecar.metric("millrace_sidecar_pending_events"), 100);

    sibling.kill();
    backlog.rig.shell("rm -r second");
    sibling.start_again();
    let (flume, _folder) = receiver(backlog.flume_port, "", "json");
    backlog.sidecar.until_metric(SETTLED, 100);
    until_printed(&flume, 100);
    assert!(sibling.lines().is_empty(), "the console had them already");
}

#[test]
fn an_aggregator_that_comes_back_to_its_folder_repeats_nothing_that_it_handed_over() {
    let mut backlog = BacklogForFlume::start();
    let sibling = backlog.start_sibling();
    assert!(backlog.aggregator.terminate().success());
    backlog.aggregator.start_again();
    let (flume, _folder) = receiver(backlog.flume_port, "", "json");
    for number in 100..120 {
        backlog.rig.append("logs/a.log", numbered(number..number + 1));
        backlog.sidecar.until_metric(SETTLED, number + 1);
    }
    backlog.aggregator.until_metric(PENDING, 0);
    until_printed(&flume, 120);
    LineCheck::of_numbered(120, [backlog.aggregator.messages(), sibling.messages()].concat()).each_once().unwrap();
}

#[test]
fn replacing_each_aggregator_during_an_outage_doubles_nothing_in_any_sink() {
    const BATCHES: usize = 400;
    let store = MockStore::closed();
    let rig = sending_to(&format!("{}, {{name: files, file: {{path: out, format: text}}}}", store.sink()), "");
    let ports = [free_port(), free_port(), free_port()];
    let flags = format!("--ephemeral --siblings {}", ports.map(|port| format!("127.0.0.1:{port}")).join(","));
    let mut aggregators = [0, 1, 2].map(|at| rig.aggregator(&format!("aggregator-{at}"), ports[at], &flags));
    let sidecar = rig.sidecar(&ports, "");
    // More batches than an aggregator would recognise.
    for number in 0..BATCHES {
        rig.append(&format!("logs/{}.log", number % 50), numbered(number..number + 1));
        sleep(3);
    }
    sidecar.until_metric("millrace_sidecar_pending_events", BATCHES);

    for (at, aggregator) in aggregators.iter_mut().enumerate() {
        assert!(aggregator.terminate().success());
        rig.shell(&format!("rm -r aggregator-{at}"));
        aggregator.start_again();
        eventually(60, || aggregator.admin("/readyz"));
    }
    store.open();
    sidecar.until_metric(SETTLED, BATCHES);
    until_stored(&store, BATCHES);
    assert!(aggregators.iter_mut().all(|aggregator| aggregator.terminate().success()));
    LineCheck::of_numbered(BATCHES, rig.published_lines("out")).each_once().unwrap();
}

#[test]
fn a_stopping_aggregator_delivers_by_itself_what_no_sibling_takes() {
    let mut backlog = BacklogForFlume::start();
    backlog.sidecar.kill();
    // It cannot begin a segment where there is no folder.
    let _sibling = backlog.start_sibling();
    backlog.rig.shell("rm -r second/aggregator/queue");
    backlog.aggregator.signal(Signal::TERM);
    eventually(20, || contains(backlog.aggregator.log(), "takes no events"));

    let (flume, _folder) = receiver(backlog.flume_port, "", "json");
    until_printed(&flume, 100);
    assert!(backlog.aggregator.wait(30).success());
}

/// An ephemeral aggregator whose console has printed a line from each kind of listener, and whose store is down.
struct WaitingClients {
    aggregator: Process,
    store: MockStore,
    sibling_port: u16,
    /// Each with the start of its acknowledgement.
    clients: [(TcpStream, &'static str); 3],
    flume_client: Process,
    _rig: Rig,
}

impl WaitingClients {
    fn start(flags: &str) -> Self {
        let store = MockStore::closed();
        let [netcat, forward, http, avro, sibling_port] = [(); 5].map(|()| free_port());
        let rig = rig();
        rig.pipeline(&format!(
            "sources: [{{name: a, netcat: {{port: {netcat}, listenOn: aggregator, acknowledge: true}}}},
                       {{name: b, forward: {{port: {forward}, listenOn: aggregator}}}},
                       {{name: c, http: {{port: {http}, listenOn: aggregator}}}},
                       {{name: d, avro: {{port: {avro}, listenOn: aggregator}}}}],
             sinks: [{}, {CONSOLE}]",
            store.sink()
        ));
        let flags = format!("--ephemeral --siblings 127.0.0.1:{sibling_port} {flags}");
        let aggregator = rig.aggregator("first", free_port(), &flags);
        let as_fluent_bit =
            r#"["t", 1799999999, {"message": "line 1"}, {"chunk": "cf83e1357eefb8bdf1542850d66d8007"}]"#;
        let clients = [
            (netcat, "line 0\n", "OK\n"),
            (forward, as_fluent_bit, r#"{"ack""#),
            (http, "POST / HTTP/1.1\r\nContent-Length: 6\r\n\r\nline 2", "HTTP/1.1 200"),
        ];
        let clients = clients.map(|(port, message, answer)| {
            let mut client = connect(port);
            client.write_all(message.as_bytes()).unwrap();
            (client, answer)
        });
        rig.write("lines", numbered(3..4));
        let send = rig.command(&format!("send -H 127.0.0.1 -p {avro} -F lines"));
        let flume_client = Process::start(send, &rig.path("send"));
        until_printed(&aggregator, 4);
        // After Flume's shortest time-out, a client may have given up.
        sleep(1000);
        Self { aggregator, store, sibling_port, clients, flume_client, _rig: rig }
    }

    fn acknowledged(&mut self) -> [bool; 3] {
        self.clients.each_mut().map(|(client, expected)| {
            let mut answer = String::new();
            let _ = client.read_to_string(&mut answer);
            answer.starts_with(*expected)
        })
    }
}

#[test]
fn listeners_clients_are_answered_once_a_sibling_has_stored_their_events() {
    let mut waiting = WaitingClients::start("");
    let rig = sending_to(&format!("{}, {CONSOLE}", waiting.store.sink()), "");
    let sibling = rig.aggregator("second", waiting.sibling_port, "--ephemeral");
    assert!(waiting.aggregator.terminate().success());
    assert_eq!(waiting.acknowledged(), [true; 3]);
    waiting.flume_client.until_success();
    waiting.store.open();
    until_stored(&waiting.store, 4);
    sibling.until_metric(PENDING, 0);
    assert!(sibling.lines().is_empty(), "the console had them already");
}

#[test]
fn listeners_clients_are_answered_when_their_events_are_delivered_during_the_shutdown() {
    let mut waiting = WaitingClients::start("");
    waiting.aggregator.signal(Signal::TERM);
    eventually(20, || waiting.aggregator.admin("/readyz").err().ok_or("still ready".into()));
    sleep(500);
    waiting.store.open();
    assert_eq!(waiting.acknowledged(), [true; 3]);
    waiting.flume_client.until_success();
    until_stored(&waiting.store, 4);
}

#[test]
fn listeners_clients_are_not_answered_for_events_that_end_with_the_queue() {
    let mut waiting = WaitingClients::start("--drain-timeout 1s");
    waiting.aggregator.terminate();
    assert_eq!(waiting.acknowledged(), [false; 3]);
}

#[test]
fn what_a_client_has_written_to_a_full_queue_is_handed_over_too() {
    const LINES: usize = 1500;
    let store = MockStore::closed();
    let [port, sibling_port] = [free_port(), free_port()];
    let rig = rig();
    rig.pipeline(&format!(
        "sources: [{{name: in, netcat: {{port: {port}, listenOn: aggregator}}}}], sinks: [{}],
         aggregator: {{queueSize: 1Mi}}",
        store.sink()
    ));
    let mut first = rig.aggregator("first", free_port(), &format!("--ephemeral --siblings 127.0.0.1:{sibling_port}"));
    let second_rig = storing(&store, "");
    let second = second_rig.aggregator("second", sibling_port, "--ephemeral");
    let mut random = fastrand::Rng::with_seed(1);
    let lines: String =
        (1..=1000 * LINES).map(|at| if at % 1000 == 0 { '\n' } else { random.alphanumeric() }).collect();
    let client = std::thread::spawn(move || connect(port).write_all(lines.as_bytes()));
    eventually(60, || contains(first.log(), "is full"));
    assert!(first.terminate().success());
    client.join().unwrap().unwrap();
    assert_eq!(second.metric(PENDING), LINES as u64);
}

#[test]
fn lines_that_come_after_the_signal_are_still_read() {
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
    sidecar.until_success();
    LineCheck::of_numbered(6, aggregator.messages()).each_once().unwrap();
}

#[test]
fn a_stopping_sidecar_tries_at_once_and_says_what_it_could_not_send() {
    let rig = printing("paths: [a.log]");
    let port = free_port();
    rig.append("a.log", numbered(0..10));
    let mut sidecar = rig.sidecar(&[port], "").until_ready();
    assert!(sidecar.terminate().success());
    contains(sidecar.log(), "70 bytes unread").unwrap();

    sidecar.start_again();
    let mut sidecar = sidecar.until_ready();
    // Long enough for its back-off to grow.
    sleep(3000);
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    assert!(sidecar.terminate().success());
    LineCheck::of_numbered(10, aggregator.messages()).each_once().unwrap();
}
