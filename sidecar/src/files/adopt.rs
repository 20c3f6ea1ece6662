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
    copies::{self, Original},
    discovery::ReadError,
    file::TailedFile,
    index::FileIndex,
    inspection::{Inspections, OpenedFile},
    losses::LossReason,
    rotation::{
        FileStat, FoundFile, Location, ReadMode, Role, names,
        unknown::{self, Arrival, Kind, StartAt},
    },
    set::FileSet,
    table::FileTable,
};
use crate::{
    content::{self, Content},
    fingerprint::{FileId, Fingerprint},
    frame::ReadPosition,
    journal::{Change, FileCheckpoint, Journal, LastSeen},
};

/// How far back from a file's end the start of a half-written line is looked for.
const LAST_LINE_BYTES: u64 = 64 << 10;

/// What tells a file that is new from one that was there before reading began.
pub struct ScanHistory {
    /// The sets that have had their first scan, or have taken over files that another had.
    pub scanned_sets: BTreeSet<String>,
    pub configured_sets: BTreeSet<String>,
    pub was_checkpoint_lost: bool,
    /// The first scan that is being made was put off, so what has been written since the process began is new.
    pub is_first_scan_late: bool,
    /// During that scan: a sidecar of release 0.1.0 may have read the files that were made before this time.
    pub version_1_until: Option<u64>,
}

impl ScanHistory {
    pub fn note_scanned(&mut self, set: &FileSet, journal: &mut Journal) {
        if !self.scanned_sets.contains(&set.name) {
            self.scanned_sets.insert(set.name.clone());
            journal.record(Change::SetScanned(set.name.clone()));
        }
    }
}

/// Files that were listed and not adopted.
pub type SkippedFiles = HashMap<FileId, Skip>;

#[derive(Clone, Copy, PartialEq)]
pub enum Skip {
    ForThisScan,
    /// Until it, or another file, has been inspected. Where it starts was decided when it was first listed.
    UntilInspected(StartAt),
    /// Until it differs from this.
    UntilChanged(FileStat),
}

enum Adoption {
    Adopted,
    Skipped(Skip),
    /// It may be a short copy of a known file, unless another file turns out to be a whole one.
    Doubtful(Box<OpenedFile>),
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    First,
    /// All other files have had their turn.
    Last,
}

