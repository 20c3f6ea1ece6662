//! What the sidecar's and the aggregator's containers have in common.

use k8s_openapi::{
    api::core::v1::{Capabilities, ContainerPort, ResourceRequirements, SeccompProfile, SecurityContext},
    apimachinery::pkg::api::resource::Quantity,
};
use millrace_crds::{ADMIN_PORT, Resources};
use std::collections::BTreeMap;

/// What the `restricted` Pod Security level asks of a container, and a root file system that cannot be written.
pub fn restricted_security_context() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        read_only_root_filesystem: Some(true),
        run_as_non_root: Some(true),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..SecurityContext::default()
    }
}

pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..ContainerPort::default() }
}

/// The chart's PodMonitors find it by its name.
pub fn admin_port() -> ContainerPort {
    port("millrace-admin", ADMIN_PORT)
}

pub fn resource_requirements(resources: &Resources) -> ResourceRequirements {
    ResourceRequirements {
        requests: quantities(&resources.requests),
        limits: quantities(&resources.limits),
        ..ResourceRequirements::default()
    }
}

fn quantities(amounts: &BTreeMap<String, millrace_crds::Quantity>) -> Option<BTreeMap<String, Quantity>> {
    if amounts.is_empty() {
        return None;
    }
    Some(amounts.iter().map(|(name, amount)| (name.clone(), Quantity(amount.to_string()))).collect())
}
