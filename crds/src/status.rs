use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw. Rates and lags are updated only when they change by a good part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LogPipelineStatus {
    /// `Ready`: the pipeline is valid, all of its aggregators run this generation, and a node agent reports wherever
    /// one is needed. `Delivering`: no sink is failing. `Collecting`: every matching pod has a sidecar or an agent that
    /// can do what this generation asks. A loss makes one of the last two false for an hour.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Where the aggregators of a `ClusterLogPipeline` are, with the Secrets that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregator_namespace: Option<String>,
    /// The number of aggregator pods.
    pub replicas: i32,
    /// The number of aggregators that accept events.
    pub ready_aggregators: i32,
    /// The aggregator pods' label selector, for autoscalers.
    pub selector: String,
    /// Pods that a sidecar or the node agent reads, out of those that match and have not opted out, as in `3/4`.
    pub pods: String,
    /// The first few pods that need a sidecar and have none.
    pub pods_without_sidecar: Vec<String>,
    /// The first few pods whose sidecars lack a folder, a Secret or a setting that the pipeline now needs.
    pub pods_to_restart: Vec<String>,
    /// The first few nodes with pods for the node agent, from which no agent reports.
    pub nodes_without_agent: Vec<String>,
    /// How the pods' output is read: by the `Agent`, or by sidecars from the `NodeFolder` or the `LogApi` (which can
    /// miss lines).
    pub stdout: String,
    /// Events arriving at the aggregators.
    pub events_per_second: i64,
    /// How long the oldest undelivered event has been queued.
    pub lag_seconds: i64,
    /// Events that the running aggregators, and the sidecars that reported to them, have counted as lost.
    pub lost_events: i64,
    /// Bytes of files that were gone before those sidecars could read them.
    pub lost_bytes: i64,
    /// Each sink's state.
    pub sinks: Vec<SinkStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SinkStatus {
    /// The sink's name.
    pub name: String,
    /// How long its oldest undelivered event has been queued.
    pub lag_seconds: i64,
    /// Events that are set aside until their destination takes them, as while an index is blocked.
    pub held: i64,
    /// Events that it refused, and that `millrace replay` can send again.
    pub dead_letters: i64,
    /// Why it is failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
