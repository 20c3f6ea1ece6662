use std::ops::Range;

/// Parts of a text, each with what is to stand in its place. They may come in any order, and overlap.
#[derive(Clone, Default)]
pub struct Edits {
    /// The part of the text, and that of `replacements`.
    list: Vec<(Range<usize>, Range<usize>)>,
    replacements: Vec<u8>,
}

impl Edits {
    pub fn clear(&mut self) {
        self.list.clear();
        self.replacements.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        size_of_val(&self.list[..]) + self.replacements.len()
    }

    pub fn add<'a>(&mut self, part: Range<usize>, replacement: impl IntoIterator<Item = &'a [u8]>) {
        let start = self.replacements.len();
        replacement.into_iter().for_each(|bytes| self.replacements.extend_from_slice(bytes));
        self.list.push((part, start..self.replacements.len()));
    }

    /// Whether one of the first `count`, which were added in order, covers `part`.
    pub fn covers(&self, count: usize, part: Range<usize>) -> bool {
        let earlier = self.list[..count].partition_point(|(edit, _)| edit.start <= part.start);
        self.list[..earlier].last().is_some_and(|(edit, _)| edit.end >= part.end)
    }

    /// Parts that overlap go together, for the replacement of the first.
    pub fn apply(&mut self, text: &[u8], out: &mut Vec<u8>) {
        self.list.sort_unstable_by_key(|(part, replacement)| (part.start, replacement.start));
        let mut copied = 0;
        for (part, replacement) in self.list.drain(..) {
            if part.start >= copied {
                out.extend_from_slice(&text[copied..part.start]);
                out.extend_from_slice(&self.replacements[replacement]);
            }
            copied = copied.max(part.end);
        }
        out.extend_from_slice(&text[copied..]);
    }
}
