//! Copies and archives of known files: recognising them by their bytes, and going on in them.

use std::{cmp::Reverse, io, path::Path};

use super::{
    file::TailedFile,
    losses::LossReason,
    rotation::{
        FoundFile, Location,
        known::Integrity,
        names, retention,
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

/// How much of a file's start is searched for a time of day.
const TIMESTAMP_SEARCH_BYTES: usize = 200;

/// The files that `found` could be a copy of, going by names, newest first.
pub fn possible_originals<'a>(
    table: &'a FileTable,
    set: &FileSet,
    found: &'a FoundFile,
) -> impl Iterator<Item = &'a TailedFile> {
    let is_provided_for = |file: &TailedFile| {
        let is_whole = |copy: &TailedFile| copy.checkpoint().size >= file.checkpoint().size;
        file.location().is_missing() && table.copies_of(file).any(is_whole)
    };
    table
        .in_set(set)
        .rev()
        .filter(move |file| unknown::could_be_copy_of(found, &file.status()) && !is_provided_for(file))
}

/// Whether `found` could be a copy under another name than its original's.
pub fn could_be_copy(table: &FileTable, set: &FileSet, found: &FoundFile) -> bool {
    names::is_archive(&found.path)
        || possible_originals(table, set, found).any(|file| Path::new(&file.checkpoint().name) != found.path)
}

/// The length of `content`, which is at `path`, if it holds the start of the file `original` and nothing else.
pub fn copied_length(
    table: &mut FileTable,
    original: u64,
    path: &Path,
    content: &mut Content,
    journal: &mut Journal,
) -> io::Result<Option<u64>> {
    let is_live = table.get(original).is_some_and(|file| file.location() == Location::Live);
    if is_live && detect_truncation(table, original, journal).is_err() {
        return Ok(None);
    }
    let Some(file) = table.get(original) else { return Ok(None) };
    let saved = file.checkpoint();
    let head_match = unknown::head_match(&file.status());
    if !saved.fingerprint.matches(content, head_match)? {
        return Ok(None);
    }
    let head = content.bytes_at(saved.fingerprint.text_start, TIMESTAMP_SEARCH_BYTES)?;
    let comparison = unknown::comparison(path, &head, &file.status());
    if comparison == Comparison::NotACopy {
        return Ok(None);
    }
    if unknown::is_head_distinctive(&head) && content.has_gzip_trailer_for(saved.size) {
        return Ok(Some(saved.size));
    }
    let length = content.length()?;
    if comparison == Comparison::LastBytes
        && let Some(is_same) = has_same_last_bytes(table, original, content, length, journal)?
    {
        return Ok(is_same.then_some(length));
    }
    let is_same = has_same_checksums(table.require(original)?.checkpoint(), content, length, head_match)?;
    Ok(is_same.then_some(length))
}

/// A file that was truncated can have grown again behind the same head. Its next read would notice, but a copy must
/// not be compared with it before that.
fn detect_truncation(table: &mut FileTable, id: u64, journal: &mut Journal) -> io::Result<()> {
    if table.verify(id, journal)? == Integrity::Truncated {
        return Ok(());
    }
    let file = table.require(id)?;
    let saved = file.checkpoint().clone();
    let content = file.content_mut()?;
    if content.is_plain() && !has_same_checksums(&saved, content, saved.size, HeadMatch::Whole)? {
        table.handle_truncation(id, journal);
    }
    Ok(())
}

/// `None` if the original has gone or been truncated just now.
fn has_same_last_bytes(
    table: &mut FileTable,
    original: u64,
    content: &mut Content,
    length: u64,
    journal: &mut Journal,
) -> io::Result<Option<bool>> {
    let start = length.saturating_sub(CHECKSUM_BYTES as u64);
    let copied = content.bytes_at(start, (length - start) as usize)?;
    let expected = table.open(original).and_then(|file| file.content_mut()?.bytes_at(start, copied.len()));
    Ok(match expected {
        Ok(expected) if expected == copied => Some(true),
        Ok(_) if matches!(table.verify(original, journal), Ok(Integrity::Intact)) => Some(false),
        _ => None,
    })
}

fn has_same_checksums(
    original: &FileCheckpoint,
    content: &mut Content,
    length: u64,
    head_match: HeadMatch,
) -> io::Result<bool> {
    for position in &original.positions {
        let is_same = if position.offset > length {
            head_match == HeadMatch::AllowShorter
        } else {
            original.fingerprint.position_at(content, position.offset)?.checksum == position.checksum
        };
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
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
    let mut content = Content::Plain(file.plain_file().ok_or(io::ErrorKind::NotFound)?.try_clone()?);
    Ok(copied_length(table, original, &path, &mut content, journal)?.is_none())
}

/// Moves each file that is gone into its longest copy, if it has one. Returns how many have moved.
pub fn take_over(table: &mut FileTable, set: &FileSet, journal: &mut Journal) -> usize {
    let rotated = table.in_set(set).filter(|file| file.location() == Location::Rotated);
    let mut copies: Vec<_> =
        rotated.filter_map(|file| Some((file.id(), file.checkpoint().copy_of?, file.checkpoint().size))).collect();
    copies.sort_by_key(|&(_, _, size)| Reverse(size));
    let mut moved = 0;
    for (copy, original, _) in copies {
        let both = table.get(original).zip(table.get(copy));
        if !both.is_some_and(|(original, copy)| retention::copy_takes_over(&original.status(), copy.path())) {
            continue;
        }
        let Some(copy) = table.remove(copy, KeyReuse::Allowed, journal) else { continue };
        let lacking = table.get_mut(original).map_or(0, |file| file.continue_in(copy, journal));
        table.count_lost(original, lacking, LossReason::Truncated);
        table.update_watch(original);
        table.wake(original);
        moved += 1;
    }
    moved
}
