use millrace_e2e::{
    LineCheck, Rig, connect, equal, eventually, example, free_port,
    http::{self, CLIENT},
    numbered, sleep,
};
use serde_json::{Value, json};
use std::{io::Write, net::TcpListener};

use crate::servers::Servers;

const DELIVERED: &str = "millrace_sink_delivered_events_total";
const HAPROXY_LINE: &str = "Jun 15 05:31:06 lb1 haproxy[14]: 10.0.1.2:33317 [15/Jun/2015:05:31:06.408] www shop/s1 \
    10/0/30/69/109 200 2750 - - ---- 1/1/1/1/0 0/0 \"GET /cart HTTP/1.1\"\n";

/// Before the real namenode come one that is down, and a mock of one on standby.
fn writing(servers: &Servers, fields: &str) -> Rig {
    let standby = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [
        format!("http://127.0.0.1:{}", free_port()),
        format!("http://{}", standby.local_addr().unwrap()),
        servers.hdfs.url(),
    ];
    let refusal = json!({"RemoteException": {"exception": "StandbyException", "message": "not in state standby"}});
    http::serve(standby, move |_| Some((403, refusal.to_string().into())));
    let rig = Rig::optimized();
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}],
         sinks: [{{name: files, hdfs: {{urls: {urls:?}, user: logs, {fields}}}}}]"
    ));
    rig
}

fn lines(servers: &mut Servers, folder: &str) -> Vec<String> {
    servers.hdfs.files(folder).into_values().flatten().collect()
}

