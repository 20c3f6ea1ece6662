//! Gives matching pods a sidecar, in a form that the cluster is known to admit.
//!
//! Pod Security, quotas and policy engines all judge a pod after this webhook. So the patched pod is first created
//! as a dry run: with the node's log folder, then without, and if neither passes the pod is left as it was.
//! The output that no sidecar reads is the node agent's.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod, ResourceQuota};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, PostParams},
    core::{DynamicObject, PartialObjectMeta, admission::AdmissionResponse},
    runtime::reflector::{ObjectRef, Store},
};
use millrace_crds::{INJECT, LogPipeline, validation::Platform};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::{sync::watch::Receiver, time::timeout};

use super::{
    cache::Cache,
    review::{Outcome, Review},
};
use crate::{
    agent::Availability,
    error::{describe, is_refusal},
    inject::{self, Choice, Mutation, Obstacle},
    log_access,
    settings::Settings,
    stored::StoredPipeline,
    watch,
};

/// For all dry runs of one pod, and again for making its token. The API server waits five seconds in all.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct PodWebhook {
    client: Client,
    settings: Arc<Settings>,
    agent: Receiver<Availability>,
    pipelines: Store<StoredPipeline>,
    namespaces: Store<PartialObjectMeta<Namespace>>,
    quotas: Store<PartialObjectMeta<ResourceQuota>>,
    admitted_choices: Cache<WorkloadKey, Choice>,
    valid_pipelines: Cache<PipelineKey, ()>,
    /// By the pipeline's uid.
    granted_tokens: Cache<Option<String>, ()>,
}

/// A pod, and the pipelines that select it.
struct Candidate<'a> {
    raw: Value,
    pod: Pod,
    namespace: &'a str,
    pipelines: Vec<&'a LogPipeline>,
}

#[derive(PartialEq, Eq, Hash)]
struct PipelineKey {
    uid: Option<String>,
    generation: Option<i64>,
}

impl PipelineKey {
    fn of(pipeline: &LogPipeline) -> Self {
        Self { uid: pipeline.uid(), generation: pipeline.metadata.generation }
    }
}

/// Pods that agree in all of this are admitted alike.
#[derive(PartialEq, Eq, Hash)]
struct WorkloadKey {
    owner_uid: String,
    revision: Option<String>,
    /// It changes with the namespace's Pod Security labels.
    namespace_version: Option<String>,
    pipelines: Vec<PipelineKey>,
    fallback: Choice,
}

impl PodWebhook {
    /// Returns once its caches are filled.
    pub async fn start(client: Client, settings: Arc<Settings>, agent: Receiver<Availability>) -> Self {
        let drop_status = |stored: &mut StoredPipeline| {
            if let Ok(pipeline) = &mut stored.0 {
                pipeline.status = None;
            }
        };
        let (pipelines, changes) = watch::cached(Api::all(client.clone()), (), watch::EVERYTHING, drop_status);
        tokio::spawn(changes.count());
        let (namespaces, changes) = watch::cached(Api::all(client.clone()), (), watch::EVERYTHING, |_| ());
        tokio::spawn(changes.count());
        let (quotas, changes) = watch::cached(Api::all(client.clone()), (), watch::EVERYTHING, |_| ());
        tokio::spawn(changes.count());
        let _ = tokio::join!(pipelines.wait_until_ready(), namespaces.wait_until_ready(), quotas.wait_until_ready());
        Self {
            client,
            settings,
            agent,
            pipelines,
            namespaces,
            quotas,
            admitted_choices: Cache::new(),
            valid_pipelines: Cache::new(),
            granted_tokens: Cache::new(),
        }
    }

    pub async fn admit(&self, review: &Review) -> (Outcome, AdmissionResponse) {
        let mut response = AdmissionResponse::from(review);
        let (Some(object), Some(namespace)) = (&review.object, &review.namespace) else {
            return (Outcome::Unmatched, response);
        };
        let matching = self.pipelines_selecting(object, namespace);
        let readable = matching.iter().filter_map(|stored| stored.0.as_ref().ok());
        let pipelines: Vec<_> = readable.filter(|pipeline| self.is_valid(pipeline)).collect();
        if pipelines.is_empty() || millrace_crds::has_opted_out(object.labels(), object.annotations()) {
            return (Outcome::Unmatched, response);
        }
        let raw = json!(object);
        let pod = match serde_json::from_value(raw.clone()) {
            Ok(pod) if !inject::has_sidecar(&pod) => pod,
            _ => return (Outcome::Unchanged, response),
        };
        let candidate = Candidate { raw, pod, namespace, pipelines };
        let (outcome, Mutation { patch, warnings }) = match self.choose(&candidate).await {
            Ok(choice) if choice.sidecar_pipelines(&candidate.pipelines).is_empty() => {
                return (Outcome::LeftToAgent, response);
            }
            Ok(choice) => {
                if !review.dry_run {
                    // The reconciler would do this too, but a short Job cannot wait for its volume to be refreshed.
                    let _ = timeout(STEP_TIMEOUT, self.grant_log_access(&candidate.pipelines, choice)).await;
                }
                (Outcome::Injected, self.mutation(&candidate, choice))
            }
            Err(obstacle) => (Outcome::NotInjected, inject::without_sidecar(&candidate.raw, &obstacle)),
        };
        response.warnings = Some(warnings.into_iter().map(|warning| format!("millrace: {warning}")).collect());
        (outcome, response.clone().with_patch(patch).unwrap_or(response))
    }

