//! Syncs the journal on another thread, while changes go on being appended to it.
//!
//! A snapshot is written beside the journal. Once that is synced it gets the changes made meanwhile, and the name.

use millrace_common::disk::{DiskError, IoContext};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const CHECK_SNAPSHOT_EVERY: Duration = Duration::from_millis(50);
/// Only a failure comes of a plain sync, and a quiet sidecar should seldom wake.
const CHECK_SYNC_EVERY: Duration = Duration::from_secs(5);

pub struct BackgroundSync {
    path: PathBuf,
    thread: JoinHandle<Result<Option<File>, DiskError>>,
    /// `None` if no snapshot is being written.
    since_snapshot: Option<Vec<u8>>,
}

fn snapshot_path(journal: &Path) -> PathBuf {
    journal.with_extension("next")
}

/// Where there are no hard links there is no spare copy, and damage costs a longer repeat.
pub fn keep_as_previous(journal: &Path) {
    if journal.exists() {
        let previous = journal.with_extension("previous");
        let _ = fs::remove_file(&previous);
        let _ = fs::hard_link(journal, previous);
    }
}

/// Its folder is synced too, as the last snapshot was given the name without that.
pub fn sync_with_name(journal: &Path) -> Result<(), DiskError> {
    let sync = |path: &Path| File::open(path).and_then(|file| file.sync_data()).io_context("sync", path);
    sync(journal)?;
    journal.parent().map_or(Ok(()), sync)
}

fn write_snapshot(path: &Path, snapshot: &[u8]) -> io::Result<File> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(snapshot)?;
    file.sync_data()?;
    Ok(file)
}

impl BackgroundSync {
    /// The `obsolete` files are deleted once the journal is synced.
    pub fn begin(journal: &Path, snapshot: Option<Vec<u8>>, obsolete: Vec<PathBuf>) -> Result<Self, DiskError> {
        let since_snapshot = snapshot.is_some().then(Vec::new);
        let path = journal.to_owned();
        let work = move || {
            sync_with_name(&path)?;
            for file in obsolete {
                let _ = fs::remove_file(file);
            }
            let path = snapshot_path(&path);
            snapshot.map(|snapshot| write_snapshot(&path, &snapshot).io_context("write", &path)).transpose()
        };
        let thread = thread::Builder::new().name("journal".into()).spawn(work).io_context("sync", journal)?;
        Ok(Self { path: journal.into(), thread, since_snapshot })
    }

    pub fn note_appended(&mut self, changes: &[u8]) {
        if let Some(since_snapshot) = &mut self.since_snapshot {
            since_snapshot.extend_from_slice(changes);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// `next_sync` is when another is due.
    pub fn next_check(&self, next_sync: Option<Instant>) -> Instant {
        let now = Instant::now();
        let soon = now + CHECK_SNAPSHOT_EVERY;
        if self.since_snapshot.is_some() { soon } else { next_sync.unwrap_or(now + CHECK_SYNC_EVERY).max(soon) }
    }

    /// Waits for it. Returns the journal's new file, if there was a snapshot.
    pub fn finish(self) -> Result<Option<File>, DiskError> {
        let joined = self.thread.join().map_err(|_| io::Error::other("its thread failed"));
        let Some(mut file) = joined.io_context("sync", &self.path)?? else { return Ok(None) };
        let written = snapshot_path(&self.path);
        file.write_all(&self.since_snapshot.unwrap_or_default()).io_context("write", &written)?;
        keep_as_previous(&self.path);
        fs::rename(written, &self.path).io_context("replace", &self.path)?;
        Ok(Some(file))
    }

    pub fn abandon(self) {
        let _ = self.thread.join();
        let _ = fs::remove_file(snapshot_path(&self.path));
    }
}
