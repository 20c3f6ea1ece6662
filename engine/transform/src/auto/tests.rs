use millrace_event::batch::Pod;
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::PARSER_FIELD;
use crate::tests::{check, document_from};

const PARSE: &str = "{parse: {}}";

/// Each says `low on tea` as a warning, at 09:30:15 UTC on 14 December 2026.
const WITH_TIME: [&str; 26] = [
    r#"{"level":40,"time":1797240615120,"pid":1,"msg":"low on tea"}"#,
    r#"{"level":"warn","ts":1797240615.12,"caller":"a.go:5","msg":"low on tea"}"#,
    r#"{"@timestamp":"2026-12-14T10:30:15.12+01:00","log.level":"WARN","message":"low on tea"}"#,
    r#"{"@t":"2026-12-14T09:30:15.12Z","@mt":"low on {what}","@l":"Warning","what":"tea"}"#,
    r#"{"@level":"warn","@message":"low on tea","@timestamp":"2026-12-14T09:30:15Z"}"#,
    r#"{"event":"low on tea","level":"warning","timestamp":"2026-12-14T09:30:15Z"}"#,
    r#"{"asctime":"2026-12-14 09:30:15,120","levelname":"WARNING","message":"low on tea"}"#,
    r#"{"timestamp":"2026-12-14T09:30:15Z","level":"WARN","fields":{"message":"low on tea"},"target":"shop"}"#,
    r#"{"log":"level=warn msg=\"low on tea\"\n","stream":"stdout","time":"2026-12-14T09:30:15Z"}"#,
    r#"time="2026-12-14T09:30:15Z" level=warning msg="low on tea" cups=2"#,
    "2026/12/14 09:30:15 WARN low on tea cups=2",
    "2026-12-14T09:30:15.120Z\tWARN\ta.go:5\tlow on tea\t{\"cups\": 2}",
    "2026-12-14T09:30:15.120Z [WARN]  shop: low on tea: cups=2",
    r#"W1214 09:30:15.120000       7 a.go:5] "low on tea" cups=2"#,
    "2026-12-14T09:30:15.120Z  WARN 7 --- [shop] [           main] a.Shop     : low on tea",
    "2026-12-14 09:30:15,120 - shop - WARNING - low on tea",
    "2026-12-14 09:30:15.120 +00:00 | WARNING  | shop:pay:5 - low on tea",
    "2026-12-14 09:30:15 [warning  ] low on tea                     cups=2",
    "[2026-12-14 09:30:15 +0000] [7] [WARNING] low on tea",
    "2026-12-14 09:30:15.1200|WARN|Shop.Pay|low on tea",
    "W, [2026-12-14T09:30:15.120000 #7]  WARN -- : low on tea",
    "[2026-12-14T09:30:15Z WARN  shop] low on tea",
    "\x1b[2m2026-12-14T09:30:15.120000Z\x1b[0m \x1b[33m WARN\x1b[0m \x1b[2mshop:\x1b[0m low on tea",
    "2026/12/14 09:30:15 [warn] 7#7: low on tea",
    "[Mon Dec 14 09:30:15.120000 2026] [core:warn] [pid 7:tid 7] low on tea",
    "[2026-12-14 09:30:15.120][7][warning][main] [a.cc:5] low on tea",
];

const WITHOUT_TIME: [&str; 4] = [
    "WARNING:shop:low on tea",
    "[main] WARN a.Shop - low on tea",
    "warn: Shop.Pay[0]\n      low on tea",
    r#"warn: low on tea {"cups":2}"#,
];

const REQUESTS: [&str; 4] = [
    r#"10.0.0.1 - - [14/Dec/2026:10:30:15 +0100] "GET /tea HTTP/1.1" 502 3 "-" "curl/8""#,
    r#"10.0.0.1 - - [14/Dec/2026:09:30:15 +0000] "GET /tea HTTP/1.1" 502 3 "-" "curl/8" 80 0.010 [shop-web-80] [] 10.1.0.1:80 3 0.010 502 ab12"#,
    r#"[2026-12-14T09:30:15.120Z] "GET /tea HTTP/1.1" 502 UC 0 3 10 - "10.0.0.1" "curl/8" "ab12" "shop" "10.1.0.1:80""#,
    r#"10.0.0.1:4000 [14/Dec/2026:09:30:15.120] web shop/a 0/0/0/1/1 502 3 - - ---- 1/1/0/0/0 0/0 "GET /tea HTTP/1.1""#,
];

fn parsed_for(pod: Pod, transforms: &str, line: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&document_from(pod, transforms, line)).unwrap()
}

fn parsed(line: impl AsRef<[u8]>) -> Value {
    parsed_for(Pod::default(), PARSE, line)
}

fn second(document: &Value) -> &str {
    &document["@timestamp"].as_str().unwrap()[..19]
}

#[test]
fn each_loggers_line_gives_the_same_message_level_and_time() {
    for (lines, time) in [(&WITH_TIME[..], "2026-12-14T09:30:15"), (&WITHOUT_TIME, "2027-01-01T00:00:00")] {
        for line in lines {
            let found = parsed(line);
            let common = json!([found["message"], found["level"], second(&found), found["millrace"]["error"]]);
            assert_eq!(common, json!(["low on tea", "WARN", time, null]), "{line}");
            assert!(!line.contains("cups") || found["cups"] == 2, "{found}");
        }
    }
}

