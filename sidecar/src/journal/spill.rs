//! While a sink is down, stored ranges pile up. The newest go to files named `shelf-N`, and come back in turn.

use millrace_common::disk::{self, DiskError, IoContext};
use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{format, ranges::PendingRange, state::State};

/// All of these count joined ranges too.
const RANGES_PER_FILE: usize = 512;
const SPILL_FROM: usize = 4 * RANGES_PER_FILE;
const LOAD_BELOW: usize = 2 * RANGES_PER_FILE;

pub type Ranges = Vec<(u64, PendingRange)>;

pub fn path(journal: &Path, id: u64) -> PathBuf {
    journal.with_file_name(format!("shelf-{id}"))
}

/// One file's worth of ranges, if too many are in memory.
pub fn next_to_spill(state: &State) -> Option<Ranges> {
    if ranges_in_memory(state) < SPILL_FROM {
        return None;
    }
    let mut ranges = Ranges::new();
    let mut count = 0;
    for (&id, pending) in state.pending.iter().rev().filter(|(_, pending)| pending.is_stored()) {
        ranges.push((id, pending.clone()));
        count += pending.len();
        if count >= RANGES_PER_FILE {
            return Some(ranges);
        }
    }
    None
}

fn ranges_in_memory(state: &State) -> usize {
    state.pending.values().map(PendingRange::len).sum()
}

/// The oldest spill file, if there is room for its ranges.
pub fn next_to_load(state: &State) -> Option<u64> {
    state.spilled.keys().next().copied().filter(|_| ranges_in_memory(state) < LOAD_BELOW)
}

pub fn write(path: &Path, ranges: &Ranges) -> Result<(), DiskError> {
    let mut line = Vec::new();
    format::write_line(&mut line, ranges);
    disk::replace(path, &line)?;
    Ok(())
}

/// `None` if the file is damaged or gone.
pub fn read(path: &Path) -> Result<Option<Ranges>, DiskError> {
    match fs::read(path).io_context("read", path) {
        Err(error) if error.is_not_found() => Ok(None),
        line => Ok(format::read_line(&line?)),
    }
}