pub struct Adopter<'a> {
    pub set: &'a Arc<FileSet>,
    pub table: &'a mut FileTable,
    pub journal: &'a mut Journal,
    pub history: &'a mut ScanHistory,
    pub index: &'a mut FileIndex,
    pub inspections: &'a mut Inspections,
    pub mode: ReadMode,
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
        self.inspections.begin_scan(&unknown);
        let mut listed_paths = HashSet::new();
        if unknown.iter().any(|found| names::is_archive(&found.path)) {
            listed_paths.extend(listed.iter().map(|file| file.path.to_string_lossy()));
        }
        let skipped_before = std::mem::take(skipped);
        let mut last_error = None;
        let mut conclude = |found: &FoundFile, adoption| {
            let skip = match adoption {
                Ok(Adoption::Adopted) => return,
                Ok(Adoption::Skipped(skip)) => skip,
                Ok(Adoption::Doubtful(_)) => Skip::ForThisScan,
                Err(error) => {
                    last_error = Some(ReadError { path: found.path.clone(), error });
                    Skip::ForThisScan
                }
            };
            skipped.insert(found.id, skip);
        };
        let mut doubtful = Vec::new();
        for found in unknown {
            let adoption = match skipped_before.get(&found.id).copied() {
                Some(skip) if skip == Skip::UntilChanged(found.stat) => Ok(Adoption::Skipped(skip)),
                _ if is_beside_its_input(found, &listed_paths) && self.may_still_be_compressing(found) => {
                    Ok(Adoption::Skipped(Skip::ForThisScan))
                }
                Some(Skip::UntilInspected(start_at)) => self.open_and_adopt(found, start_at),
                _ => self.open_and_adopt(found, self.start_at(found)),
            };
            match adoption {
                Ok(Adoption::Doubtful(opened)) => doubtful.push((found, opened)),
                adoption => conclude(found, adoption),
            }
        }
        for (found, opened) in doubtful {
            conclude(found, self.try_to_adopt(found, *opened, Round::Last));
        }
        self.history.note_scanned(self.set, self.journal);
        last_error
    }

    /// For a file that has just been created. Returns `false` if that takes a scan.
    pub fn adopt_one(&mut self, found: &FoundFile) -> bool {
        matches!(self.open_and_adopt(found, StartAt::Beginning), Ok(Adoption::Adopted))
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

    fn open_and_adopt(&mut self, found: &FoundFile, start_at: StartAt) -> io::Result<Adoption> {
        let later = Ok(Adoption::Skipped(Skip::UntilInspected(start_at)));
        if let Some(opened) = self.inspections.take_finished(found) {
            return self.try_to_adopt(found, opened, Round::First);
        }
        if self.inspections.holds_up(found, start_at, self.set) {
            return later;
        }
        self.table.free_descriptor();
        match OpenedFile::open(found, start_at, self.set) {
            Ok(opened) if opened.content.is_archive() && !self.inspections.has_room_for(found) => later,
            Ok(opened) => self.try_to_adopt(found, opened, Round::First),
            // It has just been rotated or compressed, and must still be adopted before the files after it.
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.set.is_container_logs() => {
                self.inspections.note_waiting(found);
                later
            }
            Err(error) => skip_or_fail(found, error),
        }
    }

    fn try_to_adopt(&mut self, found: &FoundFile, mut opened: OpenedFile, round: Round) -> io::Result<Adoption> {
        let start_at = opened.start_at;
        let outcome = self.examine(found, &mut opened, round);
        self.inspections.note_examined(&opened);
        match outcome {
            Ok(Examined::Adopt(checkpoint, location)) => {
                opened.content.free_buffers();
                let file = TailedFile::new(self.journal.new_id(), self.set.clone(), *checkpoint);
                self.table.add(file.opened(found, location, opened.content), self.journal);
                self.index.add_new_files(self.table, self.set);
                Ok(Adoption::Adopted)
            }
            Ok(Examined::Skip(skip)) => Ok(Adoption::Skipped(skip)),
            Ok(Examined::Doubtful) => {
                opened.content.close_decoder();
                Ok(Adoption::Doubtful(opened.into()))
            }
            Err(error) if content::needs_more_steps(&error) => {
                self.inspections.begin(found, opened);
                Ok(Adoption::Skipped(Skip::UntilInspected(start_at)))
            }
            Err(error) => skip_or_fail(found, error),
        }
    }

    fn examine(&mut self, found: &FoundFile, opened: &mut OpenedFile, round: Round) -> io::Result<Examined> {
        let OpenedFile { content, fingerprint, start_at, .. } = opened;
        let start_at = *start_at;
        if fingerprint.is_empty() {
            fingerprint.update(content)?;
        }
        let is_whole_archive = content.is_archive() && !self.may_still_be_compressing(found);
        if fingerprint.is_empty() && content.damage().is_none() && !is_whole_archive && self.could_become_copy(found) {
            return Ok(Examined::Skip(Skip::ForThisScan));
        }

        let original = self.find_original(found, fingerprint, content)?;
        if original.is_some_and(|original| !original.is_whole) {
            if round == Round::First {
                return Ok(Examined::Doubtful);
            }
            if content.is_plain() && self.inspections.is_busy() {
                return Ok(Examined::Skip(Skip::UntilInspected(start_at)));
            }
        }
        let original_status = original.and_then(|original| self.table.get(original.id)).map(TailedFile::status);
        let (name, location) = match unknown::classify(found, original_status.as_ref()) {
            Kind::New(name) => (name, Location::Live),
            Kind::Rotation(name) | Kind::Copy(name) => (name, Location::Rotated),
            Kind::Unrelated => return Ok(Examined::Skip(Skip::UntilChanged(found.stat))),
        };
        let is_skipped_archive = start_at == StartAt::End && !content.is_plain();
        let size = match original {
            Some(original) => original.copied_length,
            None if is_skipped_archive => 0,
            None => content.length()?,
        };
        let position = match start_at {
            StartAt::End if content.is_plain() => end_position(content, fingerprint, size, &found.role)?,
            _ => fingerprint.first_position(),
        };
        let needs_end = content.is_length_known() && size > position.offset && !self.set.is_container_logs();
        let seen_end = if needs_end { fingerprint.seen_end(content, size)? } else { None };
        if let Some(damage) = content.damage().filter(|_| !is_skipped_archive) {
            let is_known = self.is_archive_of_known_file(found);
            if !(is_known && content.is_unsupported()) && self.may_still_be_compressing(found) {
                return Ok(Examined::Skip(Skip::ForThisScan));
            }
            if !is_known {
                let path = found.path.to_string_lossy();
                self.table.losses.add_unmeasured(self.set, &path, LossReason::Unreadable(damage), self.journal);
            }
        }
        let birth = fingerprint.file.birth.unwrap_or(0);
        let is_from_version_1 = self.history.version_1_until.is_some_and(|until| birth < until);
        let checkpoint = FileCheckpoint {
            version_1_end: is_from_version_1.then_some(if content.is_plain() { size } else { u64::MAX }),
            set: self.set.name.clone(),
            replaces: if location == Location::Live && content.is_plain() { self.predecessor(&name) } else { None },
            name,
            fingerprint: fingerprint.clone(),
            size,
            seen_end,
            positions: vec![position; self.set.stream_count()],
            is_complete: is_skipped_archive || fingerprint.is_empty() && content.is_archive(),
            is_damaged: content.damage().is_some(),
            copy_of: original.map(|original| original.id),
            last_seen: if location == Location::Live { LastSeen::Live } else { LastSeen::Rotated },
            ..FileCheckpoint::default()
        };
        Ok(Examined::Adopt(checkpoint.into(), location))
    }

    /// An empty file cannot be told from a copy that is just being made.
    fn could_become_copy(&self, found: &FoundFile) -> bool {
        found.role != Role::Matched || copies::could_be_copy(self.table, self.index, found)
    }

    /// Its lines are read, or have been, from the file that it was made from.
    fn is_archive_of_known_file(&self, found: &FoundFile) -> bool {
        let mut namesakes = self.index.named_in(found).into_iter().filter_map(|id| self.table.get(id));
        let is_read = |file: &TailedFile| file.unread_bytes() == 0 && !file.absence.may_have_grown;
        namesakes.any(|file| file.location() == Location::Deleted || file.location().is_missing() && is_read(file))
    }

    /// The latest file with text that has had this name.
    fn predecessor(&self, name: &str) -> Option<u64> {
        let mut earlier = self.index.at(name.as_ref()).rev().filter_map(|id| self.table.get(id));
        let has_text = |saved: &FileCheckpoint| saved.copy_of.is_none() && !saved.fingerprint.is_empty();
        let file = earlier.find(|file| file.checkpoint().name == name && has_text(file.checkpoint()))?;
        Some(file.id())
    }

    fn find_original(
        &mut self,
        found: &FoundFile,
        fingerprint: &Fingerprint,
        content: &mut Content,
    ) -> io::Result<Option<Original>> {
        // Among the files that are there at the first start, two that look alike are both meant.
        if self.is_first_scan() && found.role == Role::Matched && content.is_plain() {
            return Ok(None);
        }
        let mut candidates = self.index.named_in(found);
        if content.is_archive() {
            candidates.extend(self.index.beginning_like(fingerprint));
        }
        let original = copies::find_original(self.table, &candidates, found, content, self.journal);
        // Comparing may have found a file to be truncated, and begun its next life.
        self.index.add_new_files(self.table, self.set);
        original
    }

    fn start_at(&self, found: &FoundFile) -> StartAt {
        let known = self.table.in_set(self.set).map(TailedFile::status);
        let is_new = match found.role {
            Role::Matched => found.id.birth > Some(self.table.started),
            _ => found.stat.modified.0 >= (self.table.started / 1_000_000_000) as i64,
        };
        let arrival = Arrival {
            is_first_scan: self.is_first_scan() && !(self.history.is_first_scan_late && is_new),
            was_checkpoint_lost: self.history.was_checkpoint_lost,
            starts_at_end: self.set.start == Start::End,
            is_in_pods_own_folder: self.set.is_in_pods_own_folder(&found.path),
            predates_known_rotations: unknown::predates_known_rotations(found, known),
        };
        unknown::start_at(&found.role, &arrival)
    }
}

