//! Secrets and patterns, through the whole binary. `engine/transform` has the shapes in more depth.

use millrace_e2e::{MockReply, MockStore, contains, numbered, setting, until_reaches};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

use crate::{CONSOLE, DELIVERED, PENDING, rig, sending_to};

/// Every secret is made of this, so that a part of one is found too.
const MARK: &str = "QXQ";
const MIB: usize = 1 << 20;

fn line_with_secret(random: &mut fastrand::Rng) -> String {
    let secret = MARK.repeat(random.usize(2..8));
    let members = [
        format!(r#""password":"{secret}""#),
        format!(r#""pass\u0077ord":{{"old":["{secret}"]}}"#),
        format!(r#""users":[{{"token":"a\"{secret}"}}]"#),
        format!(r#""text":"a\nBearer {secret}\/{secret}""#),
        format!(r#""text":"\u001b[1mBearer \u001b[32m{secret}""#),
        format!(r#""to":"{secret}\u0040example.com""#),
    ];
    let line = format!(r#"{{"n":1,{},"z":2}}"#, random.choice(members).unwrap());
    match random.usize(..4) {
        0 => line.replacen('1', "NaN", 1),
        1 => format!("[{line}]"),
        2 => format!("got {}", json!(line)),
        _ => line,
    }
}

/// A line that is split in the middle of `member`.
fn split_line(member: &str) -> String {
    format!(r#"{{"pad":"{}",{member},"z":2}}"#, "x".repeat(MIB - 10 - member.len() / 2))
}

/// Refuses every second document in each shape, and quotes it. Returns all that it is sent.
fn refuse_and_quote(store: &MockStore) -> Arc<Mutex<String>> {
    let seen = Arc::new(Mutex::new(String::new()));
    let requests = seen.clone();
    store.on_bulk(move |body| {
        let body = str::from_utf8(body).unwrap();
        requests.lock().unwrap().push_str(body);
        let item = |document: &str| match serde_json::from_str::<Value>(document).unwrap()["millrace"]["offset"]
            .as_u64()
        {
            Some(offset) if offset % 2 == 1 => {
                let error = json!({"type": "mapper_parsing_exception", "reason": format!("value: {document:.300}")});
                json!({"create": {"status": 400, "error": error}})
            }
            _ => json!({"create": {"status": 201}}),
        };
        let items: Vec<_> = body.lines().skip(1).step_by(2).map(item).collect();
        MockReply::Answer(200, json!({"errors": true, "items": items}))
    });
    seen
}

#[test]
fn a_planted_secret_reaches_no_sink_dead_letter_status_page_or_log() {
    let mut random = fastrand::Rng::with_seed(setting("MILLRACE_SEED", 1) as u64);
    let store = MockStore::start();
    let requests = refuse_and_quote(&store);
    let rig = sending_to(
        &format!("{}, {CONSOLE}, {{name: text, console: {{format: text}}}}", store.sink()),
        "transforms: [{json: {keep: true}}, {remove: {fields: [password, users.token]}},
                      {redact: {preset: bearer}}, {redact: {preset: email}}]",
    );
    let mut lines: Vec<_> = (0..300).map(|_| line_with_secret(&mut random)).collect();
    lines.push(split_line(&format!(r#""password":"{}""#, MARK.repeat(20))));
    lines.push(split_line(&format!(r#""to":"{0}@{0}.com""#, MARK.repeat(5))));
    rig.append("logs/a.log", lines.join("\n") + "\n");
    let run = rig.run();
    run.until_metric(&format!("{DELIVERED} sink=\"out\""), 304);
    run.until_metric(PENDING, 0);

    let letters = rig.files("run").into_iter().filter(|file| file.to_string_lossy().contains("dead-letters"));
    let places = [
        ("the store", requests.lock().unwrap().clone(), "the store refused"),
        ("the consoles", run.lines().concat(), "[removed]"),
        ("the dead letters", letters.map(|file| rig.read(file)).collect(), "[redacted]"),
        ("the status", run.status().to_string(), "search"),
        ("the metrics", run.admin("/metrics").unwrap(), "dead_lettered"),
        ("the log", run.log(), "dead letters"),
    ];
    for (place, text, expected) in places {
        assert!(text.contains(expected), "no {expected} in {place}");
        let leak = text.find(MARK).map(|at| &text[at.saturating_sub(100)..text.len().min(at + 50)]);
        assert_eq!(leak, None, "in {place}");
    }
}

#[test]
fn text_that_is_withheld_from_the_pieces_of_a_long_line_is_counted_and_raises_a_fault() {
    let rig = sending_to(CONSOLE, "transforms: [{json: {}}, {remove: {fields: [password]}}]");
    let line = format!(r#"{{"body":"{}","z":2}}"#, "x".repeat(5 * MIB / 2));
    rig.append("logs/a.log", format!("{line}\n"));
    let run = rig.run();
    run.until_metric(DELIVERED, 3);
    let kept = run.messages().concat().replace("[removed]", "").len();
    assert_eq!(kept, MIB + r#","z":2}"#.len());
    assert_eq!(run.metric("millrace_transform_withheld_bytes_total"), (line.len() - kept) as u64);
    contains(run.status().to_string(), "may have held a removed field").unwrap();
}

#[test]
fn a_pattern_that_hits_its_limit_on_every_line_of_one_source_holds_up_no_other_and_still_fails_closed() {
    let rig = rig();
    rig.pipeline(
        r"sources: [{name: slow, file: {paths: [slow.log]}}, {name: app, file: {paths: [app.log]}}],
          transforms: [{regex: {pattern: '^(?<word>\w+\s?)*$', keep: true}},
                       {redact: {pattern: '^secret(\w+\s?)*$'}}],
          sinks: [{name: out, console: {}}]",
    );
    let runaway = format!("{}!", "a".repeat(60));
    rig.write("slow.log", format!("{runaway}\n").repeat(100_000) + &format!("secret{runaway}\nfine\n"));
    let run = rig.run();
    until_reaches(1, || run.metric(DELIVERED).min(1));
    rig.write("app.log", numbered(0..1));
    run.until_metric(DELIVERED, 100_003);
    // At the whole limit, they take several minutes.
    assert!(run.cpu_seconds() < 60.0, "{}", run.cpu_seconds());

    contains(run.status().to_string(), "match limit on events of source slow").unwrap();
    let lines = run.lines();
    let count = |text: &str| lines.iter().filter(|line| line.contains(text)).count();
    assert_eq!([count(&format!(r#""message":"{runaway}""#)), count("secret")], [100_000, 0]);
    assert_eq!([count(r#""word":"fine""#), count(r#""word":"0""#), count("[redacted]")], [1, 1, 1]);
}
