//! What these two send that Fluentd's own clients do not.

use millrace_e2e::{Process, Rig, connect, equal, eventually, free_port, http::CLIENT};
use serde_json::{Value, json};
use std::io::Write;

use crate::{CONSOLE, rig};

/// 2026-12-14T09:30:15Z
const TIME: u32 = 1_797_240_615;

fn listening(kind: &str) -> (u16, Process, Rig) {
    let (rig, port) = (rig(), free_port());
    rig.pipeline(&format!("sources: [{{name: in, {kind}: {{port: {port}}}}}], sinks: [{CONSOLE}]"));
    (port, rig.run(), rig)
}

fn text(text: &str) -> Vec<u8> {
    [&[0xa0 + text.len() as u8], text.as_bytes()].concat()
}

fn record(members: &[(&str, &str)]) -> Vec<u8> {
    let members = members.iter().map(|(key, value)| [text(key), text(value)].concat());
    [vec![0x80 + members.len() as u8]].into_iter().chain(members).flatten().collect()
}

/// `[[time, metadata], record]`
fn entry(second: u32, members: &[(&str, &str)]) -> Vec<u8> {
    [&b"\x92\x92\xd7\x00"[..], &second.to_be_bytes(), &[0; 4], b"\x80", &record(members)].concat()
}

fn forwarded(entries: &[Vec<u8>]) -> Vec<u8> {
    [vec![0x92], text("shop"), vec![0x90 + entries.len() as u8], entries.concat()].concat()
}

/// Until the events have these values of `log`, and all have their own time.
#[track_caller]
fn until_logs(run: &Process, expected: &[&str]) -> Vec<Value> {
    eventually(30, || equal(run.documents().iter().map(|it| it["log"].clone()).collect::<Vec<_>>(), expected));
    assert!(run.documents().iter().all(|it| it["@timestamp"].as_str().unwrap().starts_with("2026-12-14T09:30:15")));
    run.documents()
}

#[test]
fn the_markers_of_a_group_are_no_events() {
    let (port, run, _rig) = listening("forward");
    let entries = [entry(u32::MAX, &[("resource", "a")]), entry(TIME, &[("log", "a")]), entry(u32::MAX - 1, &[])];
    connect(port).write_all(&forwarded(&entries)).unwrap();
    until_logs(&run, &["a"]);
}

#[test]
fn fluent_bits_posts_keep_their_times_in_both_of_its_forms() {
    let (port, run, _rig) = listening("http");
    let post = || CLIENT.post(format!("http://127.0.0.1:{port}")).header("user-agent", "Fluent-Bit");
    let entries = [entry(TIME, &[("log", "a")]), entry(TIME, &[("log", "b")])].concat();
    post().header("content-type", "application/msgpack").body(entries).send().unwrap();
    post().json(&json!([{"date": f64::from(TIME) + 0.5, "log": "c"}])).send().unwrap();
    until_logs(&run, &["a", "b", "c"]);
}

#[test]
fn another_clients_date_stays_a_field() {
    let (port, run, _rig) = listening("http");
    CLIENT.post(format!("http://127.0.0.1:{port}")).json(&json!({"date": 20_270_101})).send().unwrap();
    eventually(30, || equal(Vec::from_iter(run.documents().iter().map(|it| it["date"].clone())), [20_270_101]));
}

#[test]
fn the_pieces_of_a_line_are_joined_across_messages_and_an_unfinished_one_is_not_lost() {
    let (port, run, _rig) = listening("forward");
    let mut client = connect(port);
    for (id, ordinal, last, log) in [
        ("x", "1", "false", "one "),
        ("y", "1", "false", "cut"),
        ("x", "2", "false", "long "),
        ("x", "3", "true", "line"),
    ] {
        let members = [
            ("partial_message", "true"),
            ("partial_id", id),
            ("partial_ordinal", ordinal),
            ("partial_last", last),
            ("log", log),
        ];
        client.write_all(&forwarded(&[entry(TIME, &members)])).unwrap();
    }
    let documents = until_logs(&run, &["one long line", "cut"]);
    assert_eq!([&documents[0]["partial_message"], &documents[1]["partial_message"]], [&json!(null), &json!("true")]);
}
