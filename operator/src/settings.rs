use millrace_crds::{Resources, Span};
use serde::Deserialize;
use serde_json::Value;

/// What only an administrator decides. The chart writes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// The operator's own namespace.
    pub namespace: String,
    /// The name of its Service and webhook configurations, and the start of its other objects' names.
    pub name: String,
    pub webhook_port: u16,
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<Value>,
    pub sidecar_resources: Resources,
    pub aggregator_resources: Resources,
    pub aggregator_pod_security_context: Value,
    /// The kubelet's `podLogsDir`, unless sidecars are never to mount it.
    pub node_log_folder: Option<String>,
    pub network_policies: bool,
    pub certificate_lifetime: Span,
}
