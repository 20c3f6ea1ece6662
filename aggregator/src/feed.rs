//! A sink's supply of work: chunks of the queue, whose events it sees transformed and filtered.

use futures::FutureExt;
use millrace_common::{
    alarm::Alarm,
    backoff::Backoff,
    lock,
    metrics::prometheus::{Histogram, IntCounter},
};
use millrace_crds::report::{Component, HostCounts};
use millrace_event::{Event, time};
use millrace_queue::{Chunk, Consumer, Counts, Position, ReadResult};
use millrace_transform::{Condition, Disposition, Processor};
use std::{
    collections::HashMap,
    fmt::Display,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::metrics;

/// The longest between two tries of a sink that is failing.
pub const RETRY_CAP: Duration = Duration::from_secs(3);

/// Past this many, the counts by host start over.
const MOST_HOSTS: usize = 16_384;

#[derive(Clone)]
struct Selector {
    processor: Processor,
    when: Option<Condition>,
}

/// What a sink's tasks share.
pub struct Outlet {
    pub consumer: Consumer,
    pub alarm: Alarm,
    pristine: Selector,
    idle: Mutex<Vec<Selector>>,
    /// Users' patterns can take long, and must not hold up the threads that answer sidecars.
    may_be_slow: bool,
    /// By host, for `millrace why`.
    fates: Mutex<HashMap<String, HostCounts>>,
    retries: IntCounter,
    flagged: IntCounter,
    delay: Histogram,
}

impl Outlet {
    pub fn new(pipeline: &str, consumer: Consumer, processor: Processor, when: Option<Condition>) -> Self {
        let labels = [pipeline, consumer.name()];
        Self {
            alarm: Alarm::new(pipeline, Component::Sink(consumer.name().into())),
            may_be_slow: when.is_some() || processor.has_steps(),
            pristine: Selector { processor, when },
            idle: Mutex::default(),
            fates: Mutex::default(),
            retries: metrics::RETRIES.with_label_values(&labels),
            flagged: metrics::FLAGGED.with_label_values(&labels),
            delay: metrics::DELAY.with_label_values(&labels),
            consumer,
        }
    }

    pub fn fates_of(&self, host: &str) -> Option<HostCounts> {
        lock(&self.fates).get(host).cloned()
    }

    fn note_fates(&self, host: &str, new: HostCounts) {
        let mut hosts = lock(&self.fates);
        if hosts.len() >= MOST_HOSTS && !hosts.contains_key(host) {
            hosts.clear();
        }
        let fates = hosts.entry(host.into()).or_default();
        fates.passed = fates.passed + new.passed;
        fates.unwanted = fates.unwanted + new.unwanted;
        new.dropped.into_iter().for_each(|(transform, count)| *fates.dropped.entry(transform).or_default() += count);
    }

    pub fn count_retry(&self) {
        self.retries.inc();
    }

    /// Reports a failure that will be tried again.
    pub fn fail(&self, cause: impl Display) {
        self.count_retry();
        self.alarm.raise(cause);
    }
}

pub struct Feed {
    pub outlet: Arc<Outlet>,
    end: watch::Receiver<Position>,
    /// No more work is given out.
    pub stop: CancellationToken,
    /// The aggregator is ending, so there is no point in waiting for larger chunks.
    draining: CancellationToken,
    last_given: Instant,
}

impl Feed {
    pub fn new(outlet: Arc<Outlet>, stop: CancellationToken, draining: CancellationToken) -> Self {
        Self {
            end: outlet.consumer.queue().watch_end(),
            outlet,
            stop,
            draining,
            last_given: Instant::now() - Duration::from_secs(60),
        }
    }

    /// Work of up to about `weight`, or `None` once stopped. Unless that much is waiting, it comes no sooner than
    /// `pace` after the last. It is safe to cancel.
    pub async fn next(&mut self, weight: usize, pace: Duration) -> Option<Work> {
        let mut backoff = Backoff::up_to(RETRY_CAP);
        while !self.stop.is_cancelled() {
            self.end.mark_unchanged();
            let unread = self.outlet.consumer.unread();
            let due = self.last_given + pace;
            let is_plenty = 2 * unread.byte + 256 * unread.event >= weight as u64;
            let is_pacing = unread.event > 0 && !is_plenty && due > Instant::now() && !self.draining.is_cancelled();
            if unread.event > 0 && !is_pacing {
                match self.outlet.consumer.next(weight) {
                    Ok(None) => {}
                    Ok(Some(chunk)) => {
                        self.last_given = Instant::now();
                        return Some(Work { outlet: self.outlet.clone(), chunk, counts: None, arrived: None });
                    }
                    Err(error) => {
                        self.outlet.fail(error);
                        self.stop.run_until_cancelled(backoff.wait()).await;
                        continue;
                    }
                }
            }
            tokio::select! {
                _ = self.end.changed() => {}
                () = self.stop.cancelled() => {}
                () = self.draining.cancelled(), if is_pacing => {}
                () = tokio::time::sleep_until(due), if is_pacing => {}
            }
        }
        None
    }

    /// Gives work to `deliver` in up to `slots` tasks at a time. A task can give its slot back early.
    pub async fn spread<F>(
        mut self,
        slots: usize,
        weight: usize,
        pace: impl Fn() -> Duration,
        deliver: impl Fn(Work, OwnedSemaphorePermit) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        const PACE_WHILE_BUSY: Duration = Duration::from_millis(20);
        let free = Arc::new(Semaphore::new(slots));
        let mut tasks = JoinSet::new();
        while let Some(Ok(slot)) = self.stop.run_until_cancelled(free.clone().acquire_owned()).await {
            // A store does less for a few large requests than for many small ones, but an idle one need not wait.
            let is_busy = free.available_permits() + 1 < slots;
            let work = tokio::select! {
                biased;
                work = self.next(weight, pace().max(if is_busy { PACE_WHILE_BUSY } else { Duration::ZERO })) => work,
                Some(_) = tasks.join_next() => continue,
            };
            let Some(work) = work else { break };
            tasks.spawn(deliver(work, slot));
            while tasks.join_next().now_or_never().flatten().is_some() {}
        }
        tasks.join_all().await;
    }
}

/// A chunk that a sink has in hand. If it is dropped unfinished, it is given out again after a restart.
pub struct Work {
    pub outlet: Arc<Outlet>,
    chunk: Chunk,
    /// From the first pass over the events, with all that the sink saw as delivered.
    counts: Option<Counts>,
    arrived: Option<i64>,
}

impl Work {
    /// The number in the queue of the first event, and the number of events.
    pub fn span(&self) -> (u64, usize) {
        (self.chunk.from.event, (self.chunk.to.event - self.chunk.from.event) as usize)
    }

    /// Shows `visit` each event for this sink, with its place in the chunk. It can be called again.
    pub fn for_each(&mut self, visit: impl FnMut(&mut Event, usize)) {
        if self.outlet.may_be_slow { tokio::task::block_in_place(|| self.select(visit)) } else { self.select(visit) }
    }

    fn select(&mut self, mut visit: impl FnMut(&mut Event, usize)) {
        let outlet = &*self.outlet;
        let mut selector = lock(&outlet.idle).pop().unwrap_or_else(|| outlet.pristine.clone());
        let Selector { processor, when } = &mut selector;
        let mut counts = Counts::default();
        let mut flagged = 0;
        for record in &self.chunk.records {
            if !record.group.is_for(outlet.consumer.name()) {
                counts.elsewhere += record.group.events() as u64;
                continue;
            }
            let mut place = (record.start.event - self.chunk.from.event) as usize;
            for batch in record.group.batches() {
                let end = place + batch.events;
                let mut fates = HostCounts::default();
                let processed = processor.process(&batch, |event, disposition| {
                    match disposition {
                        Disposition::Dropped(transform) => *fates.dropped.entry(transform).or_default() += 1,
                        Disposition::Kept if !when.as_mut().is_none_or(|when| when.admits(event)) => {
                            fates.unwanted += 1
                        }
                        Disposition::Kept => {
                            self.arrived.get_or_insert(event.arrival_time());
                            flagged += u64::from(event.has_error());
                            fates.passed += 1;
                            visit(event, place);
                        }
                    }
                    place += 1;
                });
                counts.delivered += fates.passed;
                counts.filtered += fates.unwanted + fates.dropped.values().sum::<u64>();
                if outlet.may_be_slow && self.counts.is_none() {
                    outlet.note_fates(&processor.envelope().host, fates);
                }
                if let Err(error) = processed {
                    tracing::error!("{}: {} events are lost: {error}", outlet.alarm.part(), end - place);
                    counts.lost_to_damage += (end - place) as u64;
                }
                place = end;
            }
        }
        lock(&outlet.idle).push(selector);
        if self.counts.is_none() {
            outlet.flagged.inc_by(flagged);
            self.counts = Some(counts);
        }
    }

    /// Frees the records' memory until [`Self::reload`].
    pub fn unload(&mut self) {
        self.chunk.records = Vec::new();
    }

    /// Reads what is left of the records: a full queue may have dropped them.
    pub fn reload(&mut self) -> Result<(), millrace_common::disk::DiskError> {
        if let ReadResult::Records(records) =
            self.outlet.consumer.queue().read(self.chunk.from, self.chunk.to, usize::MAX)?
        {
            self.chunk.records = records;
        }
        Ok(())
    }

    /// The sink has every event that it was shown, but for those that were set aside or lost meanwhile.
    pub fn finish_except(self, dead_lettered: u64, dropped: u64) {
        let mut counts = self.counts.expect("a sink looks at its work before it finishes it");
        counts.delivered -= dead_lettered + dropped;
        counts.dead_lettered = dead_lettered;
        counts.lost_to_full_queue = dropped;
        self.arrived.inspect(|arrived| self.outlet.delay.observe((time::now() - arrived).max(0) as f64 / 1e9));
        self.outlet.consumer.finish(self.chunk.from, self.chunk.to, counts);
    }

    pub fn finish(self) {
        self.finish_except(0, 0);
    }
}
