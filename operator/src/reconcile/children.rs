//! A pipeline's objects in the cluster. Only their metadata is cached: an object whose version is the one that our
//! last apply returned has not drifted, and is not written again.

use futures::{Stream, StreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{ConfigMap, Secret, Service, ServiceAccount},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
        rbac::v1::RoleBinding,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, Patch, PatchParams},
    core::{DynamicObject, PartialObjectMeta},
    runtime::reflector::{ObjectRef, Store},
};
use millrace_crds::{LogPipeline, PIPELINE_LABEL};
use serde_json::Value;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{Error, has_code, metrics, names, watch};

/// The cache may not show our own write for this long.
pub const CACHE_LAG: Duration = Duration::from_secs(3);

type Child = PartialObjectMeta<DynamicObject>;

pub struct Children {
    client: Client,
    kinds: HashMap<String, (ApiResource, Store<Child>)>,
}

/// What was last applied, for each kind and name.
#[derive(Default)]
pub struct Applied(HashMap<(String, String), Write>);

struct Write {
    hash: u64,
    version: String,
    at: Instant,
}

pub fn is_ours(metadata: &ObjectMeta, pipeline: &LogPipeline) -> bool {
    let label = |key| metadata.labels.as_ref()?.get(key).map(String::as_str);
    label(names::MANAGED_BY) == Some(names::MANAGER) && label(PIPELINE_LABEL) == Some(pipeline.name())
}

/// Changes with the object, but not with its status where that can be told.
fn version(metadata: &ObjectMeta) -> String {
    let change = metadata.generation.map(|generation| generation.to_string()).or(metadata.resource_version.clone());
    format!("{}/{}", metadata.uid.as_deref().unwrap_or_default(), change.unwrap_or_default())
}

impl Applied {
    pub fn note(&mut self, kind: &str, metadata: &ObjectMeta, hash: u64) {
        self.0.insert(
            (kind.into(), metadata.name.clone().unwrap_or_default()),
            Write { hash, version: version(metadata), at: Instant::now() },
        );
    }

    /// Whether the cache may be hiding a change.
    pub fn is_fresh(&self) -> bool {
        self.0.values().any(|write| write.at.elapsed() < CACHE_LAG)
    }
}

impl Children {
    /// The stream gives the metadata of each child that changes.
    pub fn watch(client: &Client) -> (Self, impl Stream<Item = ObjectMeta> + Send + use<>) {
        let resources = [
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<Secret>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<ServiceAccount>(&()),
            ApiResource::erase::<RoleBinding>(&()),
            ApiResource::erase::<NetworkPolicy>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
            ApiResource::erase::<HorizontalPodAutoscaler>(&()),
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
        ];
        let mut kinds = HashMap::new();
        let mut changes = Vec::new();
        for resource in resources {
            let (store, changed) = watch::cached(
                Api::<Child>::all_with(client.clone(), &resource),
                resource.clone(),
                names::OURS,
                |child| {
                    child.types = None;
                    child.metadata.owner_references = None;
                    child.labels_mut().retain(|key, _| key == PIPELINE_LABEL);
                },
            );
            changes.push(changed.map(|child| child.metadata).boxed());
            kinds.insert(resource.kind.clone(), (resource, store));
        }
        (Self { client: client.clone(), kinds }, stream::select_all(changes))
    }

    pub async fn wait_until_ready(&self) {
        for (_, store) in self.kinds.values() {
            let _ = store.wait_until_ready().await;
        }
    }

    pub fn api(&self, kind: &str, pipeline: &LogPipeline) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &pipeline.namespace().unwrap_or_default(), &self.kinds[kind].0)
    }

    pub fn get(&self, kind: &str, name: &str, pipeline: &LogPipeline) -> Option<Arc<Child>> {
        let (resource, store) = &self.kinds[kind];
        let child =
            store.get(&ObjectRef::new_with(name, resource.clone()).within(&pipeline.namespace().unwrap_or_default()));
        child.filter(|child| child.labels().get(PIPELINE_LABEL).is_some_and(|owner| owner == pipeline.name()))
    }

    /// Whether the object is as we last left it, after applying what has this `hash`.
    pub fn is_unchanged(&self, kind: &str, name: &str, hash: u64, pipeline: &LogPipeline, applied: &Applied) -> bool {
        applied.0.get(&(kind.into(), name.into())).filter(|write| write.hash == hash).is_some_and(|write| {
            write.at.elapsed() < CACHE_LAG
                || self.get(kind, name, pipeline).is_some_and(|child| version(&child.metadata) == write.version)
        })
    }

    /// Returns whether it had to.
    pub async fn apply(&self, object: &Value, pipeline: &LogPipeline, applied: &mut Applied) -> Result<bool, Error> {
        let hash = xxhash_rust::xxh3::xxh3_64(object.to_string().as_bytes());
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        if self.is_unchanged(kind, name, hash, pipeline, applied) {
            return Ok(false);
        }
        let metadata = self.write(object, pipeline, applied).await?;
        applied.note(kind, &metadata, hash);
        Ok(true)
    }

    /// Applies an object, unless that would take over someone else's.
    pub async fn write(&self, object: &Value, pipeline: &LogPipeline, applied: &Applied) -> Result<ObjectMeta, Error> {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let api = self.api(kind, pipeline);
        if self.get(kind, name, pipeline).is_none()
            && let Some(existing) = api.get_metadata_opt(name).await?
        {
            // Ours too if someone has only taken its labels off.
            let is_known = applied
                .0
                .get(&(kind.into(), name.into()))
                .zip(existing.uid())
                .is_some_and(|(write, uid)| write.version.starts_with(&uid));
            if !is_known && !is_ours(&existing.metadata, pipeline) {
                return Err(Error::NameTaken { kind: kind.into(), name: name.into() });
            }
        }
        metrics::WRITES.with_label_values(&[kind]).inc();
        Ok(api.patch_metadata(name, &PatchParams::apply(names::MANAGER).force(), &Patch::Apply(object)).await?.metadata)
    }

    /// Deletes the pipeline's object of this kind and name, if there is one.
    pub async fn delete(
        &self,
        kind: &str,
        name: &str,
        pipeline: &LogPipeline,
        applied: &mut Applied,
    ) -> Result<(), Error> {
        applied.0.remove(&(kind.into(), name.into()));
        if self.get(kind, name, pipeline).is_none_or(|child| child.metadata.deletion_timestamp.is_some()) {
            return Ok(());
        }
        metrics::WRITES.with_label_values(&[kind]).inc();
        match self.api(kind, pipeline).delete(name, &DeleteParams::background()).await {
            Err(error) if !has_code(&error, 404) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
