use std::collections::HashMap;

/// Cuts `name` to `limit` bytes, ending it with a hash of the whole so that long names stay apart.
pub fn shorten(name: &mut String, limit: usize) {
    if name.len() > limit {
        let hash = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(limit - hash.len()));
        *name += &hash;
    }
}

/// A name for each event of a batch, which many of them share.
#[derive(Clone, Default)]
pub struct NameNumbers {
    numbers: HashMap<Vec<u8>, u32>,
    pub names: Vec<Vec<u8>>,
    /// For each event, the place of its name in `names`.
    pub of_event: Vec<u32>,
}

impl NameNumbers {
    /// Notes the next event's name.
    #[inline]
    pub fn push(&mut self, name: &[u8]) {
        let same_as_last = self.of_event.last().filter(|&&last| self.names[last as usize] == name);
        let number = same_as_last.or_else(|| self.numbers.get(name)).copied().unwrap_or_else(|| {
            self.numbers.insert(name.into(), self.names.len() as u32);
            self.names.push(name.into());
            self.names.len() as u32 - 1
        });
        self.of_event.push(number);
    }

    #[inline]
    pub fn name_of(&self, event: usize) -> &[u8] {
        &self.names[self.of_event[event] as usize]
    }
}
