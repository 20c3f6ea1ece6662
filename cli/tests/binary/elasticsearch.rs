//! How the sink answers each thing that a store can say. `e2e/tests/stores` has the real ones.

use millrace_e2e::{
    LineCheck, MockReply, MockStore, Rig, contains, equal, eventually, free_port, http, numbered, sleep,
};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use crate::{DELIVERED, PENDING, sending_to, storing, until_stored};

const DEAD_LETTERED: &str = "millrace_sink_dead_lettered_events_total";

/// A rig whose pipeline parses `logs/*.log` as JSON. `fields` are those of its sink.
fn with_sink(fields: &str) -> Rig {
    sending_to(&format!("{{name: search, elasticsearch: {{{fields}}}}}"), "transforms: [{json: {}}]")
}

fn refuse_requests_over(store: &MockStore, bytes: usize) {
    store.on_bulk(move |body| if body.len() > bytes { MockReply::Answer(413, Value::Null) } else { MockReply::Serve });
}

fn refuse_text_in_user(store: &MockStore) {
    store.on_item(|document| document.source["user"].is_string().then_some((400, "mapper_parsing_exception")));
}

#[test]
fn only_the_item_that_was_rejected_is_sent_again() {
    let store = MockStore::start();
    let is_first = AtomicBool::new(true);
    store.on_item(move |document| {
        let is_rejected = document.message() == "line 1" && is_first.swap(false, SeqCst);
        is_rejected.then_some((429, "es_rejected_execution_exception"))
    });
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..3));
    rig.once("");
    assert_eq!(store.messages(), ["line 0", "line 2", "line 1"]);
    assert_eq!(store.offered(), 4);
}

#[test]
fn a_lost_reply_and_a_lost_checkpoint_double_nothing() {
    let store = MockStore::start();
    let is_first = AtomicBool::new(true);
    store.on_bulk(move |_| if is_first.swap(false, SeqCst) { MockReply::StoreAndHangUp } else { MockReply::Serve });
    let rig = storing(&store, "");
    rig.append("logs/a.log", "same\nsame\nother\n");
    rig.once("");
    rig.shell("rm -r run");
    rig.once("");
    assert_eq!(store.messages(), ["same", "same", "other"]);
    assert_eq!(store.offered(), 9);
}

#[test]
fn retries_have_no_limit_and_move_on_to_another_host() {
    let dead = MockStore::closed();
    let store = MockStore::closed();
    let failures = [
        (503, json!({})),
        (429, json!({})),
        (200, json!("<html>")),
        (200, json!({"errors": true, "items": []})),
        (502, json!({})),
    ];
    let tries = AtomicUsize::new(0);
    store.on_bulk(move |_| match failures.get(tries.fetch_add(1, SeqCst)) {
        Some((status, body)) => MockReply::Answer(*status, body.clone()),
        None => MockReply::Serve,
    });
    let rig = with_sink(&format!("hosts: ['{}', '{}']", dead.url(), store.url()));
    rig.append("logs/a.log", numbered(0..100));
    let run = rig.run();
    eventually(20, || contains(run.log(), "Connection refused"));
    store.open();
    until_stored(&store, 100);
    run.until_metric("millrace_fault", 0);
}

#[test]
fn a_blocked_index_is_held_while_others_flow() {
    for status in [403, 429] {
        let store = MockStore::start();
        store.on_item(move |document| (document.index == "blocked").then_some((status, "cluster_block_exception")));
        let rig = with_sink(&format!("hosts: ['{}'], index: '${{to}}'", store.url()));
        let run = rig.run();
        for number in 0..20 {
            let index = if number % 2 == 0 { "blocked" } else { "open" };
            rig.append("logs/a.log", format!("{}\n", json!({"to": index, "message": format!("line {number}")})));
            sleep(50);
        }
        eventually(60, || equal(store.count(), 10));
        run.until_metric("millrace_fault part=\"sink search\"", 1);
        contains(run.log(), "cluster_block_exception").unwrap();

        store.recover();
        until_stored(&store, 20);
        run.until_metric(DELIVERED, 20);
        run.until_metric("millrace_fault", 0);
    }
}

