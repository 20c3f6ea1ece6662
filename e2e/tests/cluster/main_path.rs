//! From `kubectl apply` to searchable logs.

use millrace_e2e::{
    Guide, Kdc, Process, ProxyMode, Rig,
    cluster::{self, KEEP_RUNNING, deployment, job, pod},
    contains, equal, eventually, example,
    java::Hbase,
    sleep,
};
use serde_json::json;

use crate::{
    scripts::print_lines,
    tenant::{AGGREGATORS, FILES, OUTPUT, Tenant},
};

#[test]
fn a_deployment_and_a_job_have_every_line_stored_once_and_outlive_their_pipeline() {
    let tenant = Tenant::privileged("main");
    tenant.start(&format!("{OUTPUT}, {FILES}"), "");
    let lines = print_lines(100_000);
    let script = format!("({lines}; echo) | tee /var/log/app/web.log; {KEEP_RUNNING}");
    tenant.apply(&deployment("web", "shop", &script));
    tenant.apply(&job("batch", "shop", &format!("{lines} | tee /var/log/app/batch.log")));
    tenant.until_complete("batch");
    for (name, source) in [("batch", "output"), ("batch", "files"), ("web", "output"), ("web", "files")] {
        tenant.until_each_once(name, source, 100_000);
    }
    let pod = tenant.pods("app.kubernetes.io/name=web").remove(0);
    let of_web = json!({"term": {"kubernetes.pod_name": pod["metadata"]["name"]}});
    let found =
        tenant.search.call(&format!("POST /{}/_search", tenant.name), Some(json!({"size": 1, "query": of_web})));
    let metadata = &found["hits"]["hits"][0]["_source"]["kubernetes"];
    assert_eq!(metadata["namespace_name"], tenant.name);
    assert_eq!(metadata["container_name"], "app");
    assert_eq!(metadata["labels"]["app_kubernetes_io/name"], "web");
    assert_eq!(metadata["host"], pod["spec"]["nodeName"]);
    eventually(40, || equal([&tenant.status()["pods"], &tenant.status()["stdout"]], ["1/1", "NodeFolder"]));

    tenant.kubectl("delete lp logs");
    let kinds = "deployments,pods,services,configmaps,secrets,networkpolicies,poddisruptionbudgets";
    eventually(90, || equal(tenant.kubectl(&format!("get {kinds} -l {AGGREGATORS} -o name")), ""));
    let after = tenant.pods("app.kubernetes.io/name=web").remove(0);
    assert_eq!(after["metadata"]["uid"], pod["metadata"]["uid"]);
    assert_eq!(after["status"]["containerStatuses"], pod["status"]["containerStatuses"]);
    assert_eq!(after["status"]["initContainerStatuses"][0]["restartCount"], 0);
    tenant.kubectl("delete deployment web --cascade=foreground --wait=false");
}

#[test]
fn nothing_is_lost_when_aggregators_go_during_an_outage_of_the_store() {
    let tenant = Tenant::privileged("outage");
    tenant.store.set(ProxyMode::Closed);
    tenant.start(OUTPUT, "");
    let lines = print_lines(30_000);
    tenant.apply(&deployment("web", "shop", &format!("{lines}; echo; {KEEP_RUNNING}")));
    tenant.apply(&job("early", "shop", &lines));
    tenant.until_complete("early");
    eventually(60, || {
        contains(tenant.condition("logs", "Delivering"), "False/SinkFailing: sink search: no answer from")
    });
    tenant.kubectl(&format!("delete pod {} --force --grace-period=0", tenant.pod_names(AGGREGATORS)[0]));
    tenant.apply(&job("during", "shop", &lines));
    tenant.kubectl("rollout restart deployment logs-millrace");
    tenant.kubectl("rollout status deployment logs-millrace --timeout=180s");
    tenant.until_complete("during");
    contains(tenant.kubectl("events --for lp/logs"), "SinkFailing").unwrap();
    tenant.store.set(ProxyMode::Open);
    for name in ["web", "early", "during"] {
        tenant.until_each_once(name, "output", 30_000);
    }
}

#[test]
fn a_new_pod_over_the_same_volume_doubles_nothing() {
    let tenant = Tenant::privileged("volume");
    tenant.start(&FILES.replace("*.log", "*.log*"), "");
    tenant.create_volumes(1);
    tenant.create_claim();
    let runs = [
        ("run-1", "true", "0 999"),
        ("run-2", "true", "1000 1999"),
        ("run-3", "mv a.log a.log.1; gzip a.log.1", "2000 2999"),
        ("run-4", "cp a.log a.log.2; : >a.log", "3000 3999"),
    ];
    for (name, before, range) in runs {
        tenant.run_on_claim(name, "shop", &format!("{before}; seq {range} | sed 's/^/line /' >>a.log"));
    }
    tenant.until_each_once("run", "files", 4000);
    assert_eq!(tenant.received(), 4000);
}

