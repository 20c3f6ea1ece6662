//! What is refused, and what never is.

use millrace_e2e::{
    cluster::{self, KEEP_RUNNING, pipeline, pod},
    contains, equal, eventually,
};
use serde_json::{Value, json};

use crate::tenant::{AGGREGATORS, FILES, OUTPUT, OUTPUT_BY_SIDECAR, Tenant};

#[test]
fn an_invalid_pipeline_is_refused_with_its_field_and_what_is_allowed() {
    let tenant = Tenant::restricted("invalid");
    for (sources, more, expected) in [
        ("{name: a}", "", "spec.sources[0]: Invalid value: \"object\": needs exactly one of: file, stdout"),
        ("{name: a, file: {path: [/a/b]}}", "", "unknown field \"spec.sources[0].file.path\""),
        ("{name: a, file: {paths: [/a/b], start: middle}}", "", "supported values: \"beginning\", \"end\""),
        (
            "{name: a, file: {paths: [/var/run/secrets/*/token]}}",
            "",
            "spec.sources[0].file.paths[0]: /var/run/secrets cannot be shared",
        ),
        (
            OUTPUT,
            "transforms: [{set: {fields: {a: '${kubernetes.namespace}'}}}]",
            "pods have no field kubernetes.namespace;",
        ),
        ("{name: a, exec: {command: [id]}}", "", "spec.sources[0].exec: runs on plain hosts only"),
        ("{name: a, forward: {port: 24224, sharedKey: {file: /etc/passwd}}}", "", "in a cluster, use secretKeyRef"),
        (
            OUTPUT,
            "transforms: [{regex: {pattern: '(?<a>'}}]",
            "spec.transforms[0].regex.pattern: is not a valid regular expression",
        ),
        (
            OUTPUT,
            "sidecar: {resources: {requests: {cpu: 100}}}",
            "spec.sidecar.resources.requests.cpu: must be at most 2",
        ),
        (OUTPUT, "transforms: [{drop: {}, when: {not: {field: a, equal: b}}}]", "did you mean `equals`?"),
    ] {
        let refusal = tenant.try_kubectl("apply -f -", &tenant.pipeline(sources, more)).unwrap_err();
        contains(refusal.replace("Invalid value: needs", "Invalid value: \"object\": needs"), expected).unwrap();
    }
    contains(tenant.kubectl("explain lp.spec.sinks.elasticsearch.index"), "The index or data stream").unwrap();
    for example in ["shop-elasticsearch", "log4j-hbase", "profiles-hbase-hive", "haproxy-hdfs"] {
        let text = millrace_e2e::example(&format!("{example}.yaml"), &[]);
        tenant.try_kubectl("apply --dry-run=server -f -", &text).unwrap();
    }
}

