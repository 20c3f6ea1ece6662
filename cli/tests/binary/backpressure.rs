//! One sink fails until the queue is full, while another works.

use millrace_e2e::{LineCheck, MockStore, Process, Rig, contains, eventually};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use crate::{CONSOLE, DELIVERED, PENDING, sending_to};

/// Several times what the queue holds.
const LINES: usize = 50_000;

/// Padded with what does not compress, so that few lines fill the queue. The mock store is slow to parse many.
fn line(number: usize) -> String {
    let mut hasher = DefaultHasher::new();
    let mut line = format!("line {number} ");
    for _ in 0..5 {
        number.hash(&mut hasher);
        line += &format!("{:016x}", hasher.finish());
    }
    line
}

fn write_lines(rig: &Rig, numbers: Range<usize>) {
    rig.append("logs/a.log", numbers.map(|number| line(number) + "\n").collect::<String>());
}

fn check_lines(messages: Vec<String>) -> LineCheck {
    LineCheck::of(LINES, messages, |message| {
        let number = message.split(' ').nth(1)?.parse().ok()?;
        if message == line(number) { Some(number) } else { None }
    })
}

/// Shows that the console goes on while `store` fails, and then writes more than the queue holds.
fn overfill_queue(store: &MockStore, when_full: &str) -> (Process, Rig) {
    store.become_unavailable();
    let search = format!("{{name: search, whenFull: {when_full}, elasticsearch: {{hosts: ['{}']}}}}", store.url());
    let rig = sending_to(&format!("{search}, {CONSOLE}"), "aggregator: {queueSize: 1Mi}");
    let run = rig.run();
    write_lines(&rig, 0..5000);
    run.until_metric(&format!("{DELIVERED} sink=\"out\""), 5000);
    write_lines(&rig, 5000..LINES);
    (run, rig)
}

#[test]
fn a_failing_sink_holds_up_no_other_until_the_queue_is_full() {
    let store = MockStore::start();
    let (run, rig) = overfill_queue(&store, "block");
    eventually(60, || contains(run.log(), "is full"));
    let files = rig.files("run/aggregator/queue");
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 1100 << 10);

    store.recover();
    run.until_metric(DELIVERED, 2 * LINES);
    check_lines(store.messages()).each_once().unwrap();
    check_lines(run.messages()).each_once().unwrap();
}

#[test]
fn a_sink_that_may_drop_has_its_losses_counted() {
    let store = MockStore::start();
    let (run, _rig) = overfill_queue(&store, "drop");
    run.until_metric(&format!("{DELIVERED} sink=\"out\""), LINES);

    store.recover();
    run.until_metric(PENDING, 0);
    let check = check_lines(store.messages());
    assert!(check.lost > 0 && check.doubled == 0 && check.damaged == 0, "{check:?}");
    assert_eq!(run.metric("millrace_sink_lost_events_total reason=\"queue_full\""), check.lost as u64);
}
