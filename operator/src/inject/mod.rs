//! The patch that gives a pod its sidecar. It only adds, so fields that this release does not know are safe.

mod choice;
mod folders;
mod patch;
mod pod_spec;
mod resources;
mod sidecar;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use millrace_crds::{
    INJECTED, INJECTION_VARIABLE, Injected, InjectedPipeline, Injection, LogPipeline, NOT_INJECTED, PodRequirement,
    SIDECAR_CONTAINER, SharedFolder, Workload,
};
use serde_json::{Value, json};

use crate::{names, requirements, settings::Settings, volumes};
pub use choice::Choice;
use patch::PodPatch;
use pod_spec::{containers, mounts};

const SIDECAR_LABEL: &str = "millrace.dev/sidecar";
const DEFAULT_GRACE_SECONDS: u64 = 30;
const NO_DNS_WARNING: &str = "the sidecar cannot find its aggregators without the cluster's DNS; \
    set dnsPolicy to ClusterFirst, or ClusterFirstWithHostNet";

/// Why a pod that matches cannot have a sidecar.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it runs on Windows")]
    Windows,
    #[error("it is a static pod")]
    StaticPod,
    #[error("it has a container named millrace")]
    ContainerNameTaken,
    #[error("it uses a volume name that is kept for the sidecar")]
    VolumeNameTaken,
    /// With the API server's message.
    #[error("the pod would be refused with one: {0}")]
    Refused(String),
}

/// A change to a pod, and what its author should be told.
pub struct Mutation {
    pub patch: json_patch::Patch,
    pub warnings: Vec<String>,
}

pub fn has_sidecar(pod: &Pod) -> bool {
    let mut variables = pod.spec.iter().flat_map(containers).flat_map(|container| container.env.iter().flatten());
    variables.any(|variable| variable.name == INJECTION_VARIABLE)
}

/// What can be told from the pod alone.
pub fn obstacle(pod: &Pod) -> Option<Obstacle> {
    let spec = pod.spec.as_ref()?;
    if runs_on_windows(spec) {
        return Some(Obstacle::Windows);
    }
    if pod.annotations().contains_key("kubernetes.io/config.mirror") {
        return Some(Obstacle::StaticPod);
    }
    if containers(spec).any(|container| container.name == SIDECAR_CONTAINER) {
        return Some(Obstacle::ContainerNameTaken);
    }
    let declared = spec.volumes.iter().flatten().map(|volume| &volume.name);
    let mounted = containers(spec).flat_map(mounts).map(|mount| &mount.name);
    let is_reserved =
        |name: &String| name.starts_with(sidecar::VOLUME_PREFIX) || name.starts_with(folders::VOLUME_PREFIX);
    if declared.chain(mounted).any(is_reserved) {
        return Some(Obstacle::VolumeNameTaken);
    }
    None
}

fn runs_on_windows(spec: &PodSpec) -> bool {
    let declared = spec.os.as_ref().map(|os| &os.name);
    let selected = spec.node_selector.as_ref().and_then(|labels| labels.get("kubernetes.io/os"));
    [declared, selected].into_iter().flatten().any(|os| os == "windows")
}

/// Only says on the pod why it has no sidecar.
pub fn without_sidecar(raw: &Value, obstacle: &Obstacle) -> Mutation {
    let reason = obstacle.to_string();
    let mut patch = PodPatch::new(raw);
    patch.annotate(NOT_INJECTED, &format!("{reason:.500}"));
    Mutation { patch: patch.finish(), warnings: vec![format!("no sidecar, since {reason:.200}")] }
}

