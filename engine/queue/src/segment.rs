//! The segment that is being written.
//!
//! To overwrite a file costs less than to extend it: the kernel needs no new pages or blocks, and a sync has no metadata
//! to save. So the file may go on after its records, with zeros or with an earlier segment's bytes. Neither can pass for a
//! record, whose checksum covers its position.

use millrace_common::disk::{DiskError, IoContext};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, IoSlice, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use super::{Position, Record};

/// The most zeros that are written ahead of the records.
const PREALLOCATION: u64 = 256 << 10;
/// For larger writes, it would cost more to write each block twice than it saves.
pub(super) const SMALL_WRITE: u64 = PREALLOCATION / 8;

pub(super) struct ActiveSegment {
    file: File,
    pub start: Position,
    /// The bytes of the records, and of the file.
    used: u64,
    length: u64,
}

impl ActiveSegment {
    pub fn create(path: &Path, start: Position) -> Result<Self, DiskError> {
        let file = File::create(path).io_context("create", path)?;
        Ok(Self { file, start, used: 0, length: 0 })
    }

    /// Takes over up to `size` bytes of the file of a segment that is no longer needed.
    pub fn recycle(unneeded: &Path, path: &Path, start: Position, size: u64) -> Result<Self, DiskError> {
        if fs::rename(unneeded, path).is_err() {
            let _ = fs::remove_file(unneeded);
            return Self::create(path, start);
        }
        let file = OpenOptions::new().write(true).open(path).io_context("open", path)?;
        let length = file.metadata().io_context("read", path)?.len().min(size);
        file.set_len(length).io_context("truncate", path)?;
        Ok(Self { file, start, used: 0, length })
    }

    /// Goes on at `end`. What follows it may be the rest of a write that was interrupted, and is cut off.
    pub fn resume(path: &Path, start: Position, end: Position) -> Result<Self, DiskError> {
        let used = end.byte - start.byte;
        let mut file = OpenOptions::new().write(true).open(path).io_context("open", path)?;
        file.set_len(used).and_then(|()| file.sync_data()).io_context("sync", path)?;
        file.seek(SeekFrom::Start(used)).io_context("open", path)?;
        Ok(Self { file, start, used, length: used })
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn write(&mut self, records: &[Record]) -> io::Result<()> {
        let headers: Vec<_> = records.iter().map(Record::header).collect();
        let parts = headers.iter().zip(records).flat_map(|(header, record)| [&header[..], record.group.bytes()]);
        let mut parts: Vec<_> = parts.map(IoSlice::new).collect();
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            let written = self.file.write_vectored(rest)?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.used += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    /// Writes up to `room` zeros, if the records have reached the file's end. A full disk only makes syncs slower.
    pub fn preallocate(&mut self, room: u64) {
        if self.used >= self.length {
            let zeros = vec![0; room.min(PREALLOCATION) as usize];
            self.length = self.used + self.file.write_at(&zeros, self.used).unwrap_or(0) as u64;
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Cuts off what follows `end`, as far as it can: unused room, or a write that failed.
    pub fn close(self, end: Position) {
        let kept = end.byte - self.start.byte;
        if self.length.max(self.used) > kept {
            let _ = self.file.set_len(kept);
        }
    }
}
