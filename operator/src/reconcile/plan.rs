//! How many aggregators of each kind there should be now. A volume goes only after its queue is empty.

use millrace_crds::LogPipeline;

use super::{build::Plan, observe::Aggregator};

/// The workloads that exist.
#[derive(Clone, Copy, Default)]
pub struct Existing {
    pub has_deployment: bool,
    pub lasting_replicas: Option<i32>,
}

pub fn plan(pipeline: &LogPipeline, existing: Existing, aggregators: &[Aggregator]) -> Plan {
    let spec = &pipeline.spec.aggregator;
    let (is_deleted, is_lasting) = (pipeline.metadata.deletion_timestamp.is_some(), spec.storage.is_some());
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
    let is_drained = |ordinal: i32| {
        let aggregator = aggregators.iter().find(|it| it.is_lasting && it.name.ends_with(&format!("-{ordinal}")));
        aggregator.is_some_and(|it| match &it.report {
            Some(report) => report.is_retired && report.sinks.iter().all(|sink| sink.pending == 0),
            None => it.has_no_volume,
        })
    };
    let kept = (wanted..present).rev().find(|&ordinal| !is_drained(ordinal)).map_or(wanted, |ordinal| ordinal + 1);
    // Pods that are on their way out must stay retired until they have gone.
    let is_shrinking = present > wanted || aggregators.iter().filter(|it| it.is_lasting).count() as i32 > wanted;
    Plan { ephemeral, lasting: Some(kept).filter(|&kept| kept > 0), retire_from: is_shrinking.then_some(wanted) }
}
