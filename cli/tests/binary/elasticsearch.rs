//! How the sink answers each thing that a store can say. `e2e/tests/stores.rs` has the real ones.

use millrace_e2e::{LineCheck, MockReply, MockStore, Rig, contains, equal, eventually, http, numbered, sleep};
use serde_json::{Value, json};
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use crate::{rig, storing, until_stored};

fn with_sink(fields: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{{json: {{}}}}], sinks: [{{name: search, elasticsearch: {{{fields}}}}}]"));
    rig
}

fn on_bulk(store: &MockStore, rule: impl Fn(&[u8]) -> MockReply + Send + Sync + 'static) {
    store.on_request(
        move |request| if request.path.starts_with("/_bulk") { rule(&request.body) } else { MockReply::Serve },
    );
}

#[test]
fn f06_only_the_item_that_was_turned_away_is_sent_again() {
    let store = MockStore::start();
    let is_first = AtomicBool::new(true);
    store.on_item(move |it| {
        (it.message() == "line 1" && is_first.swap(false, SeqCst)).then_some((429, "es_rejected_execution_exception"))
    });
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..3));
    rig.once("");
    assert_eq!((store.messages(), store.offered()), (["line 0", "line 2", "line 1"].map(String::from).into(), 4));
}

#[test]
fn f07_a_lost_reply_and_a_lost_checkpoint_double_nothing() {
    let store = MockStore::start();
    let is_first = AtomicBool::new(true);
    on_bulk(&store, move |_| if is_first.swap(false, SeqCst) { MockReply::StoreAndHangUp } else { MockReply::Serve });
    let rig = storing(&store, "");
    rig.append("logs/a.log", "same\nsame\nother\n");
    rig.once("");
    rig.shell("rm -r run");
    rig.once("");
    assert_eq!((store.messages().join(" "), store.offered()), ("same same other".into(), 9));
}

#[test]
fn f08_retries_have_no_budget_and_move_on_to_another_host() {
    let dead = MockStore::closed();
    let store = MockStore::closed();
    let tries = AtomicUsize::new(0);
    let answers = [
        (503, json!({})),
        (429, json!({})),
        (200, json!("<html>")),
        (200, json!({"errors": true, "items": []})),
        (502, json!({})),
    ];
    on_bulk(&store, move |_| {
        answers
            .get(tries.fetch_add(1, SeqCst))
            .map_or(MockReply::Serve, |(status, body)| MockReply::Answer(*status, body.clone()))
    });
    let rig = with_sink(&format!("hosts: ['{}', '{}']", dead.url(), store.url()));
    rig.append("a.log", numbered(0..100));
    let run = rig.run();
    eventually(20, || contains(run.log(), "Connection refused"));
    store.open();
    until_stored(&store, 100);
    eventually(20, || equal(run.metric("millrace_fault"), 0));
}

#[test]
fn f21_a_blocked_index_is_held_while_others_flow() {
    for status in [403, 429] {
        let store = MockStore::start();
        store.on_item(move |it| (it.index == "blocked").then_some((status, "cluster_block_exception")));
        let rig = with_sink(&format!("hosts: ['{}'], index: '${{to}}'", store.url()));
        let run = rig.run();
        for number in 0..20 {
            rig.append(
                "a.log",
                format!("{{\"to\":\"{}\",\"message\":\"line {number}\"}}\n", ["blocked", "open"][number % 2]),
            );
            sleep(50);
        }
        eventually(30, || equal(store.documents().len(), 10));
        assert_eq!(run.metric("millrace_fault part=\"sink"), 1);
        contains(run.log(), "cluster_block_exception").unwrap();
        store.on_item(|_| None);
        until_stored(&store, 20);
        eventually(20, || equal(run.metric("millrace_sink_delivered_events_total") + run.metric("millrace_fault"), 20));
    }
}

#[test]
fn f05_a_refused_document_goes_again_as_its_line() {
    let store = MockStore::start();
    store.on_item(|it| it.source["user"].is_string().then_some((400, "mapper_parsing_exception")));
    let rig = with_sink(&format!("hosts: ['{}']", store.url()));
    rig.append("a.log", "{\"user\": {\"id\": 7}}\n{\"user\": \"guest\"}\n");
    rig.once("");
    let documents = store.documents();
    assert_eq!((&documents[0].source["user"], documents[1].message()), (&json!({"id": 7}), "{\"user\": \"guest\"}"));
    contains(documents[1].source["millrace"]["error"].as_str().unwrap(), "mapper_parsing_exception").unwrap();
}

