//! What an archive's formats take, in bytes and in CPU.

use millrace_e2e::{Rig, equal, eventually, free_port};

use crate::{input::Input, report, rows::PLAIN, workloads::Workload};

const FORMATS: [&str; 3] = ["format: parquet", "compression: gzip", "compression: zstd"];

pub fn measure() {
    report::print_columns(&["Lines, parsed", "Bytes a line", "Parquet: bytes, ns", "JSON with gzip", "JSON with zstd"]);
    for (title, workload) in [("Logback", Workload::Plain), ("JSON", Workload::Json), ("HAProxy", Workload::Haproxy)] {
        let input = Input { workload, ..PLAIN.input };
        let folder = input.write();
        let mut cells = vec![title.into(), format!("{:.0}", bytes_in(&folder, "logs") / input.events as f64)];
        cells.extend(FORMATS.map(|format| archive(&folder, input.events, format)));
        report::print_cells(&cells);
    }
}

fn bytes_in(rig: &Rig, folder: &str) -> f64 {
    rig.files(folder).iter().map(|file| file.metadata().unwrap().len() as f64).sum()
}

/// The bytes and the aggregator's nanoseconds for each event.
fn archive(input: &Rig, events: usize, format: &str) -> String {
    let rig = Rig::optimized();
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [{:?}]}}}}], transforms: [{{parse: {{}}}}],
         sinks: [{{name: out, file: {{path: out, {format}, roll: {{idle: 1s}}}}}}]",
        input.path("logs/*.log")
    ));
    let hop = free_port();
    let aggregator = rig.aggregator("aggregator", hop, "--ephemeral");
    let _sidecar = rig.sidecar(&[hop], "");
    aggregator.until_metric("millrace_sink_delivered_events_total", events);
    // The writer's sign of life stays.
    eventually(60, || equal(rig.files("out/.millrace").len(), 1));
    format!("{:.1}, {:.0}", bytes_in(&rig, "out") / events as f64, aggregator.cpu_seconds() * 1e9 / events as f64)
}
