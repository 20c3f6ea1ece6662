//! The names that rotation gives a file.

use std::{borrow::Cow, path::Path};

const ARCHIVE_SUFFIXES: [&str; 13] =
    [".gz", ".zst", ".zstd", ".xz", ".bz2", ".zip", ".lz4", ".Z", ".7z", ".lzo", ".lz", ".lzma", ".br"];
const BACKUP_SUFFIXES: [&str; 5] = [".old", ".bak", ".prev", ".orig", "~"];

pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub fn without_archive_suffix(name: &str) -> Option<&str> {
    ARCHIVE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

pub fn is_archive(path: &Path) -> bool {
    without_archive_suffix(&file_name(path)).is_some()
}

/// A separator and then a number or a date, such as `.1` or `-20270101`.
fn is_rotation_tag(text: &str) -> bool {
    let [b'.' | b'-' | b'_', b'0'..=b'9', rest @ ..] = text.as_bytes() else { return false };
    rest.iter().all(|byte| byte.is_ascii_digit() || b"._-:TZ".contains(byte))
}

/// The names that `name` could have had before it was rotated, longest first: `a.log` for `a.log.1`,
/// `a.log-20270101.gz` or `a.log.gz`.
pub fn earlier_names(name: &str) -> impl Iterator<Item = &str> {
    let uncompressed = without_archive_suffix(name);
    uncompressed.into_iter().chain(without_tags(uncompressed.unwrap_or(name)))
}

fn without_tags(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.rmatch_indices(['.', '-', '_']).map(|(at, _)| at);
    starts.filter(move |&at| at > 0 && is_rotation_tag(&text[at..])).map(move |at| &text[..at])
}

/// The names of which `name` could be a rotation, under any naming scheme.
pub fn rotated_from(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let plain = without_archive_suffix(name).unwrap_or(name);
    let (stem, extension) = plain.split_at(plain.rfind('.').unwrap_or(plain.len()));
    let without_infix = without_tags(stem).map(move |stem| Cow::Owned(format!("{stem}{extension}")));
    earlier_names(name).map(Cow::Borrowed).chain(without_infix)
}

/// The names of which `name` could be a rotation or a backup.
pub fn derived_from(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let without_backup_suffix = BACKUP_SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix));
    without_backup_suffix.map(Cow::Borrowed).chain(rotated_from(name))
}

/// Whether two paths could be files of one log, which are best read in order.
pub fn are_of_one_log(one: &Path, other: &Path) -> bool {
    one.parent() == other.parent() && one.file_prefix() == other.file_prefix()
}

/// Whether `path` is named as `live` with a number or date before its extension, as Logback and Log4j 2 rotate.
/// `app-2.log` may just as well be another program's log, so this alone is no proof.
pub fn is_infix_rotation(path: &Path, live: &Path) -> bool {
    has_infix(&file_name(path), &file_name(live))
}

fn has_infix(name: &str, live: &str) -> bool {
    let (stem, extension) = live.split_at(live.rfind('.').unwrap_or(live.len()));
    let plain = without_archive_suffix(name).unwrap_or(name);
    plain.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).is_some_and(is_rotation_tag)
}

/// Whether `name` could be a rotation or a backup of `live`, under any naming scheme.
pub fn is_derived_from(name: &str, live: &str) -> bool {
    derived_from(name).any(|original| original == live)
}
