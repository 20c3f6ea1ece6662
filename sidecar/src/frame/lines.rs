//! A window's lines, before they are joined into events.

use millrace_event::limits;
use std::{ops::Range, time::Duration};

/// A window of very short lines holds more than a batch takes.
pub const MAX_LINES: usize = 2 * (limits::BATCH_EVENTS + limits::EVENT_LINES);

#[derive(Clone, Debug)]
pub struct Line {
    /// In the window, or in [`Lines::assembled`].
    pub text: Range<usize>,
    pub is_assembled: bool,
    /// The bytes of the window that it came from, with its line end.
    pub source: Range<usize>,
    pub time: i64,
    pub end: LineEnd,
    /// How many bytes at the end of `text` belong to the next piece.
    pub carry_length: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineEnd {
    Whole,
    /// It is a piece of a line that was too long, and the next line is the next piece.
    Split,
}

#[derive(Default)]
pub struct Lines {
    pub list: Vec<Line>,
    /// Text that is not in the window as it is: joined fragments, and other encodings.
    pub assembled: Vec<u8>,
    /// The bytes of the window that the unfinished last line has so far.
    pub partial: Option<Range<usize>>,
    /// There is nothing more for this reader before here.
    pub scanned: usize,
    /// The window has more lines than these.
    pub has_more: bool,
    /// In a container's log, where the first line of the other stream begins.
    pub other_stream: Option<usize>,
}

impl Lines {
    pub fn clear(&mut self) {
        self.list.clear();
        self.assembled.clear();
        self.partial = None;
        self.has_more = false;
        self.other_stream = None;
    }

    /// Where the last line ends in the window, whether or not it is finished.
    pub fn end(&self) -> usize {
        match &self.partial {
            Some(partial) => partial.end,
            None => self.list.last().map_or(0, |line| line.source.end),
        }
    }

    /// Where the lines end that may be joined with the one at `start`. Pieces of a long line join nothing.
    pub fn joinable_end(&self, start: usize) -> usize {
        match self.list[start..].iter().position(|line| line.end == LineEnd::Split) {
            Some(count) => start + count.max(1),
            None => self.list.len(),
        }
    }

    #[inline]
    pub fn texts<'a>(&'a self, window: &'a [u8], range: Range<usize>) -> Texts<'a> {
        Texts { window, assembled: &self.assembled, lines: &self.list[range] }
    }
}

/// Some lines, with the buffers that hold their text.
#[derive(Clone, Copy)]
pub struct Texts<'a> {
    window: &'a [u8],
    assembled: &'a [u8],
    pub lines: &'a [Line],
}

impl<'a> Texts<'a> {
    #[inline]
    pub fn get(&self, at: usize) -> Option<&'a [u8]> {
        let line = self.lines.get(at)?;
        let buffer = if line.is_assembled { self.assembled } else { self.window };
        Some(&buffer[line.text.clone()])
    }
}

/// A trace is written together with the line that opens it, so an ordinary line waits only a moment.
pub const LINE_TIMEOUT: Duration = Duration::from_millis(30);
pub const TRACE_TIMEOUT: Duration = Duration::from_secs(1);

/// The lines of one event, and how long to wait if the lines ran out before that was certain.
pub struct Group {
    pub lines: usize,
    pub timeout: Option<Duration>,
}

impl Group {
    pub const ONE_LINE: Self = Self { lines: 1, timeout: None };
}

/// How many bytes at the end of `text` begin a UTF-8 character without finishing it.
pub fn unfinished_character(text: &[u8]) -> usize {
    let is_continuation = |byte: u8| byte & 0xc0 == 0x80;
    match (1..=3).zip(text.iter().rev()).find(|&(_, &byte)| !is_continuation(byte)) {
        Some((length, lead)) if lead.leading_ones() as usize > length => length,
        _ => 0,
    }
}
