//! The pieces of a line that was over the size limit. They travel apart, and none says which it is, so a secret that
//! was cut in two must be taken out of each by itself.

use std::ops::Range;

use super::named::{backslashes_before, brackets, is_pair};

/// Longer than any token that fits an HTTP header.
const LONGEST_WORD: usize = 16 << 10;
/// How far a value that only its name gives away is taken to reach, before the rest of its word.
const NAMED_REACH: usize = 1024;

/// What a field's value can be in a line, by the parsers that could make the field. Each can be as any before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// There is no parser.
    #[default]
    None,
    /// No parser makes the field, so it is at most a `name=value` in free text.
    Named,
    /// A word, or a quoted string.
    Logfmt,
    Any,
}

/// An object that does not end in the piece is the line's own.
fn is_first(piece: &[u8]) -> bool {
    piece.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"")) && brackets(piece).is_none()
}

/// The start and the end of a piece, as far as a secret that reaches `reach` bytes and then to its word's end may go.
pub fn edges(piece: &[u8], reach: usize) -> [Range<usize>; 2] {
    let is_in_word = |byte: &&u8| !byte.is_ascii_whitespace() && **byte != b'"';
    let is_inside_character = |at: &usize| piece.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let reach = reach.min(piece.len());
    let head = reach + piece[reach..].iter().take(LONGEST_WORD).take_while(is_in_word).count();
    let head = head + (head..).take_while(is_inside_character).count();
    let tail = piece.len() - reach;
    let tail = tail - piece[..tail].iter().rev().take(LONGEST_WORD).take_while(is_in_word).count();
    let tail = tail - (1..=tail).rev().take_while(is_inside_character).count();
    [0..if is_first(piece) { 0 } else { head }, tail..piece.len()]
}

/// Several lines are split between two of them.
pub fn has_whole_lines(piece: &[u8]) -> bool {
    piece.contains(&b'\n')
}

/// How much of a piece may be the rest of a value whose name was in an earlier one.
pub fn unnamed_start(piece: &[u8], extent: Extent) -> usize {
    match extent {
        Extent::None => 0,
        _ if is_first(piece) || has_whole_lines(piece) => 0,
        Extent::Named => edges(piece, NAMED_REACH)[0].end,
        Extent::Logfmt => first_whole_pair(piece).or_else(|| first_whole_member(piece)).unwrap_or(piece.len()),
        Extent::Any => first_whole_member(piece).unwrap_or(piece.len()),
    }
}

/// The blank after a quoted value. The first quote does not count: it may be escaped in the piece before, or open a
/// value whose name was cut.
fn first_whole_pair(piece: &[u8]) -> Option<usize> {
    let quotes = memchr::memchr_iter(b'"', piece).filter(|&at| backslashes_before(piece, at).is_multiple_of(2));
    quotes.skip(1).map(|at| at + 1).find(|&end| piece[end..].strip_prefix(b" ").is_some_and(is_pair))
}

/// In the last piece of a JSON object, the first comma of the object itself. Only the end says what is in a string.
fn first_whole_member(piece: &[u8]) -> Option<usize> {
    let inside = piece.trim_ascii_end().strip_suffix(b"}")?;
    let mut is_in_string = false;
    let mut depth = 0usize;
    let mut comma = None;
    for (at, &byte) in inside.iter().enumerate().rev() {
        match byte {
            b'"' if backslashes_before(inside, at).is_multiple_of(2) => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'}' | b']' => depth += 1,
            b'{' | b'[' => depth = depth.checked_sub(1)?,
            b',' if depth == 0 && inside[at + 1..].trim_ascii_start().starts_with(b"\"") => comma = Some(at),
            _ => {}
        }
    }
    comma
}
