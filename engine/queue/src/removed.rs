//! Consumers that have been removed. Their backlog is kept for a while, and counted if it goes.

use millrace_common::lock;
use std::time::Duration;

use super::{Ledger, Queue, writer::Command};

pub const BACKLOG_KEPT_FOR: Duration = Duration::from_secs(15 * 60);
const LEDGER_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

impl Queue {
    pub fn removed_consumers(&self) -> Vec<(String, Ledger)> {
        let state = lock(&self.shared.state);
        state.removed.iter().map(|(name, cursor)| (name.clone(), cursor.ledger(state.end))).collect()
    }

    /// Lets go of what has been kept for long enough at the time `now`. Returns how long until there is more.
    /// A ledger stays for as long as `is_needed` says so of its name.
    pub fn expire_removed_consumers(&self, now: i64, is_needed: impl Fn(&str) -> bool) -> Option<Duration> {
        let mut next = None;
        lock(&self.shared.state).removed.retain(|name, cursor| {
            let Some(removal) = cursor.removal else { return false };
            let age = Duration::from_nanos((now - removal.time).max(0) as u64);
            if age >= BACKLOG_KEPT_FOR {
                cursor.expire().unwrap_or_else(|error| self.shared.alarm.raise(error));
            }
            let Some(left) = BACKLOG_KEPT_FOR.checked_sub(age).or(LEDGER_KEPT_FOR.checked_sub(age)) else {
                return is_needed(name) || cursor.file.delete().is_err();
            };
            next = Some(next.map_or(left, |next: Duration| next.min(left)));
            true
        });
        let _ = self.writer.commands.send(Command::Trim);
        next
    }
}
