//! Cuts a connection's bytes into whole messages, looking at each byte once however they arrive.

use bytes::BufMut;
use millrace_event::limits;
use millrace_transport::net::{MemoryBudget, Reservation, Stream, grow};
use std::{io, time::Duration};
use tokio::{
    io::{AsyncReadExt, ReadHalf},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    LAST_CALL,
    context::READ_TIMEOUT,
    msgpack::{Tokens, Unreadable},
    rejection::Rejection,
    syslog_framing::Framing,
};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;
/// A connection that is quiet this long gives back the room for its next read.
const READ_AHEAD_FOR: Duration = Duration::from_secs(1);
/// After a stop, a client that keeps sending is read for this long.
const STOP_WITHIN: Duration = Duration::from_secs(2);
/// And then for as long as we are behind, up to more than the kernel holds for a connection. It may not send again.
const LAST_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    MessagePack,
    Json,
    /// Each message is any number of whole lines.
    Lines,
    /// Each message follows its length, or ends with a line end or a NUL.
    Syslog,
}

/// Whole messages, and perhaps the start of another.
pub struct Messages {
    pub syntax: Syntax,
    buffer: Vec<u8>,
    ends: Vec<usize>,
}

impl Messages {
    pub fn size(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(0).chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.buffer[start..end])
    }
}

pub struct MessageReader<'a> {
    from: ReadHalf<Stream>,
    stop: &'a CancellationToken,
    stopped_at: Option<Instant>,
    read_since_stop: usize,
    /// For a message that holds room in the budget.
    longest_pause: Duration,
    reservation: Reservation,
    buffer: Vec<u8>,
    read_size: usize,
    syntax: Option<Syntax>,
    /// Where each whole message ends.
    ends: Vec<usize>,
    scanned: usize,
    /// MessagePack: the values that the unfinished message still lacks. JSON: its open brackets.
    open: usize,
    in_string: bool,
    syslog: Framing,
}

impl<'a> MessageReader<'a> {
    pub fn new(from: ReadHalf<Stream>, stop: &'a CancellationToken) -> Self {
        Self {
            from,
            stop,
            stopped_at: None,
            read_since_stop: 0,
            longest_pause: READ_TIMEOUT,
            reservation: MemoryBudget::of_listeners().reserve(),
            buffer: Vec::new(),
            read_size: SMALLEST_READ,
            syntax: None,
            ends: Vec::new(),
            scanned: 0,
            open: 0,
            in_string: false,
            syslog: Framing::default(),
        }
    }

    /// Otherwise the first byte tells the syntax.
    pub fn with_syntax(self, syntax: Syntax) -> Self {
        Self { syntax: Some(syntax), ..self }
    }

    fn is_text(&self) -> bool {
        matches!(self.syntax, Some(Syntax::Lines | Syntax::Syslog))
    }

