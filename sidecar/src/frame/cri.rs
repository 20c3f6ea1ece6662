//! A container's log: `TIME STREAM FLAGS TEXT` on each line. A line of the application is any number of
//! `P` fragments and then an `F`, and the two streams' fragments can lie between each other.

use millrace_event::{limits::EVENT_BYTES, time};
use std::ops::Range;

use super::{
    lines::{Line, LineEnd, Lines, MAX_LINES, unfinished_character},
    window::{Flush, StdStream, Window},
};

/// The runtime's fragments are 16 KiB, so a piece that ends once it passes this stays within the limit.
const SPLIT_AT: usize = EVENT_BYTES - (16 << 10);

struct Fragment<'a> {
    time: &'a [u8],
    stream: StdStream,
    is_partial: bool,
    /// Where the text begins in the physical line.
    text_start: usize,
}

/// What is not in the runtime's form is passed on whole, as standard output.
const FOREIGN_LINE: Fragment = Fragment { time: &[], stream: StdStream::Stdout, is_partial: false, text_start: 0 };

#[inline]
fn parse_fragment(line: &[u8]) -> Option<Fragment<'_>> {
    let has_usual_time = line.get(29..31) == Some(b"Z ");
    let time_end = if has_usual_time { 30 } else { line.iter().take(40).position(|&byte| byte == b' ')? };
    let flags_start = time_end + " stdout ".len();
    let stream = match line.get(time_end..flags_start)? {
        b" stdout " => StdStream::Stdout,
        b" stderr " => StdStream::Stderr,
        _ => return None,
    };
    let flags = &line[flags_start..];
    let is_partial = *flags.first()? == b'P';
    let flags_length = flags.iter().position(|&byte| byte == b' ').map_or(flags.len(), |space| space + 1);
    Some(Fragment { time: &line[..time_end], stream, is_partial, text_start: flags_start + flags_length })
}

/// Most lines are from the same second as the one before.
#[derive(Default)]
struct TimeCache {
    second: [u8; 20],
    time: i64,
}

impl TimeCache {
    #[inline]
    fn parse(&mut self, text: &[u8]) -> Option<i64> {
        let Some((second, [digits @ .., b'Z'])) = text.split_first_chunk().filter(|(_, rest)| rest.len() <= 10) else {
            return time::parse_instant(text);
        };
        if *second != self.second {
            let time = time::parse_instant(text)?;
            self.second = *second;
            self.time = time - time % time::SECOND;
        }
        let fraction = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit & 15));
        self.time.checked_add(fraction * 10i64.pow(9 - digits.len() as u32))
    }
}

/// The fragments of a line so far. Their text is at the end of [`Lines::assembled`].
struct Joined {
    text_start: usize,
    source: Range<usize>,
    time: i64,
}

pub fn split(window: &Window, stream: StdStream, lines: &mut Lines) {
    let bytes = window.bytes;
    let mut times = TimeCache::default();
    lines.assembled.extend_from_slice(&window.from.carry);
    let mut joined = None;
    if !lines.assembled.is_empty() {
        joined = Some(Joined { text_start: 0, source: 0..0, time: window.time });
    }
    let mut start = 0;
    while start < bytes.len() {
        let rest = &bytes[start..bytes.len().min(start + EVENT_BYTES)];
        let (end, next) = match memchr::memchr(b'\n', rest) {
            Some(length) => (start + length, start + length + 1),
            None if rest.len() == EVENT_BYTES => {
                let end = start + rest.len() - unfinished_character(rest);
                (end, end)
            }
            None if window.flush >= Flush::Everything => (bytes.len(), bytes.len()),
            None => break,
        };
        let fragment = parse_fragment(&bytes[start..end]).unwrap_or(FOREIGN_LINE);
        let source = start..next;
        let mut text = start + fragment.text_start..end;
        start = next;
        if fragment.stream != stream {
            lines.other_stream.get_or_insert(source.start);
            continue;
        }
        let time = times.parse(fragment.time).unwrap_or(window.time);
        let is_overlong = next == end && rest.len() == EVENT_BYTES;
        if joined.is_none() && !fragment.is_partial && !is_overlong {
            text.end -= usize::from(bytes[text.clone()].ends_with(b"\r"));
            lines.list.push(Line { text, is_assembled: false, source, time, end: LineEnd::Whole, carry_length: 0 });
        } else {
            let line = joined.get_or_insert(Joined { text_start: lines.assembled.len(), source: source.clone(), time });
            if line.source.is_empty() {
                line.source.start = source.start;
                line.time = time;
            }
            line.source.end = source.end;
            lines.assembled.extend_from_slice(&bytes[text]);
            if !fragment.is_partial && !is_overlong {
                joined = finish(joined, LineEnd::Whole, lines);
            } else if is_overlong || lines.assembled.len() - line.text_start > SPLIT_AT {
                joined = finish(joined, LineEnd::Split, lines);
            }
        }
        if lines.list.len() >= MAX_LINES && joined.is_none() && window.flush < Flush::Everything {
            lines.scanned = start;
            lines.has_more = true;
            return;
        }
    }
    lines.scanned = start;
    match joined {
        // The few bytes that a piece leaves to the next are not a line.
        Some(line) if window.flush == Flush::Split && line.source.is_empty() => {}
        Some(_) if window.flush >= Flush::Everything => {
            let end = if window.flush == Flush::Split { LineEnd::Split } else { LineEnd::Whole };
            finish(joined, end, lines);
        }
        Some(line) => lines.partial = Some(line.source),
        None if start < bytes.len() => lines.partial = Some(start..bytes.len()),
        None => {}
    }
}

/// Ends a line or a piece of one. A character that a piece leaves unfinished begins the next.
fn finish(joined: Option<Joined>, end: LineEnd, lines: &mut Lines) -> Option<Joined> {
    let Joined { text_start, source, time } = joined?;
    let mut text = text_start..lines.assembled.len();
    let bytes = &lines.assembled[text.clone()];
    let mut carry_length = 0;
    match end {
        LineEnd::Split => carry_length = unfinished_character(bytes),
        LineEnd::Whole => text.end -= usize::from(bytes.ends_with(b"\r")),
    }
    let rest = Joined { text_start: text.end - carry_length, source: source.end..source.end, time };
    lines.list.push(Line { text, is_assembled: true, source, time, end, carry_length: carry_length as u8 });
    (carry_length > 0).then_some(rest)
}