    /// In the order of their names.
    fn pipelines_selecting(&self, pod: &DynamicObject, namespace: &str) -> Vec<Arc<StoredPipeline>> {
        let mut matching = self.pipelines.state_filter(|stored| {
            let Ok(pipeline) = &stored.0 else { return false };
            pipeline.metadata.namespace.as_deref() == Some(namespace)
                && pipeline.metadata.deletion_timestamp.is_none()
                && pipeline.selects(pod.labels())
        });
        matching.sort_by_key(|pipeline| pipeline.name_any());
        matching
    }

    /// One that was stored while the other webhook was away may not be.
    fn is_valid(&self, pipeline: &LogPipeline) -> bool {
        let key = PipelineKey::of(pipeline);
        if self.valid_pipelines.get(&key).is_some() {
            return true;
        }
        let is_valid = millrace_validation::problems(pipeline, Platform::Cluster).is_empty();
        if is_valid {
            self.valid_pipelines.insert(key, ());
        }
        is_valid
    }

    fn mutation(&self, candidate: &Candidate, choice: Choice) -> Mutation {
        inject::with_sidecar(&candidate.raw, &candidate.pod, &candidate.pipelines, choice, &self.settings)
    }

    async fn grant_log_access(&self, pipelines: &[&LogPipeline], choice: Choice) {
        for pipeline in pipelines {
            if !choice.uses_log_api(pipeline) || self.granted_tokens.get(&pipeline.uid()).is_some() {
                continue;
            }
            match log_access::grant(&self.client, &self.settings, pipeline).await {
                Ok(()) => self.granted_tokens.insert(pipeline.uid(), ()),
                Err(error) => tracing::warn!("cannot give {} permission to read pod logs: {error}", pipeline.name()),
            }
        }
    }

    async fn choose(&self, candidate: &Candidate<'_>) -> Result<Choice, Obstacle> {
        let fallback = Choice::fallback(&self.agent.borrow());
        let needs_no_sidecar = fallback.sidecar_pipelines(&candidate.pipelines).is_empty();
        match inject::obstacle(&candidate.pod) {
            // No agent runs on Windows, so there its author must be told.
            Some(obstacle) if needs_no_sidecar && obstacle != Obstacle::Windows => return Ok(fallback),
            Some(obstacle) => return Err(obstacle),
            None => {}
        }
        let key = self.workload_key(candidate, fallback);
        if let Some(choice) = key.as_ref().and_then(|key| self.admitted_choices.get(key)) {
            return Ok(choice);
        }
        let spec = candidate.pod.spec.clone().unwrap_or_default();
        let choices = Choice::candidates(&spec, &candidate.pipelines, fallback, &self.settings);
        if needs_no_sidecar && choices == [fallback] {
            return Ok(fallback);
        }
        match timeout(STEP_TIMEOUT, self.try_choices(candidate, &choices)).await {
            Ok(DryRuns::Admitted(choice)) => {
                if let Some(key) = key {
                    self.admitted_choices.insert(key, choice);
                }
                Ok(choice)
            }
            Ok(DryRuns::Refused(message)) => Err(Obstacle::Refused(message)),
            Ok(DryRuns::Inconclusive) | Err(_) => Ok(fallback),
        }
    }

    /// `None` if this pod's answer says nothing about another's.
    fn workload_key(
        &self,
        Candidate { pod, namespace, pipelines, .. }: &Candidate,
        fallback: Choice,
    ) -> Option<WorkloadKey> {
        // Each pod uses up more of a quota.
        if self.quotas.find(|quota| quota.metadata.namespace.as_deref() == Some(namespace)).is_some() {
            return None;
        }
        let namespace = self.namespaces.get(&ObjectRef::new(namespace));
        Some(WorkloadKey {
            owner_uid: pod.owner_references().first()?.uid.clone(),
            revision: pod.labels().get("controller-revision-hash").cloned(),
            namespace_version: namespace.and_then(|namespace| namespace.resource_version()),
            pipelines: pipelines.iter().map(|pipeline| PipelineKey::of(pipeline)).collect(),
            fallback,
        })
    }

    async fn try_choices(&self, candidate: &Candidate<'_>, choices: &[Choice]) -> DryRuns {
        let mut refusal = String::new();
        for &choice in choices {
            let mut patched = candidate.raw.clone();
            let patch = self.mutation(candidate, choice).patch;
            json_patch::patch(&mut patched, &patch).expect("the patch was made for this pod");
            match self.dry_run(candidate, patched).await {
                Ok(()) => return DryRuns::Admitted(choice),
                Err(error) if is_refusal(&error) => refusal = describe(&error),
                Err(_) => return DryRuns::Inconclusive,
            }
        }
        match self.dry_run(candidate, candidate.raw.clone()).await {
            Ok(()) => DryRuns::Refused(refusal),
            // The pod is refused without us too, so the refusal was not about the sidecar.
            Err(_) => DryRuns::Inconclusive,
        }
    }

    async fn dry_run(&self, candidate: &Candidate<'_>, pod: Value) -> kube::Result<()> {
        let mut pod: DynamicObject = serde_json::from_value(pod).map_err(kube::Error::SerdeError)?;
        // The label keeps the dry run from coming back to us. We may not set owners, and the name may be in use.
        pod.labels_mut().insert(INJECT.into(), "false".into());
        pod.metadata.owner_references = None;
        pod.metadata.managed_fields = None;
        pod.metadata.name = None;
        let prefix = format!("{:.50}-", candidate.pod.name_any().trim_end_matches(['-', '.']));
        pod.metadata.generate_name = Some(prefix.replace(".-", "-"));
        let resource = ApiResource::erase::<Pod>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), candidate.namespace, &resource);
        api.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await?;
        Ok(())
    }
}

/// What the dry runs of one pod showed.
enum DryRuns {
    Admitted(Choice),
    /// With every choice, with this last message, while the pod alone is admitted.
    Refused(String),
    Inconclusive,
}
