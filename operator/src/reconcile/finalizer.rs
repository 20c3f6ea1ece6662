//! Keeps a deleted pipeline until its PersistentVolumes are drained. Other aggregators drain as their pods end.

use hyper::StatusCode;
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams},
};
use millrace_crds::LogPipeline;
use serde_json::json;

use crate::{
    error::{Error, status_code},
    metrics,
    stored::PipelineRef,
};

const FINALIZER: &str = "millrace.dev/drain";
const DRAIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

fn has(pipeline: &LogPipeline, name: &str) -> bool {
    pipeline.finalizers().iter().any(|finalizer| finalizer == name)
}

pub fn is_present(pipeline: &LogPipeline) -> bool {
    has(pipeline, FINALIZER)
}

/// Whether a deletion is to wait no longer. A foreground deletion takes the aggregators away at once.
pub fn is_drain_abandoned(pipeline: &LogPipeline, now: Timestamp) -> bool {
    let deleted_at = pipeline.metadata.deletion_timestamp.as_ref();
    has(pipeline, "foregroundDeletion") || deleted_at.is_some_and(|at| at.0 + DRAIN_TIMEOUT < now)
}

pub async fn add(client: &Client, pipeline: &LogPipeline) -> Result<(), Error> {
    if is_present(pipeline) {
        return Ok(());
    }
    let mut finalizers = pipeline.finalizers().to_vec();
    finalizers.push(FINALIZER.into());
    set_finalizers(client, pipeline, finalizers).await
}

pub async fn remove(client: &Client, pipeline: &LogPipeline) -> Result<(), Error> {
    if !is_present(pipeline) {
        return Ok(());
    }
    let mut finalizers = pipeline.finalizers().to_vec();
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    set_finalizers(client, pipeline, finalizers).await
}

async fn set_finalizers(client: &Client, pipeline: &LogPipeline, finalizers: Vec<String>) -> Result<(), Error> {
    let change = json!({"metadata": {"resourceVersion": pipeline.resource_version(), "finalizers": finalizers}});
    metrics::count_write(&pipeline.resource_kind());
    let api = PipelineRef::of(pipeline).api(client);
    match api.patch_metadata(pipeline.resource_name(), &PatchParams::default(), &Patch::Merge(change)).await {
        Ok(_) => Ok(()),
        // Our copy was old, and the next reconcile has a newer one.
        Err(error) if matches!(status_code(&error), Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
