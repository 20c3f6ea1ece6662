use anyhow::{Context, Result, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use millrace_crds::{Injected, LogPipeline, report::SidecarReport};
use std::io::Write;

use crate::{
    cluster::{Cluster, ClusterFlags, Output, api_error, diagnosis, finding::Finding, missing},
    process,
};

/// Say why a pod's logs are or are not arriving, and what to do
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace why cart-0 -n shop\n  millrace why pod/cart-0 -o json | jq -r '.[].cause'"
)]
pub struct Why {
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
        for Finding { pipeline, message, remedy, .. } in findings {
            if let Some(name) = pipeline {
                write!(out, "pipeline {name}: ")?;
            }
            writeln!(out, "{message}")?;
            if let Some(remedy) = remedy {
                writeln!(out, "  to do: {remedy}")?;
            }
        }
        Ok(())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let cluster = self.cluster.connect().await?;
        let name = self.pod.rsplit('/').next().unwrap_or_default();
        let in_namespace = || format!("in the namespace {}", cluster.namespace);
        let pod = cluster.pods().get_opt(name).await.map_err(api_error).with_context(in_namespace)?;
        let pipelines = cluster.pipelines(None).await?;
        let Some(pod) = pod else {
            let losses = losses_of_deleted_pod(&cluster, name, &pipelines).await;
            ensure!(!losses.is_empty(), "{}: pods {name:?} not found", in_namespace());
            return Ok(losses);
        };
        let mut findings = Vec::new();
        for pipeline in &pipelines {
            for finding in diagnose_pipeline(&cluster, &pod, pipeline).await {
                findings.push(Finding { pipeline: Some(pipeline.name().into()), ..finding });
            }
        }
        if findings.is_empty() {
            findings.push(diagnosis::unmatched(&pod, &pipelines));
        }
        Ok(findings)
    }
}

/// The pipeline's status sends people here, and a pod that lost lines as it ended is gone by then.
async fn losses_of_deleted_pod(cluster: &Cluster, name: &str, pipelines: &[LogPipeline]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pipeline in pipelines {
        let aggregators = cluster.aggregator_reports(pipeline, None).await.unwrap_or_default();
        let loss = missing::of_pod(name, None, &aggregators);
        findings.extend(loss.map(|finding| Finding { pipeline: Some(pipeline.name().into()), ..finding }));
    }
    findings
}

/// Nothing, if the pipeline has nothing to do with the pod.
async fn diagnose_pipeline(cluster: &Cluster, pod: &Pod, pipeline: &LogPipeline) -> Vec<Finding> {
    if Injected::from_annotations(pod.annotations()).pipelines.contains_key(pipeline.name()) {
        let name = pod.name_any();
        let sidecar = sidecar_report(cluster, &name, pipeline).await;
        let aggregators = cluster.aggregator_reports(pipeline, Some(&name)).await;
        diagnosis::with_sidecar(pod, pipeline, sidecar, aggregators)
    } else if pipeline.selects(pod.labels()) {
        vec![diagnosis::without_sidecar(pod, pipeline)]
    } else {
        Vec::new()
    }
}

async fn sidecar_report(cluster: &Cluster, pod: &str, pipeline: &LogPipeline) -> Result<SidecarReport> {
    let reports = cluster.report(pod, None).await?.sidecars;
    reports.into_iter().find(|report| report.pipeline == pipeline.name()).context("it has not started")
}
