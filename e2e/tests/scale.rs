//! The operator's benchmark. It checks that the work was done, and prints what it cost.

use millrace_e2e::{
    cluster::{Namespace, STAY, SYSTEM, pipeline, workload},
    equal, eventually, setting,
};
use serde_json::{Value, json};
use std::time::Instant;

const OPERATORS: &str = "app.kubernetes.io/component=operator";

/// The largest working set among the operator's pods, in MiB.
fn memory(system: &Namespace) -> u64 {
    let node = system.pods(OPERATORS)[0]["spec"]["nodeName"].as_str().unwrap().to_owned();
    let summary: Value =
        serde_json::from_str(&system.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/stats/summary"))).unwrap();
    let ours = summary["pods"].as_array().unwrap().iter().filter(|pod| pod["podRef"]["namespace"] == SYSTEM);
    ours.filter_map(|pod| pod["memory"]["workingSetBytes"].as_u64()).max().unwrap() >> 20
}

#[test]
fn five_hundred_pipelines() {
    let crowd = Namespace::create("crowd", "restricted");
    let system = Namespace::existing(SYSTEM);
    let count = setting("PIPELINES", 500);
    let operators =
        |selector: &str| system.pod_names(OPERATORS).iter().map(|pod| system.metric(pod, selector)).sum::<u64>();
    crowd.kubectl("create quota none --hard=count/replicasets.apps=0");
    let spec = |app: &str| {
        format!(
            "selector: {{matchLabels: {{app: {app}}}}}, sources: [{{name: output, stdout: {{}}}}], sinks: [{{name: out, console: {{}}}}]"
        )
    };
    let all: Vec<_> = (0..count).map(|number| pipeline(&format!("p{number}"), &spec(&format!("a{number}")))).collect();
    let began = Instant::now();
    std::thread::scope(|scope| {
        for some in all.chunks(count.div_ceil(4)) {
            scope.spawn(|| crowd.try_kubectl("create -f -", &some.join("---\n")).unwrap());
        }
    });
    let created = began.elapsed();
    eventually(600, || equal(operators("millrace_operator_writes_total kind=\"LogPipeline\"") >= count as u64, true));
    eventually(600, || {
        equal(
            crowd.kubectl("get lp -o jsonpath={.items[*].status.observedGeneration}").split_whitespace().count(),
            count,
        )
    });
    println!(
        "{count} pipelines were created in {created:.1?}, and all were reconciled {:.1?} after the first",
        began.elapsed()
    );
    assert_eq!(crowd.kubectl("get deployments -o name").lines().count(), count);

    let apps = Namespace::create("apps", "restricted");
    apps.apply(&pipeline("logs", &spec("shop")));
    apps.until_ready("logs");
    let buckets =
        |bound: &str| operators(&format!("millrace_operator_admission_seconds_bucket webhook=\"pods\" le=\"{bound}\""));
    let bounds = ["0.001", "0.0025", "0.005", "0.01", "0.025", "0.1", "+Inf"];
    let before = bounds.map(buckets);
    let mut deployment = workload("Deployment", "web", "shop", STAY);
    deployment["spec"]["replicas"] = 500.into();
    deployment["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": "example.com/never"}]);
    apps.apply(&deployment);
    eventually(300, || equal(apps.get("deployment web")["status"]["replicas"].clone(), 500));
    assert_eq!(apps.kubectl("get pods -l millrace.dev/sidecar -o name").lines().count(), 500);
    let within: Vec<_> = bounds.iter().zip(before).map(|(bound, before)| (bound, buckets(bound) - before)).collect();
    println!("the webhook's answers for 500 pods, by the seconds that they took at most: {within:?}");
    println!("the larger operator's working set is {} MiB", memory(&system));
}
