use millrace_common::disk::DiskError;
use millrace_crds::WhenFull;
use std::{collections::BTreeMap, ops::AddAssign, sync::Arc};

use super::{Position, state_file::StateFile};

/// What became of the events that a consumer is done with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub delivered: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub lost_to_full_queue: u64,
    pub lost_to_damage: u64,
    /// Handed over by an aggregator whose sink had them already. They are in that aggregator's ledger.
    pub elsewhere: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.filtered += other.filtered;
        self.dead_lettered += other.dead_lettered;
        self.lost_to_full_queue += other.lost_to_full_queue;
        self.lost_to_damage += other.lost_to_damage;
        self.elsewhere += other.elsewhere;
    }
}

/// `received` = `pending` + all of `done` but `elsewhere`, over the life of the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ledger {
    pub received: u64,
    pub pending: u64,
    pub done: Counts,
}

pub(super) struct Cursor {
    pub file: Arc<StateFile<9>>,
    pub when_full: WhenFull,
    /// The events that came before this consumer.
    base: u64,
    /// Everything before this is done, and counted in `counts`.
    pub at: Position,
    counts: Counts,
    /// Everything before this has been handed out.
    pub read: Position,
    /// The queue was full, and keeps nothing before this for the consumer.
    pub floor: Position,
    /// Ranges after `at` that are done, by their start. None touches another.
    finished: BTreeMap<Position, (Position, Counts)>,
}

impl Cursor {
    pub fn new(file: Arc<StateFile<9>>, at: Position) -> Self {
        Self::restore(file, [at.event, at.byte, at.event, 0, 0, 0, 0, 0, 0])
    }

    pub fn restore(file: Arc<StateFile<9>>, numbers: [u64; 9]) -> Self {
        let [base, byte, event, delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere] =
            numbers;
        let at = Position { byte, event };
        let counts = Counts { delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere };
        Self { file, when_full: WhenFull::Block, base, at, counts, read: at, floor: at, finished: BTreeMap::new() }
    }

    pub fn save(&self) -> Result<(), DiskError> {
        let Counts { delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere } = self.counts;
        let Position { byte, event } = self.at;
        self.file.store([
            self.base,
            byte,
            event,
            delivered,
            filtered,
            dead_lettered,
            lost_to_full_queue,
            lost_to_damage,
            elsewhere,
        ])
    }

    pub fn needs_from(&self) -> Position {
        self.at.max(self.floor)
    }

    /// The next range to hand out ends at or before the returned position.
    pub fn skip_finished(&mut self, end: Position) -> Position {
        self.read = self.read.max(self.at);
        if let Some((_, &(to, _))) = self.finished.range(..=self.read).next_back() {
            self.read = self.read.max(to);
        }
        self.finished.range(self.read..).next().map_or(end, |(&from, _)| from)
    }

    pub fn finish(&mut self, mut from: Position, mut to: Position, mut counts: Counts) -> Result<(), DiskError> {
        if let Some((after, more)) = self.finished.remove(&to) {
            to = after;
            counts += more;
        }
        if let Some((&before, &(_, more))) =
            self.finished.range(..from).next_back().filter(|(_, (end, _))| *end == from)
        {
            from = before;
            counts += more;
        }
        if from != self.at {
            self.finished.insert(from, (to, counts));
            return Ok(());
        }
        self.at = to;
        self.counts += counts;
        self.save()
    }

    /// Gives up on what has not been handed out before `floor`.
    pub fn drop_until(&mut self, floor: Position) -> Result<(), DiskError> {
        self.floor = floor;
        loop {
            let to = self.skip_finished(floor).min(floor);
            let from = self.read;
            if from >= floor {
                return Ok(());
            }
            self.read = to;
            self.finish(from, to, Counts { lost_to_full_queue: to.event - from.event, ..Counts::default() })?;
        }
    }

    pub fn ledger(&self, end: Position) -> Ledger {
        let mut done = self.counts;
        let mut pending = end.event - self.at.event;
        for (from, &(to, counts)) in &self.finished {
            done += counts;
            pending -= to.event - from.event;
        }
        Ledger { received: end.event - self.base - done.elsewhere, pending, done }
    }
}
