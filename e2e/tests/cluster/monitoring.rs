//! A real Prometheus, the chart's dashboards, and the chart's own life.

use millrace_e2e::{
    Passage, Process, Rig,
    cluster::{self, Namespace, STAY, SYSTEM, helm, output_of, workload},
    contains, equal, eventually, free_port,
    http::CLIENT,
    repository,
};
use serde_json::{Value, json};
use std::process::Command;

use crate::{OUTPUT, Tenant};

/// Scrapes what the chart's PodMonitors would, with the same labels, but through the API server's proxy.
fn prometheus(tenant: &Namespace, rig: &Rig, port: u16) -> [Process; 2] {
    let proxy = free_port();
    let mut kubectl = Command::new("kubectl");
    let mut prometheus = Command::new("prometheus");
    kubectl.args(["proxy", &format!("--port={proxy}")]);
    let target = |pod: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:24680/proxy/metrics");
        json!({"targets": [format!("127.0.0.1:{proxy}")], "labels": {"namespace": namespace, "pod": name, "__metrics_path__": path}})
    };
    let selectors = ["app.kubernetes.io/name=millrace", "millrace.dev/sidecar=true"];
    let pods = [tenant, &Namespace::existing(SYSTEM)]
        .map(|namespace| selectors.map(|it| namespace.pods(it)).concat())
        .concat();
    let settings = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [repository().join("charts/millrace/files/alerts.yaml")],
        "scrape_configs": [{"job_name": "millrace", "static_configs": pods.iter().map(target).collect::<Value>()}],
    });
    rig.write("prometheus.json", settings.to_string());
    prometheus.args([
        "--config.file=prometheus.json",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    prometheus.current_dir(rig.path("."));
    [Process::start(kubectl, &rig.path("proxy")), Process::start(prometheus, &rig.path("prometheus"))]
}

fn dashboard_queries() -> Vec<String> {
    let files = std::fs::read_dir(repository().join("charts/millrace/files/dashboards")).unwrap();
    let boards: Vec<Value> =
        files.map(|file| serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap()).collect();
    let panels = boards.iter().flat_map(|board| board["panels"].as_array().unwrap());
    panels
        .filter_map(|panel| panel["targets"].as_array())
        .flatten()
        .map(|target| target["expr"].as_str().unwrap().into())
        .collect()
}

#[test]
fn prometheus_scrapes_every_role_and_every_dashboard_query_has_data() {
    let tenant = Tenant::new("metrics", "privileged");
    let rig = Rig::released();
    let port = free_port();
    tenant.start(&format!("{OUTPUT}, {{name: web, http: {{port: 8888}}}}"), "");
    tenant.apply(&workload(
        "Pod",
        "cart",
        "shop",
        "while sleep 0.2; do date; wget -qO- --post-data=hello localhost:8888; done",
    ));
    let _prometheus = prometheus(&tenant, &rig, port);
    let values = |query: &str| {
        let query =
            query.replace("$namespace", &tenant.name).replace("$pipeline", "logs").replace("$__rate_interval", "5m");
        let answer = CLIENT.get(format!("http://127.0.0.1:{port}/api/v1/query")).query(&[("query", &query)]).send();
        let answer: Value = answer.and_then(reqwest::blocking::Response::json).map_err(|error| error.to_string())?;
        let found =
            answer["data"]["result"].as_array().into_iter().flatten().filter(|series| series["value"][1] != "NaN");
        Some(found.count()).filter(|&count| count > 0).ok_or(format!("{query}: {answer}"))
    };
    eventually(90, || values("millrace_sink_delivered_events_total{namespace='$namespace'} > 0"));
    eventually(90, || values("millrace_operator_leader == 1"));
    // The webhook's time has a rate only if it is called between two scrapes.
    tenant.apply(&workload("Pod", "second", "shop", STAY));
    let queries = dashboard_queries();
    for query in &queries {
        eventually(60, || values(query));
    }
    println!("{} queries have data", queries.len());
    tenant.store.set(Passage::Closed);
    eventually(60, || values("ALERTS{alertname='MillraceSinkFailing', namespace='$namespace', part='sink search'}"));

    let operator = Namespace::existing(SYSTEM).pod_names("app.kubernetes.io/component=operator").remove(0);
    for (namespace, pod) in
        [(SYSTEM, &*operator), (&tenant.name, "cart"), (&tenant.name, &tenant.pod_names(crate::AGGREGATORS)[0])]
    {
        let metrics =
            tenant.kubectl(&format!("get --raw /api/v1/namespaces/{namespace}/pods/{pod}:24680/proxy/metrics"));
        output_of(Command::new("promtool").args(["check", "metrics"]), &metrics).unwrap();
    }
}

#[test]
fn the_chart_renders_the_same_every_time_and_leaves_nothing_that_blocks_a_pod() {
    let tenant = Tenant::alone("uninstall");
    let render = || {
        helm(
            "template millrace charts/millrace --set monitoring.podMonitors=true,monitoring.rules=true,monitoring.dashboards=true",
        )
    };
    assert_eq!(render(), render());
    contains(render(), "alert: MillraceEventsLost").unwrap();
    tenant.start(OUTPUT, "aggregator: {replicas: 1}");
    tenant.apply(&workload(
        "Pod",
        "before",
        "shop",
        &format!("while [ ! -e /tmp/go ]; do sleep 0.2; done; echo line 0; {STAY}"),
    ));
    tenant.kubectl("wait pod/before --for=condition=Ready --timeout=120s");
    helm("uninstall millrace --wait");
    let left = tenant.kubectl("get mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,clusterroles -o name");
    tenant.apply(&workload("Pod", "after", "shop", STAY));
    tenant.kubectl("exec before -c app -- touch /tmp/go");
    cluster::install("");
    assert!(!left.contains("millrace") && tenant.get("pod after")["spec"]["initContainers"].is_null(), "{left}");
    tenant.until_each_once("before", "output", 1);
    eventually(60, || equal(tenant.status()["pods"].clone(), "1/2"));
}
