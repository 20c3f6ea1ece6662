//! What a sidecar must not forget, and the changes to it. Running and replaying use the same [`State::apply`].

use millrace_event::batch::StreamKey;
use millrace_queue::Position;
use millrace_transport::hop::DeliveryState;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{files::Identity, frame::Mark};

const RETIRED_KEYS: usize = 1024;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// This sidecar's name to aggregators.
    pub sender: u64,
    /// Streams, tickets and shelves are numbered together.
    pub next_id: u64,
    /// The sources that have had their first look at their files.
    pub started: BTreeSet<String>,
    pub streams: BTreeMap<u64, Stream>,
    /// Keys of streams that have ended, which a new life of the same file must not get.
    pub retired: VecDeque<StreamKey>,
    pub tickets: BTreeMap<u64, Ticket>,
    pub shelves: BTreeMap<u64, Shelf>,
    /// The spool's id, and how far tickets have been cut from it.
    pub spool: (u64, Position),
    pub totals: Totals,
}

/// One life of one file: from its creation or truncation, through renames and compression, to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stream {
    pub source: String,
    /// The path that its events name.
    pub name: String,
    pub identity: Identity,
    /// Given when its first event is.
    pub key: Option<StreamKey>,
    /// Its key is random, because the file has begun the same way before.
    pub is_salted: bool,
    /// The most bytes that it is known to have had.
    pub size: u64,
    /// How far tickets have been cut: one mark for a plain file, two for a container's log.
    pub marks: Vec<Mark>,
    /// It is in an archive that needs no more reading.
    pub is_complete: bool,
    /// It holds the same bytes as this other stream, and is read only if that one loses its file.
    pub copy_of: Option<u64>,
    pub unsettled: u64,
}

/// A batch group that is not yet safe, and how to make it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub range: Range,
    pub events: u64,
    pub whereabouts: DeliveryState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Range {
    File { stream: u64, lane: usize, from: Mark, to: Mark, time: i64 },
    Spool { from: Position, to: Position },
}

/// Tickets that wait in a file of their own, so that a long outage takes no memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shelf {
    pub events: u64,
    pub spool_from: Option<Position>,
}

/// `read` = `settled` + `lost` + the events of all tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub read: u64,
    pub settled: u64,
    pub lost: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Started(String),
    Stream(u64, Stream),
    /// The stream has ended. With `true`, its key is retired.
    Ended(u64, bool),
    Cut(u64, Ticket),
    Moved(u64, DeliveryState),
    Settled(u64),
    /// The ticket had to be sent again, and its bytes were gone.
    Lost(u64),
    Shelved(u64, Vec<u64>),
    Unshelved(u64, Vec<(u64, Ticket)>),
    /// A shelf's file was damaged. Whatever may have been on it is read again.
    ShelfLost(u64),
    Spool(u64, Position),
}

impl Ticket {
    pub fn spool_from(&self) -> Option<Position> {
        if let Range::Spool { from, .. } = self.range { Some(from) } else { None }
    }
}

impl State {
    pub fn pending(&self) -> u64 {
        self.totals.read - self.totals.settled - self.totals.lost
    }

    pub fn is_settled(&self) -> bool {
        self.tickets.is_empty() && self.shelves.is_empty()
    }

    pub(super) fn apply(&mut self, change: Change) {
        if let Change::Stream(id, _) | Change::Cut(id, _) | Change::Shelved(id, _) = change {
            self.next_id = self.next_id.max(id + 1);
        }
        match change {
            Change::Started(source) => drop(self.started.insert(source)),
            Change::Stream(id, stream) => drop(self.streams.insert(id, stream)),
            Change::Ended(id, retires) => {
                self.retired.extend(self.streams.remove(&id).and_then(|stream| stream.key).filter(|_| retires));
                self.retired.drain(..self.retired.len().saturating_sub(RETIRED_KEYS));
            }
            Change::Cut(id, ticket) => self.cut(id, ticket),
            Change::Moved(id, whereabouts) => {
                self.tickets.get_mut(&id).into_iter().for_each(|it| it.whereabouts = whereabouts)
            }
            Change::Settled(id) => self.totals.settled += self.close(id),
            Change::Lost(id) => self.totals.lost += self.close(id),
            Change::Shelved(id, tickets) => {
                let tickets: Vec<_> = tickets.iter().filter_map(|ticket| self.tickets.remove(ticket)).collect();
                let spool_from = tickets.iter().filter_map(Ticket::spool_from).min();
                self.shelves.insert(id, Shelf { events: tickets.iter().map(|ticket| ticket.events).sum(), spool_from });
            }
            Change::Unshelved(id, tickets) => {
                self.shelves.remove(&id);
                self.tickets.extend(tickets);
            }
            Change::ShelfLost(id) => self.rewind(id),
            Change::Spool(id, next) => self.spool = (id, next),
        }
    }

    fn cut(&mut self, id: u64, ticket: Ticket) {
        match &ticket.range {
            Range::Spool { to, .. } => self.spool.1 = *to,
            Range::File { stream, lane, to, .. } => {
                if let Some(stream) = self.streams.get_mut(stream).filter(|stream| *lane < stream.marks.len()) {
                    stream.marks[*lane] = to.clone();
                    stream.size = stream.size.max(to.offset);
                    stream.unsettled += 1;
                }
            }
        }
        self.totals.read += ticket.events;
        self.tickets.insert(id, ticket);
    }

    fn close(&mut self, id: u64) -> u64 {
        let Some(ticket) = self.tickets.remove(&id) else { return 0 };
        if let Range::File { stream, .. } = ticket.range {
            self.streams.entry(stream).and_modify(|stream| stream.unsettled = stream.unsettled.saturating_sub(1));
        }
        ticket.events
    }

    /// Gives up all shelves, since what they held is read again in any case.
    fn rewind(&mut self, lost: u64) {
        if !self.shelves.contains_key(&lost) {
            return;
        }
        for shelf in std::mem::take(&mut self.shelves).into_values() {
            self.totals.read -= shelf.events;
            self.spool.1 = self.spool.1.min(shelf.spool_from.unwrap_or(self.spool.1));
        }
        for (&id, stream) in &mut self.streams {
            let is_its = |ticket: &&Ticket| matches!(ticket.range, Range::File { stream, .. } if stream == id);
            let in_memory = self.tickets.values().filter(is_its).count() as u64;
            if std::mem::replace(&mut stream.unsettled, in_memory) > in_memory {
                stream.marks.fill(stream.identity.first_mark());
                stream.is_complete = false;
            }
        }
    }
}
