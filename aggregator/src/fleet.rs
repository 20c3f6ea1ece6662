//! The sidecars that report to this aggregator.

use millrace_crds::{
    contract::ContractVersion,
    report::{Component, Fault, FaultKind, Fleet, Losses, SidecarReport, SidecarSources, SourceReport, Version},
};
use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use crate::ledgers::LOSS_SHOWN_FOR;

/// Sidecars report every few seconds.
const SILENT_AFTER: Duration = Duration::from_secs(12);
const MAX_SIDECARS: usize = 20_000;
const FAULTS_SHOWN: usize = 10;
const HOSTS_WITH_LOSSES: usize = 500;

#[derive(Default)]
pub struct Sidecars {
    /// The latest report of each, by host.
    reports: HashMap<String, (Instant, SidecarReport)>,
    /// With when they last grew. They outlast their sidecar, or a short-lived pod's loss would hardly show.
    losses: HashMap<String, (Instant, Losses)>,
}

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
        self.note_losses(&report);
        if self.reports.len() == self.reports.capacity() {
            self.reports.retain(|_, (at, _)| at.elapsed() < SILENT_AFTER);
        }
        if self.reports.len() < MAX_SIDECARS {
            self.reports.insert(report.host.clone(), (Instant::now(), report));
        }
        edit.filter(|edit| edit.unsupported.is_none()).map(|edit| edit.sources)
    }

    fn note_losses(&mut self, report: &SidecarReport) {
        let known = self.losses.get(&report.host).map_or(Losses::default(), |&(_, losses)| losses);
        let losses = known.at_least(Losses { events: report.lost_events, bytes: report.lost_bytes });
        if losses == known {
            return;
        }
        self.losses.insert(report.host.clone(), (Instant::now(), losses));
        if self.losses.len() > HOSTS_WITH_LOSSES {
            let oldest = self.losses.values().map(|&(at, _)| at).min();
            self.losses.retain(|_, (at, _)| Some(*at) != oldest);
        }
    }

    pub fn summary(&self, current: &Version) -> Fleet {
        let mut fleet = Fleet::default();
        let mut sources = BTreeMap::new();
        for (_, report) in self.reports.values().filter(|(at, _)| at.elapsed() < SILENT_AFTER) {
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
        for (host, &(at, losses)) in &self.losses {
            fleet.losses.insert(host.clone(), losses);
            if at.elapsed() < LOSS_SHOWN_FOR
                && fleet.faults.get(host).is_none_or(|fault| fault.part == Component::Sending)
            {
                let cause = "its sidecar has lost lines in the last hour; see millrace why, or that sidecar's log";
                fleet.faults.insert(host.clone(), Fault::new(Component::Ledger, FaultKind::Other, cause.into()));
            }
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
    use millrace_crds::report::AggregatorReport;

    #[test]
    fn a_loss_outlasts_its_sidecar_and_counts_once_over_all_aggregators() {
        let report = SidecarReport { host: "job".into(), lost_events: 3, lost_bytes: 70, ..SidecarReport::default() };
        let mut aggregators = [Sidecars::default(), Sidecars::default()];
        for sidecars in &mut aggregators {
            sidecars.note(report.clone(), None);
            sidecars.reports.clear();
        }
        let reports = aggregators
            .map(|sidecars| AggregatorReport { fleet: sidecars.summary(&Version::default()), ..Default::default() });
        assert_eq!(Losses::of_sidecars(reports.iter()), Losses { events: 3, bytes: 70 });
        assert_eq!(reports[0].fleet.faults["job"].part, Component::Ledger);
    }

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
