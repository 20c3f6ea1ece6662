//! Which of the pods that a pipeline selects have a sidecar that can do what it asks.

use hyper::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, ResourceExt,
    api::ListParams,
    core::{Expression, PartialObjectMeta},
};
use millrace_crds::{Injected, LabelOperator, LogPipeline, PodRequirement, Selector, StdoutMode};
use std::collections::BTreeSet;

use crate::{
    error::status_code,
    names,
    requirements::{first_unmet, reads_stdout, requirements},
};

/// Of the running pods that match and have not opted out.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub current: usize,
    pub outdated: Vec<OutdatedPod>,
    /// The names of those without a sidecar.
    pub missing: Vec<String>,
    /// One of the warnings that pods were injected with.
    pub warning: Option<PodWarning>,
    pub stdout: BTreeSet<StdoutMode>,
}

#[derive(Clone, Debug)]
pub struct OutdatedPod {
    pub name: String,
    pub lacks: PodRequirement,
}

#[derive(Clone, Debug)]
pub struct PodWarning {
    pub pod: String,
    pub message: String,
}

/// Listed now and then from the API server's cache, which costs less than a watch of every pod in the cluster.
pub async fn observe(client: &Client, pipeline: &LogPipeline) -> kube::Result<Coverage> {
    let Some(selector) = &pipeline.spec.selector else { return Ok(Coverage::default()) };
    if pipeline.sidecar_sources().sources.is_empty() {
        return Ok(Coverage::default());
    }
    let parameters = ListParams::default()
        .labels_from(&label_selector(selector))
        .fields("status.phase!=Succeeded,status.phase!=Failed")
        .match_any();
    match names::api::<Pod>(client, pipeline).list_metadata(&parameters).await {
        Ok(pods) => Ok(Coverage::of(pipeline, &pods.items)),
        // A selector that the API server refuses matches nothing.
        Err(error) if status_code(&error) == Some(StatusCode::BAD_REQUEST) => Ok(Coverage::default()),
        Err(error) => Err(error),
    }
}

fn label_selector(selector: &Selector) -> kube::core::Selector {
    let expressions = selector.match_expressions.iter().cloned().map(|term| match term.operator {
        LabelOperator::In => Expression::In(term.key, term.values.into_iter().collect()),
        LabelOperator::NotIn => Expression::NotIn(term.key, term.values.into_iter().collect()),
        LabelOperator::Exists => Expression::Exists(term.key),
        LabelOperator::DoesNotExist => Expression::DoesNotExist(term.key),
    });
    let labels = selector.match_labels.clone().into_iter().map(|(key, value)| Expression::Equal(key, value));
    expressions.chain(labels).collect()
}

impl Coverage {
    pub fn of(pipeline: &LogPipeline, pods: &[PartialObjectMeta<Pod>]) -> Self {
        let required = requirements(pipeline);
        let mut coverage = Self::default();
        for pod in pods {
            if pod.metadata.deletion_timestamp.is_some()
                || millrace_crds::has_opted_out(pod.labels(), pod.annotations())
            {
                continue;
            }
            let injected = Injected::from_annotations(pod.annotations());
            let Some(met) = injected.pipelines.get(pipeline.name()) else {
                coverage.missing.push(pod.name_any());
                continue;
            };
            match first_unmet(&required, met) {
                Some(lacks) => coverage.outdated.push(OutdatedPod { name: pod.name_any(), lacks: lacks.clone() }),
                None => coverage.current += 1,
            }
            if reads_stdout(pipeline) {
                coverage.stdout.extend(injected.stdout);
            }
            if coverage.warning.is_none()
                && let Some(message) = injected.warnings.first()
            {
                coverage.warning = Some(PodWarning { pod: pod.name_any(), message: message.clone() });
            }
        }
        coverage.missing.sort();
        coverage.outdated.sort_by(|one, other| one.name.cmp(&other.name));
        coverage
    }
}
