//! Dead letters in files of JSON lines, each written whole or not at all.

use millrace_common::disk::{self, DiskError, IoContext};
use millrace_event::time;
use std::path::{Path, PathBuf};

use super::letter::DeadLetter;
use crate::contract::SetupError;

#[derive(Clone)]
pub struct DeadLetterFolder(PathBuf);

pub struct DeadLetterFile(PathBuf);

fn write(path: &Path, letters: &[DeadLetter]) -> Result<(), DiskError> {
    let lines: String = letters.iter().map(|letter| letter.to_json() + "\n").collect();
    disk::replace(path, lines.as_bytes()).map(drop)
}

impl DeadLetterFolder {
    pub fn of_sink(sink_folder: &Path) -> Self {
        Self(sink_folder.join("dead-letters"))
    }

    /// Returns the folder's path.
    pub fn keep(&self, letters: &[DeadLetter]) -> Result<String, DiskError> {
        disk::make_private_folder(&self.0)?;
        write(&self.0.join(format!("{}-{:016x}.jsonl", time::now(), millrace_common::random_id())), letters)?;
        Ok(self.0.display().to_string())
    }

    /// Oldest first.
    pub fn files(&self) -> Result<Vec<DeadLetterFile>, SetupError> {
        let mut names = if self.0.is_dir() { disk::names(&self.0)? } else { Vec::new() };
        names.retain(|name| name.ends_with(".jsonl"));
        names.sort();
        Ok(names.into_iter().map(|name| DeadLetterFile(self.0.join(name))).collect())
    }
}

impl DeadLetterFile {
    pub fn read(&self) -> Result<Vec<DeadLetter>, SetupError> {
        let text = std::fs::read_to_string(&self.0).io_context("read", &self.0)?;
        DeadLetter::read_all(text.trim_start_matches('\u{feff}').as_bytes(), usize::MAX, &self.0)
    }

    /// With none, deletes the file.
    pub fn replace(&self, letters: &[DeadLetter]) -> Result<(), SetupError> {
        match letters {
            [] => Ok(std::fs::remove_file(&self.0).io_context("delete", &self.0)?),
            _ => Ok(write(&self.0, letters)?),
        }
    }
}
