//! `helm upgrade` from the last release, under load.

use millrace_e2e::{
    cluster::{self, KEEP_RUNNING, Namespace, OPERATORS, helm, pod},
    contains, equal, eventually,
};
use serde_json::{Value, json};

use crate::{
    scripts::{EXTRA, steady_load, stop_steady_load},
    tenant::{FILES, OUTPUT, Tenant},
};

/// With these, a pod's annotation records every kind of requirement.
const LISTENER: &str = "{name: clients, forward: {port: 24224, sharedKey: {secretKeyRef: {name: clients, key: key}}}}";
const RESOURCES: &str = "sidecar: {resources: {requests: {cpu: 5m}, limits: {memory: 96Mi}}}";

/// Today these are one event, and to the release they were two.
const TRACE: &str = "info: Shop.Orders[0]\\n      order 7 paid";

/// Each names a pipeline, its one application pod, and that pod's `app` label.
const EPHEMERAL: &str = "ephemeral";
const PERSISTENT: &str = "persistent";
const BOTH: [&str; 2] = [EPHEMERAL, PERSISTENT];

fn apply_pipelines(tenant: &Tenant, sources: &str) {
    let with_storage = format!("{RESOURCES}, {}", tenant.with_storage(2));
    for (name, more) in [(EPHEMERAL, RESOURCES), (PERSISTENT, &with_storage)] {
        // The webhook refuses while the API server still knows only operators that have gone.
        eventually(60, || tenant.try_kubectl("apply -f -", &tenant.named_pipeline(name, name, sources, more)));
    }
    for name in BOTH {
        tenant.until_ready(name);
    }
}

fn aggregators(pipeline: &str) -> String {
    format!("millrace.dev/pipeline={pipeline}")
}

/// The selected pods are two, with none still terminating, and both run this image.
#[track_caller]
fn until_both_run(namespace: &Namespace, selector: &str, image: &str) {
    eventually(300, || {
        let pods = namespace.list(&format!("pods -l {selector} --field-selector=status.phase=Running"));
        let images: Vec<_> = pods.iter().map(|pod| &pod["spec"]["containers"][0]["image"]).collect();
        equal(images, [image; 2])
    });
}

fn sidecar_image(tenant: &Tenant, pod: &str) -> Value {
    tenant.get(&format!("pod {pod}"))["spec"]["initContainers"][0]["image"].clone()
}

/// What changes if the pod or one of its containers is restarted.
fn incarnation(tenant: &Tenant, pod: &str) -> Value {
    let pod = tenant.get(&format!("pod {pod}"));
    let run = |list: &str| json!([pod["status"][list][0]["containerID"], pod["status"][list][0]["restartCount"]]);
    json!([pod["metadata"]["uid"], run("initContainerStatuses"), run("containerStatuses")])
}

fn certificates(tenant: &Tenant, pipeline: &str) -> Value {
    let mut data = tenant.get(&format!("secret {pipeline}-millrace"))["data"].clone();
    // The upgrade adds this, for aggregators to trust the agent by.
    data.as_object_mut().unwrap().remove("trusted.crt");
    data
}

#[test]
fn an_upgrade_under_load_loses_nothing_and_old_sidecars_go_on_following_edits() {
    let tenant = Tenant::exclusive("upgrade");
    let system = Namespace::system();
    helm("uninstall millrace --wait");
    cluster::install_last_release();
    until_both_run(&system, OPERATORS, &cluster::last_release_image());

    tenant.create_volumes(3);
    tenant.kubectl("create secret generic clients --from-literal=key=example");
    let sources = format!("{OUTPUT}, {FILES}, {LISTENER}");
    apply_pipelines(&tenant, &sources);
    for name in BOTH {
        tenant.apply(&pod(name, name, &steady_load(300)));
    }
    for name in BOTH {
        tenant.kubectl(&format!("wait pod/{name} --for=condition=Ready --timeout=120s"));
        assert_eq!(sidecar_image(&tenant, name), cluster::last_release_image());
        until_both_run(&tenant, &aggregators(name), &cluster::last_release_image());
        tenant.until_all_have_load(&aggregators(name));
    }
    tenant.create_claim();
    tenant.run_on_claim("claim-1", EPHEMERAL, &format!("printf '{TRACE}\\n' >a.log"));
    let pods_before = BOTH.map(|name| incarnation(&tenant, name));
    let certificates_before = BOTH.map(|name| certificates(&tenant, name));

    cluster::install("");
    until_both_run(&system, OPERATORS, &cluster::image());
    for name in BOTH {
        until_both_run(&tenant, &aggregators(name), &cluster::image());
        tenant.until_ready(name);
        tenant.until_all_have_load(&aggregators(name));
    }

    // The old operators have gone, so the status of this generation is the new ones' judgement.
    apply_pipelines(&tenant, &format!("{sources}, {EXTRA}"));
    for name in BOTH {
        eventually(60, || contains(tenant.condition(name, "Collecting"), "True/Collecting"));
        let status = &tenant.get(&format!("lp {name}"))["status"];
        assert_eq!(status["pods"], "1/1");
        assert_eq!(status["podsToRestart"], json!([]));
        assert_eq!(status["lostEvents"], 0);
    }
    for name in BOTH {
        let count = stop_steady_load(&tenant, name);
        tenant.until_each_once(name, "output", count);
        tenant.until_each_once(name, "files", count);
        tenant.until_each_once(name, "extra", 1);
        println!("{name}: {count} lines came once through each of two sources");
    }
    assert_eq!(BOTH.map(|name| incarnation(&tenant, name)), pods_before);
    assert!(BOTH.map(|name| certificates(&tenant, name)) == certificates_before, "the certificates were replaced");

    tenant.apply(&pod("new", EPHEMERAL, &format!("echo line 0; {KEEP_RUNNING}")));
    assert_eq!(sidecar_image(&tenant, "new"), cluster::image());
    tenant.until_each_once("new", "output", 1);

    // The release left no place, so its lines are read again, and must come out as the same events.
    tenant.run_on_claim("claim-2", EPHEMERAL, "echo done >>a.log");
    let of_claim = json!({"prefix": {"kubernetes.pod_name": "claim"}});
    eventually(60, || {
        let mut messages = tenant.search.messages(&tenant.name, of_claim.clone());
        messages.sort();
        equal(messages, ["      order 7 paid", "done", "info: Shop.Orders[0]"])
    });
}
