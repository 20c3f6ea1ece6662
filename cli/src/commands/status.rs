use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::future::join_all;
use millrace_crds::{
    LogPipeline, Sink, Source,
    report::{AggregatorReport, Report},
};
use millrace_transport::net;
use serde::Serialize;
use std::{
    fmt::Display,
    io::Write,
    time::{Duration, Instant},
};

use crate::{
    cluster::{
        Cluster, ClusterFlags, Output, collector_summary::CollectorSummary, reports::Readings, summary::Summary,
    },
    process,
};

/// Show pipelines from their sources to their sinks, with rates, lag, backlog, floods and errors
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace status -n shop\n  millrace status shop -o json | jq '.[].sinks'\n  millrace status --admin 127.0.0.1:24680    # an aggregator, an agent or a sidecar on a plain host"
)]
pub struct Status {
    /// NAME, or clp/NAME for a cluster pipeline [default: all in the namespace, and all cluster pipelines]
    pipeline: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Ask the process with this admin port, and no cluster
    #[arg(long, value_name = "ADDR", value_parser = process::peer_address, conflicts_with = "pipeline")]
    admin: Option<String>,
}

async fn read_twice(read: impl AsyncFn() -> Result<Vec<AggregatorReport>>) -> Result<Readings> {
    let before = read().await?;
    let began = Instant::now();
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(Readings { before, after: read().await?, seconds: began.elapsed().as_secs_f64() })
}

impl Status {
    pub fn run(self) -> Result<()> {
        process::on_one_thread(async {
            let Some(address) = &self.admin else { return self.print(&self.of_cluster().await?) };
            let report = ask(address).await?;
            if report.aggregator.is_some() {
                return self.print(&[of_host(address).await?]);
            }
            ensure!(!report.sidecars.is_empty(), "{address} runs no pipeline now");
            self.print(&report.sidecars.into_iter().map(CollectorSummary::new).collect::<Vec<_>>())
        })
    }

    fn print(&self, summaries: &[impl Serialize + Display]) -> Result<()> {
        let text = match self.cluster.output {
            Output::Json => serde_json::to_string_pretty(summaries)? + "\n",
            Output::Text => summaries.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }

    async fn of_cluster(&self) -> Result<Vec<Summary>> {
        let cluster = self.cluster.connect().await?;
        let pipelines = cluster.pipelines().await?;
        let chosen = match &self.pipeline {
            Some(name) => std::slice::from_ref(pipelines.named(name)?),
            None => &pipelines.all,
        };
        if chosen.is_empty() {
            let hidden = pipelines.hidden.as_ref().map(|reason| format!(", and {reason}"));
            eprintln!("No pipelines in {}{}.", cluster.namespace, hidden.unwrap_or_default());
        }
        Ok(join_all(chosen.iter().map(|pipeline| of_pipeline(&cluster, pipeline))).await)
    }
}

async fn of_pipeline(cluster: &Cluster, pipeline: &LogPipeline) -> Summary {
    match read_twice(async || cluster.aggregator_reports(pipeline, &[]).await).await {
        Ok(readings) => Summary::new(pipeline, &readings),
        Err(error) => {
            let mut summary = Summary::new(pipeline, &Readings::default());
            summary.note =
                Some(format!("showing only the pipeline's status, as the aggregators cannot be asked: {error:#}"));
            summary
        }
    }
}

/// There is no resource to read, so the pipeline is as much as the report tells.
async fn of_host(address: &str) -> Result<Summary> {
    let readings = read_twice(async || Ok(vec![aggregator_report(address).await?])).await?;
    let report = &readings.after[0];
    let mut pipeline = LogPipeline::new(&report.pipeline, Default::default());
    for source in &report.fleet.sources {
        pipeline.spec.sources.push(Source { name: source.name.clone(), ..Source::default() });
    }
    for sink in &report.sinks {
        pipeline.spec.sinks.push(Sink { name: sink.name.clone(), ..Sink::default() });
    }
    Ok(Summary::new(&pipeline, &readings))
}

async fn ask(address: &str) -> Result<Report> {
    net::http::report(address).await.map_err(|error| anyhow!("cannot ask {address}: {error}"))
}

async fn aggregator_report(address: &str) -> Result<AggregatorReport> {
    ask(address).await?.aggregator.with_context(|| format!("{address} is no longer an aggregator's admin port"))
}
