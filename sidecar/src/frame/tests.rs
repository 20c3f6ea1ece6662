use millrace_crds::Multiline;
use millrace_event::{
    batch::{BatchBuilder, BatchGroup, Envelope, StreamKey},
    testing::documents,
};
use proptest::prelude::*;

use super::*;

const TEXT: Format = Format::Text(encoding_rs::UTF_8);

/// Each event's offset and message.
fn frame(
    bytes: &[u8],
    from: &ReadPosition,
    format: Format,
    flush: Flush,
    multiline: &MultilineRule,
) -> (Vec<(u64, String)>, Framed) {
    let mut batch = BatchBuilder::default();
    let window = Window { bytes, from, format, flush, time: 0, version_1_end: 0 };
    let framed = Framer::default().frame(&window, &mut multiline.clone(), &mut batch);
    let group = BatchGroup::of(&mut batch, &Envelope::default().encode(), StreamKey::default());
    let mut events = Vec::new();
    for document in group.iter().flat_map(documents) {
        let offset = document["millrace"]["offset"].as_u64().unwrap();
        events.push((offset, document["message"].as_str().unwrap().into()));
    }
    (events, framed)
}

fn events(text: &str, multiline: &MultilineRule) -> Vec<String> {
    let (events, _) = frame(text.as_bytes(), &ReadPosition::default(), TEXT, Flush::Everything, multiline);
    events.into_iter().map(|(_, message)| message).collect()
}

fn position_after(from: &ReadPosition, framed: Framed) -> ReadPosition {
    let offset = from.offset + framed.consumed as u64;
    ReadPosition { offset, continued: framed.continued, carry: framed.carry, checksum: 0 }
}

const TRACES: [&str; 31] = [
    "2027-01-01 10:00:00,001 ERROR pay failed\njava.sql.SQLException: bad\nSELECT 1\n\tat a.B.c(B.java:3)\nCaused by: java.io.IOException: x\nmore of it\n\tat a.D.e(Native Method)\n\t... 2 more",
    "10:00:00.001 ERROR a.B : failed\n\ncom.example.Oops\n\tat a.B.c(B.java:3) ~[a.jar:1]\n\tSuppressed: java.lang.Error: y\n\t\tat a.B.d(B.java:4)\n\t\t... 9 common frames omitted",
    "Exception in thread \"main\" java.lang.NullPointerException\n\tat Main.main(Main.java:1)",
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nKeyError: 'k'",
    "ERROR:root:no\nTraceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'k'\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"a.py\", line 3\nmy.Failure",
    "panic: no\n\ngoroutine 1 [running]:\nmain.f()\n\t/a.go:4 +0x1",
    "2027/01/01 10:00:00 http: panic serving: no\ngoroutine 7 [running]:\nnet/http.(*conn).serve.func1({0x1, 0x2})\n\t/s.go:4 +0x1\ncreated by net/http.Serve in goroutine 1\n\t/s.go:9 +0x2",
    "System.Exception: a\n ---> System.IO.IOException: b\n   --- End of inner exception stack trace ---\n   at A.B()",
    "fail: Shop[0]\n      Unhandled\n      System.Exception: a\n         at A.B() in /a.cs:line 3",
    "TypeError: x\n    at f (/a.js:1:1)",
    "Error [E_X]: x\n    at /a.js:1:1 {\n  code: 'E_X'\n}",
    "/app/a.js:1\nthrow new Error('x');\n^\n\nError: x\n    at Object.<anonymous> (/app/a.js:1:7)",
    "/a.js:6\n    throw e;\n    ^\n\nError: x\n    at f (/a.js:6:2) {\n  [cause]: Error: y\n      at g (node:fs:5:1) {\n    errno: -2\n  }\n}\n\nNode.js v20.1.0",
    "2027-01-01 10:00:00,001 ERROR shop: Traceback (most recent call last):\n  File \"a.py\", line 1\n    1 / n\n    ~~^~~\nZeroDivisionError: division by zero",
    "2027-01-01 10:00:00,001 ERROR not saved\nTraceback (most recent call last):\n  File \"a.py\", line 1\npg.UniqueViolation: twice\nDETAIL:  Key (at)=(10:00:00) exists.\n\n\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"a.py\", line 3\nsa.IntegrityError: twice\n[SQL: INSERT INTO a\nVALUES (1)]",
    "2027-01-01 10:00:00.001 | ERROR    | a:f:1 - no\nTraceback (most recent call last):\n\n> File \"a.py\", line 1, in f\n    g()\n    └ <function g>\n\nValueError: no",
    "2027-01-01T10:00:00Z ERROR query failed:\nselect x\n\ncom.example.PayException: 503\n{\"code\":14}\n\tat a.B.c(B.java:3)",
    "Jan 01, 2027 10:00:00 AM a.B c\nSEVERE: no\njava.lang.Error: x\n\tat a.B.c(B.java:3)",
    "/a.rb:8:in `rescue in f': no\nDid you mean?  on (RuntimeError)\n\tfrom /a.rb:5:in `f'\n/a.rb:6:in 'IO.read': gone (Errno::ENOENT)\n\tfrom /a.rb:6:in 'Object#f'",
    "F, [2027-01-01T10:00:00.1 #7] FATAL -- :\n  \nActiveRecord::RecordNotFound (no order):\n  \napp/a.rb:3:in `show'\napp/b.rb:4:in `call'",
    "[a6914919-0000-4000-8000-000000000001] RuntimeError (no):\n[a6914919-0000-4000-8000-000000000001]   \n[a6914919-0000-4000-8000-000000000001] rack (2.2.1) lib/a.rb:6:in `call'",
    "PHP Fatal error:  Uncaught Error: a\nb in /a.php:3\nStack trace:\n#0 /a.php(9): f()\n#1 {main}\n\nNext DomainException: c in /a.php:4\nStack trace:\n#0 {main}\n  thrown in /a.php on line 4",
    "[2027-01-01 10:00:00] production.ERROR: no {\"exception\":\"[object] (Exception(code: 0): no at /a.php:3)\n[stacktrace]\n#0 /a.php(9): f()\n#1 {main}\n\"} ",
    "thread 'main' panicked at src/main.rs:6:41:\nassertion failed\n  left: 1\n right: 2\nnote: run with `RUST_BACKTRACE=1` environment variable to display a backtrace",
    "thread 'main' (7) panicked at src/main.rs:6:41:\nno\nstack backtrace:\n   0: shop::pay\n             at ./src/main.rs:6:41\n   1: main\nnote: Some details are omitted",
    "Error: declined\n\nCaused by:\n    0: no key\n    1: not found\n\nStack backtrace:\n   0: shop::pay",
    "E0101 10:00:00.000001       1 a.go:1] \"Failed\" err=<\n\t2027-01-01 10:00:00 PUT /a\n\t409\n > name=\"a\"",
    "I0101 10:00:00.000001       1 trace.go:2] Trace[17]: \"List\" (total time: 900ms):\nTrace[17]: ---\"Done\" 899ms (10:00:01.000)\nTrace[17]: [900ms] END",
    "2027-01-01T10:00:00.001Z\tWARN\ta.go:5\tlow\nmain.main\n\t/a.go:5\nruntime.main\n\t/go/proc.go:290",
    "panic: first\nsecond\n\ngoroutine 1 [running]:\nmain.f()\n\t/a.go:4 +0x1\nexit status 2",
    "info: Shop.Orders[0]\n      order 7 paid",
];

