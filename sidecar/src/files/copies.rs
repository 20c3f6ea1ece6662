//! Copies and archives of known files: recognising them by their bytes, and going on in them.

use std::{cmp::Reverse, collections::BTreeSet, io, path::Path};

use super::{
    file::TailedFile,
    index::FileIndex,
    losses::LossReason,
    rotation::{
        FoundFile, Location,
        known::Integrity,
        names, retention, times,
        unknown::{self, Comparison},
    },
    set::FileSet,
    table::FileTable,
};
use crate::{
    content::Content,
    fingerprint::{CHECKSUM_BYTES, HeadMatch},
    journal::{FileCheckpoint, Journal, KeyReuse},
};

/// How much of a file's start is searched for a time.
const TIMESTAMP_SEARCH_BYTES: usize = 200;

/// The known file that an unknown one repeats.
#[derive(Clone, Copy)]
pub struct Original {
    pub id: u64,
    pub copied_length: u64,
    /// Nothing that is known of the original lies beyond the copy's end.
    pub is_whole: bool,
    /// The furthest place at which the two were seen to be the same.
    verified_offset: u64,
}

impl Original {
    fn verified_to_end(id: u64, length: u64) -> Self {
        Self { id, copied_length: length, is_whole: true, verified_offset: length }
    }

    fn evidence(&self) -> (bool, u64) {
        (self.is_whole, self.verified_offset)
    }
}

/// Whether `found` could be a copy of the file `id`, going by names.
fn is_possible_original(table: &FileTable, id: u64, found: &FoundFile) -> bool {
    let is_provided_for = |file: &TailedFile| {
        let is_whole = |copy: &TailedFile| copy.checkpoint().size >= file.checkpoint().size;
        file.location().is_missing() && table.copies_of(file).any(is_whole)
    };
    table.get(id).is_some_and(|file| unknown::could_be_copy_of(found, &file.status()) && !is_provided_for(file))
}

pub fn could_be_copy(table: &FileTable, index: &FileIndex, found: &FoundFile) -> bool {
    names::is_archive(&found.path) || index.named_in(found).into_iter().any(|id| is_possible_original(table, id, found))
}

/// Of several files with the same banner, the one that is most like `content`; and among equals, the newest.
pub fn find_original(
    table: &mut FileTable,
    candidates: &BTreeSet<u64>,
    found: &FoundFile,
    content: &mut Content,
    journal: &mut Journal,
) -> io::Result<Option<Original>> {
    let mut best: Option<Original> = None;
    for &id in candidates.iter().rev() {
        if !is_possible_original(table, id, found) {
            continue;
        }
        let Some(original) = compare(table, id, &found.path, content, journal)? else { continue };
        if original.is_whole && original.verified_offset == original.copied_length {
            return Ok(Some(original));
        }
        if best.is_none_or(|best| original.evidence() > best.evidence()) {
            best = Some(original);
        }
    }
    Ok(best)
}

/// Whether `content`, which is at `path`, holds the start of the file `id` and nothing else.
fn compare(
    table: &mut FileTable,
    id: u64,
    path: &Path,
    content: &mut Content,
    journal: &mut Journal,
) -> io::Result<Option<Original>> {
    let Some(file) = table.get(id) else { return Ok(None) };
    if !file.checkpoint().fingerprint.matches(content, unknown::head_match(&file.status()))? {
        return Ok(None);
    }
    // It may have been truncated, and have grown again behind the same head.
    if file.location() == Location::Live && table.observe(id, journal).is_err() {
        return Ok(None);
    }
    let Some(file) = table.get(id) else { return Ok(None) };
    let saved = file.checkpoint();
    let head = content.bytes_at(saved.fingerprint.text_start, TIMESTAMP_SEARCH_BYTES)?;
    let comparison = unknown::comparison(path, &head, &file.status());
    if comparison == Comparison::NotACopy {
        return Ok(None);
    }
    if times::has_time(&head) && content.has_gzip_trailer_for(saved.size) {
        return Ok(Some(Original::verified_to_end(id, saved.size)));
    }
    if comparison == Comparison::LastBytes {
        let length = content.length()?;
        if let Some(is_same) = has_same_last_bytes(table, id, content, length, journal)? {
            return Ok(is_same.then_some(Original::verified_to_end(id, length)));
        }
    }
    let file = table.require(id)?;
    let length = content.length()?;
    let is_whole = file.checkpoint().furthest_known_offset() <= length;
    if !is_whole && unknown::head_match(&file.status()) == HeadMatch::Whole {
        return Ok(None);
    }
    let verified = verified_offset(file.checkpoint(), content, length)?;
    Ok(verified.map(|verified_offset| Original { id, copied_length: length, is_whole, verified_offset }))
}

