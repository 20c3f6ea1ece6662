//! The objects that a pipeline should have, as a pure function of it.

mod config;
mod network;
mod pod;
mod workload;

use millrace_crds::LogPipeline;

use super::plan::Plan;
use crate::{kinds::Object, settings::Settings};

/// The workloads come last, so that their pods find the rest in place.
pub fn objects(pipeline: &LogPipeline, plan: Plan, settings: &Settings) -> Vec<Object> {
    let (config_map, secrets) = config::config_map(pipeline, plan);
    let mut objects = vec![config_map.into(), network::hop_service(pipeline).into()];
    if let Some(service) = network::listener_service(pipeline) {
        objects.push(service.into());
    }
    if settings.network_policies {
        objects.push(network::network_policy(pipeline, settings).into());
    }
    objects.push(workload::disruption_budget(pipeline).into());
    if let Some(autoscaling) = &pipeline.spec.aggregator.autoscaling {
        objects.push(workload::autoscaler(pipeline, autoscaling).into());
    }
    if let Some(replicas) = plan.deployment {
        objects.push(workload::deployment(pipeline, replicas, &secrets, settings).into());
    }
    if let Some(replicas) = plan.stateful_set
        && let Some(storage) = &pipeline.spec.aggregator.storage
    {
        objects.push(workload::stateful_set(pipeline, replicas, storage, &secrets, settings).into());
    }
    objects
}

#[cfg(test)]
mod tests;
