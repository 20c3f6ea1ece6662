//! Makes a ticket's batch group again, from wherever its bytes are now.

use millrace_event::batch::BatchGroup;

use super::{
    Tailer,
    identity::anchor,
    read::{Buffers, Loaded},
};
use crate::{
    frame::{Flush, Mark},
    journal::{Journal, Range},
};

pub enum Recut {
    BatchGroup(BatchGroup),
    /// The file cannot be read just now.
    Later,
    Gone,
}

impl Tailer {
    pub fn recut(&mut self, range: &Range, journal: &mut Journal) -> Recut {
        let &Range::File { stream: id, lane, ref from, ref to, time } = range else { return Recut::Gone };
        let mut buffers = self.buffers.take().unwrap_or_default();
        let mut recut = Recut::Gone;
        for is_second_try in [false, true] {
            if is_second_try {
                self.scan(journal);
            }
            let Some(followed) = self.streams.get(&id) else { break };
            if followed.is_orphan() {
                recut = Recut::Later;
                continue;
            }
            let size = (to.offset - from.offset) as usize;
            let loaded = self
                .load(id, from, size, journal, &mut buffers)
                .and_then(|loaded| Ok((loaded, self.inspect(id, journal)?)));
            let length = journal.state().streams[&id].identity.anchor_length(to.offset);
            let is_whole =
                |it: &Loaded| it.end - it.start == size && anchor(&buffers.bytes[it.end - length..it.end]) == to.anchor;
            recut = match loaded {
                Err(_) | Ok((_, false)) => Recut::Later,
                Ok((Some(loaded), true)) if is_whole(&loaded) => {
                    return self.remake(id, lane, (from, &loaded, to, time), journal, buffers);
                }
                // A copy may lack the last lines. What it has is better than nothing.
                Ok((Some(loaded), true)) if is_second_try && loaded.is_at_end && loaded.end > loaded.start => {
                    return self.remake(id, lane, (from, &loaded, to, time), journal, buffers);
                }
                Ok(_) => Recut::Gone,
            };
        }
        self.buffers = Some(buffers);
        if self.streams.contains_key(&id) { recut } else { Recut::Gone }
    }

    fn remake(
        &mut self,
        id: u64,
        lane: usize,
        (from, loaded, to, time): (&Mark, &Loaded, &Mark, i64),
        journal: &mut Journal,
        mut buffers: Box<Buffers>,
    ) -> Recut {
        let flush = if to.continued { Flush::Piece } else { Flush::Everything };
        self.frame(id, lane, (from, loaded, flush, time), journal, &mut buffers);
        let envelope = self.sets[self.streams[&id].set].envelope(&journal.state().streams[&id], lane, &self.home);
        let group = BatchGroup::of(&mut buffers.batch, &envelope, self.key(id, journal));
        self.buffers = Some(buffers);
        group.map_or(Recut::Gone, Recut::BatchGroup)
    }
}
