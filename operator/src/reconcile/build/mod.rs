//! The objects that a pipeline should have, as a pure function of it.

mod workload;

use millrace_crds::*;
use serde_json::{Value, json};
use std::net::Ipv4Addr;

pub use workload::DISK_LABEL;

use crate::{Settings, names};

pub const CONFIG_FILE: &str = "pipeline.json";

/// How many aggregators there are to be of each kind. Both exist while `storage` is being added or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plan {
    pub ephemeral: Option<i32>,
    pub lasting: Option<i32>,
    /// Lasting aggregators from this ordinal on are to take no more events.
    pub retire_from: Option<i32>,
}

/// The workloads come last, so that their pods find the rest in place.
pub fn objects(pipeline: &LogPipeline, plan: Plan, settings: &Settings) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: String, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": names::metadata(pipeline, name), "spec": spec});
    let name = || names::main(pipeline);
    let labels = names::aggregator_labels(pipeline);
    let (config, secrets) = configuration(pipeline, plan);
    let ports = listener_ports(pipeline);
    let hop = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "tcp-hop", "port": HOP_PORT}]});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": names::metadata(pipeline, name()), "data": {CONFIG_FILE: config.to_string()}}),
        object("v1", "Service", names::hop(pipeline), hop),
    ];
    if !ports.is_empty() {
        let named = ports.iter().map(|(protocol, port)| json!({"name": format!("{}-{port}", protocol.to_lowercase()), "protocol": protocol, "port": port}));
        objects.push(object("v1", "Service", name(), json!({"selector": labels, "ports": named.collect::<Vec<_>>()})));
    }
    if settings.network_policies {
        let local = ports
            .iter()
            .copied()
            .chain([("TCP", HOP_PORT)])
            .map(|(protocol, port)| json!({"protocol": protocol, "port": port}));
        // Prometheus, the operator and the API server's proxy reach the admin port from elsewhere.
        let ingress = json!([{"from": [{"podSelector": {}}], "ports": local.collect::<Vec<_>>()}, {"ports": [{"protocol": "TCP", "port": ADMIN_PORT}]}]);
        let spec = json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress"], "ingress": ingress});
        objects.push(object("networking.k8s.io/v1", "NetworkPolicy", name(), spec));
    }
    let budget =
        json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    objects.push(object("policy/v1", "PodDisruptionBudget", name(), budget));
    if let Some(autoscaling) = &pipeline.spec.aggregator.autoscaling {
        let target = json!({"type": "AverageValue", "averageValue": autoscaling.target_cpu});
        let spec = json!({
            "scaleTargetRef": {"apiVersion": "millrace.dev/v1alpha1", "kind": "LogPipeline", "name": pipeline.name()},
            "minReplicas": autoscaling.min_replicas,
            "maxReplicas": autoscaling.max_replicas,
            // Not the backlog: when a sink is down, more aggregators would not help.
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        });
        objects.push(object("autoscaling/v2", "HorizontalPodAutoscaler", name(), spec));
    }
    objects.extend(plan.ephemeral.map(|replicas| {
        object("apps/v1", "Deployment", name(), workload::deployment(pipeline, replicas, &secrets, settings))
    }));
    let lasting = plan.lasting.zip(pipeline.spec.aggregator.storage.as_ref());
    objects.extend(lasting.map(|(replicas, storage)| {
        object(
            "apps/v1",
            "StatefulSet",
            name(),
            workload::stateful_set(pipeline, replicas, storage, &secrets, settings),
        )
    }));
    objects
}

fn listener_ports(pipeline: &LogPipeline) -> Vec<(&'static str, u16)> {
    let listeners = pipeline.spec.sources.iter().filter(|source| !source.runs_on_sidecar());
    let ports = listeners.filter_map(|source| Some((source.listener()?.port, source.forward.is_some())));
    ports
        .flat_map(|(port, has_heartbeats)| [("TCP", port)].into_iter().chain(has_heartbeats.then_some(("UDP", port))))
        .collect()
}

/// The pipeline as aggregators run it, with files in place of Secrets, and the Secrets that they must mount.
fn configuration(pipeline: &LogPipeline, plan: Plan) -> (Value, names::SecretKeys) {
    let mut spec = pipeline.spec.clone();
    let (for_sidecars, mut own): (Vec<_>, Vec<_>) =
        spec.sources.iter_mut().partition(|source| source.runs_on_sidecar());
    names::mount_credentials(for_sidecars, &mut []);
    own.iter_mut().filter_map(|source| source.bind_mut()).for_each(|bind| *bind = Some(Ipv4Addr::UNSPECIFIED.into()));
    let secrets = names::mount_credentials(own, &mut spec.sinks);
    let name = pipeline.name();
    let namespace = &pipeline.metadata.namespace;
    let uid = &pipeline.metadata.uid;
    let generation = pipeline.metadata.generation;
    let mut metadata = json!({"name": name, "namespace": namespace, "uid": uid, "generation": generation});
    if let Some(ordinal) = plan.retire_from {
        metadata["annotations"] = json!({RETIRE_FROM: ordinal.to_string()});
    }
    (json!({"apiVersion": "millrace.dev/v1alpha1", "kind": "LogPipeline", "metadata": metadata, "spec": spec}), secrets)
}

#[cfg(test)]
mod tests;
