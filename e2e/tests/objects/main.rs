//! The `s3` sink and Parquet, with a real MinIO and DuckDB.

mod identity;
mod minio;

use millrace_e2e::{Guide, Proxy, ProxyMode, free_port, numbered, sleep, until_reaches};
use serde_json::json;

use minio::Minio;

const DELIVERED: &str = "millrace_sink_delivered_events_total";

/// How many rows there are, and how many of the first numbered lines they hold.
fn count(minio: &Minio, view: &str, column: &str, lines: usize) -> [u64; 2] {
    let rows = minio.query(&format!(
        "SELECT count(*) AS rows, count(DISTINCT {column}) FILTER ({column} IN (SELECT 'line ' || range FROM range({lines}))) AS lines
         FROM {view}"
    ));
    ["rows", "lines"].map(|name| rows[0][name].as_u64().unwrap())
}

#[test]
fn a_million_lines_are_in_objects_once_through_kills_and_lost_replies() {
    const ROUNDS: usize = 20;
    const LINES: usize = 1_000_000;
    let mut minio = Minio::start().with_bucket();
    let rig = minio.rig.clone();
    let proxy = Proxy::to(minio.port);
    let through = proxy.address.port();
    let sinks = [
        minio.sink("parquet", through, "path: 'parquet/day=%F/last=${last}', format: parquet, roll: {count: 30000}"),
        minio.sink("json", through, "path: 'json/%Y/%m', compression: gzip, roll: {interval: 5s}"),
        "{name: local, file: {path: 'out/last=${last}', format: parquet, roll: {count: 7000}}}".into(),
    ];
    minio.pipeline(r"{regex: {pattern: '^(?<message>.*(?<last>\d))$'}}", &sinks);
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    let mut random = fastrand::Rng::with_seed(millrace_e2e::setting("MILLRACE_SEED", 1) as u64);
    for round in 0..ROUNDS {
        rig.append("a.log", numbered(round * LINES / ROUNDS..(round + 1) * LINES / ROUNDS));
        if round % 5 < 2 {
            proxy.set([ProxyMode::LosingReplies, ProxyMode::HoldingReplies][round % 5]);
        }
        sleep(random.u64(50..1800));
        match round % 5 {
            1 | 2 => aggregator.start_again(),
            3 => sidecar.start_again(),
            4 if round == 9 => minio.process.start_again(),
            _ => proxy.cut(),
        }
        proxy.set(ProxyMode::Open);
    }
    until_reaches(3 * LINES as u64, || aggregator.metric(DELIVERED));
    assert!(aggregator.terminate().success());
    for view in ["test_parquet", "test_json", "test_local"] {
        assert_eq!(count(&minio, view, "message", LINES), [LINES as u64; 2], "{view}");
    }
    assert!(minio.objects().iter().all(|(key, _)| !key.contains("/.")), "{:?}", minio.objects());
    assert_eq!(rig.files("out"), rig.published_files("out"));
}

#[test]
fn events_are_delivered_long_before_their_object_appears_with_typed_columns() {
    let minio = Minio::start().with_bucket();
    let sinks = [
        minio.sink("parquet", minio.port, "path: '/logs/day=%F/team=${team}', format: parquet"),
        minio.sink("text", minio.port, "path: text, format: text, compression: zstd"),
    ];
    minio.pipeline("{parse: {}}", &sinks);
    let line =
        r#"{"time":"2026-03-01T10:00:00.123456Z","level":"warn","msg":"a, \"b\" é","team":"浙 +%&#'","n":{"m":7}}"#;
    minio.rig.write("a.log", [line.as_bytes(), b"\nnot \xff text\n"].concat());
    let mut run = minio.rig.run();
    run.until_metric(DELIVERED, 4);
    assert!(minio.objects().iter().all(|(key, _)| key.contains("/.")), "{:?}", minio.objects());
    assert!(run.terminate().success());

    let rows = minio.query(
        "SELECT epoch_us(event_time) AS time, typeof(event_time) AS type, level, message, pod, source, length(id) AS id,
           (fields->>'$.n.m')::INT AS m, fields->>'team' AS team, day::TEXT AS day FROM test_parquet ORDER BY event_time",
    );
    let expected = json!({
        "time": 1_772_359_200_123_456_u64, "type": "TIMESTAMP WITH TIME ZONE", "level": "WARN", "message": "a, \"b\" é",
        "pod": null, "source": "app", "id": 28, "m": 7, "team": "浙 +%&#'", "day": "2026-03-01",
    });
    assert_eq!(rows[0], expected);
    assert_eq!(rows[1]["message"], "not \u{fffd} text");
    assert_eq!(minio.objects().len(), 3);
}

#[test]
fn the_guides_query_finds_its_line() {
    let minio = Minio::start().with_bucket();
    let endpoint = format!("endpoint: 'http://127.0.0.1:{}'", minio.port);
    let changes = [
        ("stdout: {}", "file: {paths: [a.log]}"),
        ("shop-logs", "archive"),
        ("region: eu-west-1", &endpoint),
        ("secretKeyRef: {name: s3, key: id}", "file: id"),
        ("secretKeyRef: {name: s3, key: secret}", "file: secret"),
    ];
    let guide = Guide::read("archive-in-s3", &changes);
    minio.rig.write("pipeline.yaml", guide.block("yaml"));
    minio.rig.write("a.log", guide.block("log"));
    minio.rig.once("");
    assert_eq!(
        minio.query(guide.block("sql")),
        serde_json::from_str::<serde_json::Value>(guide.block("json")).unwrap()
    );
}

#[test]
fn a_missing_bucket_and_a_wrong_key_hold_the_events_and_name_the_remedy() {
    let minio = Minio::start();
    let rig = minio.rig.clone();
    minio.pipeline("", &[minio.sink("text", minio.port, "path: logs, format: text, compression: gzip")]);
    rig.rename("secret", "right");
    rig.write("secret", "wrong");
    rig.write("a.log", numbered(0..100));
    let mut run = rig.run();
    run.until_fault("SignatureDoesNotMatch; check the sink's credentials");
    rig.rename("right", "secret");
    run.until_fault("NoSuchBucket; create the bucket");
    let minio = minio.with_bucket();
    run.until_no_fault();
    assert!(run.terminate().success());
    assert_eq!(count(&minio, "test_text", "line", 100), [100; 2]);
}

#[test]
fn a_name_that_is_too_long_and_an_edit_while_it_is_down_lose_nothing() {
    let minio = Minio::start().with_bucket();
    let rig = &minio.rig;
    let sink = |path: &str| [minio.sink("text", minio.port, &format!("path: '{path}', format: text"))];
    minio.pipeline("", &sink("first"));
    rig.write("a.log", numbered(0..100));
    let mut run = rig.run();
    run.until_metric(DELIVERED, 100);
    run.kill();
    minio.pipeline("", &sink(&format!("second{}", "/${message}".repeat(180))));
    rig.append("a.log", numbered(100..101));
    run.start_again();
    run.until_metric(DELIVERED, 101);
    assert!(run.terminate().success());
    let found: Vec<_> =
        minio.objects().into_iter().map(|(key, size)| (key.split('.').next().unwrap().to_owned(), size)).collect();
    let expected = [("first/events".into(), numbered(0..100).len() as u64), ("second/recovered-events".into(), 9)];
    assert_eq!(found, expected);
}
