use bytes::Bytes;
use millrace_common::disk::DiskError;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct StoreError {
    pub cause: String,
    pub is_not_found: bool,
}

impl StoreError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_not_found: false }
    }
}

impl From<DiskError> for StoreError {
    fn from(error: DiskError) -> Self {
        Self { cause: error.to_string(), is_not_found: error.is_not_found() }
    }
}

pub type Done<T = ()> = Result<T, StoreError>;

pub struct Entry {
    pub name: String,
    pub length: u64,
    /// Milliseconds since 1970, by the store's clock.
    pub modified: i64,
}

/// A file system. Each call's effect is durable when it returns, and may be partial if it fails.
pub trait Store: Send + Sync + 'static {
    /// The least time between two small writes.
    const PACE: Duration;
    /// The most for one write, which is held in memory.
    const CHUNK_WEIGHT: usize;

    /// Makes or replaces a file, and the folders above it.
    fn create(&self, path: &str, bytes: Bytes) -> impl Future<Output = Done> + Send;
    fn append(&self, path: &str, bytes: Bytes) -> impl Future<Output = Done> + Send;
    fn truncate(&self, path: &str, length: u64) -> impl Future<Output = Done> + Send;
    /// The folder of `to` exists.
    fn rename(&self, from: &str, to: &str) -> impl Future<Output = Done> + Send;
    fn make_folder(&self, path: &str) -> impl Future<Output = Done> + Send;
    fn read(&self, path: &str) -> impl Future<Output = Done<Bytes>> + Send;
    /// A folder that is not there has no entries.
    fn list(&self, folder: &str) -> impl Future<Output = Done<Vec<Entry>>> + Send;
    /// Deletes a file or an empty folder, if it is there.
    fn delete(&self, path: &str) -> impl Future<Output = Done> + Send;
}
