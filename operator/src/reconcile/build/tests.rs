use super::*;
use crate::testing::{pipeline, settings};

const TWO: Plan = Plan { ephemeral: Some(2), lasting: None, retire_from: None };

fn object(spec: &str, kind: &str) -> Value {
    objects(&pipeline(spec), TWO, &settings()).into_iter().rfind(|object| object["kind"] == kind).unwrap()
}

#[test]
fn everything_belongs_to_the_pipeline_and_the_workload_comes_last() {
    let all = objects(&pipeline("sources: [{name: a, stdout: {}}]"), TWO, &settings());
    let kinds: Vec<_> = all.iter().map(|object| &object["kind"]).collect();
    assert_eq!(kinds, ["ConfigMap", "Service", "NetworkPolicy", "PodDisruptionBudget", "Deployment"]);
    assert!(all.iter().all(|object| object["metadata"]["ownerReferences"][0]["uid"] == "u"));
}

#[test]
fn an_edit_restarts_no_aggregator() {
    let edited = "sources: [{name: b, http: {port: 8888, listenOn: aggregator}}], transforms: [{json: {}}], aggregator: {queueSize: 2Gi}";
    assert_eq!(object("sources: [{name: a, stdout: {}}]", "Deployment"), object(edited, "Deployment"));
}

#[test]
fn listeners_get_a_service_and_are_kept_to_the_namespace() {
    let spec = "sources: [{name: a, forward: {port: 24224, listenOn: aggregator}}, {name: b, http: {port: 8888}}]";
    let ports = json!([{"name": "tcp-24224", "protocol": "TCP", "port": 24224}, {"name": "udp-24224", "protocol": "UDP", "port": 24224}]);
    assert_eq!(object(spec, "Service")["spec"]["ports"], ports);
    let ingress = &object(spec, "NetworkPolicy")["spec"]["ingress"];
    assert_eq!((&ingress[0]["from"], &ingress[0]["ports"][0]["port"]), (&json!([{"podSelector": {}}]), &json!(24224)));
    assert_eq!(ingress[1], json!({"ports": [{"protocol": "TCP", "port": ADMIN_PORT}]}));
}

#[test]
fn aggregators_mount_only_the_keys_that_they_use() {
    let spec = "sources: [{name: a, forward: {port: 24224, sharedKey: {secretKeyRef: {name: apps, key: k}}}}],
        sinks: [{name: b, elasticsearch: {hosts: ['http://e'], apiKey: {secretKeyRef: {name: store, key: k}}}}]";
    let volumes = &object(spec, "Deployment")["spec"]["template"]["spec"]["volumes"];
    let only = json!([{"secret": {"name": "store", "optional": false, "items": [{"key": "k", "path": "store/k"}]}}]);
    assert_eq!(volumes[3]["projected"]["sources"], only);
    assert!(object(spec, "ConfigMap")["data"][CONFIG_FILE].as_str().unwrap().contains("/run/millrace/secrets/store/k"));
}
