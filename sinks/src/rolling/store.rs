use bytes::Bytes;
use millrace_common::disk::DiskError;
use std::time::Duration;

use crate::contract::{ErrorKind, RequestError};

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct StoreError {
    pub error: RequestError,
    pub is_not_found: bool,
}

impl StoreError {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        ErrorKind::Failed.because(cause).into()
    }

    /// The store has answered, and has not done it.
    pub fn is_refusal(&self) -> bool {
        self.error.kind == ErrorKind::Failed && !self.is_not_found
    }
}

impl From<RequestError> for StoreError {
    fn from(error: RequestError) -> Self {
        Self { error, is_not_found: false }
    }
}

impl From<StoreError> for RequestError {
    fn from(error: StoreError) -> Self {
        error.error
    }
}

impl From<DiskError> for StoreError {
    fn from(error: DiskError) -> Self {
        Self { is_not_found: error.is_not_found(), ..Self::new(error) }
    }
}

pub type StoreResult<T = ()> = Result<T, StoreError>;

pub struct Entry {
    pub name: String,
    pub length: u64,
    /// Milliseconds since 1970, by the store's clock.
    pub modified: i64,
}

/// A file system that can append. Each call's effect is durable when it returns, and may be partial if it fails.
pub trait Store: Send + Sync + 'static {
    /// The least time between two small writes.
    const BATCH_INTERVAL: Duration;
    /// The most for one write, which is held in memory.
    const BATCH_BYTES: usize;

    /// Makes or replaces a file, and the folders above it.
    fn create(&self, path: &str, bytes: Bytes) -> impl Future<Output = StoreResult> + Send;
    /// As [`Self::create`], for a file that will be appended to. It may stay open until [`Self::close`].
    fn begin(&self, path: &str, bytes: Bytes) -> impl Future<Output = StoreResult> + Send {
        self.create(path, bytes)
    }
    /// For the file whose path is this, a dot and a number.
    fn can_append(&self, _stem: &str) -> bool {
        true
    }
    /// Called about every 20 s.
    fn keep_open(&self) -> impl Future<Output = StoreResult> + Send {
        async { Ok(()) }
    }
    fn close(&self, _path: &str) -> impl Future<Output = StoreResult> + Send {
        async { Ok(()) }
    }
    /// Gives a file the group and the permissions that suit a folder, as far as it may.
    fn follow_folder(&self, _path: &str, _folder: &str) -> impl Future<Output = ()> + Send {
        async {}
    }
    fn append(&self, path: &str, bytes: Bytes) -> impl Future<Output = StoreResult> + Send;
    fn truncate(&self, path: &str, length: u64) -> impl Future<Output = StoreResult> + Send;
    /// The folder of `to` exists.
    fn rename(&self, from: &str, to: &str) -> impl Future<Output = StoreResult> + Send;
    fn make_folder(&self, path: &str) -> impl Future<Output = StoreResult> + Send;
    fn read(&self, path: &str) -> impl Future<Output = StoreResult<Bytes>> + Send;
    /// A folder that is not there has no entries.
    fn list(&self, folder: &str) -> impl Future<Output = StoreResult<Vec<Entry>>> + Send;
    /// Deletes a file or an empty folder, if it is there.
    fn delete(&self, path: &str) -> impl Future<Output = StoreResult> + Send;
}
