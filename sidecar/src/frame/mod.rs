//! Turns a window of a file's bytes into events.
//!
//! A framer keeps nothing between calls: what it cannot finish it leaves unconsumed, to be read again. So the
//! bytes between two [`ReadPosition`]s always give the same events, and a batch can be made again from its range.

mod cri;
mod pipe;
mod position;
mod text;
mod traces;

pub use cri::StdStream;
pub use pipe::PipeFramer;
pub use position::ReadPosition;

use encoding_rs::Encoding;
use millrace_crds::{Multiline, MultilineMode};
use millrace_event::{batch::BatchBuilder, limits};
use millrace_transform::pattern::Pattern;
use std::{ops::Range, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text(&'static Encoding),
    /// One of the two streams in a container's log.
    Cri(StdStream),
}

/// What to do with an unfinished end.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Flush {
    Nothing,
    /// No more lines will join the last event.
    Event,
    /// And the last line is whole as it is.
    Everything,
    /// And the last event is a piece, whose rest follows.
    Split,
}

/// Why not all of a window was consumed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remainder {
    Nothing,
    /// The batch is full.
    NextBatch,
    /// Lines may yet join the last event, and are worth waiting this long for.
    Event(Duration),
    /// The last line has no end.
    Line,
}

#[derive(Debug)]
pub struct Framed {
    pub consumed: usize,
    pub continued: bool,
    pub carry: Vec<u8>,
    pub remainder: Remainder,
    /// Where what is pending ends. While this stays the same, nothing has been added to it.
    pub remainder_end: usize,
    pub split_events: u64,
}

/// A trace is written together with the line that opens it, so an ordinary line waits only a moment.
const LINE_TIMEOUT: Duration = Duration::from_millis(30);
const TRACE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum MultilineRule {
    None,
    StackTraces,
    StartPattern(Box<Pattern>),
}

impl MultilineRule {
    pub fn new(spec: &Multiline) -> Self {
        match (&spec.start, spec.mode) {
            (Some(start), _) => Self::StartPattern(Pattern::new(start).expect("the pipeline was validated").into()),
            (None, Some(MultilineMode::None)) => Self::None,
            (None, _) => Self::StackTraces,
        }
    }
}

#[derive(Clone, Debug)]
struct Line {
    /// In the window, or in [`Lines::assembled`].
    text: Range<usize>,
    is_assembled: bool,
    /// The bytes of the window that it came from, with its line end.
    source: Range<usize>,
    time: i64,
    /// It is the start of a line that was too long. Then the next is a piece too.
    is_split: bool,
    /// How many bytes at the end of `text` belong to the next piece.
    carry_length: u8,
}

/// A window's whole lines.
#[derive(Default)]
struct Lines {
    list: Vec<Line>,
    /// Text that is not in the window as it is: joined fragments, and other encodings.
    assembled: Vec<u8>,
    /// The bytes of the window that the unfinished last line has so far.
    partial: Option<Range<usize>>,
    /// There is nothing more for this reader before here.
    scanned: usize,
    /// The window has more lines than these.
    has_more: bool,
}

#[derive(Clone, Copy)]
struct Texts<'a> {
    window: &'a [u8],
    assembled: &'a [u8],
    lines: &'a [Line],
}

impl<'a> Texts<'a> {
    #[inline]
    fn get(&self, at: usize) -> Option<&'a [u8]> {
        self.lines
            .get(at)
            .map(|line| &(if line.is_assembled { self.assembled } else { self.window })[line.text.clone()])
    }
}

/// The lines of one event, and how long to wait if the lines ran out before that was certain.
struct Group {
    lines: usize,
    timeout: Option<Duration>,
}

pub struct Window<'a> {
    pub bytes: &'a [u8],
    pub from: &'a ReadPosition,
    pub format: Format,
    pub flush: Flush,
    /// For lines that have no time of their own.
    pub time: i64,
}

#[derive(Default)]
pub struct Framer {
    lines: Lines,
}

