//! What `status`, `why` and `tap` share: kubectl's flags, and reaching Millrace's pods through the API server.

pub mod diagnosis;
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
pub fn plain(error: kube::Error) -> anyhow::Error {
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
        let stored = api.list(&ListParams::default()).await.map_err(plain).context("cannot list the pipelines")?;
        let mut all: Vec<_> = stored.into_iter().filter_map(|it| it.0.ok()).collect();
        if let Some(name) = name.filter(|&name| all.iter().all(|it| it.name() != name)) {
            bail!("there is no pipeline {name} in {}; {}", self.namespace, choices(&all));
        }
        all.retain(|it| name.is_none_or(|name| it.name() == name));
        Ok(all)
    }

    pub async fn running_aggregators(&self, pipeline: &LogPipeline) -> Result<Vec<String>> {
        let running = ListParams::default()
            .labels(&format!("{PIPELINE_LABEL}={}", pipeline.name()))
            .fields("status.phase=Running");
        Ok(self.pods().list_metadata(&running).await.map_err(plain)?.iter().map(ResourceExt::name_any).collect())
    }

    /// A request to a pod's admin port.
    pub fn admin_request(&self, pod: &str, path: &str, query: &[(&str, &str)]) -> Result<Request<Vec<u8>>> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        Ok(Request::get(format!("/api/v1/namespaces/{}/pods/{pod}:{ADMIN_PORT}/proxy{path}?{query}", self.namespace))
            .body(Vec::new())?)
    }

    pub async fn report(&self, pod: &str, host: &str) -> Result<Report> {
        let request = self.client.request(self.admin_request(pod, "/status", &[("host", host)])?);
        tokio::time::timeout(Duration::from_secs(10), request)
            .await
            .with_context(|| format!("{pod} does not answer"))?
            .map_err(plain)
    }

    /// With what became of `host`'s events, if that is not empty.
    pub async fn aggregator_reports(&self, pipeline: &LogPipeline, host: &str) -> Result<Vec<AggregatorReport>> {
        let pods = self.running_aggregators(pipeline).await?;
        let reports = try_join_all(pods.iter().map(|pod| self.report(pod, host))).await?;
        Ok(reports.into_iter().filter_map(|report| report.aggregator).collect())
    }
}

pub fn choices(pipelines: &[LogPipeline]) -> String {
    match pipelines.iter().map(LogPipeline::name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "it has none".into(),
        names => format!("it has {names}"),
    }
}
