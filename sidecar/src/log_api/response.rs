//! Copies one response into the local log, but for the lines that it has already.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use std::{io, ops::ControlFlow, time::Duration};

use super::{
    LogApi,
    client::{FetchError, Query},
    container::Continuity,
    cursor::{Cursor, TimedLine},
    follower::{Follower, MIN_FILE_SECONDS, Step},
    local_log::LocalLog,
};

/// A longer line is written before its end has come.
const MAX_BUFFERED_LINE: usize = 4 << 20;
/// After this long without data, a stream that is in doubt is compared with the current file.
const SILENCE: Duration = Duration::from_secs(MIN_FILE_SECONDS);
/// A connection can die without a word, and a quiet container's looks just the same.
const RECONNECT_AFTER: Duration = Duration::from_secs(300);

/// Whether a response must repeat the last line that we have, which shows that nothing lies between.
#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    Required,
    Optional,
}

/// How the container's current file relates to the last line that we have.
#[derive(Clone, Copy, PartialEq)]
enum CurrentFile {
    Same { start: i64 },
    Newer { start: i64 },
    Empty,
}

/// `Break` drops the response, and a new request goes on from the cursor.
type Flow = Result<ControlFlow<()>, FetchError>;

pub struct ResponseReader<'a> {
    api: &'a LogApi,
    container: &'a str,
    query: Query,
    overlap: Overlap,
    log: &'a mut LocalLog,
    continuity: &'a mut Continuity,
    follower: Follower,
    /// Lines are skipped until the response has reached this.
    skip_to: Option<Cursor>,
    position: Option<Cursor>,
    unfinished_line: Vec<u8>,
    has_gap: bool,
    /// The start of the file that the kubelet has jumped to, and will open again.
    jumped_to: Option<i64>,
    /// The current file had lines that the stream has not brought.
    seems_stuck: bool,
}

impl<'a> ResponseReader<'a> {
    /// Before the request is sent.
    pub fn new(
        api: &'a LogApi,
        container: &'a str,
        query: Query,
        overlap: Overlap,
        log: &'a mut LocalLog,
        continuity: &'a mut Continuity,
    ) -> Self {
        Self {
            api,
            container,
            query,
            overlap,
            skip_to: log.cursor(),
            log,
            continuity,
            follower: Follower::new((api.clock)()),
            position: None,
            unfinished_line: Vec::new(),
            has_gap: false,
            jumped_to: None,
            seems_stuck: false,
        }
    }

    pub async fn read(mut self, mut body: Incoming) -> Result<(), FetchError> {
        loop {
            self.log.wait_for_room().await?;
            let is_in_doubt = self.is_in_doubt();
            let timeout = if is_in_doubt { SILENCE } else { RECONNECT_AFTER };
            let flow = match tokio::time::timeout(timeout, body.frame()).await {
                Ok(Some(frame)) => {
                    self.write(&frame.map_err(io::Error::other)?.into_data().unwrap_or_default()).await?
                }
                Ok(None) => return self.finish().await,
                Err(_elapsed) if is_in_doubt => self.check_silence().await?,
                // A new request would find nothing to show that an empty file follows on the cursor.
                Err(_elapsed) => match self.current_file().await? {
                    CurrentFile::Empty => ControlFlow::Continue(()),
                    _ => ControlFlow::Break(()),
                },
            };
            if flow.is_break() {
                return Ok(());
            }
        }
    }

    /// Whether lines may be missing after the cursor if no more come. A log that is empty shows no overlap either.
    fn awaits_overlap(&self) -> bool {
        let Some(cursor) = self.skip_to else { return false };
        let is_counted = self.continuity.gap_after.is_some_and(|gap| gap.is_at_same_line(cursor));
        // The current run may just have no lines yet, but the previous one will get no more.
        let is_settled = self.query != Query::Previous && (is_counted || self.continuity.has_run_ended);
        self.overlap == Overlap::Required && !is_settled
    }

    fn is_in_doubt(&self) -> bool {
        let has_had_lines = self.skip_to.is_none() && self.log.cursor().is_some();
        let may_have_strayed = self.follower.is_late() || !self.follower.is_watching();
        self.query == Query::Follow && (self.awaits_overlap() || has_had_lines && may_have_strayed)
    }

