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
    /// They outlast their sidecar, or a short-lived pod's loss would hardly show.
    losses: HashMap<String, HostLosses>,
}

struct HostLosses {
    /// Of all pods that have had this name, as a StatefulSet's do.
    total: Losses,
    /// The latest report's, with the events that it had read.
    reported: (Losses, u64),
    noted_at: Instant,
    age: LossAge,
}

#[derive(Clone, Copy, PartialEq)]
enum LossAge {
    /// They happened at about `noted_at`.
    Known,
    /// They were in the sidecar's first report here. Its next tells, and if none comes, that was its last word.
    Unknown,
    /// They are older than this aggregator's knowledge of the sidecar, which has no fault for them any more.
    Old,
}

impl HostLosses {
    fn note(&mut self, losses: Losses, report: &SidecarReport) {
        let (before, read_before) = self.reported;
        let has_fallen = losses.at_least(before) != losses;
        // As a sidecar ends, a routine report can follow its last one, and lacks what was unsent.
        if has_fallen && report.read == read_before && losses != Losses::default() {
            return;
        }
        let counted = if has_fallen { Losses::default() } else { before };
        self.reported = (losses, report.read);
        if losses != counted {
            self.total.events = self.total.events.saturating_add(losses.events - counted.events);
            self.total.bytes = self.total.bytes.saturating_add(losses.bytes - counted.bytes);
            self.noted_at = Instant::now();
            self.age = LossAge::Known;
        } else if self.age == LossAge::Unknown && !has_fallen && own_fault(report).is_none() {
            self.age = LossAge::Old;
        }
    }

    /// `live` is the sidecar's report, unless it has fallen silent.
    fn is_recent(&self, live: Option<&SidecarReport>) -> bool {
        let may_be_recent = match self.age {
            LossAge::Known => true,
            LossAge::Unknown => live.is_none_or(|report| own_fault(report).is_some()),
            LossAge::Old => false,
        };
        may_be_recent && self.noted_at.elapsed() < LOSS_SHOWN_FOR
    }
}

/// Backpressure is an aggregator's fault, which all of its sidecars feel at once.
fn own_fault(report: &SidecarReport) -> Option<&Fault> {
    report.faults.iter().find(|fault| fault.part != Component::Sending)
}