#[test]
fn the_raw_line_does_not_undo_a_redaction() {
    let store = MockStore::start();
    store.on_item(|it| it.source["user"].is_string().then_some((400, "mapper_parsing_exception")));
    let rig = storing(&store, "transforms: [{json: {}}, {redact: {preset: email}}, {remove: {fields: [password]}}]");
    rig.append("logs/a.log", "{\"user\": \"ann@example.com\", \"password\": \"hunter2\"}\n");
    rig.once("");
    assert_eq!(store.messages(), ["{\"user\":\"[redacted]\"}"]);
}

#[test]
fn f24_an_event_that_is_refused_in_every_shape_is_kept_and_can_be_replayed() {
    let store = MockStore::start();
    store.on_item(|it| (it.message() == "line 4").then_some((400, "illegal_argument_exception")));
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..10));
    let run = rig.run();
    eventually(20, || {
        equal(["delivered", "dead_lettered"].map(|it| run.metric(&format!("millrace_sink_{it}_events_total"))), [9, 1])
    });
    let replay = || rig.call("replay -f pipeline.yaml --data-dir run", "");
    assert_eq!((replay().code, replay().out), (1, "sink search: 0 delivered, 1 still refused\n".into()));
    store.on_item(|_| None);
    assert_eq!(
        (replay().out, replay().out),
        ("sink search: 1 delivered, 0 still refused\n".into(), "sink search: 0 delivered, 0 still refused\n".into())
    );
    until_stored(&store, 10);
}

#[test]
fn f24_refusing_everything_is_a_fault_of_the_setup_and_holds() {
    for is_whole_request in [true, false] {
        let store = MockStore::start();
        match is_whole_request {
            true => on_bulk(&store, |_| {
                MockReply::Answer(400, json!({"error": {"type": "parse_exception", "reason": "no"}}))
            }),
            false => store.on_item(|_| Some((400, "strict_dynamic_mapping_exception"))),
        }
        let rig = storing(&store, "");
        rig.append("logs/a.log", numbered(0..10) + "{}\n");
        let run = rig.run();
        eventually(20, || equal(run.metric("millrace_sink_retries_total") > 2, true));
        assert_eq!((run.metric("millrace_fault"), run.metric("millrace_sink_pending_events")), (1, 11));
        store.on_request(|_| MockReply::Serve);
        store.on_item(|_| None);
        eventually(20, || equal(store.documents().len(), 11));
    }
}

#[test]
fn a_request_that_is_too_large_is_split() {
    let store = MockStore::start();
    on_bulk(&store, |body| if body.len() > 20_000 { MockReply::Answer(413, ().into()) } else { MockReply::Serve });
    let rig = storing(&store, "");
    rig.append("logs/a.log", numbered(0..1000) + &"x".repeat(30_000) + "\n" + &numbered(1000..2000));
    contains(rig.once("").log(), "1 events are dead letters").unwrap();
    LineCheck::of_numbered(2000, store.messages()).each_once().unwrap();
}

#[test]
fn an_event_that_is_too_large_holds_up_no_aggregator_without_a_disk() {
    let store = MockStore::start();
    let port = millrace_e2e::free_port();
    on_bulk(&store, |body| if body.len() > 200_000 { MockReply::Answer(413, ().into()) } else { MockReply::Serve });
    let rig = storing(&store, "");
    rig.append("logs/a.log", "x".repeat(300_000) + "\n");
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    assert!(rig.sidecar(&[port], "--once").wait(30).success());
    assert_eq!(aggregator.metric("millrace_sink_dead_lettered_events_total"), 1);
    contains(store.messages().concat(), &"x".repeat(300_000)).unwrap();
}

