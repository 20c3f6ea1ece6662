use millrace_common::{disk::DiskError, lock};
use millrace_event::time;
use std::sync::Arc;

use super::{
    Counts, Ledger, Position, Queue, ReadResult, Record,
    cursor::Cursor,
    state::{State, Trim},
    writer::Command,
};

/// One consumer's view of the queue. It may have several chunks in hand, and finish them in any order.
#[derive(Clone)]
pub struct Consumer {
    pub(super) queue: Queue,
    pub(super) name: Arc<str>,
}

/// Records that follow each other. There is at least one.
pub struct Chunk {
    pub from: Position,
    pub to: Position,
    pub records: Vec<Record>,
}

impl Consumer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Does nothing for a consumer that is no longer one of the queue's.
    fn with_cursor<T: Default>(&self, act: impl FnOnce(&mut Cursor, Position) -> T) -> T {
        let state = &mut *lock(&self.queue.shared.state);
        state.cursors.get_mut(&*self.name).map(|cursor| act(cursor, state.end)).unwrap_or_default()
    }

    /// Everything before this is done.
    pub fn position(&self) -> Position {
        self.with_cursor(|cursor, _| cursor.at)
    }

    /// The [estimated size](Position::estimated_size_to) of what has not been handed out.
    pub fn unread_size(&self) -> u64 {
        self.with_cursor(|cursor, end| cursor.read.estimated_size_to(end))
    }

    /// A backlog of up to this estimated size is no congestion, however slowly it goes.
    pub fn set_needed_backlog(&self, size: u64) {
        self.with_cursor(|cursor, _| cursor.throughput.needed_backlog = size);
    }

    pub fn ledger(&self) -> Ledger {
        self.with_cursor(|cursor, end| cursor.ledger(end))
    }

    /// For events that were set aside and counted as delivered, and have since met another end.
    pub fn recount(&self, events: u64, term: fn(&mut Counts) -> &mut u64) {
        if let Some(Err(error)) = self.with_cursor(|cursor, _| Some(cursor.recount(events, term))) {
            self.queue.shared.alarm.raise(error);
        }
    }

    /// When the oldest event that is not done was stored.
    pub fn oldest(&self) -> Option<i64> {
        let (from, end) = self.with_cursor(|cursor, end| (cursor.needs_from(), end));
        match (from < end).then(|| self.queue.read(from, end, 0))? {
            Ok(ReadResult::Records(records)) => Some(records[0].stored_at),
            _ => None,
        }
    }

    /// The next records, of about `max_size`. Damage is counted and passed over.
    pub fn next(&self, max_size: usize) -> Result<Option<Chunk>, DiskError> {
        loop {
            let (limit, from) = self.with_cursor(|cursor, end| (cursor.skip_finished(end), cursor.read));
            if from >= limit {
                return Ok(None);
            }
            let read = self.queue.read(from, limit, max_size)?;
            let mut state = lock(&self.queue.shared.state);
            let oldest = state.start();
            // A full queue may have moved this consumer on in the meantime.
            let Some(cursor) = state.cursors.get_mut(&*self.name).filter(|cursor| cursor.read == from) else {
                continue;
            };
            match read {
                ReadResult::Records(records) => {
                    cursor.read = records.last().map_or(from, Record::end);
                    cursor.throughput.begin(from, records[0].stored_at);
                    return Ok(Some(Chunk { from, to: cursor.read, records }));
                }
                ReadResult::Gap(to) => {
                    cursor.read = to;
                    let lost = to.event.saturating_sub(from.event);
                    let counts = match cursor.when_full {
                        // It had these in hand when the queue overflowed, and then the process ended.
                        millrace_crds::WhenFull::Drop if to <= oldest => {
                            Counts { lost_to_full_queue: lost, ..Counts::default() }
                        }
                        _ => self
                            .note_damage(&mut state, from, to)
                            .map(|()| Counts { lost_to_damage: lost, ..Counts::default() })?,
                    };
                    self.finish_locked(&mut state, from, to, counts);
                }
            }
        }
    }

    fn note_damage(&self, state: &mut State, from: Position, to: Position) -> Result<(), DiskError> {
        if !state.known_damage.insert(from.byte) {
            return Ok(());
        }
        let shared = &self.queue.shared;
        tracing::error!(
            "{} bytes of the queue in {}, with {} events, are damaged or missing; senders that still have them will send them again",
            to.byte - from.byte,
            shared.folder.display(),
            to.event.saturating_sub(from.event),
        );
        shared.damaged_bytes.inc_by(to.byte - from.byte);
        state.id = millrace_common::random_id();
        state.save_head().and_then(|()| state.head.sync()).inspect_err(|_| {
            state.known_damage.remove(&from.byte);
            state.cursors.entry(self.name.to_string()).and_modify(|cursor| cursor.read = from);
        })
    }

    /// Marks a chunk, or any range that begins at [`Self::position`], as done.
    pub fn finish(&self, from: Position, to: Position, counts: Counts) {
        self.finish_locked(&mut lock(&self.queue.shared.state), from, to, counts);
    }

    fn finish_locked(&self, state: &mut State, from: Position, to: Position, counts: Counts) {
        // A cursor that is not saved costs only a repeat after a restart.
        if let Some(cursor) = state.cursors.get_mut(&*self.name) {
            cursor.finish(from, to, counts).unwrap_or_else(|error| self.queue.shared.alarm.raise(error));
            cursor.throughput.finish(from, to, [cursor.at, state.end], time::now());
        }
        self.queue.shared.publish(state);
        if state.can_trim(Trim::Routine) {
            let _ = self.queue.writer.commands.send(Command::Trim);
        }
    }
}
