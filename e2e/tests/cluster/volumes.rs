//! What becomes of aggregators' PersistentVolumes, and of the events on them.

use millrace_e2e::{ProxyMode, cluster::job, contains, equal, eventually, sleep};

use crate::{
    scripts::print_lines,
    tenant::{AGGREGATORS, OUTPUT, Tenant},
};

const LINES: usize = 100;

/// Its store is down, and the only copy of a finished Job's lines is on its one aggregator's volume.
fn tenant_with_backlog(name: &str) -> Tenant {
    let tenant = Tenant::privileged(name);
    tenant.create_volumes(1);
    tenant.store.set(ProxyMode::Closed);
    tenant.start(OUTPUT, &tenant.with_storage(1));
    tenant.apply(&job("once", "shop", &print_lines(LINES)));
    tenant.until_complete("once");
    eventually(60, || equal(tenant.metric("logs-millrace-0", "millrace_sink_pending_events"), LINES as u64));
    tenant
}

/// The volume stays while the store is down, and goes once the store has its lines.
#[track_caller]
fn expect_drain(tenant: &Tenant) {
    eventually(120, || contains(tenant.condition("logs", "Ready"), "False/Draining"));
    // An aggregator that has retired with an empty queue would go at the operator's next look, within a second.
    let status = format!("get --raw /api/v1/namespaces/{}/pods/logs-millrace-0:24680/proxy/status", tenant.name);
    eventually(90, || contains(tenant.try_kubectl(&status, "")?, "\"isRetired\":true"));
    sleep(5000);
    assert_eq!(tenant.get("statefulset logs-millrace")["spec"]["replicas"], 1);
    assert!(tenant.pod_names(AGGREGATORS).contains(&"logs-millrace-0".into()));
    assert!(tenant.get("pvc data-logs-millrace-0")["metadata"]["deletionTimestamp"].is_null());

    tenant.store.set(ProxyMode::Open);
    tenant.until_each_once("once", "output", LINES);
    eventually(90, || equal(tenant.kubectl("get pvc,statefulsets -o name"), ""));
}

#[test]
fn a_volume_goes_only_once_it_is_drained() {
    let tenant = tenant_with_backlog("deleted");
    tenant.kubectl("delete lp logs --wait=false");
    expect_drain(&tenant);
    eventually(60, || equal(tenant.kubectl("get lp -o name"), ""));
}

#[test]
fn a_foreground_deletion_leaves_the_volume_to_the_next_pipeline_which_drains_it() {
    let tenant = tenant_with_backlog("foreground");
    tenant.kubectl("delete lp logs --cascade=foreground --timeout=120s");
    eventually(150, || equal(tenant.kubectl(&format!("get statefulsets,pods -l {AGGREGATORS} -o name")), ""));
    assert_eq!(tenant.kubectl("get pvc -o name"), "persistentvolumeclaim/data-logs-millrace-0\n");
    tenant.start(OUTPUT, &tenant.with_storage(1));
    tenant.apply(&tenant.pipeline(OUTPUT, "aggregator: {replicas: 1}"));
    expect_drain(&tenant);
    tenant.until_ready("logs");
}
