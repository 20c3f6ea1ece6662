//! Fetches what a pipeline's status and its plan depend on.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    core::{Expression, Selector},
};
use millrace_crds::{
    ADMIN_PORT, INJECTED, Injected, LabelOperator, LogPipeline, PIPELINE_LABEL, StdoutMode, ordinal,
    report::AggregatorReport,
};
use millrace_transport::net;
use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use super::build::DISK_LABEL;
use crate::inject;

#[derive(Clone, Debug, Default)]
pub struct Aggregator {
    pub name: String,
    pub uid: String,
    pub is_lasting: bool,
    pub is_ready: bool,
    pub is_ending: bool,
    /// Why it is not running.
    pub trouble: Option<String>,
    pub report: Option<AggregatorReport>,
}

/// Of a StatefulSet's pod or claim.
/// The ordinals whose claims have been given a volume.
pub async fn volumes(client: &Client, pipeline: &LogPipeline) -> kube::Result<Vec<i32>> {
    let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &pipeline.namespace().unwrap_or_default());
    let claims = api.list(&ListParams::default().labels(&format!("{PIPELINE_LABEL}={}", pipeline.name()))).await?;
    let bound = claims.iter().filter(|claim| claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some()));
    Ok(bound.filter_map(|claim| ordinal(&claim.name_any())).collect())
}

/// The running pods that match and have not opted out.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub current: usize,
    /// Each with what it lacks.
    pub outdated: Vec<(String, String)>,
    pub missing: Vec<String>,
    /// One pod's name, and a folder of it that could not be shared.
    pub warning: Option<(String, String)>,
    pub stdout: BTreeSet<StdoutMode>,
}

/// Keeps only what is looked at, since every aggregator pod of the cluster is cached.
pub fn trim(pod: &mut Pod) {
    let status = pod.status.take().unwrap_or_default();
    let waiting = status.container_statuses.iter().flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let last_words =
            container.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.message.as_ref()?.lines().last());
        Some(format!(
            "{}: {}",
            waiting.reason.as_deref()?,
            last_words.or(waiting.message.as_deref()).unwrap_or("see its events")
        ))
    });
    let conditions = || status.conditions.iter().flatten();
    let unscheduled =
        conditions().find(|it| it.type_ == "PodScheduled" && it.status == "False").and_then(|it| it.message.clone());
    let is_ready = conditions().any(|it| it.type_ == "Ready" && it.status == "True");
    let phase = if is_ready { Some("Ready".into()) } else { status.phase };
    pod.status = Some(k8s_openapi::api::core::v1::PodStatus {
        pod_ip: status.pod_ip,
        phase,
        message: unscheduled.or(waiting),
        ..Default::default()
    });
    pod.spec = None;
    pod.metadata.owner_references = None;
    pod.metadata.annotations = None;
    pod.metadata.generate_name = None;
    pod.labels_mut().retain(|key, _| key.starts_with("millrace.dev/"));
}

pub async fn aggregators(pods: Vec<Arc<Pod>>) -> Vec<Aggregator> {
    let is_over = |pod: &&Arc<Pod>| {
        pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")))
    };
    let observed = pods.iter().filter(|pod| !is_over(pod)).map(|pod| async move {
        let status = pod.status.clone().unwrap_or_default();
        let address = status.pod_ip.and_then(|ip| Some(SocketAddr::new(ip.parse().ok()?, ADMIN_PORT).to_string()));
        let report = match address {
            Some(address) => net::http::report(&address).await.ok().and_then(|report| report.aggregator),
            None => None,
        };
        Aggregator {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            is_lasting: pod.labels().get(DISK_LABEL).is_some_and(|disk| disk == "lasting"),
            is_ready: status.phase.as_deref() == Some("Ready"),
            is_ending: pod.metadata.deletion_timestamp.is_some(),
            trouble: status.message,
            report,
        }
    });
    let mut all = join_all(observed).await;
    all.sort_by(|one, other| one.name.cmp(&other.name));
    all
}

/// Listed now and then from the API server's cache, which costs less than a watch of every pod in the cluster.
pub async fn coverage(client: &Client, pipeline: &LogPipeline) -> kube::Result<Coverage> {
    let mut coverage = Coverage::default();
    let Some(selector) = pipeline.spec.selector.as_ref().filter(|_| !pipeline.sidecar_sources().sources.is_empty())
    else {
        return Ok(coverage);
    };
    let terms = selector.match_expressions.iter().cloned().map(|term| match term.operator {
        LabelOperator::In => Expression::In(term.key, term.values.into_iter().collect()),
        LabelOperator::NotIn => Expression::NotIn(term.key, term.values.into_iter().collect()),
        LabelOperator::Exists => Expression::Exists(term.key),
        LabelOperator::DoesNotExist => Expression::DoesNotExist(term.key),
    });
    let labels: Selector = terms
        .chain(selector.match_labels.clone().into_iter().map(|(key, value)| Expression::Equal(key, value)))
        .collect();
    let parameters =
        ListParams::default().labels_from(&labels).fields("status.phase!=Succeeded,status.phase!=Failed").match_any();
    let pods = Api::<Pod>::namespaced(client.clone(), &pipeline.namespace().unwrap_or_default())
        .list_metadata(&parameters)
        .await?;
    let needs = inject::needs(pipeline);
    for pod in pods.iter().filter(|pod| {
        pod.metadata.deletion_timestamp.is_none() && !inject::has_opted_out(pod.labels(), pod.annotations())
    }) {
        let injected: Injected =
            pod.annotations().get(INJECTED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let Some(given) = injected.pipelines.get(pipeline.name()) else {
            coverage.missing.push(pod.name_any());
            continue;
        };
        match inject::unmet(&needs, given) {
            Some(need) => coverage.outdated.push((pod.name_any(), need.clone())),
            None => coverage.current += 1,
        }
        coverage.stdout.extend(injected.stdout.filter(|_| inject::reads_stdout(pipeline)));
        coverage.warning =
            coverage.warning.or(injected.warnings.first().map(|warning| (pod.name_any(), warning.clone())));
    }
    coverage.missing.sort();
    coverage.outdated.sort();
    Ok(coverage)
}