    pub fn stop(&self) -> &'a CancellationToken {
        self.stop
    }

    /// Reads until there is a whole message, or returns `false` at a clean end. It is safe to cancel.
    pub async fn fill(&mut self) -> Result<bool, Rejection> {
        while self.ends.is_empty() {
            self.make_room().await?;
            let read = match self.read_size {
                // A writer that flushes by the block can pause within a message for any time, and costs no other anything.
                SMALLEST_READ if !self.reservation.holds_room() => Ok(self.read().await),
                SMALLEST_READ => timeout(self.longest_pause, self.read()).await,
                _ => timeout(READ_AHEAD_FOR, self.read()).await,
            };
            let Ok(read) = read else {
                self.note_pause()?;
                continue;
            };
            let count = match read {
                // However a connection ends, so does its last line.
                Ok(0) | Err(_) if self.is_text() => {
                    self.end_line();
                    return Ok(false);
                }
                count => count?,
            };
            if count == 0 {
                let is_clean = self.open == 0 && self.buffer.trim_ascii().is_empty();
                return if is_clean {
                    Ok(false)
                } else {
                    Err(Rejection::malformed("the connection ended within a message"))
                };
            }
            self.read_size = (2 * count).clamp(SMALLEST_READ, LARGEST_READ);
            match self.syntax.get_or_insert(if matches!(self.buffer[0], b'[' | b'{') {
                Syntax::Json
            } else {
                Syntax::MessagePack
            }) {
                Syntax::MessagePack => self.scan_msgpack()?,
                Syntax::Json => self.scan_json()?,
                Syntax::Lines => self.scan_lines()?,
                Syntax::Syslog => self.scan_syslog()?,
            }
        }
        Ok(true)
    }

    /// A client that asks for no acknowledgement cannot send again, so it waits for room where that will come.
    async fn make_room(&mut self) -> Result<(), Rejection> {
        let may_read_ahead = MemoryBudget::of_listeners().is_mostly_free();
        if !may_read_ahead || self.reservation.try_cover(self.buffer.len() + self.read_size).is_err() {
            self.read_size = self.read_size.min(2 * SMALLEST_READ).max(self.buffer.len().min(LARGEST_READ) / 2);
            self.give_back();
            self.reservation.cover_or_overdraw(self.buffer.len() + self.read_size).await?;
            // What is read beyond the message's end stays when the overdraft has passed on.
            if self.reservation.is_overdrawn() {
                self.read_size = self.read_size.min(2 * SMALLEST_READ);
            }
        }
        Ok(())
    }

    /// Gives back the room for reading ahead or, after a long pause, that of the unfinished message.
    fn note_pause(&mut self) -> Result<(), Rejection> {
        if self.read_size > SMALLEST_READ {
            self.read_size = SMALLEST_READ;
            self.give_back();
            return Ok(());
        }
        if !self.is_text() {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "a large message has stalled").into());
        }
        self.end_line();
        Ok(())
    }

    fn end_line(&mut self) {
        if !self.buffer.is_empty() {
            self.syslog.note_cut(&self.buffer);
            self.buffer.push(b'\n');
            self.scanned = self.buffer.len();
            self.ends.push(self.scanned);
        }
    }

    /// Keeps only the memory that the next read needs.
    fn give_back(&mut self) {
        let needed = self.buffer.len() + self.read_size;
        if self.buffer.len() < LARGEST_READ {
            self.buffer.shrink_to(2 * needed);
        }
        self.ends.shrink_to(needed / 16);
        self.reservation.shrink_to(needed);
    }

    async fn read(&mut self) -> io::Result<usize> {
        let is_between_messages = self.buffer.trim_ascii().is_empty();
        grow(&mut self.buffer, self.read_size);
        let mut room = (&mut self.buffer).limit(self.read_size);
        let read = async {
            let result = self.from.read_buf(&mut room).await;
            // Clients leave without a word, and without reading what we sent.
            result.or_else(|error| if is_between_messages { Ok(0) } else { Err(error) })
        };
        let mut read = std::pin::pin!(read);
        if let Some(result) = self.stop.run_until_cancelled(read.as_mut()).await {
            return result;
        }
        let is_late = self.stopped_at.get_or_insert_with(Instant::now).elapsed() > STOP_WITHIN;
        let is_behind = self.read_size > SMALLEST_READ && self.read_since_stop < LAST_BYTES;
        if is_late && is_between_messages && !is_behind {
            return Ok(0);
        }
        let count = timeout(LAST_CALL, read).await.unwrap_or(Ok(0))?;
        self.read_since_stop += count;
        Ok(count)
    }

    fn check_size(&self, end: usize) -> Result<(), Rejection> {
        match end - self.ends.last().unwrap_or(&0) {
            size if size > limits::MESSAGE_BYTES => Err(Rejection::MESSAGE_TOO_LARGE),
            size => Ok(MemoryBudget::of_listeners().check_size(size)?),
        }
    }

    fn scan_msgpack(&mut self) -> Result<(), Rejection> {
        let mut tokens = Tokens(&self.buffer[self.scanned..]);
        while !tokens.0.is_empty() {
            self.open = match tokens.next() {
                Ok(token) => self.open.saturating_sub(1) + token.children(),
                Err(Unreadable::Short(missing)) => return self.check_size(self.buffer.len() + missing),
                Err(error) => return Err(error.into()),
            };
            self.scanned = self.buffer.len() - tokens.0.len();
            if self.open == 0 {
                self.ends.push(self.scanned);
            }
        }
        // Each value that is still to come takes at least a byte.
        self.check_size(self.scanned + self.open)
    }

    fn scan_json(&mut self) -> Result<(), Rejection> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            match (self.in_string, byte) {
                (true, b'\\') => self.scanned += 1,
                (false, b'[' | b'{') if self.open > limits::NESTING + 3 => return Err(Rejection::TooDeep),
                (false, b'[' | b'{') => self.open += 1,
                (false, _) if self.open == 0 && !byte.is_ascii_whitespace() => {
                    return Err(Rejection::malformed("not a JSON array"));
                }
                (_, b'"') => self.in_string = !self.in_string,
                (false, b']' | b'}') => {
                    self.open -= 1;
                    self.ends.extend((self.open == 0).then_some(self.scanned));
                }
                _ => {}
            }
        }
        self.check_size(self.buffer.len())
    }

    fn scan_lines(&mut self) -> Result<(), Rejection> {
        let last = memchr::memrchr(b'\n', &self.buffer[self.scanned..]);
        self.ends.extend(last.map(|at| self.scanned + at + 1));
        self.scanned = self.buffer.len();
        self.check_size(self.buffer.len())
    }

    fn scan_syslog(&mut self) -> Result<(), Rejection> {
        loop {
            let start = self.ends.last().copied().unwrap_or(0);
            let end = start + self.syslog.length(&self.buffer[start..], self.scanned - start);
            self.check_size(end)?;
            self.scanned = end.min(self.buffer.len());
            if end > self.buffer.len() {
                return Ok(());
            }
            self.ends.push(end);
        }
    }

    /// There is one after [`Self::fill`] has returned `true`.
    pub fn first(&self) -> &[u8] {
        &self.buffer[..self.ends[0]]
    }

    /// Gives the messages to whoever decodes them. Nothing may be read until [`Self::consume_lent`].
    pub fn lend(&mut self) -> Messages {
        let syntax = self.syntax.unwrap_or(Syntax::MessagePack);
        Messages { syntax, buffer: std::mem::take(&mut self.buffer), ends: std::mem::take(&mut self.ends) }
    }

    pub fn consume_lent(&mut self, messages: Messages) {
        self.buffer = messages.buffer;
        self.ends = messages.ends;
        self.consume(self.ends.len());
    }

    pub fn consume(&mut self, messages: usize) {
        let Some(length) = self.ends.drain(..messages).next_back() else { return };
        self.ends.iter_mut().for_each(|end| *end -= length);
        self.buffer.drain(..length);
        self.scanned -= length;
        self.give_back();
        self.reservation.end_overdraft();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncWriteExt, duplex, split};

    async fn next(reader: &mut MessageReader<'_>) -> String {
        assert!(reader.fill().await.unwrap());
        let lines = String::from_utf8(reader.first().into()).unwrap();
        reader.consume(1);
        lines
    }

    #[tokio::test]
    async fn a_long_pause_within_a_line_ends_no_connection_and_cuts_only_a_large_line() {
        let (mut client, server) = duplex(1 << 20);
        let stop = CancellationToken::new();
        let mut reader = MessageReader::new(split(Box::new(server) as Stream).0, &stop).with_syntax(Syntax::Lines);
        reader.longest_pause = Duration::from_millis(1);
        client.write_all(b"a").await.unwrap();
        assert!(timeout(Duration::from_millis(50), reader.fill()).await.is_err());
        client.write_all(b"b\n").await.unwrap();
        assert_eq!(next(&mut reader).await, "ab\n");

        client.write_all(&[b'c'; 100_000]).await.unwrap();
        assert_eq!(next(&mut reader).await.len(), 100_001);
        client.write_all(b"d\n").await.unwrap();
        assert_eq!(next(&mut reader).await, "d\n");
    }
}
