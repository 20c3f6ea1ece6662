//! What a framer is given, and what it answers.

use encoding_rs::Encoding;
use std::time::Duration;

use super::position::ReadPosition;

pub struct Window<'a> {
    pub bytes: &'a [u8],
    pub from: &'a ReadPosition,
    pub format: Format,
    pub flush: Flush,
    /// For lines that have no time of their own.
    pub time: i64,
    /// Events that begin before this offset of the file are joined as release 0.1.0 did.
    pub version_1_end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text(&'static Encoding),
    /// One of the two streams in a container's log.
    Cri(StdStream),
}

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
    /// Where the remainder ends. While this stays the same, nothing has been added to it.
    pub remainder_end: usize,
    pub split_events: u64,
    /// In a container's log, the other stream has nothing before here.
    pub other_stream: usize,
}
