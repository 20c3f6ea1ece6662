//! What `status`, `why` and `tap` share: kubectl's flags, and reaching Millrace's pods through the API server.

pub mod diagnosis;
pub mod finding;
pub mod missing;
pub mod reports;
pub mod summary;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use futures::future::try_join_all;
use hyper::Request;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
};
use millrace_crds::{
    ADMIN_PORT, LogPipeline, PIPELINE_LABEL,
    report::{AggregatorReport, Report},
};
use std::{path::PathBuf, time::Duration};

const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,
    /// How to print
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
}

/// The API server's own words, without the client's wrapping.
pub fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message.trim_end()),
        other => other.into(),
    }
}

impl ClusterFlags {
    pub async fn connect(&self) -> Result<Cluster> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => {
                Config::infer().await.context("no cluster is configured; see kubectl config current-context")?
            }
        };
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        let namespace = self.namespace.clone().unwrap_or(config.default_namespace.clone());
        Ok(Cluster { client: config.try_into()?, namespace })
    }
}

impl Cluster {
    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The one with this name, or all of the namespace.
    pub async fn pipelines(&self, name: Option<&str>) -> Result<Vec<LogPipeline>> {
        let api = Api::<DeserializeGuard<LogPipeline>>::namespaced(self.client.clone(), &self.namespace);
        let stored = api.list(&ListParams::default()).await.map_err(api_error).context("cannot list the pipelines")?;
        let mut all: Vec<_> = stored.into_iter().filter_map(|stored| stored.0.ok()).collect();
        let Some(name) = name else { return Ok(all) };
        match all.iter().position(|pipeline| pipeline.name() == name) {
            Some(index) => Ok(vec![all.swap_remove(index)]),
            None => bail!("there is no pipeline {name} in {}; {}", self.namespace, choices(&all)),
        }
    }

    pub async fn running_aggregators(&self, pipeline: &LogPipeline) -> Result<Vec<String>> {
        let running = ListParams::default()
            .labels(&format!("{PIPELINE_LABEL}={}", pipeline.name()))
            .fields("status.phase=Running");
        let pods = self.pods().list_metadata(&running).await.map_err(api_error)?;
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    }

    /// A request to a pod's admin port.
    pub fn admin_request(&self, pod: &str, path: &str, query: &[(&str, &str)]) -> Result<Request<Vec<u8>>> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let uri = format!("/api/v1/namespaces/{}/pods/{pod}:{ADMIN_PORT}/proxy{path}?{query}", self.namespace);
        Ok(Request::get(uri).body(Vec::new())?)
    }

    /// With `host`, an aggregator also says what became of that host's events.
    pub async fn report(&self, pod: &str, host: Option<&str>) -> Result<Report> {
        let request = self.admin_request(pod, "/status", &[("host", host.unwrap_or_default())])?;
        let answer = tokio::time::timeout(REPORT_TIMEOUT, self.client.request(request)).await;
        answer.with_context(|| format!("{pod} does not answer"))?.map_err(api_error)
    }

    pub async fn aggregator_reports(
        &self,
        pipeline: &LogPipeline,
        host: Option<&str>,
    ) -> Result<Vec<AggregatorReport>> {
        let pods = self.running_aggregators(pipeline).await?;
        let reports = try_join_all(pods.iter().map(|pod| self.report(pod, host))).await?;
        Ok(reports.into_iter().filter_map(|report| report.aggregator).collect())
    }
}

/// Ends a message about a namespace.
pub fn choices(pipelines: &[LogPipeline]) -> String {
    if pipelines.is_empty() {
        return "it has none".into();
    }
    let names: Vec<_> = pipelines.iter().map(LogPipeline::name).collect();
    format!("it has {}", names.join(", "))
}
