//! Copies one response into the local log, but for the lines that it has already.

use std::io;

use super::{
    cursor::{Cursor, TimedLine},
    local_log::LocalLog,
};

/// A longer line is written before its end has come.
const MAX_BUFFERED_LINE: usize = 4 << 20;

/// Whether a response must repeat the last line that we have, which shows that nothing lies between.
#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    Required,
    Optional,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("new lines came without the last line that was read")]
    NoOverlap,
    /// The log of a container's earlier run has been garbage collected.
    #[error("the kubelet said: {0}")]
    LogRemoved(String),
    #[error("the kubelet said: {0}")]
    Kubelet(String),
    #[error("the API server answered {0}")]
    Status(hyper::StatusCode),
    #[error("a line has no time")]
    NoTimestamp,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The kubelet reports its own errors in the stream, as a line without a time.
fn kubelet_error(line: &[u8]) -> FetchError {
    let message = format!("{:.200}", String::from_utf8_lossy(line).trim_end());
    if line.starts_with(b"unable to retrieve container logs") {
        FetchError::LogRemoved(message)
    } else {
        FetchError::Kubelet(message)
    }
}

pub struct ResponseWriter<'a> {
    pub log: &'a mut LocalLog,
    overlap: Overlap,
    /// Lines are skipped until the response has reached this.
    skip_to: Option<Cursor>,
    position: Option<Cursor>,
    unfinished_line: Vec<u8>,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(log: &'a mut LocalLog, overlap: Overlap) -> Self {
        Self { skip_to: log.cursor(), log, overlap, position: None, unfinished_line: Vec::new() }
    }

    /// Whether the last line that we had has yet to come up.
    pub fn is_skipping(&self) -> bool {
        self.skip_to.is_some()
    }

    pub fn write(&mut self, data: &[u8]) -> Result<(), FetchError> {
        let whole = memchr::memrchr(b'\n', data).map_or(0, |at| at + 1);
        let (finishing, rest) = data.split_at(whole);
        if !finishing.is_empty() {
            self.unfinished_line.extend_from_slice(finishing);
            self.write_buffered()?;
        }
        self.unfinished_line.extend_from_slice(rest);
        if self.unfinished_line.len() > MAX_BUFFERED_LINE {
            self.write_start_of_line()?;
        }
        Ok(())
    }

    /// Writes all that is buffered as whole lines. The last line of a container that has stopped has no line end.
    pub fn write_buffered(&mut self) -> Result<(), FetchError> {
        let lines = std::mem::take(&mut self.unfinished_line);
        let added = lines.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| self.add_line(line));
        // The lines before a failure count, as the cursor has moved past them.
        self.log.flush()?;
        added
    }

    fn add_line(&mut self, line: &[u8]) -> Result<(), FetchError> {
        let line = TimedLine::parse(line).ok_or_else(|| kubelet_error(line))?;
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
        self.log.add_line(&line);
        Ok(())
    }

    /// Passes on what there is of a very long line, and keeps only its time.
    fn write_start_of_line(&mut self) -> Result<(), FetchError> {
        let line = TimedLine::parse(&self.unfinished_line).ok_or(FetchError::NoTimestamp)?;
        if self.skip_to.is_none_or(|target| line.time > target.latest && self.overlap == Overlap::Optional) {
            self.log.add_start_of_line(&line);
        }
        let prefix_length = line.timestamp.len() + 1;
        self.unfinished_line.truncate(prefix_length);
        Ok(self.log.flush()?)
    }
}
