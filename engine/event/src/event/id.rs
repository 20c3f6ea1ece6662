//! An event's id: 21 bytes in URL-safe base64, which Elasticsearch stores as the bytes themselves.
//!
//! | Bytes | Part | Why |
//! |---|---|---|
//! | 12 | The stream's key | Ids with a shared prefix index faster and take less disk |
//! | 6 | The offset, big-endian | Identical lines stay two events |
//! | 3 | A hash of the content | Lines grouped differently on a second read are not taken for the first |
//!
//! Stores hold these ids, so the layout and the hash may never change.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use xxhash_rust::xxh3::xxh3_64;

use super::Event;
use crate::batch::StreamKey;

pub(super) fn prefix(stream: StreamKey) -> [u8; 16] {
    let mut text = [0; 16];
    URL_SAFE_NO_PAD.encode_slice(stream.0, &mut text).expect("12 bytes make 16 characters");
    text
}

/// The stream's key and the offset in an id.
pub fn parse_id(id: &[u8]) -> Option<(StreamKey, u64)> {
    let mut bytes = [0; 21];
    URL_SAFE_NO_PAD.decode_slice(id, &mut bytes).ok().filter(|&length| length == 21)?;
    let offset = bytes[12..18].iter().fold(0, |offset, &byte| offset << 8 | u64::from(byte));
    Some((StreamKey(*bytes.first_chunk()?), offset))
}

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// The end of the id of an event with this content: its message, then each field's key and value.
#[inline]
pub fn id_hash(content: &[u8]) -> [u8; 4] {
    let hash = xxh3_64(content);
    std::array::from_fn(|digit| DIGITS[(hash >> (6 * digit)) as usize & 63])
}

/// A hash that came with an event goes into requests as it is.
pub(super) fn checked_hash(text: &[u8]) -> Option<[u8; 4]> {
    text.try_into().ok().filter(|_| text.iter().all(|digit| DIGITS.contains(digit)))
}

impl Event {
    /// A hex digit that depends only on the id, to spread rows over a store's ranges.
    pub fn salt(&self) -> u8 {
        b"0123456789abcdef"[xxh3_64(&self.id()) as usize % 16]
    }

    #[inline]
    pub fn id(&self) -> [u8; 28] {
        let mut id = [0; 28];
        id[..16].copy_from_slice(&self.id_prefix);
        for digit in 0..8 {
            id[16 + digit] = DIGITS[(self.offset >> (42 - 6 * digit)) as usize & 63];
        }
        id[24..].copy_from_slice(&self.id_hash.unwrap_or_else(|| id_hash(self.bytes(self.content))));
        id
    }
}
