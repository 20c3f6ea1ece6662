//! Staging in a file system that can append. A file is published by a rename.
//!
//! | In `.millrace/WRITER/` | Is |
//! |---|---|
//! | `.N.LENGTH` | File number N. Its first LENGTH bytes are whole events; it is renamed after each append. |
//! | `.N.to` | The path that it is to be published under. For Parquet, a NUL and `parquet` follow. |
//! | `.N.out` | The same as Parquet. It is whole once `.N.LENGTH` has gone. |
//! | `.N.spent` | The rows, once `.N.out` is whole. It is only deleted. |
//! | `.alive` | Rewritten now and then, for as long as the writer runs |

use bytes::Bytes;
use futures::{StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Backend, Block, DEAD_AFTER, Place, Staging, Target, Unadopted};
use crate::rolling::{
    state::OpenFile,
    store::{Entry, Store, StoreError, StoreResult},
};

const ALIVE: &str = ".alive";
const FILES_AT_A_TIME: usize = 8;
const PARQUET_MARK: &str = "\0parquet";

impl<S: Store> Backend for S {
    type Staging = Folder<S>;
    const BATCH_INTERVAL: Duration = <S as Store>::BATCH_INTERVAL;
    const BATCH_BYTES: usize = <S as Store>::BATCH_BYTES;

    fn staging(self: Arc<Self>, place: Place) -> Folder<S> {
        Folder { store: self, root: place.root(), own: place.own_folder(), place }
    }
}

pub struct Folder<S> {
    store: Arc<S>,
    place: Place,
    root: String,
    own: String,
}

/// The files in a writer's folder by number: the entry, and the length in its name.
fn files(entries: &[Entry]) -> BTreeMap<u64, (&Entry, u64)> {
    let numbered = entries.iter().filter_map(|entry| {
        let (number, length) = entry.name.strip_prefix('.')?.split_once('.')?;
        Some((number.parse().ok()?, (entry, length.parse().ok()?)))
    });
    numbered.collect()
}

/// The N of each entry that is named `.N.ENDING`.
fn numbers(entries: &[Entry], ending: &str) -> Vec<u64> {
    entries.iter().filter_map(|entry| entry.name.strip_prefix('.')?.strip_suffix(ending)?.parse().ok()).collect()
}

impl<S: Store> Staging for Folder<S> {
    async fn restore(&self, lengths: &BTreeMap<u64, u64>, next_number: u64) -> StoreResult<BTreeSet<u64>> {
        self.show_life().await?;
        let entries = self.store.list(&self.own).await?;
        self.finish_converted(&self.own, &entries).await?;
        let mut present = BTreeSet::new();
        for (number, (entry, named)) in files(&entries) {
            let path = format!("{}/{}", self.own, entry.name);
            match lengths.get(&number) {
                Some(&length) if entry.length >= length || named >= length => {
                    // The name first: it must never promise more than is there.
                    let right = format!("{}/.{number}.{length}", self.own);
                    if named != length {
                        self.store.rename(&path, &right).await?;
                    }
                    self.store.truncate(&right, length).await?;
                    present.insert(number);
                }
                _ if number >= next_number => self.store.delete(&path).await?,
                _ => self.finish(&self.own, number, named).await?,
            }
        }
        for number in numbers(&entries, ".to").into_iter().filter(|number| !present.contains(number)) {
            self.store.delete(&format!("{}/.{number}.to", self.own)).await?;
        }
        Ok(present)
    }

    async fn append(&self, blocks: Vec<Block>) -> StoreResult {
        let appends = stream::iter(blocks).map(|block| self.append_block(block)).buffer_unordered(FILES_AT_A_TIME);
        // None may still be under way when the files are restored.
        appends.collect::<Vec<_>>().await.into_iter().collect()
    }

    fn is_due(&self, number: u64) -> bool {
        !self.store.can_append(&format!("{}/.{number}", self.own))
    }

    async fn publish(&self, number: u64, file: &OpenFile) -> StoreResult {
        self.publish_from(&self.own, number, file.length, &file.target()).await
    }

    async fn publish_from_earlier_paths(&self, files: &BTreeMap<u64, OpenFile>) -> StoreResult {
        let lengths: BTreeMap<_, _> = files.iter().map(|(&number, file)| (number, file.length)).collect();
        let next_number = lengths.last_key_value().map_or(0, |(last, _)| last + 1);
        let bases: BTreeSet<_> =
            files.values().flat_map(OpenFile::possible_bases).filter(|base| *base != self.place.base).collect();
        for base in bases {
            let is_guess = files.values().all(|file| file.base.as_deref() != Some(base));
            let earlier = self.store.clone().staging(Place { base: base.into(), ..self.place.clone() });
            match self.store.list(&earlier.own).await {
                Ok(entries) if !entries.is_empty() => {}
                Err(error) if !(is_guess && error.is_refusal()) => return Err(error),
                _ => continue,
            }
            for number in earlier.restore(&lengths, next_number).await? {
                earlier.finish(&earlier.own, number, lengths[&number]).await?;
            }
            earlier.leave().await;
        }
        Ok(())
    }

    async fn heartbeat(&self) -> StoreResult {
        self.show_life().await?;
        self.store.keep_open().await
    }

