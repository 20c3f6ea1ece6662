//! Tells an aggregator how this sidecar is doing. In a pod, that is also how it learns of an edited pipeline.

use millrace_common::{
    alarm::{self, Alarm},
    disk, lock, tick,
};
use millrace_crds::{
    HasCredentials, Source, mounts,
    report::{Component, Report, SidecarReport, SidecarSources},
    validation::{At, Checked, Platform, require},
};
use millrace_transport::{
    admin,
    balancer::Balancer,
    hop::{self, ReportError},
};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::watch;

const REPORT_EVERY: Duration = Duration::from_secs(4);
/// An agent can have one for each pod, and lists those with their pods.
const MAX_FAULTS: usize = 32;
const SAVED_SOURCES: &str = "sources.json";

/// The forwarder's latest figures.
#[derive(Default)]
pub struct SidecarStatus(pub(crate) Mutex<SidecarReport>);

impl SidecarStatus {
    pub(crate) fn now(&self) -> SidecarReport {
        let report = lock(&self.0).clone();
        let mut faults = alarm::faults(&report.pipeline);
        faults.truncate(MAX_FAULTS);
        SidecarReport { faults, ..report }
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
fn check_harmless(source: &Source) -> Checked {
    let is_mounted = |path: &String| Path::new(path).starts_with(mounts::SECRETS) && !path.contains("/../");
    for (field, credential) in source.credentials() {
        require(credential.file.as_ref().is_some_and(is_mounted), &field, "is not one of the pod's mounted Secrets")?;
    }
    millrace_sources::validate(source, Platform::Cluster)
}

/// Fails if the edit is not one that a sidecar may run.
fn apply(edit: SidecarSources, sources: &watch::Sender<SidecarSources>, folder: &Path) -> Checked {
    if !edit.version.replaces(&sources.borrow().version) {
        return Ok(());
    }
    edit.sources.iter().try_for_each(|source| check_harmless(source).at(&source.name))?;
    // If it is not saved, a restarted container is given it again.
    let _ = disk::replace(&folder.join(SAVED_SOURCES), &serde_json::to_vec(&edit).expect("plain data"));
    tracing::info!("running generation {} of the pipeline", edit.version.generation);
    sources.send_replace(edit);
    Ok(())
}

/// For a sidecar that ends, as its pod's metrics go with it.
pub async fn report_losses(balancer: &Balancer, report: &SidecarReport, affinity: u64) {
    if report.lost_events + report.lost_bytes > 0
        && let Some(link) = balancer.favourite(affinity, |_| true)
    {
        let _ = hop::report(&link, report).await;
    }
}

/// `edits` is where a pod's sidecar puts the sources that it is given, and its folder.
pub async fn run(
    status: Arc<SidecarStatus>,
    balancer: Balancer,
    affinity: u64,
    edits: Option<(watch::Sender<SidecarSources>, PathBuf)>,
) {
    let mut edit_alarm = None;
    let mut timer = tick::Timer::default();
    loop {
        timer.until(tick::next(REPORT_EVERY)).await;
        // Always the same aggregator while it lasts, so that no sidecar is counted twice.
        let Some(link) = balancer.favourite(affinity, |_| true) else { continue };
        let report = status.now();
        let answer = hop::report(&link, &report).await;
        let Some((sources, folder)) = &edits else { continue };
        let applied = match answer {
            Ok(Some(edit)) => apply(edit, sources, folder).map_err(|problem| problem.to_string()),
            Ok(None) => Ok(()),
            Err(ReportError::UnreadableEdit(error)) => Err(error.to_string()),
            Err(ReportError::Rpc(_)) => continue,
        };
        let alarm = edit_alarm.get_or_insert_with(|| Alarm::new(&report.pipeline, Component::Pipeline));
        alarm.watch(
            applied.map_err(|cause| format!("running as before, since this sidecar cannot follow the change: {cause}")),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_crds::{report::Version, yaml};

    fn edit(generation: i64, source: &str) -> SidecarSources {
        let version = Version { uid: "uid".into(), generation };
        SidecarSources { version, sources: vec![yaml::from_str(source).unwrap()], ..SidecarSources::default() }
    }

    #[test]
    fn an_edit_that_is_not_harmless_is_named_and_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let injected = edit(1, "{name: app, stdout: {}}");
        let sources = watch::Sender::new(injected.clone());
        for (source, field) in [
            ("{name: app, exec: {command: [sh]}}", "app.exec"),
            ("{name: app, forward: {port: 2000, sharedKey: {file: /etc/shadow}}}", "app.forward.sharedKey"),
        ] {
            assert_eq!(apply(edit(2, source), &sources, folder.path()).unwrap_err().field, field);
            assert_eq!(*sources.borrow(), injected);
        }
        let harmless = edit(2, "{name: app, http: {port: 2000}}");
        apply(harmless.clone(), &sources, folder.path()).unwrap();
        assert_eq!(*sources.borrow(), harmless);
        assert_eq!(latest_sources(folder.path(), injected), harmless);
    }
}
