//! JSON values as a store sees them: an array is several values of one field, and null is none.

use millrace_event::json;

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Text(&'a [u8]),
    /// A JSON string with its quotes.
    Quoted(&'a [u8]),
    Number(&'a [u8]),
    Boolean,
}

#[derive(Clone, Copy)]
pub enum Element<'a> {
    Scalar(Scalar<'a>),
    Object(&'a [u8]),
}

/// Whole numbers up to here are exact in a `double`.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

impl<'a> Scalar<'a> {
    /// As it is written, with any escapes.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(bytes) | Self::Number(bytes) => bytes,
            Self::Quoted(string) => &string[1..string.len() - 1],
            Self::Boolean => b"true",
        }
    }

    pub fn parse<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    /// Whether it is a whole number of which a `double` would lose digits.
    #[inline]
    pub fn is_long_integer(self) -> bool {
        let digits = self.bytes().strip_prefix(b"-").unwrap_or(self.bytes());
        digits.len() > 15
            && digits.iter().all(u8::is_ascii_digit)
            && self.parse::<i64>().is_none_or(|number| number.unsigned_abs() > EXACT_IN_DOUBLE)
    }

    /// The store counts UTF-16 units.
    #[inline]
    pub fn is_longer_than(self, limit: usize) -> bool {
        if self.bytes().len() <= limit {
            return false;
        }
        let is_longer = |text: &[u8]| String::from_utf8_lossy(text).encode_utf16().nth(limit).is_some();
        match self {
            Self::Quoted(_) => is_longer(json::key_text(self.bytes(), &mut Vec::new())),
            _ => is_longer(self.bytes()),
        }
    }
}

/// The values in valid JSON, out of any arrays.
#[inline]
pub fn elements(json: &[u8]) -> impl Iterator<Item = Element<'_>> {
    let is_array = json.first() == Some(&b'[');
    let mut rest = json;
    std::iter::from_fn(move || {
        loop {
            let start = rest.iter().position(|byte| !matches!(byte, b'[' | b']' | b',' | ..=b' '))?;
            rest = &rest[start..];
            let (value, after) = rest.split_at(if is_array { length_of_first(rest)? } else { rest.len() });
            rest = after;
            return Some(match value {
                [b'n', ..] => continue,
                [b'{', ..] => Element::Object(value),
                [b'"', _, ..] => Element::Scalar(Scalar::Quoted(value)),
                [b't' | b'f', ..] => Element::Scalar(Scalar::Boolean),
                _ => Element::Scalar(Scalar::Number(value)),
            });
        }
    })
}

/// Of the string, object or literal that `json` begins with.
fn length_of_first(json: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    let mut at = 0;
    loop {
        match json.get(at)? {
            b'"' => at = json::closing_quote(json, at)?.0,
            b'{' => depth += 1,
            b'}' => depth = depth.checked_sub(1)?,
            b',' | b']' | ..=b' ' if depth == 0 => return Some(at),
            _ => {}
        }
        at += 1;
    }
}

/// Calls `visit` with each key, escaped but without its quotes, and each value. Fails for anything but an object.
#[inline]
pub fn members<'a>(object: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
    json::members(str::from_utf8(object).ok()?, |key, value| visit(&key[1..key.len() - 1], value)).ok()
}

/// Empty if there is none.
pub fn member<'a>(object: &'a [u8], name: &str) -> &'a [u8] {
    let mut found = &[][..];
    if !object.is_empty() {
        members(object, |key, value| found = if key == name.as_bytes() { value } else { found });
    }
    found
}

/// Ends an object or an array whose parts each end with a comma.
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// `key` is escaped already.
pub fn write_key(out: &mut Vec<u8>, key: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(key);
    out.extend_from_slice(b"\":");
}