/// One sidecar for those of `pipelines` that need one, and no change if none does. `raw` is `pod` as it came.
pub fn with_sidecar(
    raw: &Value,
    pod: &Pod,
    pipelines: &[&LogPipeline],
    choice: Choice,
    settings: &Settings,
) -> Mutation {
    let pipelines = &choice.sidecar_pipelines(pipelines);
    if pipelines.is_empty() {
        return Mutation { patch: PodPatch::new(raw).finish(), warnings: Vec::new() };
    }
    let spec = &pod.spec.clone().unwrap_or_default();
    let log_folders = pipelines.iter().flat_map(|pipeline| requirements::log_folders(pipeline));
    let shared = folders::share(spec, log_folders.collect());
    let mut warnings = shared.warnings;
    if !uses_cluster_dns(spec) {
        warnings.push(NO_DNS_WARNING.into());
    }

    let mut injection = injection(pod, spec, pipelines, shared.folders, choice);
    let sources = injection.pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.sources.sources);
    let secrets = volumes::mount_source_credentials(sources);
    let private = sidecar::private_volumes(pipelines, choice, &secrets, settings);
    let mut container = sidecar::container(spec, pipelines, &injection, settings);
    container.volume_mounts = Some([private.mounts, shared.sidecar_mounts].concat());
    container.env.get_or_insert_default().extend(shared.variables);

    let mut patch = PodPatch::new(raw);
    for mount in &shared.new_mounts {
        patch.mount_in_every_container(spec, mount);
    }
    for volume in &private.volumes {
        patch.add_volume(volume);
    }
    for mount in &shared.new_mounts {
        patch.add_volume(&volumes::empty_dir(&mount.name));
    }
    patch.insert_init_container(sidecar_position(spec), &container);
    for secret in &settings.image_pull_secrets {
        if !spec.image_pull_secrets.iter().flatten().any(|own| own == secret) {
            patch.add_image_pull_secret(secret);
        }
    }
    patch.annotate(INJECTED, &json!(injected(pipelines, &injection, warnings.clone())).to_string());
    patch.label(SIDECAR_LABEL, "true");
    Mutation { patch: patch.finish(), warnings }
}

/// What the pod is marked with. The agent goes by it, so it must agree with what the sidecar is told.
fn injected(pipelines: &[&LogPipeline], injection: &Injection, warnings: Vec<String>) -> Injected {
    let mut injected = Injected { stdout: injection.stdout, warnings, ..Injected::default() };
    for (pipeline, told) in pipelines.iter().zip(&injection.pipelines) {
        let mut met = requirements::requirements(pipeline);
        if told.leaves_output_to_agent {
            met.retain(|requirement| *requirement != PodRequirement::Stdout);
            injected.left_to_agent.extend(injection.stdout.map(|_| told.name.clone()));
        }
        injected.pipelines.insert(told.name.clone(), met);
    }
    injected
}

fn uses_cluster_dns(spec: &PodSpec) -> bool {
    match spec.dns_policy.as_deref() {
        Some("ClusterFirstWithHostNet") => true,
        Some("Default") => false,
        _ => spec.host_network != Some(true),
    }
}

fn injection(
    pod: &Pod,
    spec: &PodSpec,
    pipelines: &[&LogPipeline],
    folders: Vec<SharedFolder>,
    choice: Choice,
) -> Injection {
    let stdout = choice.stdout_mode(pipelines);
    let describe = |pipeline: &&LogPipeline| InjectedPipeline {
        name: pipeline.name().into(),
        sources: pipeline.sidecar_sources(),
        aggregators: names::hop_address(pipeline),
        leaves_output_to_agent: choice.leaves_output_to_agent(pipeline, stdout),
    };
    let ports = containers(spec).flat_map(|container| container.ports.iter().flatten());
    let run_once = spec.init_containers.iter().flatten().filter(|container| !is_native_sidecar(container));
    let grace = spec.termination_grace_period_seconds;
    Injection {
        pipelines: pipelines.iter().map(describe).collect(),
        labels: pod.labels().clone(),
        folders,
        stdout,
        containers: containers(spec).map(|container| container.name.clone()).collect(),
        init_containers: run_once.map(|container| container.name.clone()).collect(),
        ports: ports.map(|port| port.container_port).collect(),
        grace_seconds: grace.map_or(DEFAULT_GRACE_SECONDS, |seconds| seconds.max(0) as u64),
        workload: Workload::of(&pod.metadata),
        images: containers(spec).filter_map(|it| Some((it.name.clone(), it.image.clone()?))).collect(),
    }
}

/// Sidecars end in reverse order, and a mesh's proxy must outlast our last flush. Otherwise, the earlier the better.
fn sidecar_position(spec: &PodSpec) -> usize {
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    init_containers.iter().rposition(is_native_sidecar).map_or(0, |last| last + 1)
}

fn is_native_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

#[cfg(test)]
mod tests;
