//! Each event is stored once, whatever the store does.

use millrace_e2e::{LineCheck, Rig, Search, contains, equal, eventually, example, free_port, numbered};
use serde_json::{Value, json};

use crate::{days_ago, lines, put, writing_to};

pub fn check_each_once(search: &Search) {
    let rig = writing_to(search, "index: 'once-%Y', compression: gzip");
    rig.append("a.log", numbered(0..20_000));
    contains(rig.once("").log(), "installed the index template").unwrap();
    rig.shell("rm -r run");
    rig.once("");
    let messages = search.messages("once-*", json!({"match": {"message": "line"}}));
    LineCheck::of_numbered(20_000, messages).each_once().unwrap();
}

/// The default mapping refuses most of these.
pub fn check_mapping_conflicts(search: &Search) {
    let rig = writing_to(search, "index: conflicts");
    let mut documents = vec![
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
    // More fields than a mapping may have. The store takes long over each new one, so most come at once.
    let order = |number| (format!("order_{number}"), "ok");
    documents.push((0..900).map(order).collect());
    documents.extend((901..2400).map(|number| Value::from_iter([order(number)])));
    documents.push(json!({"other_service": true}));
    for (number, document) in documents.iter_mut().enumerate() {
        document["mark"] = format!("mark{number}x").into();
    }
    rig.append("a.log", lines(documents));
    rig.once("");

    assert_eq!(search.total("conflicts"), 1510);
    for number in (0..10).chain([1508, 1509]) {
        let query = json!({"multi_match": {"query": format!("mark{number}x"), "fields": ["mark", "message"]}});
        assert_eq!(search.count("conflicts", query), 1, "document {number}");
    }
}

pub fn check_nanoseconds(search: &Search) {
    let rig = writing_to(search, "index: order");
    let time = |nanoseconds| format!("2027-01-01T00:00:00.000000{nanoseconds}Z");
    rig.append("a.log", lines([200, 100, 200].map(|nanoseconds| json!({"@timestamp": time(nanoseconds)}))));
    rig.once("");
    assert_eq!(search.count("order", json!({"range": {"@timestamp": {"gt": time(150)}}})), 2);
}

pub fn check_held_events_outlast_their_aggregator(search: &Search) {
    let rig = writing_to(search, "index: 'held-${to:-open}'");
    put(search, "/held-blocked", json!({"settings": {"index.blocks.write": true}}));
    rig.append("a.log", lines((0..300).map(|number| json!({"to": "blocked", "message": format!("line {number}")}))));
    rig.append("a.log", numbered(300..400));
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.sidecar(&[port], "--once").until_success();
    aggregator.until_metric("millrace_sink_held_events", 300);
    assert_eq!(search.total("held-open"), 100);

    aggregator.kill();
    rig.shell("rm -r aggregator");
    aggregator.start_again();
    eventually(60, || equal(aggregator.status()["aggregator"]["sinks"][0]["heldInStore"].take(), 300));
    put(search, "/held-blocked/_settings", json!({"index.blocks.write": false}));
    aggregator.until_metric("millrace_fault", 0);
    LineCheck::of_numbered(400, search.messages("held-*", json!({"match_all": {}}))).each_once().unwrap();
}

pub fn check_held_events_follow_an_edit_and_a_new_aggregator(search: &Search) {
    assert_held_events_follow_an_edit_and_a_new_aggregator(search, "stuck");
}

/// No aggregator sees both forms of the pipeline. Its twin in another cluster has the same names.
pub fn assert_held_events_follow_an_edit_and_a_new_aggregator(search: &Search, prefix: &str) {
    let with_uid = |uid: &str, index: &str| {
        let rig = writing_to(search, &format!("index: '{index}'"));
        rig.shell(&format!("sed -i 's/name: test/&, uid: {prefix}-{uid}/' pipeline.yaml"));
        rig
    };
    put(search, &format!("/{prefix}-blocked"), json!({"settings": {"index.blocks.write": true}}));
    let before = with_uid("ours", &format!("{prefix}-${{to:-blocked}}"));
    before.append("a.log", numbered(0..100));
    let port = free_port();
    let aggregator = before.aggregator("aggregator", port, "--ephemeral");
    before.sidecar(&[port], "--once").until_success();
    aggregator.until_metric("millrace_sink_held_events", 100);
    drop(aggregator);
    let held = || search.total(&format!("{prefix}-dead-letters"));
    assert_eq!(held(), 100);

    let twin = with_uid("theirs", &format!("twin-{prefix}"));
    twin.append("a.log", "its own\n");
    let port = free_port();
    let _twin = twin.aggregator("aggregator", port, "--ephemeral");
    twin.sidecar(&[port], "--once").until_success();

    let after = with_uid("ours", &format!("moved-{prefix}"));
    let _aggregator = after.aggregator("aggregator", free_port(), "--ephemeral");
    eventually(60, || equal(held(), 0));
    LineCheck::of_numbered(100, search.messages(&format!("moved-{prefix}"), json!({"match_all": {}})))
        .each_once()
        .unwrap();
    assert_eq!(search.total(&format!("twin-{prefix}")), 1);
}

pub fn check_a_user_with_few_permissions(search: &Search) {
    let rig = writing_to(search, "index: guarded, username: ann, password: {file: secret}");
    rig.write("secret", "not right");
    rig.append("a.log", "a line\n");
    let run = rig.run();
    eventually(60, || contains(run.log(), "401 Unauthorized"));
    rig.write("secret", "made-up-password\n");
    eventually(60, || equal(search.total("guarded"), 1));
}

#[test]
fn a_data_stream_takes_a_repeated_batch_once_also_after_a_rollover() {
    check_a_data_streams_rollover_doubles_nothing(&Search::shared());
}

pub fn check_a_data_streams_rollover_doubles_nothing(search: &Search) {
    let rig = writing_to(search, "dataStream: true");
    rig.append("a.log", numbered(0..100));
    let send_from_the_start = || {
        rig.once("");
        rig.shell("rm -r run");
        search.total("logs-millrace-default")
    };
    assert_eq!(send_from_the_start(), 100);
    assert_eq!(send_from_the_start(), 100);
    search.call("POST /logs-millrace-default/_rollover", None);
    rig.append("a.log", numbered(100..150));
    assert_eq!(send_from_the_start(), 150);
}

#[test]
fn a_users_template_is_left_alone_and_a_blocked_index_is_waited_for() {
    let search = Search::shared();
    let template = json!({"index_patterns": ["own*"], "template": {"settings": {"index.blocks.write": true}}});
    search.call("PUT /_index_template/own", Some(template));
    let rig = writing_to(&search, "index: own");
    rig.append("a.log", numbered(0..100));
    let run = rig.run();
    eventually(60, || contains(run.log(), "cluster_block_exception"));
    search.call("PUT /own/_settings", Some(json!({"index.blocks.write": false})));
    eventually(60, || equal(search.total("own"), 100));
    assert_eq!(search.call("GET /own/_mapping", None)["own"]["mappings"]["properties"]["@timestamp"]["type"], "date");
}

#[test]
fn dead_letters_outlive_an_ephemeral_aggregator_and_are_replayed() {
    let search = Search::shared();
    search.call("PUT /picky", Some(json!({"mappings": {"properties": {"message": {"type": "long"}}}})));
    let rig = writing_to(&search, "index: picky");
    let long = "three €".repeat(30_000);
    rig.append("a.log", format!("1\n2\n{long}\n4\n"));
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.sidecar(&[port], "--once").until_success();
    assert_eq!(aggregator.metric("millrace_sink_dead_lettered_events_total"), 1);
    drop(aggregator);
    rig.shell("rm -r aggregator");

    search.call("DELETE /picky", None);
    assert_eq!(rig.call("replay -f pipeline.yaml", "").out, "sink search: 1 delivered, 0 still refused\n");
    assert_eq!(search.messages("picky", json!({"match_all": {}})), [long]);
    assert_eq!(search.total("picky-dead-letters"), 0);
}

#[test]
fn the_imported_search_agent_indexes_by_a_header() {
    let search = Search::shared();
    let rig = Rig::optimized();
    let port = free_port();
    let changes = [("41414", &*port.to_string()), ("localhost:9200", &format!("127.0.0.1:{}", search.port))];
    let flume = example("legacy/collectors.flume.conf", &changes);
    rig.write("pipeline.yaml", rig.call("import - --agent search", flume).out);
    let (seconds, date) = days_ago(3);
    rig.write("headers", format!("type=Orders\ntimestamp={seconds}000"));
    let _run = rig.run();
    rig.call(&format!("send -H localhost -p {port} -R headers"), numbered(0..10));
    let messages = || search.messages(&format!("orders-{date}"), json!({"match_all": {}}));
    eventually(60, || LineCheck::of_numbered(10, messages()).each_once());
}