#[test]
fn the_shop_example_takes_output_files_and_log4j_and_a_kerberized_hbase_takes_a_million_lines_too() {
    let tenant = Tenant::privileged("shop");
    let rig = Rig::optimized();
    let host = cluster::host().to_string();
    let mut kdc = Kdc::start(&rig, cluster::host(), &host);
    let root = format!("file://{}", rig.path("hbase").display());
    let mut hbase = Hbase::start_with_kerberos(&rig, &host, &root, &["privacy"]);
    tenant.kubectl(&format!("create secret generic hbase --from-file=keytab={}", rig.path("logs.keytab").display()));
    let rows = hbase_sink(&hbase, &kdc, "shop");
    let shop = example("shop-elasticsearch.yaml", &[("elasticsearch:9200", &tenant.store.address.to_string())]);
    tenant.apply(&format!("{shop}    - {rows}\n"));
    tenant.until_ready("shop");
    let line = |text: &str| format!("2026-12-14 09:00:00,123 [main] ERROR com.example.Pay - {text}");
    let script = format!(
        "echo '{}'; printf '{}\\njava.io.IOException: x\\n\\tat a.B.c(B.java:3)\\n' >/var/log/shop/a.log; {KEEP_RUNNING}",
        line("printed"),
        line("filed")
    );
    tenant.apply(&pod("cart", "shop", &script));
    tenant.kubectl("wait pod/cart --for=condition=Ready --timeout=120s");

    let port = millrace_e2e::free_port();
    let mut forward = std::process::Command::new("kubectl");
    forward.args(["-n", &tenant.name, "port-forward", "cart", &format!("{port}:41414")]);
    let _forward = Process::start(forward, &rig.path("port-forward"));
    millrace_e2e::connect(port);
    millrace_e2e::java::log_with_log4j2(&rig, port, 1, &line("appended").replace(',', "."));

    let expected = ["appended", "filed\njava.io.IOException: x\n\tat a.B.c(B.java:3)", "printed"];
    let sorted = |mut messages: Vec<String>| {
        messages.sort();
        equal(messages, expected)
    };
    let filter = json!([{"term": {"level": "ERROR"}}, {"range": {"@timestamp": {"lt": "2026-12-15"}}}]);
    let of_that_day = json!({"bool": {"filter": filter}});
    eventually(90, || sorted(tenant.search.messages("shop-2*", of_that_day.clone())));
    eventually(90, || {
        sorted(hbase.rows("shop").iter().map(|row| row["cells"]["message"].as_str().unwrap().into()).collect())
    });
    check_a_million_rows(&tenant, &mut hbase, &mut kdc);
}

fn hbase_sink(hbase: &Hbase, kdc: &Kdc, table: &str) -> String {
    let login = kdc.login("{secretKeyRef: {name: hbase, key: keytab}}");
    let place = format!("zookeeper: ['{}'], table: {table}, columnFamily: cf", hbase.zookeeper);
    format!("{{name: rows, hbase: {{{place}, createTable: true, {login}}}}}")
}

/// Halfway, the aggregators' tickets expire, and the KDC and the region server restart, so they must log in anew.
fn check_a_million_rows(tenant: &Tenant, hbase: &mut Hbase, kdc: &mut Kdc) {
    const LINES: u64 = 1_000_000;
    let sink = hbase_sink(hbase, kdc, "million");
    let spec = format!("selector: {{matchLabels: {{app: bulk}}}}, sources: [{FILES}], sinks: [{sink}]");
    tenant.apply(&cluster::pipeline("logs", &spec));
    tenant.until_ready("logs");
    tenant.apply(&pod("bulk", "bulk", KEEP_RUNNING));
    tenant.until_running("bulk");
    let write = |from: u64, to: u64| {
        let lines = format!("awk 'BEGIN {{ for (n = {from}; n < {to}; n++) print \"line \" n }}' >>/var/log/app/a.log");
        tenant.try_kubectl("exec -i bulk -c app -- sh", &lines).unwrap();
    };
    let delivered = || tenant.total_metric(AGGREGATORS, "millrace_sink_delivered_events_total");
    let aggregators =
        || Vec::from_iter(tenant.pods(AGGREGATORS).iter().map(|pod| pod["status"]["containerStatuses"].clone()));
    let before = aggregators();
    write(0, LINES / 2);
    eventually(240, || equal(delivered(), LINES / 2));

    kdc.process.kill();
    sleep(Kdc::TICKET_LIFETIME.as_millis() as u64);
    hbase.region_servers[0].1.kill();
    write(LINES / 2, LINES);
    tenant.until_condition("Delivering", "no answer from");
    kdc.process.start_again();
    hbase.region_servers[0].1.start_again();
    eventually(400, || equal(delivered(), LINES));
    assert_eq!(eventually(120, || hbase.client.try_ask("count million")), json!([LINES, LINES]));
    assert_eq!(aggregators(), before);
}

#[test]
fn the_guide_for_an_applications_files_gives_the_event_that_it_shows() {
    let tenant = Tenant::restricted("guide");
    let store = tenant.store.address.to_string();
    let guide = Guide::read("application-files", &[("elasticsearch:9200", &store), ("shop-%Y.%m.%d", &tenant.name)]);
    tenant.apply(&guide.block("yaml"));
    tenant.until_ready("shop");
    tenant.apply(&pod(
        "cart",
        "shop",
        &format!("printf '{}' >/var/log/shop/a.log; {KEEP_RUNNING}", guide.block("log")),
    ));
    eventually(120, || guide.shows(&tenant.search.documents(&tenant.name).pop().unwrap_or_default()));
}
