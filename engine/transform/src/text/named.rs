//! The values that follow a name in text that need not be valid: `"name": …`, escaped any number of times, and
//! `name=…`. A value whose end is in doubt takes the rest of the text.

use memchr::memmem::Finder;

use super::{Edits, Unescaped};

pub const REMOVED: &[u8] = b"[removed]";

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Quoted,
    Any,
}

/// Adds an edit for the value of each of `names`. `unescaped` has read `text`, with colours as blanks.
pub fn cut_values(text: &[u8], names: &[Finder], keys: Keys, unescaped: &Unescaped, edits: &mut Edits) {
    let plain = unescaped.text_of(text);
    // Values can lie inside each other, and looking for the end of each must not be quadratic.
    let mut effort = 8 * text.len();
    for name in names {
        let mut braces = Braces { text, unescaped, searched: 0, end: 0 };
        for start in name.find_iter(plain) {
            if plain[..start].last().is_some_and(is_word) {
                continue;
            }
            let after = &plain[start + name.needle().len()..];
            let is_quoted = matches!(after, [b'"' | b'\'', ..]);
            let is_blank_as_written = |rest: &[u8]| {
                let at = plain.len() - rest.len();
                text[unescaped.original(at..at + 1)] == *b" "
            };
            let (value, ends): (_, &[u8]) = match after[usize::from(is_quoted)..].trim_ascii_start() {
                _ if !is_quoted && keys == Keys::Quoted => continue,
                [b':', value @ ..] if is_quoted || braces.surround(start) => (value, b",}\n"),
                [b'=', b'>', value @ ..] if is_quoted => (value, b",}\n"),
                [b'=', b' ', next @ ..] if after[0] == b'=' && is_blank_as_written(&after[1..]) && is_pair(next) => {
                    continue;
                }
                [b'=', value @ ..] => (value, b" \t\n"),
                _ => continue,
            };
            let value = value.trim_ascii_start();
            let Some(&first) = value.first() else { continue };
            let place = plain.len() - value.len();
            let opening = unescaped.original(place..place + 1);
            let rest = &text[opening.start..];
            let is_string = matches!(first, b'"' | b'\'');
            let length = match first {
                _ if effort == 0 => None,
                _ if is_string => string(rest).map(|length| length - opening.len()),
                b'{' | b'[' if ends.contains(&b',') => brackets(rest),
                _ => rest.iter().position(|byte| ends.contains(byte)),
            };
            let end = opening.start + length.unwrap_or(rest.len());
            effort = effort.saturating_sub(end - opening.start);
            match is_string {
                true => edits.add(opening.end..end, [REMOVED]),
                // What was JSON stays JSON, for a parser that comes later.
                false => edits.add(opening.start..end, [if is_quoted { b"null" } else { REMOVED }]),
            }
            if length.is_none() {
                break;
            }
        }
    }
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// Whether `text` begins with `name=value`. Base64 has nothing after its `=` but another.
pub(super) fn is_pair(text: &[u8]) -> bool {
    let name = text.iter().take_while(|&byte| is_word(byte) || *byte == b'.').count();
    name > 0 && matches!(&text[name..], [b'=', first, ..] if is_word(first) || matches!(first, b'"' | b'/'))
}

/// Goes through a text's outermost braces once. One whose end is in doubt stays open.
struct Braces<'a> {
    text: &'a [u8],
    unescaped: &'a Unescaped,
    /// In the unescaped text.
    searched: usize,
    /// Of the last braces that were found, in the text as written.
    end: usize,
}

impl Braces<'_> {
    /// To be asked of places in the unescaped text, in order.
    fn surround(&mut self, place: usize) -> bool {
        let as_written = |at| self.unescaped.original(at..at + 1).start;
        for found in memchr::memchr_iter(b'{', &self.unescaped.text_of(self.text)[self.searched..place]) {
            let start = as_written(self.searched + found);
            if start >= self.end {
                self.end = brackets(&self.text[start..]).map_or(usize::MAX, |length| start + length);
            }
        }
        self.searched = place;
        as_written(place) < self.end
    }
}

pub(super) fn backslashes_before(text: &[u8], at: usize) -> usize {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// The length of the string that `text` begins with, whose quotes may themselves be escaped.
fn string(text: &[u8]) -> Option<usize> {
    let escapes = text.iter().take_while(|&&byte| byte == b'\\').count();
    let quote = *text.get(escapes).filter(|byte| matches!(byte, b'"' | b'\''))?;
    let closes = |&at: &usize| {
        // A quote that the application failed to escape is followed by more of the value.
        let is_last = match &text[at + 1..] {
            [] | [b'/' | b'?', b'>', ..] => true,
            [b'.' | b'!' | b'?', rest @ ..] => rest.first().is_none_or(u8::is_ascii_whitespace),
            [next, ..] => b",:;)]}> \t\r\n".contains(next),
        };
        at > escapes && is_last && backslashes_before(text, at) % (2 * escapes + 2) == escapes
    };
    memchr::memchr_iter(quote, text).find(closes).map(|at| at + 1)
}

/// The length of the object or array that `text` begins with.
pub(super) fn brackets(text: &[u8]) -> Option<usize> {
    text.first().filter(|byte| matches!(byte, b'{' | b'['))?;
    let mut depth = 0;
    let mut at = 0;
    loop {
        match *text.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' | b'\'' => {
                at -= backslashes_before(text, at);
                at += string(&text[at..])? - 1;
            }
            _ => {}
        }
        at += 1;
    }
}
