//! `maxDelay`: small batches wait for each other, and nothing is lost meanwhile.

use millrace_e2e::{ContainerLog, MockReply, MockStore, Process, equal, eventually, free_port, numbered, sleep};
use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Instant,
};

use crate::{CONSOLE, SETTLED, printing, rig, sending_to, until_printed, until_stored};

const READ: &str = "millrace_sidecar_read_events_total";

#[test]
fn the_lines_of_many_pods_share_one_request_for_each_tick() {
    let store = MockStore::start();
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    store.on_bulk(move |_| {
        counted.fetch_add(1, SeqCst);
        MockReply::Serve
    });
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: output, stdout: {{}}}}], sinks: [{}]", store.sink()));
    let mut logs: Vec<_> = (0..10).map(|pod| ContainerLog::new(&rig, &format!("shop_cart-{pod}_{pod}"))).collect();
    let ports = [free_port(), free_port()];
    let aggregators = [0, 1].map(|at| rig.aggregator(&format!("aggregator-{at}"), ports[at], "--ephemeral"));
    let agent = rig.agent(&ports, "");
    agent.until_metric("millrace_sidecar_connected_aggregators", 2);

    let began = Instant::now();
    for number in 0..400 {
        logs[number % 10].write_to(["stdout", "stderr", "stdout"][number % 3], numbered(number..number + 1));
        sleep(10);
    }
    until_stored(&store, 400);
    assert!(requests.load(SeqCst) as u64 <= began.elapsed().as_secs() + 2, "{requests:?} in {:?}", began.elapsed());
    let mut shares = aggregators.map(|aggregator| aggregator.metric("millrace_sink_received_events_total"));
    shares.sort();
    assert_eq!(shares, [0, 400]);
}

/// Writes lines from `first` on until one is read and held back, which any is that does not come just before a tick.
fn write_until_one_is_held(rig: &millrace_e2e::Rig, sidecar: &Process, aggregator: &Process, first: usize) -> usize {
    for count in first + 1..first + 4 {
        rig.append("logs/a.log", numbered(count - 1..count));
        sidecar.until_metric(READ, count);
        if aggregator.lines().len() < count {
            return count;
        }
    }
    panic!("no line is held");
}

#[test]
fn a_held_line_survives_a_kill_and_goes_at_once_at_a_stop_or_an_edit() {
    let rig = sending_to(CONSOLE, "maxDelay: 1m");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    sidecar.until_metric("millrace_sidecar_connected_aggregators", 1);
    let count = write_until_one_is_held(&rig, &sidecar, &aggregator, 0);
    sidecar.start_again();
    sidecar.until_metric(SETTLED, count);

    let count = write_until_one_is_held(&rig, &sidecar, &aggregator, count);
    assert!(sidecar.terminate().success());
    assert_eq!(aggregator.lines().len(), count);

    sidecar.start_again();
    sidecar.until_metric("millrace_sidecar_connected_aggregators", 1);
    let count = write_until_one_is_held(&rig, &sidecar, &aggregator, count);
    rig.write("pipeline.yaml", rig.read("pipeline.yaml").replace("1m", "0s"));
    eventually(20, || equal(aggregator.lines().len(), count));
    until_printed(&aggregator, count);
}

#[test]
fn a_steady_file_that_is_truncated_with_no_copy_loses_nothing_silently() {
    let rig = printing("paths: [a.log]");
    let mut log = rig.open("a.log");
    let run = rig.run();
    let mut written = 0;
    let mut write_for = |milliseconds: u64| {
        for _ in 0..milliseconds / 20 {
            sleep(20);
            log.write_all(numbered(written..written + 1).as_bytes()).unwrap();
            written += 1;
        }
        written
    };
    let is_watched = || rig.shell(&format!("cat /proc/{}/fdinfo/* 2>/dev/null || true", run.id())).contains(" mask:a ");
    eventually(30, || equal(is_watched(), true));
    eventually(60, || equal(write_for(500) > 0 && is_watched(), false));
    write_for(100);
    rig.shell(": >a.log");
    let count = write_for(200);
    eventually(30, || equal(run.messages().contains(&format!("line {}", count - 1)), true));
    eventually(30, || equal(run.lines().len() == count || run.log().contains("lost"), true));
}
