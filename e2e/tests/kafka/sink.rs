use millrace_e2e::{LineCheck, eventually, numbered};
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};

use crate::{DELIVERED, Shared};

pub fn records_have_their_ids_keys_and_order_in_every_compression(shared: &Shared) {
    for compression in ["none", "gzip", "snappy", "lz4", "zstd"] {
        shared.kafka().ask(&format!("create {compression} 3"));
        let fields = format!("topic: {compression}, key: 'digit-${{digit}}', compression: {compression}");
        let rig = shared.writing(&fields, r"{regex: {pattern: '^(?<message>.*(?<digit>\d))$'}}");
        rig.write("a.log", numbered(0..5000));
        rig.once("");
        let records = shared.kafka().records(compression);
        let mut by_key = BTreeMap::<_, (HashSet<_>, Vec<usize>)>::new();
        for record in &records {
            let document: Value = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
            let (partitions, numbers) = by_key.entry(record["key"].as_str().unwrap()).or_default();
            partitions.insert(&record["partition"]);
            numbers.push(document["message"].as_str().unwrap()[5..].parse().unwrap());
        }
        for (digit, (partitions, numbers)) in by_key.values().enumerate() {
            assert_eq!(partitions.len(), 1);
            assert!(numbers.iter().copied().eq((digit..5000).step_by(10)), "{compression}");
        }
        let ids: HashSet<_> = records.iter().map(|record| record["millrace.id"].as_str().unwrap()).collect();
        assert_eq!((by_key.len(), ids.len()), (10, 5000));
    }
    // The source reads each of them too.
    let rig = shared.reading("topics: [none, gzip, snappy, lz4, zstd], format: json");
    let run = rig.run();
    run.until_metric(DELIVERED, 25_000);
    assert!(run.documents().iter().all(|it| it["millrace"]["file"].as_str().unwrap().ends_with("a.log")));
}

pub fn a_missing_topic_holds_only_its_own_events(shared: &Shared) {
    shared.kafka().ask("create team-a 1");
    let rig = shared.writing("topic: 'team-${team}', format: text", "{json: {}}");
    let line = |team: &str, number| format!("{{\"team\":\"{team}\",\"message\":\"line {number}\"}}\n");
    rig.write("a.log", (0..100).map(|number| line("a", number) + &line("b/c", number)).collect::<String>());
    let run = rig.run();
    run.until_fault("the topic team-b_c does not exist; create it");
    rig.append("a.log", line("a", 100));
    eventually(60, || LineCheck::of_numbered(101, shared.kafka().values("team-a")).each_once());
    shared.kafka().ask("create team-b_c 1");
    run.until_no_fault();
    run.until_metric(DELIVERED, 201);
    LineCheck::of_numbered(100, shared.kafka().values("team-b_c")).each_once().unwrap();
}

pub fn a_record_too_large_for_its_topic_is_a_dead_letter_and_the_others_pass(shared: &Shared) {
    shared.kafka().ask("create small 1 max.message.bytes=20000");
    let rig = shared.writing("topic: small, format: text", "");
    let large = "x".repeat(30_000);
    rig.write("a.log", format!("{}{large}\n{}", numbered(0..3000), numbered(3000..6000)));
    let mut run = rig.run();
    run.until_metric(DELIVERED, 6000);
    run.until_metric("millrace_sink_dead_lettered_events_total", 1);
    LineCheck::of_numbered(6000, shared.kafka().values("small")).each_once().unwrap();
    assert!(run.terminate().success());

    shared.kafka().ask("create large 1");
    rig.write("pipeline.yaml", rig.read("pipeline.yaml").replace("topic: small", "topic: large"));
    let replayed = rig.call("replay -f pipeline.yaml --data-dir run", "");
    assert_eq!(replayed.code, 0, "{replayed:?}");
    assert!(shared.kafka().values("large") == [large]);
}

pub fn tls_and_each_login_work_and_a_wrong_password_holds_the_events(shared: &Shared) {
    shared.kafka().ask("create secure 1");
    let [cert, key] = ["tls.crt", "tls.key"].map(|name| format!("{{file: {:?}}}", shared.rig.path(name)));
    let secure = format!("brokers: ['127.0.0.1:{}']", shared.kafka().secure_port);
    let login = |mechanism| {
        format!(
            "{secure}, tls: {{ca: {cert}}}, sasl: {{mechanism: {mechanism}, username: logs, password: {{file: password}}}}"
        )
    };
    let mutual =
        format!("brokers: ['127.0.0.1:{}'], tls: {{ca: {cert}, cert: {cert}, key: {key}}}", shared.kafka().mutual_port);
    for (number, connection) in [login("PLAIN"), login("SCRAM-SHA-256"), mutual].into_iter().enumerate() {
        let rig = shared.writing(&format!("{connection}, topic: secure, format: text"), "");
        rig.write("password", "secret\n");
        rig.write("a.log", numbered(number..number + 1));
        rig.once("");
    }

    let writing = shared.writing(&format!("{}, topic: secure, format: text", login("SCRAM-SHA-512")), "");
    let reading = shared.reading(&format!("{}, topics: [secure]", login("SCRAM-SHA-512")));
    let untrusting = shared.writing(&format!("{secure}, tls: {{}}, topic: secure"), "");
    let runs = [&writing, &reading, &untrusting].map(|rig| {
        rig.write("password", "hunter2");
        rig.write("a.log", numbered(3..4));
        rig.run()
    });
    runs[2].until_fault("check tls");
    for (rig, run) in [&writing, &reading].into_iter().zip(&runs) {
        run.until_fault("check sasl");
        rig.write("password", "secret");
        run.until_no_fault();
        assert!(!run.log().contains("hunter2"));
    }
    eventually(60, || LineCheck::of_numbered(4, runs[1].messages()).each_once());
}
