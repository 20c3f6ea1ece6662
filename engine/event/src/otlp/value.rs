//! `AnyValue` and `KeyValue`, to and from JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use std::borrow::Cow;

use crate::{
    avro::Malformed,
    json, limits,
    protobuf::{self, Wire, put, put_header, put_nested, put_text, with_header},
};

pub const STRING: u64 = 1;
pub const BOOL: u64 = 2;
pub const INT: u64 = 3;
pub const DOUBLE: u64 = 4;
pub const ARRAY: u64 = 5;
pub const LIST_OF_PAIRS: u64 = 6;
pub const BYTES: u64 = 7;
/// Of an array, or of a list of pairs.
pub const ITEMS: u64 = 1;
pub const KEY: u64 = 1;
pub const VALUE: u64 = 2;

/// Each level is three messages, and protobuf's readers stop at 100.
const DEEPEST_SENT: usize = 24;

/// An `AnyValue`, by the last field that it has.
#[derive(Clone, Copy)]
pub struct Any<'a>(Option<(u64, Wire<'a>)>);

impl<'a> Any<'a> {
    #[inline]
    pub fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        protobuf::fields(message).last().transpose().map(Self)
    }

    #[inline]
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Some((STRING, Wire::Bytes(text))) = self.0 { Some(text) } else { None }
    }

    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }

    /// JSON has no bytes, and no numbers that are not finite, so those become strings. `out` may grow to `room`.
    pub fn write_json(self, out: &mut Vec<u8>, depth: usize, room: usize) -> Result<(), Malformed> {
        match self.0 {
            _ if depth >= limits::NESTING => return Err(Malformed::new("values are nested too deep")),
            _ if out.len() > room => return Err(too_large()),
            Some((STRING, Wire::Bytes(text))) => quote(out, text, room)?,
            Some((BOOL, Wire::Varint(value))) => out.extend_from_slice(if value == 0 { b"false" } else { b"true" }),
            Some((INT, Wire::Varint(value))) => out.extend(itoa::Buffer::new().format(value as i64).as_bytes()),
            Some((DOUBLE, Wire::Fixed64(bits))) => match f64::from_bits(bits) {
                number if number.is_finite() => serde_json::to_writer(out, &number).expect("writing to memory"),
                number => json::quote(out, number.to_string().replace("inf", "Infinity").as_bytes()),
            },
            Some((BYTES, Wire::Bytes(bytes))) => json::quote(out, STANDARD.encode(bytes).as_bytes()),
            Some((LIST_OF_PAIRS, Wire::Bytes(list))) => write_object(out, list, ITEMS, depth, room)?,
            Some((ARRAY, Wire::Bytes(array))) => {
                out.push(b'[');
                for item in protobuf::repeated(array, ITEMS) {
                    Any::read(item?)?.write_json(out, depth + 1, room)?;
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.push(b']');
            }
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

fn too_large() -> Malformed {
    Malformed::new("a value is over the size of an event, as JSON")
}

pub fn quote(out: &mut Vec<u8>, text: &[u8], room: usize) -> Result<(), Malformed> {
    if !json::fits_escaped(text, room.saturating_sub(out.len())) {
        return Err(too_large());
    }
    json::quote(out, text);
    Ok(())
}

/// A `KeyValue`.
#[inline]
pub fn read_pair(pair: &[u8]) -> Result<(&[u8], Any<'_>), Malformed> {
    let (mut key, mut value) = (&[][..], &[][..]);
    for field in protobuf::fields(pair) {
        match field? {
            (KEY, Wire::Bytes(bytes)) => key = bytes,
            (VALUE, Wire::Bytes(bytes)) => value = bytes,
            _ => {}
        }
    }
    Ok((key, Any::read(value)?))
}

/// The pairs in a field of `message`.
pub fn write_object(
    out: &mut Vec<u8>,
    message: &[u8],
    number: u64,
    depth: usize,
    room: usize,
) -> Result<(), Malformed> {
    out.push(b'{');
    for pair in protobuf::repeated(message, number) {
        let (key, value) = read_pair(pair?)?;
        quote(out, key, room)?;
        out.push(b':');
        value.write_json(out, depth + 1, room)?;
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}

/// The inside of an `AnyValue`, from valid JSON. A whole number that has over 64 bits, and what is nested too deep, stay
/// as they are written, in a string.
pub fn put_json(out: &mut Vec<u8>, value: &[u8], depth: usize) {
    match value {
        [b'"', ..] => put_unquoted(out, STRING, value),
        [b'{' | b'[', ..] if depth >= DEEPEST_SENT => put_text(out, STRING, value),
        [b'{', ..] => put_nested(out, LIST_OF_PAIRS, |out| put_members(out, ITEMS, value, depth + 1)),
        [b'[', ..] => put_nested(out, ARRAY, |out| {
            json::items(value).for_each(|item| put_nested(out, ITEMS, |out| put_json(out, &value[item], depth + 1)));
        }),
        [b'n', ..] => {}
        [first @ (b't' | b'f'), ..] => put(out, BOOL, Wire::Varint((*first == b't').into())),
        _ => put_number(out, str::from_utf8(value).unwrap_or_default()),
    }
}

#[inline]
fn put_number(out: &mut Vec<u8>, text: &str) {
    if let Ok(number) = text.parse::<i64>() {
        return put(out, INT, Wire::Varint(number as u64));
    }
    match text.parse::<f64>().ok().filter(|it| it.is_finite() && text.contains(['.', 'e', 'E'])) {
        Some(number) => put(out, DOUBLE, Wire::Fixed64(number.to_bits())),
        None => put_text(out, STRING, text.as_bytes()),
    }
}

/// A lone surrogate becomes U+FFFD.
#[inline]
fn put_unquoted(out: &mut Vec<u8>, number: u64, string: &[u8]) {
    let inside = &string[1..string.len() - 1];
    if memchr::memchr(b'\\', inside).is_none() {
        return put_text(out, number, inside);
    }
    put_nested(out, number, |out| {
        let start = out.len();
        json::unquote(out, string);
        if let Cow::Owned(mended) = String::from_utf8_lossy(&out[start..]) {
            out.splice(start.., mended.into_bytes());
        }
    });
}

/// A `KeyValue` for each member of a valid JSON object.
pub fn put_members(out: &mut Vec<u8>, number: u64, object: &[u8], depth: usize) {
    let _ = json::members(str::from_utf8(object).unwrap_or_default(), |key, value| {
        put_nested(out, number, |out| {
            put_unquoted(out, KEY, key);
            put_nested(out, VALUE, |out| put_json(out, value, depth));
        });
    });
}

/// A field that is an `AnyValue` with this text.
#[inline]
pub fn put_string(out: &mut Vec<u8>, number: u64, text: &[u8]) {
    if !text.is_ascii() {
        return put_nested(out, number, |out| put_text(out, STRING, text));
    }
    put_header(out, number, with_header(text.len()));
    put(out, STRING, Wire::Bytes(text));
}

#[inline]
pub fn put_text_pair(out: &mut Vec<u8>, number: u64, key: &[u8], text: &[u8]) {
    put_nested(out, number, |out| {
        put_text(out, KEY, key);
        put_string(out, VALUE, text);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::Value;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "(?s).{0,150}".prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 30, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec(("(?s).{0,5}", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn what_a_receiver_could_not_decode_is_never_written() {
        let mut out = Vec::new();
        put_json(&mut out, br#""a\ud83d""#, 0);
        assert!(str::from_utf8(Any::read(&out).unwrap().as_text().unwrap()).is_ok());
        put_json(&mut out, ("[".repeat(60) + &"]".repeat(60)).as_bytes(), 0);
        assert!(out.ends_with(("[".repeat(36) + &"]".repeat(36)).as_bytes()));
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(300))]

        #[test]
        fn a_value_comes_back_with_its_type(value in values()) {
            let (mut encoded, mut back) = (Vec::new(), Vec::new());
            put_json(&mut encoded, value.to_string().as_bytes(), 0);
            Any::read(&encoded).unwrap().write_json(&mut back, 0, usize::MAX).unwrap();
            let read = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap();
            prop_assert_eq!(read(&back), read(value.to_string().as_bytes()));
        }
    }
}
