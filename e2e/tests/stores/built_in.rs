//! Under the `logs-*-*` template of Elasticsearch 9, which has a failure store.

use millrace_e2e::{LineCheck, Search, contains, numbered, tools};
use serde_json::{Value, json};

use crate::{
    MISFITS, deliver, delivery, faults,
    fields::{assert_numbers_add_up, labelled, numbers},
    lines, put, writing_to,
};

/// One of the distribution's own files, with the nearest type for each that it has no module for.
fn resource(name: &str) -> Value {
    let text = std::fs::read_to_string(tools().join(format!("elasticsearch-9/templates/{name}.json"))).unwrap();
    let text = text.replace("${xpack.stack.template.version}", "1");
    let mut resource = serde_json::from_str(&text.replace("${xpack.stack.template.deprecated}", "false")).unwrap();
    replace_missing_types(&mut resource);
    resource
}

fn replace_missing_types(value: &mut Value) {
    match value {
        _ if value["type"] == "constant_keyword" || value["type"] == "wildcard" => *value = json!({"type": "keyword"}),
        _ if value["type"] == "scaled_float" => *value = json!({"type": "float"}),
        Value::Object(object) => object.values_mut().for_each(replace_missing_types),
        Value::Array(values) => values.iter_mut().for_each(replace_missing_types),
        _ => {}
    }
}

/// Does what the missing modules would.
pub fn install_template(search: &Search) {
    // The real one only adds a missing `@timestamp`, and calls the user's own.
    put(search, "/_ingest/pipeline/logs@default-pipeline", json!({"processors": []}));
    let mut settings = resource("logs@settings");
    let index = settings["template"]["settings"]["index"].as_object_mut().unwrap();
    index.remove("lifecycle").unwrap();
    index.insert("mode".into(), "logsdb".into());
    put(search, "/_component_template/logs@settings", settings);
    for name in ["logs@mappings", "ecs@mappings"] {
        put(search, &format!("/_component_template/{name}"), resource(name));
    }
    put(search, "/_index_template/logs", resource("logs@template"));
}

fn in_failure_store(search: &Search, stream: &str) -> u64 {
    search.total(&format!("{stream}::failures"))
}

pub fn check_labels_are_whole(search: &Search) {
    let rig = writing_to(search, "index: logs-labels-default, dataStream: true");
    rig.append("a.log", labelled());
    contains(rig.once("").log(), "using the index template logs").unwrap();
    assert_eq!(search.found("logs-labels-default", "level:INFO"), 3);
    let both = r"kubernetes.labels.app:web AND kubernetes.labels.app_kubernetes_io\/name:web";
    assert_eq!(search.found("logs-labels-default", both), 2);
    assert_eq!(in_failure_store(search, "logs-labels-default"), 0);
}

pub fn check_values_are_found(search: &Search) {
    let stream = "logs-values-default";
    let rig = writing_to(search, &format!("index: {stream}, dataStream: true"));
    let run = rig.run();
    // This distribution makes a data stream only for its first document.
    deliver(&rig, &run, "a.log", [json!({"note": "short", "user": {"id": 7}})]);
    for document in numbers() {
        deliver(&rig, &run, "a.log", [document]);
    }
    assert_numbers_add_up(search, stream);
    assert_eq!(faults(&run), json!([]));

    deliver(&rig, &run, "a.log", [json!({"user": "guest"}), json!({"note": "needle ".repeat(2000)})]);
    assert_eq!(search.found(stream, "user_text:guest"), 1);
    assert_eq!(search.found(stream, "millrace.overflow:needle"), 1);
    assert_eq!(run.metric(MISFITS), 2);
    assert_eq!(in_failure_store(search, stream), 0);
}

pub fn check_a_document_in_the_failure_store_goes_again_as_its_line(search: &Search) {
    let stream = "logs-refused-default";
    let rig = writing_to(search, &format!("index: {stream}, dataStream: true"));
    // The sink does not know what a field of this type takes.
    rig.append("a.log", lines([json!({"app_imports": {"a": 1}}), json!({"app_imports": "text"})]));
    rig.once("");
    assert_eq!(in_failure_store(search, stream), 1);
    assert_eq!(search.total(stream), 2);
    contains(json!(search.documents(stream)).to_string(), "failure store").unwrap();
}

pub fn check_a_blocked_stream_is_waited_for(search: &Search) {
    let stream = "logs-blocked-default";
    let rig = writing_to(search, &format!("index: {stream}, dataStream: true"));
    let run = rig.run();
    deliver(&rig, &run, "a.log", [json!({"message": "line 0"})]);
    put(search, &format!("/{stream}/_settings"), json!({"index.blocks.write": true}));
    for number in 1..4 {
        rig.append("a.log", numbered(number..number + 1));
        run.until_metric("millrace_sink_held_events", number);
    }
    contains(run.status().to_string(), "is blocked").unwrap();

    put(search, &format!("/{stream}/_settings"), json!({"index.blocks.write": false}));
    run.until_metric("millrace_fault", 0);
    LineCheck::of_numbered(4, search.messages(stream, json!({"match_all": {}}))).each_once().unwrap();
    assert_eq!(in_failure_store(search, stream), 1);
}

/// The template makes the dead-letter index a data stream too.
pub fn check_held_events_follow_an_edit(search: &Search) {
    put(search, "/_index_template/logs-stuck", json!({"index_patterns": ["logs-stuck-a-blocked"], "priority": 200}));
    delivery::assert_held_events_follow_an_edit_and_a_new_aggregator(search, "logs-stuck-a");
}
