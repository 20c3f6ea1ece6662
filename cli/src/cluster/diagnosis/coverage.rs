//! Which collectors should read a pod for a pipeline, and why none does. It needs nothing but the objects.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{Collector, INJECT, Injected, LogPipeline, NotRead, Selector, Source, has_opted_out};
use serde_json::json;
use std::collections::BTreeMap;

use super::sidecar;
use crate::cluster::{
    finding::{Cause, CollectorKind, Finding},
    pipelines::{Pipelines, typed_name},
};

/// Those of the pod's namespace, or why they are not known.
pub type NamespaceLabels = anyhow::Result<BTreeMap<String, String>>;

/// It is empty if the pipeline has nothing to do with the pod.
#[derive(Default)]
pub struct Coverage {
    pub collectors: Vec<CollectorKind>,
    /// Why the pipeline matches the pod and some or all of it is not read.
    pub gap: Option<Finding>,
}

impl Coverage {
    pub fn of(pod: &Pod, pipeline: &LogPipeline, namespace: &NamespaceLabels) -> Self {
        if let (Err(error), Some(scope)) = (namespace, &pipeline.spec.cluster)
            && scope.namespace_selector != Selector::default()
        {
            let message = format!("cannot tell whether the pod's namespace is selected: {error:#}");
            return Self { gap: Some(Finding::new(Cause::Unknown, message)), ..Self::default() };
        }
        let verdict = agents_verdict(pod, pipeline, namespace);
        let may_have_sidecar = pipeline.spec.cluster.is_none();
        let mut coverage = Self::default();
        if may_have_sidecar && Injected::from_annotations(pod.annotations()).pipelines.contains_key(pipeline.name()) {
            coverage.collectors.push(CollectorKind::Sidecar);
        } else if verdict == Some(Err(NotRead::OptedOut)) {
            coverage.gap = Some(opted_out());
        } else if verdict == Some(Err(NotRead::Aggregator)) {
            let message =
                "the pod is an aggregator beside this pipeline's, and may print what it is sent, so it is not read";
            coverage.gap = Some(Finding::new(Cause::IsAggregator, message).with_remedy("use kubectl logs"));
        } else if may_have_sidecar {
            coverage.gap = without_sidecar(pod, pipeline);
        }
        if verdict == Some(Ok(())) {
            coverage.collectors.push(CollectorKind::Agent);
        }
        coverage
    }

    pub fn has(&self, collector: CollectorKind) -> bool {
        self.collectors.contains(&collector)
    }
}

/// `None` if the agent has nothing to do for the pipeline.
fn agents_verdict(pod: &Pod, pipeline: &LogPipeline, namespace: &NamespaceLabels) -> Option<Result<(), NotRead>> {
    Some(pipeline.for_agent()?.reads(&pod.metadata, namespace.as_ref().unwrap_or(&BTreeMap::new())))
}

fn without_sidecar(pod: &Pod, pipeline: &LogPipeline) -> Option<Finding> {
    let has_no_agent = pipeline.collector() == Some(Collector::Sidecar);
    let needs_sidecar = |source: &&Source| source.runs_on_sidecar() && (source.stdout.is_none() || has_no_agent);
    let sources: Vec<_> = pipeline.spec.sources.iter().filter(needs_sidecar).map(|it| it.name.clone()).collect();
    if sources.is_empty() || !pipeline.selects(pod.labels()) {
        return None;
    }
    let is_opted_out = has_opted_out(pod.labels(), pod.annotations());
    Some(if is_opted_out { opted_out() } else { sidecar::lacking(pod, pipeline, &sources) })
}

fn opted_out() -> Finding {
    Finding::new(Cause::OptedOut, format!("the pod has opted out, with {INJECT}: \"false\""))
        .with_remedy("remove that from its template")
}

/// For a pod that no pipeline selects or has selected.
pub fn unmatched(pod: &Pod, pipelines: &Pipelines, namespace: &NamespaceLabels) -> Finding {
    let mut message =
        format!("no pipeline for {} matches the pod, whose labels are {}", pipelines.namespace, json!(pod.labels()));
    let mut is_namespace_left_out = false;
    for pipeline in &pipelines.all {
        let name = typed_name(pipeline);
        if let Some(scope) = &pipeline.spec.cluster
            && agents_verdict(pod, pipeline, namespace) == Some(Err(NotRead::OtherNamespace))
        {
            message += &format!("; {name} selects only the namespaces with {}", json!(scope.namespace_selector));
            is_namespace_left_out = true;
        } else if let Some(selector) = &pipeline.spec.selector {
            message += &format!("; {name} selects {}", json!(selector));
        }
    }
    if let Some(reason) = &pipelines.hidden {
        message += &format!("; but {reason}, and one of those may read it");
    }
    if is_namespace_left_out && pipelines.all.iter().all(|pipeline| pipeline.spec.cluster.is_some()) {
        return Finding::new(Cause::NamespaceNotSelected, message)
            .with_remedy("label the namespace, or change a cluster pipeline's namespaceSelector");
    }
    Finding::new(Cause::NoMatch, message)
        .with_remedy("add a label to the pod's template, or change a pipeline's selector")
}
