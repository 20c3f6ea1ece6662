//! The error of a Rails request: a line of spaces, `CLASS (MESSAGE):`, another line of spaces, and any frames.

use memchr::memmem;

use super::{
    Length, MESSAGE_LINES, Texts,
    frames::is_frame,
    kinds::{is_new_record, starts_with_any},
};

/// `[REQUEST-ID] `
const TAG_LENGTH: usize = 39;

/// What Rails puts before each line of a request. On the first it follows the header, if the logger writes one.
#[inline]
pub fn request_tag(line: &[u8]) -> Option<&[u8]> {
    let text = if has_ruby_header(line) { &line[memmem::find(line, b" -- : ")? + 6..] } else { line };
    text.get(..TAG_LENGTH).filter(|it| matches!(it, [b'[', _, _, _, _, _, _, _, _, b'-', .., b']', b' ']))
}

#[inline]
fn has_ruby_header(line: &[u8]) -> bool {
    matches!(line, [b'A'..=b'Z', b',', b' ', b'[', ..])
}

/// `Shop::Failure (`
fn is_error(line: &[u8]) -> bool {
    let name = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b':' | b'_')).count();
    line.first().is_some_and(u8::is_ascii_uppercase) && line[name..].starts_with(b" (")
}

/// A template's frame is only `FILE:LINE`.
fn is_template_frame(line: &[u8]) -> bool {
    let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && line[..line.len() - digits].ends_with(b":") && line.starts_with(b"app/") && !line.contains(&b' ')
}

/// Whether an error begins at this line. `None` if the lines ran out before that was clear.
pub fn opens(texts: Texts, at: usize) -> Option<bool> {
    Some(texts.is_spaces(at) && is_error(texts.get(at + 1)?))
}

/// The line after the line of spaces that ends the message at `start`.
fn after_message(texts: Texts, start: usize, end: usize) -> Result<Option<usize>, usize> {
    for at in start + 1..=start + MESSAGE_LINES {
        if is_new_record(texts.get(at).ok_or(end)?) {
            break;
        } else if texts.is_spaces(at) {
            return Ok(Some(at + 1));
        }
    }
    Ok(None)
}

/// `None` if the first line opens no such error.
#[inline]
pub fn end(texts: Texts) -> Option<Length> {
    let first = texts.get(0)?;
    let is_header_alone = || {
        let tag = texts.tag.map_or(&b""[..], <[u8]>::trim_ascii_end);
        first.strip_suffix(tag).is_some_and(|header| header.trim_ascii_end().ends_with(b" -- :"))
    };
    (texts.is_spaces(0) || has_ruby_header(first) && is_header_alone()).then(|| length(texts).transpose())?
}

fn length(texts: Texts) -> Result<Option<usize>, usize> {
    let start = 1 + usize::from(!texts.is_spaces(0) && texts.is_spaces(1));
    if !is_error(texts.get(start).ok_or(1_usize)?) {
        return Ok(None);
    }
    let Some(mut end) = after_message(texts, start, 1)? else { return Ok(None) };
    loop {
        let line = texts.get(end).ok_or(end)?;
        let next = if is_frame(line) || is_template_frame(line) {
            Some(end + 1)
        } else if line.is_empty() && starts_with_any(texts.get(end + 1).ok_or(end)?, &["Information for ", "Causes:"]) {
            after_message(texts, end + 1, end)?
        } else {
            None
        };
        let Some(next) = next else { return Ok(Some(end)) };
        end = next;
    }
}
