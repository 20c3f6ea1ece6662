//! The `avro` sink and `millrace send`, into other pipelines' `avro` sources. `e2e/tests/clients.rs` has real Flume.

use millrace_e2e::{LineCheck, Process, Rig, contains, equal, eventually, example, free_port, numbered};
use serde_json::json;
use std::collections::BTreeSet;

use crate::{rig, until_printed};

/// A pipeline that prints what its `avro` source gets. `more` is further fields of the source.
pub fn receiver(port: u16, more: &str, format: &str) -> (Process, Rig) {
    let rig = rig();
    rig.pipeline(&format!(
        "sources: [{{name: in, avro: {{port: {port}, {more}}}}}], sinks: [{{name: out, console: {{format: {format}}}}}]"
    ));
    (rig.run(), rig)
}

#[test]
fn the_relay_example_shares_evenly_and_uses_its_standby_only_while_both_others_are_down() {
    let rig = rig();
    let ports = [free_port(), free_port(), free_port()];
    let [first, second, third] = ports.map(|port| port.to_string());
    let changes = [
        ("52020", &*first),
        ("52021", &second),
        ("52022", &third),
        ("[vmstat, -n, \"5\"]", "[tail, -n+1, -F, a.log]"),
        ("10s", "300ms"),
    ];
    rig.write("pipeline.yaml", example("host-relay.yaml", &changes));
    rig.write("a.log", "");
    let mut receivers = ports.map(|port| receiver(port, "", "json"));
    let relay = rig.run();
    let mut written = 0;
    for down in [&[][..], &[0], &[1], &[0, 1], &[]] {
        for (at, (process, _)) in receivers.iter_mut().enumerate() {
            match down.contains(&at) {
                true => process.kill(),
                false if !process.is_running() => process.start_again(),
                false => {}
            }
            let connections = || process.metric("millrace_listener_connections");
            eventually(30, || equal(down.contains(&at) || at == 2 || connections() == 1, true));
        }
        millrace_e2e::sleep(400);
        let before = receivers.each_ref().map(|(process, _)| process.lines().len());
        rig.append("a.log", numbered(written..written + 4000));
        written += 4000;
        let all = || receivers.iter().flat_map(|(process, _)| process.messages());
        eventually(60, || LineCheck::of_numbered(written, all()).each_once());
        for (process, _) in receivers.iter().enumerate().filter(|(at, _)| !down.contains(at)).map(|(_, it)| it) {
            eventually(30, || {
                equal(relay.metric("millrace_sink_pending_events") + process.metric("millrace_sink_pending_events"), 0)
            });
        }
        let shares: Vec<_> = receivers
            .iter()
            .zip(before)
            .map(|((process, _), before)| (process.lines().len() - before + 500) / 1000)
            .collect();
        let expected = match down {
            [] => [2, 2, 0],
            [0] => [0, 4, 0],
            [1] => [4, 0, 0],
            _ => [0, 0, 4],
        };
        assert_eq!(shares, expected, "with {down:?} down");
    }
}

#[test]
fn f41_a_relay_keeps_times_fields_and_origins_over_tls_and_deflate() {
    let rig = rig();
    let port = free_port();
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    rig.write("tls.crt", own.cert.pem());
    rig.write("tls.key", own.signing_key.serialize_pem());
    let [cert, key] = ["tls.crt", "tls.key"].map(|name| json!({"file": rig.path(name)}));
    let (next, _folder) = receiver(port, &format!("compression: deflate, tls: {{cert: {cert}, key: {key}}}"), "json");
    let sink = format!(
        "{{name: next, avro: {{hosts: [{{address: 'localhost:{port}'}}], compression: deflate, tls: {{ca: {cert}}}}}}}"
    );
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{{json: {{}}}}], sinks: [{sink}]"
    ));
    let times = ["100", "200", "200"].map(|end| format!("2027-01-01T00:00:00.000000{end}Z"));
    times.iter().for_each(|time| {
        rig.append(
            "a.log",
            format!("{}\n", json!({"@timestamp": time, "message": "é", "city": "Zürich", "timestamp": 12})),
        )
    });
    rig.once("");
    eventually(20, || equal(next.lines().len(), 3));
    let documents = next.documents();
    for (document, time) in documents.iter().zip(times) {
        assert_eq!([&document["@timestamp"], &document["message"], &document["city"]], [&time, "é", "Zürich"]);
        assert_eq!(document["app_timestamp"], "12");
        assert_eq!(document["millrace"]["file"], json!(rig.path("a.log")));
    }
    assert_eq!(documents.iter().map(|it| it["millrace"]["offset"].as_u64()).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn send_takes_a_file_a_folder_or_its_input() {
    let rig = rig();
    let port = free_port();
    let (next, _folder) = receiver(port, "", "json");
    rig.write("a.log", format!("\u{feff}{}", numbered(0..500).replace('\n', "\r\n")));
    rig.write("in/b", numbered(500..600));
    rig.write("headers", "city = Z\\u00fcrich\n");
    for (flags, input, count) in
        [("-F a.log -R headers", "", 500), ("--dirname in", "", 100), ("-c conf", "line 600", 1)]
    {
        assert_eq!(
            rig.call(&format!("send -H localhost -p {port} {flags}"), input).err,
            format!("sent {count} events\n")
        );
    }
    until_printed(&next, 601);
    assert!(next.documents()[0]["city"] == "Zürich" && rig.path("in/b.COMPLETED").exists());
    contains(rig.call(&format!("send -H localhost -p {port} -F absent"), "").err, "cannot read absent").unwrap();
}

#[test]
fn the_console_can_print_as_flumes_logger_does() {
    let rig = rig();
    let port = free_port();
    let (next, _folder) = receiver(port, "", "flume");
    rig.write("headers", "k=v");
    rig.call(&format!("send -H localhost -p {port} -R headers"), "hi\t!\n");
    eventually(20, || equal(next.lines(), [format!("Event: {{ headers:{{k=v}} body: {:48}hi.! }}", "68 69 09 21")]));
}
