//! Where files are kept until they are finished: under `.millrace` in the fixed part of the sink's path. Hive skips what
//! begins with a dot.
//!
//! What a writer leaves there is enough for any other to finish its files, if it never returns.

mod folder;

use bytes::Bytes;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    parquet,
    state::OpenFile,
    store::{StoreError, StoreResult},
};
use crate::contract::DiskThreads;

pub const HEARTBEAT: Duration = Duration::from_secs(20);
/// Without a heartbeat.
pub const DEAD_AFTER: Duration = Duration::from_secs(180);

/// One way to a file system or a bucket.
pub trait Backend: Send + Sync + 'static {
    type Staging: Staging;
    /// The least time between two small writes.
    const BATCH_INTERVAL: Duration;
    /// The most for one write, which is held in memory.
    const BATCH_BYTES: usize;

    /// Which store it is, where a path alone does not tell.
    fn address(&self) -> Option<String> {
        None
    }

    fn staging(self: Arc<Self>, place: Place) -> Self::Staging;
}

/// One writer's unfinished files, which go by their numbers. Each call's effect is durable when it returns. After a
/// failure, [`Self::restore`] is the next call.
pub trait Staging: Send + Sync {
    /// Cuts the files back to `lengths`, and deletes those from `next_number` on. Returns the ones that are there.
    fn restore(
        &self,
        lengths: &BTreeMap<u64, u64>,
        next_number: u64,
    ) -> impl Future<Output = StoreResult<BTreeSet<u64>>> + Send;

    fn append(&self, blocks: Vec<Block>) -> impl Future<Output = StoreResult> + Send;

    /// Whether a file must be published before its time, and take no more.
    fn is_due(&self, _number: u64) -> bool {
        false
    }

    fn publish(&self, number: u64, file: &OpenFile) -> impl Future<Output = StoreResult> + Send;

    /// Finishes those of this writer's `files` that are still under another `path`.
    fn publish_from_earlier_paths(&self, files: &BTreeMap<u64, OpenFile>) -> impl Future<Output = StoreResult> + Send;

    /// Shows other writers that this one is alive.
    fn heartbeat(&self) -> impl Future<Output = StoreResult> + Send;

    /// Finishes the files of writers that are not alive. It follows a heartbeat, as times are all the store's.
    fn adopt_abandoned(&self) -> impl Future<Output = StoreResult<Vec<Unadopted>>> + Send;

    /// Leaves nothing behind, unless other writers are at work.
    fn leave(&self) -> impl Future<Output = ()> + Send;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot publish the files that another writer left in {folder}: {error}")]
pub struct Unadopted {
    folder: String,
    error: StoreError,
}

impl Unadopted {
    pub fn of(folder: String, adoption: StoreResult) -> Option<Self> {
        let adopted = adoption.inspect(|()| tracing::info!("published the files that another writer left in {folder}"));
        // A third writer was quicker.
        adopted.err().filter(|error| !error.is_not_found).map(|error| Self { folder, error })
    }
}

/// What is added to a file.
pub struct Block {
    pub number: u64,
    /// The file's length so far.
    pub offset: u64,
    pub bytes: Bytes,
    pub target: Target,
}

/// What a file is to become.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub path: String,
    /// Until then it is rows.
    pub is_parquet: bool,
}

#[derive(Clone)]
pub struct Place {
    /// The fixed part of the sink's path.
    pub base: String,
    pub writer: u64,
    pub threads: DiskThreads,
}

impl Place {
    pub fn root(&self) -> String {
        format!("{}/.millrace", self.base)
    }

    pub fn own_folder(&self) -> String {
        format!("{}/{:012x}", self.root(), self.writer)
    }

    /// A path that was read from the store is not followed elsewhere.
    pub fn contains(&self, path: &str) -> bool {
        path.strip_prefix(&self.base).is_some_and(|rest| rest.starts_with('/') && !rest.split('/').any(|it| it == ".."))
    }

    /// For a file that cannot be put at `destination`.
    pub fn fallback_for(&self, destination: &str) -> String {
        format!("{}/recovered-{}", self.base, destination.rsplit('/').next().unwrap_or_default())
    }

    pub fn note_fallback(&self) {
        // Names can come from events, so they stay out of the log.
        tracing::warn!(
            "published a file as {}/recovered-*, since its own folder cannot be made or written to",
            self.base
        );
    }

    /// Each part has whole blocks.
    pub async fn convert_to_parquet(&self, parts: Vec<Bytes>) -> StoreResult<Bytes> {
        let converted = self.threads.run(move || parquet::convert(&parts)).await;
        converted
            .map_err(|error| StoreError::new(format_args!("an unfinished file in {} is damaged: {error}", self.root())))
    }
}
