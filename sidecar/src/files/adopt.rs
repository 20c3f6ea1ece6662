//! Starts tailing the files that a scan did not know.

use millrace_crds::Start;
use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, HashSet},
    io,
    sync::Arc,
    time::SystemTime,
};

use super::{
    copies,
    discovery::ReadError,
    file::TailedFile,
    rotation::{
        FileStat, FoundFile, Location, ReadMode, Role, names,
        unknown::{self, Arrival, Kind, StartAt},
    },
    set::FileSet,
    table::FileTable,
};
use crate::{
    content::Content,
    fingerprint::{FileId, Fingerprint},
    frame::ReadPosition,
    journal::{Change, FileCheckpoint, Journal},
};

/// How far back from a file's end the start of a half-written line is looked for.
const LAST_LINE_BYTES: u64 = 64 << 10;

/// What tells a file that is new from one that was there before reading began.
pub struct ScanHistory {
    /// The sets that have had their first scan.
    pub scanned_sets: BTreeSet<String>,
    pub was_checkpoint_lost: bool,
}

/// Files that were listed and not adopted.
pub type SkippedFiles = HashMap<FileId, Skip>;

#[derive(Clone, Copy, PartialEq)]
pub enum Skip {
    UntilNextScan,
    /// Until it differs from this.
    UntilChanged(FileStat),
}

enum Adoption {
    Adopted,
    Postponed,
    Ignored,
}

pub struct Adopter<'a> {
    pub set: &'a Arc<FileSet>,
    pub table: &'a mut FileTable,
    pub journal: &'a mut Journal,
    pub history: &'a mut ScanHistory,
    pub mode: ReadMode,
}

/// The known file that an unknown one repeats.
#[derive(Clone, Copy)]
struct Original {
    id: u64,
    copied_length: u64,
}

