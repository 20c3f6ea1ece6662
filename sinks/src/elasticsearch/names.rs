//! Index names that are made from events' fields.

use crate::naming::shorten;

const LONGEST_INDEX: usize = 255;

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

/// Whether a pattern, in which `*` is any text, covers `name`.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_names_become_legal() {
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
}
