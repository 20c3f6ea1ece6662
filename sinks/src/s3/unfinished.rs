//! A writer's unfinished objects in memory, put together from its segments.

use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};

use super::segment::{Listed, Segment};
use crate::rolling::staging::{Block, Target};

/// A restart reads them all, and each must be deleted.
const MAX_SEGMENTS: usize = 4096;

#[derive(Clone)]
pub struct File {
    pub target: Target,
    pub blocks: Vec<Bytes>,
    length: u64,
    first_segment: u64,
    /// Another writer may publish it as it is, so it must not grow.
    is_sealed: bool,
}

/// The segments that no file needs. Those that begin a file must go first, and the oldest of them first. Otherwise a file
/// that is published could look whole but shorter, and be published over itself.
#[derive(Clone)]
pub struct Spent {
    pub in_order: Vec<u64>,
    pub then_any: Vec<u64>,
}

struct StoredSegment {
    size: u64,
    begins_a_file: bool,
}

#[derive(Default)]
pub struct Unfinished {
    /// Only those that are whole. One that lacks a block has been published, or no segment of it would be gone.
    pub files: BTreeMap<u64, File>,
    /// By name, which is their order.
    segments: BTreeMap<u64, StoredSegment>,
    size: u64,
}

impl File {
    fn cut_to(&mut self, length: u64) -> bool {
        while self.length > length
            && let Some(block) = self.blocks.pop()
        {
            self.length -= block.len() as u64;
        }
        self.length == length && length > 0
    }
}

impl Unfinished {
    pub fn segment_for(&self, mut blocks: Vec<Block>) -> Segment {
        let list = |file: &File| Listed { target: file.target.clone(), length: file.length, added: 0 };
        let mut files: BTreeMap<_, _> = self.files.iter().map(|(&number, file)| (number, list(file))).collect();
        blocks.sort_by_key(|block| block.number);
        let mut added = Vec::new();
        for Block { number, offset, bytes, target } in blocks {
            files.insert(number, Listed { target, length: offset + bytes.len() as u64, added: bytes.len() as u64 });
            added.push(bytes);
        }
        Segment::new(files, &added)
    }

    /// A name after all that were used.
    pub fn next_name(&self, now: u64) -> u64 {
        self.segments.last_key_value().map_or(now, |(last, _)| now.max(last + 1))
    }

    /// A block takes the place of those that an earlier try left at its offset.
    pub fn add(&mut self, name: u64, segment: &Segment) {
        let mut begins_a_file = false;
        for (number, listed, block) in segment.blocks() {
            let offset = listed.length - listed.added;
            if offset == 0 {
                begins_a_file = true;
                let target = listed.target.clone();
                let file =
                    File { target, blocks: vec![block], length: listed.length, first_segment: name, is_sealed: false };
                self.files.insert(number, file);
            } else if let Some(file) = self.files.get_mut(&number)
                && file.cut_to(offset)
            {
                file.blocks.push(block);
                file.length = listed.length;
            }
        }
        self.size += segment.bytes.len() as u64;
        self.segments.insert(name, StoredSegment { size: segment.bytes.len() as u64, begins_a_file });
    }

    /// Keeps the files that reach these lengths, cut back to them.
    pub fn cut_to(&mut self, lengths: &BTreeMap<u64, u64>) -> BTreeSet<u64> {
        self.files.retain(|number, file| lengths.get(number).is_some_and(|&length| file.cut_to(length)));
        self.files.keys().copied().collect()
    }

    pub fn seal(&mut self) {
        self.files.values_mut().for_each(|file| file.is_sealed = true);
    }

    /// The segments that are needed are all in memory, so past `limit` the older half of them must go.
    pub fn is_due(&self, number: u64, limit: u64) -> bool {
        let is_over = self.size >= limit || self.segments.len() >= MAX_SEGMENTS;
        let middle = || self.segments.keys().nth(self.segments.len() / 2);
        self.files.get(&number).is_some_and(|file| file.is_sealed || is_over && Some(&file.first_segment) <= middle())
    }

    pub fn spent_segments(&self) -> Spent {
        let oldest_needed = self.files.values().map(|file| file.first_segment).min().unwrap_or(u64::MAX);
        let spent = |begins| {
            let lot = self.segments.range(..oldest_needed).filter(|(_, segment)| segment.begins_a_file == begins);
            lot.map(|(&name, _)| name).collect()
        };
        Spent { in_order: spent(true), then_any: spent(false) }
    }

    pub fn forget_segment(&mut self, name: u64) {
        self.size -= self.segments.remove(&name).map_or(0, |segment| segment.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn block(number: u64, offset: usize, bytes: &[u8]) -> Block {
        let target = Target { path: format!("bucket/{number}"), is_parquet: false };
        Block { number, offset: offset as u64, bytes: bytes.to_vec().into(), target }
    }

    /// What a writer that finds only these segments would publish.
    fn adopted(stored: &BTreeMap<u64, Bytes>) -> BTreeMap<u64, Vec<u8>> {
        let mut found = Unfinished::default();
        let mut lengths = BTreeMap::new();
        for (&name, bytes) in stored {
            let segment = Segment::read(bytes.clone()).unwrap();
            lengths = segment.files.iter().map(|(&number, file)| (number, file.length)).collect();
            found.add(name, &segment);
        }
        found.cut_to(&lengths);
        found.files.into_iter().map(|(number, file)| (number, file.blocks.concat())).collect()
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(200))]

        #[test]
        fn at_any_moment_the_segments_give_each_open_file_and_never_a_part_of_a_published_one(
            steps in prop::collection::vec((prop::sample::subsequence(vec![0, 1, 2], 1..=3), 0..5usize), 1..40),
        ) {
            let mut own = Unfinished::default();
            let mut stored = BTreeMap::<u64, Bytes>::new();
            let mut contents = BTreeMap::<u64, Vec<u8>>::new();
            let mut open = [0, 1, 2];
            for (step, (stems, published)) in steps.into_iter().enumerate() {
                let add = |stem: usize| {
                    let content = contents.entry(open[stem]).or_default();
                    content.push(step as u8);
                    block(open[stem], content.len() - 1, &[step as u8])
                };
                let segment = own.segment_for(stems.into_iter().map(add).collect());
                let name = own.next_name(stored.last_key_value().map_or(0, |(last, _)| last + 1));
                own.add(name, &segment);
                stored.insert(name, segment.bytes);
                for number in open.iter_mut().skip(published) {
                    own.files.remove(number);
                    *number += 3;
                }
                let Spent { in_order, then_any } = own.spent_segments();
                let deletions = in_order.into_iter().chain(then_any.into_iter().rev()).map(Some);
                for name in deletions.chain([None]) {
                    let found = adopted(&stored);
                    prop_assert!(own.files.keys().all(|number| found.contains_key(number)));
                    prop_assert!(found.iter().all(|(number, bytes)| *bytes == contents[number]), "{found:?}");
                    name.inspect(|&name| own.forget_segment(name)).map(|name| stored.remove(&name));
                }
            }
        }
    }

    #[test]
    fn a_segment_that_is_cut_or_padded_is_not_read() {
        let bytes = Unfinished::default().segment_for(vec![block(1, 0, b"abc")]).bytes;
        assert!(Segment::read(bytes.clone()).is_some());
        assert!((0..bytes.len()).all(|length| Segment::read(bytes.slice(..length)).is_none()));
        assert!(Segment::read([&bytes[..], b"x"].concat().into()).is_none());
    }
}
