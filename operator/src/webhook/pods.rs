//! Gives matching pods a sidecar, in a form that the cluster is known to admit.
//!
//! Pod Security, quotas and policy engines all judge a pod after this webhook. So the patched pod is first created
//! as a dry run: with the node's log folder, then without, and if neither passes the pod is left as it was.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, PostParams},
    core::{DynamicObject, admission::AdmissionResponse},
    runtime::reflector::ObjectRef,
};
use millrace_common::lock;
use millrace_crds::{INJECT, LogPipeline, StdoutMode, validation::Platform};
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};
use xxhash_rust::xxh3::xxh3_128;

use super::{Review, Webhook};
use crate::{inject, log_access};

/// For all dry runs of one pod, and again for making its token. The API server waits five seconds in all.
const PATIENCE: Duration = Duration::from_secs(2);
/// Policies can change without our seeing it.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 4096;

type Mode = Option<StdoutMode>;

/// What was found out a moment ago: a workload's admitted mode, a pipeline's being valid or having its token.
#[derive(Default)]
pub(super) struct Memory(Mutex<HashMap<u128, (Instant, Mode)>>);

impl Memory {
    fn key(about: &Value) -> u128 {
        xxh3_128(about.to_string().as_bytes())
    }

    fn recall(&self, about: &Value) -> Option<Mode> {
        lock(&self.0)
            .get(&Self::key(about))
            .filter(|(since, _)| since.elapsed() < REMEMBERED_FOR)
            .map(|&(_, mode)| mode)
    }

    fn note(&self, about: &Value, mode: Mode) {
        let mut all = lock(&self.0);
        if all.len() >= MOST_REMEMBERED {
            all.clear();
        }
        all.insert(Self::key(about), (Instant::now(), mode));
    }
}

struct Candidate<'a> {
    raw: Value,
    pod: Pod,
    namespace: &'a str,
    pipelines: Vec<&'a LogPipeline>,
}

impl Webhook {
    pub(super) async fn admit_pod(&self, review: &Review) -> (&'static str, AdmissionResponse) {
        let mut response = AdmissionResponse::from(review);
        let (Some(object), Some(namespace)) = (&review.object, &review.namespace) else {
            return ("unmatched", response);
        };
        let mut matching = self.pipelines.state_filter(|it| {
            it.0.as_ref().is_ok_and(|it| {
                it.metadata.namespace.as_ref() == Some(namespace)
                    && it.metadata.deletion_timestamp.is_none()
                    && it.selects(object.labels())
            })
        });
        matching.sort_by_key(|pipeline| pipeline.name_any());
        let pipelines: Vec<_> =
            matching.iter().filter_map(|it| it.0.as_ref().ok()).filter(|it| self.is_valid(it)).collect();
        if pipelines.is_empty() || inject::has_opted_out(object.labels(), object.annotations()) {
            return ("unmatched", response);
        }
        let raw = json!(object);
        let Some(pod) = serde_json::from_value(raw.clone()).ok().filter(|pod| !inject::has_sidecar(pod)) else {
            return ("unchanged", response);
        };
        let candidate = Candidate { raw, pod, namespace, pipelines };
        let (result, patch, warnings) = match self.choose_mode(&candidate).await {
            Ok(mode) => {
                if mode == Some(StdoutMode::LogApi) && !review.dry_run {
                    // The reconciler would do this too, but a short Job cannot wait for its volume to be refreshed.
                    let _ = tokio::time::timeout(PATIENCE, self.grant_log_access(&candidate.pipelines)).await;
                }
                let (patch, warnings) =
                    inject::patch(&candidate.raw, &candidate.pod, &candidate.pipelines, mode, &self.settings);
                ("injected", patch, warnings)
            }
            Err(reason) => {
                ("left_out", inject::refusal(&candidate.raw, &reason), vec![format!("no sidecar, since {reason:.200}")])
            }
        };
        response.warnings = Some(warnings.into_iter().map(|warning| format!("millrace: {warning}")).collect());
        (result, response.clone().with_patch(patch).unwrap_or(response))
    }

