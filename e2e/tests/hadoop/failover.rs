//! Two namenodes, three datanodes and three replicas, by both protocols.

use millrace_e2e::{LineCheck, Rig, equal, eventually, free_port, java::Hdfs, numbered};
use serde_json::json;
use std::time::Instant;

const SCHEMES: [&str; 2] = ["hdfs", "http"];
const DELIVERED: &str = "millrace_sink_delivered_events_total";

/// With a sink for each protocol. `SCHEME` in `fields` stands for its own.
fn writing(hdfs: &Hdfs, fields: &str) -> Rig {
    let sink = |scheme| {
        format!(
            "{{name: {scheme}, hdfs: {{urls: {:?}, user: logs, {}}}}}",
            hdfs.urls(scheme),
            fields.replace("SCHEME", scheme)
        )
    };
    let rig = Rig::optimized();
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{}]",
        SCHEMES.map(sink).join(", ")
    ));
    rig
}

fn check_each_once(hdfs: &mut Hdfs, folder: &str, lines: usize) {
    for scheme in SCHEMES {
        let files = hdfs.files(&format!("{folder}/{scheme}"));
        assert!(files.keys().all(|path| !path.contains("/.")), "{:?}", files.keys());
        LineCheck::of_numbered(lines, files.into_values().flatten()).each_once().unwrap();
    }
}

#[test]
fn a_failover_a_dead_datanode_and_kills_lose_and_double_nothing() {
    let servers = Rig::optimized();
    // With these a file has several blocks.
    let settings = [("dfs.blocksize", "1m"), ("hadoop.user.group.static.mapping.overrides", "logs=analysts")];
    let hdfs = &mut Hdfs::start_with(&servers, 2, 3, &settings);
    an_erasure_coded_folder_works(hdfs);
    parquet_files_follow_their_folders_group_and_permissions(hdfs);

    const ROUNDS: usize = 10;
    const ROUND: usize = 100_000;
    let rig = writing(hdfs, "path: /user/failing/SCHEME, format: text");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "");
    let _sidecar = rig.sidecar(&[port], "");
    for round in 0..ROUNDS {
        let began = Instant::now();
        rig.append("a.log", numbered(round * ROUND..round * ROUND + ROUND / 2));
        match round {
            2 => aggregator.start_again(),
            4 => {
                hdfs.namenodes[0].process.kill();
                eventually(60, || hdfs.client.try_ask("activate n1"));
            }
            6 => hdfs.datanodes[0].kill(),
            _ => {}
        }
        rig.append("a.log", numbered(round * ROUND + ROUND / 2..(round + 1) * ROUND));
        let times = SCHEMES.map(|scheme| {
            // WebHDFS waits a minute for the lease of a broken append.
            let delivered = || aggregator.metric(&format!("{DELIVERED} sink=\"{scheme}\""));
            eventually(180, || equal(delivered(), ((round + 1) * ROUND) as u64));
            began.elapsed()
        });
        println!("round {round}: {times:.1?}");
    }
    // The namenode takes the datanode for alive for ten minutes, and writing is no longer disturbed by it.
    let retries = aggregator.metric("millrace_sink_retries_total sink=\"hdfs\"");
    rig.append("a.log", numbered(ROUNDS * ROUND..(ROUNDS + 3) * ROUND));
    aggregator.until_metric(DELIVERED, 2 * (ROUNDS + 3) * ROUND);
    assert_eq!(aggregator.metric("millrace_sink_retries_total sink=\"hdfs\""), retries);
    assert!(aggregator.terminate().success());
    check_each_once(hdfs, "/user/failing", (ROUNDS + 3) * ROUND);
}

fn an_erasure_coded_folder_works(hdfs: &mut Hdfs) {
    hdfs.client.ask("erasure-code /user/coded");
    let rig = writing(hdfs, "path: /user/coded/SCHEME, format: text");
    let mut run = rig.run();
    for round in 0..3 {
        rig.append("a.log", numbered(round * 1000..(round + 1) * 1000));
        run.until_metric(DELIVERED, (round + 1) * 2000);
        if round == 1 {
            run.start_again();
        }
    }
    assert!(run.terminate().success());
    check_each_once(hdfs, "/user/coded", 3000);
}

fn parquet_files_follow_their_folders_group_and_permissions(hdfs: &mut Hdfs) {
    for scheme in SCHEMES {
        hdfs.client.ask(&format!("share /user/shared/{scheme} supergroup"));
        hdfs.client.ask(&format!("share /user/shared/{scheme}/app analysts"));
    }
    let rig = writing(hdfs, "path: '/user/shared/SCHEME/${millrace.source}', format: parquet");
    rig.append("a.log", numbered(0..100_000));
    rig.once("");
    assert_eq!(hdfs.client.ask("permissions /user/shared"), json!(["rw-r----- analysts", "rw-r----- analysts"]));
}
