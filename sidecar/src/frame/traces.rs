//! `multiline: {mode: auto}`: joins Java, .NET, Node, Python and Go stack traces to the line that opened them.

use super::lines::{Group, LINE_TIMEOUT, TRACE_TIMEOUT, Texts};

/// The lines that an exception's message may have before its first frame.
const MESSAGE_LINES: usize = 50;
const PYTHON: &[u8] = b"Traceback (most recent call last):";
const PYTHON_CHAINS: [&str; 2] = ["During handling of the above exception", "The above exception was the direct cause"];

/// The event that begins with the first of `texts`.
#[inline]
pub fn group(texts: Texts) -> Group {
    let first = texts.get(0).unwrap_or_default();
    let next = texts.get(1);
    let cannot_continue = |line: &[u8]| matches!(line, [b'0'..=b'9' | b'{' | b'[' | b'<', ..]);
    if is_json(first) || cannot_continue(first) && next.is_some_and(cannot_continue) {
        return Group::ONE_LINE;
    }
    let after_blank = if next.is_some_and(<[u8]>::is_empty) { 2 } else { 1 };
    let following = texts.get(after_blank).unwrap_or_default();
    let length = if is_python_start(first) {
        python(texts, 0)
    } else if is_go_panic(first) || is_goroutine(first) || is_goroutine(following) {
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

/// The event's number of lines: `Ok` if that is certain, and `Err` if later lines could change it.
type Length = Result<usize, usize>;

fn starts_with_any(line: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| line.starts_with(prefix.as_bytes()))
}

#[inline]
fn is_json(line: &[u8]) -> bool {
    matches!(line, [b'{', .., b'}'])
}

#[inline]
fn is_indented(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', ..])
}

fn could_open_trace(line: &[u8]) -> bool {
    is_python_start(line) || is_frame(line) || is_go_panic(line) || is_goroutine(line)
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
        || is_go_panic(line)
        || is_python_start(line)
}

fn is_crash(line: &[u8]) -> bool {
    starts_with_any(line, &["Exception in thread ", "Unhandled exception", "Unhandled Exception", "Uncaught "])
}

/// `java.io.IOException: x`, `TypeError [CODE]: x`, or a class of any name in a package.
#[inline]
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
    if !starts_with_any(line, &["/", "file://", "node:"]) || line.contains(&b' ') {
        return false;
    }
    let Some(colon) = memchr::memrchr(b':', line) else { return false };
    let (file, number) = line.split_at(colon + 1);
    let is_source = file.starts_with(b"node:") || file.ends_with(b"js:") || file.ends_with(b".ts:");
    is_source && !number.is_empty() && number.iter().all(u8::is_ascii_digit)
}

/// A line that occurs only within a Java, .NET or Node trace.
#[inline]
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

/// Java, .NET and Node.
fn frames(texts: Texts) -> Length {
    let first = texts.get(0).unwrap_or_default();
    let mut end = 1;
    let mut in_trace = is_frame(first);
    loop {
        let previous = texts.get(end - 1).unwrap_or_default();
        let line = texts.get(end).ok_or(end)?;
        if is_frame(line) {
            end += 1;
            in_trace = true;
        } else if in_trace && previous.ends_with(b" {") {
            // Node lists an error's properties after its last frame.
            let close = (end..).find(|&at| texts.get(at).is_none_or(|line| !is_indented(line))).unwrap_or(end);
            return Ok(close + usize::from(texts.get(close).ok_or(close)? == b"}"));
        } else {
            let ahead = if opens_cause(previous) || !in_trace && is_exception(previous) {
                frame_after_message(texts, end)
            } else if in_trace {
                Lookahead::NoFrame
            } else {
                frame_after_exception(texts, end)
            };
            match ahead {
                Lookahead::Frame(at) => end = at,
                Lookahead::NoFrame => return Ok(end),
                Lookahead::OutOfLines => return Err(end),
            }
        }
    }
}

/// An exception's name and message belong to a trace only if a frame follows them.
enum Lookahead {
    Frame(usize),
    NoFrame,
    OutOfLines,
}

/// From the line `at`, which may name an exception, or be a blank before that.
fn frame_after_exception(texts: Texts, mut at: usize) -> Lookahead {
    if texts.get(at).is_some_and(<[u8]>::is_empty) {
        at += 1;
    }
    let Some(line) = texts.get(at) else { return Lookahead::OutOfLines };
    if is_indented(line) || is_exception(line) && !is_crash(line) && !is_node_location(line) {
        frame_after_message(texts, at + 1)
    } else {
        Lookahead::NoFrame
    }
}

/// From the line `start`, which may go on with an exception's message.
fn frame_after_message(texts: Texts, start: usize) -> Lookahead {
    // Node names the exception only after it has shown the source.
    let mut expects_exception = is_node_location(texts.get(0).unwrap_or_default());
    for at in start..start + MESSAGE_LINES {
        let Some(line) = texts.get(at) else { return Lookahead::OutOfLines };
        if is_frame(line) {
            return Lookahead::Frame(at);
        }
        if is_new_record(line) {
            break;
        }
        if is_exception(line) {
            if !expects_exception {
                break;
            }
            expects_exception = false;
        }
    }
    Lookahead::NoFrame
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
        let chain: [fn(&[u8]) -> bool; 4] =
            [<[u8]>::is_empty, |line| starts_with_any(line, &PYTHON_CHAINS), <[u8]>::is_empty, is_python_start];
        for (at, fits) in (end..).zip(chain) {
            if !fits(texts.get(at).ok_or(end)?) {
                return Ok(end);
            }
        }
        start = end + 3;
    }
}

fn is_go_panic(line: &[u8]) -> bool {
    starts_with_any(line, &["panic: ", "fatal error: "])
}

fn is_goroutine(line: &[u8]) -> bool {
    matches!(line.strip_prefix(b"goroutine "), Some([b'0'..=b'9', .., b']', b':']))
}

/// Blank lines belong to the trace only if more of it follows.
fn go(texts: Texts) -> Length {
    let mut end = 1;
    let mut in_stack = is_goroutine(texts.get(0).unwrap_or_default());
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