#[test]
fn each_trace_is_one_event_and_its_neighbours_stay_apart() {
    for between in ["{\"ok\":1}", "{\"ok\":1}\n2027-01-01 10:00:01 INFO fine\n{}"] {
        let expected: Vec<_> = TRACES.iter().flat_map(|trace| [*trace].into_iter().chain(between.lines())).collect();
        assert_eq!(events(&(expected.join("\n") + "\n"), &MultilineRule::StackTraces), expected);
        assert_eq!(
            events(&expected.join("\n").replace('\n', " \n"), &MultilineRule::StackTraces).len(),
            expected.len()
        );
        assert_eq!(events(&expected.join("\n").replace('\n', "\r\n"), &MultilineRule::StackTraces), expected);
    }
    // Below a logger's header, a message that has run to several lines may have blank ones too.
    for trace in TRACES.into_iter().filter(|trace| !trace.ends_with("VALUES (1)]")) {
        assert_eq!(events(&format!("{trace}\n\nplain words\n"), &MultilineRule::StackTraces), [trace, "plain words"]);
    }
}

#[test]
fn nothing_else_is_joined() {
    let lines = [
        "Settings:",
        "  port: 80",
        "  at most 3",
        "ValueError: alone",
        "words",
        "\tindented",
        "a.B: c",
        "{\"a\":1}",
        "2027 x",
        "main()",
        "thrown in the towel",
        "#1 worker (idle): ok",
        "2027-01-01 10:00:00 ERROR no trace follows",
        "printed by something else",
        "#1 [internal] load build context",
        "  INFO a level that is aligned",
        "10:00:01 INFO fine",
        "thread 'main' panicked at src/a.rs:1:1",
        "10:00:02 INFO fine",
        "/a.rb:8:in `f': no (RuntimeError)",
    ];
    assert_eq!(events(&lines.join("\n"), &MultilineRule::StackTraces), lines);
}

