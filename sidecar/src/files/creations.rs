//! Follows the names that come and go in a set's folders. A new file that is related to no other is opened at once,
//! at a cost that does not grow with the number of files. Anything else takes a scan.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    adopt::Adopter,
    discovery,
    losses::LossReason,
    rotation::{FoundFile, Role, names},
    schedule::Urgency,
    watch::NameChange,
};
use crate::fingerprint::FileId;

#[derive(Default)]
pub struct Creations {
    /// Files that were seen to be created, and are not tailed yet.
    unopened: HashSet<PathBuf>,
    /// Those of the current round of events, in order.
    latest: Vec<PathBuf>,
    /// Whether a tailed file has been deleted in this round.
    has_deletions: bool,
}

impl Creations {
    /// Returns how soon the set must be scanned, if at all.
    pub fn note(&mut self, change: NameChange, path: &Path, adopter: &mut Adopter) -> Option<Urgency> {
        let set = adopter.set;
        if set.is_container_logs() {
            return Some(Urgency::Soon);
        }
        match change {
            NameChange::Created => {
                if let Some(input) = names::without_archive_suffix(&path.to_string_lossy()) {
                    self.unopened.remove(Path::new(input));
                }
                if adopter.index.has_relatives(path) {
                    return Some(if has_scan_come_first(path, adopter) { Urgency::Eventually } else { Urgency::Soon });
                }
                if !set.matches(path) {
                    return Some(Urgency::Eventually);
                }
                self.unopened.insert(path.into());
                self.latest.push(path.into());
                None
            }
            NameChange::MovedAway => {
                let is_of_interest = self.unopened.remove(path) || adopter.index.at(path).next().is_some();
                Some(if is_of_interest { Urgency::Soon } else { Urgency::Eventually })
            }
            NameChange::Deleted => {
                if self.unopened.remove(path) {
                    count_missed(path, adopter);
                }
                for id in adopter.index.at(path) {
                    if let Some(file) = adopter.table.get_mut(id).filter(|file| file.path() == path) {
                        file.note_name_deleted();
                        self.has_deletions = true;
                    }
                }
                Some(Urgency::Eventually)
            }
        }
    }

    /// Ends a round of events.
    pub fn adopt(&mut self, adopter: &mut Adopter) -> Option<Urgency> {
        self.has_deletions = false;
        let mut urgency = None;
        for path in std::mem::take(&mut self.latest) {
            if !self.unopened.contains(&path) {
                continue;
            }
            if as_unrelated_file(&path, adopter).is_some_and(|found| adopter.adopt_one(&found)) {
                self.unopened.remove(&path);
            } else if path.exists() {
                urgency = Some(Urgency::Soon);
            }
        }
        urgency
    }

    /// After a scan. What is still there and is not waiting to be adopted can no longer be missed.
    pub fn forget_examined(&mut self, waiting: impl FnOnce() -> HashSet<PathBuf>) {
        if !self.unopened.is_empty() {
            let waiting = waiting();
            // For a name that is gone, the event that says how has yet to come.
            let is_gone = |path: &Path| !path.is_symlink() && !path.exists() && path.parent().is_some_and(Path::exists);
            self.unopened.retain(|path| waiting.contains(path) || is_gone(path));
        }
    }

    /// Events were dropped, so that of a deletion may never come.
    pub fn note_overflow(&mut self, adopter: &mut Adopter) {
        for path in self.unopened.extract_if(|path| !path.exists()) {
            count_missed(&path, adopter);
        }
        // Where files both come and go, some may have done both unnoticed.
        if let Some(folder) = self.latest.last().and_then(|path| path.parent()).filter(|_| self.has_deletions) {
            let Adopter { table, set, journal, .. } = adopter;
            table.losses.add_unmeasured(set, &folder.to_string_lossy(), LossReason::Unnoticed, journal);
        }
    }
}

/// Whether the file that was created at `path` is tailed already. Otherwise each scan would call for the next.
fn has_scan_come_first(path: &Path, adopter: &Adopter) -> bool {
    let mut known = adopter.index.at(path).filter_map(|id| adopter.table.get(id)).filter(|file| file.path() == path);
    known.any(|file| match fs::metadata(path) {
        Ok(metadata) => FileId::of(&metadata) == file.checkpoint().fingerprint.file,
        Err(_) => true,
    })
}

fn count_missed(path: &Path, adopter: &mut Adopter) {
    adopter.table.losses.add_unmeasured(adopter.set, &path.to_string_lossy(), LossReason::Missed, adopter.journal);
}

fn as_unrelated_file(path: &Path, adopter: &Adopter) -> Option<FoundFile> {
    let metadata = fs::symlink_metadata(path).ok().filter(|it| it.is_file() && it.nlink() == 1)?;
    let found = discovery::found_file(path.into(), &metadata, Role::Matched);
    let is_related = names::is_archive(path) || adopter.index.has_relatives(path) || adopter.index.has_inode(found.id);
    (!is_related).then_some(found)
}
