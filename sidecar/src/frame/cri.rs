//! A container's log: `TIME STREAM FLAGS TEXT` on each line. A line of the application is any number of
//! `P` fragments and then an `F`, and the two streams' fragments can lie between each other.

use millrace_event::{limits::EVENT_BYTES, time};
use std::ops::Range;

use super::{Flush, Line, Lines, Window, text::MAX_LINES, unfinished_character};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StdStream {
    Stdout,
    Stderr,
}

impl StdStream {
    pub const ALL: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    /// By its place among a file's read positions.
    pub fn from_index(index: usize) -> Self {
        if index == 0 { Self::Stdout } else { Self::Stderr }
    }
}

/// The runtime's fragments are 16 KiB, so a piece that is cut once it passes this stays within the limit.
const SPLIT_AT: usize = EVENT_BYTES - (16 << 10);

struct Fragment<'a> {
    time: &'a [u8],
    stream: StdStream,
    is_partial: bool,
    /// Where the text begins in the physical line.
    text: usize,
}

/// What is not in this form is passed on whole, as standard output.
#[inline]
fn parse(line: &[u8]) -> Fragment<'_> {
    let parsed = || {
        let time =
            if line.get(29..31) == Some(b"Z ") { 30 } else { line.iter().take(40).position(|&byte| byte == b' ')? };
        let stream = match line.get(time..time + 8)? {
            b" stdout " => StdStream::Stdout,
            b" stderr " => StdStream::Stderr,
            _ => return None,
        };
        let flags = &line[time + 8..];
        let length = flags.iter().position(|&byte| byte == b' ').map_or(flags.len(), |space| space + 1);
        Some(Fragment { time: &line[..time], stream, is_partial: *flags.first()? == b'P', text: time + 8 + length })
    };
    parsed().unwrap_or(Fragment { time: &[], stream: StdStream::Stdout, is_partial: false, text: 0 })
}

/// Most lines are from the same second as the one before.
#[derive(Default)]
struct Clock {
    second: [u8; 20],
    time: i64,
}

impl Clock {
    #[inline]
    fn read(&mut self, text: &[u8]) -> Option<i64> {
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

pub(super) fn split(window: &Window, stream: StdStream, lines: &mut Lines) {
    let bytes = window.bytes;
    let mut clock = Clock::default();
    lines.assembled.extend_from_slice(&window.from.carry);
    let mut joined = (!lines.assembled.is_empty()).then_some(Joined { text_start: 0, source: 0..0, time: window.time });
    let mut start = 0;
    while start < bytes.len() {
        let rest = &bytes[start..bytes.len().min(start + EVENT_BYTES)];
        let (end, next) = match memchr::memchr(b'\n', rest) {
            Some(length) => (start + length, start + length + 1),
            None if rest.len() == EVENT_BYTES => [start + rest.len() - unfinished_character(rest); 2].into(),
            None if window.flush >= Flush::Everything => (bytes.len(), bytes.len()),
            None => break,
        };
        let fragment = parse(&bytes[start..end]);
        let source = start..next;
        let mut text = start + fragment.text..end;
        start = next;
        if fragment.stream != stream {
            continue;
        }
        let time = clock.read(fragment.time).unwrap_or(window.time);
        let is_overlong = next == end && rest.len() == EVENT_BYTES;
        if joined.is_none() && !fragment.is_partial && !is_overlong {
            text.end -= usize::from(bytes[text.clone()].ends_with(b"\r"));
            lines.list.push(Line { text, is_assembled: false, source, time, is_split: false, carry_length: 0 });
        } else {
            let line = joined.get_or_insert(Joined { text_start: lines.assembled.len(), source: source.clone(), time });
            if line.source.is_empty() {
                line.source.start = source.start;
                line.time = time;
            }
            line.source.end = source.end;
            lines.assembled.extend_from_slice(&bytes[text]);
            let is_whole = !fragment.is_partial && !is_overlong;
            if is_whole || is_overlong || lines.assembled.len() - line.text_start > SPLIT_AT {
                joined = finish(joined, !is_whole, lines);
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
        Some(_) if window.flush >= Flush::Everything => drop(finish(joined, window.flush == Flush::Split, lines)),
        Some(line) => lines.partial = Some(line.source),
        None => lines.partial = (start < bytes.len()).then_some(start..bytes.len()),
    }
}

/// Ends a line or a piece of one. A character that a piece leaves unfinished begins the next.
fn finish(joined: Option<Joined>, is_split: bool, lines: &mut Lines) -> Option<Joined> {
    let Joined { text_start, source, time } = joined?;
    let mut text = text_start..lines.assembled.len();
    let carry_length = if is_split { unfinished_character(&lines.assembled[text.clone()]) } else { 0 };
    text.end -= usize::from(!is_split && lines.assembled[text.clone()].ends_with(b"\r"));
    let rest = Joined { text_start: text.end - carry_length, source: source.end..source.end, time };
    lines.list.push(Line { text, is_assembled: true, source, time, is_split, carry_length: carry_length as u8 });
    (carry_length > 0).then_some(rest)
}
