//! How long the end of a file waits when it stops within a line or an event.

use std::time::Duration;

use super::rotation::{Location, ReadMode, Writer};

/// A writer that has moved on to a new file finishes with the old one within this.
const ROTATED_LINE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct UnfinishedEnd {
    pub mode: ReadMode,
    pub location: Location,
    pub writer: Writer,
    /// Nothing more can come in this file.
    pub is_final: bool,
    /// A container's line can go on in its next file.
    pub is_container_log: bool,
    /// No line of the file has ended yet, and it has been written since this process began.
    pub is_one_new_line: bool,
    pub partial_line_timeout: Duration,
}

impl UnfinishedEnd {
    /// For an event that more lines may join. `usual` is what the multiline rule asks for.
    pub fn event_timeout(&self, usual: Duration) -> Duration {
        let expects_more = self.mode == ReadMode::Following && !self.is_final && self.is_being_written();
        if expects_more { usual } else { Duration::ZERO }
    }

    /// For a line that has no line end.
    pub fn line_timeout(&self, line: &[u8]) -> Duration {
        let looks_whole = self.is_one_new_line && self.writer != Writer::Open && !is_open_json(line);
        match self.mode {
            _ if self.is_final => Duration::ZERO,
            ReadMode::Finishing => Duration::ZERO,
            // The next start will not find it.
            ReadMode::Pausing if !self.location.is_listed() => Duration::ZERO,
            ReadMode::Pausing if looks_whole => Duration::ZERO,
            _ if self.is_being_written() || self.is_container_log => self.partial_line_timeout,
            _ => self.partial_line_timeout.min(ROTATED_LINE_TIMEOUT),
        }
    }

    fn is_being_written(&self) -> bool {
        self.location == Location::Live || self.writer == Writer::Open
    }
}

fn is_open_json(line: &[u8]) -> bool {
    line.starts_with(b"{") && !line.trim_ascii_end().ends_with(b"}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIGURED: Duration = Duration::from_secs(60);
    const LIVE: UnfinishedEnd = UnfinishedEnd {
        mode: ReadMode::Following,
        location: Location::Live,
        writer: Writer::Unknown,
        is_final: false,
        is_container_log: false,
        is_one_new_line: false,
        partial_line_timeout: CONFIGURED,
    };
    const ROTATED: UnfinishedEnd = UnfinishedEnd { location: Location::Rotated, ..LIVE };
    const PAUSING: UnfinishedEnd = UnfinishedEnd { mode: ReadMode::Pausing, ..LIVE };
    const ONE_LINE: UnfinishedEnd = UnfinishedEnd { is_one_new_line: true, ..PAUSING };

    #[test]
    fn a_line_waits_for_as_long_as_its_end_may_come() {
        for (end, line, expected) in [
            (LIVE, "half", CONFIGURED),
            (ROTATED, "half", ROTATED_LINE_TIMEOUT),
            (UnfinishedEnd { writer: Writer::Open, ..ROTATED }, "half", CONFIGURED),
            (UnfinishedEnd { is_container_log: true, ..ROTATED }, "half", CONFIGURED),
            (UnfinishedEnd { is_final: true, ..ROTATED }, "half", Duration::ZERO),
            (UnfinishedEnd { mode: ReadMode::Finishing, writer: Writer::Open, ..LIVE }, "{", Duration::ZERO),
            (PAUSING, "half", CONFIGURED),
            (UnfinishedEnd { writer: Writer::Closed, ..PAUSING }, "half", CONFIGURED),
            (UnfinishedEnd { location: Location::Deleted, ..PAUSING }, "half", Duration::ZERO),
            (ONE_LINE, "{\"a\":1} ", Duration::ZERO),
            (ONE_LINE, "{\"a\":", CONFIGURED),
            (UnfinishedEnd { writer: Writer::Open, ..ONE_LINE }, "half", CONFIGURED),
        ] {
            assert_eq!(end.line_timeout(line.as_bytes()), expected, "{line} in {end:?}");
        }
    }

    #[test]
    fn an_event_waits_for_more_lines_only_in_a_file_that_is_being_written() {
        let usual = Duration::from_millis(30);
        for (end, expected) in [
            (LIVE, usual),
            (UnfinishedEnd { writer: Writer::Open, ..ROTATED }, usual),
            (ROTATED, Duration::ZERO),
            (PAUSING, Duration::ZERO),
            (UnfinishedEnd { is_final: true, ..LIVE }, Duration::ZERO),
        ] {
            assert_eq!(end.event_timeout(usual), expected, "{end:?}");
        }
    }
}
