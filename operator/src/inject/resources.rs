//! The sidecar's requests and limits.

use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::api::resource,
};
use millrace_crds::{LogPipeline, Quantity, Resources};
use std::collections::BTreeMap;

use super::pod_spec::containers;
use crate::settings::Settings;

const CPU: &str = "cpu";
const MEMORY: &str = "memory";
const CPU_LIMIT: &str = "250m";
/// Lower, as it is also the request.
const GUARANTEED_CPU_LIMIT: &str = "50m";

/// What the pipelines ask for, or else the chart's defaults fitted to the pod.
pub fn for_sidecar(spec: &PodSpec, pipelines: &[&LogPipeline], settings: &Settings) -> Resources {
    let asked = pipelines.iter().filter_map(|pipeline| pipeline.spec.sidecar.resources.clone());
    asked.reduce(larger).unwrap_or_else(|| fit_to_pod(settings.sidecar_resources.clone(), spec))
}

/// Keeps a pod Guaranteed if it was, and sets a CPU limit where the application has one, as a quota may demand.
fn fit_to_pod(mut resources: Resources, spec: &PodSpec) -> Resources {
    let is_guaranteed =
        containers(spec).all(|container| requests_its_limit(container, CPU) && requests_its_limit(container, MEMORY));
    if spec.containers.iter().all(|container| limit(container, CPU).is_some()) {
        let cpu = if is_guaranteed { GUARANTEED_CPU_LIMIT } else { CPU_LIMIT };
        resources.limits.entry(CPU.into()).or_insert_with(|| cpu.parse().expect("a valid quantity"));
    }
    if is_guaranteed {
        resources.requests.extend(resources.limits.clone());
    }
    resources
}

fn limit<'c>(container: &'c Container, name: &str) -> Option<&'c resource::Quantity> {
    container.resources.as_ref()?.limits.as_ref()?.get(name)
}

fn request<'c>(container: &'c Container, name: &str) -> Option<&'c resource::Quantity> {
    container.resources.as_ref()?.requests.as_ref()?.get(name)
}

/// A request that is left out defaults to the limit.
fn requests_its_limit(container: &Container, name: &str) -> bool {
    let Some(limit) = limit(container, name) else { return false };
    request(container, name).is_none_or(|request| request == limit)
}

/// What satisfies both. No limit is larger than any.
fn larger(mut one: Resources, mut other: Resources) -> Resources {
    one.limits.retain(|name, _| other.limits.contains_key(name));
    other.limits.retain(|name, _| one.limits.contains_key(name));
    raise(&mut one.requests, other.requests);
    raise(&mut one.limits, other.limits);
    one
}

fn raise(amounts: &mut BTreeMap<String, Quantity>, to: BTreeMap<String, Quantity>) {
    for (name, amount) in to {
        if amounts.get(&name).is_none_or(|current| current.value() < amount.value()) {
            amounts.insert(name, amount);
        }
    }
}
