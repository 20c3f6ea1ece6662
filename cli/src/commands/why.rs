use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{LogPipeline, report::SidecarReport};
use std::io::Write;

use crate::{
    cluster::{
        Cluster, ClusterFlags, Output, api_error,
        diagnosis::{self, Answers, Coverage, NamespaceLabels},
        finding::{CollectorKind, Finding},
        missing,
        pipelines::typed_name,
    },
    process,
};

/// Say why a pod's logs are or are not arriving, and what to do
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace why cart-0 -n shop\n  millrace why shop/cart-0\n  millrace why pod/cart-0 -o json | jq -r '.[].cause'"
)]
pub struct Why {
    /// POD, or NAMESPACE/POD
    pod: String,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let findings = process::on_one_thread(self.diagnose())?;
        let mut out = std::io::stdout().lock();
        if self.cluster.output == Output::Json {
            writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
            return Ok(());
        }
        for findings in findings.chunk_by(|one, next| one.pipeline == next.pipeline) {
            let heading = heading(&findings[0]);
            let indent = if heading.is_some() { "  " } else { "" };
            if let Some(heading) = heading {
                writeln!(out, "{heading}")?;
            }
            for Finding { message, remedy, .. } in findings {
                writeln!(out, "{indent}{message}")?;
                if let Some(remedy) = remedy {
                    writeln!(out, "{indent}  to do: {remedy}")?;
                }
            }
        }
        Ok(())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let mut cluster = self.cluster.connect().await?;
        let (namespace, name) = split_name(&self.pod);
        if let Some(namespace) = namespace {
            cluster.namespace = namespace.into();
        }
        let in_namespace = || format!("in the namespace {}", cluster.namespace);
        let pod = cluster.pods().get_opt(name).await.map_err(api_error).with_context(in_namespace)?;
        let pipelines = cluster.pipelines().await?;
        let Some(pod) = pod else {
            let losses = losses_of_deleted_pod(&cluster, name, &pipelines.all).await;
            ensure!(!losses.is_empty(), "{}: pods {name:?} not found", in_namespace());
            return Ok(losses);
        };
        let labels = cluster.namespace_labels().await;
        let each = pipelines.all.iter().map(|pipeline| diagnose_pipeline(&cluster, &pod, pipeline, &labels));
        let mut findings: Vec<_> = join_all(each).await.into_iter().flatten().collect();
        if findings.is_empty() {
            findings.push(diagnosis::unmatched(&pod, &pipelines, &labels));
        }
        Ok(findings)
    }
}

/// `status` names pods as `NAMESPACE/POD`, and kubectl as `pod/POD`.
fn split_name(typed: &str) -> (Option<&str>, &str) {
    match typed.split_once('/') {
        Some(("po" | "pod" | "pods", name)) => (None, name),
        Some((namespace, name)) => (Some(namespace), name),
        None => (None, typed),
    }
}

fn heading(finding: &Finding) -> Option<String> {
    let pipeline = finding.pipeline.as_ref()?;
    let through = match finding.collectors[..] {
        [] => "",
        [CollectorKind::Sidecar] => ", through the pod's sidecar",
        [CollectorKind::Agent] => ", through the node agent",
        _ => ", through the pod's sidecar, and for its output the node agent",
    };
    Some(format!("pipeline {pipeline}{through}:"))
}

/// The pipeline's status sends people here, and a pod that lost lines as it ended is gone by then.
async fn losses_of_deleted_pod(cluster: &Cluster, name: &str, pipelines: &[LogPipeline]) -> Vec<Finding> {
    let query = [("host", name), ("namespace", &cluster.namespace)];
    let mut findings = Vec::new();
    for pipeline in pipelines {
        let aggregators = cluster.aggregator_reports(pipeline, &query).await.unwrap_or_default();
        let through_agent = missing::through_agent(&cluster.namespace, name, None, &aggregators);
        let losses = missing::of_pod(name, None, None, &aggregators).into_iter().chain(through_agent);
        findings.extend(losses.map(|finding| Finding { pipeline: Some(typed_name(pipeline)), ..finding }));
    }
    findings
}

/// Nothing, if the pipeline has nothing to do with the pod.
async fn diagnose_pipeline(
    cluster: &Cluster,
    pod: &Pod,
    pipeline: &LogPipeline,
    labels: &NamespaceLabels,
) -> Vec<Finding> {
    let coverage = Coverage::of(pod, pipeline, labels);
    if coverage.collectors.is_empty() {
        return diagnosis::diagnose(pod, pipeline, coverage, None);
    }
    let name = pod.name_any();
    let mut sidecar = None;
    if coverage.has(CollectorKind::Sidecar) {
        sidecar = Some(sidecar_report(cluster, &name, pipeline).await);
    }
    let node = diagnosis::node_of(pod).unwrap_or_default();
    let query = [("host", name.as_str()), ("namespace", &cluster.namespace), ("node", node)];
    let aggregators = cluster.aggregator_reports(pipeline, &query).await;
    diagnosis::diagnose(pod, pipeline, coverage, Some(Answers { sidecar, aggregators }))
}

async fn sidecar_report(cluster: &Cluster, pod: &str, pipeline: &LogPipeline) -> Result<SidecarReport> {
    let reports = cluster.report(pod, &[]).await?.sidecars;
    reports.into_iter().find(|report| report.pipeline == pipeline.name()).context("it has not started")
}