#[test]
fn an_uncaught_traceback_is_not_taken_for_part_of_a_routine_line() {
    let expected = ["2027-01-01 10:00:00,001 INFO paid", TRACES[3], "words"];
    assert_eq!(events(&expected.join("\n"), &MultilineRule::StackTraces), expected);
}

#[test]
fn a_rails_error_is_one_event_with_or_without_frames_and_leaves_the_line_before_it_alone() {
    let errors = [
        "  \nActionController::RoutingError (No route matches [GET] \"/a\"):\n  ",
        "  \nArgumentError (first\nsecond):\n  \napp/a.rb:3:in `show'",
        "  \nActionView::Template::Error (no)\nCaused by: KeyError (k)\n\nInformation for: ActionView::Template::Error (no):\n    1: <%= a %>\n  \napp/views/a.html.erb:1\n\nInformation for cause: KeyError (k):\n  \napp/a.rb:3:in 'Shop#pay'",
    ];
    for header in ["", "F, [2027-01-01T10:00:00.1 #7] FATAL -- : "] {
        for tag in ["", "[a6914919-0000-4000-8000-000000000001] "] {
            let logged = |text: &str| format!("{header}{tag}{}", text.replace('\n', &format!("\n{tag}")));
            let before =
                ["Started GET \"/\" for ::1 at 2027-01-01 10:00:00 +0000", "method=GET status=500", "Completed 500"];
            let expected: Vec<_> = before.into_iter().zip(errors).flat_map(<[_; 2]>::from).map(logged).collect();
            assert_eq!(events(&expected.join("\n"), &MultilineRule::StackTraces), expected);
        }
    }
}

#[test]
fn a_banner_is_not_part_of_the_line_above_it() {
    let lines = ["[2027-01-01 10:00:00,001: WARNING/MainProcess] no host", " -------------- celery@shop v5.4.0"];
    assert_eq!(events(&lines.join("\n"), &MultilineRule::StackTraces), lines);
}

/// In pieces of at most `size` characters.
fn as_docker(lines: &[String], size: usize) -> String {
    let mut log = String::new();
    for line in lines {
        for piece in format!("{line}\n").chars().collect::<Vec<_>>().chunks(size) {
            let text = serde_json::json!(String::from_iter(piece));
            log += &format!("{{\"log\":{text},\"stream\":\"stdout\",\"time\":\"{}\"}}\n", log.len());
        }
    }
    log
}

