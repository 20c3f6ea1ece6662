//! A sink's side of the queue: it reads batches, whose events it sees transformed and filtered, and counts them.

use millrace_common::{
    alarm::Alarm,
    disk::DiskError,
    lock,
    metrics::prometheus::{Histogram, IntCounter},
};
use millrace_crds::report::HostCounts;
use millrace_event::{Event, time};
use millrace_queue::{Chunk, Consumer, Counts, Position, ReadResult};
use millrace_transform::BatchKey;
use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{metrics, selector::Selector};
use crate::{contract::SinkEnvironment, held::HeldCount};

/// Past this many, the counts by host start over.
const MAX_HOSTS: usize = 16_384;

/// Held from reading a batch until it is encoded, over all sinks. One thread is left free, or the requests that are under
/// way would wait behind new batches, with their memory.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new((Handle::current().metrics().num_workers() - 1).max(1)));

/// What a running sink's tasks share, and what its status is read from.
pub struct SinkContext {
    pub consumer: Consumer,
    pub alarm: Alarm,
    pub held: Arc<HeldCount>,
    selector: Selector,
    /// Clones of `selector` that no task is using.
    idle_selectors: Mutex<Vec<Selector>>,
    /// For `millrace why`.
    by_host: Mutex<HashMap<String, HostCounts>>,
    flagged: IntCounter,
    delay: Histogram,
}

impl SinkContext {
    pub fn new(environment: &SinkEnvironment, consumer: Consumer, selector: Selector) -> Self {
        let labels = [&environment.pipeline, &environment.name];
        Self {
            consumer,
            alarm: environment.alarm.clone(),
            held: HeldCount::read(&environment.folder).into(),
            selector,
            idle_selectors: Mutex::default(),
            by_host: Mutex::default(),
            flagged: metrics::FLAGGED.with_label_values(&labels),
            delay: metrics::DELAY.with_label_values(&labels),
        }
    }

    pub fn counts_of(&self, host: &str) -> Option<HostCounts> {
        lock(&self.by_host).get(host).cloned()
    }

    fn count_for_host(&self, host: &str, new: HostCounts) {
        let mut hosts = lock(&self.by_host);
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(host) {
            hosts.clear();
        }
        let counts = hosts.entry(host.into()).or_default();
        counts.passed += new.passed;
        counts.unwanted += new.unwanted;
        for (transform, count) in new.dropped {
            *counts.dropped.entry(transform).or_default() += count;
        }
    }
}

pub struct SinkReader {
    pub(super) context: Arc<SinkContext>,
    queue_end: watch::Receiver<Position>,
    /// The aggregator is shutting down, so there is no point in waiting for larger batches.
    draining: CancellationToken,
    last_read: Option<Instant>,
}

impl SinkReader {
    pub fn new(context: Arc<SinkContext>, draining: CancellationToken) -> Self {
        Self { queue_end: context.consumer.queue().watch_end(), context, draining, last_read: None }
    }

    pub(super) fn queue_end(&self) -> u64 {
        self.context.consumer.queue().end().event
    }

    /// A batch of about `bytes`, once that much is waiting. It is safe to cancel.
    pub(super) async fn next_full(&mut self, bytes: usize) -> Result<SinkBatch, DiskError> {
        loop {
            self.queue_end.mark_unchanged();
            if self.context.consumer.unread_size() >= bytes as u64 {
                return self.next(bytes, Duration::ZERO).await;
            }
            let _ = self.queue_end.changed().await;
        }
    }

    /// A batch of up to about `bytes`. Unless that much is waiting, it comes no sooner than `interval` after the last.
    /// It is safe to cancel.
    pub(super) async fn next(&mut self, bytes: usize, interval: Duration) -> Result<SinkBatch, DiskError> {
        loop {
            self.queue_end.mark_unchanged();
            let unread = self.context.consumer.unread_size();
            let is_full = unread >= bytes as u64;
            let now = Instant::now();
            let due = self.last_read.map_or(now, |at| at + interval);
            let is_early = unread > 0 && !is_full && due > now && !self.draining.is_cancelled();
            if unread > 0
                && !is_early
                && let turn = TURNS.acquire().await.ok()
                && let Some(chunk) = self.context.consumer.next(bytes)?
            {
                self.last_read = Some(Instant::now());
                return Ok(SinkBatch { context: self.context.clone(), chunk, first_pass: None, turn });
            }
            tokio::select! {
                _ = self.queue_end.changed() => {}
                () = self.draining.cancelled(), if is_early => {}
                () = tokio::time::sleep_until(due), if is_early => {}
            }
        }
    }
}

