//! Under a user's template, beside one, and after our own first version.

use millrace_e2e::{Search, contains, eventually, numbered};
use serde_json::{Value, json};

use crate::{
    MISFITS, deliver, faults,
    fields::{assert_numbers_add_up, labelled, numbers},
    lines, put, writing_to,
};

/// It leaves every type to the store.
fn users_template(search: &Search, name: &str, mappings: Value) {
    let template = json!({"index_patterns": [format!("{name}*")], "template": {"mappings": mappings}});
    put(search, &format!("/_index_template/{name}"), template);
}

fn mappings(search: &Search, index: &str) -> Value {
    search.call(&format!("GET /{index}/_mapping"), None)[index]["mappings"].take()
}

pub fn check_numbers_add_up_under_a_users_template(search: &Search) {
    let own_rule = json!({"small": {"match": "small", "mapping": {"type": "short"}}});
    users_template(search, "theirs", json!({"dynamic_templates": [own_rule], "properties": {"n": {"type": "long"}}}));
    let rig = writing_to(search, "index: theirs");
    let run = rig.run();
    for document in numbers().into_iter().chain([json!({"level": 30, "small": 1}), json!({"level": "ERROR"})]) {
        deliver(&rig, &run, "a.log", [document]);
    }
    assert_numbers_add_up(search, "theirs");
    assert_eq!(search.found("theirs", "level:ERROR"), 1);
    assert_eq!(mappings(search, "theirs")["properties"]["small"]["type"], "short");
    assert_eq!(faults(&run), json!([]));

    deliver(&rig, &run, "a.log", [json!({"n": 0.5})]);
    assert_eq!(search.figure("theirs", "sum", "n_number"), 0.5);
    assert_eq!(run.metric(MISFITS), 1);
}

pub fn check_an_application_cannot_take_message(search: &Search) {
    users_template(search, "taken", json!({}));
    assert_eq!(search.call("POST /taken-before/_doc", Some(json!({"message.id": 7})))["result"], "created");
    for (index, first, field) in [
        ("taken-dotted", json!({"message.id": 7}), "message"),
        ("taken-number", json!({"message": 7, "kubernetes": "mine"}), "message"),
        ("taken-before", json!({"message.id": 7}), "message_text"),
    ] {
        let rig = writing_to(search, &format!("index: {index}"));
        // The last is refused for its repeated key, and needs its second try.
        rig.append("a.log", lines([first]) + &numbered(0..100) + "{\"a\": {\"line\": 1, \"line\": 2}}\n");
        assert!(!rig.once("").log().contains("dead letters"), "{index}");
        assert_eq!(search.found(index, &format!("{field}:line")), 101, "{index}");
    }
}

pub fn check_labels_are_whole_under_a_users_template(search: &Search) {
    let strings = json!({"strings": {"match_mapping_type": "string", "mapping": {"type": "keyword"}}});
    users_template(search, "clash", json!({"dynamic_templates": [strings]}));
    let rig = writing_to(search, "index: clash");
    rig.append("a.log", labelled());
    rig.once("");
    assert_eq!(search.found("clash", "level:INFO"), 3);
    assert_eq!(
        search.found("clash", r"kubernetes.labels.app:web AND kubernetes.labels.app_kubernetes_io\/name:web"),
        2
    );
}

pub fn check_a_users_later_template_wins(search: &Search) {
    let rig = writing_to(search, "index: 'later-%Y'");
    rig.append("a.log", "a line\n");
    contains(rig.once("").log(), "installed the index template").unwrap();
    users_template(search, "later", json!({"_meta": {"owner": "user"}}));
    put(search, "/later-2001", json!({}));
    assert_eq!(mappings(search, "later-2001"), json!({"_meta": {"owner": "user"}}));
}

