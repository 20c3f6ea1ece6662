//! The lines of a plain file.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use millrace_event::limits::{self, EVENT_BYTES};
use std::ops::Range;

use super::{Flush, Line, Lines, Window, unfinished_character};

/// A window of very short lines holds more than a batch takes.
pub(super) const MAX_LINES: usize = 2 * (limits::BATCH_EVENTS + limits::EVENT_LINES);

pub(super) fn split(window: &Window, encoding: &'static Encoding, lines: &mut Lines) {
    let bytes = window.bytes;
    let newline: &[u8] = match encoding {
        _ if encoding == UTF_16LE => b"\n\0",
        _ if encoding == UTF_16BE => b"\0\n",
        _ => b"\n",
    };
    let mut start = 0;
    let mut add = |start: usize, end: usize, next: usize| {
        let mut start = start;
        // Zeros are a hole where the file was truncated under its writer, or blocks lost in a crash.
        if newline.len() == 1 && bytes.get(start) == Some(&0) {
            start += bytes[start..end].iter().take_while(|&&byte| byte == 0).count();
        }
        while end - start > EVENT_BYTES {
            let cut = start + whole_characters(&bytes[start..start + EVENT_BYTES], encoding);
            push(window, encoding, lines, start..cut, cut, true);
            start = cut;
        }
        if next > end || window.flush >= Flush::Everything && start < end {
            push(window, encoding, lines, start..end, next, window.flush == Flush::Split && next == end);
        } else if start < end {
            lines.partial = Some(start..end);
        }
        lines.list.len() < MAX_LINES || window.flush >= Flush::Everything
    };
    for found in memchr::memchr_iter(b'\n', bytes) {
        let end = if encoding == UTF_16BE { found.wrapping_sub(1) } else { found };
        if newline.len() == 2 && (!end.is_multiple_of(2) || bytes.get(end..end + 2) != Some(newline)) {
            continue;
        }
        let has_room = add(start, end, end + newline.len());
        start = end + newline.len();
        if !has_room {
            lines.scanned = start;
            lines.has_more = true;
            return;
        }
    }
    // Zeros at the end are room that a writer has set aside and not yet filled.
    let zeros = if newline.len() == 1 { bytes[start..].iter().rev().take_while(|&&byte| byte == 0).count() } else { 0 };
    add(start, bytes.len() - zeros, bytes.len() - zeros);
    lines.scanned = bytes.len() - zeros;
}

#[inline]
fn push(
    window: &Window,
    encoding: &'static Encoding,
    lines: &mut Lines,
    mut text: Range<usize>,
    next: usize,
    is_split: bool,
) {
    let source = text.start..next;
    let is_assembled = encoding != UTF_8;
    if is_assembled {
        let start = lines.assembled.len();
        lines.assembled.extend_from_slice(encoding.decode_without_bom_handling(&window.bytes[text]).0.as_bytes());
        text = start..lines.assembled.len();
    }
    let buffer = if is_assembled { &lines.assembled } else { window.bytes };
    if !is_split && buffer[text.clone()].ends_with(b"\r") {
        text.end -= 1;
    }
    lines.list.push(Line { text, is_assembled, source, time: window.time, is_split, carry_length: 0 });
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
