//! The same documents in a real OpenSearch: under our template and ids, and under the default mapping and its own ids.

use millrace_e2e::{Rig, Search, equal, eventually, http::CLIENT, setting};
use serde_json::json;

use crate::{
    input::{Input, Source},
    millrace, report,
    workloads::Workload,
};

const INPUT: Input = Input { source: Source::Container, workload: Workload::JsonInContainer, ..Input::plain(300_000) };

/// Ordered by the rate.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StoreCost {
    documents_per_cpu_second: u64,
    bytes_per_document: u64,
}

pub fn measure() {
    let input = INPUT.write();
    let rig = Rig::optimized();
    let search = Search::start("opensearch-2", &rig);
    let load_through_millrace = |index: &str| {
        let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: {index}}}}}", search.url());
        let spec = format!("transforms: [{{json: {{}}}}, {{timestamp: {{}}}}], sinks: [{sink}]");
        millrace::deliver(&input, INPUT.events, "stdout: {}", &spec);
    };

    // The first round warms the JVM, and gives the documents.
    cost_of(&search, "ours-0", load_through_millrace);
    let documents = search
        .scan("ours-0", json!({"match_all": {}}), json!(true), |source| format!("{{\"create\":{{}}}}\n{source}\n"));
    let load_directly = |index: &str| {
        for chunk in documents.chunks(4000) {
            let request = CLIENT.post(format!("{}/{index}/_bulk?filter_path=errors", search.url()));
            request.header("content-type", "application/x-ndjson").body(chunk.concat()).send().unwrap();
        }
    };
    cost_of(&search, "default-0", load_directly);

    let mut ours = Vec::new();
    let mut default = Vec::new();
    for round in 1..=setting("RUNS", 3) {
        ours.push(cost_of(&search, &format!("ours-{round}"), load_through_millrace));
        default.push(cost_of(&search, &format!("default-{round}"), load_directly));
    }
    report::print_columns(&["In OpenSearch 2", "Bytes a document", "Documents a CPU-second"]);
    for (name, mut runs) in
        [("Millrace's template and ids", ours), ("The default mapping, and the store's ids", default)]
    {
        runs.sort();
        let median = &runs[runs.len() / 2];
        println!("| {name} | {} | {} |", median.bytes_per_document, median.documents_per_cpu_second);
    }
}

fn cost_of(search: &Search, index: &str, load: impl Fn(&str)) -> StoreCost {
    let store = search.process.as_ref().unwrap();
    let before = store.cpu_seconds();
    load(index);
    eventually(60, || equal(search.total(index), INPUT.events as u64));
    let cpu_seconds = store.cpu_seconds() - before;
    for step in ["_forcemerge?max_num_segments=1", "_refresh", "_flush"] {
        search.call(&format!("POST /{index}/{step}"), None);
    }
    let stats = search.call(&format!("GET /{index}/_stats/store"), None);
    let bytes = stats["_all"]["total"]["store"]["size_in_bytes"].as_u64().unwrap();
    StoreCost {
        documents_per_cpu_second: (INPUT.events as f64 / cpu_seconds) as u64,
        bytes_per_document: bytes / INPUT.events as u64,
    }
}
