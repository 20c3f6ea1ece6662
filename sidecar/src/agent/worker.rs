//! One pipeline's forwarder, on a thread of its own, so that a slow pattern or archive holds up no other pipeline.

use futures::{FutureExt, future::BoxFuture};
use millrace_common::{
    alarm::Alarm,
    disk::{self, DiskError, IoContext},
};
use millrace_crds::{
    AgentPipeline,
    report::{Component, SidecarReport, SidecarSources},
};
use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{AgentSettings, HopIdentity};
use crate::{
    environment::Environment,
    error::Error,
    forwarder::{Forwarder, Outcome},
    metrics,
    origin::Origin,
    reporter::SidecarStatus,
    settings::{Pods, Settings},
};

const CA_FILE: &str = "ca.crt";
/// Opening waits a second for the folder's lock, so an agent that replaces another takes over at once.
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub type Exit = BoxFuture<'static, Result<Outcome, Error>>;

/// Its forwarder shuts down when it is dropped.
pub struct Worker {
    folder: PathBuf,
    ca_certificate: Option<String>,
    sources: watch::Sender<SidecarSources>,
    origins: watch::Sender<Vec<Arc<Origin>>>,
    pub status: Arc<OnceLock<Arc<SidecarStatus>>>,
    /// For what keeps the agent from finding this pipeline's pods.
    pub alarm: Alarm,
    had_pods_at: Instant,
    stop: CancellationToken,
}

/// As in metrics.
pub fn label(pipeline: &AgentPipeline) -> String {
    pipeline.qualified_name().unwrap_or_else(|| pipeline.name.clone())
}

pub fn folder(pipeline: &AgentPipeline, agent: &AgentSettings) -> PathBuf {
    agent.folder.join("pipelines").join(label(pipeline).replace('/', "_"))
}

impl Worker {
    /// If its forwarder cannot open its folder, it tries again while `retries`.
    pub fn start(
        pipeline: &AgentPipeline,
        origins: Vec<Arc<Origin>>,
        agent: &AgentSettings,
        retries: bool,
    ) -> Result<(Self, Exit), Error> {
        let label = label(pipeline);
        let mut worker = Self {
            folder: folder(pipeline, agent),
            ca_certificate: None,
            sources: watch::Sender::new(pipeline.sources.clone()),
            origins: watch::Sender::new(origins),
            status: Arc::default(),
            alarm: Alarm::new(&label, Component::Other("agent".into())),
            had_pods_at: Instant::now(),
            stop: CancellationToken::new(),
        };
        worker.save_ca_certificate(pipeline)?;
        let settings = Settings {
            pipeline: label,
            qualified_name: pipeline.qualified_name(),
            sources: worker.sources.clone(),
            aggregators: pipeline.aggregators.clone(),
            dialer: match &agent.identity {
                HopIdentity::Fixed(dialer) => dialer.clone(),
                HopIdentity::InFolder(folder) => HopIdentity::dialer(folder, &worker.folder.join(CA_FILE)),
            },
            folder: worker.folder.clone(),
            environment: Environment::outside_pod(Origin::host(agent.node.clone())),
            pods: Some(Pods { folder: agent.pod_logs.clone(), origins: worker.origins.subscribe() }),
            mode: agent.mode,
            max_open_files: agent.max_open_files,
        };
        let work = run(settings, worker.status.clone(), worker.stop.clone(), retries);
        let (exited, exit) = oneshot::channel();
        let folder = worker.folder.clone();
        let on_own_runtime = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.io_context("start a runtime for", &folder)?.block_on(work)
        };
        let thread = std::thread::Builder::new().name("pipeline".into());
        thread.spawn(move || exited.send(on_own_runtime())).io_context("start a thread for", &worker.folder)?;
        Ok((worker, exit.map(|exit| exit.unwrap_or(Ok(Outcome::Incomplete))).boxed()))
    }

    pub fn update(&mut self, pipeline: &AgentPipeline, origins: Vec<Arc<Origin>>) -> Result<(), DiskError> {
        if !origins.is_empty() || !self.origins.borrow().is_empty() {
            self.had_pods_at = Instant::now();
        }
        self.origins.send_if_modified(|old| std::mem::replace(old, origins) != *old);
        self.sources.send_if_modified(|old| std::mem::replace(old, pipeline.sources.clone()) != *old);
        self.save_ca_certificate(pipeline)
    }

    /// Each new connection reads it.
    fn save_ca_certificate(&mut self, pipeline: &AgentPipeline) -> Result<(), DiskError> {
        if let Some(pem) = pipeline.ca_certificate.as_ref().filter(|&pem| Some(pem) != self.ca_certificate.as_ref()) {
            disk::make_private_folder(&self.folder)?;
            disk::replace(&self.folder.join(CA_FILE), pem.as_bytes())?;
            self.ca_certificate = Some(pem.clone());
        }
        Ok(())
    }

    /// Whether it has had no pod for this long, and has nothing left of earlier ones.
    pub fn is_idle_for(&self, time: Duration) -> bool {
        let is_done = |report: SidecarReport| report.pending == 0 && report.pods.is_none_or(|pods| pods.is_empty());
        self.had_pods_at.elapsed() >= time && self.status.get().is_some_and(|status| is_done(status.now()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn run(
    settings: Settings,
    status: Arc<OnceLock<Arc<SidecarStatus>>>,
    stop: CancellationToken,
    retries: bool,
) -> Result<Outcome, Error> {
    let alarm = Alarm::new(&settings.pipeline, Component::Starting);
    let forwarder = loop {
        match Forwarder::open(settings.clone()) {
            Ok(forwarder) => break forwarder,
            Err(error) if !retries => return Err(error),
            Err(_) if stop.is_cancelled() => return Ok(Outcome::Incomplete),
            Err(error) => alarm.raise(error),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    };
    alarm.clear();
    let _ = status.set(forwarder.latest_report());
    let outcome = forwarder.run(stop).await;
    metrics::forget_gauges(&settings.pipeline, &settings.sources.borrow().sources);
    Ok(outcome)
}
