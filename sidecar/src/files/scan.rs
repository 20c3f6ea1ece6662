//! Lists one set's folders, finds each known file in them, and hands the files that are left to `adopt`.

use millrace_crds::report::FaultKind;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use super::{
    adopt::{Adopter, ScanHistory, SkippedFiles},
    copies,
    discovery::{self, Hints, Listing, ReadError},
    file::Difference,
    rotation::{FoundFile, Location, ReadMode, Role, known::Integrity, names},
    set::FileSet,
    table::FileTable,
};
use crate::{fingerprint::FileId, journal::Journal};

/// One pass notices that a file is missing, and the next finds where its bytes are now.
const MAX_PASSES: usize = 4;
/// Each of these names is compared with every file that is listed.
const MAX_GONE_NAMES: usize = 256;

/// What scans of one set remember.
pub struct Scanner {
    set: Arc<FileSet>,
    skipped: SkippedFiles,
    /// The live files that have been seen to rotate to names like `app-1.log`.
    infix_rotated: HashSet<PathBuf>,
}

/// A listing, once the known files have been found in it.
struct Matches<'a> {
    unknown: Vec<&'a FoundFile>,
    /// A file has gone missing or been truncated since the listing was planned.
    is_stale: bool,
    last_error: Option<ReadError>,
}

impl Scanner {
    pub fn new(set: Arc<FileSet>) -> Self {
        Self { set, skipped: SkippedFiles::default(), infix_rotated: HashSet::new() }
    }

    pub fn set(&self) -> &FileSet {
        &self.set
    }

    /// Whether a later scan could succeed where this one did not, with no change on disk.
    pub fn has_retries(&self) -> bool {
        !self.skipped.is_empty() || self.set.alarm.cause().is_some()
    }

    /// Returns the folders to watch, or `None` if the files kept changing.
    pub fn scan(
        &mut self,
        table: &mut FileTable,
        journal: &mut Journal,
        history: &mut ScanHistory,
        mode: ReadMode,
    ) -> Option<Vec<PathBuf>> {
        for pass in 1..=MAX_PASSES {
            let listing = self.list(table);
            let Matches { mut unknown, mut is_stale, mut last_error } = self.match_known(&listing, table, journal);
            is_stale |= self.learn_infix_rotations(table);
            // Where a truncated or missing file's bytes are now must be listed before anything is taken for new.
            if !is_stale || pass == MAX_PASSES {
                if is_stale {
                    unknown.retain(|file| file.role == Role::Matched && !copies::could_be_copy(table, &self.set, file));
                }
                let mut adopter = Adopter { set: &self.set, table, journal, history, mode };
                last_error = adopter.adopt_all(unknown, &listing.files, &mut self.skipped).or(last_error);
                is_stale |= copies::take_over(table, &self.set, journal) > 0;
            }
            match last_error.or(listing.last_error) {
                Some(error) => self.set.alarm.raise_as(FaultKind::UnreadableFile, error),
                None => self.set.alarm.clear(),
            }
            if !is_stale {
                return Some(listing.folders);
            }
        }
        None
    }

    fn list(&self, table: &FileTable) -> Listing {
        let gone = table.in_set(&self.set).filter(|file| file.location().is_gone());
        let gone_names: HashSet<_> = gone.map(|file| names::file_name(Path::new(&file.checkpoint().name))).collect();
        let hints = Hints {
            inodes: table.in_set(&self.set).map(|file| file.checkpoint().fingerprint.file.inode).collect(),
            gone_names: gone_names.into_iter().take(MAX_GONE_NAMES).map(String::from).collect(),
            infix_rotated: &self.infix_rotated,
        };
        let mut listing = discovery::list(&self.set, &hints);

        // A file with several names goes by the one that matches best, and among equals by the one that it had.
        let known_paths: HashSet<_> = table.in_set(&self.set).map(|file| file.path()).collect();
        listing.files.sort_by_cached_key(|file| {
            let is_new_path = !known_paths.contains(file.path.as_path());
            (file.role != Role::Matched, file.role == Role::Other, is_new_path, file.path.clone())
        });
        let mut seen = HashSet::new();
        listing.files.retain(|file| seen.insert((file.device, file.id)));
        listing
    }

    fn match_known<'a>(&self, listing: &'a Listing, table: &mut FileTable, journal: &mut Journal) -> Matches<'a> {
        let mut unlisted = BTreeSet::new();
        let mut by_inode: HashMap<FileId, Vec<u64>> = HashMap::new();
        for file in table.in_set(&self.set) {
            unlisted.insert(file.id());
            by_inode.entry(file.checkpoint().fingerprint.file).or_default().push(file.id());
        }
        let mut matches = Matches { unknown: Vec::new(), is_stale: false, last_error: None };
        for found in &listing.files {
            let could_be_it =
                |id: &u64| unlisted.contains(id) && table.get(*id).is_some_and(|file| file.could_be_on(found.device));
            // Of several lives of one inode, only the last can still be in it.
            let Some(id) = by_inode.get(&found.id).into_iter().flatten().copied().rfind(could_be_it) else {
                matches.unknown.push(found);
                continue;
            };
            unlisted.remove(&id);
            match update_listed(table, id, found, journal) {
                Ok(Integrity::Intact) => {}
                Ok(Integrity::Truncated) => matches.is_stale = true,
                Err(error) if error.kind() == io::ErrorKind::NotFound => matches.is_stale = true,
                Err(error) => matches.last_error = Some(ReadError { path: found.path.clone(), error }),
            }
        }
        for id in unlisted {
            match table.get_mut(id).map(|file| file.note_unlisted(&listing.unreadable)) {
                None | Some(Difference::None) => {}
                Some(Difference::Lost) => matches.is_stale = true,
                Some(_) => table.wake(id),
            }
        }
        matches
    }

    /// Returns whether a live file was newly seen to rotate to a name like `app-1.log`.
    fn learn_infix_rotations(&mut self, table: &FileTable) -> bool {
        let mut has_learned = false;
        for file in table.in_set(&self.set).filter(|file| file.location() == Location::Rotated) {
            let live = Path::new(&file.checkpoint().name);
            if names::is_infix_rotation(file.path(), live) {
                has_learned |= self.infix_rotated.insert(live.into());
            }
        }
        if has_learned {
            // Some of them are rotations after all.
            self.skipped.clear();
        }
        has_learned
    }
}

fn update_listed(table: &mut FileTable, id: u64, found: &FoundFile, journal: &mut Journal) -> io::Result<Integrity> {
    let difference = table.require(id)?.note_listed(found, journal);
    if difference == Difference::Written {
        table.last_write = Instant::now();
    }
    let integrity = match difference {
        Difference::None | Difference::Lost => return Ok(Integrity::Intact),
        Difference::Moved => Integrity::Intact,
        Difference::Written | Difference::Found => table.verify(id, journal)?,
    };
    if integrity == Integrity::Intact {
        table.wake(id);
    }
    Ok(integrity)
}
