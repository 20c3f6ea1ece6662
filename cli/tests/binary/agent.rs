//! The node agent on a plain host.

use millrace_e2e::{
    ContainerLog, LineCheck, MockReply, MockStore, POD_LOGS, Process, Rig, contains, equal, eventually, free_port,
    numbered, sleep,
};
use rustix::process::Signal;
use serde_json::json;
use std::sync::Mutex;

use crate::{CONSOLE, SETTLED, rig, until_printed, until_stored};

const FILES: &str = "millrace_source_files";
const LOST_BYTES: &str = "millrace_source_lost_bytes_total";

fn reading_output(sink: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: output, stdout: {{}}}}], sinks: [{sink}]"));
    rig
}

fn both_tiers(rig: &Rig) -> (Process, Process) {
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    (rig.agent(&[port], "").until_ready(), aggregator)
}

#[test]
fn a_single_run_reads_every_pod_from_its_oldest_rotation_and_the_next_reads_only_what_is_new() {
    let rig = reading_output(CONSOLE);
    let mut cart = ContainerLog::new(&rig, "shop_cart-0_17");
    for number in 0..3 {
        cart.write(numbered(number..number + 1));
        cart.rotate(4);
    }
    ContainerLog::new(&rig, "bank_vault_18").write_to("stderr", numbered(3..4));
    rig.write("pods/not a pod/app/0.log", "never read\n");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.agent(&[port], "--once").until_success();
    cart.write(numbered(4..5));
    rig.agent(&[port], "--once").until_success();
    until_printed(&aggregator, 5);

    let vault = aggregator.documents().into_iter().find(|document| document["message"] == "line 3").unwrap();
    let pod = &vault["kubernetes"];
    assert_eq!(
        json!([pod["namespace_name"], pod["pod_name"], pod["container_name"], pod["pod_id"]]),
        json!(["bank", "vault", "app", "18"])
    );
    assert_eq!(vault["millrace"]["stream"], "stderr");
}

#[test]
fn a_pipeline_with_a_namespace_gets_only_its_own_and_no_pod_that_has_a_sidecar() {
    let rig = reading_output(CONSOLE);
    rig.write("pipeline.yaml", rig.read("pipeline.yaml").replace("name: test", "name: test, namespace: shop"));
    ContainerLog::new(&rig, "shop_cart_1").write(numbered(0..1));
    ContainerLog::new(&rig, "shopping_cart_2").write("another namespace's\n");
    ContainerLog::new(&rig, "shop_injected_3").write("its sidecar's\n");
    rig.write("pods/shop_injected_3/millrace/0.log", "");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.agent(&[port], "--once").until_success();
    assert_eq!(aggregator.messages(), ["line 0"]);
}

#[test]
fn a_missing_folder_and_a_pipeline_with_nothing_to_read_are_named() {
    let rig = reading_output(CONSOLE);
    let command = format!("agent -f pipeline.yaml --to 127.0.0.1:{} --pod-logs nowhere", free_port());
    contains(rig.call(&command, "").err, "nowhere: No such file").unwrap();
    rig.pipeline(&format!("sources: [{{name: output, stdout: {{collector: sidecar}}}}], sinks: [{CONSOLE}]"));
    contains(rig.call(&command, "").err, "this pipeline has none").unwrap();
}

#[test]
fn a_deleted_pods_lines_outlast_an_outage_and_the_loss_of_their_aggregator() {
    let store = MockStore::closed();
    let rig = reading_output(&store.sink());
    let (agent, mut aggregator) = both_tiers(&rig);
    // It is ready before it has opened all that it keeps open.
    aggregator.until_metric("millrace_aggregator_connections", 1);
    let idle_descriptors = agent.descriptors();
    let open_logs = || agent.open_files(&rig.path(POD_LOGS));
    let mut logs: Vec<_> = (0..20).map(|pod| ContainerLog::new(&rig, &format!("shop_job-{pod}_{pod}"))).collect();
    agent.until_metric(FILES, 20);
    for (number, log) in logs.iter_mut().enumerate() {
        log.write(numbered(number..number + 1));
    }
    drop(logs);
    rig.shell("rm -r pods/*");
    agent.until_metric("millrace_sidecar_pending_events", 20);
    assert!(open_logs() >= 20, "{}", open_logs());
    aggregator.kill();
    rig.shell("rm -r aggregator");
    aggregator.start_again();
    store.open();
    until_stored(&store, 20);

    agent.until_metric("millrace_agent_pods", 0);
    eventually(30, || equal(open_logs(), 0));
    eventually(30, || equal(agent.descriptors() < idle_descriptors + 10, true));
    assert_eq!(agent.status()["sidecars"][0]["lostBytes"], 0);
}

