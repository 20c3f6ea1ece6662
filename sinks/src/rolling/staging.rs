//! Unfinished files, under `.millrace` in the fixed part of the sink's path. Hive skips what begins with a dot.
//!
//! | In `.millrace/WRITER/` | Is |
//! |---|---|
//! | `.N.LENGTH` | File number N. Its first LENGTH bytes are whole events; it is renamed after each append. |
//! | `.N.to` | The path that it is to be published under |
//! | `.alive` | Rewritten now and then, for as long as the writer runs |
//!
//! That is enough for any other writer to finish the files of one that never returns.

use bytes::Bytes;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    state::OpenFile,
    store::{Entry, Store, StoreError, StoreResult},
};

pub const HEARTBEAT: Duration = Duration::from_secs(20);
const DEAD_AFTER: Duration = Duration::from_secs(180);
const ALIVE: &str = ".alive";

pub struct Staging<'s, S> {
    store: &'s S,
    base: String,
    root: String,
    own: String,
    writer: u64,
}

/// The files in a writer's folder by number: the entry, and the length in its name.
fn files(entries: &[Entry]) -> BTreeMap<u64, (&Entry, u64)> {
    let numbered = entries.iter().filter_map(|entry| {
        let (number, length) = entry.name.strip_prefix('.')?.split_once('.')?;
        Some((number.parse().ok()?, (entry, length.parse().ok()?)))
    });
    numbered.collect()
}

impl<'s, S: Store> Staging<'s, S> {
    pub fn new(store: &'s S, base: String, writer: u64) -> Self {
        let root = format!("{base}/.millrace");
        Self { store, base, own: format!("{root}/{writer:012x}"), root, writer }
    }

    /// Adds to the file `number`, which is `length` long, and returns its new length.
    pub async fn append(&self, number: u64, length: u64, bytes: Bytes, destination: &str) -> StoreResult<u64> {
        let path = format!("{}/.{number}.{length}", self.own);
        let new_length = length + bytes.len() as u64;
        if length == 0 {
            self.store.create(&format!("{}/.{number}.to", self.own), destination.to_owned().into()).await?;
            self.store.create(&path, bytes).await?;
        } else {
            self.store.append(&path, bytes).await?;
        }
        self.store.rename(&path, &format!("{}/.{number}.{new_length}", self.own)).await.map(|()| new_length)
    }

    pub async fn publish(&self, number: u64, length: u64, destination: &str) -> StoreResult {
        self.publish_from(&self.own, number, length, destination).await
    }

    async fn publish_from(&self, folder: &str, number: u64, length: u64, destination: &str) -> StoreResult {
        let path = format!("{folder}/.{number}.{length}");
        let mut moved = self.move_to(&path, destination).await;
        if moved.as_ref().is_err_and(StoreError::is_refusal) {
            // If the store works and refuses again, the trouble is in this one destination.
            self.heartbeat().await?;
            moved = self.move_to(&path, destination).await;
        }
        if moved.as_ref().is_err_and(StoreError::is_refusal) {
            let fallback = format!("{}/recovered-{}", self.base, destination.rsplit('/').next().unwrap_or_default());
            moved = self.store.rename(&path, &fallback).await.or(moved).inspect(|()| {
                // Names can come from events, so they stay out of the log.
                tracing::warn!(
                    "published a file as {}/recovered-*, since its own folder cannot be made or written to",
                    self.base
                );
            });
        }
        moved?;
        self.store.delete(&format!("{folder}/.{number}.to")).await
    }

    async fn move_to(&self, path: &str, destination: &str) -> StoreResult {
        self.store.make_folder(destination.rsplit_once('/').map_or(".", |(folder, _)| folder)).await?;
        self.store.rename(path, destination).await
    }

