//! What `status`, `why` and `tap` share: kubectl's flags, and reaching Millrace's pods through the API server.

pub mod collector_summary;
pub mod diagnosis;
pub mod finding;
pub mod missing;
pub mod pipelines;
pub mod reports;
pub mod summary;
mod text;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use futures::future::try_join_all;
use hyper::Request;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
};
use millrace_crds::{
    ADMIN_PORT, ClusterLogPipeline, LogPipeline, PIPELINE_LABEL,
    report::{AggregatorReport, Report},
};
use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use pipelines::Pipelines;

const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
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

    pub async fn namespace_labels(&self) -> Result<BTreeMap<String, String>> {
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata(&self.namespace).await;
        Ok(namespace.map_err(api_error)?.metadata.labels.unwrap_or_default())
    }

    /// Those of the namespace, and the cluster-wide ones if the user may see them.
    pub async fn pipelines(&self) -> Result<Pipelines> {
        let everything = ListParams::default();
        let own = Api::<DeserializeGuard<LogPipeline>>::namespaced(self.client.clone(), &self.namespace);
        let shared = Api::<DeserializeGuard<ClusterLogPipeline>>::all(self.client.clone());
        let (own, shared) = tokio::join!(own.list(&everything), shared.list(&everything));
        let own = own.map_err(api_error).context("cannot list the pipelines")?;
        let mut pipelines = Pipelines {
            namespace: self.namespace.clone(),
            all: own.into_iter().filter_map(|stored| stored.0.ok()).collect(),
            hidden: None,
        };
        match shared {
            Ok(shared) => pipelines.all.extend(shared.into_iter().filter_map(|stored| stored.0.ok()).map(|pipeline| {
                let namespace = pipeline.aggregator_namespace();
                pipeline.into_pipeline(namespace)
            })),
            // The cluster's Millrace is older than that kind.
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                pipelines.hidden = Some("you may not list cluster pipelines".into());
            }
            Err(error) => pipelines.hidden = Some(format!("cluster pipelines cannot be listed: {}", api_error(error))),
        }
        Ok(pipelines)
    }

    /// The same cluster, in the namespace of the pipeline's aggregators.
    pub fn beside(&self, pipeline: &LogPipeline) -> Result<Self> {
        let namespace = pipeline.namespace().context("the operator has not taken the pipeline up")?;
        Ok(Self { client: self.client.clone(), namespace })
    }

    /// Those in this namespace.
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

    pub async fn report(&self, pod: &str, query: &[(&str, &str)]) -> Result<Report> {
        let request = self.admin_request(pod, "/status", query)?;
        let answer = tokio::time::timeout(REPORT_TIMEOUT, self.client.request(request)).await;
        answer.with_context(|| format!("{pod} does not answer"))?.map_err(api_error)
    }

    /// `query` can name a pod, for what the aggregators know of it.
    pub async fn aggregator_reports(
        &self,
        pipeline: &LogPipeline,
        query: &[(&str, &str)],
    ) -> Result<Vec<AggregatorReport>> {
        let home = self.beside(pipeline)?;
        let pods = home.running_aggregators(pipeline).await?;
        let reports = try_join_all(pods.iter().map(|pod| home.report(pod, query))).await?;
        Ok(reports.into_iter().filter_map(|report| report.aggregator).collect())
    }
}
