//! Protobuf's wire format, for what is read or written once per event. Generated types would allocate for each.

use crate::avro::{Malformed, Reader, put_varint};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// A message's fields, each with its number. It ends after an error.
pub fn fields(message: &[u8]) -> impl Iterator<Item = Result<(u64, Wire<'_>), Malformed>> {
    let mut reader = Reader(message);
    std::iter::from_fn(move || (!reader.0.is_empty()).then(|| field(&mut reader).inspect_err(|_| reader.0 = &[])))
}

/// The messages or strings of one repeated field.
pub fn repeated(message: &[u8], number: u64) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    fields(message).filter_map(move |field| match field {
        Ok((found, Wire::Bytes(bytes))) if found == number => Some(Ok(bytes)),
        other => other.err().map(Err),
    })
}

/// A message or string, which is empty if it is absent.
pub fn single(message: &[u8], number: u64) -> Result<&[u8], Malformed> {
    repeated(message, number).last().unwrap_or(Ok(&[]))
}

/// A number, which is 0 if it is absent.
pub fn number(message: &[u8], number: u64) -> Result<u64, Malformed> {
    fields(message).try_fold(0, |last, field| match field? {
        (found, Wire::Varint(value)) if found == number => Ok(value),
        _ => Ok(last),
    })
}

#[inline(always)]
fn field<'a>(reader: &mut Reader<'a>) -> Result<(u64, Wire<'a>), Malformed> {
    let key = reader.varint()?;
    let length = match key & 7 {
        0 => return Ok((key >> 3, Wire::Varint(reader.varint()?))),
        1 => 8,
        2 => reader.varint()? as usize,
        5 => 4,
        _ => return Err(Malformed::new("it is not protobuf")),
    };
    let bytes;
    (bytes, reader.0) =
        reader.0.split_at_checked(length).ok_or_else(|| Malformed::new("a protobuf field is cut short"))?;
    let value = match (key & 7, bytes.first_chunk(), bytes.first_chunk()) {
        (1, Some(&eight), _) => Wire::Fixed64(u64::from_le_bytes(eight)),
        (5, _, Some(&four)) => Wire::Fixed32(u32::from_le_bytes(four)),
        _ => Wire::Bytes(bytes),
    };
    Ok((key >> 3, value))
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, number: u64, value: Wire) {
    match value {
        Wire::Varint(value) => {
            put_varint(out, number << 3);
            put_varint(out, value);
        }
        Wire::Fixed64(value) => {
            put_varint(out, number << 3 | 1);
            out.extend(value.to_le_bytes());
        }
        Wire::Bytes(bytes) => {
            put_header(out, number, bytes.len());
            out.extend_from_slice(bytes);
        }
        Wire::Fixed32(value) => {
            put_varint(out, number << 3 | 5);
            out.extend(value.to_le_bytes());
        }
    }
}

/// What stands before a message or a string of this length.
#[inline(always)]
pub fn put_header(out: &mut Vec<u8>, number: u64, length: usize) {
    put_varint(out, number << 3 | 2);
    put_varint(out, length as u64);
}

/// The length of a message or a string with its header, for a field number below 16.
#[inline]
pub fn with_header(length: usize) -> usize {
    2 + (length | 1).ilog2() as usize / 7 + length
}

/// With U+FFFD for bytes that are not UTF-8, for which a reader would refuse the whole message.
#[inline(always)]
pub fn put_text(out: &mut Vec<u8>, number: u64, text: &[u8]) {
    if text.is_ascii() {
        put(out, number, Wire::Bytes(text));
    } else {
        put(out, number, Wire::Bytes(String::from_utf8_lossy(text).as_bytes()));
    }
}

/// A field whose length is known only once it is written.
#[inline]
pub fn put_nested<T>(out: &mut Vec<u8>, number: u64, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_header(out, number, 0);
    let start = out.len();
    let written = write(out);
    let (end, length) = (out.len(), out.len() - start);
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        put_varint(out, length as u64);
        let mut header = [0; 10];
        let header = &mut header[..out.len() - end];
        header.copy_from_slice(&out[end..]);
        out.pop();
        out.copy_within(start..end, start - 1 + header.len());
        out[start - 1..][..header.len()].copy_from_slice(header);
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_field_of_any_length_is_as_if_its_length_had_been_known() {
        for length in [0, 1, 127, 128, 16_383, 16_384, 3_000_000] {
            let bytes: Vec<_> = (0..length).map(|at| at as u8).collect();
            let (mut known, mut nested) = (vec![8, 1], vec![8, 1]);
            put(&mut known, 2, Wire::Bytes(&bytes));
            put_nested(&mut nested, 2, |out| out.extend(&bytes));
            assert!(known == nested && single(&nested, 2).unwrap() == bytes, "{length}");
            assert_eq!(with_header(length), known.len() - 2);
            assert!(single(&nested[..nested.len() - 1], 2).is_err());
        }
    }
}
