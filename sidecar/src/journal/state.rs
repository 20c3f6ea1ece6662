//! The journal's own part of the checkpoint, and the changes to both parts.

use millrace_queue::Position;
use millrace_transport::hop::DeliveryState;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use super::{
    files::{FileCheckpoint, KeyReuse, TailerCheckpoint},
    losses::Losses,
    ranges::{FileRange, PendingRange, Range, SpilledRanges},
};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// This sidecar's name to aggregators.
    pub sender: u64,
    /// Files, ranges and spill files are numbered together.
    pub next_id: u64,
    #[serde(rename = "tickets")]
    pub pending: BTreeMap<u64, PendingRange>,
    #[serde(rename = "shelves")]
    pub spilled: BTreeMap<u64, SpilledRanges>,
    /// The spool's id, and how far it has been read.
    spool: (u64, Position),
    pub totals: Totals,
    /// No [`Change`] has these, so only a snapshot saves them.
    #[serde(skip_serializing_if = "Losses::is_empty")]
    pub losses: Losses,
}

/// `read` = `settled` + `lost` + the events of all pending ranges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub read: u64,
    pub settled: u64,
    pub lost: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    #[serde(rename = "started")]
    SetScanned(String),
    #[serde(rename = "stream")]
    FileSaved(u64, FileCheckpoint),
    #[serde(rename = "ended")]
    FileEnded(u64, KeyReuse),
    #[serde(rename = "cut")]
    RangeRead(u64, PendingRange),
    /// A range with this many events joins one that has not been sent.
    #[serde(rename = "joined")]
    RangeJoined(u64, FileRange, u64),
    /// With the digest of its batch group.
    #[serde(rename = "sealed")]
    RangeSealed(u64, u64),
    #[serde(rename = "moved")]
    DeliveryChanged(u64, DeliveryState),
    #[serde(rename = "settled")]
    RangeSettled(u64),
    /// The range had to be sent again, and its bytes were gone.
    #[serde(rename = "lost")]
    RangeLost(u64),
    #[serde(rename = "shelved")]
    Spilled(u64, Vec<u64>),
    #[serde(rename = "unshelved")]
    SpillLoaded(u64, Vec<(u64, PendingRange)>),
    /// A spill file was damaged. Whatever may have been in it is read again.
    #[serde(rename = "shelfLost")]
    SpillLost(u64),
    #[serde(rename = "spool")]
    SpoolReset(u64, Position),
}

impl State {
    pub fn new(sender: u64) -> Self {
        Self { sender, ..Self::default() }
    }

    pub fn pending_events(&self) -> u64 {
        self.totals.read - self.totals.settled - self.totals.lost
    }

    pub fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.spilled.is_empty()
    }

    pub fn spool_id(&self) -> u64 {
        self.spool.0
    }

    pub fn spool_position(&self) -> Position {
        self.spool.1
    }

    /// How many of a file's pending ranges are in memory.
    pub fn ranges_of(&self, file: u64) -> u64 {
        self.pending.values().flat_map(PendingRange::file_ranges).filter(|range| range.file == file).count() as u64
    }

    pub(super) fn apply(&mut self, change: Change) {
        if let Change::FileSaved(id, _) | Change::RangeRead(id, _) | Change::Spilled(id, _) = change {
            self.next_id = self.next_id.max(id + 1);
        }
        match change {
            Change::SetScanned(_) | Change::FileSaved(..) | Change::FileEnded(..) => {}
            Change::RangeRead(id, pending) => self.open_range(id, pending),
            Change::RangeJoined(id, range, events) => {
                if let Some(pending) = self.pending.get_mut(&id) {
                    pending.joined.push(range);
                    pending.events += events;
                    self.totals.read += events;
                }
            }
            Change::RangeSealed(id, digest) => {
                if let Some(pending) = self.pending.get_mut(&id) {
                    pending.digest = Some(digest);
                }
            }
            Change::DeliveryChanged(id, delivery) => {
                if let Some(pending) = self.pending.get_mut(&id) {
                    pending.delivery = delivery;
                }
            }
            Change::RangeSettled(id) => self.totals.settled += self.close_range(id),
            Change::RangeLost(id) => self.totals.lost += self.close_range(id),
            Change::Spilled(id, ranges) => self.spill(id, &ranges),
            Change::SpillLoaded(id, ranges) => {
                self.spilled.remove(&id);
                self.pending.extend(ranges);
            }
            Change::SpillLost(id) => self.forget_spilled(id),
            Change::SpoolReset(id, position) => self.spool = (id, position),
        }
    }

    /// Applies a change that was read back at the start, when there is no tailer yet to have made its part of it.
    pub(super) fn replay(&mut self, change: Change, tailer: &mut TailerCheckpoint) {
        match &change {
            Change::SetScanned(set) => {
                tailer.scanned_sets.insert(set.clone());
            }
            Change::FileSaved(id, file) => {
                tailer.files.insert(*id, file.clone());
            }
            Change::FileEnded(id, reuse) => {
                let key = tailer.files.remove(id).and_then(|file| file.key);
                if let (Some(key), KeyReuse::Retired) = (key, reuse) {
                    tailer.retired_keys.add(key);
                }
            }
            Change::RangeRead(_, PendingRange { range: Range::File(range), .. }) | Change::RangeJoined(_, range, _) => {
                if let Some(file) = tailer.files.get_mut(&range.file) {
                    file.open_range(range.stream, &range.to);
                }
            }
            Change::RangeSettled(id) | Change::RangeLost(id) => {
                for range in self.pending.get(id).into_iter().flat_map(PendingRange::file_ranges) {
                    if let Some(file) = tailer.files.get_mut(&range.file) {
                        file.close_range();
                    }
                }
            }
            Change::SpillLost(spill) if self.spilled.contains_key(spill) => {
                for (&id, file) in &mut tailer.files {
                    file.rewind(self.ranges_of(id));
                }
            }
            _ => {}
        }
        self.apply(change);
    }

    fn open_range(&mut self, id: u64, pending: PendingRange) {
        if let Range::Spool { to, .. } = pending.range {
            self.spool.1 = to;
        }
        self.totals.read += pending.events;
        self.pending.insert(id, pending);
    }

    /// Returns the range's number of events.
    fn close_range(&mut self, id: u64) -> u64 {
        self.pending.remove(&id).map_or(0, |pending| pending.events)
    }

    fn spill(&mut self, id: u64, ranges: &[u64]) {
        let ranges: Vec<_> = ranges.iter().filter_map(|range| self.pending.remove(range)).collect();
        let events = ranges.iter().map(|pending| pending.events).sum();
        let spool_from = ranges.iter().filter_map(PendingRange::spool_from).min();
        self.spilled.insert(id, SpilledRanges { events, spool_from });
    }

    /// Gives up all spill files, since what they held is read again in any case.
    fn forget_spilled(&mut self, damaged: u64) {
        if !self.spilled.contains_key(&damaged) {
            return;
        }
        for spilled in std::mem::take(&mut self.spilled).into_values() {
            self.totals.read -= spilled.events;
            if let Some(from) = spilled.spool_from {
                self.spool.1 = self.spool.1.min(from);
            }
        }
    }
}