fn loss_fault(live: Option<&SidecarReport>) -> Fault {
    let detail = match live.and_then(own_fault) {
        Some(fault) => format!("{}: {}", fault.part, fault.cause),
        None => "see millrace why".into(),
    };
    Fault::new(Component::Ledger, FaultKind::Other, format!("its sidecar has lost lines in the last hour; {detail}"))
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
        let losses = Losses { events: report.lost_events, bytes: report.lost_bytes };
        if let Some(known) = self.losses.get_mut(&report.host) {
            return known.note(losses, report);
        }
        if losses == Losses::default() {
            return;
        }
        let age = if self.live(&report.host).is_some() { LossAge::Known } else { LossAge::Unknown };
        let first = HostLosses { total: losses, reported: (losses, report.read), noted_at: Instant::now(), age };
        self.losses.insert(report.host.clone(), first);
        if self.losses.len() > HOSTS_WITH_LOSSES {
            let oldest = self.losses.values().map(|losses| losses.noted_at).min();
            self.losses.retain(|_, losses| Some(losses.noted_at) != oldest);
        }
    }

    fn live(&self, host: &str) -> Option<&SidecarReport> {
        self.reports.get(host).filter(|(at, _)| at.elapsed() < SILENT_AFTER).map(|(_, report)| report)
    }

    /// The first few, one for each host. Backpressure comes last, so that it crowds out nothing.
    fn faults(&self) -> BTreeMap<String, Fault> {
        let mut by_host = BTreeMap::new();
        for report in self.reports.keys().filter_map(|host| self.live(host)) {
            by_host.extend(own_fault(report).or(report.faults.first()).map(|fault| (&report.host, fault.clone())));
        }
        for (host, losses) in &self.losses {
            if losses.is_recent(self.live(host)) {
                by_host.insert(host, loss_fault(self.live(host)));
            }
        }
        let mut faults: Vec<_> = by_host.into_iter().collect();
        faults.sort_by_key(|(_, fault)| fault.part == Component::Sending);
        faults.into_iter().take(FAULTS_SHOWN).map(|(host, fault)| (host.clone(), fault)).collect()
    }

    pub fn summary(&self, current: &Version) -> Fleet {
        let losses = self.losses.iter().map(|(host, losses)| (host.clone(), losses.total)).collect();
        let mut fleet = Fleet { losses, faults: self.faults(), ..Fleet::default() };
        let mut sources = BTreeMap::new();
        for report in self.reports.keys().filter_map(|host| self.live(host)) {
            match &report.pods {
                Some(pods) => fleet.agents.extend([(report.host.clone(), pods.len() as u64)]),
                None => fleet.sidecars += 1,
            }
            fleet.behind += u64::from(current.replaces(&report.version));
            fleet.lost_events = fleet.lost_events.saturating_add(report.lost_events);
            fleet.lost_bytes = fleet.lost_bytes.saturating_add(report.lost_bytes);
            for SourceReport { name, files, unread_bytes } in &report.sources {
                let sum = sources.entry(name).or_insert(SourceReport { name: name.clone(), ..SourceReport::default() });
                sum.files = sum.files.saturating_add(*files);
                sum.unread_bytes = sum.unread_bytes.saturating_add(*unread_bytes);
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

    fn report(host: &str, read: u64, lost_events: u64, faults: &[Component]) -> SidecarReport {
        let faults = faults.iter().map(|part| Fault::new(part.clone(), FaultKind::Other, "cause".into())).collect();
        SidecarReport { host: host.into(), read, lost_events, faults, ..SidecarReport::default() }
    }

    fn fleet_after(reports: impl IntoIterator<Item = SidecarReport>) -> Fleet {
        let mut sidecars = Sidecars::default();
        for report in reports {
            sidecars.note(report, None);
        }
        sidecars.summary(&Version::default())
    }

    #[test]
    fn backpressure_on_many_sidecars_hides_no_loss_and_no_other_fault() {
        let waiting = (0..50).map(|number| report(&format!("cart-{number}"), 9, 0, &[Component::Sending]));
        let fleet = fleet_after(waiting.chain([
            report("job", 9, 0, &[Component::Sending]),
            report("job", 9, 4, &[]),
            report("web", 9, 0, &[Component::Sending, Component::Spool]),
        ]));
        assert_eq!(fleet.faults.len(), FAULTS_SHOWN);
        assert_eq!(fleet.faults["job"].part, Component::Ledger);
        assert_eq!(fleet.faults["web"].part, Component::Spool);
    }

    #[test]
    fn a_running_sidecars_loss_is_a_loss_and_keeps_its_cause() {
        let fleet = fleet_after([report("cart", 9, 4, &[Component::Source("app".into())])]);
        assert_eq!(fleet.faults["cart"].part, Component::Ledger);
        assert!(fleet.faults["cart"].cause.ends_with("source app: cause"));
    }

    #[test]
    fn the_losses_of_pods_that_have_one_name_in_turn_add_up() {
        for (reports, total) in [
            (vec![(900, 100), (5, 0), (70, 50)], 150),
            (vec![(900, 100), (70, 50), (80, 50)], 150),
            (vec![(900, 20), (900, 100), (900, 20)], 100),
        ] {
            let fleet = fleet_after(reports.iter().map(|&(read, lost)| report("cart-0", read, lost, &[])));
            assert_eq!(fleet.losses["cart-0"].events, total, "{reports:?}");
        }
    }

    #[test]
    fn an_old_loss_is_counted_by_a_new_aggregator_and_not_raised_again() {
        let mut sidecars = Sidecars::default();
        for read in [900, 910] {
            sidecars.note(report("cart", read, 4, &[]), None);
            assert!(sidecars.faults().is_empty());
        }
        sidecars.reports.clear();
        assert!(sidecars.faults().is_empty());
        assert_eq!(sidecars.summary(&Version::default()).losses["cart"].events, 4);

        sidecars.note(report("cart", 920, 5, &[]), None);
        assert_eq!(sidecars.faults()["cart"].part, Component::Ledger);
    }

    #[test]
    fn an_edit_that_a_sidecar_cannot_follow_is_withheld_and_shown() {
        let version = |generation| Version { uid: "uid".into(), generation };
        let report = |host: &str| SidecarReport { host: host.into(), version: version(1), ..SidecarReport::default() };
        let sources = SidecarSources { version: version(2), ..SidecarSources::default() };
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