impl Adopter<'_> {
    /// `unknown` is a part of `listed`. Returns the last failure that is worth an alarm.
    pub fn adopt_all(
        &mut self,
        mut unknown: Vec<&FoundFile>,
        listed: &[FoundFile],
        skipped: &mut SkippedFiles,
    ) -> Option<ReadError> {
        self.sort_oldest_first(&mut unknown);
        let mut listed_paths = HashSet::new();
        if !unknown.is_empty() {
            listed_paths.extend(listed.iter().map(|file| file.path.to_string_lossy()));
        }
        let skipped_before = std::mem::take(skipped);
        let mut last_error = None;
        for found in unknown {
            let until_changed = Skip::UntilChanged(found.stat);
            let adoption = if skipped_before.get(&found.id) == Some(&until_changed) {
                Ok(Adoption::Ignored)
            } else if is_beside_its_input(found, &listed_paths) && self.may_still_be_compressing(found) {
                Ok(Adoption::Postponed)
            } else {
                self.adopt(found).or_else(|error| self.handle_error(found, error))
            };
            let skip = match adoption {
                Ok(Adoption::Adopted) => continue,
                Ok(Adoption::Ignored) => until_changed,
                Ok(Adoption::Postponed) => Skip::UntilNextScan,
                Err(error) => {
                    last_error = Some(ReadError { path: found.path.clone(), error });
                    Skip::UntilNextScan
                }
            };
            skipped.insert(found.id, skip);
        }
        if self.is_first_scan() {
            self.history.scanned_sets.insert(self.set.name.clone());
            self.journal.record(Change::SetScanned(self.set.name.clone()));
        }
        last_error
    }

    fn is_first_scan(&self) -> bool {
        !self.history.scanned_sets.contains(&self.set.name)
    }

    fn may_still_be_compressing(&self, found: &FoundFile) -> bool {
        unknown::may_still_be_compressing(found, self.mode, SystemTime::now())
    }

    fn sort_oldest_first(&self, files: &mut [&FoundFile]) {
        if self.set.is_container_logs() {
            // The kubelet's archives are younger than the files after them, but its names sort.
            files.sort_by_key(|file| (file.role == Role::Matched, &file.path));
        } else {
            files.sort_by_key(|file| (file.stat.modified, file.role == Role::Matched, file.id.birth));
        }
    }

    fn handle_error(&mut self, found: &FoundFile, error: io::Error) -> io::Result<Adoption> {
        match error.kind() {
            io::ErrorKind::NotFound => Ok(Adoption::Postponed),
            _ if found.role == Role::Other => Ok(Adoption::Ignored),
            io::ErrorKind::Unsupported => {
                tracing::warn!("source {}: not reading {}: {error}", self.set.source, found.path.display());
                self.table.losses.unreadable_files += 1;
                Ok(Adoption::Ignored)
            }
            _ => Err(error),
        }
    }

    fn adopt(&mut self, found: &FoundFile) -> io::Result<Adoption> {
        self.table.free_descriptor();
        let (mut content, metadata) = Content::open(&found.path, self.set.allowed_folders.as_deref())?;
        let mut fingerprint = Fingerprint::empty(FileId::of(&metadata));
        fingerprint.update(&mut content)?;
        let was_replaced = fingerprint.file != found.id;
        if was_replaced || fingerprint.is_empty() && self.could_become_copy(found) {
            return Ok(Adoption::Postponed);
        }

        let original = self.find_original(found, &mut content)?;
        let original_status = original.and_then(|original| self.table.get(original.id)).map(TailedFile::status);
        let (name, location) = match unknown::classify(found, original_status.as_ref()) {
            Kind::New(name) => (name, Location::Live),
            Kind::Rotation(name) | Kind::Copy(name) => (name, Location::Rotated),
            Kind::Unrelated => return Ok(Adoption::Ignored),
        };
        let start_at = unknown::start_at(&found.role, &self.arrival(found));
        let size = match original {
            Some(original) => original.copied_length,
            None if content.is_plain() => metadata.len(),
            None if start_at == StartAt::End => 0,
            None => content.length()?,
        };
        if content.is_corrupt() {
            if self.may_still_be_compressing(found) {
                return Ok(Adoption::Postponed);
            }
            tracing::warn!("{} is cut short or corrupt; reading what is intact", found.path.display());
            self.table.losses.unreadable_files += 1;
        }
        let position = match start_at {
            StartAt::End if content.is_plain() => end_position(&mut content, &fingerprint, size, &found.role)?,
            _ => fingerprint.first_position(),
        };
        content.free_buffers();

        let checkpoint = FileCheckpoint {
            set: self.set.name.clone(),
            name,
            fingerprint,
            size,
            positions: vec![position; self.set.stream_count()],
            is_complete: start_at == StartAt::End && !content.is_plain(),
            copy_of: original.map(|original| original.id),
            ..FileCheckpoint::default()
        };
        let file = TailedFile::new(self.journal.new_id(), self.set.clone(), checkpoint);
        self.table.add(file.opened(found, location, content), self.journal);
        Ok(Adoption::Adopted)
    }

    /// An empty file cannot be told from a copy that is just being made.
    fn could_become_copy(&self, found: &FoundFile) -> bool {
        found.role != Role::Matched || copies::could_be_copy(self.table, self.set, found)
    }

    fn find_original(&mut self, found: &FoundFile, content: &mut Content) -> io::Result<Option<Original>> {
        // Among the files that are there at the first start, two that look alike are both meant.
        if self.is_first_scan() && found.role == Role::Matched && content.is_plain() {
            return Ok(None);
        }
        let candidates: Vec<_> = copies::possible_originals(self.table, self.set, found).map(TailedFile::id).collect();
        for id in candidates {
            if let Some(copied_length) = copies::copied_length(self.table, id, &found.path, content, self.journal)? {
                return Ok(Some(Original { id, copied_length }));
            }
        }
        Ok(None)
    }

    fn arrival(&self, found: &FoundFile) -> Arrival {
        let known = self.table.in_set(self.set).map(TailedFile::status);
        Arrival {
            is_first_scan: self.is_first_scan(),
            was_checkpoint_lost: self.history.was_checkpoint_lost,
            starts_at_end: self.set.start == Start::End,
            is_in_pods_own_folder: self.set.is_in_pods_own_folder(&found.path),
            predates_infix_rotations: unknown::predates_infix_rotations(found, known),
        }
    }
}

/// A compressor deletes its input once the archive is whole.
fn is_beside_its_input(found: &FoundFile, listed_paths: &HashSet<Cow<str>>) -> bool {
    names::without_archive_suffix(&found.path.to_string_lossy()).is_some_and(|input| listed_paths.contains(input))
}

/// The end of a file. If it is live, a line that is half written there is still to be read whole.
fn end_position(content: &mut Content, fingerprint: &Fingerprint, size: u64, role: &Role) -> io::Result<ReadPosition> {
    let start = size.saturating_sub(LAST_LINE_BYTES).max(fingerprint.text_start);
    let end = content.bytes_at(start, size.saturating_sub(start) as usize)?;
    let length = match memchr::memrchr(b'\n', &end) {
        _ if *role != Role::Matched => end.len(),
        Some(at) => {
            let is_utf16le = at % 2 == 0 && end.get(at + 1) == Some(&0) && end.get(at.wrapping_sub(1)) == Some(&0);
            at + 1 + usize::from(is_utf16le)
        }
        None if start == fingerprint.text_start => 0,
        None => end.len(),
    };
    fingerprint.position_at(content, start + length as u64)
}
