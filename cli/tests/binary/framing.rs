//! Lines and events over time: what is half written, and what a container's runtime makes of it.

use millrace_e2e::{Rig, equal, eventually, sleep};
use serde_json::json;
use std::io::Write;

use crate::{printing, rig};

const TIME: &str = "2027-01-01T00:00:00.000000100Z";
const POD: &str = "--pod-logs shop_cart-0_uid";

fn printing_output() -> Rig {
    let rig = rig();
    rig.pipeline("sources: [{name: output, stdout: {}}], sinks: [{name: out, console: {}}]");
    rig
}

#[test]
fn a_very_long_line_is_split_and_its_neighbours_arrive() {
    let rig = printing("paths: [a.log]");
    let long = "€".repeat(2 << 20);
    let json = format!("{{\"k\":\"{}\"}}", "y".repeat(100_000));
    rig.write("a.log", format!("before\n{long}\n{json}\nafter\n"));
    let documents = rig.once("").documents();
    let [before, pieces @ .., whole, after] = &documents[..] else { panic!() };
    assert_eq!([&before["message"], &whole["message"], &after["message"]], ["before", &json, "after"]);
    assert_eq!(pieces.iter().map(|piece| piece["message"].as_str().unwrap()).collect::<String>(), long);
    assert!(pieces.iter().all(|piece| piece["millrace"]["error"].as_str().unwrap().starts_with("split")));
    assert!(whole["millrace"]["error"].is_null());
}

#[test]
fn a_trace_is_one_event_per_file_and_goes_after_a_silence() {
    let rig = printing("paths: ['*.log']");
    let trace = "2027-01-01 10:00:00,001 ERROR pay failed\njava.sql.SQLException: bad\nSELECT 1\n\tat a.B.c(B.java:3)\nCaused by: java.io.IOException: x\n\t... 2 more";
    let run = rig.run();
    let (head, tail) = trace.split_at(trace.find("\tat").unwrap());
    for part in [head, tail, "\n"] {
        rig.append("a.log", part);
        rig.append("b.log", part);
        sleep(100);
    }
    eventually(20, || equal(run.messages(), [trace, trace]));
}

#[test]
fn odd_bytes_give_valid_documents_and_stay_as_they_were_in_text() {
    let rig = printing("paths: [a.log]");
    let bytes = b"caf\xE9 open\n\x1B[31mred\x1B[0m\nnext\n";
    rig.write("a.log", bytes);
    assert_eq!(rig.once("").messages(), ["caf\u{fffd} open", "\x1B[31mred\x1B[0m", "next"]);
    rig.shell("rm -r run");
    rig.pipeline(
        "sources: [{name: app, file: {paths: [a.log]}}], sinks: [{name: out, file: {path: out, format: text}}]",
    );
    rig.once("");
    assert_eq!(std::fs::read(&rig.files("out")[0]).unwrap(), bytes);
}

#[test]
fn fragments_are_joined_per_stream_across_a_restart() {
    let rig = printing_output();
    rig.append("shop_cart-0_uid/app/0.log", format!("{TIME} stdout P {{\"k\":\"le\n{TIME} stderr F warn\n"));
    let mut run = rig.start("run", &format!("run {POD}"));
    eventually(20, || equal(run.messages(), ["warn"]));
    sleep(200);
    run.start_again();
    rig.append("shop_cart-0_uid/app/0.log", format!("{TIME} stdout F ft\"}}\n"));
    eventually(20, || equal(run.messages(), ["warn", "{\"k\":\"left\"}"]));
    let document = &run.documents()[0];
    assert_eq!((&document["@timestamp"], &document["millrace"]["stream"]), (&json!(TIME), &json!("stderr")));
    let pod = ["namespace_name", "pod_name", "container_name"].map(|key| document["kubernetes"][key].clone());
    assert_eq!(pod, ["shop", "cart-0", "app"]);
}

#[test]
fn a_line_is_joined_across_two_files() {
    for is_running in [true, false] {
        let rig = printing_output();
        rig.append("shop_cart-0_uid/app/0.log", format!("{TIME} stdout F first\n{TIME} stdout P {{\"n\":\n"));
        let run = is_running.then(|| rig.start("run", &format!("run {POD}")).until_ready());
        rig.shell("cd shop*/app; mv 0.log 0.log.20270101-000000; : >0.log; sleep 0.3");
        rig.append("shop_cart-0_uid/app/0.log", format!("{TIME} stdout F 5}}\n"));
        let run = run.unwrap_or_else(|| rig.once(POD));
        eventually(20, || equal(run.messages(), ["first", "{\"n\":5}"]));
    }
}

