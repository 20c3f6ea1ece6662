//! A pipeline's aggregator pods as they are now, with what each reports.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim, Pod, PodCondition, PodStatus};
use kube::{Client, ResourceExt, api::ListParams, runtime::reflector::Store};
use millrace_crds::{ADMIN_PORT, LogPipeline, PIPELINE_LABEL, report::AggregatorReport};
use millrace_transport::net;
use std::net::SocketAddr;

use crate::{conditions::ConditionStatus, names};

/// Where an aggregator keeps its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disk {
    /// An emptyDir, in a Deployment's pod.
    #[default]
    Ephemeral,
    /// A PersistentVolume, in a StatefulSet's pod.
    Persistent,
}

impl Disk {
    /// Tells the two workloads' pods apart.
    pub const LABEL: &str = "millrace.dev/disk";

    /// These are in the workloads' selectors, which cannot change.
    pub fn label_value(self) -> &'static str {
        match self {
            Self::Ephemeral => "ephemeral",
            Self::Persistent => "lasting",
        }
    }

    pub fn wanted_by(pipeline: &LogPipeline) -> Self {
        if pipeline.spec.aggregator.storage.is_some() { Self::Persistent } else { Self::Ephemeral }
    }

    fn of_pod(pod: &Pod) -> Self {
        match pod.labels().get(Self::LABEL) {
            Some(value) if value == Self::Persistent.label_value() => Self::Persistent,
            _ => Self::Ephemeral,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Aggregator {
    pub name: String,
    pub uid: String,
    pub disk: Disk,
    pub is_ready: bool,
    pub is_terminating: bool,
    /// Why it is not running.
    pub waiting_reason: Option<String>,
    /// `None` if it did not answer.
    pub report: Option<AggregatorReport>,
}

impl Aggregator {
    /// Its place in the StatefulSet, if it is in that.
    pub fn ordinal(&self) -> Option<i32> {
        match self.disk {
            Disk::Persistent => millrace_crds::ordinal(&self.name),
            Disk::Ephemeral => None,
        }
    }
}

/// In the order of their names.
pub async fn observe(cache: &Store<Pod>, pipeline: &LogPipeline) -> Vec<Aggregator> {
    let pods = cache.state_filter(|pod| {
        pod.metadata.namespace == pipeline.metadata.namespace
            && names::pipeline_of(&pod.metadata) == Some(pipeline.name())
            && !has_finished(pod)
    });
    let mut aggregators = join_all(pods.iter().map(|pod| observe_pod(pod))).await;
    aggregators.sort_by(|one, other| one.name.cmp(&other.name));
    aggregators
}

fn has_finished(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")))
}

async fn observe_pod(pod: &Pod) -> Aggregator {
    let status = pod.status.clone().unwrap_or_default();
    Aggregator {
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        disk: Disk::of_pod(pod),
        is_ready: ready_condition(&status).is_some(),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        report: fetch_report(&status).await,
        waiting_reason: status.message,
    }
}

async fn fetch_report(status: &PodStatus) -> Option<AggregatorReport> {
    let address = SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, ADMIN_PORT);
    net::http::report(&address.to_string()).await.ok()?.aggregator
}

/// Keeps only what is looked at, since every aggregator pod of the cluster is cached.
pub fn trim(pod: &mut Pod) {
    let status = pod.status.take().unwrap_or_default();
    pod.status = Some(PodStatus {
        conditions: ready_condition(&status).map(|ready| vec![ready.clone()]),
        message: waiting_reason(&status),
        pod_ip: status.pod_ip,
        phase: status.phase,
        ..PodStatus::default()
    });
    pod.spec = None;
    pod.metadata.owner_references = None;
    pod.metadata.annotations = None;
    pod.metadata.generate_name = None;
    pod.labels_mut().retain(|key, _| key == PIPELINE_LABEL || key == Disk::LABEL);
}

fn condition<'s>(status: &'s PodStatus, type_: &str, value: ConditionStatus) -> Option<&'s PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_ && condition.status == value.name())
}

fn ready_condition(status: &PodStatus) -> Option<&PodCondition> {
    condition(status, "Ready", ConditionStatus::True)
}

fn waiting_reason(status: &PodStatus) -> Option<String> {
    let unscheduled = condition(status, "PodScheduled", ConditionStatus::False);
    let of_scheduler = unscheduled.and_then(|condition| condition.message.clone());
    of_scheduler.or_else(|| status.container_statuses.iter().flatten().find_map(container_waiting_reason))
}

fn container_waiting_reason(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let last_run = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let last_log_line = last_run.and_then(|run| run.message.as_ref()?.lines().last());
    let detail = last_log_line.or(waiting.message.as_deref()).unwrap_or("see its events");
    Some(format!("{}: {detail}", waiting.reason.as_deref()?))
}

/// The ordinals whose PersistentVolumeClaims have been given a volume.
pub async fn bound_volumes(client: &Client, pipeline: &LogPipeline) -> kube::Result<Vec<i32>> {
    let parameters = ListParams::default().labels(&format!("{PIPELINE_LABEL}={}", pipeline.name()));
    let claims = names::api::<PersistentVolumeClaim>(client, pipeline).list(&parameters).await?;
    let bound = claims.iter().filter(|claim| claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some()));
    Ok(bound.filter_map(|claim| millrace_crds::ordinal(&claim.name_any())).collect())
}
