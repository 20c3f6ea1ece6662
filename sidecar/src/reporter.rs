//! Tells an aggregator how this sidecar is doing. In a pod, that is also how it learns of an edited pipeline.

use millrace_common::{alarm, backoff::jittered, disk, lock};
use millrace_crds::{
    Source, mounts,
    report::{Report, SidecarReport, SidecarSources},
};
use millrace_transport::{admin, balancer::Balancer, hop};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::watch;

const REPORT_EVERY: Duration = Duration::from_secs(4);
const SAVED_SOURCES: &str = "sources.json";

/// The forwarder's latest figures.
#[derive(Default)]
pub struct SidecarStatus(pub(crate) Mutex<SidecarReport>);

impl SidecarStatus {
    fn now(&self) -> SidecarReport {
        let report = lock(&self.0).clone();
        SidecarReport { faults: alarm::faults(&report.pipeline), ..report }
    }
}

impl admin::Handler for SidecarStatus {
    fn report(&self, _: &admin::Query, into: &mut Report) {
        into.sidecars.push(self.now());
    }
}

/// The sources that a restarted container should run: those that it was last given, if they are newer.
pub fn latest_sources(folder: &Path, injected: SidecarSources) -> SidecarSources {
    let saved = std::fs::read(folder.join(SAVED_SOURCES))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<SidecarSources>(&bytes).ok());
    saved.filter(|saved| saved.version.replaces(&injected.version)).unwrap_or(injected)
}

/// Aggregators pass on what admission has checked, but an application's pod should not have to trust them.
fn is_harmless(source: &Source) -> bool {
    let is_mounted = |path: &String| Path::new(path).starts_with(mounts::SECRETS) && !path.contains("/../");
    let uses_own_secrets =
        source.clone().credentials_mut().iter().all(|(_, credential)| credential.file.as_ref().is_some_and(is_mounted));
    uses_own_secrets && millrace_validation::source(source, &[], millrace_crds::validation::Platform::Cluster).is_ok()
}

pub async fn run(
    status: Arc<SidecarStatus>,
    balancer: Balancer,
    sender: u64,
    edits: Option<(watch::Sender<SidecarSources>, PathBuf)>,
) {
    loop {
        tokio::time::sleep(jittered(REPORT_EVERY)).await;
        // Always the same aggregator while it lasts, so that no sidecar is counted twice.
        let rank = |link: &millrace_transport::balancer::Link| {
            xxhash_rust::xxh3::xxh3_64_with_seed(link.address.to_string().as_bytes(), sender)
        };
        let Some(link) = balancer.links().into_iter().max_by_key(rank) else { continue };
        let (Some(new), Some((sources, folder))) = (hop::report(&link, &status.now()).await, &edits) else {
            continue;
        };
        if new.version.replaces(&sources.borrow().version) && new.sources.iter().all(is_harmless) {
            // If it is not saved, a restarted container is given it again.
            let _ = disk::replace(&folder.join(SAVED_SOURCES), &serde_json::to_vec(&new).expect("plain data"));
            tracing::info!("running generation {} of the pipeline", new.version.generation);
            sources.send_replace(new);
        }
    }
}