#[test]
fn joined_lines_and_fragments_stay_within_the_event_limits() {
    let rig = printing_output();
    let fragments = format!("{TIME} stdout P {}\n", "x".repeat(16 << 10)).repeat(1000);
    let frames = format!("{TIME} stdout F \tat a.B.c(B.java:3)\n").repeat(100_000);
    rig.append(
        "shop_cart-0_uid/app/0.log",
        format!("{fragments}{TIME} stdout F \n{TIME} stdout F java.lang.Error: x\n{frames}{TIME} stdout F normal\n"),
    );
    let messages = rig.once(POD).messages();
    assert_eq!(messages.last().unwrap(), "normal");
    assert!(messages.iter().all(|message| message.len() <= 1 << 20 && message.lines().count() <= 5000));
    assert_eq!(
        messages.iter().map(|it| it.bytes().take_while(|&byte| byte == b'x').count()).sum::<usize>(),
        1000 << 14
    );
    assert_eq!(messages.iter().map(|it| it.matches("\tat ").count()).sum::<usize>(), 100_000);
}

#[test]
fn a_last_line_without_an_end_is_sent_once() {
    for ending in ["mv a.log a.log.1", "rm a.log", ": >a.log", "wait"] {
        let rig = printing(if ending == "wait" { "paths: [a.log], partialLineTimeout: 1s" } else { "paths: [a.log]" });
        rig.write("a.log", "one\ntwo");
        let mut run = rig.run();
        eventually(20, || equal(run.messages().first().cloned(), Some("one".to_owned())));
        if ending != "wait" {
            rig.shell(ending);
        }
        eventually(20, || equal(run.messages(), ["one", "two"]));
        run.terminate();
        assert_eq!(rig.once("").messages(), ["one", "two"], "{ending}");
    }
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    let rig = printing("paths: [a.log]");
    let mut run = rig.run();
    let mut file = rig.open("a.log");
    let mut expected = Vec::new();
    let long = "x".repeat(40_000);
    for (start, pause) in [("{\"a\":", "wait"), ("{\"a\":", "kill"), ("{\"a\":", "stop"), (long.as_str(), "stop")] {
        file.write_all(start.as_bytes()).unwrap();
        sleep(if pause == "wait" { 2000 } else { 300 });
        if pause == "stop" {
            run.terminate();
        }
        if pause != "wait" {
            run.start_again();
            run = run.until_ready();
        }
        file.write_all(b"1}\n").unwrap();
        expected.push(format!("{start}1}}"));
        eventually(20, || equal(&run.messages(), &expected));
    }
}

#[test]
fn a_half_written_line_is_kept_through_any_number_of_stops() {
    let rig = printing("paths: [a.log]");
    let mut file = rig.open("a.log");
    file.write_all(b"one\ntw").unwrap();
    for _ in 0..2 {
        let mut run = rig.run();
        eventually(20, || equal(run.messages(), ["one"]));
        assert!(run.terminate().success());
    }
    file.write_all(b"o\n").unwrap();
    assert_eq!(rig.once("").messages(), ["one", "two"]);
}

#[test]
fn other_encodings_survive_a_resume() {
    for (encoding, first, second, expected) in [
        ("utf-8", &b"\xFF\xFE\x0A\x4E\x0A\x00"[..], &b"\x0B\x4E\x0D\x00\x0A\x00"[..], ["上", "下"]),
        ("UTF_16BE", b"\x00a\x4E\x0A\x00\x0A", b"\x0A\x05\x00\x0A", ["a上", "ਅ"]),
        ("gbk", b"\xD6\xD0\xCE\xC4\n", b"\xCE\xC4\n", ["中文", "文"]),
        ("latin1", b"caf\xE9\r\n", b"\xE0\n", ["café", "à"]),
    ] {
        let rig = printing(&format!("paths: [a.log], encoding: {encoding}"));
        rig.append("a.log", first);
        rig.once("");
        rig.append("a.log", second);
        let documents = rig.once("").documents();
        assert_eq!(documents.iter().map(|it| it["message"].clone()).collect::<Vec<_>>(), expected);
        assert_eq!(documents[1]["millrace"]["offset"], first.len());
    }
}

#[test]
fn a_byte_order_mark_line_ends_and_characters_can_be_split_anywhere() {
    let rig = printing("paths: ['*.log']");
    let run = rig.run();
    let bytes = "\u{feff}{\"a\":1}\r\n\r\n{\"€\":2}\r\n".as_bytes();
    for at in 0..bytes.len() {
        rig.append(&format!("{at}.log"), &bytes[..at]);
    }
    sleep(500);
    for at in 0..bytes.len() {
        rig.append(&format!("{at}.log"), &bytes[at..]);
    }
    eventually(20, || {
        let mut messages = run.messages();
        messages.sort();
        equal(messages, [vec!["{\"a\":1}"; bytes.len()], vec!["{\"€\":2}"; bytes.len()]].concat())
    });
}
