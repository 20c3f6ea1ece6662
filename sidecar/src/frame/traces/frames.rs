//! The traces that name their exception before their frames: Java, .NET, Node, Ruby, PHP, Rust, and Go's loggers.

use memchr::{memchr2, memmem};

use super::{
    Length, MESSAGE_LINES, Texts, go,
    kinds::{
        after_ruby_location, has_header, is_blank, is_crash, is_exception, is_indented, is_json, is_new_record,
        is_node_location, is_routine, is_ruby_error, is_rust_panic, starts_with_any, uncoloured,
    },
    python, rails,
};

/// A line that occurs only within a trace.
#[inline]
pub fn is_frame(line: &[u8]) -> bool {
    match uncoloured(uncoloured(line).trim_ascii_start()).trim_ascii_start() {
        [b'a', b't', b' ', place @ ..] => {
            is_indented(line) && (memchr2(b'(', b':', place).is_some() || place.starts_with(b"<"))
        }
        [b'.', b'.', b'.', b' ', b'0'..=b'9', ..] => is_indented(line),
        [b'f', b'r', b'o', b'm', b' ', place @ ..] if is_indented(line) => after_ruby_location(place).is_some(),
        [b'#', b'0'..=b'9', call @ ..] => {
            let has_line_number = |at: usize| at > 0 && call[at - 1].is_ascii_digit();
            call.ends_with(b" {main}")
                || memmem::find(call, b"): ").is_some_and(has_line_number)
                || memmem::find(call, b"[internal function]: ").is_some()
        }
        b"Stack trace:" | b"[stacktrace]" => true,
        bare @ [.., b'\''] if after_ruby_location(without_gem(bare)) == Some(b"") => true,
        bare => {
            opens_cause(line)
                || opens_list(line)
                || go::is_location(line)
                || bare.starts_with(b"thrown in ") && memmem::find(bare, b" on line ").is_some()
                || starts_with_any(bare, &["--- End of ", "note: run with `RUST_BACKTRACE"])
        }
    }
}

/// Rails writes `NAME (VERSION) ` before a frame that is a gem's.
fn without_gem(line: &[u8]) -> &[u8] {
    match line.splitn(3, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [_, [b'(', b'0'..=b'9', .., b')'], rest] => rest,
        _ => line,
    }
}

/// An exception's message may follow it.
fn opens_cause(line: &[u8]) -> bool {
    starts_with_any(line, &["Caused by: ", "[previous exception] "])
        || is_indented(line) && starts_with_any(line.trim_ascii_start(), &["Caused by: ", "Suppressed: ", "---> "])
}

/// Rust's headings, below which all is indented.
fn opens_list(line: &[u8]) -> bool {
    matches!(line, b"Caused by:" | b"stack backtrace:" | b"Stack backtrace:")
}

/// `java.util.logging` writes the time and the method on one line, and the level and the text on the next.
fn is_second_half(first: &[u8], line: &[u8]) -> bool {
    matches!(first, [b'A'..=b'Z', _, _, b' ', _, _, b',', b' ', ..])
        && starts_with_any(line, &["INFO: ", "WARNING: ", "SEVERE: ", "CONFIG: ", "FINE: ", "FINER: ", "FINEST: "])
}

/// The event so far.
struct Trace<'a> {
    texts: Texts<'a>,
    first: &'a [u8],
    end: usize,
    has_frames: bool,
    has_list: bool,
}

pub fn end(texts: Texts) -> Length {
    let first = texts.get(0).unwrap_or_default();
    let mut trace = Trace { texts, first, end: 1, has_frames: is_frame(first), has_list: false };
    while let Some(at) = trace.next_line().ok_or(trace.end)? {
        let line = texts.get(at).unwrap_or_default();
        if !trace.has_frames && python::opens(line) {
            return python::end(texts, at);
        }
        trace.end = at + 1;
        trace.has_frames |= is_frame(line);
        trace.has_list |= opens_list(line);
    }
    Ok(trace.end)
}

/// The next line that belongs to the event, and so do those before it. `None` if the lines ran out before that was clear.
type Next = Option<Option<usize>>;

