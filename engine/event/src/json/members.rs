//! Checks a JSON object and finds its members in one pass. serde_json's raw values take three times as long, so
//! it is asked only to explain a failure, and the tests hold the two to the same verdict.

use std::ops::Range;

use super::{LANES, classify};
use crate::limits::NESTING;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("{0}")]
    Syntax(String),
    #[error("values are nested more than {NESTING} deep")]
    TooDeep,
}

/// Checks that `text` is one JSON object, and calls `member` with each key (in its quotes) and value as written.
#[inline]
pub fn members<'a>(text: &'a str, mut member: impl FnMut(&'a [u8], &'a [u8])) -> Result<(), Invalid> {
    let mut walk = || {
        let bytes = text.as_bytes();
        let mut at = after_blanks(bytes, after(bytes, after_blanks(bytes, 0), b'{')?);
        while bytes.get(at) != Some(&b'}') {
            let key = at..string(bytes, at)?;
            let start = after_colon(bytes, key.end)?;
            let end = if bytes.get(start) == Some(&b'"') { string(bytes, start)? } else { value(bytes, start)? };
            member(&bytes[key], &bytes[start..end]);
            at = after_blanks(bytes, end);
            if bytes.get(at) != Some(&b'}') {
                at = Some(after_blanks(bytes, after(bytes, at, b',')?))
                    .filter(|&next| bytes.get(next) == Some(&b'"'))?;
            }
        }
        (after_blanks(bytes, at + 1) == bytes.len()).then_some(())
    };
    walk().ok_or_else(|| explain(text))
}

/// Whether `json` is one valid value, with no line end in it.
pub fn is_one_line_value(json: &[u8]) -> bool {
    value(json, 0) == Some(json.len()) && !super::spans_lines(json) && simdutf8::basic::from_utf8(json).is_ok()
}

/// Where each value of a valid JSON array is.
pub fn items(array: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = after_blanks(array, 1);
    std::iter::from_fn(move || {
        let item = start..value(array, start)?;
        start = after_blanks(array, after_blanks(array, item.end) + 1);
        Some(item)
    })
}

#[cold]
fn explain(text: &str) -> Invalid {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Err(error) => Invalid::Syntax(error.to_string()),
        Ok(_) if text.trim_start().starts_with('{') => Invalid::TooDeep,
        Ok(_) => Invalid::Syntax("not a JSON object".into()),
    }
}

// Each of these takes where something begins, and returns where it ends.

#[inline(always)]
fn after(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    (*bytes.get(at)? == wanted).then_some(at + 1)
}

#[inline(always)]
fn after_blanks(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\n' | b'\r') = bytes.get(at) {
        at += 1;
    }
    at
}

#[inline(always)]
fn after_colon(bytes: &[u8], at: usize) -> Option<usize> {
    Some(after_blanks(bytes, after(bytes, after_blanks(bytes, at), b':')?))
}

#[inline(always)]
fn string(bytes: &[u8], at: usize) -> Option<usize> {
    let mut at = after(bytes, at, b'"')?;
    loop {
        let rest = bytes.get(at..)?;
        at += match rest.first_chunk().map(|&chunk| classify(chunk).0) {
            Some(0) => {
                at += LANES;
                continue;
            }
            Some(special) => special.trailing_zeros() as usize,
            None => rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))?,
        };
        at += match &bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

#[inline(always)]
fn digits(bytes: &[u8], at: usize) -> Option<usize> {
    let count = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(at + count)
}

#[inline(always)]
fn number(bytes: &[u8], at: usize) -> Option<usize> {
    let at = after(bytes, at, b'-').unwrap_or(at);
    let mut at = after(bytes, at, b'0').or_else(|| digits(bytes, at))?;
    if let Some(fraction) = after(bytes, at, b'.') {
        at = digits(bytes, fraction)?;
    }
    match bytes[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits(bytes, at + 2),
        [b'e' | b'E', ..] => digits(bytes, at + 1),
        _ => Some(at),
    }
}

fn value(bytes: &[u8], mut at: usize) -> Option<usize> {
    // A bit for each open bracket, set for an object.
    let mut open = 0u128;
    let mut depth = 0;
    loop {
        let word = |word: &str| bytes[at..].starts_with(word.as_bytes()).then_some(at + word.len());
        let mut is_first = false;
        at = match *bytes.get(at)? {
            b'"' => string(bytes, at)?,
            bracket @ (b'{' | b'[') if depth < NESTING => {
                open = open << 1 | u128::from(bracket == b'{');
                depth += 1;
                is_first = true;
                at + 1
            }
            b't' => word("true")?,
            b'f' => word("false")?,
            b'n' => word("null")?,
            _ => number(bytes, at)?,
        };
        loop {
            if depth == 0 {
                return Some(at);
            }
            at = after_blanks(bytes, at);
            let Some(next) = after(bytes, at, if open & 1 == 1 { b'}' } else { b']' }) else { break };
            open >>= 1;
            depth -= 1;
            is_first = false;
            at = next;
        }
        if !is_first {
            at = after_blanks(bytes, after(bytes, at, b',')?);
        }
        if open & 1 == 1 {
            at = after_colon(bytes, string(bytes, at)?)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn members_come_as_written() {
        let mut seen = Vec::new();
        let text = |bytes| str::from_utf8(bytes).unwrap();
        members(r#" {"a\n": 1.50, "b" : {"c": [1e400]}} "#, |key, value| seen.push((text(key), text(value)))).unwrap();
        assert_eq!(seen, [(r#""a\n""#, "1.50"), (r#""b""#, r#"{"c": [1e400]}"#)]);
        for bad in ["[]", r#"{"a":1}x"#, r#"{"a":01}"#, r#"{"a":"#, "{1:2}", r#"{"a":1,}"#, r#"{"a":[1,]}"#] {
            assert!(matches!(members(bad, |_, _| ()), Err(Invalid::Syntax(_))), "{bad}");
        }
        let nested = |depth| members(&format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth)), |_, _| ());
        assert_eq!([nested(NESTING), nested(NESTING + 1)], [Ok(()), Err(Invalid::TooDeep)]);
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(20_000))]

        #[test]
        fn the_verdict_is_serde_jsons(edits in prop::collection::vec((0..100usize, 0..2usize, r#"[{}\[\]",:\\ \n\t0-2.eE+\-utn]?"#), 1..3)) {
            let mut text = String::from(r#"{"a long enough key": [ {}, [], -0.5e+3, true, null, {"b": "\u00e9\n", "c": [10]} ], "d": "x", "e":false }"#);
            for (at, removed, added) in edits {
                text.replace_range(at..at + removed, &added);
            }
            let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(members(&text, |_, _| ()).is_ok(), expected, "{}", text);
        }
    }
}
