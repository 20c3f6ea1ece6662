/// Some of a file's bytes.
#[derive(Default)]
pub struct Slice {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Slice {
    pub(super) fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    pub(super) fn read_at(&self, offset: u64, into: &mut [u8]) -> usize {
        let skip = offset.checked_sub(self.offset);
        let available = skip.and_then(|skip| self.bytes.get(skip as usize..)).unwrap_or_default();
        let length = available.len().min(into.len());
        into[..length].copy_from_slice(&available[..length]);
        length
    }

    /// Drops what is far before `offset`, and keeps at least `keep` bytes of what is near.
    pub(super) fn trim_before(&mut self, offset: u64, keep: usize) {
        let behind = (offset - self.offset).min(self.bytes.len() as u64) as usize;
        if behind > 2 * keep {
            self.bytes.drain(..behind - keep);
            self.offset += (behind - keep) as u64;
        }
    }
}
