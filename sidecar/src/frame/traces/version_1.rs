//! How release 0.1.0 joined traces. An event's id covers its lines, so what that release may have sent is joined as it
//! was then. Nothing here may change.

use super::{
    Length,
    kinds::{is_json, starts_with_any},
};
use crate::frame::lines::{Group, LINE_TIMEOUT, TRACE_TIMEOUT, Texts};

/// The lines that an exception's message may have before its first frame.
const MESSAGE_LINES: usize = 50;
const PYTHON: &[u8] = b"Traceback (most recent call last):";

/// The event that begins with the first of `texts`.
pub fn group(texts: Texts) -> Group {
    let (first, next) = (texts.get(0).unwrap_or_default(), texts.get(1));
    let cannot_continue = |line: &[u8]| matches!(line, [b'0'..=b'9' | b'{' | b'[' | b'<', ..]);
    if is_json(first) || cannot_continue(first) && next.is_some_and(cannot_continue) {
        return Group::ONE_LINE;
    }
    let after_blank = if next.is_some_and(<[u8]>::is_empty) { 2 } else { 1 };
    let following = texts.get(after_blank).unwrap_or_default();
    let length = if is_python_start(first) {
        python(texts, 0)
    } else if starts_with_any(first, &["panic: ", "fatal error: "]) || is_goroutine(first) || is_goroutine(following) {
        go(texts)
    } else if is_python_start(following) && !is_frame(first) {
        python(texts, after_blank)
    } else {
        frames(texts)
    };
    match length {
        Ok(lines) => Group { lines, timeout: None },
        Err(lines) if texts.lines.len() <= after_blank && !is_exception(first) && !could_open_trace(first) => {
            Group { lines, timeout: Some(LINE_TIMEOUT) }
        }
        Err(lines) => Group { lines, timeout: Some(TRACE_TIMEOUT) },
    }
}

fn is_indented(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', ..])
}

fn could_open_trace(line: &[u8]) -> bool {
    is_python_start(line)
        || is_frame(line)
        || starts_with_any(line, &["panic: ", "fatal error: "])
        || is_goroutine(line)
}

/// What no exception's message goes on with: a time, a level, JSON, or a crash of its own.
fn is_new_record(line: &[u8]) -> bool {
    let bare = line.strip_prefix(b"[").unwrap_or(line);
    let digits = |count| bare.get(..count).is_some_and(|start: &[u8]| start.iter().all(u8::is_ascii_digit));
    digits(4) && matches!(bare.get(4), Some(b'-' | b'/'))
        || digits(2) && matches!(bare.get(2), Some(b':' | b'/' | b'-'))
        || matches!(bare, [b'I' | b'W' | b'E' | b'F', b'0' | b'1', _, _, _, b' ', ..])
        || starts_with_any(
            bare,
            &["INFO", "WARN", "ERROR ", "ERROR]", "DEBUG", "TRACE", "FATAL", "time=", "level=", "ts="],
        )
        || is_json(line)
        || is_crash(line)
        || starts_with_any(line, &["panic: ", "fatal error: "])
        || is_python_start(line)
}

fn is_crash(line: &[u8]) -> bool {
    starts_with_any(line, &["Exception in thread ", "Unhandled exception", "Unhandled Exception", "Uncaught "])
}

/// `java.io.IOException: x`, `TypeError [CODE]: x`, or a class of any name in a package.
fn is_exception(line: &[u8]) -> bool {
    let length =
        line.iter().position(|&byte| !byte.is_ascii_alphanumeric() && !b"._$`+".contains(&byte)).unwrap_or(line.len());
    let (name, rest) = line.split_at(length);
    if !matches!(rest, [] | [b':', ..] | [b' ', b'(' | b'[', ..]) {
        return is_crash(line) || is_node_location(line);
    }
    let class = name.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
    let is_in_package =
        class.len() < name.len() && name[0].is_ascii_alphabetic() && class.first().is_some_and(u8::is_ascii_uppercase);
    is_in_package || ["Exception", "Error", "Throwable"].iter().any(|end| name.ends_with(end.as_bytes()))
}

/// Node begins a crash with the file and line, and then shows the source.
fn is_node_location(line: &[u8]) -> bool {
    starts_with_any(line, &["/", "file://", "node:"]) && !line.contains(&b' ') && {
        let (number, file) = line
            .rsplit(|&byte| byte == b':')
            .next()
            .map(|number| (number, &line[..line.len() - number.len()]))
            .unwrap_or_default();
        let is_source = file.starts_with(b"node:") || file.ends_with(b"js:") || file.ends_with(b".ts:");
        is_source && !number.is_empty() && number.iter().all(u8::is_ascii_digit)
    }
}

