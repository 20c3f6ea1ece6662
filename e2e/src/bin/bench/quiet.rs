//! What a file that is written little costs: delay and CPU at 30 lines a second, and then memory and CPU while idle.

use millrace_e2e::{Process, Rig, equal, eventually, sleep};
use std::{io::Write, time::Instant};

use crate::{
    collector::Collector,
    endpoint::Endpoint,
    input::Input,
    report,
    rows::{PLAIN, Row, Setup},
};

const LINES: usize = 600;
/// For buffers to be given back, and the last timers to run out.
const SETTLING_SECONDS: u64 = 12;
const IDLE_SECONDS: u64 = 20;

/// A collector that reads its own folder, and sends to its own endpoint.
struct Running {
    processes: Vec<Process>,
    endpoint: Endpoint,
    rig: Rig,
}

impl Running {
    fn start(collector: Collector, row: &Row) -> Self {
        let rig = collector.rig();
        let endpoint = Endpoint::closed();
        endpoint.open(0, "");
        rig.write("logs/0.log", "first\n");
        let setup = Setup { row, rig: &rig, input: &rig, store_port: endpoint.port, listener_port: 0 };
        Self { processes: collector.start(&setup), endpoint, rig }
    }

    /// Writes single lines. Returns the cells for their median and p99 delay, and for their CPU time.
    fn trickle(&self) -> [String; 3] {
        eventually(30, || equal(self.endpoint.count(), 1));
        let before: Vec<_> = self.processes.iter().map(nanoseconds_run).collect();
        let mut written = Vec::new();
        let mut delays = Vec::new();
        let mut wait = |written: &[Instant], milliseconds| {
            for _ in 0..milliseconds {
                sleep(1);
                let arrived = &written[delays.len()..(self.endpoint.count() - 1).min(written.len())];
                delays.extend(arrived.iter().map(|at| at.elapsed().as_millis()));
            }
        };
        let mut log = self.rig.open("logs/0.log");
        for line in Input::plain(LINES).generate() {
            log.write_all((line + "\n").as_bytes()).unwrap();
            written.push(Instant::now());
            wait(&written, fastrand::u64(..60));
        }
        wait(&written, 1500);
        assert_eq!(delays.len(), LINES);
        delays.sort();
        let mut microseconds = Vec::new();
        for (process, before) in self.processes.iter().zip(before) {
            let spent = nanoseconds_run(process).saturating_sub(before);
            microseconds.push((spent / 1000 / LINES as u64).to_string());
        }
        [delays[LINES / 2].to_string(), delays[LINES * 99 / 100 - 1].to_string(), microseconds.join(" + ")]
    }
}

fn nanoseconds_run(process: &Process) -> u64 {
    (process.cpu_seconds() * 1e9) as u64
}

pub fn measure_one_pod(collectors: &[Collector]) {
    let running: Vec<_> = collectors.iter().map(|&collector| Running::start(collector, &PLAIN)).collect();
    let trickles: Vec<_> = running.iter().map(Running::trickle).collect();
    // Idle processes do not disturb each other, so they share the wait.
    sleep(1000 * SETTLING_SECONDS);
    let before: Vec<_> = running.iter().map(|running| nanoseconds_run(&running.processes[0])).collect();
    sleep(1000 * IDLE_SECONDS);

    report::print_columns(&[
        "On a trickle",
        "Median delay, ms",
        "p99, ms",
        "CPU a line, µs (sidecar + aggregator)",
        "Anonymous memory when quiet, MiB",
        "Idle, % of a core",
    ]);
    for (index, trickle) in trickles.into_iter().enumerate() {
        let process = &running[index].processes[0];
        let idle_percent = nanoseconds_run(process).saturating_sub(before[index]) as f64 / 1e7 / IDLE_SECONDS as f64;
        let mut cells = vec![collectors[index].name().to_owned()];
        cells.extend(trickle);
        cells.push(format!("{:.1}", process.memory("RssAnon") as f64 / 1024.0));
        cells.push(format!("{idle_percent:.3}"));
        report::print_cells(&cells);
    }
}
