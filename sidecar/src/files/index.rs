//! Finds the files of one set that another could be related to, without going through them all.
//!
//! It is made anew at each scan. Until then entries are only added, so whatever it answers must be checked.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use super::{
    rotation::{FoundFile, names},
    set::FileSet,
    table::FileTable,
};
use crate::{
    fingerprint::{FileId, Fingerprint},
    journal::FileCheckpoint,
};

#[derive(Hash)]
enum Key<'a> {
    Inode(FileId),
    Path(&'a Path),
    FileName(&'a str),
    FirstLine(Option<u64>),
}

#[derive(Default)]
pub struct FileIndex {
    /// A key's hash, and a file's id.
    entries: BTreeSet<(u64, u64)>,
    hasher: RandomState,
    /// Files from this id on have yet to be added.
    next_id: u64,
}

impl FileIndex {
    pub fn of(table: &FileTable, set: &FileSet) -> Self {
        let mut index = Self::default();
        for (id, saved) in table.parked.iter() {
            index.add(id, saved, Path::new(&saved.name));
        }
        index.add_new_files(table, set);
        index
    }

    pub fn add_new_files(&mut self, table: &FileTable, set: &FileSet) {
        for file in table.in_set_from(set, self.next_id) {
            self.add(file.id(), file.checkpoint(), file.path());
            self.next_id = file.id() + 1;
        }
    }

    fn add(&mut self, id: u64, saved: &FileCheckpoint, path: &Path) {
        let name = Path::new(&saved.name);
        let file_name = names::file_name(name);
        let first_line = (!saved.fingerprint.is_empty()).then(|| Key::FirstLine(saved.fingerprint.first_line_hash()));
        let keys = [Key::Inode(saved.fingerprint.file), Key::Path(name), Key::FileName(&file_name)];
        let other_path = (path != name).then_some(Key::Path(path));
        for key in keys.into_iter().chain(other_path).chain(first_line) {
            self.entries.insert((self.hasher.hash_one(key), id));
        }
    }

    /// Oldest first.
    fn get(&self, key: Key) -> impl DoubleEndedIterator<Item = u64> + use<'_> {
        let hash = self.hasher.hash_one(key);
        self.entries.range((hash, 0)..=(hash, u64::MAX)).map(|&(_, id)| id)
    }

    pub fn has_inode(&self, inode: FileId) -> bool {
        self.get(Key::Inode(inode)).next().is_some()
    }

    /// The files that are at `path`, or whose events name it.
    pub fn at(&self, path: &Path) -> impl DoubleEndedIterator<Item = u64> + use<'_> {
        self.get(Key::Path(path))
    }

    /// Whether `path` is a known file's, or is named after one.
    pub fn has_relatives(&self, path: &Path) -> bool {
        self.at(path).next().is_some() || !self.namesakes_of(path).is_empty()
    }

    fn namesakes_of(&self, path: &Path) -> BTreeSet<u64> {
        names::derived_from(&names::file_name(path)).flat_map(|name| self.get(Key::FileName(&name))).collect()
    }

    /// The files that `found` is named after.
    pub fn named_in(&self, found: &FoundFile) -> BTreeSet<u64> {
        let mut ids = self.namesakes_of(&found.path);
        ids.extend(found.role.live_path().into_iter().flat_map(|live| self.at(live)));
        ids
    }

    /// The files whose first line is this one's, or may yet become that.
    pub fn beginning_like(&self, fingerprint: &Fingerprint) -> BTreeSet<u64> {
        self.get(Key::FirstLine(fingerprint.first_line_hash())).chain(self.get(Key::FirstLine(None))).collect()
    }
}