#[test]
fn a_refused_document_goes_again_as_its_line() {
    let store = MockStore::start();
    refuse_text_in_user(&store);
    let rig = with_sink(&format!("hosts: ['{}']", store.url()));
    rig.append("logs/a.log", "{\"user\": {\"id\": 7}}\n{\"user\": \"guest\"}\n");
    rig.once("");
    let documents = store.documents();
    assert_eq!(documents[0].source["user"], json!({"id": 7}));
    assert_eq!(documents[1].message(), "{\"user\": \"guest\"}");
    contains(documents[1].source["millrace"]["error"].as_str().unwrap(), "mapper_parsing_exception").unwrap();
}

#[test]
fn the_raw_line_does_not_undo_a_redaction() {
    let store = MockStore::start();
    refuse_text_in_user(&store);
    let rig = storing(&store, "transforms: [{json: {}}, {redact: {preset: email}}, {remove: {fields: [password]}}]");
    rig.append("logs/a.log", "{\"user\": \"ann@example.com\", \"password\": \"hunter2\"}\n");
    rig.once("");
    assert_eq!(store.messages(), ["{\"user\":\"[redacted]\"}"]);
}

#[test]
fn an_event_that_is_refused_in_every_shape_is_kept_and_can_be_replayed() {
    let store = MockStore::start();
    store.on_item(|document| (document.message() == "line 4").then_some((400, "illegal_argument_exception")));
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..10));
    let run = rig.run();
    eventually(20, || equal([DELIVERED, DEAD_LETTERED].map(|name| run.metric(name)), [9, 1]));

    let replay = || rig.call("replay -f pipeline.yaml --data-dir run", "");
    assert_eq!(replay().code, 1);
    assert_eq!(replay().out, "sink search: 0 delivered, 1 still refused\n");
    store.recover();
    assert_eq!(replay().out, "sink search: 1 delivered, 0 still refused\n");
    assert_eq!(replay().out, "sink search: 0 delivered, 0 still refused\n");
    until_stored(&store, 10);
}

/// That is a fault of the setup and not of the events, so none may become a dead letter.
fn check_all_are_held(store: &MockStore) {
    let rig = storing(store, "");
    rig.append("logs/a.log", numbered(0..10) + "{}\n");
    let run = rig.run();
    eventually(30, || equal(run.metric("millrace_sink_retries_total") > 2, true));
    assert_eq!(run.metric("millrace_fault"), 1);
    assert_eq!(run.metric(PENDING), 11);
    store.recover();
    eventually(30, || equal(store.count(), 11));
}

#[test]
fn events_are_held_while_every_request_is_refused() {
    let store = MockStore::start();
    store.on_bulk(|_| MockReply::Answer(400, json!({"error": {"type": "parse_exception", "reason": "no"}})));
    check_all_are_held(&store);
}

#[test]
fn events_are_held_while_every_document_is_refused() {
    let store = MockStore::start();
    store.on_item(|_| Some((400, "strict_dynamic_mapping_exception")));
    check_all_are_held(&store);
}

#[test]
fn a_request_that_is_too_large_is_split() {
    let store = MockStore::start();
    refuse_requests_over(&store, 20_000);
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..1000) + &"x".repeat(30_000) + "\n" + &numbered(1000..2000));
    contains(rig.once("").log(), "1 events are dead letters").unwrap();
    LineCheck::of_numbered(2000, store.messages()).each_once().unwrap();
}

#[test]
fn an_event_that_is_too_large_holds_up_no_ephemeral_aggregator() {
    let store = MockStore::start();
    refuse_requests_over(&store, 200_000);
    let rig = storing(&store, "");
    rig.append("logs/a.log", "x".repeat(300_000) + "\n");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.sidecar(&[port], "--once").until_success();
    assert_eq!(aggregator.metric(DEAD_LETTERED), 1);
    contains(store.messages().concat(), &"x".repeat(300_000)).unwrap();
}

