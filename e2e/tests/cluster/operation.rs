//! Edits, scaling, upgrades and drift, under load.

use millrace_e2e::{
    Passage,
    cluster::{self, Namespace, STAY, SYSTEM, pipeline, workload},
    contains, equal, eventually, sleep,
};
use serde_json::json;
use std::time::Instant;

use crate::{AGGREGATORS, FILES, OUTPUT, Tenant};

/// Volumes of the class that is named like the namespace. Their folders on the node are made by a pod.
pub fn make_volumes(tenant: &Tenant, count: usize) {
    let folder = format!("/var/lib/kubelet/millrace-e2e/{}", tenant.name);
    let mut job =
        workload("Job", "make-volumes", "none", &format!("for n in $(seq {count}); do mkdir -m 777 /volumes/$n; done"));
    let spec = &mut job["spec"]["template"]["spec"];
    spec["volumes"] = json!([{"name": "volumes", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}]);
    spec["containers"][0]["securityContext"] = json!({});
    spec["containers"][0]["volumeMounts"] = json!([{"name": "volumes", "mountPath": "/volumes"}]);
    tenant.apply(&job);
    tenant.until_complete("make-volumes");
    for number in 1..=count {
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": tenant.name, "hostPath": {"path": format!("{folder}/{number}")}});
        tenant.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("{}-{number}", tenant.name)}, "spec": spec}));
    }
}

/// Writes a thousand numbered lines a second to its output and to a file, until told to stop.
const STEADY: &str = "n=0; while [ ! -e /var/log/app/stop ]; do seq $n $((n + 99)) | sed 's/^/line /' | tee -a /var/log/app/a.log; n=$((n + 100)); sleep 0.1; done; echo $n >/var/log/app/count";

fn scale(tenant: &Tenant, replicas: usize) {
    tenant.kubectl(&format!("scale lp logs --replicas={replicas}"));
    tenant.until_ready("logs");
    eventually(90, || equal(tenant.pods(AGGREGATORS).len(), replicas));
}

#[track_caller]
fn until_all_have_load(tenant: &Tenant) {
    for pod in tenant.pod_names(AGGREGATORS) {
        eventually(60, || equal(tenant.metric(&pod, "millrace_sink_received_events_total") > 0, true));
    }
}

#[test]
fn a_steady_load_loses_and_doubles_nothing_through_every_operation() {
    let tenant = Tenant::alone("steady");
    let system = Namespace::existing(SYSTEM);
    make_volumes(&tenant, 4);
    let sources = format!("{OUTPUT}, {FILES}");
    tenant.start(&sources, "");
    tenant.apply(&workload("Pod", "cart", "shop", &format!("{STEADY}; echo line 0 >/var/log/app/extra.txt; {STAY}")));
    until_all_have_load(&tenant);
    eventually(60, || equal(tenant.status()["eventsPerSecond"].as_u64() > Some(100), true));

    let pods = tenant.pod_names(AGGREGATORS);
    let edited = Instant::now();
    let sources = format!("{sources}, {{name: extra, file: {{paths: [/var/log/app/*.txt]}}}}");
    let transforms = "transforms: [{set: {fields: {edited: yes}}}],";
    tenant.start(&sources, transforms);
    println!("the edit was live in the aggregators after {:.1?}", edited.elapsed());
    eventually(60, || contains(tenant.kubectl("logs cart -c millrace"), "running generation 2"));
    println!("and in the sidecar after {:.1?}", edited.elapsed());
    assert_eq!(tenant.pod_names(AGGREGATORS), pods);

    // A new authority, so that nothing works again unless both tiers take up their new files.
    let authority = || tenant.try_kubectl("get secret logs-millrace -o jsonpath={.data.ca\\.crt}", "");
    let old = authority().unwrap();
    tenant.kubectl("delete secret logs-millrace");
    assert_ne!(eventually(30, authority), old);
    tenant.kubectl("annotate pod cart refresh=now");

    scale(&tenant, 4);
    until_all_have_load(&tenant);
    scale(&tenant, 1);
    system.kubectl("delete pods -l app.kubernetes.io/component=operator --force --grace-period=0");
    system.kubectl("rollout status deployment millrace --timeout=120s");

    let storage = format!(
        "{transforms} aggregator: {{replicas: 2, queueSize: 64Mi, storage: {{size: 1Gi, storageClassName: {}}}}}",
        tenant.name
    );
    eventually(60, || tenant.try_kubectl("apply -f -", &tenant.pipeline(&sources, &storage)));
    tenant.until_ready("logs");
    scale(&tenant, 4);
    until_all_have_load(&tenant);
    tenant.store.set(Passage::Closed);
    sleep(3000);
    tenant.kubectl("scale lp logs --replicas=1");
    eventually(30, || contains(tenant.condition("logs", "Ready"), "False/Draining"));
    sleep(8000);
    assert_eq!(tenant.pods(AGGREGATORS).len(), 4, "volumes with events on them must stay");
    tenant.store.set(Passage::Open);
    scale(&tenant, 1);
    eventually(60, || equal(tenant.kubectl("get pvc -o name"), "persistentvolumeclaim/data-logs-millrace-0\n"));

    let before = tenant.pods(AGGREGATORS)[0]["metadata"]["uid"].clone();
    cluster::install("--set aggregator.resources.requests.cpu=40m");
    eventually(120, || {
        equal(tenant.pods(AGGREGATORS).first().is_some_and(|pod| pod["metadata"]["uid"] != before), true)
    });
    tenant.until_ready("logs");

    tenant.kubectl("exec cart -c app -- touch /var/log/app/stop");
    let count =
        eventually(30, || tenant.try_kubectl("exec cart -c app -- cat /var/log/app/count", "")).trim().parse().unwrap();
    for (source, count) in [("output", count), ("files", count), ("extra", 1)] {
        tenant.until_each_once("cart", source, count);
    }
    println!("{count} lines came once through each of two sources");
    assert!(tenant.search.count(&tenant.name, json!({"exists": {"field": "edited"}})) > 0);
    assert_eq!(tenant.get("pod cart")["status"]["initContainerStatuses"][0]["restartCount"], 0);
    tenant.kubectl("delete lp logs --timeout=120s");
    eventually(60, || equal(tenant.kubectl("get pvc -o name"), ""));
}

