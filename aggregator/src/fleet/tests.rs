use super::*;
use millrace_crds::report::{AggregatorReport, Losses, PodReport};

#[test]
fn a_loss_outlasts_its_sidecar_and_counts_once_over_all_aggregators() {
    let report = SidecarReport { host: "job".into(), lost_events: 3, lost_bytes: 70, ..SidecarReport::default() };
    let mut aggregators = [Collectors::default(), Collectors::default()];
    for sidecars in &mut aggregators {
        sidecars.note(report.clone(), None);
        sidecars.latest.clear();
    }
    let reports = aggregators.map(|sidecars| AggregatorReport {
        fleet: sidecars.summary(&Version::default(), "shop"),
        ..Default::default()
    });
    assert_eq!(Losses::of_sidecars(reports.iter()), Losses { events: 3, bytes: 70 });
    assert_eq!(reports[0].fleet.faults["job"].part, Component::Ledger);
}

fn report(host: &str, read: u64, lost_events: u64, faults: &[Component]) -> SidecarReport {
    let faults = faults.iter().map(|part| Fault::new(part.clone(), FaultKind::Other, "cause".into())).collect();
    SidecarReport { host: host.into(), read, lost_events, faults, ..SidecarReport::default() }
}

fn fleet_after(reports: impl IntoIterator<Item = SidecarReport>) -> Fleet {
    let mut sidecars = Collectors::default();
    for report in reports {
        sidecars.note(report, None);
    }
    sidecars.summary(&Version::default(), "shop")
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
    let mut sidecars = Collectors::default();
    for read in [900, 910] {
        sidecars.note(report("cart", read, 4, &[]), None);
        assert!(sidecars.faults().is_empty());
    }
    sidecars.latest.clear();
    assert!(sidecars.faults().is_empty());
    assert_eq!(sidecars.summary(&Version::default(), "shop").losses["cart"].events, 4);

    sidecars.note(report("cart", 920, 5, &[]), None);
    assert_eq!(sidecars.faults()["cart"].part, Component::Ledger);
}

#[test]
fn an_edit_that_a_sidecar_cannot_follow_is_withheld_and_shown() {
    let version = |generation| Version { uid: "uid".into(), generation };
    let report = |host: &str| SidecarReport { host: host.into(), version: version(1), ..SidecarReport::default() };
    let sources = SidecarSources { version: version(2), ..SidecarSources::default() };
    let edit =
        |unsupported: Option<&str>| Some(Edit { sources: sources.clone(), unsupported: unsupported.map(Into::into) });
    let mut sidecars = Collectors::default();
    assert_eq!(sidecars.note(report("new"), edit(None)), Some(sources.clone()));
    assert_eq!(sidecars.note(report("old"), edit(Some("sources.file.next"))), None);

    let fleet = sidecars.summary(&version(2), "shop");
    assert_eq!(fleet.faults.keys().collect::<Vec<_>>(), ["old"]);
    assert!(fleet.faults["old"].cause.contains("sources.file.next; restart the pod"));
    sidecars.note(report("old"), edit(None));
    assert!(sidecars.summary(&version(2), "shop").faults.is_empty());
}

fn pod(namespace: &str, name: &str) -> PodReport {
    PodReport { namespace: namespace.into(), name: name.into(), files: 1, ..PodReport::default() }
}

fn agent(node: &str, pods: impl IntoIterator<Item = PodReport>) -> SidecarReport {
    let pods: Vec<_> = pods.into_iter().collect();
    let faults = pods.iter().filter_map(|pod| pod.fault.clone());
    SidecarReport {
        host: node.into(),
        lost_bytes: pods.iter().map(|pod| pod.lost_bytes).sum(),
        faults: faults.map(|cause| Fault::new(Component::Source("out".into()), FaultKind::Other, cause)).collect(),
        pods: Some(pods),
        ..SidecarReport::default()
    }
}

fn query<'a>(namespace: &'a str, name: &'a str) -> PodQuery<'a> {
    PodQuery { namespace, name, node: None }
}

#[test]
fn an_agent_is_not_a_sidecar_even_on_the_same_host() {
    let fleet = fleet_after([report("a", 0, 0, &[]), agent("a", [pod("shop", "cart"), pod("shop", "web")])]);
    assert_eq!(fleet.sidecars, 1);
    assert_eq!(fleet.agents, [("a".into(), 2)].into());
}

