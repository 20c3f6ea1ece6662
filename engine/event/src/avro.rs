//! Avro's binary encoding. Structured records go through apache-avro; what is read once per event
//! or must not be copied goes through [`Reader`] and the `put_` functions.

use apache_avro::{Schema, reader::datum::GenericDatumReader, writer::datum::GenericDatumWriter};
use serde::{Serialize, de::DeserializeOwned};
use std::{borrow::Cow, marker::PhantomData};

/// No field of a handshake or an envelope comes near this, and a peer's lengths are not trusted.
const LARGEST_ALLOCATION: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct Malformed(pub Cow<'static, str>);

impl Malformed {
    pub fn new(what: impl Into<Cow<'static, str>>) -> Self {
        Self(what.into())
    }
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn put_long(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// A string, with U+FFFD for bytes that are not UTF-8.
#[inline]
pub fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    if text.is_ascii() { put_bytes(out, text) } else { put_bytes(out, String::from_utf8_lossy(text).as_bytes()) }
}

/// Decodes from the front of a slice, borrowing from it.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for (at, &byte) in self.0.iter().enumerate().take(10) {
            value |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 {
                self.0 = &self.0[at + 1..];
                return Ok(value);
            }
        }
        Err(Malformed::new("a number is cut short or too long"))
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn length(&mut self) -> Result<usize, Malformed> {
        self.long()?.try_into().map_err(|_| Malformed::new("a length is negative"))
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed::new("a value is longer than its message"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed::new("a string is not UTF-8"))
    }

    /// Calls `item` for each item of an array or entry of a map. Each must consume input.
    pub fn items<E: From<Malformed>>(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }
}

/// Encodes and decodes a `T` under its schema. Meant for a `static`, as it leaks the schema.
pub struct Datum<T> {
    reader: GenericDatumReader<'static>,
    writer: GenericDatumWriter<'static>,
    value: PhantomData<fn(T) -> T>,
}

impl<T: Serialize + DeserializeOwned> Datum<T> {
    pub fn new(schema: &str) -> Self {
        apache_avro::util::max_allocation_bytes(LARGEST_ALLOCATION);
        let schema = Box::leak(Box::new(Schema::parse_str(schema).expect("a built-in schema parses")));
        Self {
            reader: GenericDatumReader::builder(schema).build().expect("a built-in schema resolves"),
            writer: GenericDatumWriter::builder(schema).build().expect("a built-in schema resolves"),
            value: PhantomData,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, value: &T) {
        self.writer.write_ser(out, value).expect("a type matches its built-in schema");
    }

    pub fn read(&self, from: &mut Reader) -> Result<T, Malformed> {
        self.reader.read_deser(&mut from.0).map_err(|error| Malformed::new(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::sync::LazyLock;

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(256))]

        #[test]
        fn primitives_agree_with_apache_avro(numbers: Vec<i64>) {
            static LONGS: LazyLock<Datum<Vec<i64>>> = LazyLock::new(|| Datum::new(r#"{"type":"array","items":"long"}"#));
            let mut theirs = Vec::new();
            LONGS.write(&mut theirs, &numbers);
            let mut read = Vec::new();
            Reader(&theirs).items(|item| item.long().map(|number| read.push(number))).unwrap();
            prop_assert_eq!(&read, &numbers);

            let mut ours = Vec::new();
            for &number in &numbers {
                put_long(&mut ours, 1);
                put_long(&mut ours, number);
            }
            ours.push(0);
            prop_assert_eq!(LONGS.read(&mut Reader(&ours)).unwrap(), numbers);
        }
    }
}
