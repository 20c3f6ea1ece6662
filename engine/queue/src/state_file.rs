//! A file of a few numbers that is rewritten in place: a version, the numbers, and a CRC-32, all little-endian.
//! It lies within one sector, and needs no new space on a full disk.

use millrace_common::disk::{DiskError, IoContext};
use std::{
    fs::{File, OpenOptions},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::OpenError;

const VERSION: u64 = 1;

pub(super) struct StateFile<const N: usize> {
    file: File,
    path: PathBuf,
}

impl<const N: usize> StateFile<N> {
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        Ok(Self { file: file.io_context("open", path)?, path: path.into() })
    }

    /// `None` if the file is new or damaged.
    pub fn load(&self) -> Result<Option<[u64; N]>, OpenError> {
        let bytes = std::fs::read(&self.path).io_context("read", &self.path)?;
        let intact = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
        let words: Vec<_> =
            intact.iter().flat_map(|(body, _)| body.as_chunks().0).map(|&word| u64::from_le_bytes(word)).collect();
        match words.split_first() {
            Some((&VERSION, numbers)) => Ok(numbers.try_into().ok()),
            Some((&version, _)) if version > VERSION => Err(OpenError::Newer(self.path.clone())),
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
        let mut bytes: Vec<_> = [VERSION].into_iter().chain(numbers).flat_map(u64::to_le_bytes).collect();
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