#[test]
fn a_volume_goes_only_once_it_is_drained() {
    let tenant = Tenant::new("volumes", "privileged");
    make_volumes(&tenant, 2);
    let storage = format!(
        "aggregator: {{replicas: 1, queueSize: 64Mi, storage: {{size: 1Gi, storageClassName: {}}}}}",
        tenant.name
    );
    tenant.store.set(Passage::Closed);
    tenant.start(OUTPUT, &storage);
    tenant.apply(&workload("Job", "once", "shop", "echo line 0; sleep 2"));
    tenant.until_complete("once");
    tenant.kubectl("delete lp logs --cascade=foreground --timeout=120s");
    tenant.store.set(Passage::Open);
    tenant.start(OUTPUT, &storage);
    tenant.until_each_once("once", "output", 1);
    tenant.start(OUTPUT, "aggregator: {replicas: 1}");
    eventually(60, || equal(tenant.kubectl("get pvc,statefulsets -o name"), ""));
}

#[test]
fn drift_is_repaired_and_a_steady_state_causes_no_writes() {
    let tenant = Tenant::new("drift", "restricted");
    tenant.kubectl("create configmap taken-millrace");
    tenant.apply(&pipeline(
        "taken",
        "sources: [{name: web, http: {port: 8888, listenOn: aggregator}}], sinks: [{name: out, console: {}}]",
    ));
    tenant.start(OUTPUT, "aggregator: {replicas: 1, autoscaling: {minReplicas: 1, maxReplicas: 3}}");
    contains(
        tenant.condition("taken", "Ready"),
        "False/CannotApply: the ConfigMap taken-millrace exists and is not this pipeline's",
    )
    .unwrap();
    assert_eq!(tenant.get("hpa logs-millrace")["spec"]["scaleTargetRef"]["kind"], "LogPipeline");

    tenant.kubectl("delete service logs-millrace-hop");
    tenant.kubectl("scale deployment logs-millrace --replicas=2");
    tenant.kubectl("patch configmap logs-millrace -p {\"data\":{\"pipeline.json\":\"broken\"}}");
    eventually(30, || tenant.try_kubectl("get service logs-millrace-hop", ""));
    eventually(30, || equal(tenant.get("deployment logs-millrace")["spec"]["replicas"].clone(), 1));
    eventually(30, || contains(tenant.get("configmap logs-millrace").to_string(), "elasticsearch"));
    tenant.until_ready("logs");

    let versions = || {
        tenant.kubectl("get lp,deployments,services,configmaps,secrets,networkpolicies,pods -o jsonpath={..metadata.resourceVersion}")
    };
    eventually(120, || {
        let before = versions();
        sleep(15_000);
        equal(versions(), before)
    });
}

#[test]
fn several_pipelines_share_a_sidecar_and_status_says_when_a_change_needs_new_pods() {
    let tenant = Tenant::new("several", "privileged");
    tenant.apply(&tenant.pipeline(FILES, "aggregator: {replicas: 1}").replace("name: logs", "name: second"));
    tenant.start(OUTPUT, "aggregator: {replicas: 1}");
    tenant.apply(&workload("Pod", "cart", "shop", &format!("echo line 0 | tee /var/log/app/a.log; {STAY}")));
    tenant.until_each_once("cart", "output", 1);
    tenant.until_each_once("cart", "files", 1);
    assert_eq!(tenant.get("pod cart")["spec"]["initContainers"].as_array().unwrap().len(), 1);
    tenant.start(&format!("{OUTPUT}, {{name: audit, file: {{paths: [/audit/*]}}}}"), "aggregator: {replicas: 1}");
    eventually(30, || {
        contains(
            tenant.condition("logs", "Collecting"),
            "False/PodsNeedRestart: 1 pods, such as cart, were made before the pipeline needed the folder /audit",
        )
    });
}
