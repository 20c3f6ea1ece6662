//! Cells in the form of HBase's `KeyValueCodec`, which travels beside a call's protobuf message.

use bytes::{Buf, BufMut};

const PUT: u8 = 4;

pub struct Cell<'a> {
    pub row: &'a [u8],
    pub family: &'a [u8],
    pub qualifier: &'a [u8],
    /// Milliseconds since 1970.
    pub time: i64,
    pub value: &'a [u8],
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let key = 2 + self.row.len() + 1 + self.family.len() + self.qualifier.len() + 8 + 1;
        out.reserve(12 + key + self.value.len());
        for length in [8 + key + self.value.len(), key, self.value.len()] {
            out.extend_from_slice(&(length as u32).to_be_bytes());
        }
        out.extend_from_slice(&(self.row.len() as u16).to_be_bytes());
        out.extend_from_slice(self.row);
        out.put_u8(self.family.len() as u8);
        out.extend_from_slice(self.family);
        out.extend_from_slice(self.qualifier);
        out.extend_from_slice(&self.time.to_be_bytes());
        out.push(PUT);
        out.extend_from_slice(self.value);
    }

    /// Takes the first cell off `block`. `None` at its end, or if it is malformed.
    pub fn read(block: &mut &'a [u8]) -> Option<Self> {
        let length = block.try_get_u32().ok()? as usize;
        let mut cell = block.split_off(..length)?;
        let key_length = cell.try_get_u32().ok()? as usize;
        let value_length = cell.try_get_u32().ok()? as usize;
        let mut key = cell.split_off(..key_length)?;
        let row_length = key.try_get_u16().ok()?.into();
        let row = key.split_off(..row_length)?;
        let family_length = key.try_get_u8().ok()?.into();
        let family = key.split_off(..family_length)?;
        let qualifier = key.split_off(..key.len().checked_sub(9)?)?;
        Some(Self { row, family, qualifier, time: key.get_i64(), value: cell.get(..value_length)? })
    }
}

/// The number of cells in a block that we have written.
pub fn count(mut block: &[u8]) -> i32 {
    let mut cells = 0;
    while let Ok(length) = block.try_get_u32() {
        block.advance(length as usize);
        cells += 1;
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(256))]

        #[test]
        fn cells_read_back_and_a_cut_one_does_not(row: Vec<u8>, qualifier: Vec<u8>, time: i64, value: Vec<u8>, cut: prop::sample::Index) {
            let mut block = Vec::new();
            Cell { row: &row, family: b"cf", qualifier: &qualifier, time, value: &value }.write(&mut block);
            let cell = Cell::read(&mut &block[..]).unwrap();
            prop_assert_eq!((cell.row, cell.family, cell.qualifier, cell.time, cell.value), (&row[..], &b"cf"[..], &qualifier[..], time, &value[..]));
            prop_assert!(Cell::read(&mut &block[..cut.index(block.len())]).is_none());
        }
    }
}
