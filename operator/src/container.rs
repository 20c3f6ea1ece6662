//! What the sidecar's, the agent's and the aggregator's containers have in common.

use k8s_openapi::{
    api::core::v1::{
        Capabilities, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, ObjectFieldSelector, Probe,
        ResourceRequirements, SeccompProfile, SecurityContext,
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use millrace_crds::{ADMIN_PORT, POD_VARIABLES, Resources};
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

pub fn readiness_probe(period_seconds: i32) -> Probe {
    Probe { period_seconds: Some(period_seconds), timeout_seconds: Some(5), ..admin_probe("/readyz") }
}

pub fn liveness_probe() -> Probe {
    Probe { period_seconds: Some(20), timeout_seconds: Some(10), failure_threshold: Some(6), ..admin_probe("/healthz") }
}

fn admin_probe(path: &str) -> Probe {
    let port = IntOrString::Int(ADMIN_PORT.into());
    let request = HTTPGetAction { path: Some(path.into()), port, ..HTTPGetAction::default() };
    Probe { http_get: Some(request), ..Probe::default() }
}

pub fn pod_variables() -> Vec<EnvVar> {
    let variable = |(name, field): (&str, &str)| {
        let field = ObjectFieldSelector { field_path: field.into(), api_version: None };
        let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
        EnvVar { name: name.into(), value: None, value_from: Some(source) }
    };
    POD_VARIABLES.map(variable).into()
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
