//! JSON text without a tree: escaping into a buffer, and walking an object's members as slices.

mod members;

pub use members::{Invalid, is_one_line_value, items, members};

use serde::de::{Deserializer as _, Visitor};
use std::fmt;
use wide::u8x16;

const LANES: usize = 16;

/// One bit for each byte that is a quote, a backslash or a control character, and one for each that is not ASCII.
#[inline(always)]
fn classify(chunk: [u8; LANES]) -> (u32, u32) {
    let bytes = u8x16::from_array(chunk);
    let control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
    let special = control | bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'));
    (special.to_bitmask(), bytes.to_bitmask())
}

/// Whether `padded[..length]` is ASCII that needs no escaping.
#[inline(always)]
pub fn is_plain(padded: &[u8; 2 * LANES], length: usize) -> bool {
    let (&[first, second], _) = padded.as_chunks() else { return false };
    let [(a, b), (c, d)] = [classify(first), classify(second)];
    (a | b | (c | d) << LANES).trailing_zeros() as usize >= length
}

/// Appends `text` as the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD.
pub fn escape(out: &mut Vec<u8>, text: &[u8]) {
    escape_prefix(out, text, text.len());
}

/// [`escape`] for `padded[..length]`. Being free to read past the end lets short values go in one step.
#[inline]
pub fn escape_prefix(out: &mut Vec<u8>, padded: &[u8], length: usize) {
    let start = out.len();
    let has_high_bytes = escape_bytes(out, padded, length);
    if has_high_bytes && simdutf8::basic::from_utf8(&padded[..length]).is_err() {
        out.truncate(start);
        let valid = String::from_utf8_lossy(&padded[..length]);
        escape_bytes(out, valid.as_bytes(), valid.len());
    }
}

#[inline]
fn escape_bytes(out: &mut Vec<u8>, padded: &[u8], length: usize) -> bool {
    let mut at = 0;
    let mut high = 0;
    // Most text has nothing to escape, and then one long copy is fastest.
    for chunks in padded[..length].as_chunks::<{ 2 * LANES }>().0 {
        if !is_plain(chunks, chunks.len()) {
            break;
        }
        at += chunks.len();
    }
    out.extend_from_slice(&padded[..at]);
    while at < length {
        let chunk = padded[at..].first_chunk().copied().unwrap_or_else(|| {
            let mut last = [b' '; LANES];
            last[..length - at].copy_from_slice(&padded[at..length]);
            last
        });
        let (special, not_ascii) = classify(chunk);
        let wanted = (length - at).min(LANES);
        out.extend_from_slice(&chunk);
        // A branch rather than arithmetic, so that the next load need not wait for this comparison.
        if special == 0 && wanted == LANES {
            high |= not_ascii;
            at += LANES;
            continue;
        }
        let plain = (special.trailing_zeros() as usize).min(wanted);
        high |= not_ascii & ((1 << plain) - 1);
        out.truncate(out.len() - LANES + plain);
        at += plain;
        if plain < wanted {
            escape_byte(out, chunk[plain]);
            at += 1;
        }
    }
    high != 0
}

#[inline]
fn escape_byte(out: &mut Vec<u8>, byte: u8) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\t' => out.extend_from_slice(b"\\t"),
        b'\r' => out.extend_from_slice(b"\\r"),
        _ => {
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]])
        }
    }
}

/// Whether `text` takes at most `room` bytes once it is escaped, which can make it six times as long. It may be wrong by
/// the backslashes before quotes.
#[inline]
pub fn fits_escaped(text: &[u8], room: usize) -> bool {
    let controls = || text.iter().filter(|&&byte| byte < b' ').count();
    6 * text.len() <= room || text.len() + 5 * controls() + 2 * invalid_sequences(text) <= room
}

/// Each becomes U+FFFD, which takes three bytes.
pub fn invalid_sequences(bytes: &[u8]) -> usize {
    bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count()
}

/// Appends `text` as a JSON string.
pub fn quote(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    escape(out, text);
    out.push(b'"');
}

/// Appends the text of `string`, a valid JSON string with its quotes. A lone surrogate becomes invalid UTF-8.
pub fn unquote(out: &mut Vec<u8>, string: &[u8]) {
    if !try_unquote(out, string) {
        out.extend_from_slice(string);
    }
}

/// As [`unquote`], but appends nothing and returns `false` if `string` has an escape that JSON lacks.
pub fn try_unquote(out: &mut Vec<u8>, string: &[u8]) -> bool {
    struct Append<'a>(&'a mut Vec<u8>);

    impl Visitor<'_> for Append<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, text: &[u8]) -> Result<(), E> {
            self.0.extend_from_slice(text);
            Ok(())
        }
    }

    serde_json::Deserializer::from_slice(string).deserialize_bytes(Append(out)).is_ok()
}

/// The text of `escaped`, the inside of a JSON string. `scratch` is used only if it has escapes.
#[inline]
pub fn key_text<'a>(escaped: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if !escaped.contains(&b'\\') {
        return escaped;
    }
    scratch.clear();
    unquote(scratch, &[b"\"", escaped, b"\""].concat());
    scratch
}

/// Appends valid JSON without the line ends between its parts.
pub fn on_one_line(out: &mut Vec<u8>, json: &[u8]) {
    out.extend(json.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
}

/// Valid JSON without the line ends between its parts. `scratch` is used only if it has any.
#[inline]
pub fn without_line_ends<'a>(json: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if !spans_lines(json) {
        return json;
    }
    scratch.clear();
    on_one_line(scratch, json);
    scratch
}

/// Whether valid JSON needs [`on_one_line`]. Only an object or an array can.
#[inline]
pub fn spans_lines(json: &[u8]) -> bool {
    matches!(json, [b'{' | b'[', ..]) && memchr::memchr2(b'\n', b'\r', json).is_some()
}

/// Where the string that opens at `open` closes, and whether it has a backslash.
pub fn closing_quote(bytes: &[u8], open: usize) -> Option<(usize, bool)> {
    let mut at = open + 1;
    let mut has_escapes = false;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some((at, has_escapes));
        }
        at += 2;
        has_escapes = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
        let piece = prop_oneof![
            any::<u8>().prop_map(|byte| vec![byte]),
            any::<String>().prop_map(String::into_bytes),
            "[a-z \"\\\\\n]{0,40}".prop_map(String::into_bytes),
        ];
        prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(2000))]

        #[test]
        fn escaping_gives_json_for_the_same_text(text in awkward_bytes(), padding in awkward_bytes()) {
            let mut string = vec![b'"'];
            escape_prefix(&mut string, &[&text[..], &padding].concat(), text.len());
            string.push(b'"');
            let expected = String::from_utf8_lossy(&text);
            prop_assert_eq!(serde_json::from_slice::<String>(&string).unwrap(), expected.clone());
            let mut back = Vec::new();
            unquote(&mut back, &string);
            prop_assert_eq!(back, expected.as_bytes());
        }
    }
}
