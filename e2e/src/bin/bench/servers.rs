//! Rows that need real servers, which `make bench` installs when they are asked for.

use millrace_e2e::{
    Rig, Search, equal, eventually, free_port,
    http::CLIENT,
    java::{Client, Hbase, Hdfs},
    setting,
};
use serde_json::{Value, json};
use std::time::Instant;

use crate::{collectors::Cost, rows, workloads};

/// Sends what is in `input` through both tiers.
fn deliver(input: &Rig, source: &str, rest: &str, events: usize) -> Cost {
    let rig = Rig::optimized();
    let hop = free_port();
    rig.pipeline(&format!("sources: [{{name: app, {source}}}], {rest}"));
    let aggregator = rig.aggregator("aggregator", hop, "--ephemeral");
    let began = Instant::now();
    let processes =
        [rig.sidecar(&[hop], &format!("--pod-logs {}", input.path("shop_cart-0_uid").display())), aggregator];
    while processes[1].metric("millrace_sink_delivered_events_total") < events as u64 {
        millrace_e2e::sleep(20);
    }
    Cost::of(&processes, began)
}

/// The same documents under our template and ids, and under the default mapping with the store's own ids.
pub fn opensearch() {
    let input = Rig::optimized();
    let rig = Rig::optimized();
    let workload =
        |random: &mut _, number| format!("2027-01-01T00:00:00Z stdout F {}", workloads::structured(random, number));
    let row = rows::Row { workload, intake: rows::Intake::Container, events: 300_000, ..rows::all()[0] };
    row.prepare(&input);
    let search = Search::start("opensearch-2", &rig);
    let cpu = || search.process.as_ref().unwrap().cpu_seconds();
    let mut documents = Vec::new();
    println!("\n| In OpenSearch 2 | Bytes a document | Documents a CPU-second |\n|---|---|---|");
    let mut results = [Vec::new(), Vec::new()];
    // The first round warms the JVM.
    for (round, is_ours) in (0..=setting("RUNS", 3)).flat_map(|round| [(round, true), (round, false)]) {
        let index = format!("{}-{round}", if is_ours { "ours" } else { "default" });
        let before = cpu();
        if is_ours {
            let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: {index}}}}}", search.url());
            deliver(
                &input,
                "stdout: {}",
                &format!("transforms: [{{json: {{}}}}, {{timestamp: {{}}}}], sinks: [{sink}]"),
                row.events,
            );
        }
        for body in documents.chunks(4000).map(<[String]>::concat).filter(|_| !is_ours) {
            CLIENT
                .post(format!("{}/{index}/_bulk?filter_path=errors", search.url()))
                .header("content-type", "application/x-ndjson")
                .body(body)
                .send()
                .unwrap();
        }
        eventually(60, || equal(search.total(&index), row.events as u64));
        let spent = cpu() - before;
        for step in ["_forcemerge?max_num_segments=1", "_refresh", "_flush"] {
            search.call(&format!("POST /{index}/{step}"), None);
        }
        let bytes = search.call(&format!("GET /{index}/_stats/store"), None)["_all"]["total"]["store"]["size_in_bytes"]
            .as_u64()
            .unwrap();
        if documents.is_empty() {
            documents = search.scan(&index, json!({"match_all": {}}), json!(true), |document| {
                format!("{{\"create\":{{}}}}\n{document}\n")
            });
        }
        if round > 0 {
            results[usize::from(!is_ours)].push(((row.events as f64 / spent) as u64, bytes / row.events as u64));
        }
    }
    for (name, mut runs) in
        ["Millrace's template and ids", "The default mapping, and the store's ids"].into_iter().zip(results)
    {
        runs.sort();
        let (rate, bytes) = runs[runs.len() / 2];
        println!("| {name} | {bytes} | {rate} |");
    }
}

/// Both tiers, against the store's own Java client once that is warm.
fn compare(
    name: &str,
    events: usize,
    client: &mut Client,
    sink: impl Fn(&mut Client, usize) -> String,
    load: impl Fn(&mut Client, usize) -> String,
) {
    let input = Rig::optimized();
    let mut costs = [Vec::new(), Vec::new()];
    rows::Row { events, ..rows::all()[0] }.prepare(&input);
    let file = input.path("logs/0.log").display().to_string();
    for run in 0..=setting("RUNS", 3) {
        let ours = deliver(
            &input,
            &format!("file: {{paths: ['{file}']}}"),
            &format!("sinks: [{{name: out, {}}}]", sink(client, run)),
            events,
        );
        let command = format!("{} {file}", load(client, run));
        let [cpu, seconds] = serde_json::from_value(client.ask(&command)).unwrap();
        if run > 0 {
            costs[0].push(ours);
            costs[1].push(Cost { cpu_seconds: [cpu, 0.0], seconds, ..Cost::default() });
        }
    }
    let [ours, theirs] = costs.map(|runs| Cost::median(runs).unwrap());
    let each = |seconds: f64| seconds * 1e9 / events as f64;
    println!(
        "| {name} | {:.0} + {:.0} | {:.0} | {:.2} | {:.2} | {:.0} | {:.0} |",
        each(ours.cpu_seconds[0]),
        each(ours.cpu_seconds[1]),
        each(theirs.cpu()),
        ours.cpu() / theirs.cpu(),
        theirs.seconds / ours.seconds,
        events as f64 / ours.seconds / 1000.0,
        ours.peak_mib[1]
    );
}

pub fn hadoop() {
    let rig = Rig::optimized();
    println!(
        "\n| Sink | Sidecar + aggregator, ns an event | The Java client | Our share of its CPU | Our speed by the clock | Thousand a second | Aggregator, peak MiB |\n|---|---|---|---|---|---|---|"
    );
    let mut hdfs = Hdfs::start(&rig);
    let url = hdfs.url();
    let sink =
        |_: &mut Client, run| format!("hdfs: {{urls: ['{url}'], user: logs, path: /user/ours-{run}, format: text}}");
    compare("HDFS", 1_000_000, &mut hdfs.client, sink, |_, run| format!("load /user/theirs-{run}"));
    drop(hdfs);
    let rig = Rig::optimized();
    let mut hbase = Hbase::start(&rig, [127, 0, 0, 1].into(), &format!("file://{}", rig.path("hbase").display()), 1);
    let create = |client: &mut Client, table: String| {
        (client.ask(&format!("create {table} cf")) == Value::Bool(true)).then_some(table).unwrap()
    };
    let zookeeper = hbase.zookeeper.clone();
    let sink = |client: &mut Client, run| {
        format!(
            "hbase: {{zookeeper: ['{zookeeper}'], table: {}, columnFamily: cf}}",
            create(client, format!("ours{run}"))
        )
    };
    compare("HBase", 200_000, &mut hbase.client, sink, |client, run| {
        format!("load {}", create(client, format!("theirs{run}")))
    });
}
