//! The `avro` sink and `millrace send`, into other pipelines' `avro` sources. `e2e/tests/clients.rs` has real Flume.

use millrace_e2e::{LineCheck, Process, Rig, contains, equal, eventually, example, free_port, numbered, sleep};
use serde_json::json;
use std::collections::BTreeSet;

use crate::{CONSOLE, PENDING, rig, sending_to, until_printed};

/// A pipeline that prints what its `avro` source gets, and its folder. `more` is further fields of the source.
pub fn receiver(port: u16, more: &str, format: &str) -> (Process, Rig) {
    let rig = rig();
    rig.pipeline(&format!(
        "sources: [{{name: in, avro: {{port: {port}, {more}}}}}],
         sinks: [{{name: out, console: {{format: {format}}}}}]"
    ));
    (rig.run(), rig)
}

#[test]
fn the_relay_example_shares_evenly_and_uses_its_standby_only_while_both_others_are_down() {
    const STANDBY: usize = 2;
    let rig = rig();
    let ports = [free_port(), free_port(), free_port()];
    let changes = [
        ("52020", &*ports[0].to_string()),
        ("52021", &ports[1].to_string()),
        ("52022", &ports[STANDBY].to_string()),
        ("[vmstat, -n, \"5\"]", "[tail, -n+1, -F, a.log]"),
        ("10s", "300ms"),
    ];
    rig.write("pipeline.yaml", example("host-relay.yaml", &changes));
    rig.write("a.log", "");
    let (mut receivers, _folders): (Vec<_>, Vec<_>) = ports.iter().map(|&port| receiver(port, "", "json")).unzip();
    let relay = rig.run();

    // Which receivers are down, and the thousands of lines that each must then get.
    let rounds: [(&[usize], [usize; 3]); 5] =
        [(&[], [2, 2, 0]), (&[0], [0, 4, 0]), (&[1], [4, 0, 0]), (&[0, 1], [0, 0, 4]), (&[], [2, 2, 0])];
    let mut written = 0;
    for (down, expected) in rounds {
        for (index, receiver) in receivers.iter_mut().enumerate() {
            if down.contains(&index) {
                receiver.kill();
                continue;
            }
            if !receiver.is_running() {
                receiver.start_again();
            }
            if index != STANDBY {
                receiver.until_metric("millrace_listener_connections", 1);
            }
        }
        // Nothing shows when the relay has finished its handshakes.
        sleep(1000);
        let before: Vec<_> = receivers.iter().map(|receiver| receiver.lines().len()).collect();
        rig.append("a.log", numbered(written..written + 4000));
        written += 4000;
        eventually(60, || LineCheck::of_numbered(written, receivers.iter().flat_map(Process::messages)).each_once());
        // Or the next round's kills would have lines sent twice.
        relay.until_metric(PENDING, 0);
        for receiver in &mut receivers {
            if receiver.is_running() {
                receiver.until_metric(PENDING, 0);
            }
        }
        let shares = [0, 1, STANDBY].map(|index| (receivers[index].lines().len() - before[index] + 500) / 1000);
        assert_eq!(shares, expected, "with {down:?} down");
    }
}

#[test]
fn a_relay_keeps_times_fields_and_origins_over_tls_and_deflate() {
    let keys = rig();
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    keys.write("tls.crt", issued.cert.pem());
    keys.write("tls.key", issued.signing_key.serialize_pem());
    let cert = json!({"file": keys.path("tls.crt")});
    let key = json!({"file": keys.path("tls.key")});
    let port = free_port();
    let (next, _folder) = receiver(port, &format!("compression: deflate, tls: {{cert: {cert}, key: {key}}}"), "json");
    let avro = format!("hosts: [{{address: 'localhost:{port}'}}], compression: deflate, tls: {{ca: {cert}}}");
    let rig = sending_to(&format!("{{name: next, avro: {{{avro}}}}}"), "transforms: [{json: {}}]");
    let times = [100, 200, 200].map(|nanoseconds| format!("2027-01-01T00:00:00.000000{nanoseconds}Z"));
    for time in &times {
        let event = json!({"@timestamp": time, "message": "é", "city": "Zürich", "timestamp": 12});
        rig.append("logs/a.log", format!("{event}\n"));
    }
    rig.once("");

    eventually(20, || equal(next.lines().len(), 3));
    let documents = next.documents();
    for (document, time) in documents.iter().zip(times) {
        assert_eq!([&document["@timestamp"], &document["message"], &document["city"]], [&time, "é", "Zürich"]);
        assert_eq!(document["timestamp"], 12);
        assert_eq!(document["millrace"]["file"], json!(rig.path("logs/a.log")));
    }
    let offsets: BTreeSet<_> = documents.iter().map(|document| document["millrace"]["offset"].as_u64()).collect();
    assert_eq!(offsets.len(), 3);
}