#[test]
fn each_servers_request_gives_the_same_fields_and_stays_whole() {
    for line in REQUESTS {
        let found = parsed(line);
        let common = json!([found["message"], found["method"], found["path"], found["status"], second(&found)]);
        assert_eq!(common, json!([line, "GET", "/tea", 502, "2026-12-14T09:30:15"]), "{found}");
    }
}

#[test]
fn a_line_that_fits_nothing_is_kept_as_it_is() {
    for line in ["an error has occurred", "Error handling is on", "a=1", "{\"cut\":", "{}", "12 apples", "[1, 2]"] {
        check(PARSE, line, &format!("\"message\":{}", json!(line)));
    }
}

#[test]
fn a_sentence_after_a_time_keeps_its_words_and_gets_no_level() {
    for text in ["connection error: refused", "Retrying after ERROR from it", "Got 500 ERROR from it", "0 error: none"]
    {
        let found = parsed(format!("2026-12-14 09:30:15,120 {text}"));
        assert_eq!(json!([found["message"], found["level"]]), json!([text, null]));
    }
}

#[test]
fn an_uncaught_error_is_at_level_error() {
    for trace in [
        "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 1",
        "[14-Dec-2026 09:30:15 UTC] PHP Fatal error:  Uncaught Error: a\nStack trace:\n#0 {main}",
        "Error: no tea\n\nCaused by:\n    no water",
        "RuntimeError (no tea):\n  \napp/a.rb:3:in `show'",
    ] {
        assert_eq!(parsed(trace)["level"], "ERROR", "{trace}");
    }
}

#[test]
fn a_time_without_an_offset_is_in_the_given_zone_and_else_yields_to_the_runtimes() {
    let line = "2026-12-14 10:30:15 INFO open";
    let container = || Pod { container_name: Some("app".into()), ..Pod::default() };
    assert_eq!(second(&parsed_for(container(), "{parse: {zone: Europe/Berlin}}", line)), "2026-12-14T09:30:15");
    assert_eq!(second(&parsed_for(container(), PARSE, line)), "2027-01-01T00:00:00");
}

#[test]
fn an_annotation_holds_a_stream_to_one_form() {
    let lines = [r#"{"msg":"a","level":"info"}"#, "msg=a level=info", "INFO:shop:a"];
    for (form, expected) in [
        ("none", [false, false, false]),
        (" JSON", [true, false, false]),
        ("logfmt", [false, true, false]),
        ("spring-boot", [false, false, true]),
        ("unheard-of", [true, true, true]),
    ] {
        let pod = || Pod { more: [(PARSER_FIELD.into(), form.into())].into(), ..Pod::default() };
        assert_eq!(lines.map(|line| parsed_for(pod(), PARSE, line)["message"] == "a"), expected, "{form}");
    }
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(400))]

    #[test]
    fn a_word_anywhere_in_a_damaged_line_is_still_in_the_event(
        line in select([&WITH_TIME[..], &WITHOUT_TIME, &REQUESTS].concat()),
        (place, end) in any::<(prop::sample::Index, prop::sample::Index)>(),
        noise in r#"[ \[\]"=:|{}\\\té]{0,2}"#,
    ) {
        let (head, rest) = line.split_at(place.index(line.len()));
        prop_assume!(!head.rsplit('m').next().is_some_and(|last| last.contains('\x1b')));
        let rest = if end.index(2) == 0 { rest } else { &rest[..end.index(rest.len())] };
        let line = format!("{head}{noise}zebra{rest}");
        let found = parsed(&line).to_string();
        prop_assert!(found.contains("ebra"), "{:?} gave {}", line, found);
    }
}

#[test]
fn rails_requests_id_is_a_field_and_its_error_begins_with_its_class() {
    const ID: &str = "9b359a8a-cfbe-4e76-a54b-a59dc3f1489e";
    let header = |level: &str| format!("{}, [2026-12-14T09:30:15.120000 #7] {level:>5} -- : ", &level[..1]);
    let error = format!("[{ID}]   \n[{ID}] ActionController::RoutingError (no route):\n[{ID}]   ");
    for (line, level) in [(header("FATAL") + &error, "FATAL"), (error, "ERROR")] {
        let found = parsed(line);
        let common = json!([found["message"], found["level"], found["request_id"]]);
        assert_eq!(common, json!(["ActionController::RoutingError (no route):", level, ID]));
    }
    assert_eq!(parsed(format!("[{ID}] low on tea"))["message"], "low on tea");
    assert_eq!(parsed("  \nRuntimeError (no):\n  \napp/a.rb:3")["message"], "RuntimeError (no):\n  \napp/a.rb:3");
    for summary in ["method=GET path=/tea status=200", r#"{"method":"GET","path":"/tea","status":200}"#] {
        let found = parsed(format!("{}[{ID}] {summary}", header("INFO")));
        assert_eq!(json!([found["path"], found["status"], found["level"]]), json!(["/tea", 200, "INFO"]));
    }
}
