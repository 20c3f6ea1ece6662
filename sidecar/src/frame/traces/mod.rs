//! `multiline: {mode: auto}`: joins a stack trace, and what is indented below a logger's line, to the line that opened it.
//!
//! A line is joined only for what it is, or for what a line after it is that is then joined too. So a range that ends
//! with an event gives that event again.

mod frames;
mod go;
mod kinds;
mod python;
mod rails;
pub mod version_1;

use super::lines::{self, Group, LINE_TIMEOUT, TRACE_TIMEOUT};
use kinds::{is_exception, is_json};

/// The lines that a message may have before its first frame, or after a Python exception.
const MESSAGE_LINES: usize = 50;

/// The event's number of lines: `Ok` if that is certain, and `Err` if later lines could change it.
type Length = Result<usize, usize>;

/// Lines without the first one's request tag, and without blanks at their ends.
#[derive(Clone, Copy)]
struct Texts<'a> {
    whole: lines::Texts<'a>,
    tag: Option<&'a [u8]>,
}

impl<'a> Texts<'a> {
    #[inline]
    fn new(whole: lines::Texts<'a>) -> Self {
        Self { whole, tag: whole.get(0).and_then(rails::request_tag) }
    }

    #[inline]
    fn untrimmed(&self, at: usize) -> Option<&'a [u8]> {
        let line = self.whole.get(at)?;
        Some(self.tag.and_then(|tag| line.strip_prefix(tag)).unwrap_or(line))
    }

    #[inline]
    fn get(&self, at: usize) -> Option<&'a [u8]> {
        self.untrimmed(at).map(<[u8]>::trim_ascii_end)
    }

    /// Whether it is blank, and not empty.
    #[inline]
    fn is_spaces(&self, at: usize) -> bool {
        self.untrimmed(at).is_some_and(|line| matches!(line, [b' ', b' ', rest @ ..] if kinds::is_blank(rest)))
    }
}

/// The event that begins with the first of `texts`.
#[inline]
pub fn group(texts: lines::Texts) -> Group {
    let texts = Texts::new(texts);
    let first = texts.get(0).unwrap_or_default();
    let next = texts.get(1);
    let cannot_continue = |line: &[u8]| matches!(line, [b'0'..=b'9' | b'{' | b'<', ..] | [b'[', ..=b'Z', ..]);
    if is_json(first) || cannot_continue(first) && next.is_some_and(cannot_continue) {
        return Group::ONE_LINE;
    }
    let after_blank = if next.is_some_and(<[u8]>::is_empty) { 2 } else { 1 };
    let following = texts.get(after_blank).unwrap_or_default();
    let length = if let Some(length) = rails::end(texts) {
        length
    } else if first.is_empty() {
        Ok(1)
    } else if python::opens(first) {
        python::end(texts, 0)
    } else if go::is_panic(first) || go::is_goroutine(first) || go::is_goroutine(following) {
        go::end(texts)
    } else {
        frames::end(texts)
    };
    match length {
        Ok(lines) => Group { lines, timeout: None },
        Err(lines) if texts.whole.lines.len() <= after_blank && !could_open_trace(first) => {
            Group { lines, timeout: Some(LINE_TIMEOUT) }
        }
        Err(lines) => Group { lines, timeout: Some(TRACE_TIMEOUT) },
    }
}

fn could_open_trace(line: &[u8]) -> bool {
    is_exception(line) || python::opens(line) || frames::is_frame(line) || go::is_panic(line) || go::is_goroutine(line)
}
