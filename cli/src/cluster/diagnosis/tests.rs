use anyhow::anyhow;
use millrace_crds::{
    INJECT, INJECTED, LogPipelineStatus, SinkStatus,
    report::{Component, Fault, FaultKind, HostCounts, Losses, PodReport, SinkReport, ThrottledPod},
    yaml,
};

use super::*;
use crate::cluster::pipelines::Pipelines;

const OUTPUT: &str = "{name: output, stdout: {}}";
const FILES: &str = "{name: files, file: {paths: [/logs/*.log]}}";

/// The pod `shop/cart`, whose lines reach the sink `out` through two aggregators, for a test to change.
struct Scene {
    pod: Pod,
    namespace: NamespaceLabels,
    pipeline: LogPipeline,
    sidecar: Option<SidecarReport>,
    aggregators: Vec<AggregatorReport>,
}

impl Scene {
    /// With a sidecar.
    fn new() -> Self {
        let mut scene = Self::with_sources("");
        scene.annotate(INJECTED, r#"{"pipelines":{"logs":[]}}"#);
        scene
    }

    /// The pod has no sidecar, and the agent lists it.
    fn with_sources(sources: &str) -> Self {
        let spec = format!("{{selector: {{}}, sources: [{sources}], sinks: [{{name: out, console: {{}}}}]}}");
        let mut pipeline = LogPipeline::new("logs", yaml::from_str(&spec).unwrap());
        pipeline.metadata.namespace = Some("shop".into());
        let sinks = vec![SinkReport { name: "out".into(), ..SinkReport::default() }];
        let mut aggregators = vec![AggregatorReport { sinks, ..AggregatorReport::default() }; 2];
        let pods = Some(vec![PodReport { files: 2, ..PodReport::default() }]);
        aggregators[0].fleet.agent = Some(SidecarReport { host: "n1".into(), pods, ..SidecarReport::default() });
        let pod = "{metadata: {namespace: shop, name: cart}, spec: {nodeName: n1, containers: []}}";
        Self {
            pod: yaml::from_str(pod).unwrap(),
            namespace: Ok([("tier".into(), "prod".into())].into()),
            pipeline,
            sidecar: Some(SidecarReport { read: 100, ..SidecarReport::default() }),
            aggregators,
        }
    }

    fn cluster_wide(scope: &str) -> Self {
        let mut scene = Self::with_sources(OUTPUT);
        scene.pipeline.metadata.name = Some("cluster--all".into());
        scene.pipeline.metadata.namespace = Some("millrace".into());
        scene.pipeline.spec.cluster = Some(yaml::from_str(scope).unwrap());
        scene
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.pod.annotations_mut().insert(key.into(), value.into());
    }

    fn agent(&mut self) -> &mut SidecarReport {
        self.aggregators[0].fleet.agent.as_mut().unwrap()
    }

    fn listed_pod(&mut self) -> &mut PodReport {
        &mut self.agent().pods.as_mut().unwrap()[0]
    }

    /// Each finding's cause, and a part of its message.
    #[track_caller]
    fn expect(&self, expected: &[(Cause, &str)]) -> Vec<Finding> {
        let coverage = Coverage::of(&self.pod, &self.pipeline, &self.namespace);
        let sidecar = coverage.has(CollectorKind::Sidecar).then(|| self.sidecar.clone().ok_or(anyhow!("no answer")));
        let aggregators = Some(self.aggregators.clone()).filter(|all| !all.is_empty()).ok_or(anyhow!("no answer"));
        let answers = (!coverage.collectors.is_empty()).then_some(Answers { sidecar, aggregators });
        let findings = diagnose(&self.pod, &self.pipeline, coverage, answers);
        assert_eq!(findings.len(), expected.len(), "{findings:#?}");
        for (finding, (cause, words)) in findings.iter().zip(expected) {
            assert!(finding.cause == *cause && finding.message.contains(words), "{findings:#?}");
        }
        findings
    }
}

const ARRIVING: (Cause, &str) = (Cause::Arriving, "100 events read");
const THROUGH_AGENT: (Cause, &str) = (Cause::Arriving, "the agent on n1 follows 2 files");

fn fault(part: Component, cause: &str) -> Fault {
    Fault::new(part, FaultKind::Other, cause.into())
}

#[test]
fn held_events_dead_letters_and_losses_are_added_up_over_the_aggregators() {
    let mut scene = Scene::new();
    scene.expect(&[ARRIVING]);
    for report in &mut scene.aggregators {
        let sink = &mut report.sinks[0];
        sink.held = 1;
        sink.held_in_store = 7;
        sink.dead_lettered = 2;
        sink.lost = 3;
    }
    scene.expect(&[ARRIVING, (Cause::Held, "set aside 7 "), (Cause::DeadLetters, "kept 4 "), (Cause::Lost, "lost 6 ")]);
}

#[test]
fn a_sidecars_loss_is_one_finding_with_its_count_and_its_cause() {
    let mut scene = Scene::new();
    let sidecar = scene.sidecar.as_mut().unwrap();
    sidecar.lost_events = 3;
    sidecar.faults.push(Fault::new(
        Component::Source("app".into()),
        FaultKind::Loss,
        "3 events are lost: a.log is gone".into(),
    ));
    sidecar.faults.push(fault(Component::Source("app".into()), "the port is in use"));
    scene.aggregators[1].fleet.losses.insert("cart".into(), Losses { events: 3, bytes: 0 });
    let loss = "lost 3 events, and 0 bytes that were never read; last in source app: 3 events are lost: a.log is gone";
    scene.expect(&[ARRIVING, (Cause::SidecarFailing, "in use"), (Cause::Lost, loss)]);
}

#[test]
fn the_aggregators_tell_what_a_sidecar_lost_before_it_ended() {
    let mut scene = Scene::new();
    scene.sidecar = None;
    scene.aggregators[0].fleet.losses.insert("another".into(), Losses { events: 9, bytes: 9 });
    scene.aggregators[1].fleet.losses.insert("cart".into(), Losses { events: 3, bytes: 70 });
    scene.expect(&[(Cause::SidecarNotRunning, ""), (Cause::Lost, "lost 3 events, and 70 bytes")]);
}

#[test]
fn nothing_arrives_at_a_sink_that_was_removed() {
    let mut scene = Scene::new();
    scene.aggregators.truncate(1);
    let sinks = &mut scene.aggregators[0].sinks;
    sinks[0].error = Some("503".into());
    sinks.push(SinkReport { name: "old".into(), is_removed: true, pending: 5, held: 2, ..SinkReport::default() });
    scene.expect(&[(Cause::SinkDown, "503"), (Cause::Held, "old was removed before it got 5 ")]);
}

#[test]
fn an_aggregators_other_faults_are_named_once() {
    let mut scene = Scene::new();
    for report in &mut scene.aggregators {
        report.faults.push(fault(Component::Queue, "the disk is full"));
        report.faults.push(Fault::new(Component::Other("field types".into()), FaultKind::Mapping, "level".into()));
    }
    scene.expect(&[ARRIVING, (Cause::AggregatorFailing, "the disk is full"), (Cause::MappingMismatch, "level")]);
}

#[test]
fn the_status_has_the_counts_when_the_aggregators_cannot_be_asked() {
    let mut scene = Scene::new();
    scene.aggregators.clear();
    let sinks = vec![SinkStatus { name: "out".into(), held: 1, dead_letters: 2, ..SinkStatus::default() }];
    scene.pipeline.status = Some(LogPipelineStatus { sinks, lost_events: 3, ..LogPipelineStatus::default() });
    scene.expect(&[
        (Cause::Held, "set aside 1 "),
        (Cause::DeadLetters, "kept 2 "),
        (Cause::Lost, "lost 3 events"),
        (Cause::Unknown, "cannot ask"),
    ]);
}

#[test]
fn a_pod_whose_events_are_all_dropped_is_not_arriving_at_the_aggregator_that_it_does_not_use() {
    let mut scene = Scene::new();
    scene.pipeline.spec.transforms.push(yaml::from_str("{drop: {}}").unwrap());
    scene.aggregators[0].sinks[0].of_host = Some(HostCounts { dropped: [(0, 100)].into(), ..HostCounts::default() });
    scene.expect(&[(Cause::DroppedByTransform, "100 of the pod's 100 events")]);
}

#[test]
fn a_restart_is_advised_only_for_sources_that_the_agent_cannot_read() {
    let findings = Scene::with_sources(OUTPUT).expect(&[THROUGH_AGENT]);
    assert_eq!(findings[0].collectors, [CollectorKind::Agent]);
    Scene::with_sources(&format!("{OUTPUT}, {FILES}"))
        .expect(&[THROUGH_AGENT, (Cause::OlderThanPipeline, "no sidecar, which source files needs")]);
    let findings = Scene::with_sources("{name: output, stdout: {collector: sidecar}}")
        .expect(&[(Cause::OlderThanPipeline, "which source output needs")]);
    assert_eq!(findings[0].collectors, []);
}

#[test]
fn a_sidecar_from_before_the_first_stdout_source_needs_no_restart() {
    let mut scene = Scene::with_sources(&format!("{OUTPUT}, {FILES}"));
    scene.annotate(INJECTED, r#"{"pipelines":{"logs":["the folder /logs"]}}"#);
    let findings = scene.expect(&[ARRIVING, THROUGH_AGENT]);
    assert_eq!(findings[0].collectors, [CollectorKind::Sidecar, CollectorKind::Agent]);

    scene.annotate(INJECTED, r#"{"pipelines":{"logs":["the folder /logs","stdout"]},"stdout":"NodeFolder"}"#);
    assert_eq!(scene.expect(&[ARRIVING])[0].collectors, [CollectorKind::Sidecar]);
}

#[test]
fn a_missing_agent_is_told_from_a_pod_that_has_not_started_and_from_silent_aggregators() {
    let mut scene = Scene::with_sources(OUTPUT);
    scene.agent().pods = Some(Vec::new());
    scene.expect(&[(Cause::Unknown, "has not taken the pod up")]);
    scene.aggregators[0].fleet.agent = None;
    scene.expect(&[(Cause::AgentNotRunning, "no agent on the node n1")]);
    scene.pod.status = Some(yaml::from_str("{phase: Pending}").unwrap());
    scene.expect(&[(Cause::NotStarted, "")]);

    scene.pod.status = None;
    scene.aggregators.clear();
    scene.expect(&[(Cause::Unknown, "cannot ask")]);
    scene.pipeline.status = Some(LogPipelineStatus { nodes_without_agent: vec!["n1".into()], ..Default::default() });
    scene.expect(&[(Cause::AgentNotRunning, "n1"), (Cause::Unknown, "cannot ask")]);
}

#[test]
fn the_flooder_is_told_so_and_its_neighbours_are_told_its_name() {
    for (mut scene, arriving) in [(Scene::new(), ARRIVING), (Scene::with_sources(OUTPUT), THROUGH_AGENT)] {
        let flooder = ThrottledPod { namespace: "shop".into(), name: "job".into(), unread_bytes: 9 };
        scene.aggregators[1].fleet.throttled.push(flooder);
        scene.expect(&[arriving, (Cause::BehindFlood, "because of shop/job;")]);
        scene.listed_pod().is_throttled = true;
        scene.sidecar.as_mut().unwrap().is_throttled = true;
        scene.expect(&[arriving, (Cause::Throttled, "the pod floods")]);
    }
}

#[test]
fn a_neighbours_loss_is_not_the_pods() {
    let mut scene = Scene::with_sources(OUTPUT);
    let loss = |pod| {
        let cause = format!("70 bytes of /pods/shop_{pod}_1/app/0.log are lost");
        vec![Fault::new(Component::Source("output".into()), FaultKind::Loss, cause)]
    };
    scene.agent().lost_bytes = 70;
    scene.agent().faults = loss("cart-2");
    scene.expect(&[THROUGH_AGENT]);
    scene.agent().faults = loss("cart");
    scene.aggregators[1].fleet.lost_by_pod = 70;
    scene.expect(&[THROUGH_AGENT, (Cause::Lost, "70 bytes of its output that were never read; last: 70 bytes of")]);

    let mut aggregator = AggregatorReport::default();
    aggregator.fleet.faults.insert("the agent on n1".into(), loss("gone").remove(0));
    let of_deleted = |pod| missing::through_agent("shop", pod, None, std::slice::from_ref(&aggregator)).len();
    assert_eq!([of_deleted("gone"), of_deleted("cart")], [1, 0]);
}

#[test]
fn the_pods_own_fault_and_its_agents_are_both_named() {
    let mut scene = Scene::with_sources(OUTPUT);
    scene.listed_pod().fault = Some("permission denied".into());
    scene.agent().faults.push(fault(Component::Sending, "the queue is full"));
    scene.expect(&[(Cause::AgentFailing, "sending: the queue is full"), (Cause::Unreadable, "permission denied")]);
}

#[test]
fn opting_out_counts_only_where_it_is_allowed() {
    let opted_out = (Cause::OptedOut, INJECT);
    for (mut scene, expected) in [
        (Scene::with_sources(OUTPUT), opted_out),
        (Scene::with_sources(FILES), opted_out),
        (Scene::cluster_wide("{allowOptOut: true}"), opted_out),
        (Scene::cluster_wide("{}"), THROUGH_AGENT),
    ] {
        scene.annotate(INJECT, "false");
        scene.expect(&[expected]);
    }
}

#[test]
fn a_namespace_that_a_cluster_pipeline_leaves_out_is_named_and_never_guessed() {
    let findings = Scene::cluster_wide("namespaceSelector: {matchLabels: {tier: prod}}").expect(&[THROUGH_AGENT]);
    assert_eq!(findings[0].pipeline.as_deref(), Some("clp/all"));

    let mut scene = Scene::cluster_wide("namespaceSelector: {matchLabels: {tier: dev}}");
    scene.expect(&[]);
    let pipelines = Pipelines { namespace: "shop".into(), all: vec![scene.pipeline.clone()], hidden: None };
    let finding = unmatched(&scene.pod, &pipelines, &scene.namespace);
    assert!(finding.cause == Cause::NamespaceNotSelected && finding.message.contains("dev"), "{finding:?}");
    scene.namespace = Err(anyhow!("forbidden"));
    scene.expect(&[(Cause::Unknown, "forbidden")]);
}