/// A chunk of the queue that a sink has in hand. If it is dropped unfinished, it is read again after a restart.
pub(super) struct SinkBatch {
    pub context: Arc<SinkContext>,
    chunk: Chunk,
    first_pass: Option<Findings>,
    turn: Option<SemaphorePermit<'static>>,
}

/// What one pass over a batch's events found.
#[derive(Default)]
struct Findings {
    /// A bit for each event of the chunk that the sink was shown.
    shown: Vec<u64>,
    /// With all that the sink saw as delivered.
    counts: Counts,
    flagged: u64,
    first_arrival: Option<i64>,
}

impl SinkBatch {
    pub fn first_position(&self) -> u64 {
        self.chunk.from.event
    }

    pub fn len(&self) -> usize {
        (self.chunk.to.event - self.chunk.from.event) as usize
    }

    /// Shows `visit` each event for this sink, with its position in the queue. It can be called again.
    pub fn for_each(&mut self, visit: impl FnMut(&mut Event, u64)) {
        let pass = self.select(visit);
        self.turn = None;
        if self.first_pass.is_none() {
            self.context.flagged.inc_by(pass.flagged);
            self.first_pass = Some(pass);
        }
    }

    fn select(&self, mut visit: impl FnMut(&mut Event, u64)) -> Findings {
        let context = &*self.context;
        let mut selector = lock(&context.idle_selectors).pop().unwrap_or_else(|| context.selector.clone());
        let mut pass = Findings { shown: vec![0; self.len().div_ceil(64)], ..Findings::default() };
        for record in &self.chunk.records {
            if !record.group.is_for(context.consumer.name()) {
                pass.counts.elsewhere += record.group.events() as u64;
                continue;
            }
            let mut start = record.start.event;
            for batch in record.group.batches() {
                let mut counts = HostCounts::default();
                let key =
                    self.first_pass.is_none().then_some(BatchKey { position: start, stored_at: record.stored_at });
                let selected = selector.select(key, &batch, &mut counts, |event, place| {
                    let at = (start + place).wrapping_sub(self.first_position()) as usize;
                    let bit = 1 << (at % 64);
                    let before = self.first_pass.as_ref().and_then(|first| first.shown.get(at / 64));
                    if before.is_some_and(|bits| bits & bit == 0) {
                        return;
                    }
                    pass.shown.get_mut(at / 64).into_iter().for_each(|bits| *bits |= bit);
                    pass.first_arrival.get_or_insert(event.arrival_time());
                    pass.flagged += u64::from(event.has_error());
                    visit(event, start + place);
                });
                let filtered = counts.unwanted + counts.dropped.values().sum::<u64>();
                pass.counts.delivered += counts.passed;
                pass.counts.filtered += filtered;
                if let Err(error) = selected {
                    let lost = batch.events as u64 - counts.passed - filtered;
                    tracing::error!("{}: {lost} events are lost: {error}", context.alarm.part());
                    pass.counts.lost_to_damage += lost;
                }
                if self.first_pass.is_none() && !selector.passes_all_unchanged() {
                    context.count_for_host(selector.host(), counts);
                }
                start += batch.events as u64;
            }
        }
        lock(&context.idle_selectors).push(selector);
        pass
    }

    /// Frees the records' memory until [`Self::reload`].
    pub fn unload(&mut self) {
        self.chunk.records = Vec::new();
    }

    /// Reads what is left of the records: a full queue may have dropped them.
    pub fn reload(&mut self) -> Result<(), DiskError> {
        let queue = self.context.consumer.queue();
        if let ReadResult::Records(records) = queue.read(self.chunk.from, self.chunk.to, usize::MAX)? {
            self.chunk.records = records;
        }
        Ok(())
    }

    /// Every event that the sink was shown is delivered or set aside, but for the dead letters and those that a full
    /// queue dropped.
    pub fn finish(self, dead_lettered: u64, dropped: u64) {
        let Findings { mut counts, first_arrival, .. } =
            self.first_pass.expect("a batch is encoded before it is finished");
        counts.delivered -= dead_lettered + dropped;
        counts.dead_lettered = dead_lettered;
        counts.lost_to_full_queue = dropped;
        if let Some(arrival) = first_arrival {
            self.context.delay.observe((time::now() - arrival).max(0) as f64 / 1e9);
        }
        self.context.consumer.finish(self.chunk.from, self.chunk.to, counts);
    }
}
