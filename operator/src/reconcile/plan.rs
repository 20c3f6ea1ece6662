//! How many aggregators of each kind there should be now. A volume goes only after its queue is empty.

use millrace_crds::LogPipeline;

use super::aggregators::{Aggregator, Disk};

/// The replicas of each workload that is to exist. Both do while `storage` is being added or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plan {
    pub deployment: Option<i32>,
    pub stateful_set: Option<i32>,
    /// The StatefulSet's pods from this ordinal on are to take no more events.
    pub retire_from: Option<i32>,
}

/// The workloads that exist.
#[derive(Default)]
pub struct Existing {
    pub has_deployment: bool,
    /// Its replicas.
    pub stateful_set: Option<i32>,
    /// The ordinals that have a volume. Only needed while some are to go.
    pub volumes: Vec<i32>,
}

impl Plan {
    pub fn new(pipeline: &LogPipeline, existing: &Existing, aggregators: &[Aggregator]) -> Self {
        let replicas = pipeline.spec.aggregator.replicas;
        let disk = Disk::wanted_by(pipeline);
        let ready = aggregators.iter().filter(|pod| pod.disk == disk && pod.is_ready && !pod.is_terminating);
        // The old workload stays until the new one can take over.
        let has_taken_over = ready.count() as i32 >= replicas;
        let needs_deployment = disk == Disk::Ephemeral || existing.has_deployment && !has_taken_over;

        let present = existing.stateful_set.unwrap_or(0);
        let wanted = match disk {
            _ if pipeline.metadata.deletion_timestamp.is_some() => 0,
            Disk::Persistent => replicas,
            Disk::Ephemeral if has_taken_over => 0,
            Disk::Ephemeral => present,
        };
        // A StatefulSet shrinks from its end.
        let last_undrained = (wanted..present).rfind(|&ordinal| !is_drained(ordinal, existing, aggregators));
        let kept = last_undrained.map_or(wanted, |ordinal| ordinal + 1);
        // Pods that are on their way out must stay retired until they have gone.
        let pods = aggregators.iter().filter(|pod| pod.disk == Disk::Persistent).count() as i32;
        let is_shrinking = present > wanted || pods > wanted;
        // Volumes go by scaling down, so the set stays until it has scaled to nothing.
        let needs_stateful_set = kept > 0 || existing.stateful_set.is_some() && is_shrinking;

        Self {
            deployment: needs_deployment.then_some(replicas),
            stateful_set: needs_stateful_set.then_some(kept),
            retire_from: is_shrinking.then_some(wanted),
        }
    }

    pub fn retires(&self, aggregator: &Aggregator) -> bool {
        self.retire_from.zip(aggregator.ordinal()).is_some_and(|(from, ordinal)| ordinal >= from)
    }
}

fn is_drained(ordinal: i32, existing: &Existing, aggregators: &[Aggregator]) -> bool {
    let aggregator = aggregators.iter().find(|aggregator| aggregator.ordinal() == Some(ordinal));
    match aggregator.and_then(|aggregator| aggregator.report.as_ref()) {
        Some(report) => report.is_retired && report.sinks.iter().all(|sink| sink.pending == 0),
        None => !existing.volumes.contains(&ordinal),
    }
}

#[cfg(test)]
mod tests {
    use millrace_crds::report::{AggregatorReport, SinkReport};

    use super::*;
    use crate::testing::pipeline;

    const WITH_STORAGE: &str = "sources: [{name: a, stdout: {}}], aggregator: {replicas: 1, storage: {size: 1Gi}}";

    fn retired(ordinal: i32, pending: u64) -> Aggregator {
        let sinks = vec![SinkReport { pending, ..SinkReport::default() }];
        Aggregator {
            name: format!("logs-millrace-{ordinal}"),
            disk: Disk::Persistent,
            report: Some(AggregatorReport { is_retired: true, sinks, ..AggregatorReport::default() }),
            ..Aggregator::default()
        }
    }

    #[test]
    fn an_aggregator_goes_once_its_queue_is_empty_or_if_it_never_had_a_volume() {
        let existing = Existing { stateful_set: Some(10), volumes: vec![0, 1, 2, 3], ..Existing::default() };
        for (aggregators, kept) in [
            (vec![retired(1, 0), retired(2, 0), retired(3, 0)], 1),
            (vec![retired(1, 0), retired(2, 7), retired(3, 0)], 3),
            (vec![retired(1, 0), retired(2, 0)], 4),
        ] {
            assert_eq!(Plan::new(&pipeline(WITH_STORAGE), &existing, &aggregators).stateful_set, Some(kept));
        }
    }

    #[test]
    fn the_deployment_stays_until_the_stateful_set_is_ready() {
        let existing = Existing { has_deployment: true, stateful_set: Some(1), ..Existing::default() };
        let mut new = Aggregator { name: "logs-millrace-0".into(), disk: Disk::Persistent, ..Aggregator::default() };
        assert_eq!(Plan::new(&pipeline(WITH_STORAGE), &existing, std::slice::from_ref(&new)).deployment, Some(1));
        new.is_ready = true;
        assert_eq!(Plan::new(&pipeline(WITH_STORAGE), &existing, &[new]).deployment, None);
    }
}
