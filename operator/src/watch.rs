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
use std::{fmt::Debug, hash::Hash};

/// A cache of the objects that `labels` selects, and the stream of changes that keeps it while it is polled.
/// `trim` takes out what is not worth the memory.
pub fn cached<K>(
    api: Api<K>,
    kind: K::DynamicType,
    labels: &str,
    trim: fn(&mut K),
) -> (Store<K>, impl Stream<Item = K> + Send + use<K>)
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    let name = K::plural(&kind).into_owned();
    let writer = Writer::new(kind);
    let store = writer.as_reader();
    let events = watcher(api, watcher::Config::default().labels(labels).page_size(100)).default_backoff().modify(
        move |object| {
            object.managed_fields_mut().clear();
            object.managed_fields_mut().shrink_to_fit();
            object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
            trim(object);
        },
    );
    let changes = events.reflect(writer).touched_objects().filter_map(move |event| {
        std::future::ready(
            event
                .inspect_err(|error| tracing::warn!("cannot watch {name}: {}", millrace_common::error_chain(error)))
                .ok(),
        )
    });
    (store, changes)
}