    /// Finishes those of this writer's `files` that are still in a hidden folder of another `path`.
    pub async fn publish_from_earlier_paths(&self, files: &BTreeMap<u64, OpenFile>) -> StoreResult {
        let lengths: BTreeMap<_, _> = files.iter().map(|(&number, file)| (number, file.length)).collect();
        let next_number = lengths.last_key_value().map_or(0, |(last, _)| last + 1);
        let bases: BTreeSet<_> =
            files.values().flat_map(OpenFile::possible_bases).filter(|base| *base != self.base).collect();
        for base in bases {
            let is_guess = files.values().all(|file| file.base.as_deref() != Some(base));
            let earlier = Self::new(self.store, base.into(), self.writer);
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

    /// Cuts our files back to `lengths`, and deletes those from `next_number` on. Returns the ones that are there.
    pub async fn restore(&self, lengths: &BTreeMap<u64, u64>, next_number: u64) -> StoreResult<BTreeSet<u64>> {
        self.heartbeat().await?;
        let entries = self.store.list(&self.own).await?;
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
        let is_left_over = |entry: &&Entry| {
            let number = entry.name.strip_prefix('.').and_then(|name| name.strip_suffix(".to")?.parse().ok());
            number.is_some_and(|number| !present.contains(&number))
        };
        for entry in entries.iter().filter(is_left_over).collect::<Vec<_>>() {
            self.store.delete(&format!("{}/{}", self.own, entry.name)).await?;
        }
        Ok(present)
    }

    /// Publishes the whole events of a file that no one will add to.
    async fn finish(&self, folder: &str, number: u64, length: u64) -> StoreResult {
        let path = format!("{folder}/.{number}.{length}");
        if length == 0 {
            return self.store.delete(&path).await;
        }
        let noted = self.store.read(&format!("{folder}/.{number}.to")).await;
        let noted = noted.or_else(|error| if error.is_not_found { Ok(Bytes::new()) } else { Err(error) })?;
        let is_below_base = |path: &&str| {
            path.strip_prefix(&self.base)
                .is_some_and(|rest| rest.starts_with('/') && !rest.split('/').any(|part| part == ".."))
        };
        let fallback = format!("{}/recovered-{}-{number}", self.base, folder.rsplit('/').next().unwrap_or_default());
        self.store.truncate(&path, length).await?;
        self.publish_from(
            folder,
            number,
            length,
            str::from_utf8(&noted).ok().filter(is_below_base).unwrap_or(&fallback),
        )
        .await
    }

    /// Shows other writers that this one is alive.
    pub async fn heartbeat(&self) -> StoreResult {
        self.store.create(&format!("{}/{ALIVE}", self.own), Bytes::new()).await
    }

    /// Finishes the files of writers that are not alive. It follows a heartbeat, as times are all the store's.
    pub async fn adopt_abandoned(&self) -> StoreResult {
        let last_sign = |entries: &[Entry]| entries.iter().map(|entry| entry.modified).max();
        let now = last_sign(&self.store.list(&self.own).await?).unwrap_or(0);
        for writer in self.store.list(&self.root).await? {
            let folder = format!("{}/{}", self.root, writer.name);
            // Another user's folder may be closed to us, and is then that user's to finish.
            let Ok(entries) = self.store.list(&folder).await else { continue };
            if folder != self.own
                && now - last_sign(&entries).unwrap_or(writer.modified) > DEAD_AFTER.as_millis() as i64
            {
                self.adopt(&folder)
                    .await
                    .unwrap_or_else(|error| tracing::warn!("cannot finish the files in {folder} yet: {error}"));
            }
        }
        Ok(())
    }

    async fn adopt(&self, folder: &str) -> StoreResult {
        // If the writer is alive after all, it finds its files gone and begins new ones.
        let taken = format!("{}/left-{:016x}", self.root, millrace_common::random_id());
        self.store.rename(folder, &taken).await?;
        let entries = self.store.list(&taken).await?;
        for (number, (_, length)) in files(&entries) {
            self.finish(&taken, number, length).await?;
        }
        for entry in self.store.list(&taken).await? {
            self.store.delete(&format!("{taken}/{}", entry.name)).await?;
        }
        tracing::info!("published the files that another writer left in {folder}");
        self.store.delete(&taken).await
    }

    /// Leaves nothing behind, unless other writers are at work.
    pub async fn leave(&self) {
        for path in [&format!("{}/{ALIVE}", self.own), &self.own, &self.root] {
            let _ = self.store.delete(path).await;
        }
    }
}