/// A line that occurs only within a Java, .NET or Node trace.
fn is_frame(line: &[u8]) -> bool {
    match line.trim_ascii_start() {
        [b'a', b't', b' ', place @ ..] => {
            is_indented(line) && (place.iter().any(|byte| b"(:".contains(byte)) || place.starts_with(b"<"))
        }
        [b'.', b'.', b'.', b' ', b'0'..=b'9', ..] => is_indented(line),
        bare => opens_cause(line) || bare.starts_with(b"--- End of "),
    }
}

fn opens_cause(line: &[u8]) -> bool {
    line.starts_with(b"Caused by: ")
        || is_indented(line) && starts_with_any(line.trim_ascii_start(), &["Caused by: ", "Suppressed: ", "---> "])
}

fn frames(texts: Texts) -> Length {
    let first = texts.get(0).unwrap_or_default();
    let (mut end, mut in_trace) = (1, is_frame(first));
    loop {
        let (previous, line) = (texts.get(end - 1).unwrap_or_default(), texts.get(end).ok_or(end)?);
        if is_frame(line) {
            (end, in_trace) = (end + 1, true);
        } else if in_trace && previous.ends_with(b" {") {
            // Node lists an error's properties after its last frame.
            let close = (end..).find(|&at| texts.get(at).is_none_or(|line| !is_indented(line))).unwrap_or(end);
            return Ok(close + usize::from(texts.get(close).ok_or(close)? == b"}"));
        } else {
            let has_begun = opens_cause(previous) || !in_trace && is_exception(previous);
            match next_frame(texts, end, has_begun, in_trace).map_err(|()| end)? {
                Some(frame) => end = frame,
                None => return Ok(end),
            }
        }
    }
}

/// Looks past an exception's name and message for a frame, without which they are just lines.
fn next_frame(texts: Texts, mut at: usize, has_begun: bool, in_trace: bool) -> Result<Option<usize>, ()> {
    let mut may_name_exception = is_node_location(texts.get(0).unwrap_or_default());
    if !has_begun {
        if in_trace {
            return Ok(None);
        }
        at += usize::from(texts.get(at).ok_or(())?.is_empty());
        let line = texts.get(at).ok_or(())?;
        if !is_indented(line) && (!is_exception(line) || is_crash(line) || is_node_location(line)) {
            return Ok(None);
        }
        at += 1;
    }
    for at in at..at + MESSAGE_LINES {
        match texts.get(at).ok_or(())? {
            line if is_frame(line) => return Ok(Some(at)),
            line if is_new_record(line) => break,
            line if is_exception(line) && !std::mem::take(&mut may_name_exception) => break,
            _ => {}
        }
    }
    Ok(None)
}

fn is_python_start(line: &[u8]) -> bool {
    line == PYTHON || line.starts_with(b"  + Exception Group Traceback ")
}

/// From the line `start`: indented frames, the exception on one line, and perhaps a chained traceback.
fn python(texts: Texts, mut start: usize) -> Length {
    loop {
        let mut end = start + 1;
        while is_indented(texts.get(end).ok_or(end)?) {
            end += 1;
        }
        let last = texts.get(end).unwrap_or_default();
        if texts.get(start) == Some(PYTHON) && !last.is_empty() && !is_new_record(last) {
            end += 1;
        }
        let chain: [fn(&[u8]) -> bool; 4] = [
            <[u8]>::is_empty,
            |line| {
                starts_with_any(
                    line,
                    &["During handling of the above exception", "The above exception was the direct cause"],
                )
            },
            <[u8]>::is_empty,
            is_python_start,
        ];
        for (at, fits) in (end..).zip(chain) {
            if !fits(texts.get(at).ok_or(end)?) {
                return Ok(end);
            }
        }
        start = end + 3;
    }
}

fn is_goroutine(line: &[u8]) -> bool {
    matches!(line.strip_prefix(b"goroutine "), Some([b'0'..=b'9', .., b']', b':']))
}

/// Blank lines belong to the trace only if more of it follows.
fn go(texts: Texts) -> Length {
    let (mut end, mut in_stack) = (1, is_goroutine(texts.get(0).unwrap_or_default()));
    for at in 1.. {
        let line = texts.get(at).ok_or(end)?;
        let is_call = || {
            line.ends_with(b")") && line.split(|&byte| byte == b'(').next().is_some_and(|name| !name.contains(&b' '))
        };
        in_stack |= is_goroutine(line) || line == b"runtime stack:";
        if is_goroutine(line)
            || starts_with_any(line, &["\t", "[signal ", "created by ", "runtime stack:", "...additional frames"])
            || in_stack && is_call() && !is_new_record(line)
        {
            end = at + 1;
        } else if !line.is_empty() || at > end {
            break;
        }
    }
    Ok(end)
}