#[test]
fn between_millraces_an_event_arrives_as_it_was() {
    let port = free_port();
    let (next, _folder) = receiver(port, "", "json");
    let rig = rig();
    rig.pipeline(&format!(
        "sources: [{{name: in, stdout: {{}}}}], transforms: [{{json: {{}}}}],
         sinks: [{{name: next, avro: {{hosts: [{{address: '127.0.0.1:{port}'}}]}}}}, {CONSOLE}]"
    ));
    let lines = [
        r#"stdout F {"n":1.50,"id":12345678901234567890,"o":{"a":[true,null]},"none":null,"guId":"x","message":7}"#,
        r#"stderr F {"level":"INFO","message":"a\nb","millrace":1}"#,
        r#"stderr F {"no \"message\"":"é"}"#,
        "stdout F not JSON",
    ];
    for line in lines {
        rig.append("shop_cart-0_uid/app/0.log", format!("2027-01-01T00:00:00.000000007Z {line}\n"));
    }
    let sent = rig.once("--pod-logs shop_cart-0_uid").lines();
    assert!(sent.concat().contains(r#""labels":{"#) && sent.concat().contains(r#""stream":"stderr""#), "{sent:?}");
    assert_eq!(sent.len(), lines.len());
    eventually(20, || equal(next.lines(), sent.clone()));
}

#[test]
fn remove_reaches_a_line_that_was_parsed_and_kept_upstream() {
    let port = free_port();
    let folder = rig();
    folder.pipeline(&format!(
        "sources: [{{name: in, avro: {{port: {port}}}}}], transforms: [{{remove: {{fields: [password]}}}}],
         sinks: [{CONSOLE}]"
    ));
    let next = folder.run();
    let sink = format!("{{name: next, avro: {{hosts: [{{address: '127.0.0.1:{port}'}}]}}}}");
    let pad = "x ".repeat(1 << 19);
    for (parser, line) in [
        ("json", r#"{"password":"QXQ","n":1}"#),
        ("logfmt", "n=1 password=QXQ"),
        ("logfmt", r#"login password="QXQ"#),
        ("json", &format!(r#"{{"password":"{pad}QXQ"}}"#)),
    ] {
        let rig = sending_to(&sink, &format!("transforms: [{{{parser}: {{keep: true}}}}]"));
        rig.append("logs/a.log", format!("{line}\n"));
        rig.once("");
    }
    let expected = [
        r#"{"password":"[removed]","n":1}"#,
        "n=1 password=[removed]",
        r#"login password="[removed]"#,
        r#"{"password":"[removed]"#,
        "[removed]",
    ];
    eventually(20, || equal(next.lines().len(), expected.len()));
    assert_eq!(next.messages(), expected);
    assert!(!next.lines().concat().contains("QXQ"));
}

#[test]
fn send_takes_a_file_a_folder_or_its_input() {
    let rig = rig();
    let port = free_port();
    let (next, _folder) = receiver(port, "", "json");
    let send = |flags: &str, input: &str| rig.call(&format!("send -H localhost -p {port} {flags}"), input).err;
    rig.write("a.log", format!("\u{feff}{}", numbered(0..500).replace('\n', "\r\n")));
    rig.write("in/b", numbered(500..600));
    rig.write("headers", "city = Z\\u00fcrich\n");
    assert_eq!(send("-F a.log -R headers", ""), "sent 500 events\n");
    assert_eq!(send("--dirname in", ""), "sent 100 events\n");
    assert_eq!(send("-c conf", "line 600"), "sent 1 event\n");
    until_printed(&next, 601);
    assert_eq!(next.documents()[0]["city"], "Zürich");
    assert!(rig.path("in/b.COMPLETED").exists());
    contains(send("-F absent", ""), "cannot read absent").unwrap();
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
