//! The node agent: reads the output of many pods, for any number of pipelines.
//!
//! The `catalog` says which pipelines there are, and is kept from the `cluster`. `pods` has those whose log folders are
//! on the node. Each pipeline that reads any of them has a `worker`, with its own journal, connections and thread.

mod catalog;
mod cluster;
mod pods;
mod worker;

pub use catalog::Catalog;
pub use cluster::watch_cluster;

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_common::{alarm::Alarm, disk, lock, tick};
use millrace_crds::{
    Credential,
    report::{Component, Report},
};
use millrace_transport::{
    admin,
    net::{Dialer, tls::Tls},
};
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{error::Error, files::Watcher, forwarder::Outcome, reporter::SidecarStatus, settings::RunMode};
use pods::NodePods;
use worker::{Exit, Worker};

const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// Without inotify, or after a failure.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Pods come and go in bursts, and each change costs a look at all of them.
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// Then a pipeline with no pod on this node gives up its thread and its connections.
const IDLE_AFTER: Duration = Duration::from_secs(300);
/// A pipeline that is deleted and applied again within this goes on where it was.
const CHECKPOINT_KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct AgentSettings {
    pub node: String,
    /// It has a folder for each pod, as `/var/log/pods` does.
    pub pod_logs: PathBuf,
    pub folder: PathBuf,
    pub identity: HopIdentity,
    pub mode: RunMode,
    /// For each pipeline.
    pub max_open_files: usize,
}

pub enum HopIdentity {
    Fixed(Dialer),
    /// `tls.crt` and `tls.key`. Each pipeline has the authority of its own aggregators.
    InFolder(PathBuf),
}

impl HopIdentity {
    fn dialer(folder: &Path, ca: &Path) -> Dialer {
        let file = |path: &Path| Credential { file: Some(path.to_string_lossy().into()), ..Credential::default() };
        let own = (file(&folder.join("tls.crt")), file(&folder.join("tls.key")));
        Dialer::Tcp { tls: Some(Tls::new(Some(file(ca)), Some(own))), deflate: false }
    }
}

/// That of each worker, once it has started. `None` until the agent knows its pipelines and pods.
#[derive(Default)]
struct AgentStatus(Mutex<Option<Vec<WorkerStatus>>>);

type WorkerStatus = Arc<OnceLock<Arc<SidecarStatus>>>;

impl admin::Handler for AgentStatus {
    /// It does not wait for the workers: they wait for the agent that this one replaces, which ends once this is ready.
    fn is_ready(&self) -> bool {
        lock(&self.0).is_some()
    }

    fn report(&self, _: &admin::Query, into: &mut Report) {
        into.sidecars.extend(lock(&self.0).iter().flatten().filter_map(|status| Some(status.get()?.now())));
    }
}

pub struct Agent {
    settings: AgentSettings,
    catalog: watch::Receiver<Catalog>,
    pods: NodePods,
    watcher: Watcher,
    /// By their labels.
    workers: BTreeMap<String, Worker>,
    exits: FuturesUnordered<Exit>,
    status: Arc<AgentStatus>,
    alarm: Alarm,
}

impl Agent {
    pub fn new(mut settings: AgentSettings, catalog: watch::Receiver<Catalog>) -> Self {
        settings.pod_logs = std::path::absolute(&settings.pod_logs).unwrap_or(settings.pod_logs);
        Self {
            pods: NodePods::new(settings.node.clone(), settings.pod_logs.clone(), &settings.folder),
            settings,
            catalog,
            watcher: Watcher::new(),
            workers: BTreeMap::new(),
            exits: FuturesUnordered::new(),
            status: Arc::default(),
            alarm: Alarm::new("", Component::Other("agent".into())),
        }
    }

    /// Its part of the admin port.
    pub fn status(&self) -> Arc<dyn admin::Handler> {
        self.status.clone()
    }

    /// Runs until it has shut down after `stop`, or in a single run until all is delivered.
    pub async fn run(mut self, stop: CancellationToken) -> Result<Outcome, Error> {
        let is_complete = async { self.catalog.wait_for(Catalog::is_complete).await.is_ok() };
        if stop.run_until_cancelled(is_complete).await != Some(true) {
            return Ok(Outcome::Incomplete);
        }
        // A person is told at once. In a cluster, an exit would only keep the other pipelines waiting.
        if !self.catalog.borrow().has_api_server {
            self.refresh()?;
        }
        let mut outcome = Outcome::AllSent;
        if self.settings.mode == RunMode::Once {
            outcome = stop.run_until_cancelled(self.exited()).await.unwrap_or(Ok(outcome))?;
        } else if let Some(error) = stop.run_until_cancelled(self.follow()).await {
            return Err(error);
        }
        self.workers.clear();
        Ok(self.exited().await?.max(outcome))
    }

