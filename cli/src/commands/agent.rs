use anyhow::{Context, Result};
use clap::Args;
use millrace_common::disk;
use millrace_crds::{AgentPipeline, LogPipeline, POD_VARIABLES, mounts};
use millrace_sidecar::{
    RunMode,
    agent::{self, AgentSettings, Catalog, HopIdentity},
};
use millrace_transport::net::Dialer;
use std::path::PathBuf;
use tokio::sync::watch;

use crate::{
    pipeline_file::PipelineFile,
    process::{self, Admin, DataDir, HopSecurity},
};

/// In a cluster, each pipeline may have this share of the descriptors. Few are ever near it.
const DESCRIPTOR_SHARES: usize = 8;

/// Read the output of all pods of a node, and forward it to aggregators
#[derive(Args)]
#[command(after_help = "Example:\n  millrace agent -f pipeline.yaml --to 127.0.0.1:24681 --pod-logs /var/log/pods")]
pub struct Agent {
    /// The LogPipeline or ClusterLogPipeline, as YAML or JSON. Its stdout sources are read
    #[arg(short, long, value_name = "FILE", required_unless_present = "cluster")]
    file: Option<PathBuf>,
    /// The aggregators. A name stands for all of its addresses
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = process::peer_address, required_unless_present = "cluster")]
    to: Vec<String>,
    /// It has a folder for each pod, named NAMESPACE_POD_UID, as /var/log/pods does
    #[arg(long, value_name = "DIR", required_unless_present = "cluster")]
    pod_logs: Option<PathBuf>,
    #[command(flatten)]
    data: DataDir,
    /// Take each file's end as its last line's end, and exit with 0 once all is delivered
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    security: HopSecurity,
    #[command(flatten)]
    admin: Admin,
    /// Take the pipelines and the pods from the API server, in the DaemonSet that the operator makes
    #[arg(long, hide = true, conflicts_with_all = ["file", "to", "pod_logs", "once"])]
    cluster: bool,
}

impl Agent {
    pub fn run(self) -> Result<()> {
        let limit = disk::raise_descriptor_limit();
        process::on_one_thread(async move {
            let stop = process::stop_signal()?;
            let (settings, catalog) = if self.cluster { in_cluster(limit).await? } else { self.on_host(limit)? };
            let mode = settings.mode;
            let agent = agent::Agent::new(settings, catalog);
            self.admin.serve(vec![agent.status()])?;
            process::check_outcome(mode, agent.run(stop).await?)
        })
    }

    fn on_host(&self, limit: u64) -> Result<(AgentSettings, watch::Receiver<Catalog>)> {
        let mut pipeline = PipelineFile { file: self.file.clone().unwrap_or_default() }.follow()?;
        let aggregators = self.to.clone();
        let for_agent = move |pipeline: &LogPipeline| {
            Some(AgentPipeline { aggregators: aggregators.clone(), ..pipeline.for_agent()? })
        };
        let first = for_agent(&pipeline.borrow_and_update())
            .context("the agent reads stdout sources whose collector is auto or node, and this pipeline has none")?;
        let dialer = Dialer::Tcp { tls: self.security.tls(process::hosts(&self.to))?, deflate: false };
        let settings = AgentSettings {
            node: millrace_common::host_name(),
            pod_logs: self.pod_logs.clone().unwrap_or_default(),
            folder: self.data.of(&first.name, "agent")?,
            identity: HopIdentity::Fixed(dialer),
            mode: if self.once { RunMode::Once } else { RunMode::Follow },
            max_open_files: process::max_open_files(limit, 1),
        };
        let (catalog, receiver) = watch::channel(Catalog::of_host(Some(first)));
        tokio::spawn(async move {
            while pipeline.changed().await.is_ok() {
                catalog.send_replace(Catalog::of_host(for_agent(&pipeline.borrow_and_update())));
            }
        });
        Ok((settings, receiver))
    }
}

async fn in_cluster(limit: u64) -> Result<(AgentSettings, watch::Receiver<Catalog>)> {
    let [namespace, _, _, node] =
        POD_VARIABLES.map(|(name, _)| std::env::var(name).with_context(|| format!("cannot read {name}")));
    let node = node?;
    let catalog = agent::watch_cluster(&namespace?, &node).await?;
    let settings = AgentSettings {
        node,
        pod_logs: mounts::POD_LOGS.into(),
        folder: mounts::DATA.into(),
        identity: HopIdentity::InFolder(mounts::IDENTITY.into()),
        mode: RunMode::Follow,
        max_open_files: process::max_open_files(limit, DESCRIPTOR_SHARES),
    };
    Ok((settings, catalog))
}
