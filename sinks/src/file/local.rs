use bytes::Bytes;
use millrace_common::disk::{self, DiskError, IoContext};
use rustix::fs::{Advice, fadvise};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    contract::DiskThreads,
    rolling::store::{Entry, Store, StoreResult},
};

pub struct Local(pub DiskThreads);

impl Local {
    async fn at<T: Send + 'static>(
        &self,
        path: &str,
        act: impl FnOnce(&Path) -> Result<T, DiskError> + Send + 'static,
    ) -> StoreResult<T> {
        let path = PathBuf::from(path);
        Ok(self.0.run(move || act(&path)).await?)
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn write(file: io::Result<File>, bytes: &[u8], path: &Path) -> Result<(), DiskError> {
    let synced = file.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()).map(|()| file));
    // Left in the cache, they would push out what is read again, and each write would need pages that are cold.
    let _ = fadvise(synced.io_context("write", path)?, 0, None, Advice::DontNeed);
    Ok(())
}

fn make_folder(folder: &Path) -> Result<(), DiskError> {
    let missing: Vec<_> = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.is_dir()).collect();
    fs::create_dir_all(folder).io_context("create", folder)?;
    missing.into_iter().try_for_each(|made| disk::sync_folder(parent(made)))
}

impl Store for Local {
    const BATCH_INTERVAL: Duration = Duration::from_millis(50);
    const BATCH_BYTES: usize = 8 << 20;

    async fn create(&self, path: &str, bytes: Bytes) -> StoreResult {
        self.at(path, move |path| make_folder(parent(path)).and_then(|()| write(File::create(path), &bytes, path)))
            .await
    }

    async fn append(&self, path: &str, bytes: Bytes) -> StoreResult {
        self.at(path, move |path| write(OpenOptions::new().append(true).open(path), &bytes, path)).await
    }

    async fn truncate(&self, path: &str, length: u64) -> StoreResult {
        let cut = move |file: File| file.set_len(length.min(file.metadata()?.len())).and_then(|()| file.sync_data());
        self.at(path, move |path| OpenOptions::new().write(true).open(path).and_then(cut).io_context("truncate", path))
            .await
    }

    async fn rename(&self, from: &str, to: &str) -> StoreResult {
        let from = PathBuf::from(from);
        self.at(to, move |to| {
            fs::rename(from, to).io_context("move a file to", to).and_then(|()| disk::sync_folder(parent(to)))
        })
        .await
    }

    async fn make_folder(&self, path: &str) -> StoreResult {
        self.at(path, make_folder).await
    }

    async fn read(&self, path: &str) -> StoreResult<Bytes> {
        self.at(path, |path| fs::read(path).map(Bytes::from).io_context("read", path)).await
    }

    async fn list(&self, folder: &str) -> StoreResult<Vec<Entry>> {
        self.at(folder, |folder| {
            let names =
                disk::names(folder).or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })?;
            let entry = |name: String| match fs::metadata(folder.join(&name)).io_context("read", &folder.join(&name)) {
                Err(error) if error.is_not_found() => None,
                metadata => Some(metadata.map(|it| Entry { name, length: it.len(), modified: it.mtime() * 1000 })),
            };
            names.into_iter().filter_map(entry).collect()
        })
        .await
    }

    async fn delete(&self, path: &str) -> StoreResult {
        let deleted = self.at(path, |path| {
            if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }.io_context("delete", path)
        });
        deleted.await.or_else(|error| if error.is_not_found { Ok(()) } else { Err(error) })
    }
}
