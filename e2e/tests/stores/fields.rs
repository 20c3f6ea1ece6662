//! Under our template, what is stored can be found and adds up.

use millrace_e2e::{Search, contains};
use serde_json::{Value, json};

use crate::{MISFITS, deliver, faults, lines, writing_to};

const LONG_ID: u64 = 1_234_567_890_123_456_789;

/// Both orders, each in an index of its own. Every document goes in a request of its own.
fn in_both_orders(search: &Search, name: &str, documents: &[Value], check: impl Fn(&str)) {
    let rig = writing_to(search, &format!("index: '{name}-${{millrace.file}}'"));
    let run = rig.run();
    for (first, last) in documents.iter().zip(documents.iter().rev()) {
        deliver(&rig, &run, "forward.log", [first.clone()]);
        deliver(&rig, &run, "backward.log", [last.clone()]);
    }
    check(&format!("{name}-*forward.log"));
    check(&format!("{name}-*backward.log"));
    assert_eq!(run.metric(MISFITS), 0);
    assert_eq!(faults(&run), json!([]));
}

pub fn numbers() -> [Value; 3] {
    [
        json!({"d": 0, "ts": 1_798_761_600, "order_id": 7, "serial": LONG_ID}),
        json!({"d": 0.25, "ts": 1_798_761_600.25, "order_id": LONG_ID}),
        json!({"d": 2, "ts": 1_798_761_601.5, "order_id": LONG_ID + 1, "serial": LONG_ID + 1}),
    ]
}

#[track_caller]
pub fn assert_numbers_add_up(search: &Search, index: &str) {
    assert_eq!(search.figure(index, "avg", "d"), 0.75);
    assert_eq!(search.found(index, "d:>0"), 2);
    assert_eq!(search.figure(index, "max", "ts"), 1_798_761_601.5);
    assert_eq!(search.found(index, "ts:{1798761600 TO 1798761601}"), 1);
    assert_eq!(search.found(index, &format!("order_id:{LONG_ID}")), 1);
    assert_eq!(search.found(index, &format!("serial:{LONG_ID}")), 1);
    assert_eq!(search.found(index, &format!("serial:>{LONG_ID}")), 1);
}

pub fn check_numbers_add_up_whatever_came_first(search: &Search) {
    in_both_orders(search, "numbers", &numbers(), |index| assert_numbers_add_up(search, index));
}

pub fn check_values_are_found_whatever_came_first(search: &Search) {
    let documents = [
        json!({"level": 30, "request_id": 7, "error": false, "cached": true, "bytes": "90", "took": "9.5"}),
        json!({"level": "ERROR", "request_id": "a-7", "error": "no route", "cached": "stale", "bytes": 1000, "took": 10}),
    ];
    in_both_orders(search, "kinds", &documents, |index| {
        let queries = ["level:ERROR", "level:30", "request_id:7", "request_id:a-7", "error:route", "error:false"];
        for query in queries.into_iter().chain(["cached:true", "cached:stale", "bytes:>500", "took:<10"]) {
            assert_eq!(search.found(index, query), 1, "{query}");
        }
        assert_eq!(search.found(index, "_exists_:_ignored"), 0);
    });
}

pub fn check_conflicts_are_counted_and_shown(search: &Search) {
    let rig = writing_to(search, "index: shown");
    let run = rig.run();
    deliver(&rig, &run, "a.log", [json!({"wait": 5, "size": "large", "user": {"name": "ann"}, "peer": "db"})]);
    assert_eq!(faults(&run), json!([]));
    let odd = [
        json!({"wait": "forever", "level": "WARN"}),
        json!({"size": 0.5, "level": "WARN"}),
        json!({"user": "guest", "level": "WARN"}),
        json!({"peer": {"port": 5432}, "level": "WARN"}),
        json!({"size": "needle ".repeat(2000), "level": "WARN"}),
    ];
    deliver(&rig, &run, "a.log", odd);

    assert_eq!(search.found("shown", "level:WARN"), 5);
    for query in ["wait_text:forever", "size_number:>0", "user_text:guest", "peer_object.port:5432", "needle"] {
        assert_eq!(search.found("shown", query), 1, "{query}");
    }
    let conflicts = search.groups("shown", "millrace.conflicts");
    assert_eq!(conflicts.keys().collect::<Vec<_>>(), ["peer", "size", "user", "wait"]);
    assert_eq!(run.metric(&format!("{MISFITS} reason=\"conflict\"")), 4);
    assert_eq!(run.metric(&format!("{MISFITS} reason=\"overflow\"")), 1);
    contains(faults(&run).to_string(), "in the index shown, some values").unwrap();
}

