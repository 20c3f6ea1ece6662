//! While a sink is down, stored ranges pile up. The newest go to files named `shelf-N`, and come back in turn.

use millrace_common::disk::{self, DiskError, IoContext};
use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{format, ranges::PendingRange, state::State};

const RANGES_PER_FILE: usize = 512;
const SPILL_FROM: usize = 4 * RANGES_PER_FILE;
const LOAD_BELOW: usize = 2 * RANGES_PER_FILE;

pub type Ranges = Vec<(u64, PendingRange)>;

pub fn path(journal: &Path, id: u64) -> PathBuf {
    journal.with_file_name(format!("shelf-{id}"))
}

/// One file's worth of ranges, if too many are in memory.
pub fn next_to_spill(state: &State) -> Option<Ranges> {
    if state.pending.len() < SPILL_FROM {
        return None;
    }
    let stored = state.pending.iter().rev().filter(|(_, pending)| pending.is_stored());
    let ranges: Ranges = stored.take(RANGES_PER_FILE).map(|(&id, pending)| (id, pending.clone())).collect();
    (ranges.len() == RANGES_PER_FILE).then_some(ranges)
}

/// The oldest spill file, if there is room for its ranges.
pub fn next_to_load(state: &State) -> Option<u64> {
    if state.pending.len() >= LOAD_BELOW {
        return None;
    }
    state.spilled.keys().next().copied()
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
