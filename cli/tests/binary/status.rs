//! What people are shown of a cluster-wide pipeline and its agent, on a plain host.

use millrace_e2e::{
    ContainerLog, MockReply, MockStore, Process, Rig, contains, equal, eventually, free_port, numbered, sleep,
};
use serde_json::{Value, json};

use crate::{CONSOLE, SETTLED, rig, until_stored};

fn cluster_wide(sink: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!("sources: [{{name: output, stdout: {{}}}}], sinks: [{sink}]"));
    rig.write("pipeline.yaml", rig.read("pipeline.yaml").replace("LogPipeline", "ClusterLogPipeline"));
    rig
}

fn both_tiers(rig: &Rig) -> (Process, Process) {
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "");
    (rig.agent(&[port], "").until_ready(), aggregator)
}

/// With one space between words.
fn status(rig: &Rig, process: &Process) -> String {
    let output = rig.call(&format!("status --admin 127.0.0.1:{}", process.admin_port.unwrap()), "");
    (output.out + &output.err).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn fleet_about(aggregator: &Process, namespace: &str, pod: &str) -> Value {
    let answer = aggregator.admin(&format!("/status?host={pod}&namespace={namespace}")).unwrap();
    serde_json::from_str::<Value>(&answer).unwrap()["aggregator"]["fleet"].take()
}

#[test]
fn both_tiers_name_the_pod_that_floods_and_not_its_namesake() {
    let store = MockStore::start();
    store.on_bulk(|_| {
        sleep(3000);
        MockReply::Serve
    });
    let rig = cluster_wide(&store.sink());
    ContainerLog::new(&rig, "shop_cart_1").write(numbered(0..1));
    ContainerLog::new(&rig, "bank_cart_2").write(numbered(0..200_000));
    let (agent, aggregator) = both_tiers(&rig);
    for (process, table) in [(&aggregator, "THROTTLED PODS 0 1 2 1 "), (&agent, " shop/cart 1 0 B 0 B ")] {
        eventually(60, || {
            let text = status(&rig, process);
            contains(&text, "! bank/cart floods")?;
            assert!(!text.contains("shop/cart floods"), "{text}");
            contains(&text, table)
        });
    }
    let pods = fleet_about(&aggregator, "shop", "cart")["agent"]["pods"].take();
    assert_eq!(pods, json!([{"namespace": "shop", "name": "cart", "files": 1}]));
}

#[test]
fn a_loss_is_put_down_to_its_pod_also_when_that_has_gone() {
    let rig = cluster_wide(CONSOLE);
    let mut logs = ["shop_cart_1", "shop_web_2"].map(|pod| ContainerLog::new(&rig, pod));
    logs.iter_mut().for_each(|log| log.write(numbered(0..10)));
    let (mut agent, aggregator) = both_tiers(&rig);
    agent.until_metric(SETTLED, 20);
    agent.kill();
    logs[0].write(numbered(10..20));
    rig.shell("rm -r pods/shop_cart_1");
    agent.start_again();

    eventually(60, || equal(fleet_about(&aggregator, "shop", "cart")["lostByPod"].take(), 1));
    let neighbour = fleet_about(&aggregator, "shop", "web");
    assert_eq!([&neighbour["agent"]["pods"][0]["name"], &neighbour["lostByPod"]], [&json!("web"), &Value::Null]);
    assert_eq!(neighbour["agent"]["faults"][0]["kind"], "loss");
    contains(status(&rig, &aggregator), "! shop/cart: ledger: it has lost lines").unwrap();
}

#[test]
fn a_cluster_wide_pipelines_dead_letters_are_replayed() {
    let store = MockStore::start();
    store.on_item(|document| (document.message() == "line 4").then_some((400, "illegal_argument_exception")));
    let rig = cluster_wide(&store.sink());
    ContainerLog::new(&rig, "shop_cart_1").write(numbered(0..10));
    let (_agent, aggregator) = both_tiers(&rig);
    aggregator.until_metric("millrace_sink_dead_lettered_events_total", 1);
    store.recover();
    let replayed = rig.call("replay -f pipeline.yaml --data-dir aggregator", "");
    assert_eq!(replayed.out, "sink search: 1 delivered, 0 still refused\n", "{}", replayed.err);
    until_stored(&store, 10);
}
