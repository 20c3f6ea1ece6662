//! `whenDone`: renames or deletes delivered files.

use millrace_crds::WhenDone;
use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};
use std::{fs, io, path::Path};

use super::{discovery, file::TailedFile, set::COMPLETED, table::FileTable};
use crate::journal::Journal;

/// The file is read to its end and settled.
pub fn apply(table: &mut FileTable, id: u64, journal: &mut Journal) {
    let Some(file) = table.get(id) else { return };
    let result = match file.set().when_done {
        WhenDone::Keep => return,
        _ if !is_safe_to_remove(file) => return,
        WhenDone::Delete => fs::remove_file(file.path()),
        WhenDone::Rename => rename_as_completed(file.path(), id),
    };
    match result {
        Ok(()) => table.end(id, journal),
        Err(error) => file.set().alarm.raise(format_args!("cannot take out {}: {error}", file.path().display())),
    }
}

fn is_safe_to_remove(file: &TailedFile) -> bool {
    let status = file.status();
    let is_sources_own = status.location.is_listed() && status.is_matched && !status.is_source_removed;
    let is_unchanged = || fs::metadata(status.path).is_ok_and(|now| discovery::stat(&now) == status.stat);
    is_sources_own && !file.is_damaged() && is_unchanged()
}

/// An earlier file of the same name is not replaced.
fn rename_as_completed(path: &Path, id: u64) -> io::Result<()> {
    match renameat_with(CWD, path, CWD, path.with_added_extension(COMPLETED), RenameFlags::NOREPLACE) {
        // NFS knows no flags.
        Err(Errno::EXIST | Errno::INVAL) => fs::rename(path, path.with_added_extension(format!("{id}.{COMPLETED}"))),
        result => Ok(result?),
    }
}
