//! What became of the events of each sink, removed ones included, and the fault that shows a loss.

use millrace_common::{alarm::Alarm, lock};
use millrace_crds::report::{Component, FaultKind, LOSS_SHOWN_FOR};
use millrace_event::time;
use millrace_queue::{BACKLOG_KEPT_FOR, Counts, Ledger, Queue};
use millrace_sinks::{
    contract::SinkEnvironment,
    driver::SinkContext,
    held::{HeldCount, Tally},
};
use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Instant,
};

pub struct SinkLedger {
    pub name: String,
    pub ledger: Ledger,
    pub held: Tally,
    /// `None` if it is no longer in the pipeline.
    pub running: Option<Arc<SinkContext>>,
}

impl SinkLedger {
    /// How long the oldest event in the queue has waited for it. That event is read from the disk.
    pub fn lag_seconds(&self) -> f64 {
        let oldest = self.running.as_ref().and_then(|sink| sink.consumer.oldest());
        oldest.map_or(0.0, |stored_at| (time::now() - stored_at).max(0) as f64 / 1e9)
    }
}

pub struct Ledgers {
    queue: Queue,
    folder: PathBuf,
    alarm: Alarm,
    losses: Mutex<LossHistory>,
    /// Only a change of sinks alters these, so each is read once.
    held_by_removed: Mutex<HashMap<String, Arc<HeldCount>>>,
}

#[derive(Default)]
struct LossHistory {
    seen: HashMap<String, Counts>,
    latest: Option<(Instant, String)>,
}

/// Names one cause of a sink's losses since `before`, if it has any.
fn describe_loss(name: &str, before: Counts, now: Counts) -> Option<String> {
    let cause = if now.lost_to_damage > before.lost_to_damage {
        "the queue was damaged on disk, or its held events were deleted"
    } else if now.lost_to_removal > before.lost_to_removal {
        "it was removed with a backlog"
    } else if now.lost_to_full_queue > before.lost_to_full_queue {
        "the queue was full and it has whenFull: drop"
    } else {
        return None;
    };
    Some(format!("sink {name} has lost events in the last hour, since {cause}"))
}

impl Ledgers {
    pub fn new(pipeline: &str, queue: Queue, folder: PathBuf, sinks: &[Arc<SinkContext>]) -> Self {
        let alarm = Alarm::new(pipeline, Component::Ledger);
        let ledgers = Self { queue, folder, alarm, losses: Mutex::default(), held_by_removed: Mutex::default() };
        lock(&ledgers.losses).seen = ledgers.read(sinks).into_iter().map(|it| (it.name, it.ledger.done)).collect();
        ledgers
    }

    pub fn held_by_removed(&self, sink: &str) -> Arc<HeldCount> {
        let read = || HeldCount::read(&SinkEnvironment::folder_of(sink, &self.folder)).into();
        lock(&self.held_by_removed).entry(sink.into()).or_insert_with(read).clone()
    }

    pub fn note_change_of_sinks(&self) {
        lock(&self.held_by_removed).clear();
    }

    /// Those of `sinks`, and then of the removed ones.
    pub fn read(&self, sinks: &[Arc<SinkContext>]) -> Vec<SinkLedger> {
        let running = sinks.iter().map(|sink| SinkLedger {
            name: sink.consumer.name().into(),
            ledger: sink.held.correct(sink.consumer.ledger()),
            held: sink.held.get(),
            running: Some(sink.clone()),
        });
        let removed = self.queue.removed_consumers().into_iter().map(|(name, ledger)| {
            let held = self.held_by_removed(&name);
            SinkLedger { name, ledger: held.correct(ledger), held: held.get(), running: None }
        });
        running.chain(removed).collect()
    }

    /// `all` is what [`Self::read`] has just given.
    pub fn update_fault(&self, all: &[SinkLedger]) {
        let mut losses = lock(&self.losses);
        for SinkLedger { name, ledger, .. } in all {
            let before = losses.seen.insert(name.clone(), ledger.done).unwrap_or_default();
            if let Some(loss) = describe_loss(name, before, ledger.done) {
                losses.latest = Some((Instant::now(), loss));
            }
        }
        losses.latest.take_if(|(at, _)| at.elapsed() > LOSS_SHOWN_FOR);
        match (&losses.latest, all.iter().find(|sink| sink.running.is_none() && sink.ledger.pending > 0)) {
            (Some((_, loss)), _) => self.alarm.raise_as(FaultKind::Loss, loss),
            (None, Some(SinkLedger { name, .. })) => self.alarm.raise(format_args!(
                "sink {name} was removed with a backlog; put it back within {} minutes to deliver that",
                BACKLOG_KEPT_FOR.as_secs() / 60
            )),
            (None, None) => self.alarm.clear(),
        }
    }
}