#[test]
fn credentials_are_read_again_when_they_change_and_are_never_logged() {
    for (fields, scheme, encoded) in [
        ("username: ann, password: {file: secret}", "Basic", "YW5uOmlkOnJpZ2h0"),
        ("apiKey: {file: secret}, compression: gzip", "ApiKey", "aWQ6cmlnaHQ="),
    ] {
        let store = MockStore::start();
        store.on_request(move |request| {
            let is_authorized = request.headers["authorization"] == format!("{scheme} {encoded}");
            if is_authorized { MockReply::Serve } else { MockReply::Answer(401, Value::Null) }
        });
        let rig = with_sink(&format!("hosts: ['{}'], {fields}", store.url()));
        rig.write("secret", "id:wrong\n");
        rig.append("logs/a.log", numbered(0..10));
        let run = rig.start("run", "run --log-level debug");
        eventually(30, || contains(run.log(), "check the sink's username and password"));
        rig.write("secret", "\u{feff}id:right\r\n");
        until_stored(&store, 10);
        assert!(!run.log().contains("id:"));
        assert!(!run.log().contains(encoded));
    }
}

/// Serves `store` over TLS, with a certificate that signs itself. Returns the port and that certificate.
#[expect(deprecated, reason = "the product uses ring too")]
fn serve_with_tls(store: &MockStore) -> (u16, String) {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let url = store.url();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            let url = url.clone();
            std::thread::spawn(move || http::serve_connection(stream, &|request| http::forward(request, &url)));
        }
    });
    (port, issued.cert.pem())
}

#[test]
fn only_the_certificate_authority_that_is_named_is_trusted() {
    let store = MockStore::start();
    let (port, certificate) = serve_with_tls(&store);
    let rig = with_sink(&format!("hosts: ['https://localhost:{port}'], tls: {{ca: {{file: ca.crt}}}}"));
    let other = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    rig.write("ca.crt", other.cert.pem());
    rig.append("logs/a.log", numbered(0..10));
    let run = rig.run();
    eventually(30, || contains(run.log(), "invalid peer certificate"));
    assert_eq!(store.offered(), 0);
    rig.write("ca.crt", certificate);
    until_stored(&store, 10);
}

#[test]
fn delivery_needs_neither_a_template_nor_the_mapping() {
    for status in [403, 404, 500] {
        let store = MockStore::start();
        store.on_request(move |request| {
            if request.path.starts_with("/_bulk") { MockReply::Serve } else { MockReply::Answer(status, Value::Null) }
        });
        let rig = with_sink(&format!("hosts: ['{}']", store.url()));
        rig.append("logs/a.log", numbered(0..10));
        rig.once("");
        LineCheck::of_numbered(10, store.messages()).each_once().unwrap();
    }
}

#[test]
fn a_store_without_legacy_templates_gets_a_composable_one_for_the_sinks_indices_alone() {
    let store = MockStore::start();
    store.on_request(|request| {
        if request.path.starts_with("/_template") { MockReply::Answer(410, Value::Null) } else { MockReply::Serve }
    });
    let rig = with_sink(&format!("hosts: ['{}'], index: '${{type:-shop}}-%Y.%m.%d'", store.url()));
    rig.append("logs/a.log", numbered(0..10));
    rig.once("");
    let put = store.other_requests().into_iter().rfind(|request| request.method == "PUT").unwrap();
    assert!(put.path.starts_with("/_index_template/millrace-shop"), "{}", put.path);
    assert_eq!(serde_json::from_slice::<Value>(&put.body).unwrap()["index_patterns"], json!(["shop-2*.*.*"]));
}

#[test]
fn without_the_permission_to_read_the_mapping_conflicts_are_still_counted() {
    let store = MockStore::start();
    store.on_request(|request| {
        if request.path.contains("/_settings") { MockReply::Answer(403, Value::Null) } else { MockReply::Serve }
    });
    let rig = storing(&store, "transforms: [{json: {}}]");
    rig.append("logs/a.log", "{\"wait\": 1}\n{\"wait\": \"long\"}\n");
    let run = rig.run();
    run.until_metric("millrace_sink_misfit_events_total", 1);
    assert_eq!(store.documents()[1].source["wait_text"], "long");
}

