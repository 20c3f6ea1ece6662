//! Stores hold the release's ids, so an event that today's binary sees again must get the same one.

use millrace_e2e::{MockStore, Rig, connect, free_port, http::CLIENT, numbered};
use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use crate::{CONTAINER_LOG, DELIVERED, OUTPUT, POD_LOGS, Versions, container_output};

/// Gives each binary an empty data folder and an empty store, and has `deliver` send it `count` events.
#[track_caller]
fn assert_same_ids(versions: &Versions, sources: &str, count: usize, deliver: impl Fn(&Rig)) {
    let [old, new] = [&versions.old, &versions.new].map(|rig| {
        let store = MockStore::start();
        rig.pipeline(&format!("sources: [{sources}], sinks: [{}]", store.sink()));
        deliver(rig);
        rig.shell("rm -r run");
        let documents = store.documents();
        documents
            .iter()
            .map(|document| (document.id.clone(), document.message().to_owned()))
            .collect::<BTreeMap<_, _>>()
    });
    assert_eq!([old.len(), new.len()], [count; 2]);
    for (id, message) in &old {
        assert!(new.get(id) == Some(message), "{message:.100} no longer has the id {id}");
    }
}

/// For a listener, with `send` as its client.
#[track_caller]
fn assert_same_ids_from_client(versions: &Versions, kind: &str, count: usize, send: impl Fn(u16)) {
    let port = free_port();
    assert_same_ids(versions, &format!("{{name: in, {kind}: {{port: {port}}}}}"), count, |rig| {
        let run = rig.run();
        send(port);
        run.until_metric(DELIVERED, count);
    });
}

#[test]
fn lines_of_files_have_the_same_ids() {
    let versions = Versions::new();
    let rig = &versions.old;
    let utf16: Vec<u8> = "\u{feff}é\n支払い\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, Vec<u8>, usize); 7] = [
        ("many.log", numbered(0..30_000).into(), 30_000),
        ("equal.log", "same\nsame\n\nsame".into(), 3),
        ("windows.log", "\u{feff}one\r\ntwo\r\n".into(), 2),
        ("utf16.log", utf16, 2),
        ("invalid.log", b"caf\xe9\n".into(), 1),
        ("trace.log", "failed\njava.io.IOException: x\n\tat a.B.c(B.java:3)\nnext\n".into(), 2),
        ("split.log", ("€".repeat(400_000) + "\n").into(), 2),
    ];
    for (name, bytes, _) in &files {
        rig.write(&format!("logs/{name}"), bytes);
    }
    rig.shell("printf 'archived\\nlines\\n' | gzip >logs/archive.gz");
    let count = files.iter().map(|(_, _, events)| events).sum::<usize>() + 2;
    assert_same_ids(&versions, "{name: app, file: {paths: ['logs/*']}}", count, |rig| {
        rig.once("");
    });
}

#[test]
fn container_output_has_the_same_ids() {
    let versions = Versions::new();
    let rig = &versions.old;
    rig.append(&format!("{CONTAINER_LOG}.20270101-000000"), container_output(0..1000));
    rig.append(CONTAINER_LOG, container_output(1000..10_000));
    rig.append("shop_cart-0_uid/app/1.log", container_output(0..100));
    rig.append("shop_cart-0_uid/proxy/0.log", container_output(0..100));
    assert_same_ids(&versions, OUTPUT, 10_200, |rig| {
        rig.once(POD_LOGS);
    });
}

#[test]
fn a_request_with_an_idempotency_key_has_the_same_ids() {
    assert_same_ids_from_client(&Versions::new(), "http", 100, |port| {
        let request = CLIENT.post(format!("http://127.0.0.1:{port}/app")).header("Idempotency-Key", "order-17");
        request.body(numbered(0..100)).send().unwrap().error_for_status().unwrap();
    });
}

#[test]
fn a_forward_chunk_has_the_same_ids() {
    assert_same_ids_from_client(&Versions::new(), "forward", 2, |port| {
        let mut client = connect(port);
        let entries = r#"[[1799999999, {"message": "one"}], [1799999999, {"message": "two"}]]"#;
        write!(client, r#"["app", {entries}, {{"chunk": "p8n9gmxTQVC8/nh2wlKKeQ=="}}]"#).unwrap();
        client.read_exact(&mut [0]).unwrap();
    });
}

#[test]
fn an_event_with_log4j_2s_guid_has_the_same_id() {
    let versions = Versions::new();
    versions.old.write("headers", "guId=3f2c1a9e-5b7d-11ee-8c99-0242ac120002");
    assert_same_ids_from_client(&versions, "avro", 1, |port| {
        assert_eq!(versions.old.call(&format!("send -H 127.0.0.1 -p {port} -R headers"), "paid\n").code, 0);
    });
}

/// Each version is also the sender here, as the ids that an `avro` sink passes on are the names of its events.
#[test]
fn events_from_another_millrace_have_the_same_ids() {
    let versions = Versions::new();
    let port = free_port();
    let sink = format!("{{name: next, avro: {{hosts: [{{address: '127.0.0.1:{port}'}}]}}}}");
    versions.old.pipeline(&format!("sources: [{}], sinks: [{sink}]", crate::FILES));
    versions.old.rename("pipeline.yaml", "sender.yaml");
    versions.old.append("logs/a.log", numbered(0..1000));
    assert_same_ids(&versions, &format!("{{name: in, avro: {{port: {port}}}}}"), 1000, |rig| {
        let run = rig.run();
        rig.start("sender", "run -f sender.yaml --once").until_success();
        run.until_metric(DELIVERED, 1000);
        rig.shell("rm -r sender");
    });
}
