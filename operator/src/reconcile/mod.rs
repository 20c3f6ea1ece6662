//! Brings each pipeline's objects and status in line with it: observe, plan, build, apply, report.

mod aggregators;
mod apply;
mod build;
mod children;
mod context;
mod coverage;
mod credentials;
mod finalizer;
mod plan;
mod rate;
mod report;
mod status;

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        events::Recorder,
        predicates,
        reflector::{ObjectRef, Store},
    },
};
use millrace_common::{backoff::jittered, lock};
use millrace_crds::{LogPipeline, validation::Platform};
use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::{conditions::Reason, error::Error, metrics, names, settings::Settings, watch};
use children::{CACHE_LAG, Children};
use context::{Context, PipelineState, StoredPipeline, Validation};
use report::Readiness;
use status::Verdict;

/// Rates, errors and the pods that match are looked at this often.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const FAST_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// For how long after an edit it is polled fast.
const FAST_POLL_PERIOD: Duration = Duration::from_secs(20);
const CONCURRENCY: u16 = 8;

pub async fn run(client: Client, settings: Arc<Settings>) {
    let (pipelines, edits) = watch::cached(Api::<StoredPipeline>::all(client.clone()), (), watch::EVERYTHING, |_| ());
    let (children, child_changes) = Children::watch(&client);
    let (aggregator_pods, pod_changes) =
        watch::cached(Api::<Pod>::all(client.clone()), (), names::MANAGED_SELECTOR, aggregators::trim);
    let changes = stream::select(child_changes, pod_changes.map(|pod| pod.metadata));
    let events = Recorder::new(client.clone(), "millrace-operator".into());
    let context = Arc::new(Context { client, settings, children, aggregator_pods, events, states: Mutex::default() });
    // Our own status writes need no answer.
    let edits = edits.map(Ok).predicate_filter(predicates::generation, Default::default());
    let controller = Controller::for_stream(edits, pipelines.clone())
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .reconcile_on(changes.filter_map(|metadata| ready(owner_of(&metadata))))
        .run(reconcile, |_, _, _| Action::requeue(jittered(POLL_INTERVAL / 2)), context.clone());
    let _gauges = metrics::PipelineGaugesGuard;
    tokio::select! {
        _ = controller.count() => {}
        () = forget_deleted(&context, &pipelines) => {}
    }
}

fn owner_of(metadata: &ObjectMeta) -> Option<ObjectRef<StoredPipeline>> {
    Some(ObjectRef::new(names::pipeline_of(metadata)?).within(metadata.namespace.as_ref()?))
}

async fn forget_deleted(context: &Context, pipelines: &Store<StoredPipeline>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        for (deleted, _) in lock(&context.states).extract_if(|key, _| pipelines.get(key).is_none()) {
            metrics::forget_pipeline(deleted.namespace.as_deref().unwrap_or_default(), &deleted.name);
        }
    }
}

async fn reconcile(stored: Arc<StoredPipeline>, context: Arc<Context>) -> Result<Action, Error> {
    context.children.wait_until_ready().await;
    let _ = context.aggregator_pods.wait_until_ready().await;
    let _timer = metrics::RECONCILE_TIME.with_label_values::<&str>(&[]).start_timer();
    let namespace = stored.namespace().unwrap_or_default();
    let key = ObjectRef::new(&stored.name_any()).within(&namespace);
    let mut state = match lock(&context.states).remove(&key) {
        Some(state) if state.uid == stored.uid() => state,
        _ => PipelineState { uid: stored.uid(), ..PipelineState::default() },
    };
    let result = match &stored.0 {
        Ok(pipeline) => reconcile_pipeline(&context, pipeline, &mut state).await,
        Err(unreadable) => reconcile_unreadable(&context, stored.meta(), &unreadable.error, &mut state).await,
    };
    match &result {
        Ok(_) => metrics::RECONCILES.with_label_values(&["ok"]).inc(),
        Err(error) => {
            tracing::warn!("{namespace}/{}: {error}", key.name);
            metrics::RECONCILES.with_label_values(&["error"]).inc();
        }
    }
    lock(&context.states).insert(key, state);
    result
}

async fn reconcile_pipeline(
    context: &Context,
    pipeline: &LogPipeline,
    state: &mut PipelineState,
) -> Result<Action, Error> {
    let problems = validate_once(pipeline, state);
    let aggregators = aggregators::observe(&context.aggregator_pods, pipeline).await;
    let is_deleted = pipeline.metadata.deletion_timestamp.is_some();
    if is_deleted && (problems.is_some() || !finalizer::is_present(pipeline)) {
        finalizer::remove(&context.client, pipeline).await?;
        return Ok(Action::await_change());
    }
    let applied = match problems {
        Some(problems) => Err(invalid(&problems)),
        None => apply::apply(context, pipeline, &aggregators, state)
            .await
            .map_err(|error| Verdict::new(Reason::CannotApply, error.to_string())),
    };
    if state.coverage_listed_at.is_none_or(|at| at.elapsed() >= POLL_INTERVAL / 3) {
        let listed_at = Instant::now();
        state.coverage = coverage::observe(&context.client, pipeline).await?;
        state.coverage_listed_at = Some(listed_at);
    }
    let is_retiring = applied.as_ref().is_ok_and(|plan| plan.retire_from.is_some());
    let readiness = report::report(context, pipeline, applied, &aggregators, state).await?;
    let is_reloading = readiness == Readiness::NotReady
        && aggregators.iter().any(|aggregator| aggregator.report.is_some())
        && state.changed_within(FAST_POLL_PERIOD);
    let wait = if is_retiring || is_reloading {
        FAST_POLL_INTERVAL
    } else if state.applied.has_recent_write() {
        CACHE_LAG + jittered(CACHE_LAG)
    } else {
        jittered(POLL_INTERVAL) + POLL_INTERVAL / 4
    };
    Ok(Action::requeue(wait))
}

/// The problems of the pipeline's generation, if it has any.
fn validate_once(pipeline: &LogPipeline, state: &mut PipelineState) -> Option<String> {
    let generation = pipeline.metadata.generation;
    if let Some(validation) = &state.validation
        && validation.generation == generation
    {
        return validation.problems.clone();
    }
    let found: Vec<_> =
        millrace_validation::problems(pipeline, Platform::Cluster).iter().map(ToString::to_string).collect();
    let problems = if found.is_empty() { None } else { Some(found.join("; ")) };
    state.validation = Some(Validation { generation, problems: problems.clone() });
    state.coverage = coverage::Coverage::default();
    state.coverage_listed_at = None;
    state.changed_at = Some(Instant::now());
    problems
}

/// For a stored pipeline that this release cannot parse.
async fn reconcile_unreadable(
    context: &Context,
    metadata: &ObjectMeta,
    error: &str,
    state: &mut PipelineState,
) -> Result<Action, Error> {
    let pipeline = LogPipeline { metadata: metadata.clone(), spec: Default::default(), status: None };
    let generation = metadata.generation;
    if metadata.deletion_timestamp.is_some() {
        finalizer::remove(&context.client, &pipeline).await?;
    } else if state.validation.as_ref().is_none_or(|reported| reported.generation != generation) {
        report::report_failure(context, &pipeline, invalid(error)).await?;
        state.validation = Some(Validation { generation, problems: Some(error.into()) });
    }
    Ok(Action::await_change())
}

fn invalid(problems: &str) -> Verdict {
    Verdict::new(Reason::Invalid, format!("{problems}. The last valid generation, if any, goes on running."))
}
