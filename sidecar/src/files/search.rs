//! Looks in nearby folders for files that are missing from their own, as logrotate's `olddir` moves them.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::{file::TailedFile, rotation::names, set::FileSet};

/// Levels of folders that are searched, below a file's own folder and below the one above that.
const DEPTH: usize = 2;
const MAX_ENTRIES: usize = 20_000;
const WRITABLE_BY_ALL: u32 = 0o002;

/// What is missing from one folder.
#[derive(Default)]
struct Wanted {
    inodes: HashSet<u64>,
    names: HashSet<String>,
}

/// The folders that have one of the files' inodes, or a name derived from theirs.
pub fn folders_for<'a>(set: &FileSet, missing: impl Iterator<Item = &'a TailedFile>) -> Vec<PathBuf> {
    let mut by_folder: BTreeMap<&Path, Wanted> = BTreeMap::new();
    for file in missing {
        let name = Path::new(&file.checkpoint().name);
        let wanted = by_folder.entry(name.parent().unwrap_or(name)).or_default();
        wanted.inodes.insert(file.checkpoint().fingerprint.file.inode);
        wanted.names.insert(names::file_name(name).into());
    }
    let mut entries_left = MAX_ENTRIES;
    by_folder.into_iter().flat_map(|(folder, wanted)| search(set, folder, &wanted, &mut entries_left)).collect()
}

/// Nearest first, and on the same device.
fn search(set: &FileSet, own: &Path, wanted: &Wanted, entries_left: &mut usize) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let Ok(device) = fs::metadata(own).map(|metadata| metadata.dev()) else { return found };
    // In a folder such as /tmp, anyone could have put a file with that name.
    let is_trusted = |above: &&Path| {
        above.parent().is_some() && fs::metadata(above).is_ok_and(|metadata| metadata.mode() & WRITABLE_BY_ALL == 0)
    };
    let starts = [own].into_iter().chain(own.parent().filter(is_trusted));
    let mut queue: VecDeque<_> = starts.map(|folder| (folder.to_owned(), 0)).collect();
    while let Some((folder, depth)) = queue.pop_front().filter(|_| *entries_left > 0) {
        if !set.may_look_into(&folder) || !fs::metadata(&folder).is_ok_and(|metadata| metadata.dev() == device) {
            continue;
        }
        let mut has_inode = false;
        let mut has_rotation = false;
        let mut has_own_log = false;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().take(*entries_left) {
            *entries_left -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if depth < DEPTH && entry.path() != own {
                    queue.push_back((entry.path(), depth + 1));
                }
                continue;
            }
            let name = entry.file_name();
            let name = name.to_string_lossy();
            has_inode |= wanted.inodes.contains(&entry.ino());
            has_own_log |= wanted.names.contains(&*name);
            has_rotation |= names::rotated_from(&name).any(|live| wanted.names.contains(&*live));
        }
        if folder != own && (has_inode || has_rotation && !has_own_log) {
            found.push(folder);
        }
    }
    found
}
