//! The API has no offsets, so a place in a log is told by its lines' times.

use millrace_event::time;

/// The place after a line: its time, and how many lines in a row have had that time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub time: i64,
    count: usize,
    /// The greatest time so far. Lines of a container's two streams are not quite in order.
    pub latest: i64,
}

impl Cursor {
    /// The place after one more line.
    pub fn after(before: Option<Self>, time: i64) -> Self {
        match before {
            Some(before) if before.time == time => Self { count: before.count + 1, ..before },
            Some(before) => Self { time, count: 1, latest: before.latest.max(time) },
            None => Self { time, count: 1, latest: time },
        }
    }

    pub fn is_at_same_line(self, other: Self) -> bool {
        self.time == other.time && self.count == other.count
    }

    pub fn encode(self) -> String {
        format!("{} {} {}", self.time, self.count, self.latest)
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut fields = text.split(' ');
        let time = fields.next()?.parse().ok()?;
        let count = fields.next()?.parse().ok()?;
        let latest = fields.next().map_or(Ok(time), str::parse).ok()?;
        Some(Self { time, count, latest })
    }
}

/// A line that begins with a time and a space.
pub struct TimedLine<'a> {
    pub time: i64,
    pub timestamp: &'a [u8],
    pub text: &'a [u8],
}

impl<'a> TimedLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let space = line.iter().take(40).position(|&byte| byte == b' ')?;
        let timestamp = &line[..space];
        Some(Self { time: time::parse_instant(timestamp)?, timestamp, text: &line[space + 1..] })
    }
}
