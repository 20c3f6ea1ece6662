//! MessagePack, read in place as tokens and written out as JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use millrace_event::{json, limits, time};
use rmp::Marker;
use std::io::Write;

use super::rejection::Rejection;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Nil,
    Bool(bool),
    Integer(i128),
    Single(f32),
    Double(f64),
    /// A string or binary. Fluentd's clients use either for both.
    Bytes(&'a [u8]),
    Extension(u8, &'a [u8]),
    Array(usize),
    Map(usize),
}

pub enum Unreadable {
    /// The token needs this many bytes more.
    Short(usize),
    Reserved,
}

impl From<Unreadable> for Rejection {
    fn from(error: Unreadable) -> Self {
        Self::malformed(match error {
            Unreadable::Short(_) => "MessagePack is cut short",
            Unreadable::Reserved => "not MessagePack",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Tokens<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], Unreadable> {
        self.0.split_off(..length).ok_or_else(|| Unreadable::Short(length - self.0.len()))
    }

    #[inline]
    fn unsigned(&mut self, width: usize) -> Result<u64, Unreadable> {
        Ok(self.take(width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Token<'a>, Unreadable> {
        let byte = self.take(1)?[0];
        // In each family, one marker after another doubles the width.
        let width = |first: Marker, smallest: usize| smallest << (byte - first.to_u8());
        let mut sized = |width| self.unsigned(width).map(|length| length as usize);
        Ok(match Marker::from_u8(byte) {
            Marker::FixStr(length) => Token::Bytes(self.take(length.into())?),
            Marker::FixPos(value) => Token::Integer(value.into()),
            Marker::FixNeg(value) => Token::Integer(value.into()),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
                Token::Integer(self.unsigned(width(Marker::U8, 1))?.into())
            }
            Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => {
                let unused = 64 - 8 * width(Marker::I8, 1);
                Token::Integer(((self.unsigned(width(Marker::I8, 1))? << unused).cast_signed() >> unused).into())
            }
            Marker::F32 => Token::Single(f32::from_bits(self.unsigned(4)? as u32)),
            Marker::F64 => Token::Double(f64::from_bits(self.unsigned(8)?)),
            Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                Token::Bytes(sized(width(Marker::Str8, 1)).and_then(|length| self.take(length))?)
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                Token::Bytes(sized(width(Marker::Bin8, 1)).and_then(|length| self.take(length))?)
            }
            Marker::Array16 | Marker::Array32 => Token::Array(sized(width(Marker::Array16, 2))?),
            Marker::Map16 | Marker::Map32 => Token::Map(sized(width(Marker::Map16, 2))?),
            Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => {
                sized(width(Marker::Ext8, 1)).and_then(|length| self.extension(length))?
            }
            Marker::FixExt1 | Marker::FixExt2 | Marker::FixExt4 | Marker::FixExt8 | Marker::FixExt16 => {
                self.extension(width(Marker::FixExt1, 1))?
            }
            Marker::Reserved => return Err(Unreadable::Reserved),
        })
    }

    fn extension(&mut self, length: usize) -> Result<Token<'a>, Unreadable> {
        self.take(length + 1).map(|bytes| Token::Extension(bytes[0], &bytes[1..]))
    }

    /// Passes over `count` whole values, and returns their bytes.
    pub fn skip(&mut self, mut count: usize) -> Result<&'a [u8], Unreadable> {
        let start = self.0;
        while count > 0 {
            count = count - 1 + self.next()?.children();
        }
        Ok(&start[..start.len() - self.0.len()])
    }

    /// Writes the value that begins with `token`, unless `out` would have more than `room` bytes.
    pub fn write_json(&mut self, token: Token, out: &mut Vec<u8>, depth: usize, room: usize) -> Result<(), Rejection> {
        if depth > limits::NESTING {
            return Err(Rejection::TooDeep);
        }
        check_room(out, b"", room)?;
        match token {
            Token::Nil => out.extend_from_slice(b"null"),
            Token::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Token::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Token::Single(value) if value.is_finite() => {
                serde_json::to_writer(out, &value).map_err(std::io::Error::from)?
            }
            Token::Double(value) if value.is_finite() => {
                serde_json::to_writer(out, &value).map_err(std::io::Error::from)?
            }
            Token::Single(value) => write!(out, "\"{value}\"")?,
            Token::Double(value) => write!(out, "\"{value}\"")?,
            Token::Bytes(text) => check_room(out, text, room).map(|()| json::quote(out, text))?,
            Token::Extension(_, bytes) => match token.time() {
                Some(time) => json::quote(out, time::Rfc3339::default().format(time)),
                None => json::quote(out, STANDARD.encode(bytes).as_bytes()),
            },
            Token::Array(length) | Token::Map(length) => {
                let is_map = matches!(token, Token::Map(_));
                out.push(if is_map { b'{' } else { b'[' });
                for item in 0..length {
                    out.extend((item > 0).then_some(b','));
                    if is_map {
                        let mut scratch = Vec::new();
                        let key = self.key(&mut scratch, depth, room)?;
                        check_room(out, key, room)?;
                        json::quote(out, key);
                        out.push(b':');
                    }
                    let value = self.next()?;
                    self.write_json(value, out, depth + 1, room)?;
                }
                out.push(if is_map { b'}' } else { b']' });
            }
        }
        Ok(())
    }

    /// A map's next key as text. One that is not a string is written to `scratch`.
    #[inline]
    pub fn key<'s>(&mut self, scratch: &'s mut Vec<u8>, depth: usize, room: usize) -> Result<&'s [u8], Rejection>
    where
        'a: 's,
    {
        match self.next()? {
            Token::Bytes(text) => Ok(text),
            // Each level of these would double the escaping.
            Token::Map(_) | Token::Array(_) if depth > 0 => Err(Rejection::malformed("a key is a map or an array")),
            other => {
                scratch.clear();
                self.write_json(other, scratch, depth + 1, room).map(|()| &scratch[..])
            }
        }
    }
}

#[inline]
fn check_room(out: &[u8], text: &[u8], room: usize) -> Result<(), Rejection> {
    let is_within = room.checked_sub(out.len()).is_some_and(|free| json::fits_escaped(text, free));
    is_within.then_some(()).ok_or(Rejection::MESSAGE_TOO_LARGE)
}

impl Token<'_> {
    pub fn children(self) -> usize {
        match self {
            Self::Array(length) => length,
            Self::Map(length) => 2 * length,
            _ => 0,
        }
    }

    /// Seconds since 1970 (or finer, if too large for that), or Fluentd's `EventTime`. Zero is no time.
    pub fn time(self) -> Option<i64> {
        let time = match self {
            Self::Extension(0, &[a, b, c, d, e, f, g, h]) => {
                i64::from(u32::from_be_bytes([a, b, c, d])) * time::SECOND + i64::from(u32::from_be_bytes([e, f, g, h]))
            }
            Self::Integer(seconds @ 0..=0xffff_ffff) => seconds as i64 * time::SECOND,
            Self::Integer(finer) => time::parse_instant(itoa::Buffer::new().format(finer).as_bytes())?,
            // Through its digits, so that .123 does not become .122999906.
            Self::Double(seconds) => time::parse_instant(format!("{seconds}").as_bytes())?,
            Self::Single(seconds) => time::parse_instant(format!("{seconds}").as_bytes())?,
            _ => return None,
        };
        (time > 0).then_some(time)
    }
}
