use millrace_common::{disk, lock};
use millrace_queue::Ledger;
use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::Tally;

/// How many of a sink's events are held, as far as is known.
///
/// The place that they are in has the truth. The file `held.count` only keeps the ledger right from a restart until
/// that has been asked, so it is not synced.
pub struct HeldCount {
    path: PathBuf,
    /// Marks what this aggregator sets aside.
    pub(crate) keeper: u64,
    tally: Mutex<Tally>,
}

impl HeldCount {
    pub fn read(sink_folder: &Path) -> Self {
        let path = sink_folder.join("held.count");
        let saved = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (keeper, own) = saved.unwrap_or_else(|| (millrace_common::random_id(), 0));
        Self { path, keeper, tally: Mutex::new(Tally { own, all: own }) }
    }

    pub fn get(&self) -> Tally {
        *lock(&self.tally)
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = lock(&self.tally);
        let before = tally.own;
        change(&mut tally);
        if tally.own != before {
            let _ = self.path.parent().map(disk::make_private_folder);
            let _ = std::fs::write(&self.path, format!("[{},{}]", self.keeper, tally.own));
        }
    }

    /// The queue is done with held events and counts them as delivered. To everyone else they are pending.
    pub fn correct(&self, mut ledger: Ledger) -> Ledger {
        let held = self.get().own.min(ledger.done.delivered);
        ledger.done.delivered -= held;
        ledger.pending += held;
        ledger
    }
}
