//! Where a sink's held events are, and under which names, although edits change both and aggregators are replaced.

use millrace_common::{
    disk::{self, DiskError},
    lock,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, path::PathBuf, sync::Mutex};

use crate::contract::SinkEnvironment;

/// The names under which a sink sets its events aside. An edit seldom changes them all.
pub struct Owners {
    /// With the pipeline's name only, these are shared by its twins in other clusters. So each has the sink's `index`
    /// or its prefix, or a pipeline would write another's events to its own indices.
    pub by_settings: [String; 2],
    /// Outlasts any edit of `index`.
    pub by_uid: Option<String>,
}

impl Owners {
    pub fn new(environment: &SinkEnvironment, index: &str, index_prefix: &str) -> Self {
        let SinkEnvironment { namespace, pipeline, name, uid, .. } = environment;
        let pipeline = format!("{}/{pipeline}", namespace.as_deref().unwrap_or_default());
        Self {
            by_settings: [format!("{pipeline}/{name}/{index_prefix}"), format!("{pipeline}//{index}")],
            by_uid: uid.as_ref().filter(|uid| !uid.is_empty()).map(|uid| format!("{uid}/{name}")),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> + Clone {
        self.by_settings.iter().chain(&self.by_uid)
    }
}

/// The indices that have held events now, as far as this aggregator knows, and the names that those may have.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub indices: BTreeSet<String>,
    pub owners: BTreeSet<String>,
}

/// Hands them on to the sink's successor after an edit.
pub struct PlacesFile {
    path: PathBuf,
    /// Not read before the sink's predecessor has stopped.
    contents: Mutex<Option<Places>>,
}

impl PlacesFile {
    pub fn new(environment: &SinkEnvironment) -> Self {
        Self { path: environment.folder.join("held.places"), contents: Mutex::default() }
    }

    fn read(&self) -> Places {
        std::fs::read(&self.path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn get(&self) -> Places {
        lock(&self.contents).get_or_insert_with(|| self.read()).clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Places)) -> Result<(), DiskError> {
        let mut contents = lock(&self.contents);
        let old = contents.get_or_insert_with(|| self.read());
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            self.path.parent().map(disk::make_private_folder).transpose()?;
            disk::replace(&self.path, &serde_json::to_vec(&new).expect("plain data"))?;
            *old = new;
        }
        Ok(())
    }
}
