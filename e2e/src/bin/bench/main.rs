//! Runs Millrace and another collector in turn on the same seeded input, and prints Markdown.
//!
//! Arguments are the names of rows or groups (`fleet`, `headline`, `wide`, `flat`, `quiet`, `one-core`, `parse`,
//! `real-flume`, `formats`, `store`, `hadoop`); the default is the first five.
//! `RUNS` is how many runs each median is of, and `SHAPES=1` leaves out each row's second input.
//! The other collector is Fluent Bit if it is on PATH,
//! or with `AGAINST=released` the last release.

mod chart;
mod clients;
mod collector;
mod cost;
mod endpoint;
mod fleet;
mod fluent_bit;
mod flume;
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
use input::{Input, Inputs};
use millrace_e2e::{Rig, setting};
use report::Measured;
use rows::Row;
use workloads::Shape;

const DEFAULT_GROUPS: [&str; 5] = ["fleet", "headline", "wide", "flat", "quiet"];
/// These print tables of their own.
const OTHER_GROUPS: [&str; 7] = ["quiet", "one-core", "parse", "real-flume", "formats", "store", "hadoop"];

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
    if is_chosen("real-flume") {
        flume::measure();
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
    let mut results: Vec<Measured> = Vec::new();
    let shapes = &[Shape::A, Shape::B][..setting("SHAPES", 2).clamp(1, 2)];
    let shaped = |row: &Row, shape| Row { input: Input { shape, ..row.input }, ..*row };
    let mut inputs = Inputs::default();
    for (index, row) in rows.iter().enumerate() {
        // These are about size, and large.
        let shapes = if row.group == "flat" { &shapes[..1] } else { shapes };
        let each = shapes
            .iter()
            .map(|&shape| shaped(row, shape))
            .map(|row| measure_row(&row, inputs.get(row.input), baseline));
        let worse = each.min_by(|left, right| left.lead().total_cmp(&right.lead())).expect("there is a shape");
        inputs.keep_only(
            rows[index + 1..].iter().flat_map(|row| [Shape::A, Shape::B].map(|shape| shaped(row, shape).input)),
        );
        report::print_row(&worse, baseline);
        results.push(worse);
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
