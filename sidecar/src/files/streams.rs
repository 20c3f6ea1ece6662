//! Whether a file has more to read. A plain file is one stream of lines, and a container's log is two.

use std::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReadState {
    #[default]
    CaughtUp,
    /// There may be more to read.
    Ready,
    /// What is left is unfinished, and is looked at again at this time.
    WaitingUntil(Instant),
}

#[derive(Clone, Copy, Default)]
struct Stream {
    state: ReadState,
    /// The offset at which its unfinished end stops, and since when.
    unfinished: Option<(u64, Instant)>,
}

pub struct Streams(Vec<Stream>);

impl Streams {
    pub fn new(count: usize) -> Self {
        Self(vec![Stream::default(); count])
    }

    pub fn any(&self, state: ReadState) -> bool {
        self.0.iter().any(|stream| stream.state == state)
    }

    pub fn are_caught_up(&self) -> bool {
        self.0.iter().all(|stream| stream.state == ReadState::CaughtUp)
    }

    pub fn is_ready(&self, stream: usize) -> bool {
        self.0.get(stream).is_some_and(|stream| stream.state == ReadState::Ready)
    }

    pub fn set(&mut self, stream: usize, state: ReadState) {
        if let Some(stream) = self.0.get_mut(stream) {
            stream.state = state;
        }
    }

    pub fn set_all(&mut self, state: ReadState) {
        for stream in &mut self.0 {
            stream.state = state;
        }
    }

    /// Notes that a stream's unfinished end stops at `end`, and returns since when it has.
    pub fn note_unfinished(&mut self, stream: usize, end: u64, now: Instant) -> Instant {
        let Some(stream) = self.0.get_mut(stream) else { return now };
        let since = match stream.unfinished {
            Some((known_end, since)) if known_end == end => since,
            _ => now,
        };
        stream.unfinished = Some((end, since));
        since
    }
}