#[test]
fn credentials_are_read_again_when_they_change_and_are_never_logged() {
    for (fields, header) in [
        ("username: ann, password: {file: secret}", "Basic YW5uOmlkOnJpZ2h0"),
        ("apiKey: {file: secret}, compression: gzip", "ApiKey aWQ6cmlnaHQ="),
    ] {
        let store = MockStore::start();
        store.on_request(move |request| {
            if request.headers["authorization"] == header {
                MockReply::Serve
            } else {
                MockReply::Answer(401, ().into())
            }
        });
        let rig = with_sink(&format!("hosts: ['{}'], {fields}", store.url()));
        rig.write("secret", "id:wrong\n");
        rig.append("a.log", numbered(0..10));
        let run = rig.start("run", "run --log-level debug");
        eventually(30, || contains(run.log(), "check the sink's username and password"));
        rig.write("secret", "\u{feff}id:right\r\n");
        until_stored(&store, 10);
        assert!(!run.log().contains("id:") && !run.log().contains(&header[7..]));
    }
}

#[test]
#[expect(deprecated, reason = "the product uses ring too")]
fn only_the_private_authority_that_is_named_is_trusted() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let key = rustls::pki_types::PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    let settings = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key);
    let store = MockStore::start();
    let port = millrace_e2e::free_port();
    let settings = Arc::new(settings.unwrap());
    let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let url = store.url();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let stream = rustls::StreamOwned::new(rustls::ServerConnection::new(settings.clone()).unwrap(), socket);
            let url = url.clone();
            std::thread::spawn(move || http::serve_connection(stream, &|request| http::forward(request, &url)));
        }
    });
    let rig = with_sink(&format!("hosts: ['https://localhost:{port}'], tls: {{ca: {{file: ca.crt}}}}"));
    rig.write("ca.crt", other.cert.pem());
    rig.append("a.log", numbered(0..10));
    let run = rig.run();
    eventually(30, || contains(run.log(), "invalid peer certificate"));
    assert_eq!(store.offered(), 0);
    rig.write("ca.crt", own.cert.pem());
    until_stored(&store, 10);
}

fn templates(store: &MockStore) -> Vec<Value> {
    store
        .other_requests()
        .iter()
        .filter(|it| it.method == "PUT")
        .map(|it| serde_json::from_slice(&it.body).unwrap())
        .collect()
}

#[test]
fn f44_the_template_fits_the_store_and_is_not_needed() {
    for (about, first_labels) in [
        (Some(json!({"distribution": "opensearch", "number": "7.10.2"})), "flat_object"),
        (Some(json!({"number": "9.1.0"})), "flattened"),
        (None, "flattened"),
    ] {
        let store = MockStore::start();
        store.on_request(move |request| match (request.path.as_str(), &about) {
            ("/", Some(version)) => MockReply::Answer(200, json!({"version": version})),
            ("/", None) => MockReply::StoreAndHangUp,
            _ if request.method == "PUT" => MockReply::Answer(403, ().into()),
            _ => MockReply::Serve,
        });
        let rig = with_sink(&format!("hosts: ['{}'], index: '${{type:-shop}}-%Y.%m.%d'", store.url()));
        rig.append("a.log", numbered(0..10));
        rig.once("");
        LineCheck::of_numbered(10, store.messages()).each_once().unwrap();
        let [template] = &templates(&store)[..] else { panic!() };
        assert_eq!(template["index_patterns"], json!(["shop-2*.*.*"]));
        assert_eq!(
            template["template"]["mappings"]["properties"]["kubernetes"]["properties"]["labels"]["type"],
            first_labels
        );
    }
}

#[test]
fn f55_fields_cannot_make_an_illegal_index_or_a_line_of_their_own() {
    let store = MockStore::start();
    let rig = with_sink(&format!("hosts: ['{}'], index: '${{to}}'", store.url()));
    for to in [json!("Shop"), json!("a b/c"), json!("_x"), json!(null), json!("a\"}}\n{\"delete\":{}}")] {
        rig.append("a.log", format!("{}\n", json!({"to": to, "_id": 1})));
    }
    rig.once("");
    let documents = store.documents();
    assert_eq!(
        documents.iter().map(|it| it.index.as_str()).collect::<Vec<_>>(),
        ["shop", "a_b_c", "x_x", "x", "a_}}_{_delete__{}}"]
    );
    assert_eq!((&documents[0].source["to"], &documents[0].source["app__id"]), (&json!("Shop"), &json!(1)));
}
