use millrace_crds::WhenFull;
use std::{collections::BTreeMap, ops::AddAssign, sync::Arc};

use super::{Position, slot::Slot};
use crate::disk::DiskError;

/// What became of the events that a consumer is done with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub delivered: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub lost_to_full_queue: u64,
    pub lost_to_damage: u64,
    /// Handed over by an aggregator whose sink had them already. They are in that aggregator's ledger.
    pub elsewhere: u64,
}

impl AddAssign for Tally {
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
    pub done: Tally,
}

pub(super) struct Cursor {
    pub slot: Arc<Slot<9>>,
    pub when_full: WhenFull,
    /// The events that came before this consumer.
    base: u64,
    /// Everything before this is done, and counted in `tally`.
    pub at: Position,
    tally: Tally,
    /// Everything before this has been handed out.
    pub read: Position,
    /// The queue was full, and keeps nothing before this for the consumer.
    pub floor: Position,
    /// Stretches after `at` that are done, by their start. None touches another.
    finished: BTreeMap<Position, (Position, Tally)>,
}

impl Cursor {
    pub fn new(slot: Slot<9>, at: Position) -> Self {
        Self::restore(slot, [at.event, at.byte, at.event, 0, 0, 0, 0, 0, 0])
    }

    pub fn restore(slot: Slot<9>, numbers: [u64; 9]) -> Self {
        let [base, byte, event, delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere] =
            numbers;
        let at = Position { byte, event };
        let tally = Tally { delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere };
        Self {
            slot: slot.into(),
            when_full: WhenFull::Block,
            base,
            at,
            tally,
            read: at,
            floor: at,
            finished: BTreeMap::new(),
        }
    }

    pub fn save(&self) -> Result<(), DiskError> {
        let Tally { delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere } = self.tally;
        let Position { byte, event } = self.at;
        self.slot.store([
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

    /// The next stretch to hand out ends at or before the returned position.
    pub fn skip_finished(&mut self, end: Position) -> Position {
        self.read = self.read.max(self.at);
        if let Some((_, &(to, _))) = self.finished.range(..=self.read).next_back() {
            self.read = self.read.max(to);
        }
        self.finished.range(self.read..).next().map_or(end, |(&from, _)| from)
    }

    pub fn finish(&mut self, mut from: Position, mut to: Position, mut tally: Tally) -> Result<(), DiskError> {
        if let Some((after, more)) = self.finished.remove(&to) {
            to = after;
            tally += more;
        }
        if let Some((&before, &(_, more))) =
            self.finished.range(..from).next_back().filter(|(_, (end, _))| *end == from)
        {
            from = before;
            tally += more;
        }
        if from != self.at {
            self.finished.insert(from, (to, tally));
            return Ok(());
        }
        self.at = to;
        self.tally += tally;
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
            self.finish(from, to, Tally { lost_to_full_queue: to.event - from.event, ..Tally::default() })?;
        }
    }

    pub fn ledger(&self, end: Position) -> Ledger {
        let (mut done, mut pending) = (self.tally, end.event - self.at.event);
        for (from, &(to, tally)) in &self.finished {
            done += tally;
            pending -= to.event - from.event;
        }
        Ledger { received: end.event - self.base - done.elsewhere, pending, done }
    }
}
