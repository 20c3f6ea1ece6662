//! The file sets of a pipeline: one for each source, and for the agent one for each source and pod.

use millrace_crds::Source;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use crate::{
    environment::Placement,
    files::FileSet,
    journal::TailerCheckpoint,
    origin::Origin,
    settings::{Pods, Settings},
};

/// A pod that has ended with a loss stays in the reports for this long, so that the aggregators learn whose it was.
const LOSS_REPORTED_FOR: Duration = Duration::from_secs(30);

/// A sidecar's.
pub fn of_own_origin(sources: &[Source], settings: &Settings) -> Vec<Arc<FileSet>> {
    let origin = &settings.environment.origin;
    let mut sets = Vec::new();
    for source in sources {
        match FileSet::new(&source.name, source, origin, &settings.pipeline, &settings.folder) {
            Some(set) => sets.push(set.into()),
            // In a pod, the agent has it.
            None if source.stdout.is_some() && settings.environment.placement == Placement::Host => {
                tracing::warn!("source {}: there is no pod's log folder here, so it reads nothing", source.name);
            }
            None => {}
        }
    }
    sets
}

/// The agent's. Each is named `POD_FOLDER/SOURCE`.
pub struct PodSets {
    pods: Pods,
    sources: Vec<Source>,
    sets: BTreeMap<String, Arc<FileSet>>,
    has_ended_pods: bool,
    /// When each set that is kept only for its loss is dropped.
    reported_until: BTreeMap<String, Instant>,
}

impl PodSets {
    /// The pods of `checkpoint` whose folders have gone get sets too, so that what they still had is counted.
    pub fn new(pods: Pods, sources: &[Source], checkpoint: &TailerCheckpoint, settings: &Settings) -> Self {
        let mut this = Self {
            pods,
            sources: sources.into(),
            sets: BTreeMap::new(),
            has_ended_pods: false,
            reported_until: BTreeMap::new(),
        };
        let tailed = checkpoint.files.values().filter(|file| file.parked_at.is_none());
        let folders: BTreeSet<_> = tailed.filter_map(|file| Some(file.set.split_once('/')?.0)).collect();
        for folder in folders.into_iter().map(|name| this.pods.folder.join(name)).collect::<Vec<_>>() {
            if !folder.exists()
                && let Some(origin) = Origin::pod_on_node(settings.environment.origin.node(), folder)
            {
                this.add(&origin.into(), &mut BTreeMap::new(), settings);
            }
        }
        this
    }

    /// Returns once the pods have changed. It is safe to cancel.
    pub async fn changed(&mut self) {
        if self.pods.origins.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub fn has_changed(&self) -> bool {
        self.pods.origins.has_changed().unwrap_or(false)
    }

    /// Whether some sets are kept only for the files that they hold open.
    pub fn has_ended_pods(&self) -> bool {
        self.has_ended_pods
    }

    /// A pod whose folder has gone keeps its sets while they have files. One that is no longer selected does not.
    pub fn update(
        &mut self,
        sources: &[Source],
        settings: &Settings,
        has_files: impl Fn(&FileSet) -> bool,
    ) -> Vec<Arc<FileSet>> {
        let mut old = std::mem::take(&mut self.sets);
        let mut none = BTreeMap::new();
        let reusable = if self.sources == sources { &mut old } else { &mut none };
        self.sources = sources.into();
        let origins = self.pods.origins.borrow_and_update().clone();
        for origin in &origins {
            self.add(origin, reusable, settings);
        }
        old.retain(|name, set| {
            let mut has_loss_to_report = || {
                let end = || Instant::now() + LOSS_REPORTED_FOR;
                set.lost_bytes.load(Relaxed) > 0
                    && Instant::now() < *self.reported_until.entry(name.clone()).or_insert_with(end)
            };
            !self.sets.contains_key(name) && set.has_pod_gone() && (has_files(set) || has_loss_to_report())
        });
        self.reported_until.retain(|name, _| old.contains_key(name));
        self.has_ended_pods = !old.is_empty();
        self.sets.append(&mut old);
        self.sets.values().cloned().collect()
    }

    fn add(&mut self, origin: &Arc<Origin>, reusable: &mut BTreeMap<String, Arc<FileSet>>, settings: &Settings) {
        let folder = origin.pod_folder().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        for source in &self.sources {
            let name = format!("{folder}/{}", source.name);
            let same = reusable.remove(&name).filter(|set| set.origin == *origin);
            let new = || FileSet::new(&name, source, origin, &settings.pipeline, &settings.folder).map(Arc::new);
            if let Some(set) = same.or_else(new) {
                self.sets.insert(name, set);
            }
        }
    }
}
