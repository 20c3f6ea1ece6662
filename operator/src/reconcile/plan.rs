//! How many aggregators of each kind there should be now. A volume goes only after its queue is empty.

use millrace_crds::LogPipeline;

use super::{build::Plan, observe::Aggregator};

/// The workloads that exist.
#[derive(Default)]
pub struct Existing {
    pub has_deployment: bool,
    pub lasting_replicas: Option<i32>,
    /// The ordinals that have one. Only needed while some are to go.
    pub volumes: Vec<i32>,
}

pub fn plan(pipeline: &LogPipeline, existing: &Existing, aggregators: &[Aggregator]) -> Plan {
    let spec = &pipeline.spec.aggregator;
    let is_deleted = pipeline.metadata.deletion_timestamp.is_some();
    let is_lasting = spec.storage.is_some();
    let ready = |is_lasting| {
        aggregators.iter().filter(|it| it.is_lasting == is_lasting && it.is_ready && !it.is_ending).count() as i32
    };
    // The old kind stays until the new one can take over.
    let has_taken_over = ready(is_lasting) >= spec.replicas;
    let ephemeral = (!is_lasting || existing.has_deployment && !has_taken_over).then_some(spec.replicas);
    let present = existing.lasting_replicas.unwrap_or(0);
    let wanted = match is_lasting {
        _ if is_deleted => 0,
        true => spec.replicas,
        false => {
            if has_taken_over {
                0
            } else {
                present
            }
        }
    };
    let lasting = || aggregators.iter().filter(|it| it.is_lasting);
    let is_drained = |ordinal: i32| match lasting()
        .find(|it| millrace_crds::ordinal(&it.name) == Some(ordinal))
        .and_then(|it| it.report.as_ref())
    {
        Some(report) => report.is_retired && report.sinks.iter().all(|sink| sink.pending == 0),
        None => !existing.volumes.contains(&ordinal),
    };
    let kept = (wanted..present).rev().find(|&ordinal| !is_drained(ordinal)).map_or(wanted, |ordinal| ordinal + 1);
    // Pods that are on their way out must stay retired until they have gone.
    let is_shrinking = present > wanted || lasting().count() as i32 > wanted;
    // Volumes go by scaling down, so the set stays until it has scaled to nothing.
    let is_kept = kept > 0 || existing.lasting_replicas.is_some() && is_shrinking;
    Plan { ephemeral, lasting: is_kept.then_some(kept), retire_from: is_shrinking.then_some(wanted) }
}

#[cfg(test)]
mod tests {
    use millrace_crds::report::{AggregatorReport, SinkReport};

    use super::*;
    use crate::testing::pipeline;

    fn retired(ordinal: i32, pending: u64) -> Aggregator {
        let sinks = vec![SinkReport { pending, ..SinkReport::default() }];
        let report = Some(AggregatorReport { is_retired: true, sinks, ..AggregatorReport::default() });
        Aggregator { name: format!("logs-millrace-{ordinal}"), is_lasting: true, report, ..Aggregator::default() }
    }

    #[test]
    fn an_aggregator_goes_once_its_queue_is_empty_or_if_it_never_had_a_volume() {
        let pipeline = pipeline("sources: [{name: a, stdout: {}}], aggregator: {replicas: 1, storage: {size: 1Gi}}");
        let existing = Existing { lasting_replicas: Some(10), volumes: vec![0, 1, 2, 3], ..Existing::default() };
        for (aggregators, kept) in [
            (vec![retired(1, 0), retired(2, 0), retired(3, 0)], 1),
            (vec![retired(1, 0), retired(2, 7), retired(3, 0)], 3),
            (vec![retired(1, 0), retired(2, 0)], 4),
        ] {
            assert_eq!(plan(&pipeline, &existing, &aggregators).lasting, Some(kept));
        }
    }
}
