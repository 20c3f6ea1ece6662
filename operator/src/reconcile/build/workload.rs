//! The aggregators' pods. Nothing of the pipeline that can be reloaded is in them, so an edit restarts none.

use millrace_crds::*;
use millrace_sinks::naming;
use millrace_transform::template::Template;
use serde_json::{Value, json};
use std::collections::BTreeSet;

use super::CONFIG_FILE;
use crate::{Settings, names, pki};

/// The time that an ending aggregator has to deliver or hand over its backlog.
const GRACE_SECONDS: u64 = 120;
/// Tells the two workloads' pods apart.
pub const DISK_LABEL: &str = "millrace.dev/disk";

fn selector(pipeline: &LogPipeline, is_lasting: bool) -> Value {
    let mut labels = names::aggregator_labels(pipeline);
    labels[DISK_LABEL] = if is_lasting { "lasting" } else { "ephemeral" }.into();
    labels
}

pub fn deployment(pipeline: &LogPipeline, replicas: i32, secrets: &names::SecretKeys, settings: &Settings) -> Value {
    json!({
        "replicas": replicas,
        "selector": {"matchLabels": selector(pipeline, false)},
        // A pod that ends must have a sibling to hand its backlog to.
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        "revisionHistoryLimit": 2,
        "template": pod(pipeline, false, secrets, settings),
    })
}

pub fn stateful_set(
    pipeline: &LogPipeline,
    replicas: i32,
    storage: &Storage,
    secrets: &names::SecretKeys,
    settings: &Settings,
) -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": storage.storage_class_name, "resources": {"requests": {"storage": storage.size}}});
    json!({
        "replicas": replicas,
        "selector": {"matchLabels": selector(pipeline, true)},
        "serviceName": names::hop(pipeline),
        "podManagementPolicy": "Parallel",
        // The operator lowers the count only once the queues are empty. Whoever else deletes the set must leave them.
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Delete"},
        "revisionHistoryLimit": 2,
        "template": pod(pipeline, true, secrets, settings),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    })
}

fn pod(pipeline: &LogPipeline, is_lasting: bool, secrets: &names::SecretKeys, settings: &Settings) -> Value {
    let spec = &pipeline.spec.aggregator;
    let name = names::main(pipeline);
    let mut args = vec![
        "aggregator".into(),
        format!("--file={}/{CONFIG_FILE}", mounts::CONFIG),
        format!("--listen=:{HOP_PORT}"),
        format!("--admin=:{ADMIN_PORT}"),
        format!("--data-dir={}", mounts::DATA),
        format!("--tls-dir={}/{}", mounts::IDENTITY, pipeline.name()),
        format!("--drain-timeout={}s", GRACE_SECONDS - 5),
        "--tap".into(),
    ];
    let mut identity = pki::projection(&name, "aggregator", pipeline.name());
    identity["secret"]["optional"] = false.into();
    let mut volumes = vec![
        json!({"name": "config", "configMap": {"name": name}}),
        json!({"name": "identity", "projected": {"sources": [identity]}}),
    ];
    let mount = |name: &str, path: &str| json!({"name": name, "mountPath": path});
    let mut mounted =
        vec![mount("config", mounts::CONFIG), mount("identity", mounts::IDENTITY), mount("data", mounts::DATA)];
    if !is_lasting {
        args.extend(["--ephemeral".into(), format!("--siblings={}", names::hop_address(pipeline))]);
        volumes.push(json!({"name": "data", "emptyDir": {}}));
    }
    if !secrets.is_empty() {
        let mut volume = names::secrets_volume("secrets", secrets);
        // A pod that waits for its Secret says so, and the pods before it go on running.
        volume["projected"]["sources"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|source| source["secret"]["optional"] = false.into());
        volumes.push(volume);
        mounted.push(mount("secrets", mounts::SECRETS));
    }
    let paths = pipeline.spec.sinks.iter().filter_map(|sink| Template::new(&sink.file.as_ref()?.path).ok());
    for (number, folder) in paths.map(|path| naming::fixed_folder(&path)).collect::<BTreeSet<_>>().iter().enumerate() {
        volumes.push(json!({"name": format!("files-{number}"), "emptyDir": {}}));
        mounted.push(mount(&format!("files-{number}"), folder));
    }
    let mut labels = selector(pipeline, is_lasting);
    labels[names::MANAGED_BY] = names::MANAGER.into();
    labels["app.kubernetes.io/name"] = "millrace".into();
    labels[INJECT] = "false".into();
    let spread = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|key| {
        json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": names::aggregator_labels(pipeline)}})
    });
    json!({
        "metadata": {"labels": labels},
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": settings.aggregator_pod_security_context,
            "imagePullSecrets": settings.image_pull_secrets,
            "nodeSelector": spec.node_selector,
            "tolerations": spec.tolerations,
            "priorityClassName": spec.priority_class_name,
            "topologySpreadConstraints": spread,
            "volumes": volumes,
            "containers": [{
                "name": "aggregator",
                "image": settings.image,
                "imagePullPolicy": settings.image_pull_policy,
                "args": args,
                "ports": [{"name": "hop", "containerPort": HOP_PORT}, {"name": "millrace-admin", "containerPort": ADMIN_PORT}],
                "readinessProbe": {"httpGet": {"path": "/readyz", "port": ADMIN_PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
                "livenessProbe": {"httpGet": {"path": "/healthz", "port": ADMIN_PORT}, "periodSeconds": 20, "timeoutSeconds": 10, "failureThreshold": 6},
                "resources": spec.resources.as_ref().unwrap_or(&settings.aggregator_resources),
                "securityContext": names::restricted(),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": mounted,
            }],
        },
    })
}