#[test]
fn with_neither_our_template_nor_the_mapping_fields_go_as_they_are() {
    let store = MockStore::start();
    store.on_request(|request| {
        if request.path.starts_with("/_bulk") { MockReply::Serve } else { MockReply::Answer(403, Value::Null) }
    });
    let rig = storing(&store, "transforms: [{json: {}}]");
    rig.append("logs/a.log", "{\"code\": 200}\n{\"code\": \"E1\"}\n");
    rig.once("");
    assert_eq!(store.documents()[1].source["code"], "E1");
}

#[test]
fn a_proxy_that_passes_only_bulks_is_not_asked_with_each() {
    let store = MockStore::start();
    store.on_request(|request| {
        if request.path.starts_with("/_bulk") { MockReply::Serve } else { MockReply::Answer(404, Value::Null) }
    });
    let rig = storing(&store, "");
    let run = rig.run();
    for count in 1..=8 {
        rig.append("logs/a.log", "a line\n");
        run.until_metric(DELIVERED, count);
    }
    let asked = store.other_requests().iter().filter(|request| request.path.contains("/_settings")).count();
    assert!(asked < 8, "{asked}");
}

#[test]
fn a_master_that_never_answers_holds_up_only_the_index_that_needs_it() {
    let store = MockStore::start();
    let rig = with_sink(&format!("hosts: ['{}'], index: '${{to}}'", store.url()));
    let run = rig.run();
    let line = |index: &str| format!("{}\n", json!({"to": index}));
    let stored_in = |index: &str| store.documents().iter().filter(|document| document.index == index).count();
    rig.append("logs/a.log", line("old"));
    run.until_metric(DELIVERED, 1);

    let is_hung = Arc::new(AtomicBool::new(true));
    let hangs = is_hung.clone();
    store.on_request(move |request| {
        while !request.path.starts_with("/_bulk") && hangs.load(SeqCst) {
            sleep(50);
        }
        MockReply::Serve
    });
    // More batches than the sink has under way at a time.
    for round in 1..=10 {
        rig.append("logs/a.log", line("new") + &line("old"));
        eventually(30, || equal(stored_in("old"), 1 + round));
    }
    eventually(30, || contains(run.status().to_string(), "the index new: no answer"));
    assert_eq!(stored_in("new"), 0);

    is_hung.store(false, SeqCst);
    run.until_metric(DELIVERED, 21);
    run.until_metric("millrace_fault", 0);
    assert_eq!(store.offered(), 21);
    assert!(store.other_requests().iter().any(|it| it.method == "PUT" && it.path.contains("millrace-new")));
}

/// Makes `logs` an alias, and answers a lookup with what `document` gives for each id.
fn as_alias(request: &http::Request, document: impl Fn(&Value) -> Value) -> MockReply {
    if request.path.contains("/_settings") {
        return MockReply::Answer(200, json!({"logs-000002": {"settings": {"index.uuid": "a"}}}));
    }
    if !request.path.starts_with("/_mget") {
        return MockReply::Serve;
    }
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let documents: Value = body["docs"].as_array().unwrap().iter().map(|wanted| document(&wanted["_id"])).collect();
    MockReply::Answer(200, json!({"docs": documents}))
}

fn no_shard(id: &Value) -> Value {
    json!({"_id": id, "error": {"type": "no_shard_available_action_exception"}})
}

#[test]
fn repeats_are_looked_for_after_an_outage_and_a_missing_shard_is_waited_for() {
    for spared in ["/nothing", "/logs/_settings"] {
        let store = MockStore::start();
        let is_down = AtomicBool::new(true);
        let is_recovering = AtomicBool::new(true);
        store.on_request(move |request| {
            // The outage lasts until the sink has given up on all else.
            let is_spared = request.path.starts_with(spared) || request.path.contains("/_mapping");
            if !is_spared && is_down.fetch_and(!request.path.starts_with("/_bulk"), SeqCst) {
                return MockReply::Answer(503, Value::Null);
            }
            as_alias(request, |id| {
                if is_recovering.swap(false, SeqCst) { no_shard(id) } else { json!({"_id": id, "found": true}) }
            })
        });
        let rig = with_sink(&format!("hosts: ['{}'], index: logs", store.url()));
        rig.append("logs/a.log", "stored before the rollover\n");
        let run = rig.run();
        eventually(120, || equal(run.metric(DELIVERED), 1));
        assert_eq!(store.offered(), 0, "{spared}");
        assert!(store.other_requests().iter().any(|request| request.method == "PUT"), "no template");
    }
}

