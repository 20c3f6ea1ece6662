//! File operations whose errors name the file, and that leave a file whole or not at all.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct DiskError {
    pub action: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl DiskError {
    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

pub trait IoContext<T> {
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { action, path: path.into(), cause: cause.into() })
    }
}

/// Makes a folder that only this user can read, since logs will lie in it.
pub fn make_private_folder(folder: &Path) -> Result<(), DiskError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).io_context("create", folder)
}

/// Makes the folder and keeps other processes out of it until the returned file is closed.
pub fn lock_folder(folder: &Path) -> Result<File, DiskError> {
    make_private_folder(folder)?;
    let file = File::open(folder).io_context("open", folder)?;
    // A process that was just killed may not have let go yet.
    for _ in 0..100 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(10)),
            result => return result.map(|()| file).io_context("lock", folder),
        }
    }
    Err(io::Error::other("another process is using it; give each its own --data-dir")).io_context("use", folder)
}

/// Fails if the folder could not be made or written to. It changes nothing.
pub fn check_writable(folder: &Path) -> Result<(), DiskError> {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    rustix::fs::access(existing.join("."), rustix::fs::Access::WRITE_OK).io_context("write to", folder)
}

pub fn sync_folder(folder: &Path) -> Result<(), DiskError> {
    File::open(folder).and_then(|folder| folder.sync_all()).io_context("sync", folder)
}

/// Gives `path` these contents, so that a crash leaves the old ones or the new. Returns the file, at its end.
pub fn replace(path: &Path, contents: &[u8]) -> Result<File, DiskError> {
    let temporary = path.with_added_extension("new");
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&temporary, path).map(|()| file)
    };
    let file = write().inspect_err(|_| drop(fs::remove_file(&temporary))).io_context("write", path)?;
    sync_folder(path.parent().unwrap_or(Path::new(".")))?;
    Ok(file)
}

/// The names in a folder that are text.
pub fn names(folder: &Path) -> Result<Vec<String>, DiskError> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>).io_context("list", folder)?;
    Ok(entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// Lets the process hold as many files and connections as it may, and returns that number.
pub fn raise_descriptor_limit() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    if raised { limit.maximum } else { limit.current }.unwrap_or(u64::MAX)
}
