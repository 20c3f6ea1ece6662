//! Runs Millrace and another collector in turn on the same seeded input, and prints Markdown.
//!
//! Arguments are the names of rows or groups (`fleet`, `headline`, `wide`, `flat`, `quiet`, `one-core`, `parse`,
//! `formats`, `store`, `hadoop`); the default is the first five.
//! `RUNS` is how many runs each median is of. The other collector is Fluent Bit if it is on PATH,
//! or with `AGAINST=released` the last release.

mod chart;
mod clients;
mod collector;
mod cost;
mod endpoint;
mod fleet;
mod fluent_bit;
mod formats;
mod hadoop;
mod input;
mod measure;
mod millrace;
mod one_core;
mod opensearch;
mod parsing;
mod quiet;
mod report;
mod rows;
mod workloads;

use collector::Collector;
use cost::Cost;
use input::Inputs;
use millrace_e2e::{Rig, setting};
use report::Measured;
use rows::Row;

const DEFAULT_GROUPS: [&str; 5] = ["fleet", "headline", "wide", "flat", "quiet"];
/// These print tables of their own.
const OTHER_GROUPS: [&str; 6] = ["quiet", "one-core", "parse", "formats", "store", "hadoop"];

fn main() {
    let mut chosen: Vec<String> = std::env::args().skip(1).collect();
    if chosen.is_empty() {
        chosen = DEFAULT_GROUPS.map(String::from).into();
    }
    let mut rows = rows::all();
    for name in &chosen {
        let is_known = OTHER_GROUPS.iter().chain(&fleet::NAMES).any(|known| known == name)
            || rows.iter().any(|row| row.is_named(name));
        assert!(is_known, "there is no row or group {name}");
    }
    rows.retain(|row| chosen.iter().any(|name| row.is_named(name)));
    let is_chosen = |group: &str| chosen.iter().any(|name| name == group);

    let baseline = Collector::baseline();
    report::print_machine(baseline);
    fleet::measure(is_chosen);
    if !rows.is_empty() {
        measure_rows(&rows, baseline);
    }
    let collectors: Vec<_> = [Collector::Millrace].into_iter().chain(baseline).collect();
    if is_chosen("quiet") {
        quiet::measure_one_pod(&collectors);
    }
    if is_chosen("one-core") {
        one_core::measure(&collectors);
    }
    if is_chosen("parse") {
        parsing::measure();
    }
    if is_chosen("formats") {
        formats::measure();
    }
    if is_chosen("store") {
        opensearch::measure();
    }
    if is_chosen("hadoop") {
        hadoop::measure();
    }
}

fn measure_rows(rows: &[Row], baseline: Option<Collector>) {
    report::print_heading(baseline);
    let mut inputs = Inputs::default();
    let mut results = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let measured = measure_row(row, inputs.get(row.input), baseline);
        inputs.keep_only(rows[index + 1..].iter().map(|row| row.input));
        report::print_row(&measured, baseline);
        results.push(measured);
    }
    match baseline {
        Some(Collector::FluentBit) => {
            results.retain(|measured| measured.row.group == "headline");
            if results.len() > 1 {
                report::print_mean(&results);
                chart::write(&results);
            }
        }
        Some(_) => report::print_mean(&results),
        None => {}
    }
}

fn measure_row(row: &Row, input: &Rig, baseline: Option<Collector>) -> Measured {
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for run in 0..setting("RUNS", 3) {
        let mut turns = vec![(Collector::Millrace, &mut ours)];
        if let Some(baseline) = baseline.filter(|baseline| baseline.can_run(row)) {
            turns.push((baseline, &mut theirs));
        }
        // So that neither is always the one that finds the caches warm.
        if run % 2 == 1 {
            turns.reverse();
        }
        for (collector, costs) in turns {
            costs.push(measure::run(collector, row, input));
        }
    }
    Measured { row: *row, ours: Cost::median(ours).expect("RUNS is at least 1"), theirs: Cost::median(theirs) }
}