#[test]
fn a_paused_agent_catches_up_through_the_archives_and_counts_what_the_kubelet_has_deleted() {
    let rig = reading_output(CONSOLE);
    let mut log = ContainerLog::new(&rig, "shop_cart_1");
    let (mut agent, aggregator) = both_tiers(&rig);
    log.write(numbered(0..100));
    until_printed(&aggregator, 100);
    let mut rotate_unseen = |agent: &mut Process, hundreds: std::ops::Range<usize>| {
        agent.signal(Signal::STOP);
        for hundred in hundreds {
            log.write(numbered(100 * hundred..100 * (hundred + 1)));
            log.rotate(4);
        }
        agent.signal(Signal::CONT);
    };
    rotate_unseen(&mut agent, 1..5);
    until_printed(&aggregator, 500);
    assert_eq!(agent.status()["sidecars"][0]["lostBytes"], 0);

    rotate_unseen(&mut agent, 5..11);
    agent.until_metric(SETTLED, 1000);
    assert_eq!(agent.metric(&format!("{LOST_BYTES} reason=\"missed\"")), 1);
    let check = LineCheck::of_numbered(1100, aggregator.messages());
    assert_eq!([check.lost, check.doubled], [100, 0]);
}

#[test]
fn a_pod_that_is_deleted_while_the_agent_is_down_is_a_counted_loss() {
    let rig = reading_output(CONSOLE);
    let mut log = ContainerLog::new(&rig, "shop_cart_1");
    log.write(numbered(0..10));
    let (mut agent, _aggregator) = both_tiers(&rig);
    agent.until_metric(SETTLED, 10);
    agent.kill();
    log.write(numbered(10..20));
    rig.shell("rm -r pods/*");
    agent.start_again();
    agent.until_metric(LOST_BYTES, 1);
    contains(agent.log(), "shop_cart_1/app/0.log may be lost").unwrap();
}

#[test]
fn a_pod_that_goes_while_its_answer_is_in_doubt_doubles_none_of_its_neighbours_lines() {
    let rig = reading_output(CONSOLE);
    let mut logs = ["shop_cart_1", "shop_job_2"].map(|folder| ContainerLog::new(&rig, folder));
    let (mut agent, mut aggregator) = both_tiers(&rig);
    agent.until_metric("millrace_sidecar_connected_aggregators", 1);
    aggregator.signal(Signal::STOP);
    agent.signal(Signal::STOP);
    logs[0].write(numbered(0..1));
    logs[1].write(numbered(1..2));
    sleep(100);
    agent.signal(Signal::CONT);
    agent.until_metric("millrace_sidecar_pending_events", 2);
    agent.kill();
    aggregator.signal(Signal::CONT);
    until_printed(&aggregator, 2);

    rig.shell("rm -r pods/shop_job_2");
    agent.start_again();
    logs[0].write(numbered(2..3));
    agent.until_metric(SETTLED, 2);
    until_printed(&aggregator, 3);
}

#[test]
fn a_flood_waits_in_its_own_files_and_a_quiet_pods_line_passes_it() {
    const FLOOD: usize = 150_000;
    let store = MockStore::start();
    let one_at_a_time = Mutex::new(());
    store.on_bulk(move |body| {
        let _turn = one_at_a_time.lock();
        sleep(body.len() as u64 / 2000);
        MockReply::Serve
    });
    let rig = reading_output(&store.sink());
    let mut quiet = ContainerLog::new(&rig, "shop_quiet_1");
    ContainerLog::new(&rig, "shop_noisy_2").write(numbered(0..FLOOD));
    let (agent, _aggregator) = both_tiers(&rig);
    agent.until_metric("millrace_sidecar_throttled_pods", 1);
    let pods = agent.status()["sidecars"][0]["pods"].take();
    assert_eq!(json!([pods[0]["name"], pods[0]["isThrottled"], pods[1]["isThrottled"]]), json!(["noisy", true, null]));

    quiet.write(numbered(FLOOD..FLOOD + 1));
    let is_quiet_line = |message: &String| *message == format!("line {FLOOD}");
    let place = eventually(120, || store.messages().iter().position(is_quiet_line).ok_or("not yet".into()));
    assert!(place < FLOOD / 2, "it came after {place} of the flood");
    store.recover();
    until_stored(&store, FLOOD + 1);
}

#[test]
fn a_line_goes_on_across_a_rotation_beside_an_empty_archive() {
    let rig = reading_output(CONSOLE);
    let mut cart = ContainerLog::new(&rig, "shop_cart_1");
    cart.write("line 0\n");
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.agent(&[port], "--once").until_success();

    rig.shell("gzip </dev/null >pods/shop_cart_1/app/0.log.20270101-000000.gz");
    cart.write("line");
    cart.rotate(4);
    cart.write(" 1\n");
    rig.agent(&[port], "--once").until_success();
    assert_eq!(aggregator.messages(), ["line 0", "line 1"]);
}
