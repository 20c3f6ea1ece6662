use anyhow::{Context, Result};
use clap::Args;
use kube::ResourceExt;
use std::io::Write;

use crate::{
    cluster::{
        ClusterFlags, Output,
        diagnosis::{self, Finding},
        plain,
    },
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
        let findings = process::on_one_thread(self.find())?;
        let mut out = std::io::stdout().lock();
        if self.cluster.output == Output::Json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?);
        }
        for Finding { pipeline, message, remedy, .. } in findings {
            writeln!(out, "{}{message}", pipeline.map(|name| format!("pipeline {name}: ")).unwrap_or_default())?;
            remedy.map(|remedy| writeln!(out, "  to do: {remedy}")).transpose()?;
        }
        Ok(())
    }

    async fn find(&self) -> Result<Vec<Finding>> {
        let cluster = self.cluster.connect().await?;
        let name = self.pod.rsplit('/').next().unwrap_or_default();
        let pod = cluster
            .pods()
            .get(name)
            .await
            .map_err(plain)
            .with_context(|| format!("in the namespace {}", cluster.namespace))?;
        let pipelines = cluster.pipelines(None).await?;
        let given = diagnosis::injected(&pod).pipelines;
        let mut findings = Vec::new();
        for pipeline in pipelines.iter().filter(|it| it.selects(pod.labels()) || given.contains_key(it.name())) {
            let mut found = vec![diagnosis::without_sidecar(&pod, pipeline)];
            if given.contains_key(pipeline.name()) {
                let own = |report: millrace_crds::report::Report| {
                    report.sidecars.into_iter().find(|it| it.pipeline == pipeline.name()).context("it has not started")
                };
                let sidecar = cluster.report(name, "").await.and_then(own).map_err(|error| format!("{error:#}"));
                let aggregators =
                    cluster.aggregator_reports(pipeline, name).await.map_err(|error| format!("{error:#}"));
                found = diagnosis::with_sidecar(&pod, pipeline, sidecar, aggregators);
            }
            findings
                .extend(found.into_iter().map(|finding| Finding { pipeline: Some(pipeline.name().into()), ..finding }));
        }
        if findings.is_empty() {
            findings.push(diagnosis::unmatched(&pod, &pipelines));
        }
        Ok(findings)
    }
}
