//! The writes that bring a valid pipeline's objects about.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use millrace_crds::{LogPipeline, StdoutMode};
use serde_json::json;
use std::time::{Duration, Instant};

use super::{
    Context, Memory,
    build::{self, Plan},
    observe::{self, Aggregator},
    plan::{Existing, plan},
};
use crate::{
    Error, has_code, inject, log_access, metrics, names,
    pki::{self, Bundle, Holder},
};

/// Only a pipeline with volumes has it. Other aggregators drain as their pods end.
const FINALIZER: &str = "millrace.dev/drain";
const DRAIN_DEADLINE: SignedDuration = SignedDuration::from_mins(5);
const NUDGE_EVERY: Duration = Duration::from_secs(3);
const NUDGE_FOR: Duration = Duration::from_secs(60);
const OPTIONAL_KINDS: [&str; 5] = ["Service", "NetworkPolicy", "HorizontalPodAutoscaler", "Deployment", "StatefulSet"];

pub(super) fn is_held(pipeline: &LogPipeline) -> bool {
    pipeline.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

impl Context {
    pub(super) async fn apply(
        &self,
        pipeline: &LogPipeline,
        aggregators: &[Aggregator],
        memory: &mut Memory,
    ) -> Result<Plan, Error> {
        let name = names::main(pipeline);
        let existing = self.existing(pipeline).await?;
        let plan = plan(pipeline, &existing, aggregators);
        // A foreground deletion takes the aggregators away at once.
        let is_overdue = pipeline.finalizers().iter().any(|finalizer| finalizer == "foregroundDeletion")
            || pipeline
                .metadata
                .deletion_timestamp
                .as_ref()
                .is_some_and(|since| since.0 + DRAIN_DEADLINE < Timestamp::now());
        self.hold(pipeline, plan.lasting.is_some() && !is_overdue).await?;
        if pipeline.metadata.deletion_timestamp.is_some() && (plan.lasting.is_none() || is_overdue) {
            return Ok(plan);
        }
        let mut has_new_files = self.keep_certificates(pipeline, memory).await?;
        self.keep_log_access(pipeline, memory).await?;
        let objects = build::objects(pipeline, plan, &self.settings);
        for object in &objects {
            has_new_files |=
                self.children.apply(object, pipeline, &mut memory.applied).await? && object["kind"] == "ConfigMap";
        }
        for kind in OPTIONAL_KINDS {
            let is_wanted = objects.iter().any(|object| object["kind"] == kind && object["metadata"]["name"] == name);
            if !is_wanted && (kind != "StatefulSet" || plan.lasting.is_none()) {
                self.children.delete(kind, &name, pipeline, &mut memory.applied).await?;
            }
        }
        // Once `storage` is removed there is no spec for the old aggregators, and only their number changes.
        if pipeline.spec.aggregator.storage.is_none()
            && plan.lasting.is_some()
            && plan.lasting != existing.lasting_replicas
        {
            metrics::WRITES.with_label_values(&["StatefulSet"]).inc();
            let change = Patch::Merge(json!({"spec": {"replicas": plan.lasting}}));
            self.children.api("StatefulSet", pipeline).patch_metadata(&name, &PatchParams::default(), &change).await?;
        }
        if has_new_files {
            memory.changed_at = Some(Instant::now());
            memory.nudged_at = None;
        }
        self.nudge(pipeline, aggregators, plan, has_new_files, memory).await.map(|()| plan)
    }

    async fn existing(&self, pipeline: &LogPipeline) -> Result<Existing, Error> {
        let name = names::main(pipeline);
        let spec = &pipeline.spec.aggregator;
        let has = |kind| self.children.get(kind, &name, pipeline).is_some();
        let mut existing = Existing { has_deployment: has("Deployment"), ..Existing::default() };
        if has("StatefulSet") {
            let set = self.children.api("StatefulSet", pipeline).get_opt(&name).await?;
            existing.lasting_replicas = set.and_then(|it| it.data["spec"]["replicas"].as_i64()).map(|it| it as i32);
            let all_stay = spec.storage.is_some() && pipeline.metadata.deletion_timestamp.is_none();
            if !all_stay || existing.lasting_replicas > Some(spec.replicas) {
                existing.volumes = observe::volumes(&self.client, pipeline).await?;
            }
        }
        Ok(existing)
    }

    /// Adds or removes the finalizer.
    pub(super) async fn hold(&self, pipeline: &LogPipeline, is_wanted: bool) -> Result<(), Error> {
        if is_held(pipeline) == is_wanted {
            return Ok(());
        }
        let others = pipeline.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
        let change = json!({"metadata": {"resourceVersion": pipeline.resource_version(), "finalizers": finalizers}});
        metrics::WRITES.with_label_values(&["LogPipeline"]).inc();
        let api = Api::<LogPipeline>::namespaced(self.client.clone(), &pipeline.namespace().unwrap_or_default());
        match api.patch_metadata(pipeline.name(), &PatchParams::default(), &Patch::Merge(change)).await {
            // Our copy was old, and the next reconcile has a newer one.
            Err(error) if !has_code(&error, 404) && !has_code(&error, 409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Returns whether it has issued any.
    async fn keep_certificates(&self, pipeline: &LogPipeline, memory: &mut Memory) -> Result<bool, Error> {
        let name = names::main(pipeline);
        let now = Timestamp::now();
        let is_due = self
            .children
            .get("Secret", &name, pipeline)
            .is_some_and(|secret| pki::renew_at(secret.annotations()).is_none_or(|at| at <= now));
        if !is_due && self.children.is_unchanged("Secret", &name, 0, pipeline, &memory.applied) {
            return Ok(false);
        }
        let secret = Api::<Secret>::namespaced(self.client.clone(), &pipeline.namespace().unwrap_or_default())
            .get_opt(&name)
            .await?;
        let old = secret.as_ref().and_then(Bundle::read);
        let is_owned = |secret: &&Secret| {
            secret.owner_references().iter().any(|owner| Some(&owner.uid) == pipeline.metadata.uid.as_ref())
        };
        if let Some(secret) = secret
            .as_ref()
            .filter(is_owned)
            .filter(|it| super::is_ours(&it.metadata, pipeline) && old.as_ref().is_some_and(|old| !old.is_due(now)))
        {
            memory.applied.note("Secret", &secret.metadata, 0);
            return Ok(false);
        }
        let holders = [
            Holder { name: "aggregator", host: Some(names::hop_host(pipeline)) },
            Holder { name: "sidecar", host: None },
        ];
        let bundle = Bundle::issue(old.as_ref(), &holders, self.settings.certificate_lifetime.0, now)?;
        let written =
            self.children.write(&bundle.secret(names::metadata(pipeline, name)), pipeline, &memory.applied).await?;
        memory.applied.note("Secret", &written, 0);
        Ok(true)
    }

    async fn keep_log_access(&self, pipeline: &LogPipeline, memory: &mut Memory) -> Result<(), Error> {
        const KINDS: [&str; 3] = ["Secret", "RoleBinding", "ServiceAccount"];
        let name = names::log_access(pipeline);
        if !inject::reads_stdout(pipeline) {
            for kind in KINDS {
                self.children.delete(kind, &name, pipeline, &mut memory.applied).await?;
            }
            return Ok(());
        }
        let [secret, binding, account] = KINDS.map(|kind| self.children.get(kind, &name, pipeline));
        let is_used =
            memory.coverage.as_ref().is_some_and(|(_, coverage)| coverage.stdout.contains(&StdoutMode::LogApi));
        let is_fresh = secret
            .as_ref()
            .and_then(|secret| pki::renew_at(secret.annotations()))
            .is_some_and(|at| at > Timestamp::now());
        // A token is renewed whether or not a pod uses it now, since the next Job's may come at any time.
        if (is_used || secret.is_some()) && !(is_fresh && binding.is_some() && account.is_some()) {
            log_access::grant(&self.client, &self.settings, pipeline).await?;
        }
        Ok(())
    }

    /// The kubelet refreshes a pod's volumes about once a minute, and at once when the pod is changed.
    async fn nudge(
        &self,
        pipeline: &LogPipeline,
        aggregators: &[Aggregator],
        plan: Plan,
        all: bool,
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let is_time = memory.nudged_at.is_none_or(|at| at.elapsed() >= NUDGE_EVERY)
            && memory.changed_at.is_some_and(|at| at.elapsed() < NUDGE_FOR);
        let is_behind = |aggregator: &&Aggregator| {
            let ordinal = millrace_crds::ordinal(&aggregator.name);
            let should_retire =
                aggregator.is_lasting && plan.retire_from.zip(ordinal).is_some_and(|(from, ordinal)| ordinal >= from);
            aggregator
                .report
                .as_ref()
                .is_some_and(|report| all || report.version != pipeline.version() || report.is_retired != should_retire)
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pipeline.namespace().unwrap_or_default());
        for aggregator in aggregators.iter().filter(|it| is_time && !it.is_ending).filter(is_behind) {
            memory.nudged_at = Some(Instant::now());
            metrics::WRITES.with_label_values(&["Pod"]).inc();
            let change =
                json!({"metadata": {"annotations": {"millrace.dev/refreshed-at": Timestamp::now().to_string()}}});
            match pods.patch_metadata(&aggregator.name, &PatchParams::default(), &Patch::Merge(change)).await {
                Err(error) if !has_code(&error, 404) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}
