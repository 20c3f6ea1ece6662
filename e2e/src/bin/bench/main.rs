//! Runs Millrace, and Fluent Bit if it is on PATH, in turn on the same seeded input, and prints Markdown.
//!
//! Arguments are the names of rows or groups (`headline`, `wide`, `flat`, `quiet`, `store`, `hadoop`); the default
//! is the first four. `RUNS` is how many runs each median is of.

mod clients;
mod collectors;
mod endpoint;
mod quiet;
mod report;
mod rows;
mod servers;
mod workloads;

use collectors::{Collector, Cost};
use millrace_e2e::{Rig, setting};

fn main() {
    let mut chosen: Vec<String> = std::env::args().skip(1).collect();
    if chosen.is_empty() {
        chosen = ["headline", "wide", "flat", "quiet"].map(String::from).into();
    }
    let is_chosen = |name: &str| chosen.iter().any(|it| it == name);
    let peer = Collector::peer();
    println!("{}\n", report::machine(peer.as_ref().map(|(_, version)| version.as_str())));
    let peer = peer.map(|(peer, _)| peer);
    let mut results = Vec::new();
    for row in rows::all().into_iter().filter(|row| is_chosen(row.name) || is_chosen(row.group)) {
        let input = Rig::optimized();
        row.prepare(&input);
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..setting("RUNS", 3) {
            costs[0].push(Collector::Millrace.measure(&row, &input));
            costs[1].extend(peer.filter(|_| row.has_peer()).map(|peer| peer.measure(&row, &input)));
        }
        let [ours, theirs] = costs.map(Cost::median);
        results.push(report::Measured { row, ours: ours.expect("RUNS is at least 1"), theirs });
        report::print_last(&results);
    }
    report::conclude(&results);
    if is_chosen("quiet") {
        quiet::measure([Collector::Millrace].into_iter().chain(peer));
        quiet::measure_crowd();
    }
    if is_chosen("store") {
        servers::opensearch();
    }
    if is_chosen("hadoop") {
        servers::hadoop();
    }
}
