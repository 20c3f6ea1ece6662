//! The names and labels of what the operator makes for a pipeline.

use kube::{Resource, ResourceExt};
use millrace_crds::{HOP_PORT, LogPipeline, PIPELINE_LABEL, Sink, Source, mounts};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const MANAGER: &str = "millrace";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT: &str = "app.kubernetes.io/component";
/// Selects everything that the operator has made.
pub const OURS: &str = "app.kubernetes.io/managed-by=millrace";

/// The aggregators' workload, their ConfigMap and Secret, and the Service of their listeners.
pub fn main(pipeline: &LogPipeline) -> String {
    format!("{}-millrace", pipeline.name())
}

/// The headless Service.
pub fn hop(pipeline: &LogPipeline) -> String {
    format!("{}-millrace-hop", pipeline.name())
}

/// The account that may read pod logs, its binding, and the Secret with its token.
pub fn log_access(pipeline: &LogPipeline) -> String {
    format!("{}-millrace-logs", pipeline.name())
}

pub fn hop_host(pipeline: &LogPipeline) -> String {
    format!("{}.{}.svc", hop(pipeline), pipeline.namespace().unwrap_or_default())
}

pub fn hop_address(pipeline: &LogPipeline) -> String {
    format!("{}:{HOP_PORT}", hop_host(pipeline))
}

pub fn aggregator_labels(pipeline: &LogPipeline) -> Value {
    json!({PIPELINE_LABEL: pipeline.name(), COMPONENT: "aggregator"})
}

pub fn metadata(pipeline: &LogPipeline, name: String) -> Value {
    json!({
        "name": name,
        "namespace": pipeline.namespace(),
        "labels": {MANAGED_BY: MANAGER, "app.kubernetes.io/name": "millrace", PIPELINE_LABEL: pipeline.name()},
        "ownerReferences": [pipeline.controller_owner_ref(&())],
    })
}

/// Secrets' keys, each as the Secret's name and the key.
pub type SecretKeys = BTreeSet<(String, String)>;

/// Points credentials at the files where their Secrets are mounted, and notes which those are.
pub fn mount_credentials<'a>(sources: impl IntoIterator<Item = &'a mut Source>, sinks: &'a mut [Sink]) -> SecretKeys {
    let all =
        sources.into_iter().flat_map(Source::credentials_mut).chain(sinks.iter_mut().flat_map(Sink::credentials_mut));
    let mounted = all.filter_map(|(_, credential)| {
        let secret = credential.secret_key_ref.take()?;
        credential.file = Some(format!("{}/{}/{}", mounts::SECRETS, secret.name, secret.key));
        Some((secret.name, secret.key))
    });
    mounted.collect()
}

/// One volume with just these keys. A Secret that is missing leaves its files out, and holds up no pod.
pub fn secrets_volume(name: &str, keys: &SecretKeys) -> Value {
    let source = |(secret, key): &(String, String)| json!({"secret": {"name": secret, "optional": true, "items": [{"key": key, "path": format!("{secret}/{key}")}]}});
    json!({"name": name, "projected": {"sources": keys.iter().map(source).collect::<Vec<_>>()}})
}

/// What the `restricted` Pod Security level asks of a container, and a root file system that cannot be written.
pub fn restricted() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}
