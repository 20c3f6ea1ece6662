//! What a pod that says little pays: delay on a trickle, and then memory and CPU while idle.

use millrace_e2e::{Process, Rig, equal, eventually, sleep};
use std::time::Instant;

use crate::{collectors::Collector, endpoint::Endpoint, rows};

const LINES: usize = 200;
const IDLE_SECONDS: u64 = 20;

/// Finer than the ticks of `/proc/PID/stat`, but only of the threads that are alive.
fn nanoseconds_run(process: &Process) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    threads
        .filter_map(|thread| {
            std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        })
        .sum()
}

pub fn measure(collectors: impl Iterator<Item = Collector>) {
    println!(
        "\n| On a trickle | Median delay, ms | p99, ms | CPU a line, µs (sidecar + aggregator) | Anonymous memory when quiet, MiB | Idle, % of a core |\n|---|---|---|---|---|---|"
    );
    for collector in collectors {
        let rig = Rig::optimized();
        let endpoint = Endpoint::closed();
        let row = rows::all()[0];
        endpoint.open(0, "");
        rig.write("logs/0.log", "first\n");
        let processes = collector.start(&row, &rig, &rig, endpoint.port, 0);
        eventually(30, || equal(endpoint.count(), 1));
        let before: Vec<_> = processes.iter().map(nanoseconds_run).collect();
        let delay = |(number, line): (usize, String)| {
            sleep(fastrand::u64(..60));
            rig.append("logs/0.log", line + "\n");
            let written = Instant::now();
            while endpoint.count() < number + 2 {
                sleep(1);
            }
            written.elapsed().as_millis()
        };
        let mut delays: Vec<_> = row.generate().take(LINES).enumerate().map(delay).collect();
        delays.sort();
        let each = processes.iter().zip(before).map(|(process, before)| {
            (nanoseconds_run(process).saturating_sub(before) / 1000 / LINES as u64).to_string()
        });
        let each = each.collect::<Vec<_>>().join(" + ");
        sleep(12_000);
        let before = nanoseconds_run(&processes[0]);
        sleep(1000 * IDLE_SECONDS);
        let idle = nanoseconds_run(&processes[0]).saturating_sub(before) as f64 / 1e7 / IDLE_SECONDS as f64;
        let name = ["Millrace", "Fluent Bit"][collector as usize];
        let memory = processes[0].memory("RssAnon") as f64 / 1024.0;
        println!(
            "| {name} | {} | {} | {each} | {memory:.1} | {idle:.3} |",
            delays[LINES / 2],
            delays[LINES * 99 / 100 - 1]
        );
    }
}

/// Most of a cluster's load is many pods that each send single lines, whose syncs and requests an aggregator shares.
pub fn measure_crowd() {
    const SIDECARS: usize = 200;
    const ROUNDS: usize = 100;
    let rig = Rig::optimized();
    let endpoint = Endpoint::closed();
    let row = rows::Row { intake: rows::Intake::Sidecars(SIDECARS), ..rows::all()[0] };
    endpoint.open(0, "");
    let processes = Collector::Millrace.start(&row, &rig, &rig, endpoint.port, 0);
    eventually(120, || equal(processes[1].metric("millrace_aggregator_connections"), SIDECARS as u64));
    let before = processes[1].cpu_seconds();
    for (number, line) in row.generate().take(SIDECARS * ROUNDS).enumerate() {
        rig.append(&format!("pods/{}/a.log", number % SIDECARS), line + "\n");
        sleep(number as u64 % 2);
    }
    eventually(60, || equal(endpoint.count(), SIDECARS * ROUNDS));
    let each = (processes[1].cpu_seconds() - before) * 1e6 / (SIDECARS * ROUNDS) as f64;
    println!("\nWith {SIDECARS} sidecars on a trickle, the aggregator spends {each:.0} µs a line.");
}