    async fn adopt_abandoned(&self) -> StoreResult<Vec<Unadopted>> {
        let mut unadopted = Vec::new();
        let last_sign = |entries: &[Entry]| entries.iter().map(|entry| entry.modified).max();
        let now = last_sign(&self.store.list(&self.own).await?).unwrap_or(0);
        for writer in self.store.list(&self.root).await? {
            let folder = format!("{}/{}", self.root, writer.name);
            // Another user's folder may be closed to us, and is then that user's to finish.
            let Ok(entries) = self.store.list(&folder).await else { continue };
            if folder != self.own
                && now - last_sign(&entries).unwrap_or(writer.modified) > DEAD_AFTER.as_millis() as i64
            {
                let adoption = self.adopt(&folder).await;
                unadopted.extend(Unadopted::of(folder, adoption));
            }
        }
        Ok(unadopted)
    }

    async fn leave(&self) {
        for path in [&format!("{}/{ALIVE}", self.own), &self.own, &self.root] {
            let _ = self.store.delete(path).await;
        }
    }
}

impl<S: Store> Folder<S> {
    async fn show_life(&self) -> StoreResult {
        self.store.create(&format!("{}/{ALIVE}", self.own), Bytes::new()).await
    }

    async fn append_block(&self, Block { number, offset, bytes, target }: Block) -> StoreResult {
        let path = format!("{}/.{number}.{offset}", self.own);
        let new_length = offset + bytes.len() as u64;
        if offset == 0 {
            let note = target.path + if target.is_parquet { PARQUET_MARK } else { "" };
            self.store.create(&format!("{}/.{number}.to", self.own), note.into()).await?;
            self.store.begin(&path, bytes).await?;
        } else {
            self.store.append(&path, bytes).await?;
        }
        self.store.rename(&path, &format!("{}/.{number}.{new_length}", self.own)).await
    }

    async fn publish_from(&self, folder: &str, number: u64, length: u64, target: &Target) -> StoreResult {
        let mut path = format!("{folder}/.{number}.{length}");
        self.store.close(&path).await?;
        if target.is_parquet {
            let converted = format!("{folder}/.{number}.out");
            self.store
                .create(&converted, self.place.convert_to_parquet(vec![self.store.read(&path).await?]).await?)
                .await?;
            // Unlike a deletion, this fails if another writer has taken the file meanwhile.
            let spent = format!("{folder}/.{number}.spent");
            self.store.rename(&path, &spent).await?;
            self.store.delete(&spent).await?;
            path = converted;
        }
        self.move_into_sight(&path, &target.path).await?;
        self.store.delete(&format!("{folder}/.{number}.to")).await
    }

    async fn move_into_sight(&self, path: &str, destination: &str) -> StoreResult {
        let mut moved = self.move_to(path, destination).await;
        if moved.as_ref().is_err_and(StoreError::is_refusal) {
            // If the store works and refuses again, the trouble is in this one destination.
            self.show_life().await?;
            moved = self.move_to(path, destination).await;
        }
        if moved.as_ref().is_err_and(StoreError::is_refusal) {
            let fallback = self.place.fallback_for(destination);
            moved = self.store.rename(path, &fallback).await.or(moved).inspect(|()| self.place.note_fallback());
        }
        moved
    }

    async fn move_to(&self, path: &str, destination: &str) -> StoreResult {
        let folder = destination.rsplit_once('/').map_or(".", |(folder, _)| folder);
        self.store.make_folder(folder).await?;
        self.store.follow_folder(path, folder).await;
        self.store.rename(path, destination).await
    }

    async fn noted_target(&self, folder: &str, number: u64) -> StoreResult<Target> {
        let note = self.store.read(&format!("{folder}/.{number}.to")).await;
        let note = note.or_else(|error| if error.is_not_found { Ok(Bytes::new()) } else { Err(error) })?;
        let note = str::from_utf8(&note).unwrap_or_default();
        let path = note.trim_end_matches(PARQUET_MARK);
        let fallback = || format!("{}-{number}", self.place.fallback_for(folder));
        let is_parquet = path != note;
        Ok(Target { path: if self.place.contains(path) { path.into() } else { fallback() }, is_parquet })
    }

    /// Publishes the whole events of a file that no one will add to.
    async fn finish(&self, folder: &str, number: u64, length: u64) -> StoreResult {
        let path = format!("{folder}/.{number}.{length}");
        if length == 0 {
            return self.store.delete(&path).await;
        }
        let target = self.noted_target(folder, number).await?;
        self.store.truncate(&path, length).await?;
        self.publish_from(folder, number, length, &target).await
    }

    /// Goes on with files whose conversion to Parquet was broken off.
    async fn finish_converted(&self, folder: &str, entries: &[Entry]) -> StoreResult {
        for number in numbers(entries, ".spent") {
            self.store.delete(&format!("{folder}/.{number}.spent")).await?;
        }
        for number in numbers(entries, ".out") {
            let path = format!("{folder}/.{number}.out");
            let target = self.noted_target(folder, number).await?;
            if target.is_parquet && !files(entries).contains_key(&number) {
                self.move_into_sight(&path, &target.path).await?;
            } else {
                self.store.delete(&path).await?;
            }
        }
        Ok(())
    }

    async fn adopt(&self, folder: &str) -> StoreResult {
        // If the writer is alive after all, it finds its files gone and begins new ones.
        let taken = format!("{}/left-{:016x}", self.root, millrace_common::random_id());
        self.store.rename(folder, &taken).await?;
        let entries = self.store.list(&taken).await?;
        self.finish_converted(&taken, &entries).await?;
        for (number, (_, length)) in files(&entries) {
            self.finish(&taken, number, length).await?;
        }
        for entry in self.store.list(&taken).await? {
            self.store.delete(&format!("{taken}/{}", entry.name)).await?;
        }
        self.store.delete(&taken).await
    }
}
