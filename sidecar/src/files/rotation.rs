//! The names that rotation gives a file.

use std::path::Path;

const ARCHIVES: [&str; 3] = [".gz", ".zst", ".zstd"];

pub fn without_archive_suffix(name: &str) -> Option<&str> {
    ARCHIVES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

fn is_stamp(text: &str) -> bool {
    let is_stamp_character = |byte: u8| byte.is_ascii_digit() || b"._-:TZ".contains(&byte);
    matches!(text.as_bytes(), [b'.' | b'-' | b'_', b'0'..=b'9', rest @ ..] if rest.iter().copied().all(is_stamp_character))
}

/// The names that `name` could have had before it was rotated, longest first: `a.log` for `a.log.1`,
/// `a.log-20270101.gz` or `a.log.gz`.
pub fn earlier_names(name: &str) -> impl Iterator<Item = &str> {
    let unpacked = without_archive_suffix(name);
    let plain = unpacked.unwrap_or(name);
    let stamped = plain.rmatch_indices(['.', '-', '_']).filter(move |&(at, _)| at > 0 && is_stamp(&plain[at..]));
    unpacked.into_iter().chain(stamped.map(move |(at, _)| &plain[..at]))
}

/// Whether `name` is `live` with a stamp before its extension, as Logback and Log4j 2 rotate. `app-2.log` may
/// just as well be another program's log, so this alone is no proof.
pub fn is_stamped_inside(name: &str, live: &str) -> bool {
    let (stem, extension) = live.rfind('.').map_or((live, ""), |dot| live.split_at(dot));
    let plain = without_archive_suffix(name).unwrap_or(name);
    plain.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).is_some_and(is_stamp)
}

/// Whether `name` could be a rotation or a backup of `live` in any style.
pub fn is_related(name: &str, live: &str) -> bool {
    let is_backup =
        name.strip_prefix(live).is_some_and(|suffix| [".old", ".bak", ".prev", ".orig", "~"].contains(&suffix));
    is_backup || earlier_names(name).any(|earlier| earlier == live) || is_stamped_inside(name, live)
}

pub fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_known_by_name() {
        for name in
            ["a.log.1", "a.log.12.gz", "a.log-20270101.zst", "a.log.gz", "a.log.2027-01-01_10", "a.log.20270101-000000"]
        {
            assert!(earlier_names(name).any(|earlier| earlier == "a.log"), "{name}");
        }
        for name in ["a.log", "a.log.1.tmp", "a.logger", "a-1.log", "b.log.1"] {
            assert!(earlier_names(name).all(|earlier| earlier != "a.log"), "{name}");
        }
        assert!(is_stamped_inside("app.2027-01-01.0.log.gz", "app.log") && is_stamped_inside("app-1.log", "app.log"));
        assert!(!is_stamped_inside("app-error.log", "app.log"));
    }
}