impl Framer {
    /// Adds the window's events to `batch`.
    pub fn frame(&mut self, window: &Window, multiline: &mut MultilineRule, batch: &mut BatchBuilder) -> Framed {
        self.split(window);
        let Lines { list, assembled, partial, scanned, has_more } = &self.lines;
        let mut framed = Framed {
            consumed: 0,
            continued: window.from.continued,
            carry: window.from.carry.clone(),
            remainder: Remainder::Nothing,
            remainder_end: partial
                .as_ref()
                .map(|line| line.end)
                .or(list.last().map(|line| line.source.end))
                .unwrap_or(0),
            split_events: 0,
        };
        let mut at = 0;
        let mut run_end = 0;
        while let Some(first) = list.get(at) {
            // Pieces of a long line join nothing.
            if run_end <= at {
                run_end =
                    at + list[at..].iter().position(|line| line.is_split).map_or(list.len() - at, |count| count.max(1));
            }
            let texts =
                Texts { window: window.bytes, assembled, lines: &list[at..run_end.min(at + limits::EVENT_LINES + 1)] };
            let is_empty = first.text.is_empty();
            let group =
                if is_empty || first.is_split { Group { lines: 1, timeout: None } } else { group(texts, multiline) };
            let (count, is_over) = within_limits(&texts.lines[..group.lines]);
            let is_last = at + texts.lines.len() == list.len();
            match group.timeout.filter(|_| is_last && !is_over && (window.flush == Flush::Nothing || *has_more)) {
                Some(_) if *has_more => {
                    return Framed { consumed: first.source.start, remainder: Remainder::NextBatch, ..framed };
                }
                Some(timeout) => {
                    return Framed { consumed: first.source.start, remainder: Remainder::Event(timeout), ..framed };
                }
                None if batch.is_full() && window.flush < Flush::Everything => {
                    return Framed { consumed: first.source.start, remainder: Remainder::NextBatch, ..framed };
                }
                None => at += count,
            }
            let last = &list[at - 1];
            let is_split = last.is_split || is_over || window.flush == Flush::Split && at == list.len();
            let text = texts.get(0).unwrap_or_default();
            let (text, carry_length) = text.split_at(text.len() - usize::from(first.carry_length));
            if !is_empty {
                batch.append(text);
                let trailing_blanks = texts.lines[..count].iter().rev().take_while(|line| line.text.is_empty()).count();
                for line in 1..count - trailing_blanks {
                    batch.append(b"\n");
                    batch.append(texts.get(line).unwrap_or_default());
                }
                // A line that is all carry has no place of its own, and no line starts one byte after another.
                let offset = window.from.offset + first.source.start as u64 + u64::from(first.source.is_empty());
                if is_split || framed.continued {
                    batch.end_split_event(offset, first.time);
                } else {
                    batch.end_event(offset, first.time);
                }
                framed.split_events += u64::from(is_split || framed.continued);
            }
            framed.continued = is_split;
            carry_length.clone_into(&mut framed.carry);
        }
        match partial {
            Some(line) => Framed { consumed: line.start, remainder: Remainder::Line, ..framed },
            None if *has_more => Framed { consumed: *scanned, remainder: Remainder::NextBatch, ..framed },
            None => Framed { consumed: *scanned, ..framed },
        }
    }

    /// The text of a window's lines, with nothing between them.
    pub fn text(&mut self, window: &Window) -> Vec<u8> {
        self.split(window);
        let texts = Texts { window: window.bytes, assembled: &self.lines.assembled, lines: &self.lines.list };
        (0..texts.lines.len()).filter_map(|at| texts.get(at)).collect::<Vec<_>>().concat()
    }

    fn split(&mut self, window: &Window) {
        self.lines.list.clear();
        self.lines.assembled.clear();
        self.lines.partial = None;
        self.lines.has_more = false;
        match window.format {
            Format::Text(encoding) => text::split(window, encoding, &mut self.lines),
            Format::Cri(stream) => cri::split(window, stream, &mut self.lines),
        }
    }
}

#[inline]
fn group(texts: Texts, multiline: &mut MultilineRule) -> Group {
    match multiline {
        MultilineRule::None => Group { lines: 1, timeout: None },
        MultilineRule::StackTraces => traces::group(texts),
        MultilineRule::StartPattern(pattern) => {
            // A line that the pattern cannot decide on begins an event, so that it cannot swallow others.
            let mut rest = (1..).map_while(|at| texts.get(at));
            match rest.position(|text| pattern.is_match(text).unwrap_or(true)) {
                Some(joined) => Group { lines: 1 + joined, timeout: None },
                None => Group { lines: texts.lines.len(), timeout: Some(TRACE_TIMEOUT) },
            }
        }
    }
}

/// How many of the lines fit in one event, and whether that is not all.
#[inline]
fn within_limits(lines: &[Line]) -> (usize, bool) {
    if lines.len() == 1 {
        return (1, false);
    }
    let mut size = 0;
    let fitting = lines.iter().take(limits::EVENT_LINES).take_while(|line| {
        size += line.text.len() + 1;
        size <= limits::EVENT_BYTES + 1
    });
    let count = fitting.count().max(1);
    (count, count < lines.len())
}

/// How many bytes at the end of `text` begin a UTF-8 character without finishing it.
fn unfinished_character(text: &[u8]) -> usize {
    let lead = text.iter().rev().take(3).position(|byte| byte & 0xc0 != 0x80);
    lead.filter(|&before_end| text[text.len() - 1 - before_end].leading_ones() as usize > before_end + 1)
        .map_or(0, |at| at + 1)
}

#[cfg(test)]
mod tests;
