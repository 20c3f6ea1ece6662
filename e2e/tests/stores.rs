//! The `elasticsearch` sink on real stores.

use millrace_e2e::{LineCheck, Rig, Search, contains, equal, eventually, example, free_port, numbered};
use serde_json::{Value, json};

/// A pipeline that parses `a.log` as JSON.
fn writing_to(search: &Search, fields: &str) -> Rig {
    let fields = search
        .ca_file
        .iter()
        .fold(fields.to_owned(), |fields, file| format!("tls: {{ca: {{file: {file:?}}}}}, {fields}"));
    let rig = Rig::optimized();
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], {fields}}}}}", search.url());
    let transforms = "{json: {}, when: {field: message, matches: '^[{]'}}";
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{transforms}], sinks: [{sink}]"
    ));
    rig
}

fn lines(documents: impl IntoIterator<Item = Value>) -> String {
    documents.into_iter().map(|document| format!("{document}\n")).collect()
}

fn check_each_once(search: &Search) {
    let rig = writing_to(search, "index: 'once-%Y', compression: gzip");
    rig.append("a.log", numbered(0..20_000));
    contains(rig.once("").log(), "installed the index template").unwrap();
    rig.shell("rm -r run");
    rig.once("");
    LineCheck::of_numbered(20_000, search.messages("once-*", json!({"match": {"message": "line"}})))
        .each_once()
        .unwrap();
}

/// F04, F05 and F34. The default mapping refuses most of these.
fn check_clashes(search: &Search) {
    let rig = writing_to(search, "index: clashes");
    let documents = [
        json!({"user": {"id": 7}, "code": 200, "host": "a", "a.b": 1, "a_b": 2}),
        json!({"user": "guest"}),
        json!({"code": "n/a"}),
        json!({"host": {"name": "b"}}),
        json!({"a": 1}),
        json!({"_id": 1, "_index": "x", "": 0, ".": 0, "kubernetes": "mine"}),
        json!({"message": {"nested": true}, "@timestamp": "yesterday"}),
        json!({"long": "é".repeat(40_000), "big": 1e300, "mixed": [1, {"a": 2}]}),
        (0..30).fold(json!(1), |inner, _| json!({"deep": inner})),
    ];
    // The store takes long over each new field, so most come at once.
    let order = |number| (format!("order_{number}"), "ok");
    let orders = [(0..900).map(order).collect()]
        .into_iter()
        .chain((1..1500).map(|number| Value::from_iter([order(900 + number)])));
    let all = documents.into_iter().chain(orders).chain([json!({"other_service": true})]).enumerate().map(
        |(at, mut document)| {
            document["mark"] = format!("mark{at}x").into();
            document
        },
    );
    rig.append("a.log", lines(all));
    rig.once("");
    assert_eq!(search.total("clashes"), 1510);
    for at in (0..10).chain([1508, 1509]) {
        let query = json!({"multi_match": {"query": format!("mark{at}x"), "fields": ["mark", "message"]}});
        assert_eq!(search.count("clashes", query), 1, "document {at}");
    }
}

fn check_nanoseconds(search: &Search) {
    let rig = writing_to(search, "index: order");
    rig.append(
        "a.log",
        lines(["200", "100", "200"].map(|end| json!({"@timestamp": format!("2027-01-01T00:00:00.000000{end}Z")}))),
    );
    rig.once("");
    assert_eq!(search.count("order", json!({"range": {"@timestamp": {"gt": "2027-01-01T00:00:00.000000150Z"}}})), 2);
}

fn check_all(search: &Search) {
    check_each_once(search);
    check_clashes(search);
    check_nanoseconds(search);
}

#[test]
fn opensearch_2() {
    check_all(&Search::shared());
}

#[test]
fn opensearch_3() {
    check_all(&Search::start("opensearch-3", &Rig::optimized()));
}

#[test]
fn elasticsearch_7() {
    check_all(&Search::start("elasticsearch-7", &Rig::optimized()));
}

#[test]
fn elasticsearch_8_with_tls_and_a_user_of_few_rights() {
    let folder = Rig::optimized();
    let search = Search::start("elasticsearch-8", &folder);
    check_all(&search);
    let rig = writing_to(&search, "index: guarded, username: ann, password: {file: secret}");
    rig.write("secret", "not right");
    rig.append("a.log", "a line\n");
    let run = rig.run();
    eventually(60, || contains(run.log(), "401 Unauthorized"));
    rig.write("secret", "made-up-password\n");
    eventually(60, || equal(search.total("guarded"), 1));
}

#[test]
fn f45_a_data_stream_takes_a_repeated_batch_once_within_a_backing_index() {
    let search = Search::shared();
    let rig = writing_to(&search, "dataStream: true");
    rig.append("a.log", numbered(0..100));
    for (before, count) in [("GET /", 100), ("GET /", 100), ("POST /logs-millrace-default/_rollover", 200)] {
        search.call(before, None);
        rig.once("");
        assert_eq!(search.total("logs-millrace-default"), count);
        rig.shell("rm -r run");
    }
}

#[test]
fn f21_a_users_template_is_left_alone_and_a_blocked_index_is_waited_for() {
    let search = Search::shared();
    search.call(
        "PUT /_index_template/own",
        Some(json!({"index_patterns": ["own*"], "template": {"settings": {"index.blocks.write": true}}})),
    );
    let rig = writing_to(&search, "index: own");
    rig.append("a.log", numbered(0..100));
    let run = rig.run();
    eventually(60, || contains(run.log(), "cluster_block_exception"));
    search.call("PUT /own/_settings", Some(json!({"index.blocks.write": false})));
    eventually(60, || equal(search.total("own"), 100));
    assert_eq!(search.call("GET /own/_mapping", None)["own"]["mappings"]["properties"]["@timestamp"]["type"], "date");
}

#[test]
fn f24_dead_letters_outlive_an_ephemeral_aggregator_and_are_replayed() {
    let search = Search::shared();
    let port = free_port();
    search.call("PUT /picky", Some(json!({"mappings": {"properties": {"message": {"type": "long"}}}})));
    let rig = writing_to(&search, "index: picky");
    let long = "three €".repeat(30_000);
    rig.append("a.log", format!("1\n2\n{long}\n4\n"));
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    assert!(rig.sidecar(&[port], "--once").wait(60).success());
    assert_eq!(aggregator.metric("millrace_sink_dead_lettered_events_total"), 1);
    drop(aggregator);
    rig.shell("rm -r aggregator");
    search.call("DELETE /picky", None);
    assert_eq!(rig.call("replay -f pipeline.yaml", "").out, "sink search: 1 delivered, 0 still refused\n");
    assert_eq!(
        (search.messages("picky", json!({"match_all": {}})), search.total("picky-dead-letters")),
        (vec![long], 0)
    );
}

#[test]
fn the_imported_search_agent_indexes_by_a_header() {
    let search = Search::shared();
    let rig = Rig::optimized();
    let port = free_port();
    let old = example(
        "legacy/collectors.flume.conf",
        &[("41414", &port.to_string()), ("localhost:9200", &search.url()[7..])],
    );
    rig.write("pipeline.yaml", rig.call("import - --agent search", old).out);
    rig.write("headers", "type=Orders\ntimestamp=1434346266000");
    let _run = rig.run();
    rig.call(&format!("send -H localhost -p {port} -R headers"), numbered(0..10));
    eventually(60, || {
        LineCheck::of_numbered(10, search.messages("orders-2015.06.15", json!({"match_all": {}}))).each_once()
    });
}
