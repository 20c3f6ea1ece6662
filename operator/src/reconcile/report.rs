//! Writes a pipeline's status if it has changed, with an Event for each condition that has.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType},
};
use millrace_crds::{LogPipeline, LogPipelineStatus};
use serde_json::json;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{
    Context, Memory,
    observe::{Aggregator, Coverage},
    status::{self, Observed},
};
use crate::{Error, has_code, metrics, names};

/// Reasons that every new or edited pipeline passes through, and that are not worth an Event.
const IN_PASSING: [&str; 6] =
    ["AggregatorsNotReady", "AggregatorUnreachable", "Reloading", "NoAggregators", "NoPods", "Draining"];

/// Events a second, from each aggregator's count at two times.
#[derive(Default)]
pub(super) struct Rate {
    counts: HashMap<String, u64>,
    at: Option<Instant>,
    per_second: f64,
}

impl Rate {
    fn update(&mut self, aggregators: &[Aggregator]) -> f64 {
        if self.at.is_none_or(|at| at.elapsed() >= Duration::from_secs(5)) {
            let count = |it: &Aggregator| {
                Some((it.uid.clone(), it.report.as_ref()?.sinks.iter().map(|sink| sink.received).max()?))
            };
            let counts: HashMap<_, _> = aggregators.iter().filter_map(count).collect();
            let new: f64 =
                counts.iter().filter_map(|(pod, now)| Some(now.checked_sub(*self.counts.get(pod)?)? as f64)).sum();
            self.per_second = self.at.map_or(0.0, |at| new / at.elapsed().as_secs_f64());
            self.counts = counts;
            self.at = Some(Instant::now());
        }
        self.per_second
    }
}

impl Context {
    /// Returns whether the pipeline is ready.
    pub(super) async fn report(
        &self,
        pipeline: &LogPipeline,
        mut failure: Option<(&'static str, String)>,
        is_retiring: bool,
        aggregators: &[Aggregator],
        memory: &mut Memory,
    ) -> Result<bool, Error> {
        let is_late = memory.changed_at.is_some_and(|at| at.elapsed() > super::CHANGE_TIME / 2);
        if failure.is_none() && is_late && aggregators.len() < pipeline.spec.aggregator.replicas as usize {
            failure = self.why_no_pods(pipeline).await?.map(|message| ("CannotCreatePods", message));
        }
        let coverage = memory.coverage.as_ref().map(|(_, coverage)| coverage.clone()).unwrap_or_default();
        let events_per_second = memory.rate.update(aggregators);
        let status = status::describe(
            pipeline,
            &Observed {
                failure,
                aggregators,
                coverage: &coverage,
                is_retiring,
                events_per_second,
                now: Timestamp::now(),
            },
        );
        let namespace = pipeline.namespace().unwrap_or_default();
        let is_ready = status.conditions[0].status == "True";
        metrics::READY.with_label_values(&[&namespace, pipeline.name()]).set(is_ready.into());
        for (state, count) in
            metrics::SIDECAR_STATES.into_iter().zip([coverage.current, coverage.outdated.len(), coverage.missing.len()])
        {
            metrics::PODS.with_label_values(&[&namespace, pipeline.name(), state]).set(count as i64);
        }
        self.write_status(pipeline, status).await.map(|()| is_ready)
    }

    /// A quota or a policy that refuses the aggregators' pods shows only on their Deployment.
    async fn why_no_pods(&self, pipeline: &LogPipeline) -> Result<Option<String>, Error> {
        let deployment = self.children.api("Deployment", pipeline).get_opt(&names::main(pipeline)).await?;
        let conditions = deployment.iter().filter_map(|it| it.data["status"]["conditions"].as_array()).flatten();
        Ok(conditions
            .filter(|it| it["type"] == "ReplicaFailure")
            .find_map(|it| it["message"].as_str().map(String::from)))
    }

    pub(super) async fn report_unreadable(
        &self,
        metadata: &ObjectMeta,
        error: &str,
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let pipeline = LogPipeline { metadata: metadata.clone(), spec: Default::default(), status: None };
        if metadata.deletion_timestamp.is_some() {
            return self.hold(&pipeline, false).await;
        }
        if memory.validated.as_ref().is_some_and(|(generation, _)| *generation == metadata.generation) {
            return Ok(());
        }
        let failure = Some(("Invalid", format!("{error}. The last valid generation, if any, goes on running.")));
        let observed = Observed {
            failure,
            aggregators: &[],
            coverage: &Coverage::default(),
            is_retiring: false,
            events_per_second: 0.0,
            now: Timestamp::now(),
        };
        self.write_status(&pipeline, status::describe(&pipeline, &observed)).await?;
        memory.validated = Some((metadata.generation, Some(error.into())));
        Ok(())
    }

    async fn write_status(&self, pipeline: &LogPipeline, status: LogPipelineStatus) -> Result<(), Error> {
        if pipeline.status.as_ref() == Some(&status) {
            return Ok(());
        }
        metrics::WRITES.with_label_values(&["LogPipeline"]).inc();
        let api = Api::<super::Stored>::namespaced(self.client.clone(), &pipeline.namespace().unwrap_or_default());
        match api.patch_status(pipeline.name(), &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await
        {
            Err(error) if has_code(&error, 404) => return Ok(()),
            written => written?,
        };
        for condition in status.conditions.iter().filter(|it| !IN_PASSING.contains(&it.reason.as_str())) {
            let old =
                pipeline.status.iter().flat_map(|status| &status.conditions).find(|it| it.type_ == condition.type_);
            let is_well = condition.status == "True";
            let was_trouble = old.is_some_and(|old| old.status != "True" && !IN_PASSING.contains(&old.reason.as_str()));
            if old.is_none_or(|old| old.reason != condition.reason) && (!is_well || was_trouble) {
                let type_ = if is_well { EventType::Normal } else { EventType::Warning };
                let note = Some(condition.message[..condition.message.floor_char_boundary(1000)].to_owned());
                let event = Event {
                    type_,
                    reason: condition.reason.clone(),
                    note,
                    action: "Reconcile".into(),
                    secondary: None,
                };
                self.events
                    .publish(&event, &pipeline.object_ref(&()))
                    .await
                    .unwrap_or_else(|error| tracing::debug!("cannot record an Event: {error}"));
            }
        }
        Ok(())
    }
}
