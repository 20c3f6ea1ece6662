//! Brings each pipeline's objects and status in line with it: observe, plan, build, apply, report.

mod apply;
mod build;
mod children;
mod observe;
mod plan;
mod report;
mod status;

pub use children::is_ours;

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        events::Recorder,
        predicates,
        reflector::{ObjectRef, Store},
    },
};
use millrace_common::{backoff::jittered, lock};
use millrace_crds::{LogPipeline, PIPELINE_LABEL, validation::Platform};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::{Error, Settings, metrics, names, watch};
use children::{Applied, CACHE_LAG, Children};

/// Rates, errors and the pods that match are looked at this often.
const LOOK_EVERY: Duration = Duration::from_secs(10);
const LOOK_WHILE_CHANGING: Duration = Duration::from_secs(1);
/// How long after an edit it is looked at that often.
const CHANGE_TIME: Duration = Duration::from_secs(20);
const AT_ONCE: u16 = 8;

/// A stored pipeline that this release cannot read must not stop the watch of all others.
type Stored = DeserializeGuard<LogPipeline>;

struct Context {
    client: Client,
    settings: Arc<Settings>,
    children: Children,
    aggregator_pods: Store<Pod>,
    events: Recorder,
    /// By namespace and name. A pipeline's is taken out while it is reconciled.
    memories: Mutex<HashMap<(String, String), Memory>>,
}

/// What spares requests from one reconcile to the next. Nothing depends on its being kept.
#[derive(Default)]
struct Memory {
    uid: Option<String>,
    applied: Applied,
    /// The generation that was last validated, and its problems.
    validated: Option<(Option<i64>, Option<String>)>,
    coverage: Option<(Instant, observe::Coverage)>,
    changed_at: Option<Instant>,
    nudged_at: Option<Instant>,
    rate: report::Rate,
}

pub async fn run(client: Client, settings: Arc<Settings>) {
    let (pipelines, edits) = watch::cached(Api::<Stored>::all(client.clone()), (), "", |_| ());
    let (children, child_changes) = Children::watch(&client);
    let (aggregator_pods, pod_changes) = watch::cached(Api::<Pod>::all(client.clone()), (), names::OURS, observe::trim);
    let owner = |metadata: ObjectMeta| std::future::ready(owner_of(&metadata));
    let changes = stream::select(child_changes, pod_changes.map(|pod| pod.metadata)).filter_map(owner);
    let events = Recorder::new(client.clone(), "millrace-operator".into());
    let context = Arc::new(Context { client, settings, children, aggregator_pods, events, memories: Mutex::default() });
    // Our own status writes need no answer.
    let edits = edits.map(Ok).predicate_filter(predicates::generation, Default::default());
    let controller = Controller::for_stream(edits, pipelines.clone())
        .with_config(controller::Config::default().concurrency(AT_ONCE))
        .reconcile_on(changes)
        .run(reconcile, |_, _, _| Action::requeue(jittered(LOOK_EVERY / 2)), context.clone());
    let forget_deleted = async {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let is_deleted = |(namespace, name): &(String, String), _: &mut Memory| {
                pipelines.get(&ObjectRef::new(name).within(namespace)).is_none()
            };
            lock(&context.memories)
                .extract_if(is_deleted)
                .for_each(|((namespace, name), _)| metrics::forget_pipeline(&namespace, &name));
        }
    };
    // The other replica reports the pipelines from now on.
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            metrics::READY.reset();
            metrics::PODS.reset();
        }
    }
    let _cleanup = Cleanup;
    tokio::select! { _ = controller.count() => {}, () = forget_deleted => {} }
}

fn owner_of(metadata: &ObjectMeta) -> Option<ObjectRef<Stored>> {
    Some(ObjectRef::new(metadata.labels.as_ref()?.get(PIPELINE_LABEL)?).within(metadata.namespace.as_ref()?))
}

async fn reconcile(stored: Arc<Stored>, context: Arc<Context>) -> Result<Action, Error> {
    context.children.wait_until_ready().await;
    let _ = context.aggregator_pods.wait_until_ready().await;
    let _timer = metrics::RECONCILE_TIME.with_label_values::<&str>(&[]).start_timer();
    let key = (stored.namespace().unwrap_or_default(), stored.name_any());
    let memory = lock(&context.memories).remove(&key).filter(|memory| memory.uid == stored.uid());
    let mut memory = memory.unwrap_or_else(|| Memory { uid: stored.uid(), ..Memory::default() });
    let result = match &stored.0 {
        Ok(pipeline) => context.reconcile(pipeline, &mut memory).await,
        Err(unreadable) => context
            .report_unreadable(stored.meta(), &unreadable.error, &mut memory)
            .await
            .map(|()| Action::await_change()),
    };
    if let Err(error) = &result {
        tracing::warn!("{}/{}: {error}", key.0, key.1);
    }
    metrics::RECONCILES.with_label_values(&[if result.is_ok() { "ok" } else { "error" }]).inc();
    lock(&context.memories).insert(key, memory);
    result
}

impl Context {
    async fn reconcile(&self, pipeline: &LogPipeline, memory: &mut Memory) -> Result<Action, Error> {
        if memory.validated.as_ref().is_none_or(|(generation, _)| *generation != pipeline.metadata.generation) {
            let problems: Vec<_> =
                millrace_validation::problems(pipeline, Platform::Cluster).iter().map(ToString::to_string).collect();
            memory.validated =
                Some((pipeline.metadata.generation, (!problems.is_empty()).then(|| problems.join("; "))));
            memory.coverage = None;
            memory.changed_at = Some(Instant::now());
        }
        let problems = memory.validated.as_ref().and_then(|(_, problems)| problems.clone());
        let is_its = |pod: &Pod| {
            pod.metadata.namespace == pipeline.metadata.namespace
                && pod.labels().get(PIPELINE_LABEL).is_some_and(|it| it == pipeline.name())
        };
        let aggregators = observe::aggregators(self.aggregator_pods.state_filter(is_its)).await;
        let is_deleted = pipeline.metadata.deletion_timestamp.is_some();
        if is_deleted && (problems.is_some() || !apply::is_held(pipeline)) {
            return self.hold(pipeline, false).await.map(|()| Action::await_change());
        }
        let outcome = match problems {
            Some(problems) => {
                Err(("Invalid", format!("{problems}. The last valid generation, if any, goes on running.")))
            }
            None => {
                self.apply(pipeline, &aggregators, memory).await.map_err(|error| ("CannotApply", error.to_string()))
            }
        };
        if memory.coverage.as_ref().is_none_or(|(at, _)| at.elapsed() >= LOOK_EVERY / 3) {
            // A selector that the API server refuses matches nothing.
            memory.coverage = Some((
                Instant::now(),
                observe::coverage(&self.client, pipeline)
                    .await
                    .or_else(|error| if crate::has_code(&error, 400) { Ok(Default::default()) } else { Err(error) })?,
            ));
        }
        let is_retiring = outcome.as_ref().is_ok_and(|plan| plan.retire_from.is_some());
        let is_ready = self.report(pipeline, outcome.err(), is_retiring, &aggregators, memory).await?;
        let is_reloading = !is_ready
            && aggregators.iter().any(|it| it.report.is_some())
            && memory.changed_at.is_some_and(|at| at.elapsed() < CHANGE_TIME);
        Ok(Action::requeue(match () {
            () if is_retiring || is_reloading => LOOK_WHILE_CHANGING,
            () if memory.applied.is_fresh() => CACHE_LAG + jittered(CACHE_LAG),
            () => jittered(LOOK_EVERY) + LOOK_EVERY / 4,
        }))
    }
}
