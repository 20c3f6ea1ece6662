//! The table of rows. A ratio above 1 is in today's build's favour.

use crate::{collector::Collector, cost::Cost, rows::Row};

pub struct Measured {
    pub row: Row,
    pub ours: Cost,
    pub theirs: Option<Cost>,
}

impl Measured {
    pub fn thousands_per(&self, seconds: f64) -> f64 {
        self.row.input.events as f64 / seconds / 1000.0
    }

    /// The baseline's CPU time over ours, or without one, the inverse of ours.
    pub fn lead(&self) -> f64 {
        self.theirs.map_or(1.0, |theirs| theirs.cpu()) / self.ours.cpu()
    }

    fn nanoseconds_by_tier(&self, cost: Cost) -> String {
        let [sidecar, aggregator] = cost.cpu_seconds.map(|seconds| seconds * 1e9 / self.row.input.events as f64);
        format!("{sidecar:.0} + {aggregator:.0}")
    }
}

fn memory_by_tier(cost: Cost) -> String {
    format!("{:.0} ({:.1}) + {:.0}", cost.peak_mib[0], cost.anonymous_mib, cost.peak_mib[1])
}

pub fn print_machine(baseline: Option<Collector>) {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let against = match baseline {
        Some(baseline) => format!("against {}", baseline.version()),
        None => "fluent-bit is not on PATH, so there is nothing to compare with".into(),
    };
    println!("{cores} cores of {}; {against}.", model.unwrap_or("an unknown CPU"));
}

/// Begins a Markdown table.
pub fn print_columns(columns: &[&str]) {
    println!("\n| {} |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn print_cells(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub fn print_heading(baseline: Option<Collector>) {
    let theirs = baseline.unwrap_or(Collector::FluentBit).name();
    let mut columns = vec![
        "Row",
        "Input",
        "Thousand events a CPU-second",
        theirs,
        "Ratio",
        "Ratio by the clock",
        "Thousand a second",
        "Bytes an event on the hop",
        "ns an event, sidecar + aggregator",
    ];
    if baseline == Some(Collector::LastRelease) {
        columns.push(theirs);
    }
    columns.extend(["Peak MiB, sidecar (anonymous) + aggregator", theirs]);
    print_columns(&columns);
}

pub fn print_row(measured: &Measured, baseline: Option<Collector>) {
    let Measured { row, ours, theirs } = measured;
    let their_cell = |cell: &dyn Fn(Cost) -> String| theirs.map(cell).unwrap_or_default();
    let mut cells = vec![
        row.title.into(),
        format!("{:?}", row.input.shape),
        format!("{:.0}", measured.thousands_per(ours.cpu())),
        their_cell(&|theirs| format!("{:.0}", measured.thousands_per(theirs.cpu()))),
        their_cell(&|theirs| format!("{:.2}", theirs.cpu() / ours.cpu())),
        their_cell(&|theirs| format!("{:.2}", theirs.seconds / ours.seconds)),
        format!("{:.0}", measured.thousands_per(ours.seconds)),
        (ours.hop_bytes / row.input.events as u64).to_string(),
        measured.nanoseconds_by_tier(*ours),
    ];
    if baseline == Some(Collector::LastRelease) {
        cells.push(their_cell(&|theirs| measured.nanoseconds_by_tier(theirs)));
        cells.extend([memory_by_tier(*ours), their_cell(&memory_by_tier)]);
    } else {
        cells.extend([memory_by_tier(*ours), their_cell(&|theirs| format!("{:.0}", theirs.peak_mib[0]))]);
    }
    print_cells(&cells);
}

pub fn print_mean(rows: &[Measured]) {
    let ratios: Vec<_> = rows.iter().filter_map(|row| Some(row.theirs?.cpu() / row.ours.cpu())).collect();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("\nThe geometric mean of the first {} ratios is {mean:.2}.", ratios.len());
}