pub fn the_haproxy_example_is_hidden_while_in_progress_and_then_read_by_hive(servers: &mut Servers) {
    let rig = Rig::optimized();
    let forward = free_port();
    let http = free_port();
    let changes = [
        ("/var/log/haproxy/", ""),
        ("24224", &forward.to_string()),
        ("8888", &http.to_string()),
        ("http://namenode:9870", &servers.hdfs.url()),
    ];
    rig.write("pipeline.yaml", example("haproxy-hdfs.yaml", &changes));
    rig.write("haproxy.log", HAPROXY_LINE);
    let mut run = rig.run();
    connect(forward).write_all(br#"["hdfs.a", 1434346266, {"status": "404"}] ["other", 1434346266, {}]"#).unwrap();
    CLIENT.post(format!("http://127.0.0.1:{http}/hdfs.b")).body(r#"json={"status":"500"}"#).send().unwrap();
    eventually(60, || equal(run.metric(DELIVERED), 3));

    let paths: Vec<_> = servers.hdfs.files("/user/logs/haproxy").into_keys().collect();
    assert!(paths.iter().all(|path| path.contains("/.")), "files in progress are not hidden: {paths:?}");
    // Such a file is named `.NUMBER.LENGTH`.
    let in_progress = paths.iter().filter(|path| path.ends_with(|last: char| last.is_ascii_digit())).count();

    assert!(run.terminate().success());
    let published = servers.hdfs.files("/user/logs/haproxy");
    assert_eq!(published.values().flatten().count(), 3);
    assert_eq!(in_progress, published.len(), "some were not listed while in progress: {paths:?}");
    assert_eq!(lines(servers, "/user/logs/haproxy/20150615_05").len(), 1);
    let rows = servers.ask_hive(&rig, "SELECT tag, status, path FROM edge_archive");
    let mut rows: Vec<String> = serde_json::from_value(rows).unwrap();
    rows.sort();
    assert_eq!(rows, ["hdfs.a\t404\tNULL", "hdfs.b\t500\tNULL", "hdfs.haproxy.http\t200\t/cart"]);
}

pub fn every_format_is_read_by_hadoop_and_hive(servers: &mut Servers) {
    for (format, compression, column) in [
        ("text", "none", "line"),
        ("json", "gzip", "message"),
        ("avro", "gzip", "message"),
        ("avro", "zstd", "message"),
        ("json", "zstd", "message"),
        ("parquet", "zstd", "message"),
    ] {
        let folder = format!("/user/logs/{format}-{compression}");
        let rig = writing(servers, &format!("path: '{folder}/day=%F', format: {format}, compression: {compression}"));
        rig.append("a.log", numbered(0..30_000));
        rig.once("");
        let message = |line: String| match format {
            "text" => line,
            _ => serde_json::from_str::<Value>(&line).unwrap()["message"].as_str().unwrap().into(),
        };
        if format == "avro" || compression != "zstd" {
            LineCheck::of_numbered(30_000, lines(servers, &folder).into_iter().map(message)).each_once().unwrap();
        }
        // Hive 3's Avro is older than zstd.
        if (format, compression) == ("avro", "zstd") {
            continue;
        }
        let rows = servers.ask_hive(&rig, &format!("SELECT {column} FROM test_files"));
        LineCheck::of_numbered(30_000, serde_json::from_value::<Vec<String>>(rows).unwrap()).each_once().unwrap();
        servers.hive.ask("DROP TABLE test_files");
    }
}

pub fn the_imported_flume_agent_writes_its_folder(servers: &mut Servers) {
    let rig = Rig::optimized();
    let flume = example("legacy/collectors.flume.conf", &[("/var/log/app/", ""), ("/data/", "/user/data/")]);
    let pipeline = rig.call("import - --agent to-hdfs", flume).out;
    rig.write("pipeline.yaml", pipeline.replace("hdfs://localhost:9000", &servers.hdfs.urls("hdfs")[0]));
    rig.write("a.log", numbered(0..100));
    rig.once("");
    LineCheck::of_numbered(100, lines(servers, "/user/data")).each_once().unwrap();
}

pub fn the_imported_fluentd_configuration_writes_its_folder(servers: &mut Servers) {
    let rig = Rig::optimized();
    let changes = [
        ("/var/log/haproxy/", ""),
        ("50070", &servers.hdfs.namenodes[0].http_port.to_string()),
        ("/user/logs/", "/user/proxy/"),
        ("8888", &free_port().to_string()),
        ("@type forward", &format!("@type forward\n  port {}", free_port())),
    ];
    rig.write("pipeline.yaml", rig.call("import -", example("legacy/proxy.fluentd.conf", &changes)).out);
    rig.write("haproxy.log", "from before the start\n");
    let mut run = rig.run();
    rig.append("haproxy.log", HAPROXY_LINE);
    eventually(60, || equal(run.metric(DELIVERED), 1));
    run.terminate();

    let lines = lines(servers, "/user/proxy/20150615_05");
    assert_eq!(lines.len(), 1, "{lines:?}");
    let document: Value = serde_json::from_str(&lines[0]).unwrap();
    assert_eq!([&document["server"], &document["path"], &document["tag"]], ["s1", "/cart", "hdfs.haproxy.http"]);
}

pub fn a_writer_that_never_returns_leaves_no_orphan(servers: &mut Servers) {
    let rig = writing(servers, "path: /user/logs/orphans, format: text");
    rig.append("a.log", numbered(0..100));
    let mut run = rig.run();
    eventually(60, || equal(run.metric(DELIVERED), 100));
    run.until_metric("millrace_sidecar_settled_events_total", 100);
    run.kill();
    rig.shell("rm -r run/aggregator");
    servers.hdfs.client.ask("age /user/logs/orphans");

    let mut other = rig.run();
    eventually(90, || LineCheck::of_numbered(100, lines(servers, "/user/logs/orphans")).each_once());
    other.terminate();
    assert_eq!(servers.hdfs.files("/user/logs/orphans").len(), 1);
}

pub fn a_million_lines_through_restarts_are_there_once_in_the_files_that_roll_implies(servers: &mut Servers) {
    let rig = writing(servers, "path: /user/logs/million, format: text, roll: {count: 250000}");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "");
    let sidecar = rig.sidecar(&[port], "");
    for round in 0..10 {
        rig.append("a.log", numbered(round * 100_000..(round + 1) * 100_000));
        sleep(200 + 70 * round as u64);
        let restarted = if round == 4 { &mut servers.hdfs.namenodes[0].process } else { &mut aggregator };
        restarted.start_again();
    }
    sidecar.until_metric("millrace_sidecar_settled_events_total", 1_000_000);
    eventually(300, || equal(aggregator.metric("millrace_sink_pending_events"), 0));
    assert!(aggregator.terminate().success());

    let files = servers.hdfs.files("/user/logs/million");
    assert_eq!(files.values().map(Vec::len).collect::<Vec<_>>(), [250_000; 4], "{:?}", files.keys());
    LineCheck::of_numbered(1_000_000, files.values().flatten()).each_once().unwrap();
}
