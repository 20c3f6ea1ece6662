//! Listeners on real sockets, commands and spool folders. The protocols themselves are tested in the engine.

use millrace_e2e::{
    LineCheck, MockStore, Rig, connect, contains, equal, eventually, free_port, http::CLIENT, numbered, sleep,
};
use std::{
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    time::Duration,
};

use crate::{printing, rig, until_printed, until_stored};

fn with_sources(sources: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{sources}], sinks: [{{name: out, console: {{}}}}]"));
    rig
}

fn is_answered_within(client: &mut TcpStream, milliseconds: u64) -> bool {
    client.set_read_timeout(Some(Duration::from_millis(milliseconds))).unwrap();
    client.read_exact(&mut [0; 3]).is_ok()
}

#[test]
fn an_answer_comes_only_once_the_event_would_survive_whoever_gives_it() {
    for (place, flags, is_at_once) in
        [("sidecar", "--ephemeral", true), ("aggregator", "", true), ("aggregator", "--ephemeral", false)]
    {
        let rig = rig();
        let store = MockStore::closed();
        let [hop, port] = [free_port(), free_port()];
        let source = format!("{{name: in, netcat: {{port: {port}, listenOn: {place}, acknowledge: true}}}}");
        rig.pipeline(&format!(
            "sources: [{source}], sinks: [{{name: search, elasticsearch: {{hosts: ['{}']}}}}]",
            store.url()
        ));
        let mut tiers = [rig.aggregator("aggregator", hop, flags), rig.sidecar(&[hop], "")];
        let mut client = connect(port);
        client.write_all(b"line 0\n").unwrap();
        assert_eq!(
            is_answered_within(&mut client, if is_at_once { 20_000 } else { 1000 }),
            is_at_once,
            "{place} {flags}"
        );
        if is_at_once {
            tiers.iter_mut().for_each(|tier| tier.start_again());
        }
        store.open();
        assert!(is_at_once || is_answered_within(&mut client, 20_000));
        until_stored(&store, 1);
    }
}

#[test]
fn bad_and_slow_clients_hold_up_nobody_and_are_counted() {
    let [avro, forward, http] = [free_port(), free_port(), free_port()];
    let rig = with_sources(&format!(
        "{{name: a, avro: {{port: {avro}}}}}, {{name: f, forward: {{port: {forward}}}}}, {{name: h, http: {{port: {http}}}}}"
    ));
    let run = rig.run();
    let begun: [(u16, &[u8]); 3] = [
        (avro, b"\0\0\0\x01\0\0\0\x01\x01\0\0\0"),
        (forward, b"\x92\xa1t\xdb\x01\0\0\0"),
        (http, b"POST / HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n"),
    ];
    let stall =
        |&(port, start): &(u16, &[u8])| Some(connect(port)).inspect(|mut client| client.write_all(start).unwrap());
    let _slow: Vec<_> = begun.iter().cycle().take(120).map(stall).collect();
    for port in [avro, forward, http] {
        let mut bad = connect(port);
        bad.write_all(b"\xc1\xff\xff\xff\xff\xff\xff\xff\xff\r\n\r\n").unwrap();
        let _ = bad.read_to_end(&mut Vec::new());
    }
    assert_eq!(rig.call(&format!("send -H localhost -p {avro}"), "line 0\n").code, 0);
    connect(forward).write_all(br#"["t", 1799999999, {"message": "line 1"}]"#).unwrap();
    assert!(CLIENT.post(format!("http://127.0.0.1:{http}/t")).body("line 2").send().unwrap().status().is_success());
    until_printed(&run, 3);
    assert_eq!(
        ["a", "f", "h"].map(|it| run.metric(&format!("millrace_listener_rejected_total source=\"{it}\""))),
        [1; 3]
    );

    let heartbeat = UdpSocket::bind("127.0.0.1:0").unwrap();
    heartbeat.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    heartbeat.send_to(&[0], ("127.0.0.1", forward)).unwrap();
    assert_eq!(heartbeat.recv(&mut [1; 8]).unwrap(), 1);
}

#[test]
fn a_command_is_restarted_and_leaves_no_orphan_however_the_sidecar_ends() {
    let rig = with_sources("{name: a, exec: {command: [sh, job.sh], restart: true}}");
    rig.write("job.sh", "n=$(cat runs 2>/dev/null | wc -l); echo >>runs; printf \"line $n\"; [ $n = 2 ] || exit 1; echo; sleep 600 & echo $! >child; wait");
    let mut run = rig.run();
    until_printed(&run, 3);
    let child = eventually(20, || {
        std::fs::read_to_string(rig.path("child")).ok().filter(|it| !it.is_empty()).ok_or(String::new())
    });
    run.kill();
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", child.trim())).unwrap_or(") Z".into());
    eventually(20, || contains(state(), ") Z"));
}

#[test]
fn once_ends_with_its_command_and_fails_with_it() {
    LineCheck::of_numbered(
        3,
        with_sources("{name: a, exec: {command: [printf, 'line %s\\n', '0', '1', '2']}}").once("").messages(),
    )
    .each_once()
    .unwrap();
    let ended = with_sources("{name: a, exec: {command: [./absent]}}").call("run -f pipeline.yaml --once", "");
    assert_eq!(ended.code, 1);
    contains(ended.err, "cannot run ./absent").unwrap();
}

#[test]
fn a_spool_folders_files_are_taken_out_only_once_they_are_delivered() {
    for (when_done, left) in [("rename", 2), ("delete", 0)] {
        let rig = printing(&format!("paths: ['spool/*'], whenDone: {when_done}"));
        let port = free_port();
        rig.write("spool/a", numbered(0..10));
        let mut sidecar = rig.sidecar(&[port], "--once");
        sleep(500);
        assert!(rig.path("spool/a").exists());
        let aggregator = rig.aggregator("aggregator", port, "");
        assert!(sidecar.wait(30).success() && !rig.path("spool/a").exists());
        let _sidecar = rig.sidecar(&[port], "").until_ready();
        let mut file = rig.open("spool/a");
        for range in [10..15, 15..20] {
            sleep(if range.start == 10 { 500 } else { 3500 });
            file.write_all(numbered(range).as_bytes()).unwrap();
        }
        drop(file);
        eventually(40, || equal(rig.path("spool/a").exists(), false));
        until_printed(&aggregator, 20);
        assert_eq!(rig.files("spool").iter().filter(|file| file.extension().unwrap() == "COMPLETED").count(), left);
    }
}
