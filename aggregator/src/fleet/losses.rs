//! Losses outlast whoever reported them, or a short-lived pod's would hardly show.

use millrace_crds::report::{LOSS_SHOWN_FOR, Losses};
use std::{collections::HashMap, time::Instant};

pub const REMEMBERED: usize = 500;

/// What one report says of a collector's losses, or of a pod's.
#[derive(Clone, Copy)]
pub struct Reading {
    pub losses: Losses,
    /// The events that the collector has read.
    pub read: u64,
    /// Without one, its losses are not recent.
    pub has_fault: bool,
    pub change: Change,
}

/// How the collector's losses compare with those of its last report here.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    FirstReport,
    Same,
    Different,
}

#[derive(Default)]
pub struct LossHistory(HashMap<String, Entry>);

struct Entry {
    /// Of all pods that have had this name, as a StatefulSet's do.
    total: Losses,
    latest: Reading,
    noted_at: Instant,
    age: Age,
}

#[derive(Clone, Copy, PartialEq)]
enum Age {
    /// They happened at about `noted_at`.
    Known,
    /// They were in the collector's first report here. Its next tells, and if none comes, that was its last word.
    Unknown,
    /// They are older than this aggregator's knowledge of the collector, which has no fault for them any more.
    Old,
}

impl Entry {
    fn note(&mut self, reading: Reading) {
        let losses = reading.losses;
        let before = self.latest.losses;
        let has_fallen = losses.at_least(before) != losses;
        // As a sidecar ends, a routine report can follow its last one, and lacks what was unsent.
        if has_fallen && reading.read == self.latest.read && losses != Losses::default() {
            return;
        }
        let counted = if has_fallen { Losses::default() } else { before };
        self.latest = reading;
        if losses != counted {
            self.total.events = self.total.events.saturating_add(losses.events - counted.events);
            self.total.bytes = self.total.bytes.saturating_add(losses.bytes - counted.bytes);
            self.noted_at = Instant::now();
            self.age = Age::Known;
        } else if self.age == Age::Unknown && !has_fallen && !reading.has_fault {
            self.age = Age::Old;
        }
    }
}

impl LossHistory {
    pub fn note(&mut self, name: String, reading: Reading) {
        if let Some(entry) = self.0.get_mut(&name) {
            return entry.note(reading);
        }
        let age = match reading.change {
            _ if reading.losses == Losses::default() => return,
            // It has been noted before, and has made room for a newer one.
            Change::Same => return,
            Change::Different => Age::Known,
            Change::FirstReport => Age::Unknown,
        };
        self.0.insert(name, Entry { total: reading.losses, latest: reading, noted_at: Instant::now(), age });
        if self.0.len() > REMEMBERED {
            let mut times: Vec<_> = self.0.values().map(|entry| entry.noted_at).collect();
            let (_, &mut cutoff, _) = times.select_nth_unstable(REMEMBERED / 10);
            self.0.retain(|_, entry| entry.noted_at > cutoff);
        }
    }

    pub fn total(&self, name: &str) -> Losses {
        self.0.get(name).map(|entry| entry.total).unwrap_or_default()
    }

    pub fn totals(&self) -> impl Iterator<Item = (String, Losses)> {
        self.0.iter().map(|(name, entry)| (name.clone(), entry.total))
    }

    /// Those who have lost lines within [`LOSS_SHOWN_FOR`]. `is_well` is whether one still reports, with no fault.
    pub fn recent(&self, is_well: impl Fn(&str) -> bool) -> impl Iterator<Item = &String> {
        let recent = self.0.iter().filter(move |(name, entry)| {
            let may_be_recent = match entry.age {
                Age::Known => true,
                Age::Unknown => !is_well(name),
                Age::Old => false,
            };
            may_be_recent && entry.noted_at.elapsed() < LOSS_SHOWN_FOR
        });
        recent.map(|(name, _)| name)
    }

    /// As of its latest report.
    pub fn has_fault(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|entry| entry.latest.has_fault)
    }
}
