//! The lines of a plain file.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use millrace_event::limits::EVENT_BYTES;
use std::ops::Range;

use super::{
    lines::{Line, LineEnd, Lines, MAX_LINES, unfinished_character},
    window::{Flush, Window},
};

struct Splitter<'a> {
    window: &'a Window<'a>,
    encoding: &'static Encoding,
    is_utf16: bool,
    lines: &'a mut Lines,
}

pub fn split(window: &Window, encoding: &'static Encoding, lines: &mut Lines) {
    let bytes = window.bytes;
    let newline: &[u8] = match encoding {
        _ if encoding == UTF_16LE => b"\n\0",
        _ if encoding == UTF_16BE => b"\0\n",
        _ => b"\n",
    };
    let is_utf16 = newline.len() == 2;
    let mut splitter = Splitter { window, encoding, is_utf16, lines };
    let mut start = 0;
    for found in memchr::memchr_iter(b'\n', bytes) {
        let end = if encoding == UTF_16BE { found.wrapping_sub(1) } else { found };
        if is_utf16 && (!end.is_multiple_of(2) || bytes.get(end..end + 2) != Some(newline)) {
            continue;
        }
        let next = end + newline.len();
        splitter.add(start..end, next);
        start = next;
        if splitter.lines.list.len() >= MAX_LINES && window.flush < Flush::Everything {
            lines.scanned = start;
            lines.has_more = true;
            return;
        }
    }
    // Zeros at the end are room that a writer has preallocated and not yet filled.
    let zeros = if is_utf16 { 0 } else { bytes[start..].iter().rev().take_while(|&&byte| byte == 0).count() };
    let end = bytes.len() - zeros;
    splitter.add(start..end, end);
    lines.scanned = end;
}

impl Splitter<'_> {
    /// `next` is where the next line starts, which is the end of `text` if there is no line end.
    #[inline]
    fn add(&mut self, text: Range<usize>, next: usize) {
        let Range { mut start, end } = text;
        let bytes = self.window.bytes;
        // Zeros are a hole where the file was truncated under its writer, or blocks lost in a crash.
        if !self.is_utf16 && bytes.get(start) == Some(&0) {
            start += bytes[start..end].iter().take_while(|&&byte| byte == 0).count();
        }
        while end - start > EVENT_BYTES {
            let piece_end = start + whole_characters(&bytes[start..start + EVENT_BYTES], self.encoding);
            self.push(start..piece_end, piece_end, LineEnd::Split);
            start = piece_end;
        }
        if next > end {
            self.push(start..end, next, LineEnd::Whole);
        } else if start < end {
            match self.window.flush {
                Flush::Nothing | Flush::Event => self.lines.partial = Some(start..end),
                Flush::Everything => self.push(start..end, next, LineEnd::Whole),
                Flush::Split => self.push(start..end, next, LineEnd::Split),
            }
        }
    }

    #[inline]
    fn push(&mut self, mut text: Range<usize>, next: usize, end: LineEnd) {
        let source = text.start..next;
        let is_assembled = self.encoding != UTF_8;
        if is_assembled {
            let (decoded, _) = self.encoding.decode_without_bom_handling(&self.window.bytes[text]);
            let start = self.lines.assembled.len();
            self.lines.assembled.extend_from_slice(decoded.as_bytes());
            text = start..self.lines.assembled.len();
        }
        let buffer = if is_assembled { &self.lines.assembled } else { self.window.bytes };
        if end == LineEnd::Whole && buffer[text.clone()].ends_with(b"\r") {
            text.end -= 1;
        }
        self.lines.list.push(Line { text, is_assembled, source, time: self.window.time, end, carry_length: 0 });
    }
}

/// The length of the longest start of `bytes` that ends between two characters.
fn whole_characters(bytes: &[u8], encoding: &'static Encoding) -> usize {
    if encoding == UTF_8 {
        return bytes.len() - unfinished_character(bytes);
    }
    let decodes =
        |&length: &usize| encoding.decode_without_bom_handling_and_without_replacement(&bytes[..length]).is_some();
    (bytes.len() - 3..=bytes.len()).rev().find(decodes).unwrap_or(bytes.len())
}
