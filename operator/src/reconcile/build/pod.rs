//! The aggregators' pods. Nothing of the pipeline that can be reloaded is in them, so an edit restarts none.

use k8s_openapi::{
    api::core::v1::{
        ConfigMapVolumeSource, Container, PodSecurityContext, PodSpec, PodTemplateSpec, TopologySpreadConstraint,
        Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use millrace_crds::{ADMIN_PORT, HOP_PORT, INJECT, LogPipeline, mounts};
use millrace_transform::template::Template;
use std::collections::BTreeSet;

use super::{Environment, config, resources};
use crate::{
    container, event_access, mesh,
    names::{self, Labels},
    pki::{self, Identity},
    reconcile::aggregators::Disk,
    volumes::{self, SecretKeys, WhenMissing},
};

pub const DATA_VOLUME: &str = "data";
/// The time that an ending aggregator has to deliver or hand over its backlog.
const GRACE_SECONDS: i64 = 120;
const DRAIN_SECONDS: i64 = GRACE_SECONDS - 5;
/// The image's own group.
const FS_GROUP: i64 = 65532;
const SPREAD_OVER: [&str; 2] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"];

pub fn selector_labels(pipeline: &LogPipeline, disk: Disk) -> Labels {
    let mut labels = names::aggregator_labels(pipeline);
    labels.insert(Disk::LABEL.into(), disk.label_value().into());
    labels
}

pub fn template(
    pipeline: &LogPipeline,
    disk: Disk,
    secrets: &SecretKeys,
    environment: &Environment,
) -> PodTemplateSpec {
    let settings = environment.settings;
    let (volumes, mounts) = volumes_and_mounts(pipeline, disk, secrets);
    let aggregator = &pipeline.spec.aggregator;
    let mut node_selector = aggregator.node_selector.clone();
    node_selector.insert(names::LINUX.0.into(), names::LINUX.1.into());
    let spec = PodSpec {
        automount_service_account_token: Some(pipeline.reads_events()),
        service_account_name: event_access::account(pipeline, settings).or(aggregator.service_account_name.clone()),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        security_context: Some(security_context(disk, environment)),
        image_pull_secrets: Some(settings.image_pull_secrets.clone()),
        node_selector: Some(node_selector),
        tolerations: Some(aggregator.tolerations.clone()),
        priority_class_name: aggregator.priority_class_name.clone(),
        topology_spread_constraints: Some(SPREAD_OVER.map(|key| spread_constraint(pipeline, key)).into()),
        volumes: Some(volumes),
        containers: vec![aggregator_container(pipeline, disk, mounts, environment)],
        ..PodSpec::default()
    };
    PodTemplateSpec { metadata: Some(metadata(pipeline, disk)), spec: Some(spec) }
}

fn metadata(pipeline: &LogPipeline, disk: Disk) -> ObjectMeta {
    let mut labels = pipeline.spec.aggregator.pod_labels.clone();
    labels.extend(selector_labels(pipeline, disk));
    labels.extend(names::common_labels(pipeline));
    labels.insert(INJECT.into(), "false".into());
    let mut annotations = pipeline.spec.aggregator.pod_annotations.clone();
    mesh::annotate_aggregator(&mut annotations);
    // It hands its queue over as it ends. A `file` sink's folder would be lost, and is not listed.
    annotations.entry(names::SAFE_TO_EVICT_VOLUMES.into()).or_insert(DATA_VOLUME.into());
    ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
}

fn security_context(disk: Disk, environment: &Environment) -> PodSecurityContext {
    let mut context = environment.settings.aggregator_pod_security_context.clone();
    if disk == Disk::Persistent && environment.needs_fs_group && context.fs_group.is_none() {
        context.fs_group = Some(FS_GROUP);
        context.fs_group_change_policy.get_or_insert("OnRootMismatch".into());
    }
    context
}

fn spread_constraint(pipeline: &LogPipeline, topology_key: &str) -> TopologySpreadConstraint {
    TopologySpreadConstraint {
        max_skew: 1,
        topology_key: topology_key.into(),
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(names::selector(names::aggregator_labels(pipeline))),
        ..TopologySpreadConstraint::default()
    }
}

fn aggregator_container(
    pipeline: &LogPipeline,
    disk: Disk,
    mounts: Vec<VolumeMount>,
    environment: &Environment,
) -> Container {
    let settings = environment.settings;
    let resources = &resources::for_aggregator(pipeline, disk, environment);
    Container {
        name: "aggregator".into(),
        image: Some(settings.image.clone()),
        image_pull_policy: Some(settings.image_pull_policy.clone()),
        args: Some(arguments(pipeline, disk)),
        ports: Some(vec![container::port("hop", HOP_PORT), container::admin_port()]),
        readiness_probe: Some(container::readiness_probe(2)),
        liveness_probe: Some(container::liveness_probe()),
        resources: Some(container::resource_requirements(resources)),
        security_context: Some(container::restricted_security_context()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(mounts),
        ..Container::default()
    }
}

fn arguments(pipeline: &LogPipeline, disk: Disk) -> Vec<String> {
    let mut arguments = vec![
        "aggregator".into(),
        format!("--file={}/{}", mounts::CONFIG, config::FILE),
        format!("--listen=:{HOP_PORT}"),
        format!("--admin=:{ADMIN_PORT}"),
        format!("--data-dir={}", mounts::DATA),
        format!("--tls-dir={}/{}", mounts::IDENTITY, pipeline.name()),
        format!("--drain-timeout={DRAIN_SECONDS}s"),
        "--tap".into(),
    ];
    if disk == Disk::Ephemeral {
        arguments.push("--ephemeral".into());
        arguments.push(format!("--siblings={}", names::hop_address(pipeline)));
    } else {
        arguments.push("--volume".into());
    }
    arguments
}

fn volumes_and_mounts(pipeline: &LogPipeline, disk: Disk, secrets: &SecretKeys) -> (Vec<Volume>, Vec<VolumeMount>) {
    let name = names::main(pipeline);
    let identity = pki::projection(&name, Identity::Aggregator, pipeline.name(), WhenMissing::Wait);
    let config_map = ConfigMapVolumeSource { name, ..ConfigMapVolumeSource::default() };
    let mut all = vec![
        (Volume { name: "config".into(), config_map: Some(config_map), ..Volume::default() }, mounts::CONFIG),
        (volumes::projected("identity", vec![identity]), mounts::IDENTITY),
        (volumes::empty_dir(DATA_VOLUME), mounts::DATA),
    ];
    if !secrets.is_empty() {
        all.push((volumes::secrets("secrets", secrets, WhenMissing::Wait), mounts::SECRETS));
    }
    let folders = file_sink_folders(pipeline);
    for (number, folder) in folders.iter().enumerate() {
        all.push((volumes::empty_dir(&format!("files-{number}")), folder));
    }
    let mounts = all.iter().map(|(volume, path)| volumes::mount(&volume.name, path)).collect();
    let mut volumes: Vec<_> = all.into_iter().map(|(volume, _)| volume).collect();
    if disk == Disk::Persistent {
        // The StatefulSet adds it, from its claim template.
        volumes.retain(|volume| volume.name != DATA_VOLUME);
    }
    (volumes, mounts)
}

fn file_sink_folders(pipeline: &LogPipeline) -> BTreeSet<String> {
    let sinks = pipeline.spec.sinks.iter().filter_map(|sink| sink.file.as_ref());
    let paths = sinks.filter_map(|sink| Template::new(&sink.path).ok());
    paths.map(|path| millrace_sinks::rolling::paths::fixed_folder(&path)).collect()
}
