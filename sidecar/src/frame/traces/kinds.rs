//! What a line is, going by that line alone.

use memchr::{
    memchr, memchr_iter,
    memmem::{self, Finder},
};
use std::sync::LazyLock;

use super::{go, python};

pub fn starts_with_any(line: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| line.starts_with(prefix.as_bytes()))
}

#[inline]
pub fn is_json(line: &[u8]) -> bool {
    matches!(line, [b'{', .., b'}'])
}

/// Without the colour codes at its start.
#[inline]
pub fn uncoloured(mut line: &[u8]) -> &[u8] {
    while let [0x1b, b'[', rest @ ..] = line {
        line = memchr(b'm', rest).map_or(&[], |end| &rest[end + 1..]);
    }
    line
}

#[inline]
pub fn is_indented(line: &[u8]) -> bool {
    matches!(uncoloured(line), [b' ' | b'\t', ..])
}

pub fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii_start().is_empty()
}

fn start_of(line: &[u8]) -> &[u8] {
    &line[..line.len().min(80)]
}

fn starts_with_level(line: &[u8]) -> bool {
    let (word, rest) = line.split_at(line.iter().take(9).take_while(|byte| byte.is_ascii_alphabetic()).count());
    match word {
        b"INFO" | b"WARN" | b"WARNING" | b"ERROR" | b"ERRO" | b"DEBUG" | b"TRACE" | b"FATAL" | b"CRITICAL" => true,
        b"info" | b"warn" | b"error" | b"debug" | b"fail" | b"dbug" | b"trce" | b"crit" => {
            matches!(rest, [b':' | b']', ..])
        }
        b"time" | b"level" | b"ts" => rest.starts_with(b"="),
        _ => false,
    }
}

/// Whether it begins as a logger's line does: with a time or a level.
#[inline]
pub fn has_header(line: &[u8]) -> bool {
    let start = start_of(uncoloured(line).trim_ascii_start());
    let bare = start.strip_prefix(b"[").unwrap_or(start);
    let is_clock = |at: usize| {
        matches!(start[at.max(1) - 1..], [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':' | b'A' | b'P', ..])
    };
    let after_thread = || memchr(b']', bare).filter(|_| start[0] == b'[').map(|end| bare[end + 1..].trim_ascii_start());
    matches!(bare, [b'1' | b'2', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-' | b'/', ..])
        || starts_with_level(bare)
        || !is_indented(line) && memchr_iter(b':', &start[..start.len().min(48)]).any(is_clock)
        || after_thread().is_some_and(starts_with_level)
}

/// Whether a logger's line has the level INFO. An uncaught exception that follows one has nothing to do with it.
pub fn is_routine(line: &[u8]) -> bool {
    static INFO: LazyLock<[Finder; 4]> = LazyLock::new(|| ["INF", "[info", "=info", "info:"].map(Finder::new));
    static OTHERS: LazyLock<[Finder; 8]> =
        LazyLock::new(|| ["ERR", "WARN", "FATAL", "CRIT", "DEBUG", "SEVERE", "error", "warn"].map(Finder::new));
    let place = |words: &[Finder]| words.iter().filter_map(|word| word.find(start_of(line))).min();
    matches!(line, [b'I', b'0' | b'1', ..])
        || place(&*INFO).is_some_and(|at| place(&*OTHERS).is_none_or(|other| at < other))
}

/// What no message goes on with: a logger's line, or a crash of its own.
#[inline]
pub fn is_new_record(line: &[u8]) -> bool {
    has_header(line) || is_json(line) || is_crash(line) || go::is_panic(line) || python::opens(line)
}

pub fn is_crash(line: &[u8]) -> bool {
    match line.first() {
        Some(b'E' | b'U' | b'P' | b'F') => starts_with_any(
            line,
            &[
                "Exception in thread ",
                "Unhandled exception",
                "Unhandled Exception",
                "Uncaught ",
                "PHP Fatal ",
                "Fatal error: ",
            ],
        ),
        Some(b't') if is_rust_panic(line) => true,
        _ => is_node_location(line) || is_ruby_error(line),
    }
}

pub fn is_rust_panic(line: &[u8]) -> bool {
    line.starts_with(b"thread '") && memmem::find(line, b" panicked at ").is_some()
}

/// `FILE:LINE:in 'METHOD'`, and then what this returns.
#[inline]
pub fn after_ruby_location(line: &[u8]) -> Option<&[u8]> {
    let (place, method) = line.split_at(memchr(b' ', line)?);
    let is_place = matches!(place, [.., b'0'..=b'9', b':', b'i', b'n']);
    let method = method.get(2..).filter(|_| is_place && matches!(method[1], b'`' | b'\''))?;
    Some(&method[memchr(b'\'', method)? + 1..])
}

#[inline]
pub fn is_ruby_error(line: &[u8]) -> bool {
    after_ruby_location(line).is_some_and(|rest| rest.starts_with(b": "))
}

/// `java.io.IOException: x`, `TypeError [CODE]: x`, `Shop::Failure (x)`, or a class of any name in a package.
#[inline]
pub fn is_exception(line: &[u8]) -> bool {
    let line = uncoloured(line);
    let mut length = 0;
    loop {
        length +=
            line[length..].iter().take_while(|&byte| byte.is_ascii_alphanumeric() || b"._$`+\\".contains(byte)).count();
        if !line[length..].starts_with(b"::") {
            break;
        }
        length += 2;
    }
    let (name, rest) = line.split_at(length);
    if !matches!(rest, [] | [b':' | 0x1b, ..] | [b' ', b'(' | b'[', ..]) {
        return is_crash(line);
    }
    let class = name.rsplit(|byte| b".:".contains(byte)).next().unwrap_or_default();
    let is_in_package =
        class.len() < name.len() && name[0].is_ascii_alphabetic() && class.first().is_some_and(u8::is_ascii_uppercase);
    is_in_package
        || ["Exception", "Error", "Throwable"].iter().any(|end| name.ends_with(end.as_bytes()))
        || is_crash(line)
}

/// Node begins a crash with the file and line, and then shows the source.
pub fn is_node_location(line: &[u8]) -> bool {
    if !starts_with_any(line, &["/", "file://", "node:"]) || line.contains(&b' ') {
        return false;
    }
    let Some(colon) = memchr::memrchr(b':', line) else { return false };
    let (file, number) = line.split_at(colon + 1);
    let is_source = file.starts_with(b"node:") || file.ends_with(b"js:") || file.ends_with(b".ts:");
    is_source && !number.is_empty() && number.iter().all(u8::is_ascii_digit)
}