/// `None` if the original is compressed, or has gone or been truncated just now.
fn has_same_last_bytes(
    table: &mut FileTable,
    original: u64,
    content: &mut Content,
    length: u64,
    journal: &mut Journal,
) -> io::Result<Option<bool>> {
    let start = length.saturating_sub(CHECKSUM_BYTES as u64);
    let copied = content.bytes_at(start, (length - start) as usize)?;
    let Ok(original_content) = table.open(original).and_then(TailedFile::content_mut) else { return Ok(None) };
    if original_content.is_archive() {
        return Ok(None);
    }
    Ok(match original_content.bytes_at(start, copied.len()) {
        Ok(expected) if expected == copied => Some(true),
        Ok(_) if matches!(table.observe(original, journal), Ok(Integrity::Intact)) => Some(false),
        _ => None,
    })
}

/// The furthest of the original's known positions within `length`, if `content` has all of those.
pub fn verified_offset(original: &FileCheckpoint, content: &mut Content, length: u64) -> io::Result<Option<u64>> {
    let mut furthest = 0;
    for position in original.known_positions().filter(|position| position.offset <= length) {
        if !original.fingerprint.has_position(content, position)? {
            return Ok(None);
        }
        furthest = furthest.max(position.offset);
    }
    Ok(Some(furthest))
}

/// Whether a file that was taken for a copy of `original` has turned out only to begin like it.
pub fn has_diverged(table: &mut FileTable, copy: u64, original: u64, journal: &mut Journal) -> io::Result<bool> {
    if table.get(original).is_none() || table.open(copy)?.plain_file().is_none() {
        return Ok(false);
    }
    if table.verify(copy, journal)? == Integrity::Truncated {
        return Ok(false);
    }
    // The comparison may close and open files in the table, so it gets a descriptor of its own.
    let file = table.require(copy)?;
    let path = file.path().to_owned();
    let Some(mut content) = file.content_mut()?.duplicate()? else { return Ok(false) };
    Ok(compare(table, original, &path, &mut content, journal)?.is_none())
}

/// Moves each file that is gone into its longest copy, if it has one. Returns how many have moved.
pub fn take_over(table: &mut FileTable, set: &FileSet, journal: &mut Journal) -> usize {
    let rotated = table.in_set(set).filter(|file| file.location() == Location::Rotated);
    let mut copies: Vec<_> =
        rotated.filter_map(|file| Some((file.id(), file.checkpoint().copy_of?, file.checkpoint().size))).collect();
    copies.sort_by_key(|&(_, _, size)| Reverse(size));
    let mut moved = 0;
    for (copy, original, _) in copies {
        if table.get(original).is_some_and(|original| retention::copy_takes_over(&original.status())) {
            continue_in(table, original, copy, journal);
            moved += 1;
        }
    }
    moved
}

/// The file `original` goes on in the file `copy`, which ends.
pub fn continue_in(table: &mut FileTable, original: u64, copy: u64, journal: &mut Journal) {
    let Some(copy) = table.remove(copy, KeyReuse::Allowed, journal) else { return };
    let lacking = table.get_mut(original).map_or(0, |file| file.continue_in(copy, journal));
    table.count_lost(original, lacking, LossReason::Truncated, journal);
    table.update_watch(original);
    table.wake(original);
}
