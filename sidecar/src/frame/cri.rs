//! A container's log: `TIME STREAM FLAGS TEXT` on each line. A line of the application is any number of
//! `P` fragments and then an `F`, and the two streams' fragments can lie between each other.

use millrace_event::{limits::EVENT_BYTES, time};
use std::ops::Range;

use super::{Flush, Line, Lines, Window, text::MOST_LINES, unfinished_character};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Stdout,
    Stderr,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        ["stdout", "stderr"][self as usize]
    }
}

/// The runtime's fragments are 16 KiB, so a piece that is cut once it passes this stays within the limit.
const CUT_PIECE_AT: usize = EVENT_BYTES - (16 << 10);

struct Fragment<'a> {
    time: &'a [u8],
    lane: Lane,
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
        let lane = match line.get(time..time + 8)? {
            b" stdout " => Lane::Stdout,
            b" stderr " => Lane::Stderr,
            _ => return None,
        };
        let flags = &line[time + 8..];
        let length = flags.iter().position(|&byte| byte == b' ').map_or(flags.len(), |space| space + 1);
        Some(Fragment { time: &line[..time], lane, is_partial: *flags.first()? == b'P', text: time + 8 + length })
    };
    parsed().unwrap_or(Fragment { time: &[], lane: Lane::Stdout, is_partial: false, text: 0 })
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

/// The fragments of a line so far. Their text is at the end of [`Lines::made`].
struct Joined {
    text_start: usize,
    source: Range<usize>,
    time: i64,
}

pub(super) fn split(window: &Window, lane: Lane, lines: &mut Lines) {
    let bytes = window.bytes;
    let mut clock = Clock::default();
    lines.made.extend_from_slice(&window.from.carry);
    let mut joined = (!lines.made.is_empty()).then_some(Joined { text_start: 0, source: 0..0, time: window.time });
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
        if fragment.lane != lane {
            continue;
        }
        let time = clock.read(fragment.time).unwrap_or(window.time);
        let is_overlong = next == end && rest.len() == EVENT_BYTES;
        if joined.is_none() && !fragment.is_partial && !is_overlong {
            text.end -= usize::from(bytes[text.clone()].ends_with(b"\r"));
            lines.list.push(Line { text, is_made: false, source, time, is_cut: false, spill: 0 });
        } else {
            let line = joined.get_or_insert(Joined { text_start: lines.made.len(), source: source.clone(), time });
            if line.source.is_empty() {
                line.source.start = source.start;
                line.time = time;
            }
            line.source.end = source.end;
            lines.made.extend_from_slice(&bytes[text]);
            let is_whole = !fragment.is_partial && !is_overlong;
            if is_whole || is_overlong || lines.made.len() - line.text_start > CUT_PIECE_AT {
                joined = finish(joined, !is_whole, lines);
            }
        }
        if lines.list.len() >= MOST_LINES && joined.is_none() && window.flush < Flush::Everything {
            lines.scanned = start;
            lines.is_cut_short = true;
            return;
        }
    }
    lines.scanned = start;
    match joined {
        // The few bytes that a piece leaves to the next are not a line.
        Some(line) if window.flush == Flush::Piece && line.source.is_empty() => {}
        Some(_) if window.flush >= Flush::Everything => drop(finish(joined, window.flush == Flush::Piece, lines)),
        Some(line) => lines.partial = Some(line.source),
        None => lines.partial = (start < bytes.len()).then_some(start..bytes.len()),
    }
}

/// Ends a line or a piece of one. A character that a piece leaves unfinished begins the next.
fn finish(joined: Option<Joined>, is_cut: bool, lines: &mut Lines) -> Option<Joined> {
    let Joined { text_start, source, time } = joined?;
    let mut text = text_start..lines.made.len();
    let spill = if is_cut { unfinished_character(&lines.made[text.clone()]) } else { 0 };
    text.end -= usize::from(!is_cut && lines.made[text.clone()].ends_with(b"\r"));
    let rest = Joined { text_start: text.end - spill, source: source.end..source.end, time };
    lines.list.push(Line { text, is_made: true, source, time, is_cut, spill: spill as u8 });
    (spill > 0).then_some(rest)
}