#[test]
fn lookups_that_keep_failing_hold_up_no_events() {
    let store = MockStore::start();
    store.on_request(|request| as_alias(request, no_shard));
    let rig = with_sink(&format!("hosts: ['{}'], index: logs", store.url()));
    rig.append("logs/a.log", numbered(0..10));
    contains(rig.once("").log(), "lookups keep failing").unwrap();
    until_stored(&store, 10);
}

/// Elasticsearch 9.2 answers so for `logs-*-*`.
#[test]
fn a_document_in_the_failure_store_counts_as_refused() {
    let store = MockStore::start();
    store.on_request(|request| {
        if !String::from_utf8_lossy(&request.body).contains("\"user\":\"guest\"") {
            return MockReply::Serve;
        }
        let mut item = json!({"status": 201});
        if request.path.contains("failure_store") {
            item["failure_store"] = "used".into();
        }
        MockReply::Answer(200, json!({"errors": false, "items": [{"create": item}]}))
    });
    let rig = storing(&store, "transforms: [{json: {}}]");
    rig.append("logs/a.log", "{\"user\": \"guest\"}\n");
    rig.once("");
    assert_eq!(store.messages(), ["{\"user\": \"guest\"}"]);
    contains(store.documents()[0].source["millrace"]["error"].as_str().unwrap(), "failure store").unwrap();
}

#[test]
fn what_a_store_quotes_reaches_neither_the_status_nor_the_log() {
    let error = |kind: &str| json!({"type": kind, "reason": "pipeline with id [hunter2]"});
    let item =
        |status: u16, error: Value| json!({"errors": true, "items": [{"create": {"status": status, "error": error}}]});
    for (status, body, shown) in [
        (200, item(403, error("cluster_block_exception")), "403 cluster_block_exception for the index millrace-2"),
        (200, item(503, json!({"type": "hunter2", "reason": "hunter2"})), "503"),
        (400, json!({"error": error("parse_exception")}), "400 Bad Request: parse_exception"),
        (502, json!("<html>hunter2</html>"), "502 Bad Gateway"),
        (200, json!({"echo": "hunter2"}), "not that of Elasticsearch's bulk API"),
    ] {
        let store = MockStore::start();
        store.on_bulk(move |_| MockReply::Answer(status, body.clone()));
        let rig = storing(&store, "");
        rig.append("logs/a.log", "hunter2\n");
        let run = rig.start("run", "run --log-level debug");
        let report = eventually(30, || {
            let report = run.status().to_string();
            contains(&report, shown).map(|()| report)
        });
        assert!(!(report + &run.log()).contains("hunter2"), "{shown}");
    }
}

#[test]
fn fields_cannot_make_an_illegal_index_or_a_bulk_action_of_their_own() {
    let store = MockStore::start();
    let rig = with_sink(&format!("hosts: ['{}'], index: '${{to}}'", store.url()));
    for to in [json!("Shop"), json!("a b/c"), json!("_x"), json!(null), json!("a\"}}\n{\"delete\":{}}")] {
        rig.append("logs/a.log", format!("{}\n", json!({"to": to, "_id": 1})));
    }
    rig.once("");
    let documents = store.documents();
    let indices: Vec<_> = documents.iter().map(|document| document.index.as_str()).collect();
    assert_eq!(indices, ["shop", "a_b_c", "x_x", "x", "a_}}_{_delete__{}}"]);
    assert_eq!(documents[0].source["to"], "Shop");
    assert_eq!(documents[0].source["app__id"], 1);
}