enum Examined {
    Adopt(Box<FileCheckpoint>, Location),
    Skip(Skip),
    Doubtful,
}

fn skip_or_fail(found: &FoundFile, error: io::Error) -> io::Result<Adoption> {
    match error.kind() {
        io::ErrorKind::NotFound => Ok(Adoption::Skipped(Skip::ForThisScan)),
        _ if found.role == Role::Other => Ok(Adoption::Skipped(Skip::UntilChanged(found.stat))),
        _ => Err(error),
    }
}

/// A compressor deletes its input once the archive is whole.
fn is_beside_its_input(found: &FoundFile, listed_paths: &HashSet<Cow<str>>) -> bool {
    names::without_archive_suffix(&found.path.to_string_lossy()).is_some_and(|input| listed_paths.contains(input))
}

/// The end of a file. If it is live, a line that is half written there is still to be read whole.
fn end_position(content: &mut Content, fingerprint: &Fingerprint, size: u64, role: &Role) -> io::Result<ReadPosition> {
    if *role == Role::Matched {
        if let Some(position) = fingerprint.line_start_before(content, size, LAST_LINE_BYTES)? {
            return Ok(position);
        }
        if size <= fingerprint.text_start + LAST_LINE_BYTES {
            return Ok(fingerprint.first_position());
        }
    }
    fingerprint.position_at(content, size.max(fingerprint.text_start))
}