    async fn check_silence(&mut self) -> Flow {
        if self.seems_stuck {
            return Ok(ControlFlow::Break(()));
        }
        match self.current_file().await? {
            CurrentFile::Same { .. } => self.follower.note_caught_up(),
            _ if self.awaits_overlap() => return Err(FetchError::NoOverlap),
            // It may be we who stood still, so the stream gets one more chance.
            CurrentFile::Newer { .. } => self.seems_stuck = true,
            CurrentFile::Empty if self.follower.is_late() => {
                self.note_gap();
                return Ok(ControlFlow::Break(()));
            }
            CurrentFile::Empty => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn finish(mut self) -> Result<(), FetchError> {
        // The last line of a container that has stopped has no line end.
        if self.write_buffered().await?.is_break() {
            return Ok(());
        }
        if self.awaits_overlap() {
            return Err(FetchError::NoOverlap);
        }
        // When the container stops, the kubelet finishes only the file that it is in.
        self.continuity.has_run_ended |= match self.query {
            Query::Follow => self.skip_to.is_none() && !self.follower.is_late(),
            Query::Current => false,
            Query::Previous => self.skip_to.is_none(),
        };
        Ok(())
    }

    async fn current_file(&mut self) -> Result<CurrentFile, FetchError> {
        self.log.flush()?;
        let asked_at = (self.api.clock)();
        let Some(start) = self.api.client.file_start(self.container).await? else { return Ok(CurrentFile::Empty) };
        if self.log.cursor().is_none_or(|cursor| start > cursor.latest) {
            return Ok(CurrentFile::Newer { start });
        }
        self.follower.note_current(asked_at);
        Ok(CurrentFile::Same { start })
    }

    fn note_gap(&mut self) {
        self.has_gap = true;
        self.continuity.note_gap(self.api, self.container, self.log.cursor());
    }

    async fn write(&mut self, data: &[u8]) -> Flow {
        self.seems_stuck = false;
        let whole = memchr::memrchr(b'\n', data).map_or(0, |at| at + 1);
        let (finishing, rest) = data.split_at(whole);
        if !finishing.is_empty() {
            self.unfinished_line.extend_from_slice(finishing);
            if self.write_buffered().await?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.unfinished_line.extend_from_slice(rest);
        if self.unfinished_line.len() > MAX_BUFFERED_LINE {
            self.write_start_of_line()?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Writes all that is buffered as whole lines.
    async fn write_buffered(&mut self) -> Flow {
        let lines = std::mem::take(&mut self.unfinished_line);
        let added = self.add_lines(&lines).await;
        // The lines before a failure count, as the cursor has moved past them.
        self.log.flush()?;
        added
    }

    async fn add_lines(&mut self, lines: &[u8]) -> Flow {
        let now = (self.api.clock)();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let line = TimedLine::parse(line).ok_or_else(|| FetchError::of_kubelet(line))?;
            if self.query == Query::Follow {
                if self.skip_to.is_none() && self.check_step(line.time).await?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                self.follower.note_line(line.time, now);
            }
            self.add_line(&line)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn check_step(&mut self, time: i64) -> Flow {
        match self.follower.judge(time) {
            // Only a new response tells a second line of this time from the first one again.
            Step::Next if self.jumped_to.take() == Some(time) => return Ok(ControlFlow::Break(())),
            Step::Next => {}
            Step::Jump => match self.current_file().await? {
                CurrentFile::Same { .. } => {}
                // A rotation can split a line. The kubelet has joined this file's first to the piece before the gap.
                CurrentFile::Newer { start } if start < time => {
                    self.note_gap();
                    self.follower.note_line(start, (self.api.clock)());
                }
                _ => {
                    self.note_gap();
                    self.jumped_to = Some(time);
                }
            },
            Step::Back => match self.current_file().await? {
                CurrentFile::Same { start } if start != time => self.follower = Follower::new((self.api.clock)()),
                _ => self.skip_repeat(),
            },
        }
        Ok(ControlFlow::Continue(()))
    }

    fn skip_repeat(&mut self) {
        // The kubelet opens a file twice only after it has passed over another.
        if !self.has_gap {
            self.note_gap();
        }
        self.skip_to = self.log.cursor();
        self.position = None;
        self.overlap = Overlap::Optional;
    }

    fn add_line(&mut self, line: &TimedLine) -> Result<(), FetchError> {
        if let Some(target) = self.skip_to {
            if line.time <= target.latest {
                let position = Cursor::after(self.position, line.time);
                self.position = Some(position);
                if position.is_at_same_line(target) {
                    self.skip_to = None;
                }
                return Ok(());
            }
            if self.overlap == Overlap::Required {
                return Err(FetchError::NoOverlap);
            }
            self.skip_to = None;
        }
        self.log.add_line(line);
        self.continuity.has_run_ended = false;
        Ok(())
    }

    /// Passes on what there is of a very long line, and keeps only its time.
    fn write_start_of_line(&mut self) -> Result<(), FetchError> {
        let line = TimedLine::parse(&self.unfinished_line).ok_or(FetchError::NoTimestamp)?;
        let is_new = match self.skip_to {
            Some(target) => line.time > target.latest && self.overlap == Overlap::Optional,
            None => self.follower.judge(line.time) != Step::Back,
        };
        if is_new {
            self.log.add_start_of_line(&line);
        }
        let prefix_length = line.timestamp.len() + 1;
        self.unfinished_line.truncate(prefix_length);
        Ok(self.log.flush()?)
    }
}
