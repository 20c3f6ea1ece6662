use anyhow::anyhow;
use millrace_crds::{
    LogPipelineStatus, Sink, SinkStatus,
    report::{Losses, SinkReport},
};

use super::*;

/// The pod `cart`, whose lines reach the sink `out` through two aggregators, for a test to change.
struct Scene {
    pipeline: LogPipeline,
    sidecar: Option<SidecarReport>,
    aggregators: Vec<AggregatorReport>,
}

impl Scene {
    fn new() -> Self {
        let mut pipeline = LogPipeline::new("logs", Default::default());
        pipeline.spec.sinks.push(Sink { name: "out".into(), ..Sink::default() });
        let sinks = vec![SinkReport { name: "out".into(), ..SinkReport::default() }];
        Self {
            pipeline,
            sidecar: Some(SidecarReport { read: 100, ..SidecarReport::default() }),
            aggregators: vec![AggregatorReport { sinks, ..AggregatorReport::default() }; 2],
        }
    }

    /// Each finding's cause, and a part of its message.
    #[track_caller]
    fn expect(&self, expected: &[(Cause, &str)]) {
        let mut pod = Pod::default();
        pod.metadata.name = Some("cart".into());
        let sidecar = self.sidecar.clone().ok_or(anyhow!("no answer"));
        let aggregators = Some(self.aggregators.clone()).filter(|all| !all.is_empty()).ok_or(anyhow!("no answer"));
        let findings = with_sidecar(&pod, &self.pipeline, sidecar, aggregators);
        assert_eq!(findings.len(), expected.len(), "{findings:#?}");
        for (finding, (cause, words)) in findings.iter().zip(expected) {
            assert!(finding.cause == *cause && finding.message.contains(words), "{findings:#?}");
        }
    }
}

const ARRIVING: (Cause, &str) = (Cause::Arriving, "100 events read");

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
