//! What pods that say little pay: delay on a trickle, and then memory and CPU while idle.

use millrace_e2e::{Process, Rig, equal, eventually, sleep};
use std::{fs, path::Path, time::Instant};

use crate::{
    collector::Collector,
    endpoint::Endpoint,
    input::{Input, Source},
    report,
    rows::{PLAIN, Row, Setup},
};

const LINES: usize = 200;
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
        let mut delays = Vec::new();
        for (earlier, line) in (1..).zip(Input::plain(LINES).generate()) {
            sleep(fastrand::u64(..60));
            self.rig.append("logs/0.log", line + "\n");
            let written = Instant::now();
            while self.endpoint.count() <= earlier {
                sleep(1);
            }
            delays.push(written.elapsed().as_millis());
        }
        delays.sort();
        let mut microseconds = Vec::new();
        for (process, before) in self.processes.iter().zip(before) {
            let spent = nanoseconds_run(process).saturating_sub(before);
            microseconds.push((spent / 1000 / LINES as u64).to_string());
        }
        [delays[LINES / 2].to_string(), delays[LINES * 99 / 100 - 1].to_string(), microseconds.join(" + ")]
    }
}

/// Finer than the ticks of `/proc/PID/stat`, but only of the threads that are alive.
fn nanoseconds_run(process: &Process) -> u64 {
    let of_thread =
        |folder: &Path| fs::read_to_string(folder.join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok();
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    threads.filter_map(|thread| of_thread(&thread.path())).sum()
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

/// Most of a cluster's load is many pods that each send single lines, whose syncs and requests an aggregator shares.
pub fn measure_many_pods(collectors: &[Collector]) {
    const SIDECARS: usize = 200;
    let input = Input { source: Source::Sidecars(SIDECARS), ..Input::plain(100 * SIDECARS) };
    report::print_columns(&[&format!("{SIDECARS} sidecars on a trickle"), "The aggregator's CPU a line, µs"]);
    for &collector in collectors.iter().filter(|&&collector| collector != Collector::FluentBit) {
        let running = Running::start(collector, &Row { input, ..PLAIN });
        let aggregator = &running.processes[1];
        aggregator.until_metric("millrace_aggregator_connections", SIDECARS);
        let before = aggregator.cpu_seconds();
        for (number, line) in input.generate().enumerate() {
            running.rig.append(&format!("pods/{}/a.log", number % SIDECARS), line + "\n");
            sleep(number as u64 % 2);
        }
        eventually(60, || equal(running.endpoint.count(), input.events));
        let microseconds = (aggregator.cpu_seconds() - before) * 1e6 / input.events as f64;
        report::print_cells(&[collector.name().into(), format!("{microseconds:.0}")]);
    }
}
