//! How a set's files have been seen to rotate, where names alone are no proof.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{
    file::TailedFile,
    rotation::{Location, Role, names},
};

#[derive(Default)]
pub struct Habits {
    /// The live files that rotate to names like `app-1.log`.
    infix_rotated: HashSet<PathBuf>,
    /// The folders that a search has turned up, each with the live files that rotate into it, by their file names.
    archive_folders: BTreeMap<PathBuf, HashMap<String, PathBuf>>,
}

impl Habits {
    pub fn archive_folders(&self) -> impl Iterator<Item = &Path> {
        self.archive_folders.keys().map(PathBuf::as_path)
    }

    /// The role of a file that the globs do not account for.
    pub fn role(&self, path: &Path) -> Role {
        let archived = path.parent().and_then(|folder| self.archive_folders.get(folder));
        if archived.is_none() && self.infix_rotated.is_empty() {
            return Role::Other;
        }
        let role = |name: &str| match archived.and_then(|live_files| live_files.get(name)) {
            Some(live) => Some(Role::ArchivedFrom(live.clone())),
            None => self.infix_rotated.get(&path.with_file_name(name)).cloned().map(Role::RotationOf),
        };
        names::rotated_from(&names::file_name(path)).find_map(|name| role(&name)).unwrap_or(Role::Other)
    }

    /// Returns whether anything is new.
    pub fn learn<'a>(&mut self, files: impl Iterator<Item = &'a TailedFile>) -> bool {
        let mut has_learned = false;
        for file in files.filter(|file| file.location() == Location::Rotated) {
            let live = Path::new(&file.checkpoint().name);
            if let Some(live_files) = file.path().parent().and_then(|folder| self.archive_folders.get_mut(folder)) {
                has_learned |= live_files.insert(names::file_name(live).into(), live.into()).is_none();
            } else if names::is_infix_rotation(file.path(), live) {
                has_learned |= self.infix_rotated.insert(live.into());
            }
        }
        has_learned
    }

    /// Returns whether any is new.
    pub fn add_folders(&mut self, folders: impl Iterator<Item = PathBuf>) -> bool {
        let before = self.archive_folders.len();
        for folder in folders {
            self.archive_folders.entry(folder).or_default();
        }
        self.archive_folders.len() > before
    }

    pub fn forget_unused_folders<'a>(&mut self, files: impl Iterator<Item = &'a TailedFile>) {
        if !self.archive_folders.is_empty() {
            let used: HashSet<_> = files.filter_map(|file| file.path().parent()).collect();
            self.archive_folders.retain(|folder, _| used.contains(folder.as_path()));
        }
    }
}
