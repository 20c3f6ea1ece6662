use futures::{Stream, StreamExt};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use std::{fmt::Debug, future::ready, hash::Hash};

/// The label selector for every object.
pub const EVERYTHING: &str = "";

/// A cache of the objects that `labels` selects, and the stream of changes that keeps it while it is polled.
/// `trim` takes out what is not worth the memory.
pub fn cached<K>(
    api: Api<K>,
    kind: K::DynamicType,
    labels: &str,
    trim: fn(&mut K),
) -> (Store<K>, impl Stream<Item = K> + Send + use<K>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    cached_with(api, kind, watcher::Config::default().labels(labels), trim)
}

/// The same for any selection.
pub fn cached_with<K>(
    api: Api<K>,
    kind: K::DynamicType,
    selection: watcher::Config,
    trim: fn(&mut K),
) -> (Store<K>, impl Stream<Item = K> + Send + use<K>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let plural = K::plural(&kind).into_owned();
    let writer = Writer::new(kind);
    let store = writer.as_reader();
    let events = watcher(api, selection.page_size(100)).default_backoff().modify(move |object| {
        *object.managed_fields_mut() = Vec::new();
        object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
        trim(object);
    });
    let changes = events.reflect(writer).touched_objects().filter_map(move |event| {
        if let Err(error) = &event {
            tracing::warn!("cannot watch {plural}: {}", millrace_common::error_chain(error));
        }
        ready(event.ok())
    });
    (store, changes)
}
