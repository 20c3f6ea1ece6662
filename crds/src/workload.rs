use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::{Quantity, Size};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AggregatorSpec {
    /// The number of aggregator pods.
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: i32,
    /// Lets a HorizontalPodAutoscaler set `replicas`, by the aggregators' CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
    /// Gives each aggregator a PersistentVolume, so that sidecars need not keep their files until delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// The disk that each aggregator's queue may take. At least 1Mi.
    pub queue_size: Size,
    /// Replaces the chart's requests and limits. Without `storage`, `ephemeral-storage` defaults to room for the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Further labels for the aggregator pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_labels: BTreeMap<String, String>,
    /// Further annotations for the aggregator pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_annotations: BTreeMap<String, String>,
    /// Labels that the aggregators' nodes must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The aggregator pods' tolerations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The aggregator pods' priority class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// The aggregator pods' ServiceAccount, for its identity in a cloud. They get no token for Kubernetes' API.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub service_account_name: Option<String>,
}

impl Default for AggregatorSpec {
    fn default() -> Self {
        Self {
            replicas: 2,
            autoscaling: None,
            storage: None,
            queue_size: Size(1 << 30),
            resources: None,
            pod_labels: BTreeMap::new(),
            pod_annotations: BTreeMap::new(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            priority_class_name: None,
            service_account_name: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Autoscaling {
    /// The fewest aggregators.
    #[serde(default = "two")]
    #[schemars(range(min = 1, max = 1000))]
    pub min_replicas: i32,
    /// The most aggregators.
    #[schemars(range(min = 1, max = 1000))]
    pub max_replicas: i32,
    /// The CPU that each aggregator should use on average.
    #[serde(default = "half_a_core")]
    pub target_cpu: Quantity,
}

fn two() -> i32 {
    2
}

fn half_a_core() -> Quantity {
    "500m".parse().expect("a valid quantity")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "cannot be changed in place; remove storage, wait until the pipeline is Ready, and add it again"}
]))]
pub struct Storage {
    /// The size of each volume. It must be at least `queueSize`.
    pub size: Size,
    /// Default: the cluster's default class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SidecarSpec {
    /// Merged over the chart's requests and limits, with up to 2 cores and 1Gi. A shared sidecar gets the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    /// What the container is guaranteed, such as `cpu: 10m` or `memory: 16Mi`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// What the container may not exceed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}
