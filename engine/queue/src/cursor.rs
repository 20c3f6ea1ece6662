use millrace_common::disk::DiskError;
use millrace_crds::WhenFull;
use std::{collections::BTreeMap, ops::AddAssign, sync::Arc};

use super::{Position, congestion::Throughput, state_file::StateFile};

/// What became of the events that a consumer is done with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub delivered: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub lost_to_full_queue: u64,
    pub lost_to_damage: u64,
    /// The consumer was removed, and did not come back for them.
    pub lost_to_removal: u64,
    /// They are in another ledger: of the aggregator that handed them over, or of the consumer that replaced this one.
    pub elsewhere: u64,
}

impl Counts {
    pub fn lost(&self) -> u64 {
        self.lost_to_full_queue + self.lost_to_damage + self.lost_to_removal
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.filtered += other.filtered;
        self.dead_lettered += other.dead_lettered;
        self.lost_to_full_queue += other.lost_to_full_queue;
        self.lost_to_damage += other.lost_to_damage;
        self.lost_to_removal += other.lost_to_removal;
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

pub(super) type CursorFile = StateFile<14, 9>;

/// What is kept of a consumer that has been removed, in case that was a mistake.
#[derive(Clone, Copy)]
pub(super) struct Removal {
    /// In nanoseconds since 1970.
    pub time: i64,
    /// Later events were never meant for it.
    pub owed_to: Position,
    pub backlog: Backlog,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backlog {
    /// With all later events, so that a consumer that is put back misses nothing.
    Kept = 0,
    /// It is kept, but a consumer that was added with the same change has it too, so it is no loss if it goes.
    Inherited = 1,
    Expired = 2,
}

pub(super) struct Cursor {
    pub file: Arc<CursorFile>,
    pub removal: Option<Removal>,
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
    pub throughput: Throughput,
    /// Ranges after `at` that are done, by their start. None touches another.
    finished: BTreeMap<Position, (Position, Counts)>,
}

impl Cursor {
    pub fn new(file: Arc<CursorFile>, at: Position) -> Self {
        Self {
            file,
            removal: None,
            when_full: WhenFull::Block,
            base: at.event,
            at,
            counts: Counts::default(),
            read: at,
            floor: at,
            throughput: Throughput::new(),
            finished: BTreeMap::new(),
        }
    }

    pub fn restore(file: Arc<CursorFile>, numbers: [u64; 14]) -> Self {
        let [base, byte, event, counts @ .., time, owed_byte, owed_event, backlog] = numbers;
        let backlog = [Backlog::Kept, Backlog::Inherited].get(backlog as usize).copied().unwrap_or(Backlog::Expired);
        let [delivered, filtered, dead_lettered, lost_to_full_queue, lost_to_damage, elsewhere, lost_to_removal] =
            counts;
        let counts = Counts {
            delivered,
            filtered,
            dead_lettered,
            lost_to_full_queue,
            lost_to_damage,
            lost_to_removal,
            elsewhere,
        };
        let owed_to = Position { byte: owed_byte, event: owed_event };
        let removal = (time != 0).then_some(Removal { time: time.cast_signed(), owed_to, backlog });
        Self { base, counts, removal, ..Self::new(file, Position { byte, event }) }
    }

    pub fn save(&self) -> Result<(), DiskError> {
        let counts = self.counts;
        let removal = self.removal.unwrap_or(Removal { time: 0, owed_to: Position::default(), backlog: Backlog::Kept });
        self.file.store([
            self.base,
            self.at.byte,
            self.at.event,
            counts.delivered,
            counts.filtered,
            counts.dead_lettered,
            counts.lost_to_full_queue,
            counts.lost_to_damage,
            counts.elsewhere,
            counts.lost_to_removal,
            removal.time.cast_unsigned(),
            removal.owed_to.byte,
            removal.owed_to.event,
            removal.backlog as u64,
        ])
    }

    pub fn remove(&mut self, mut removal: Removal) -> Result<(), DiskError> {
        let done_to = self.finished.last_key_value().map_or(self.at, |(_, &(to, _))| to);
        removal.owed_to = removal.owed_to.max(done_to);
        self.removal = Some(removal);
        self.read = self.at;
        self.save()
    }

    /// Whether it is removed, and would go on from where it was if it were put back.
    pub fn can_resume(&self) -> bool {
        self.removal.is_some_and(|removal| removal.backlog == Backlog::Kept || self.at < removal.owed_to)
    }

    pub fn expire(&mut self) -> Result<(), DiskError> {
        let Some(removal) = self.removal.filter(|removal| removal.backlog != Backlog::Expired) else { return Ok(()) };
        let dropped = self.drop_until(removal.owed_to);
        self.removal = Some(Removal { backlog: Backlog::Expired, ..removal });
        dropped.and(self.save())
    }

    /// It goes on from `start`, unless it had come further.
    pub fn put_back(&mut self, start: Position) -> Result<(), DiskError> {
        if start > self.at {
            self.base += start.event - self.at.event;
            self.at = start;
        }
        self.removal = None;
        self.save()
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

    pub fn recount(&mut self, mut events: u64, term: fn(&mut Counts) -> &mut u64) -> Result<(), DiskError> {
        for counts in [&mut self.counts].into_iter().chain(self.finished.values_mut().map(|(_, counts)| counts)) {
            let moved = events.min(counts.delivered);
            counts.delivered -= moved;
            *term(counts) += moved;
            events -= moved;
        }
        self.save()
    }

    /// Gives up on what has not been handed out before `floor`.
    pub fn drop_until(&mut self, floor: Position) -> Result<(), DiskError> {
        let floor = self.removal.map_or(floor, |removal| floor.min(removal.owed_to));
        self.floor = floor;
        loop {
            let to = self.skip_finished(floor).min(floor);
            let from = self.read;
            if from >= floor {
                return Ok(());
            }
            self.read = to;
            let mut counts = Counts::default();
            let reason = match self.removal {
                None => &mut counts.lost_to_full_queue,
                Some(removal) if removal.backlog == Backlog::Inherited => &mut counts.elsewhere,
                Some(_) => &mut counts.lost_to_removal,
            };
            *reason = to.event - from.event;
            self.finish(from, to, counts)?;
        }
    }

    pub fn ledger(&self, end: Position) -> Ledger {
        let end = self.removal.map_or(end, |removal| removal.owed_to);
        let mut done = self.counts;
        let mut pending = end.event - self.at.event;
        for (from, &(to, counts)) in &self.finished {
            done += counts;
            pending -= to.event - from.event;
        }
        if self.removal.is_some_and(|removal| removal.backlog == Backlog::Inherited) {
            done.elsewhere += std::mem::take(&mut pending);
        }
        Ledger { received: end.event - self.base - done.elsewhere, pending, done }
    }
}
