//! The node agent: its pods, and whether the cluster lets it run. `reconcile::agent` keeps its objects.

mod availability;
mod workload;

pub use availability::{Availability, watch_availability};
pub use workload::daemon_set;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use millrace_crds::{AGENT_COMPONENT, COMPONENT_LABEL};

use crate::{
    names::{self, Labels},
    settings::Settings,
};

/// Of its DaemonSet and its Secret, and of the ServiceAccount that the chart makes.
pub fn name(settings: &Settings) -> String {
    format!("{}-agent", settings.name)
}

/// Selects its pods, in the operator's namespace.
pub fn pod_labels() -> Labels {
    Labels::from([(names::APPLICATION.into(), "millrace".into()), (COMPONENT_LABEL.into(), AGENT_COMPONENT.into())])
}

/// The same as a query. It also finds the agent's other objects.
pub fn selector() -> String {
    kube::core::Selector::from_iter(pod_labels()).to_string()
}

pub fn metadata(name: String, settings: &Settings) -> ObjectMeta {
    let mut labels = pod_labels();
    labels.insert(names::MANAGED_BY.into(), names::MANAGER.into());
    let namespace = Some(settings.namespace.clone());
    ObjectMeta { name: Some(name), namespace, labels: Some(labels), ..ObjectMeta::default() }
}
