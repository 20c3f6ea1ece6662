//! Sidecars' places in files that outlive their pods. A sidecar may not write to its application's volume, so it leaves
//! them with every aggregator, and its successor asks for them.
//!
//! Each is a file `KEY.TIME` in a folder of the aggregator. To lose one costs only repeats, so none is synced.

use bytes::Bytes;
use futures::future::join_all;
use millrace_common::{
    disk::{self, DiskError, IoContext},
    lock,
};
use millrace_event::{
    avro::{Malformed, Reader, put_bytes, put_long},
    time,
};
use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use super::messages::{self, FIND_CHECKPOINT, KEEP_CHECKPOINT};
use crate::{balancer::Link, rpc};

pub const LARGEST_CHECKPOINT: usize = 2 << 20;
/// Past this, the oldest go.
const BYTES_IN_ALL: u64 = 32 << 20;
/// What the smallest file takes of a disk.
const BLOCK_BYTES: u64 = 4096;
/// Sidecars of version 1 leave no place. The time of this checkpoint is a little after one was last heard from.
const VERSION_1_KEY: u64 = 0;
const VERSION_1_STEP: i64 = 60 * time::SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// Stands for the volumes.
    pub key: u64,
    /// In nanoseconds since 1970. The latest counts.
    pub time: i64,
    /// Only sidecars read it.
    pub content: Bytes,
}

impl Checkpoint {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = messages::long(self.key);
        put_long(&mut out, self.time);
        put_bytes(&mut out, &self.content);
        out
    }

    pub(super) fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let key = reader.long()?.cast_unsigned();
        Ok(Self { key, time: reader.long()?, content: bytes.slice_ref(reader.bytes()?) })
    }

    /// Leaves it with each of these aggregators that keeps checkpoints.
    pub async fn leave_with(&self, links: &[Link]) {
        let encoded = Bytes::from(self.encode());
        let keeping = links.iter().filter(|link| messages::is_past_version_1(link));
        join_all(keeping.map(|link| link.client.call(KEEP_CHECKPOINT, &[], encoded.clone()))).await;
    }

    /// An aggregator that has none answers with an empty one.
    pub async fn find_at(link: &Link, key: u64) -> Result<Option<Self>, rpc::Error> {
        if !messages::is_past_version_1(link) {
            return Ok(None);
        }
        let found = Self::decode(&link.client.call(FIND_CHECKPOINT, &messages::long(key), Bytes::new()).await?)?;
        Ok(Some(found).filter(|found| !found.content.is_empty()))
    }

    /// Until when the pipeline had sidecars of version 1, as far as this aggregator knows.
    pub async fn version_1_until(link: &Link) -> Option<i64> {
        if !messages::is_past_version_1(link) {
            return Some(time::now());
        }
        Some(Self::find_at(link, VERSION_1_KEY).await.ok()??.time)
    }
}

#[derive(Clone)]
pub struct CheckpointFolder(Arc<Mutex<Folder>>);

struct Folder {
    path: PathBuf,
    /// The time and the size of each, by key.
    files: HashMap<u64, (i64, u64)>,
}

impl Folder {
    fn path_of(&self, key: u64, time: i64) -> PathBuf {
        self.path.join(format!("{key}.{time}"))
    }

    fn remove(&mut self, key: u64) {
        if let Some((time, _)) = self.files.remove(&key) {
            let _ = fs::remove_file(self.path_of(key, time));
        }
    }

    fn add(&mut self, key: u64, time: i64, size: u64) {
        self.remove(key);
        self.files.insert(key, (time, size.next_multiple_of(BLOCK_BYTES)));
        while self.files.values().map(|(_, size)| size).sum::<u64>() > BYTES_IN_ALL
            && let Some((&oldest, _)) = self.files.iter().min_by_key(|(_, (time, _))| *time)
        {
            self.remove(oldest);
        }
    }
}

impl CheckpointFolder {
    pub fn open(path: PathBuf) -> Self {
        let parse = |name: &String| {
            let (key, time) = name.split_once('.')?;
            Some((time.parse().ok()?, key.parse().ok()?, fs::metadata(path.join(name)).ok()?.len()))
        };
        let mut found: Vec<_> = disk::names(&path).unwrap_or_default().iter().filter_map(parse).collect();
        found.sort();
        let mut folder = Folder { path, files: HashMap::new() };
        found.into_iter().for_each(|(time, key, size)| folder.add(key, time, size));
        Self(Arc::new(Mutex::new(folder)))
    }

    pub fn keys(&self) -> Vec<u64> {
        lock(&self.0).files.keys().copied().collect()
    }

    pub fn get(&self, key: u64) -> Option<Checkpoint> {
        let folder = lock(&self.0);
        let &(time, _) = folder.files.get(&key)?;
        Some(Checkpoint { key, time, content: fs::read(folder.path_of(key, time)).ok()?.into() })
    }

    /// It writes once in each step.
    pub(super) fn note_version_1_sidecar(&self) -> Result<(), DiskError> {
        let time = (time::now() / VERSION_1_STEP + 2) * VERSION_1_STEP;
        self.keep(Checkpoint { key: VERSION_1_KEY, time, content: Bytes::from_static(b"1") })
    }

    pub(super) fn keep(&self, Checkpoint { key, time, content }: Checkpoint) -> Result<(), DiskError> {
        let mut folder = lock(&self.0);
        if content.len() > LARGEST_CHECKPOINT || folder.files.get(&key).is_some_and(|&(kept, _)| kept >= time) {
            return Ok(());
        }
        disk::make_private_folder(&folder.path)?;
        let path = folder.path_of(key, time);
        let temporary = folder.path.join("new");
        fs::write(&temporary, &content).and_then(|()| fs::rename(&temporary, &path)).io_context("write", &path)?;
        folder.add(key, time, content.len() as u64);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_of_each_is_kept_across_a_restart_and_the_oldest_make_room() {
        let path = tempfile::tempdir().unwrap();
        let checkpoint = |key, time, bytes| Checkpoint { key, time, content: vec![b'x'; bytes].into() };
        let folder = CheckpointFolder::open(path.path().into());
        for time in [5, 9, 7] {
            folder.keep(checkpoint(1, time, time as usize)).unwrap();
        }
        let folder = CheckpointFolder::open(path.path().into());
        assert_eq!(folder.get(1), Some(checkpoint(1, 9, 9)));

        (2..18).for_each(|key| folder.keep(checkpoint(key, 10, LARGEST_CHECKPOINT)).unwrap());
        assert_eq!(folder.get(1), None);
        assert_eq!(disk::names(path.path()).unwrap().len(), 16);
    }
}
