//! A file of a few numbers that is rewritten in place: a version, the numbers, and a CRC-32, all little-endian.
//! It lies within one sector, and needs no new space on a full disk.

use millrace_common::disk::{DiskError, IoContext};
use std::{
    fs::{File, OpenOptions},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::OpenError;

/// Version 2 has all `N` numbers, and version 1 the first `FIRST`. A file stays version 1 while the others are zero.
pub(super) struct StateFile<const N: usize, const FIRST: usize = N> {
    file: File,
    path: PathBuf,
    is_version_2: AtomicBool,
}

impl<const N: usize, const FIRST: usize> StateFile<N, FIRST> {
    const NEWEST: u64 = if N > FIRST { 2 } else { 1 };

    pub fn open(path: &Path) -> Result<Self, DiskError> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        Ok(Self { file: file.io_context("open", path)?, path: path.into(), is_version_2: false.into() })
    }

    /// `None` if the file is new or damaged.
    pub fn load(&self) -> Result<Option<[u64; N]>, OpenError> {
        let bytes = std::fs::read(&self.path).io_context("read", &self.path)?;
        let intact = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
        let words: Vec<_> =
            intact.iter().flat_map(|(body, _)| body.as_chunks().0).map(|&word| u64::from_le_bytes(word)).collect();
        match words.split_first() {
            Some((&version, _)) if version > Self::NEWEST => Err(OpenError::Newer(self.path.clone())),
            Some((&version, numbers)) if numbers.len() == if version == 1 { FIRST } else { N } => {
                self.is_version_2.store(version == 2, Relaxed);
                Ok(Some(std::array::from_fn(|at| numbers.get(at).copied().unwrap_or(0))))
            }
            _ if bytes.is_empty() => Ok(None),
            _ => {
                tracing::warn!(
                    "{} is damaged; going on without it, which may deliver some events again",
                    self.path.display()
                );
                self.file.set_len(0).io_context("empty", &self.path)?;
                Ok(None)
            }
        }
    }

    pub fn store(&self, numbers: [u64; N]) -> Result<(), DiskError> {
        self.is_version_2.fetch_or(numbers[FIRST..].iter().any(|&number| number != 0), Relaxed);
        let (version, count) = if self.is_version_2.load(Relaxed) { (2, N) } else { (1, FIRST) };
        let mut bytes: Vec<_> = [version].iter().chain(&numbers[..count]).flat_map(|it| it.to_le_bytes()).collect();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.file.write_all_at(&bytes, 0).io_context("write", &self.path)
    }

    pub fn sync(&self) -> Result<(), DiskError> {
        self.file.sync_data().io_context("sync", &self.path)
    }

    pub fn delete(&self) -> Result<(), DiskError> {
        std::fs::remove_file(&self.path).io_context("delete", &self.path)
    }
}