pub fn check_only_an_unedited_template_gives_way_and_only_to_mappings(search: &Search) {
    let rig = writing_to(search, "index: kept");
    let send = || {
        rig.append("a.log", "a line\n");
        rig.once("").log()
    };
    let mut users = json!({"index_patterns": ["kept*"], "settings": {"number_of_replicas": 0}});
    put(search, "/_template/kept", users.clone());
    let log = send();
    let name = log.split("installed the index template ").nth(1).unwrap().split_whitespace().next().unwrap();
    let path = format!("/_template/{name}");
    let ours = || search.call(&format!("GET {path}"), None)[name].take();
    send();
    let unedited = ours();
    assert_eq!(unedited["version"], 2);

    let mut edited = unedited.clone();
    edited["aliases"] = json!({"all-kept": {}});
    put(search, &path, edited.clone());
    users["mappings"] = json!({"properties": {"n": {"type": "long"}}});
    put(search, "/_template/kept", users);
    send();
    assert_eq!(ours()["aliases"], edited["aliases"]);

    put(search, &path, unedited);
    contains(send(), "using the index template kept").unwrap();
    assert_eq!(ours(), Value::Null);
}

#[test]
fn a_users_later_template_takes_over_a_data_stream() {
    let search = Search::shared();
    let rig = writing_to(&search, "index: stream-a, dataStream: true");
    rig.append("a.log", "a line\n");
    rig.once("");
    let mappings_of_user = json!({"mappings": {"_meta": {"owner": "user"}}});
    let template = json!({"index_patterns": ["stream-*"], "data_stream": {}, "template": mappings_of_user});
    put(&search, "/_index_template/stream", template);
    rig.append("a.log", "another\n");
    contains(rig.once("").log(), "using the index template stream").unwrap();
    let rolled = search.call("POST /stream-a/_rollover", None);
    assert_eq!(mappings(&search, rolled["new_index"].as_str().unwrap())["_meta"]["owner"], "user");
    assert_eq!(search.total("stream-a"), 2);
}

#[test]
fn numbers_add_up_in_a_users_data_stream() {
    let search = Search::shared();
    put(&search, "/_index_template/flow", json!({"index_patterns": ["flow-*"], "data_stream": {}}));
    let rig = writing_to(&search, "index: flow-a, dataStream: true");
    rig.append("a.log", lines(numbers()));
    rig.once("");
    assert_numbers_add_up(&search, "flow-a");
}

pub fn check_a_plain_index_for_a_data_stream_is_a_fault(search: &Search) {
    users_template(search, "ordinary", json!({}));
    let rig = writing_to(search, "index: ordinary, dataStream: true");
    let run = rig.run();
    deliver(&rig, &run, "a.log", [json!({"level": "INFO"})]);
    eventually(10, || contains(faults(&run).to_string(), "dataStream is set, but ordinary is a plain index"));
}

/// The `upgrade` suite has the release itself install it, but on one store only.
pub fn check_version_1_is_upgraded(search: &Search) {
    let rig = writing_to(search, "index: 'first-%Y'");
    rig.append("a.log", "a line\n");
    let log = rig.once("").log();
    let name = log.split("installed the index template ").nth(1).unwrap().split_whitespace().next().unwrap();
    search.call(&format!("DELETE /_template/{name}"), None);
    search.call(&format!("DELETE /first-{}", &crate::days_ago(0).1[..4]), None);
    let contents = json!({"settings": {"index.refresh_interval": "9s"}, "mappings": {"date_detection": false}});
    let meta = json!({"managed_by": "millrace", "version": 1});
    let template =
        json!({"index_patterns": ["first-2*", "also-first"], "priority": 0, "_meta": meta, "template": contents});
    put(search, &format!("/_index_template/{name}"), template);

    rig.append("a.log", lines(numbers()));
    contains(rig.once("").log(), "upgraded the index template").unwrap();
    assert_numbers_add_up(search, "first-*");
    contains(search.call("GET /first-*/_settings", None).to_string(), "\"refresh_interval\":\"9s\"").unwrap();
    let upgraded = search.call(&format!("GET /_template/{name}"), None);
    assert_eq!(upgraded[name]["index_patterns"], json!(["first-2*", "also-first"]));
    users_template(search, "first", json!({}));
}
