use anyhow::{Context, Result};
use clap::Args;
use futures::future::join_all;
use millrace_common::{alarm::Alarm, disk, lock};
use millrace_crds::{
    Collector, INJECTION_VARIABLE, Injection, LOST_LINES_OF, LogPipeline, mounts,
    report::{Component, SidecarSources},
};
use millrace_sidecar::{Environment, Forwarder, RunMode, Settings};
use millrace_transport::net::{Dialer, tls::Tls};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::watch;

use crate::{
    pipeline_file::PipelineFile,
    process::{self, Admin, DataDir, HopSecurity},
};

const TERMINATION_LOG: &str = "/dev/termination-log";
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Read a pipeline's sources and forward them to aggregators
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace sidecar -f pipeline.yaml --to 127.0.0.1:24681\n  millrace sidecar -f pipeline.yaml --to logs-a:24681,logs-b:24681 --tls-dir /etc/millrace/tls"
)]
pub struct Sidecar {
    /// The LogPipeline, as YAML or JSON
    #[arg(short, long, value_name = "FILE", required_unless_present = "injected")]
    file: Option<PathBuf>,
    /// The aggregators. A name stands for all of its addresses
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = process::peer_address, required_unless_present = "injected")]
    to: Vec<String>,
    #[command(flatten)]
    data: DataDir,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    security: HopSecurity,
    #[command(flatten)]
    admin: Admin,
    /// Take everything from the pod's spec, as the operator wrote it
    #[arg(long, hide = true)]
    injected: bool,
}

#[derive(Args)]
pub struct HostOptions {
    /// Take each file's end as its last line's end, and exit with 0 once all is delivered
    #[arg(long)]
    pub once: bool,
    /// For stdout sources: one pod's folder of container logs, such as /var/log/pods/NAMESPACE_POD_UID
    #[arg(long, value_name = "DIR")]
    pub pod_logs: Option<PathBuf>,
}

impl HostOptions {
    pub fn mode(&self) -> RunMode {
        if self.once { RunMode::Once } else { RunMode::Follow }
    }
}

/// The part of `pipeline` that `choose` picks, as it changes.
pub fn follow_sources(
    mut pipeline: watch::Receiver<LogPipeline>,
    choose: fn(&LogPipeline) -> SidecarSources,
) -> watch::Sender<SidecarSources> {
    let sources = watch::Sender::new(choose(&pipeline.borrow_and_update()));
    let sender = sources.clone();
    tokio::spawn(async move {
        while pipeline.changed().await.is_ok() {
            let new = choose(&pipeline.borrow_and_update());
            sender.send_if_modified(|old| std::mem::replace(old, new) != *old);
        }
    });
    sources
}

fn without_the_agents(pipeline: &LogPipeline) -> SidecarSources {
    let mut all = pipeline.sidecar_sources();
    all.sources.retain(|source| source.stdout.is_none() || pipeline.collector() != Some(Collector::Node));
    all
}

impl Sidecar {
    pub fn run(self) -> Result<()> {
        let limit = disk::raise_descriptor_limit();
        process::on_one_thread(async move {
            let stop = process::stop_signal()?;
            let forwarders = if self.injected {
                let mut forwarders = stop.run_until_cancelled(open_in_pod(limit)).await.unwrap_or_default();
                keep_termination_message(&mut forwarders);
                forwarders
            } else {
                vec![Forwarder::open(self.host_settings(limit)?)?]
            };
            match self.admin.serve(forwarders.iter().map(Forwarder::status).collect()) {
                // The port may be the application's, or the node's. The logs matter more than the metrics.
                Err(error) if self.injected => tracing::warn!("no metrics: {error}"),
                served => served?,
            }
            let outcomes = join_all(forwarders.into_iter().map(|forwarder| forwarder.run(stop.clone()))).await;
            outcomes.into_iter().try_for_each(|outcome| process::check_outcome(self.host.mode(), outcome))
        })
    }

    fn host_settings(&self, limit: u64) -> Result<Settings> {
        let pipeline = PipelineFile { file: self.file.clone().unwrap_or_default() }.follow()?;
        let name = pipeline.borrow().name().to_owned();
        let qualified_name = pipeline.borrow().qualified_name();
        Ok(Settings {
            sources: follow_sources(pipeline, without_the_agents),
            qualified_name,
            aggregators: self.to.clone(),
            dialer: Dialer::Tcp { tls: self.security.tls(process::hosts(&self.to))?, deflate: false },
            folder: self.data.of(&name, "sidecar")?,
            environment: Environment::host(self.host.pod_logs.clone()),
            pods: None,
            mode: self.host.mode(),
            max_open_files: process::max_open_files(limit, 1),
            pipeline: name,
        })
    }
}

/// An exit code would make a finished Job's pod look as if it had failed.
fn keep_termination_message(forwarders: &mut [Forwarder]) {
    let losing = Arc::new(Mutex::new(BTreeSet::new()));
    for forwarder in forwarders {
        let (losing, pipeline) = (losing.clone(), forwarder.pipeline().to_owned());
        forwarder.on_loss(move |is_losing| {
            let mut losing = lock(&losing);
            let has_changed = if is_losing { losing.insert(pipeline.clone()) } else { losing.remove(&pipeline) };
            let names = Vec::from_iter(losing.iter().map(String::as_str)).join(" ");
            let message = if names.is_empty() { names } else { [LOST_LINES_OF, &names].concat() };
            if has_changed && let Err(error) = std::fs::write(TERMINATION_LOG, message) {
                tracing::warn!("cannot write {TERMINATION_LOG}: {error}");
            }
        });
    }
}

/// A sidecar that exits makes its application's pod unready, so this tries until it works.
async fn open_in_pod(limit: u64) -> Vec<Forwarder> {
    let alarm = Alarm::new("", Component::Starting);
    loop {
        match alarm.watch(try_open_in_pod(limit).map_err(|error| format!("{error:#}"))) {
            Some(forwarders) => return forwarders,
            None => tokio::time::sleep(RETRY_AFTER).await,
        }
    }
}

fn try_open_in_pod(limit: u64) -> Result<Vec<Forwarder>> {
    let forwarders = injected_settings(limit)?.into_iter().map(Forwarder::open);
    Ok(forwarders.collect::<Result<_, _>>()?)
}

fn injected_settings(limit: u64) -> Result<Vec<Settings>> {
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    let injection: Injection = serde_json::from_str(&variable(INJECTION_VARIABLE))
        .with_context(|| format!("cannot read {INJECTION_VARIABLE}"))?;
    let count = injection.pipelines.len();
    let environments = Environment::of_pod(&injection, variable);
    let settings = injection.pipelines.into_iter().zip(environments).map(|(pipeline, environment)| {
        let namespace = environment.origin.pod.as_ref().map(|pod| &pod.namespace_name);
        let folder = Path::new(mounts::DATA).join(&pipeline.name);
        Settings {
            qualified_name: namespace.map(|namespace| format!("{namespace}/{}", pipeline.name)),
            sources: watch::Sender::new(millrace_sidecar::latest_sources(&folder, pipeline.sources)),
            aggregators: vec![pipeline.aggregators],
            dialer: Dialer::Tcp {
                tls: Some(Tls::mutual(&Path::new(mounts::IDENTITY).join(&pipeline.name))),
                deflate: false,
            },
            folder,
            environment,
            pods: None,
            mode: RunMode::Follow,
            max_open_files: process::max_open_files(limit, count),
            pipeline: pipeline.name,
        }
    });
    Ok(settings.collect())
}