    /// The worst outcome of all workers.
    async fn exited(&mut self) -> Result<Outcome, Error> {
        let mut worst = Outcome::AllSent;
        while let Some(exit) = self.exits.next().await {
            worst = worst.max(exit?);
        }
        Ok(worst)
    }

    /// Returns only if a worker has given up.
    async fn follow(&mut self) -> Error {
        loop {
            let refreshed = self.refresh();
            let is_well = self.alarm.watch(refreshed).is_some() && !self.watcher.needs_polling();
            let routine = tick::next(if is_well { REFRESH_EVERY } else { POLL_EVERY });
            let due = self.pods.next_deadline().map_or(routine, |deadline| deadline.min(routine));
            let earliest = Instant::now() + MIN_INTERVAL;
            tokio::select! {
                Some(Err(error)) = self.exits.next() => return error,
                Ok(()) = self.catalog.changed() => {}
                () = self.watcher.wait() => {}
                () = tokio::time::sleep_until(due.into()) => self.remove_old_checkpoints(),
            }
            tokio::time::sleep_until(earliest.into()).await;
        }
    }

    /// Brings the workers in line with the pipelines and the pods. One pipeline's failure keeps no other from that.
    fn refresh(&mut self) -> Result<(), Error> {
        self.watcher.take_events();
        self.watcher.set_folders("", [self.settings.pod_logs.as_path()].into_iter());
        let catalog = self.catalog.borrow_and_update();
        let is_first = lock(&self.status.0).is_none();
        let listed = self.pods.refresh(&catalog);
        let unheard = catalog.watch_error.as_ref().filter(|_| self.pods.has_unknown());
        let fault = match (&listed, unheard) {
            (Err(error), _) => Err(error.to_string()),
            (_, Some(error)) => Err(format!("new pods are not read, as they cannot be watched: {error}")),
            (Ok(()), None) => Ok(()),
        };
        let mut result = listed.map_err(Error::from);
        if result.is_err() && is_first {
            return result;
        }
        let mut old = std::mem::take(&mut self.workers);
        for pipeline in catalog.pipelines.iter().flatten().map(|(_, pipeline)| pipeline) {
            let label = worker::label(pipeline);
            let origins = self.pods.read_by(pipeline, &catalog);
            let mut worker = old.remove(&label);
            let may_have_pending = || is_first && worker::folder(pipeline, &self.settings).exists();
            if let Some(running) = &mut worker {
                let updated = running.update(pipeline, origins).map_err(|error| error.to_string());
                running.alarm.watch(updated.and(fault.clone()));
                worker.take_if(|running| catalog.has_api_server && running.is_idle_for(IDLE_AFTER));
            } else if !origins.is_empty() || !catalog.has_api_server || may_have_pending() {
                match Worker::start(pipeline, origins, &self.settings, catalog.has_api_server) {
                    Ok((started, exit)) => {
                        worker = Some(started);
                        self.exits.push(exit);
                    }
                    Err(error) => result = Err(error),
                }
            }
            self.workers.extend(worker.map(|worker| (label, worker)));
        }
        *lock(&self.status.0) = Some(self.workers.values().map(|worker| worker.status.clone()).collect());
        result
    }

    /// Those of pipelines that are gone.
    fn remove_old_checkpoints(&self) {
        let catalog = self.catalog.borrow();
        let pipelines = catalog.pipelines.iter().flatten();
        let in_use: Vec<_> = pipelines.map(|(_, pipeline)| worker::folder(pipeline, &self.settings)).collect();
        let all = self.settings.folder.join("pipelines");
        for folder in disk::names(&all).into_iter().flatten().map(|name| all.join(name)) {
            let age = || fs::metadata(folder.join("journal")).and_then(|file| file.modified()).ok()?.elapsed().ok();
            if catalog.has_api_server && !in_use.contains(&folder) && age() > Some(CHECKPOINT_KEPT_FOR) {
                let _ = fs::remove_dir_all(folder);
            }
        }
    }
}
