//! The operator's benchmark. It checks that the work was done, and prints what it cost.

use millrace_e2e::{
    cluster::{KEEP_RUNNING, Namespace, OPERATORS, PodSecurity, deployment, pipeline},
    equal, eventually, setting,
};
use serde_json::{Value, json};
use std::time::Instant;

const PODS: usize = 500;

/// The largest working set among the operator's pods, in MiB.
fn memory(system: &Namespace) -> u64 {
    let working_set = |operator: &Value| {
        let node = operator["spec"]["nodeName"].as_str().unwrap();
        let summary = system.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/stats/summary"));
        let summary: Value = serde_json::from_str(&summary).unwrap();
        let pod = summary["pods"].as_array()?.iter().find(|pod| pod["podRef"]["uid"] == operator["metadata"]["uid"])?;
        pod["memory"]["workingSetBytes"].as_u64()
    };
    system.pods(OPERATORS).iter().filter_map(working_set).max().unwrap() >> 20
}

fn spec(app: &str, collector: &str) -> String {
    let stages = format!(
        "sources: [{{name: output, stdout: {{collector: {collector}}}}}], sinks: [{{name: out, console: {{}}}}]"
    );
    format!("selector: {{matchLabels: {{app: {app}}}}}, {stages}")
}

#[test]
fn five_hundred_pipelines() {
    let crowd = Namespace::create("crowd", PodSecurity::Restricted);
    let system = Namespace::system();
    reconcile_pipelines(&crowd, &system, setting("PIPELINES", 500));
    admit_pods(&Namespace::create("apps", PodSecurity::Restricted), &system);
}

fn reconcile_pipelines(crowd: &Namespace, system: &Namespace, count: usize) {
    // The nodes could not run their aggregators.
    crowd.kubectl("create quota none --hard=count/replicasets.apps=0");
    let all: Vec<_> =
        (0..count).map(|number| pipeline(&format!("p{number}"), &spec(&format!("a{number}"), "auto"))).collect();
    let began = Instant::now();
    std::thread::scope(|scope| {
        for some in all.chunks(count.div_ceil(4)) {
            scope.spawn(|| crowd.try_kubectl("create -f -", &some.join("---\n")).unwrap());
        }
    });
    let created = began.elapsed();
    let status_writes = || system.total_metric(OPERATORS, "millrace_operator_writes_total kind=\"LogPipeline\"");
    eventually(600, || equal(status_writes() >= count as u64, true));
    let generations = || crowd.kubectl("get lp -o jsonpath={.items[*].status.observedGeneration}");
    eventually(600, || equal(generations().split_whitespace().count(), count));
    let reconciled = began.elapsed();
    println!(
        "{count} pipelines were created in {created:.1?}, and all were reconciled {reconciled:.1?} after the first"
    );
    assert_eq!(crowd.kubectl("get deployments -o name").lines().count(), count);
}

fn admit_pods(apps: &Namespace, system: &Namespace) {
    apps.apply(&pipeline("logs", &spec("shop", "sidecar")));
    apps.until_ready("logs");
    let bucket = |bound: &str| {
        let selector = format!("millrace_operator_admission_seconds_bucket webhook=\"pods\" le=\"{bound}\"");
        system.total_metric(OPERATORS, &selector)
    };
    let bounds = ["0.001", "0.0025", "0.005", "0.01", "0.025", "0.1", "+Inf"];
    let before = bounds.map(bucket);
    let mut web = deployment("web", "shop", KEEP_RUNNING);
    web["spec"]["replicas"] = PODS.into();
    web["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": "example.com/never"}]);
    apps.apply(&web);
    eventually(300, || equal(apps.get("deployment web")["status"]["replicas"].clone(), PODS));
    assert_eq!(apps.kubectl("get pods -l millrace.dev/sidecar -o name").lines().count(), PODS);
    assert!(bucket("+Inf") >= PODS as u64, "the webhook's answers were not timed");
    let within: Vec<_> = bounds.iter().zip(before).map(|(bound, before)| (bound, bucket(bound) - before)).collect();
    println!("the webhook's answers for {PODS} pods, by the seconds that they took at most: {within:?}");
    println!("the larger operator's working set is {} MiB", memory(system));
}
