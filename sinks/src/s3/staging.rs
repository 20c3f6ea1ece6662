//! An object cannot be appended to, and to wait for a large one would hold up *delivered*. So each request is stored at
//! once as a small segment. A file is put together in memory and written whole when it is due, and its segments are
//! then deleted.
//!
//! | In `.millrace/` | Is |
//! |---|---|
//! | `WRITER/.TIME` | A segment |
//! | `alive/.WRITER` | Rewritten now and then, for as long as the writer runs |
//!
//! Whoever publishes a file writes the same events under the same name, so it may be done twice and needs no lock.

use futures::{StreamExt, TryStreamExt, stream};
use millrace_common::lock;
use millrace_event::time;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{
    client::Client,
    segment::Segment,
    unfinished::{File, Spent, Unfinished},
};
use crate::rolling::{
    staging::{Backend, Block, DEAD_AFTER, Place, Staging, Unadopted},
    state::OpenFile,
    store::{Entry, StoreError, StoreResult},
};

const CALLS_AT_A_TIME: usize = 16;

pub struct Bucket {
    client: Client,
    memory: u64,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    unfinished: Unfinished,
    is_loaded: bool,
    /// A segment that may have been stored, though its request failed.
    in_doubt: Option<u64>,
    /// When the last heartbeat that is known to have arrived was sent.
    last_heartbeat: i64,
}

impl Own {
    /// By the clock on the wall, which also runs while a machine is suspended.
    fn seal_if_silent(&mut self) {
        if time::now() - self.last_heartbeat > DEAD_AFTER.as_nanos() as i64 / 2 {
            self.unfinished.seal();
        }
    }
}

impl Bucket {
    /// `memory` is for the unfinished objects.
    pub fn new(client: Client, memory: u64) -> Self {
        Self { client, memory, own: Mutex::default() }
    }
}

impl Backend for Bucket {
    type Staging = Segments;
    const BATCH_INTERVAL: Duration = Duration::from_secs(1);
    const BATCH_BYTES: usize = 8 << 20;

    fn address(&self) -> Option<String> {
        Some(self.client.address())
    }

    fn staging(self: Arc<Self>, place: Place) -> Segments {
        Segments { bucket: self, place }
    }
}

pub struct Segments {
    bucket: Arc<Bucket>,
    place: Place,
}

fn number_in(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix('.')?, 16).ok()
}

impl Staging for Segments {
    async fn restore(&self, lengths: &BTreeMap<u64, u64>, _: u64) -> StoreResult<BTreeSet<u64>> {
        self.heartbeat().await?;
        let own = &self.bucket.own;
        if !lock(own).is_loaded {
            let mut unfinished = self.load(&self.list().await?, Some(lengths)).await?;
            unfinished.seal();
            let mut own = lock(own);
            own.unfinished = unfinished;
            own.is_loaded = true;
        }
        let in_doubt = lock(own).in_doubt;
        if let Some(name) = in_doubt {
            self.bucket.client.delete(&self.segment_path(name)).await?;
        }
        let present = lock(own).unfinished.cut_to(lengths);
        self.delete_own_spent().await?;
        Ok(present)
    }

    async fn append(&self, blocks: Vec<Block>) -> StoreResult {
        let (name, segment) = {
            let mut own = lock(&self.bucket.own);
            let name = own.unfinished.next_name((time::now() as u64).max(own.in_doubt.unwrap_or(0) + 1));
            own.in_doubt = Some(name);
            (name, own.unfinished.segment_for(blocks))
        };
        self.bucket.client.put(&self.segment_path(name), vec![segment.bytes.clone()]).await?;
        let mut own = lock(&self.bucket.own);
        own.unfinished.add(name, &segment);
        own.in_doubt = None;
        Ok(())
    }

    fn is_due(&self, number: u64) -> bool {
        let mut own = lock(&self.bucket.own);
        own.seal_if_silent();
        own.unfinished.is_due(number, self.bucket.memory)
    }

    async fn publish(&self, number: u64, _: &OpenFile) -> StoreResult {
        let file = lock(&self.bucket.own).unfinished.files.get(&number).cloned();
        if let Some(file) = file {
            self.put_whole(file).await?;
        }
        lock(&self.bucket.own).unfinished.files.remove(&number);
        self.delete_own_spent().await
    }

    async fn publish_from_earlier_paths(&self, files: &BTreeMap<u64, OpenFile>) -> StoreResult {
        let lengths = files.iter().map(|(&number, file)| (number, file.length)).collect();
        let bases: BTreeSet<_> = files.values().filter_map(|file| file.base.clone()).collect();
        for base in bases {
            let earlier = self.at(Place { base, ..self.place.clone() });
            earlier.finish_all(&earlier.list().await?, Some(&lengths)).await?;
        }
        Ok(())
    }