#[test]
fn dockers_records_are_joined_within_their_stream_and_keep_the_first_ones_time() {
    let record =
        |text: &str, stream: &str, time: u8| format!(r#"{{"log":"{text}","stream":"{stream}","time":"{time}"}}"#);
    let log = [
        record("a ", "stdout", 1),
        record(r"\u0062\n", "stdout", 2),
        record("c", "stdout", 3),
        record(r"d\n", "stderr", 4),
    ];
    let expected = [record(r"a \u0062\n", "stdout", 1), log[2].clone(), log[3].clone()];
    assert_eq!(events(&log.join("\n"), &MultilineRule::StackTraces), expected);
    assert_eq!(events(&log.join("\n"), &MultilineRule::None), log);
}

#[test]
fn a_start_pattern_joins_all_up_to_the_next_start() {
    let multiline = MultilineRule::new(&Multiline { mode: None, start: Some(r"^\d{4}-".into()) });
    assert_eq!(
        events("stray\nlines\n2027-1 a\n\n b\n\n2027-2 c\n", &multiline),
        ["stray\nlines", "2027-1 a\n\n b", "2027-2 c"]
    );
    assert_eq!(events(TRACES[3], &MultilineRule::None).len(), 3);
}

#[test]
fn fragments_are_joined_before_they_are_decoded() {
    let log = b"2027-01-01T00:00:00Z stdout P a\xE2\x82\n2027-01-01T00:00:00.5+01:00 stdout F \xACb\nnot from a runtime\n2027-01-01T00:00:00Z stdout P bye\n";
    let (found, _) =
        frame(log, &ReadPosition::default(), Format::Cri(StdStream::Stdout), Flush::Everything, &MultilineRule::None);
    assert_eq!(found.iter().map(|(_, message)| message).collect::<Vec<_>>(), ["a€b", "not from a runtime", "bye"]);
}

fn log_lines() -> impl Strategy<Value = Vec<String>> {
    let piece = prop_oneof![
        prop::sample::select(&TRACES[..]).prop_map(String::from),
        "[a-zé€ {}:.\t]{0,12}",
        Just("{\"ok\":1}".into())
    ];
    prop::collection::vec(piece, 1..12)
        .prop_map(|split_events| split_events.join("\n").split('\n').map(String::from).collect())
}

/// As a runtime writes them, in fragments of `size` bytes with the other stream's between.
fn as_cri(lines: &[String], size: usize) -> Vec<u8> {
    let mut log = Vec::new();
    for line in lines {
        let whole = line.len() / size * size;
        for (flag, text) in
            line.as_bytes()[..whole].chunks(size).map(|text| ("P", text)).chain([("F", &line.as_bytes()[whole..])])
        {
            log.extend(
                [
                    format!("2027-01-01T00:00:00.123456789Z stdout {flag} ").as_bytes(),
                    text,
                    b"\n2027-01-01T00:00:01Z stderr P x\n",
                ]
                .concat(),
            );
        }
    }
    log
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(300))]

    #[test]
    fn dockers_records_give_the_events_that_their_lines_would(lines in log_lines(), size in 3..200usize) {
        let unwrap = |record: &String| {
            let record: serde_json::Value = serde_json::from_str(record).unwrap();
            record["log"].as_str().unwrap().trim_end_matches('\n').to_owned()
        };
        let mut found: Vec<_> = events(&as_docker(&lines, size), &MultilineRule::StackTraces).iter().map(unwrap).collect();
        found.retain(|text| !text.is_empty());
        prop_assert_eq!(found, events(&(lines.join("\n") + "\n"), &MultilineRule::StackTraces));
    }

    /// Lines that a pause has separated may be grouped otherwise, but none is lost, and each range reads the same again.
    #[test]
    fn however_a_file_grows_its_ranges_give_the_same_events_again(
        lines in log_lines(),
        fragment in prop::option::of(3..40usize),
        growth in prop::collection::vec((1..300usize, prop::bool::weighted(0.2)), 0..20),
    ) {
        let (log, format) = match fragment {
            Some(size) => (as_cri(&lines, size), Format::Cri(StdStream::Stdout)),
            None => ((lines.join("\n") + "\n").into_bytes(), TEXT),
        };
        let mut from = ReadPosition::default();
        let mut size = 0;
        let mut all = Vec::new();
        let steps = growth.iter().map(|&(more, pauses)| (more, if pauses { Flush::Event } else { Flush::Nothing }));
        for (more, flush) in steps.chain([(log.len(), Flush::Everything)]) {
            size = (size + more).min(log.len());
            let start = from.offset as usize;
            let (found, framed) = frame(&log[start..size], &from, format, flush, &MultilineRule::StackTraces);
            let range = &log[start..start + framed.consumed];
            let (again, _) = frame(range, &from, format, Flush::Everything, &MultilineRule::StackTraces);
            prop_assert_eq!(&again, &found);
            from = position_after(&from, framed);
            all.extend(found);
        }
        prop_assert!(all.is_sorted_by(|one, next| one.0 < next.0));
        let read: Vec<_> = all.iter().flat_map(|(_, message)| message.split('\n')).filter(|line| !line.is_empty()).collect();
        prop_assert_eq!(read, lines.iter().filter(|line| !line.is_empty()).collect::<Vec<_>>());
        if growth.iter().all(|(_, pauses)| !pauses) {
            let messages: Vec<_> = all.into_iter().map(|(_, message)| message).collect();
            prop_assert_eq!(messages, events(&(lines.join("\n") + "\n"), &MultilineRule::StackTraces));
        }
    }
}

#[test]
fn pieces_of_a_long_line_read_the_same_again() {
    let line = format!("a{}", "😀".repeat(600_000));
    for (log, format) in [
        (as_cri(std::slice::from_ref(&line), 16 << 10), Format::Cri(StdStream::Stdout)),
        (format!("{line}\n").into_bytes(), TEXT),
    ] {
        let mut from = ReadPosition::default();
        let mut read = String::new();
        while read.len() < line.len() {
            let rest = &log[from.offset as usize..];
            let (found, framed) =
                frame(&rest[..rest.len().min(1300 << 10)], &from, format, Flush::Nothing, &MultilineRule::None);
            let flush = if framed.continued { Flush::Split } else { Flush::Everything };
            assert!(
                !found.is_empty()
                    && frame(&rest[..framed.consumed], &from, format, flush, &MultilineRule::None).0 == found
            );
            read.extend(found.into_iter().map(|(_, message)| message));
            from = position_after(&from, framed);
        }
        assert!(read == line);
    }
}
