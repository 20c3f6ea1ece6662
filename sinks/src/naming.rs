//! Rules for the names that are made from events' fields, and for the folders that pipelines name.

use millrace_transform::template::{Piece, Template};

const LONGEST_INDEX: usize = 255;
const LONGEST_PATH_PART: usize = 100;

/// Cuts `name` to `limit` bytes, ending it with a hash of the whole so that long names stay apart.
pub fn shorten(name: &mut String, limit: usize) {
    if name.len() > limit {
        let hash = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(limit - hash.len()));
        *name += &hash;
    }
}

/// Makes `name` one that Elasticsearch accepts: lower case, with `_` for each forbidden character, and with
/// `x` before a forbidden first one. Date math, hidden indices and other clusters are all out of its reach.
pub fn sanitize_index(name: &mut Vec<u8>) {
    let is_forbidden = |character: char| character.is_control() || "\\/*?\"<>|,#: ".contains(character);
    let mut legal = String::from_utf8_lossy(name).to_lowercase().replace(is_forbidden, "_");
    if legal.is_empty() || legal.starts_with(['_', '-', '+', '.']) {
        legal.insert(0, 'x');
    }
    shorten(&mut legal, LONGEST_INDEX);
    *name = legal.into_bytes();
}

/// `%Y.%m.%d` gives `2*.*.*` with [`STAR`] for `*`, which few indices but ours will match.
pub fn with_open_times(format: &str) -> String {
    let mut pattern = String::new();
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.find(|it| it.is_ascii_alphabetic() || *it == '%')).flatten() {
            Some('Y' | 'G' | 'F') => pattern.extend(['2', STAR]),
            Some('%') => pattern.push('%'),
            Some(_) => pattern.push(STAR),
            None => pattern.push(character),
        }
    }
    pattern
}

/// Stands for `*` while a pattern is made legal, which would replace a real one.
pub const STAR: char = '\u{e000}';

/// Appends a field's value as part of a file's or folder's name: never a separator, a parent, or hidden.
pub fn write_path_part(out: &mut Vec<u8>, value: &[u8]) {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    if value.first().is_some_and(u8::is_ascii_alphanumeric)
        && value.len() <= LONGEST_PATH_PART
        && value.iter().all(is_plain)
    {
        return out.extend_from_slice(value);
    }
    let is_forbidden = |character: char| character.is_control() || "/\\:*?[]{}".contains(character);
    let mut part = String::from_utf8_lossy(value).replace(is_forbidden, "_");
    if part.is_empty() {
        part = "unknown".into();
    } else if part.starts_with(['.', '_']) {
        part.insert(0, 'x');
    }
    shorten(&mut part, LONGEST_PATH_PART);
    out.extend_from_slice(part.as_bytes());
}

/// The folder that every result of a path's template is in.
pub fn fixed_folder(path: &Template) -> String {
    let mut pieces = path.pieces();
    let fixed = match (pieces.next(), pieces.next()) {
        (Some(Piece::Literal(whole)), None) => return whole.trim_end_matches('/').into(),
        (Some(Piece::Literal(text) | Piece::Time(text)), _) => text.split('%').next().unwrap_or_default(),
        _ => "",
    };
    fixed[..fixed.rfind('/').unwrap_or(0)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f55_index_names_become_legal() {
        let legal = |name: &str| {
            let mut name = name.as_bytes().to_vec();
            sanitize_index(&mut name);
            String::from_utf8(name).unwrap()
        };
        for (name, expected) in [
            ("Shop", "shop"),
            ("a b", "a_b"),
            ("a/b", "a_b"),
            ("_x", "x_x"),
            ("", "x"),
            ("..", "x.."),
            ("<{now}>", "x_{now}_"),
        ] {
            assert_eq!(legal(name), expected);
        }
        let long = legal(&"é".repeat(150));
        let other = legal(&"é".repeat(151));
        assert!(long.len() <= 255 && long != other);
    }

    #[test]
    fn values_cannot_leave_their_folder() {
        for (value, expected) in [
            ("..", "x.."),
            ("../../etc", "x.._.._etc"),
            ("/", "x_"),
            ("", "unknown"),
            ("浙江", "浙江"),
            ("a\0b", "a_b"),
        ] {
            let mut out = Vec::new();
            write_path_part(&mut out, value.as_bytes());
            assert_eq!(out, expected.as_bytes());
        }
    }
}
