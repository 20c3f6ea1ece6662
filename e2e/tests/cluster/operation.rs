//! Edits, scaling and changes to the chart, under load.

use millrace_e2e::{
    ProxyMode,
    cluster::{self, KEEP_RUNNING, Namespace, OPERATORS, pod},
    contains, equal, eventually, sleep,
};
use serde_json::json;
use std::time::Instant;

use crate::{
    scripts::{EXTRA, steady_load, stop_steady_load},
    tenant::{AGGREGATORS, FILES, OUTPUT, Tenant},
};

/// Otherwise a load this small would go to one aggregator.
const NO_DELAY: &str = "maxDelay: 0s";
const TRANSFORMS: &str = "transforms: [{set: {fields: {edited: yes}}}]";

#[test]
fn a_steady_load_loses_and_doubles_nothing_through_every_operation() {
    let tenant = Tenant::exclusive("steady");
    tenant.create_volumes(4);
    tenant.start(&format!("{OUTPUT}, {FILES}"), NO_DELAY);
    tenant.apply(&pod("cart", "shop", &steady_load(1000)));
    tenant.until_all_have_load(AGGREGATORS);
    eventually(60, || equal(tenant.status()["eventsPerSecond"].as_u64() > Some(100), true));

    let sources = format!("{OUTPUT}, {FILES}, {EXTRA}");
    edit_without_restarts(&tenant, &sources);
    replace_certificate_authority(&tenant);
    scale(&tenant, 4);
    tenant.until_all_have_load(AGGREGATORS);
    scale(&tenant, 1);
    kill_operators();
    let with_storage = tenant.pipeline(&sources, &format!("{NO_DELAY}, {TRANSFORMS}, {}", tenant.with_storage(2)));
    eventually(60, || tenant.try_kubectl("apply -f -", &with_storage));
    tenant.until_ready("logs");
    scale(&tenant, 4);
    tenant.until_all_have_load(AGGREGATORS);
    scale_down_during_outage(&tenant);
    roll_aggregator_through_chart(&tenant);

    let count = stop_steady_load(&tenant, "cart");
    tenant.until_each_once("cart", "output", count);
    tenant.until_each_once("cart", "files", count);
    tenant.until_each_once("cart", "extra", 1);
    println!("{count} lines came once through each of two sources");
    assert!(tenant.search.count(&tenant.name, json!({"exists": {"field": "edited"}})) > 0);
    assert_eq!(tenant.get("pod cart")["status"]["initContainerStatuses"][0]["restartCount"], 0);
    tenant.kubectl("delete lp logs --timeout=120s");
    eventually(60, || equal(tenant.kubectl("get pvc -o name"), ""));
}

fn edit_without_restarts(tenant: &Tenant, sources: &str) {
    let pods = tenant.pod_names(AGGREGATORS);
    let edited_at = Instant::now();
    tenant.start(sources, &format!("{NO_DELAY}, {TRANSFORMS}"));
    println!("the edit was live in the aggregators after {:.1?}", edited_at.elapsed());
    eventually(60, || contains(tenant.kubectl("logs cart -c millrace"), "running generation 2"));
    println!("and in the sidecar after {:.1?}", edited_at.elapsed());
    assert_eq!(tenant.pod_names(AGGREGATORS), pods);
}

/// After this, nothing works again unless both tiers take up their new files.
fn replace_certificate_authority(tenant: &Tenant) {
    let read_ca = || tenant.try_kubectl("get secret logs-millrace -o jsonpath={.data.ca\\.crt}", "");
    let old = read_ca().unwrap();
    tenant.kubectl("delete secret logs-millrace");
    assert_ne!(eventually(30, read_ca), old);
    tenant.kubectl("annotate pod cart refresh=now");
}

fn scale(tenant: &Tenant, replicas: usize) {
    tenant.kubectl(&format!("scale lp logs --replicas={replicas}"));
    tenant.until_ready("logs");
    eventually(90, || equal(tenant.pods(AGGREGATORS).len(), replicas));
}

fn kill_operators() {
    let system = Namespace::system();
    system.kubectl(&format!("delete pods -l {OPERATORS} --force --grace-period=0"));
    system.kubectl("rollout status deployment millrace --timeout=120s");
}

fn scale_down_during_outage(tenant: &Tenant) {
    tenant.store.set(ProxyMode::Closed);
    sleep(3000);
    tenant.kubectl("scale lp logs --replicas=1");
    eventually(30, || contains(tenant.condition("logs", "Ready"), "False/Draining"));
    sleep(8000);
    assert_eq!(tenant.pods(AGGREGATORS).len(), 4, "volumes with events on them must stay");
    tenant.store.set(ProxyMode::Open);
    scale(tenant, 1);
    eventually(60, || equal(tenant.kubectl("get pvc -o name"), "persistentvolumeclaim/data-logs-millrace-0\n"));
}

fn roll_aggregator_through_chart(tenant: &Tenant) {
    let old = tenant.pods(AGGREGATORS)[0]["metadata"]["uid"].clone();
    cluster::install("--set aggregator.resources.requests.cpu=40m");
    let is_replaced = || tenant.pods(AGGREGATORS).first().is_some_and(|pod| pod["metadata"]["uid"] != old);
    eventually(120, || equal(is_replaced(), true));
    tenant.until_ready("logs");
}

#[test]
fn several_pipelines_share_a_sidecar_and_status_says_when_a_change_needs_new_pods() {
    let tenant = Tenant::privileged("several");
    let one_replica = "aggregator: {replicas: 1}";
    tenant.apply(&tenant.named_pipeline("second", "shop", FILES, one_replica));
    tenant.start(OUTPUT, one_replica);
    tenant.apply(&pod("cart", "shop", &format!("echo line 0 | tee /var/log/app/a.log; {KEEP_RUNNING}")));
    tenant.until_each_once("cart", "output", 1);
    tenant.until_each_once("cart", "files", 1);
    assert_eq!(tenant.get("pod cart")["spec"]["initContainers"].as_array().unwrap().len(), 1);

    tenant.start(&format!("{OUTPUT}, {{name: audit, file: {{paths: [/audit/*]}}}}"), one_replica);
    let expected =
        "False/PodsNeedRestart: 1 pods, such as cart, were made before the pipeline needed the folder /audit";
    eventually(30, || contains(tenant.condition("logs", "Collecting"), expected));
}
