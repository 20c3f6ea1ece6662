//! A node of pods that write JSON to their output, each line at a random moment. This is most of a cluster's load.

mod collectors;
mod pods;
mod store;

use millrace_e2e::{equal, eventually, setting, sleep};
use std::time::Duration;

use crate::{fluent_bit, report};
use collectors::{Collectors, Form};
use pods::Pods;
use store::Store;

pub const NAMES: [&str; 7] =
    ["fleet", "fleet-1", "fleet-10", "fleet-100", "fleet-large", "fleet-prompt", "fleet-flood"];
const WARM_UP: Duration = Duration::from_secs(4);

/// What one form costs under one load.
struct Measured {
    /// Of all processes, and of the aggregators alone.
    millicores: [f64; 2],
    /// What each collector has of its own.
    anonymous_mib: f64,
    p99_milliseconds: u128,
}

fn period() -> Duration {
    Duration::from_secs(setting("FLEET_SECONDS", 30) as u64)
}

/// `rates` has each pod's lines a second.
fn run(form: Form, rates: &[f64], more_spec: &str) -> Measured {
    let store = Store::start(None);
    let mut pods = Pods::new(rates.len());
    let collectors = Collectors::start(form, &pods, store.port, more_spec);
    pods.write(rates, WARM_UP);
    store.take_delays();
    let before = collectors.cpu_seconds();
    pods.write(rates, period());
    let after = collectors.cpu_seconds();
    let anonymous_mib = collectors.anonymous_mib();
    eventually(30, || equal(store.count(), pods.written));
    sleep(100);
    assert_eq!(store.count(), pods.written);
    let millicores = [0, 1].map(|at| 1000.0 * (after[at] - before[at]) / period().as_secs_f64());
    Measured { millicores, anonymous_mib, p99_milliseconds: percentile(store.take_delays(), 99) }
}

fn percentile(mut delays: Vec<Duration>, percent: usize) -> u128 {
    delays.sort();
    delays[(delays.len() - 1) * percent / 100].as_millis()
}

pub fn measure(is_chosen: impl Fn(&str) -> bool) {
    let is_chosen = |name: &str| is_chosen("fleet") || is_chosen(name);
    let mut loads: Vec<_> =
        [1, 10, 100].into_iter().filter(|rate| is_chosen(&format!("fleet-{rate}"))).map(|rate| (100, rate)).collect();
    loads.extend(is_chosen("fleet-large").then_some((1000, 10)));
    if !loads.is_empty() {
        measure_cost(&loads);
    }
    if is_chosen("fleet-prompt") {
        report::print_columns(&["100 pods at 10 lines a second, `maxDelay: 0s`", "Millicores", "p99, ms"]);
        for form in [Form::Agent, Form::Sidecars] {
            let Measured { millicores, p99_milliseconds, .. } = run(form, &[10.0; 100], "maxDelay: 0s");
            report::print_cells(&[form.name().into(), format!("{:.0}", millicores[0]), p99_milliseconds.to_string()]);
        }
    }
    if is_chosen("fleet-flood") {
        measure_flood();
    }
}

fn measure_cost(loads: &[(usize, usize)]) {
    report::print_columns(&[
        "Pods × lines a second",
        "Collector",
        "Millicores",
        "Of those, aggregators",
        "µs a line",
        "Fluent Bit's CPU over ours",
        "Anonymous MiB, each collector",
        "p99 delay, ms",
    ]);
    for &(pods, rate) in loads {
        let mut peer = None;
        for form in [Form::FluentBit, Form::Agent, Form::Sidecars] {
            if form == Form::FluentBit && fluent_bit::version().is_none() || form == Form::Sidecars && pods > 100 {
                continue;
            }
            let Measured { millicores: [all, aggregators], anonymous_mib, p99_milliseconds } =
                run(form, &vec![rate as f64; pods], "");
            report::print_cells(&[
                format!("{pods} × {rate}"),
                form.name().into(),
                format!("{all:.1}"),
                format!("{aggregators:.1}"),
                format!("{:.1}", 1000.0 * all / (pods * rate) as f64),
                peer.map(|peer: f64| format!("{:.2}", peer / all)).unwrap_or_default(),
                format!("{anonymous_mib:.1}"),
                p99_milliseconds.to_string(),
            ]);
            peer = peer.or((form == Form::FluentBit).then_some(all));
        }
    }
}

/// One pod writes at twice the store's rate. The delays are those of nine quiet ones.
fn measure_flood() {
    report::print_columns(&[
        "The store's documents a second",
        "Collector",
        "Stored a second",
        "Quiet pods' median, ms",
        "Worst",
    ]);
    for store_rate in [2000.0, 20_000.0] {
        for form in [Form::Agent, Form::Sidecars] {
            let store = Store::start(Some(store_rate));
            let mut pods = Pods::new(10);
            let _collectors = Collectors::start(form, &pods, store.port, "");
            let mut rates = [10.0; 10];
            rates[0] = 2.0 * store_rate;
            pods.write(&rates, period());
            let stored = store.count() as f64 / period().as_secs_f64();
            eventually(120, || equal(store.timed_count(), pods.timed));
            let delays = store.take_delays();
            report::print_cells(&[
                store_rate.to_string(),
                form.name().into(),
                format!("{stored:.0}"),
                percentile(delays.clone(), 50).to_string(),
                percentile(delays, 100).to_string(),
            ]);
        }
    }
}
