//! How the sink answers each thing that a store can say. `e2e/tests/stores.rs` has the real ones.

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
fn the_template_fits_the_store_and_delivery_does_not_need_it() {
    for (version, type_of_labels) in [
        (Some(json!({"distribution": "opensearch", "number": "7.10.2"})), "flat_object"),
        (Some(json!({"number": "9.1.0"})), "flattened"),
        (None, "flattened"),
    ] {
        let store = MockStore::start();
        store.on_request(move |request| match (request.path.as_str(), &version) {
            ("/", Some(version)) => MockReply::Answer(200, json!({"version": version})),
            ("/", None) => MockReply::StoreAndHangUp,
            _ if request.method == "PUT" => MockReply::Answer(403, Value::Null),
            _ => MockReply::Serve,
        });
        let rig = with_sink(&format!("hosts: ['{}'], index: '${{type:-shop}}-%Y.%m.%d'", store.url()));
        rig.append("logs/a.log", numbered(0..10));
        rig.once("");
        LineCheck::of_numbered(10, store.messages()).each_once().unwrap();

        let mut puts = store.other_requests();
        puts.retain(|request| request.method == "PUT");
        assert_eq!(puts.len(), 1);
        let template: Value = serde_json::from_slice(&puts[0].body).unwrap();
        assert_eq!(template["index_patterns"], json!(["shop-2*.*.*"]));
        let kubernetes = &template["template"]["mappings"]["properties"]["kubernetes"];
        assert_eq!(kubernetes["properties"]["labels"]["type"], type_of_labels);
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
