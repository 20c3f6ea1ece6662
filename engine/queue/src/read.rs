//! Reading records, and getting past bytes that are not records.

use millrace_common::{
    disk::{self, DiskError, IoContext},
    lock,
};
use std::{
    fs::{self, File},
    io::{BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use super::{
    Position, Queue, Record,
    record::{HEADER_BYTES, MAGIC},
};

const DAMAGED_FILES_KEPT: usize = 8;

pub enum ReadResult {
    Records(Vec<Record>),
    /// Nothing can be read until this position.
    Gap(Position),
}

/// The intact records from `byte` on in the segment that begins at `start`, until `end_byte` or the first damage.
pub(super) fn records(
    path: &Path,
    start: Position,
    mut byte: u64,
    end_byte: u64,
) -> Result<impl Iterator<Item = Result<Record, DiskError>> + use<>, DiskError> {
    let mut file = File::open(path).io_context("open", path)?;
    file.seek(SeekFrom::Start(byte - start.byte)).io_context("read", path)?;
    let mut from = BufReader::new(file.take(end_byte - byte));
    let path = path.to_owned();
    Ok(std::iter::from_fn(move || {
        let record = Record::read(&mut from, byte).io_context("read", &path).transpose()?;
        Some(record.inspect(|record| byte = record.end().byte))
    }))
}

/// The first intact record at or after `byte` in a segment's `bytes`, which begin at `start`.
pub(super) fn next_intact(bytes: &[u8], start: u64, byte: u64) -> Option<Record> {
    let rest = bytes.get((byte - start) as usize..)?;
    memchr::memmem::find_iter(rest, MAGIC).find_map(|at| {
        // A length that cannot fit is not worth allocating for.
        let length = u32::from_le_bytes(*rest.get(at + 8..)?.first_chunk()?) as usize;
        let mut candidate = rest.get(at..at + HEADER_BYTES + length)?;
        Record::read(&mut candidate, byte + at as u64).ok()?
    })
}

impl Queue {
    /// Reads from `from` towards `limit`, which is after it. Stops at a segment's end, and at about `max_size`.
    pub fn read(&self, from: Position, limit: Position, max_size: usize) -> Result<ReadResult, DiskError> {
        let (start, end) = lock(&self.shared.state).segment_around(from);
        let end = end.min(limit);
        let Some(start) = start else { return Ok(ReadResult::Gap(end)) };
        let path = self.shared.segment_path(start);
        let mut read = Vec::new();
        let mut total = 0;
        let all = match records(&path, start, from.byte, end.byte) {
            Err(error) if error.is_not_found() => return Ok(ReadResult::Gap(end)),
            all => all?,
        };
        for record in all {
            let record = record?;
            total += record.estimated_size();
            read.push(record);
            if total >= max_size {
                break;
            }
        }
        if !read.is_empty() {
            return Ok(ReadResult::Records(read));
        }
        let bytes = match fs::read(&path).io_context("read", &path) {
            // It was recycled during the read.
            Err(error) if error.is_not_found() => return Ok(ReadResult::Gap(end)),
            bytes => bytes?,
        };
        let next = next_intact(&bytes, start.byte, from.byte + 1).map_or(end, |record| record.start.min(end));
        let within = |position: Position| ((position.byte - start.byte) as usize).min(bytes.len());
        // The copy is a courtesy. Delivery goes on without it.
        let _ = self.set_aside(from, &bytes[within(from)..within(next)]);
        Ok(ReadResult::Gap(next))
    }

    fn set_aside(&self, from: Position, bytes: &[u8]) -> Result<(), DiskError> {
        if bytes.is_empty() {
            return Ok(());
        }
        let folder = self.shared.folder.join("damaged");
        disk::make_private_folder(&folder)?;
        let mut kept = disk::names(&folder)?;
        kept.sort();
        for name in kept.iter().rev().skip(DAMAGED_FILES_KEPT - 1) {
            fs::remove_file(folder.join(name)).io_context("delete", &folder)?;
        }
        fs::write(folder.join(format!("{:020}", from.byte)), bytes).io_context("write to", &folder)
    }
}