impl Trace<'_> {
    #[inline]
    fn next_line(&self) -> Next {
        let previous = self.texts.get(self.end - 1).unwrap_or_default();
        let line = self.texts.get(self.end)?;
        if is_frame(line) || self.goes_on_with(previous, line) {
            Some(Some(self.end))
        } else if line.is_empty() && rails::opens(self.texts, self.end)? {
            Some(None)
        } else if opens_cause(previous)
            || self.has_frames && (previous.starts_with(b"Next ") || is_ruby_error(previous))
        {
            self.after_message(self.end, 0)
        } else if self.has_frames {
            self.after_frames(line)
        } else if has_header(line) && !is_exception(line) {
            Some(None)
        } else if is_exception(previous) || is_crash(self.first) {
            // Node names the exception only after it has shown the source.
            self.after_message(self.end, usize::from(is_node_location(self.first)))
        } else if has_header(self.first) && !self.is_routine() {
            self.after_message(self.end, 1)
        } else {
            self.after_plain_line(line)
        }
    }

    fn is_routine(&self) -> bool {
        has_header(self.first) && is_routine(self.first)
    }

    /// For what a line is after the one before it.
    #[inline]
    fn goes_on_with(&self, previous: &[u8], line: &[u8]) -> bool {
        if is_indented(line) {
            let is_value = || self.first.ends_with(b"=<") || self.has_list;
            let opens_banner = self.end == 1 && line.starts_with(b" -----");
            let is_below_header =
                || has_header(self.first) && !has_header(line) && !python::opens(line) && !opens_banner;
            // Node lists an error's properties after its last frame.
            return is_value() || is_below_header() || self.has_frames && !has_header(line) && self.is_within_braces();
        }
        match line {
            b"}" => is_indented(previous),
            [b'"', b'}', ..] => self.has_frames,
            [b'T', b'r', b'a', b'c', b'e', b'[', ..] => memmem::find(self.first, b"] Trace[").is_some(),
            _ if self.has_list => line.starts_with(b"note: "),
            _ if self.has_frames => {
                line.starts_with(b"Cause: ") || is_ruby_error(line) && previous.trim_ascii_start().starts_with(b"from ")
            }
            _ => {
                self.end == 1
                    && (is_second_half(self.first, line) || is_rust_panic(self.first) && self.first.ends_with(b":"))
            }
        }
    }

    fn is_within_braces(&self) -> bool {
        let lines = (0..self.end).rev().take(MESSAGE_LINES).filter_map(|at| self.texts.get(at));
        lines.take_while(|line| is_indented(line)).any(|line| line.ends_with(b" {"))
    }

    fn after_frames(&self, line: &[u8]) -> Next {
        let is_function = !line.is_empty() && !line.contains(&b' ');
        if !is_blank(line) && !is_function {
            return Some(None);
        }
        let next = self.texts.get(self.end + 1)?;
        let belongs = match is_function {
            true => go::is_location(next),
            false => {
                opens_list(next) || starts_with_any(next, &["Node.js v", "Caused by: "]) || is_next_exception(next)
            }
        };
        Some(belongs.then_some(self.end + 1))
    }

    /// After a line that is no error's, only an exception with its frames does, or a trace that names none.
    fn after_plain_line(&self, line: &[u8]) -> Next {
        let at = self.end + usize::from(line.is_empty());
        let line = self.texts.get(at)?;
        if python::opens(line) {
            Some((!self.is_routine() && !has_header(line)).then_some(at))
        } else if opens_list(line) {
            Some(Some(at))
        } else if line.starts_with(b"Error: ") && self.is_routine() {
            // Rust's `main` has failed.
            Some(None)
        } else if is_indented(line) || is_exception(line) && !is_crash(line) {
            self.after_message(at + 1, 0)
        } else {
            Some(None)
        }
    }

    /// A message of several lines belongs to the event only if a frame follows it. `exceptions` more may be named in it.
    fn after_message(&self, start: usize, mut exceptions: usize) -> Next {
        for at in start..start + MESSAGE_LINES {
            let line = self.texts.get(at)?;
            let opens_python = exceptions > 0 && python::opens(line) && !has_header(line);
            if is_frame(line) || opens_python {
                return Some(Some(at));
            }
            if is_json(line) {
                // It is the body of an answer, at the end of the message.
                return Some(is_frame(self.texts.get(at + 1)?).then_some(at + 1));
            }
            if is_exception(line) && !is_crash(line) {
                let Some(fewer) = exceptions.checked_sub(1) else { break };
                exceptions = fewer;
            } else if is_new_record(line) {
                break;
            }
        }
        Some(None)
    }
}

/// PHP's `Next CLASS: MESSAGE in FILE:LINE`.
fn is_next_exception(line: &[u8]) -> bool {
    line.strip_prefix(b"Next ").is_some_and(is_exception)
}