    async fn heartbeat(&self) -> StoreResult {
        let now = time::now();
        self.bucket.client.put(&self.heartbeat_path(), vec![Default::default()]).await?;
        let mut own = lock(&self.bucket.own);
        own.seal_if_silent();
        own.last_heartbeat = now;
        Ok(())
    }

    async fn adopt_abandoned(&self) -> StoreResult<Vec<Unadopted>> {
        let entries = self.bucket.client.list(&format!("{}/alive", self.place.root())).await?;
        let seen: BTreeMap<_, _> = entries.iter().filter_map(|it| Some((number_in(&it.name)?, it.modified))).collect();
        let dead_before = seen.get(&self.place.writer).copied().unwrap_or(0) - DEAD_AFTER.as_millis() as i64;
        let mut unadopted = Vec::new();
        for (writer, _) in seen.into_iter().filter(|&(_, last_seen)| last_seen < dead_before) {
            let other = self.at(Place { writer, ..self.place.clone() });
            let segments = other.list().await?;
            // It may have come back meanwhile.
            if segments.iter().all(|segment| segment.modified < dead_before) {
                unadopted.extend(Unadopted::of(other.place.own_folder(), other.finish_all(&segments, None).await));
            }
        }
        Ok(unadopted)
    }

    async fn leave(&self) {
        // A segment can arrive after its request was given up. Its events were written again.
        if let Ok(segments) = self.list().await {
            let _ = self.finish_all(&segments, Some(&BTreeMap::new())).await;
        }
    }
}

impl Segments {
    fn at(&self, place: Place) -> Self {
        Self { bucket: self.bucket.clone(), place }
    }

    fn segment_path(&self, name: u64) -> String {
        format!("{}/.{name:016x}", self.place.own_folder())
    }

    fn heartbeat_path(&self) -> String {
        format!("{}/alive/.{:012x}", self.place.root(), self.place.writer)
    }

    async fn list(&self) -> StoreResult<Vec<Entry>> {
        self.bucket.client.list(&self.place.own_folder()).await
    }

    /// The files at the `lengths` that their writer has saved, or else as its last segment lists them.
    async fn load(&self, entries: &[Entry], lengths: Option<&BTreeMap<u64, u64>>) -> StoreResult<Unfinished> {
        let names: BTreeSet<_> = entries.iter().filter_map(|entry| number_in(&entry.name)).collect();
        let mut segments = stream::iter(names).map(|name| self.read_segment(name)).buffered(CALLS_AT_A_TIME);
        let mut unfinished = Unfinished::default();
        let mut listed = BTreeMap::new();
        while let Some((name, segment)) = segments.try_next().await? {
            unfinished.add(name, &segment);
            listed = segment.files.iter().map(|(&number, file)| (number, file.length)).collect();
        }
        unfinished.cut_to(lengths.unwrap_or(&listed));
        Ok(unfinished)
    }

    async fn read_segment(&self, name: u64) -> StoreResult<(u64, Segment)> {
        let path = self.segment_path(name);
        let segment = Segment::read(self.bucket.client.get(&path).await?);
        Ok((name, segment.ok_or_else(|| StoreError::new(format_args!("{path} is damaged, or from a newer release")))?))
    }

    async fn put_whole(&self, File { target, mut blocks, .. }: File) -> StoreResult {
        if target.is_parquet {
            blocks = vec![self.place.convert_to_parquet(blocks).await?];
        }
        let client = &self.bucket.client;
        if self.place.contains(&target.path) {
            match client.put(&target.path, blocks.clone()).await {
                Err(error) if error.is_refusal() => {}
                result => return result,
            }
        }
        // If this works, the trouble is in the one name, as when it is too long.
        client.put(&self.place.fallback_for(&target.path), blocks).await.inspect(|()| self.place.note_fallback())
    }

    async fn delete_segments(&self, Spent { in_order, then_any }: Spent) -> StoreResult {
        let delete = |name| async move { self.bucket.client.delete(&self.segment_path(name)).await };
        stream::iter(in_order).then(delete).try_collect::<()>().await?;
        stream::iter(then_any).map(delete).buffer_unordered(CALLS_AT_A_TIME).try_collect().await
    }

    async fn delete_own_spent(&self) -> StoreResult {
        let spent = lock(&self.bucket.own).unfinished.spent_segments();
        self.delete_segments(spent.clone()).await?;
        let mut own = lock(&self.bucket.own);
        spent.in_order.into_iter().chain(spent.then_any).for_each(|name| own.unfinished.forget_segment(name));
        Ok(())
    }

    /// Publishes the files of a writer that will add no more here, and leaves nothing of it.
    async fn finish_all(&self, segments: &[Entry], lengths: Option<&BTreeMap<u64, u64>>) -> StoreResult {
        let mut unfinished = self.load(segments, lengths).await?;
        while let Some((_, file)) = unfinished.files.pop_first() {
            self.put_whole(file).await?;
        }
        self.delete_segments(unfinished.spent_segments()).await?;
        self.bucket.client.delete(&self.heartbeat_path()).await
    }
}