#[test]
fn a_pipeline_gives_its_author_nothing_that_they_lacked() {
    let tenant = Tenant::restricted("permissions");
    tenant.kubectl("create secret generic store --from-literal=password=hunter2");
    let grant = |role: &str, rule: &str| {
        tenant.kubectl(&format!("create role {role} {rule}"));
        tenant.kubectl(&format!("create rolebinding {role} --role={role} --user=ann"));
    };
    let with_password = |sources: &str| {
        let credentials = "username: ann, password: {secretKeyRef: {name: store, key: password}}";
        tenant.pipeline(sources, "").replace("index:", &format!("{credentials}, index:"))
    };
    let text = with_password(OUTPUT);
    let refused = |expected: &str| {
        eventually(10, || {
            let refusal = tenant.try_kubectl("create --as=ann --dry-run=server -f -", &text).err();
            contains(refusal.unwrap_or_default(), expected)
        })
    };
    grant("pipelines", "--verb=create --resource=logpipelines");
    refused("ann may not read pod logs");
    grant("logs", "--verb=get --resource=pods/log");
    refused("ann may not run pods");
    grant("pods", "--verb=create --resource=pods");
    refused("spec.sinks[0].elasticsearch.password: ann may not read the Secret store");
    grant("store", "--verb=get --resource=secrets --resource-name=store");
    let with_events = with_password("{name: events, events: {}}");
    let refusal = tenant.try_kubectl("create --as=ann --dry-run=server -f -", &with_events).unwrap_err();
    contains(refusal, "spec.sources[0].events: ann may not list events").unwrap();
    tenant.kubectl("create serviceaccount archive");
    let with_account = tenant.pipeline(OUTPUT, "aggregator: {serviceAccountName: archive}");
    let refusal = tenant.try_kubectl("create --as=ann --dry-run=server -f -", &with_account).unwrap_err();
    contains(refusal, "spec.aggregator.serviceAccountName: ann may not act as the ServiceAccount archive").unwrap();
    eventually(10, || tenant.try_kubectl("create --as=ann --dry-run=server -f -", &text));
    grant("account", "--verb=impersonate --resource=serviceaccounts --resource-name=archive");
    eventually(10, || tenant.try_kubectl("create --as=ann -f -", &with_account));
    tenant.until_ready("logs");
    let aggregator = &tenant.get("pods -l millrace.dev/pipeline=logs")["items"][0]["spec"];
    assert_eq!(
        [&aggregator["serviceAccountName"], &aggregator["automountServiceAccountToken"]],
        [&json!("archive"), &json!(false)]
    );
    tenant.kubectl("create role scale --verb=get,patch --resource=logpipelines/scale");
    tenant.kubectl("create rolebinding scale --role=scale --user=ann --user=bob");
    let scale = |user: &str| {
        let patch = json!({"spec": {"replicas": 3}});
        let flags = format!("--type=merge --dry-run=server --as={user}");
        tenant.try_kubectl(&format!("patch lp logs --subresource=scale {flags} -p {patch}"), "")
    };
    eventually(10, || scale("ann"));
    contains(scale("bob").unwrap_err(), "takes permission to create pods").unwrap();

    let script = format!("ln -s /run/millrace/identity/logs/tls.key /var/log/app/key.log; echo line 0; {KEEP_RUNNING}");
    tenant.apply(&with_password(&format!("{OUTPUT}, {FILES}")));
    tenant.until_ready("logs");
    tenant.apply(&pod("cart", "shop", &script));
    tenant.until_each_once("cart", "output", 1);
    eventually(20, || contains(tenant.kubectl("logs cart -c millrace"), "leads out of the folders"));
    assert_eq!(tenant.search.total(&tenant.name), 1);
    assert!(!tenant.get("pod cart").to_string().contains("\"store\""), "the sink's Secret reached a sidecar");
    let everything =
        tenant.kubectl("get lp,configmaps,pods,events -o json") + &tenant.kubectl(&format!("logs -l {AGGREGATORS}"));
    assert!(!everything.contains("hunter2"));

    let container = json!({
        "name": "peek",
        "image": "unused",
        "volumeMounts": [{"name": "millrace-own-identity", "mountPath": "/x"}],
        "securityContext": cluster::security_context(),
    });
    let patch = json!({"spec": {"ephemeralContainers": [container]}});
    let debug = format!("patch pod cart --subresource=ephemeralcontainers -p {patch}");
    contains(tenant.try_kubectl(&debug, "").unwrap_err(), "only the millrace container may mount").unwrap();
    let targeting = debug.replace(
        r#""volumeMounts":[{"name":"millrace-own-identity","mountPath":"/x"}]"#,
        r#""targetContainerName":"millrace""#,
    );
    contains(tenant.try_kubectl(&targeting, "").unwrap_err(), "may target the millrace container").unwrap();
    tenant.kubectl(&targeting.replace(r#":"millrace""#, r#":"app""#));
    contains(tenant.try_kubectl("set image pod/cart millrace=other", "").unwrap_err(), "cannot be changed").unwrap();
}

/// A sidecar that trusts the aggregators of the pipeline `logs`, and has the certificate of the pipeline `other`.
fn foreign_sidecar(tenant: &Tenant, name: &str, security_flag: &str) -> Value {
    let item = |secret: &str, key: &str, path: &str| json!({"secret": {"name": secret, "items": [{"key": key, "path": path}]}});
    let certificates = [
        item("logs-millrace", "ca.crt", "ca.crt"),
        item("other-millrace", "sidecar.crt", "tls.crt"),
        item("other-millrace", "sidecar.key", "tls.key"),
    ];
    let config = pipeline("logs", "sources: [{name: a, file: {paths: [/config/*]}}], sinks: [{name: b, console: {}}]");
    let config_file = json!({"path": "p.yaml", "fieldRef": {"fieldPath": "metadata.annotations['pipeline']"}});
    let mut pod = pod(name, "none", "");
    pod["metadata"]["annotations"] = json!({"pipeline": config});
    pod["spec"]["volumes"] = json!([
        {"name": "tls", "projected": {"sources": certificates}},
        {"name": "config", "downwardAPI": {"items": [config_file]}},
        {"name": "data", "emptyDir": {}},
    ]);
    let to = format!("--to=logs-millrace-hop.{}.svc:24681", tenant.name);
    let mounts = ["tls", "config", "data"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    pod["spec"]["containers"] = json!([{
        "name": "sidecar",
        "image": cluster::image(),
        "args": ["sidecar", "--file=/config/p.yaml", "--data-dir=/data", to, security_flag],
        "volumeMounts": mounts,
        "securityContext": cluster::security_context(),
    }]);
    pod
}

#[test]
fn a_client_without_the_pipelines_certificate_is_turned_away() {
    let tenant = Tenant::restricted("stranger");
    tenant.start(OUTPUT, "aggregator: {replicas: 1}");
    tenant.apply(&tenant.named_pipeline("other", "other", OUTPUT, "aggregator: {replicas: 1}"));
    tenant.until_ready("other");
    let aggregator = tenant.pod_names(AGGREGATORS).remove(0);
    let rejected = || tenant.try_metric(&aggregator, "millrace_aggregator_rejected_connections_total reason=\"tls\"");
    for (name, security_flag) in [("foreign", "--tls-dir=/tls"), ("plain", "--plaintext")] {
        // The series appears with the first rejection.
        let before = rejected().unwrap_or(0);
        tenant.apply(&foreign_sidecar(&tenant, name, security_flag));
        eventually(90, || equal(rejected()? > before + 1, true));
        tenant.kubectl(&format!("delete pod {name} --grace-period=1"));
    }
    assert_eq!(tenant.metric(&aggregator, "millrace_sink_received_events_total"), 0);
}

#[test]
fn a_pod_that_would_be_refused_with_a_sidecar_runs_without_one_and_is_named() {
    let tenant = Tenant::restricted("quota");
    tenant.start(OUTPUT_BY_SIDECAR, "aggregator: {replicas: 1}");
    tenant.kubectl("create quota tight --hard=requests.memory=100Mi");
    eventually(30, || equal(tenant.get("quota tight")["status"]["used"]["requests.memory"].clone(), "64Mi"));
    let mut pod = pod("snug", "shop", KEEP_RUNNING);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": "36Mi"}});
    tenant.apply(&pod);
    assert!(tenant.get("pod snug")["spec"]["initContainers"].is_null());
    contains(tenant.get("pod snug")["metadata"]["annotations"].to_string(), "exceeded quota").unwrap();
    eventually(40, || equal(tenant.status()["podsWithoutSidecar"].clone(), json!(["snug"])));
    assert_eq!(tenant.status()["pods"], "0/1");
}

#[test]
fn nested_volumes_and_a_listener_on_the_applications_port_hold_up_no_pod() {
    let tenant = Tenant::restricted("awkward");
    let files = "{name: files, file: {paths: ['/var/log/app/**/*.log']}}";
    tenant.start(&format!("{files}, {{name: web, http: {{port: 8080}}}}"), "aggregator: {replicas: 1}");
    let script = format!("sleep 2; httpd -p 8080 && echo line 0 >/var/log/app/audit/a.log; {KEEP_RUNNING}");
    let mut pod = pod("cart", "shop", &script);
    pod["spec"]["volumes"] = json!([{"name": "outer", "emptyDir": {}}, {"name": "inner", "emptyDir": {}}]);
    let container = &mut pod["spec"]["containers"][0];
    container["ports"] = json!([{"containerPort": 8080}]);
    container["volumeMounts"] =
        json!([{"name": "outer", "mountPath": "/var/log/app"}, {"name": "inner", "mountPath": "/var/log/app/audit"}]);
    tenant.apply(&pod);
    tenant.until_each_once("cart", "files", 1);
    contains(tenant.kubectl("logs cart -c millrace"), "declares port 8080").unwrap();
}