    /// One that was stored while the other webhook was away may not be.
    fn is_valid(&self, pipeline: &LogPipeline) -> bool {
        let about = json!(["valid", pipeline.version()]);
        self.memory.recall(&about).is_some()
            || millrace_validation::problems(pipeline, Platform::Cluster).is_empty() && {
                self.memory.note(&about, None);
                true
            }
    }

    async fn grant_log_access(&self, pipelines: &[&LogPipeline]) {
        for pipeline in pipelines.iter().filter(|pipeline| inject::reads_stdout(pipeline)) {
            let about = json!(["token", pipeline.uid()]);
            if self.memory.recall(&about).is_none() {
                match log_access::grant(&self.client, &self.settings, pipeline).await {
                    Ok(()) => self.memory.note(&about, None),
                    Err(error) => tracing::warn!("cannot give {} the right to read pod logs: {error}", pipeline.name()),
                }
            }
        }
    }

    async fn choose_mode(&self, candidate: &Candidate<'_>) -> Result<Mode, String> {
        let Candidate { pod, namespace, pipelines, .. } = candidate;
        if let Some(reason) = inject::obstacle(pod) {
            return Err(reason.into());
        }
        let modest = pipelines.iter().any(|pipeline| inject::reads_stdout(pipeline)).then_some(StdoutMode::LogApi);
        let has_own_users = pod.spec.as_ref().is_some_and(|spec| spec.host_users == Some(false));
        let best = modest
            .filter(|_| self.settings.node_log_folder.is_some() && !has_own_users)
            .map(|_| Some(StdoutMode::NodeFolder));
        // Pods of one owner are alike, but each uses up more of a quota.
        let has_quota = self.quotas.find(|quota| quota.metadata.namespace.as_deref() == Some(namespace)).is_some();
        let about = pod.owner_references().first().filter(|_| !has_quota).map(|owner| {
            let labels = self.namespaces.get(&ObjectRef::new(namespace)).and_then(|it| it.resource_version());
            json!([
                owner.uid,
                pod.labels().get("controller-revision-hash"),
                labels,
                pipelines.iter().map(|it| it.version()).collect::<Vec<_>>()
            ])
        });
        if let Some(mode) = about.as_ref().and_then(|about| self.memory.recall(about)) {
            return Ok(mode);
        }
        let trials = async {
            let mut refusal = String::new();
            for mode in best.into_iter().chain([modest]) {
                match self.dry_run(candidate, Some(mode)).await {
                    Ok(()) => {
                        about.inspect(|about| self.memory.note(about, mode));
                        return Ok(mode);
                    }
                    Err(error @ kube::Error::Api(_))
                        if [400, 403, 422].iter().any(|&code| crate::has_code(&error, code)) =>
                    {
                        refusal = crate::describe(&error)
                    }
                    Err(_) => return Ok(modest),
                }
            }
            // If the pod is refused without us too, the refusal was not about the sidecar.
            self.dry_run(candidate, None)
                .await
                .map_or(Ok(modest), |()| Err(format!("the pod would be refused with one: {refusal}")))
        };
        tokio::time::timeout(PATIENCE, trials).await.unwrap_or(Ok(modest))
    }

    /// With a sidecar in that mode, or with none.
    async fn dry_run(
        &self,
        Candidate { raw, pod, namespace, pipelines }: &Candidate<'_>,
        sidecar: Option<Mode>,
    ) -> kube::Result<()> {
        let mut trial = raw.clone();
        if let Some(mode) = sidecar {
            json_patch::patch(&mut trial, &inject::patch(raw, pod, pipelines, mode, &self.settings).0)
                .expect("the patch was made for this pod");
        }
        let mut trial: DynamicObject = serde_json::from_value(trial).map_err(kube::Error::SerdeError)?;
        // The label keeps the trial from coming back to us. We may not set owners, and the name may be in use.
        trial.labels_mut().insert(INJECT.into(), "false".into());
        let metadata = &mut trial.metadata;
        let name = format!("{:.50}-", pod.name_any().trim_end_matches(['-', '.']));
        (metadata.owner_references, metadata.managed_fields, metadata.name, metadata.generate_name) =
            (None, None, None, Some(name.replace(".-", "-")));
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
        api.create(&PostParams { dry_run: true, ..PostParams::default() }, &trial).await.map(drop)
    }
}