/// As when two aggregators meet a new field at the same time.
pub fn check_another_writers_types_are_learnt(search: &Search) {
    let rig = writing_to(search, "index: shared");
    let run = rig.run();
    deliver(&rig, &run, "a.log", [json!({"level": "INFO"})]);
    assert_eq!(search.call("POST /shared/_doc", Some(json!({"user": {"id": 1}, "wait": 1})))["result"], "created");
    deliver(&rig, &run, "a.log", [json!({"user": "guest", "level": "WARN"}), json!({"wait": "forever"})]);
    assert_eq!(search.found("shared", "level:WARN AND user_text:guest"), 1);
    assert_eq!(run.metric(MISFITS), 2);
}

pub fn check_parts_of_dotted_names_are_found(search: &Search) {
    let rig = writing_to(search, "index: words");
    rig.append(
        "a.log",
        "caught java.lang.NullPointerException: from 10.0.1.2\ncaught java.io.IOException from 10.0.1.3\n",
    );
    rig.once("");
    let phrase = "\"caught java.lang.NullPointerException\"";
    for query in ["NullPointerException", "java.lang.NullPointerException", "10.0.1.2", phrase] {
        assert_eq!(search.found("words", query), 1, "{query}");
    }
    // Elasticsearch's minimal distribution lacks the module with the token filter.
    let is_opensearch = search.call("GET /", None)["version"]["distribution"] == "opensearch";
    let field = if is_opensearch { "message" } else { "message.words" };
    assert_eq!(search.found("words", &format!("{field}:NullPointerException")), 1);
}

pub fn labelled() -> String {
    let labels = [json!({"app": "cart"}), json!({"app": "web", "app.kubernetes.io/name": "web"})];
    lines([1, 0, 1].map(|at| json!({"level": "INFO", "kubernetes": {"pod_name": "p", "labels": labels[at]}})))
}

pub fn check_labels_can_be_grouped_by(search: &Search) {
    let rig = writing_to(search, "index: labels");
    rig.append("a.log", labelled());
    rig.once("");
    assert_eq!(search.groups("labels", "kubernetes.labels.app"), [("cart".into(), 1), ("web".into(), 2)].into());
    assert_eq!(search.groups("labels", "kubernetes.labels.app_kubernetes_io/name"), [("web".into(), 2)].into());
}

pub fn check_a_flood_of_fields_costs_only_its_stream(search: &Search) {
    let rig = writing_to(search, "index: flood");
    let flood = |round: usize| {
        let fields = move |line| (0..100).map(move |field| (format!("order_{round}_{line}_{field}"), json!("paid")));
        (0..12).map(move |line| fields(line).chain([("level".into(), json!("DEBUG"))]).collect())
    };
    // A restart forgets who made the fields.
    for round in 0..3 {
        let run = rig.run();
        deliver(&rig, &run, "noisy.log", flood(round));
        assert!(run.metric(&format!("{MISFITS} reason=\"overflow\"")) > 0);
        contains(faults(&run).to_string(), "millrace.overflow").unwrap();
        deliver(&rig, &run, "quiet.log", [json!({"level": "ERROR", format!("new_{round}"): {"took": 0.5}})]);
        assert_eq!(search.found("flood", &format!("level:ERROR AND new_{round}.took:>0")), 1);
        { run }.terminate();
    }
    assert_eq!(search.found("flood", "level:DEBUG"), 36);
    assert_eq!(search.found("flood", "\"order_2_11_99=paid\""), 1);
}
