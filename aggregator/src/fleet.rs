//! The sidecars that report to this aggregator.

use millrace_crds::{
    contract::ContractVersion,
    report::{Component, Fault, FaultKind, Fleet, SidecarReport, SidecarSources, SourceReport, Version},
};
use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

/// Sidecars report every few seconds.
const SILENT_AFTER: Duration = Duration::from_secs(12);
const MAX_SIDECARS: usize = 20_000;
const FAULTS_SHOWN: usize = 10;

/// The latest report of each, by host.
#[derive(Default)]
pub struct Sidecars(HashMap<String, (Instant, SidecarReport)>);

/// An edit that a sidecar lacks.
pub struct Edit {
    pub sources: SidecarSources,
    /// A setting in it that the sidecar's version does not have.
    pub unsupported: Option<String>,
}

impl Edit {
    pub fn for_sidecar(sources: SidecarSources, version: ContractVersion) -> Self {
        Self { unsupported: sources.unsupported_setting(version), sources }
    }
}

impl Sidecars {
    /// Returns the edit, if the sidecar can follow it. If it cannot, that is its fault until it is restarted.
    pub fn note(&mut self, mut report: SidecarReport, edit: Option<Edit>) -> Option<SidecarSources> {
        if let Some(setting) = edit.as_ref().and_then(|edit| edit.unsupported.as_ref()) {
            let cause =
                format!("running as before, since this sidecar is older than the setting {setting}; restart the pod");
            report.faults.insert(0, Fault::new(Component::Pipeline, FaultKind::Other, cause));
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, (at, _)| at.elapsed() < SILENT_AFTER);
        }
        if self.0.len() < MAX_SIDECARS {
            self.0.insert(report.host.clone(), (Instant::now(), report));
        }
        edit.filter(|edit| edit.unsupported.is_none()).map(|edit| edit.sources)
    }

    pub fn summary(&self, current: &Version) -> Fleet {
        let mut fleet = Fleet::default();
        let mut sources = BTreeMap::new();
        for (_, report) in self.0.values().filter(|(at, _)| at.elapsed() < SILENT_AFTER) {
            fleet.sidecars += 1;
            fleet.behind += u64::from(current.replaces(&report.version));
            fleet.lost_events = fleet.lost_events.saturating_add(report.lost_events);
            fleet.lost_bytes = fleet.lost_bytes.saturating_add(report.lost_bytes);
            for SourceReport { name, files, unread_bytes } in &report.sources {
                let sum = sources.entry(name).or_insert(SourceReport { name: name.clone(), ..SourceReport::default() });
                sum.files = sum.files.saturating_add(*files);
                sum.unread_bytes = sum.unread_bytes.saturating_add(*unread_bytes);
            }
            fleet.faults.extend(report.faults.first().map(|fault| (report.host.clone(), fault.clone())));
            if fleet.faults.len() > FAULTS_SHOWN {
                fleet.faults.pop_last();
            }
        }
        Fleet { sources: sources.into_values().collect(), ..fleet }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_a_sidecar_cannot_follow_is_withheld_and_shown() {
        let version = |generation| Version { uid: "uid".into(), generation };
        let report = |host: &str| SidecarReport { host: host.into(), version: version(1), ..SidecarReport::default() };
        let sources = SidecarSources { version: version(2), sources: Vec::new() };
        let edit = |unsupported: Option<&str>| {
            Some(Edit { sources: sources.clone(), unsupported: unsupported.map(Into::into) })
        };
        let mut sidecars = Sidecars::default();
        assert_eq!(sidecars.note(report("new"), edit(None)), Some(sources.clone()));
        assert_eq!(sidecars.note(report("old"), edit(Some("sources.file.next"))), None);

        let fleet = sidecars.summary(&version(2));
        assert_eq!(fleet.faults.keys().collect::<Vec<_>>(), ["old"]);
        assert!(fleet.faults["old"].cause.contains("sources.file.next; restart the pod"));
        sidecars.note(report("old"), edit(None));
        assert!(sidecars.summary(&version(2)).faults.is_empty());
    }
}