#[test]
fn the_largest_throttled_pods_of_both_collectors_are_named_and_all_are_counted() {
    let flooder = |size| PodReport { is_throttled: true, unread_bytes: size, ..pod("bank", &format!("job-{size}")) };
    let behind = PodReport { unread_bytes: 99, ..pod("bank", "quiet") };
    let sources = vec![SourceReport { unread_bytes: 50, ..SourceReport::default() }];
    let sidecar = SidecarReport { is_throttled: true, sources, ..report("cart", 0, 0, &[]) };
    let fleet = fleet_after([agent("a", (1..9).map(flooder).chain([behind])), agent("b", [flooder(70)]), sidecar]);
    let names: Vec<_> = fleet.throttled.iter().map(ToString::to_string).collect();
    assert_eq!(names, ["bank/job-70", "shop/cart", "bank/job-8", "bank/job-7", "bank/job-6"]);
    assert_eq!(fleet.throttled_pods, 10);
}

#[test]
fn a_pod_is_found_by_its_namespace_and_name_without_its_neighbours_fault() {
    let broken = PodReport { fault: Some("cannot read 0.log".into()), ..pod("shop", "cart") };
    let well = PodReport { unread_bytes: 7, ..pod("shop", "web") };
    let mut collectors = Collectors::default();
    collectors.note(agent("a", [broken.clone(), well.clone()]), None);
    collectors.note(agent("b", [pod("bank", "cart")]), None);
    for (expected, node) in [(broken, "a"), (well, "a"), (pod("bank", "cart"), "b")] {
        let found = collectors.agent_of(&query(&expected.namespace, &expected.name)).unwrap();
        assert_eq!(found.host, node);
        assert_eq!(found.faults, []);
        assert_eq!(found.pods, Some(vec![expected]));
    }
    assert_eq!(collectors.agent_of(&query("bank", "web")), None);
    let elsewhere = PodQuery { node: Some("b"), ..query("shop", "web") };
    assert_eq!(collectors.agent_of(&elsewhere).unwrap().pods, Some(Vec::new()));
    assert_eq!(collectors.faults().keys().collect::<Vec<_>>(), ["shop/cart"]);
}

#[test]
fn a_pods_loss_is_its_own_outlasts_it_counts_once_and_hides_no_neighbours_fault() {
    let broken = PodReport { fault: Some("cannot read 0.log".into()), ..pod("shop", "web") };
    let mut collectors = Collectors::default();
    collectors.note(agent("a", [pod("shop", "cart"), broken.clone()]), None);
    collectors.note(agent("a", [PodReport { lost_bytes: 70, ..pod("shop", "cart") }, broken.clone()]), None);
    collectors.note(SidecarReport { lost_bytes: 70, ..agent("a", [broken]) }, None);

    assert_eq!(collectors.lost_by(&query("shop", "cart")), 70);
    assert_eq!(collectors.lost_by(&query("shop", "web")), 0);
    assert_eq!(collectors.lost_by(&query("bank", "cart")), 0);
    let fleet = collectors.summary(&Version::default(), "shop");
    assert_eq!(fleet.faults["shop/cart"].kind(), FaultKind::Loss);
    assert_eq!(fleet.faults["shop/web"].cause, "cannot read 0.log");
    assert_eq!(Losses::of_sidecars([AggregatorReport { fleet, ..Default::default() }].iter()).bytes, 70);
}

#[test]
fn old_losses_that_are_too_many_to_remember_are_not_raised_again() {
    let mut collectors = Collectors::default();
    for read in 0..3 {
        for number in 0..600 {
            collectors.note(report(&format!("cart-{number}"), read, 4, &[]), None);
        }
    }
    assert_eq!(collectors.faults(), BTreeMap::new());
}

#[test]
fn few_pods_are_kept_whole_when_all_of_5000_nodes_fail_and_each_still_has_its_figures() {
    let broken = |node, number| PodReport {
        fault: Some("cannot read 0.log".into()),
        lost_bytes: 3,
        ..pod("shop", &format!("cart-{node}-{number}"))
    };
    let mut collectors = Collectors::default();
    for node in (0..5000).chain(0..5000) {
        collectors.note(agent(&node.to_string(), (0..8).map(|number| broken(node, number))), None);
        // A busy machine must not make them fall silent.
        collectors.latest.get_mut(&format!("the agent on {node}")).unwrap().heard_at += 100 * SILENT_AFTER;
    }
    let whole: usize = collectors.latest.values().map(|collector| collector.pods.with_faults().len()).sum();
    assert!(whole <= PODS_KEPT_WHOLE, "{whole}");
    assert!(collectors.latest.values().all(|collector| collector.report.faults.is_empty()));
    assert!(collectors.pod_losses.totals().count() <= losses::REMEMBERED);
    let last = collectors.agent_of(&query("shop", "cart-17-7")).unwrap().pods.unwrap().remove(0);
    assert!(last.fault.is_some() && last.lost_bytes == 3, "{last:?}");
}
