//! Events that have no file to be read from again wait here: those of listeners and commands.

use millrace_crds::{WhenFull, report::Component};
use millrace_event::{
    batch::{BatchGroup, BatchGroupBuilder},
    limits,
};
use millrace_queue::{Consumer, Counts, Position, Queue, ReadResult};
use std::{
    path::Path,
    time::{Duration, Instant},
};
use tokio::sync::watch;

use crate::{
    Error,
    files::Recut,
    journal::{Change, Journal, Range, Ticket},
    metrics,
};

const CAPACITY: u64 = 256 << 20;
/// A client that sends one event a call still makes batches on the hop.
const PACE: Duration = Duration::from_millis(20);

pub struct Spool {
    consumer: Consumer,
    end: watch::Receiver<Position>,
    cut_at: Instant,
    pipeline: String,
    pub last_growth: Instant,
}

impl Spool {
    pub fn open(folder: &Path, pipeline: &str, journal: &mut Journal) -> Result<Self, Error> {
        let queue = Queue::open(folder, CAPACITY, pipeline, Component::Spool)?;
        let consumer = queue.consumers(&[("hop", WhenFull::Block)])?.remove(0);
        let (id, next) = journal.state().spool;
        if id != queue.id() || next < consumer.position() || next > queue.end() {
            // The two have parted ways. What the spool holds is sent again, under the same ids.
            let stale = journal.state().tickets.iter().filter(|(_, ticket)| ticket.spool_from().is_some());
            let stale: Vec<_> = stale.map(|(&ticket, _)| ticket).collect();
            let change = if id == queue.id() { Change::Settled } else { Change::Lost };
            stale.into_iter().for_each(|ticket| journal.record(change(ticket)));
            journal.record(Change::Spool(queue.id(), consumer.position()));
        }
        let now = Instant::now();
        Ok(Self { end: queue.watch_end(), consumer, cut_at: now, pipeline: pipeline.into(), last_growth: now })
    }

    pub fn queue(&self) -> &Queue {
        self.consumer.queue()
    }

    pub fn is_drained(&self, journal: &Journal) -> bool {
        journal.state().spool.1 >= *self.end.borrow()
    }

    /// Returns when [`Self::cut`] has something. It is safe to cancel.
    pub async fn wait(&mut self, next: Position) {
        let _ = self.end.wait_for(|end| *end > next).await;
        tokio::time::sleep_until(self.cut_at.into()).await;
    }

    pub fn cut(&mut self, journal: &mut Journal) -> Option<(Range, BatchGroup)> {
        let from = journal.state().spool.1;
        let end = *self.end.borrow();
        let now = Instant::now();
        if from >= end || now < self.cut_at {
            return None;
        }
        self.cut_at = now + PACE;
        self.last_growth = now;
        let records = match self.queue().alarm().watch(self.queue().read(from, end, 4 * limits::BATCH_BYTES))? {
            ReadResult::Records(records) => records,
            ReadResult::Gap(to) => {
                tracing::error!("{} events in the spool are damaged, and lost", to.event - from.event);
                let id = journal.new_id();
                let events = to.event - from.event;
                journal.record(Change::Cut(
                    id,
                    Ticket { range: Range::Spool { from, to }, events, whereabouts: Default::default() },
                ));
                journal.record(Change::Lost(id));
                return None;
            }
        };
        let mut group = BatchGroupBuilder::default();
        let mut to = from;
        for record in records {
            if group.is_full() || to > from && record.group.raw_length() > limits::EVENT_BYTES {
                break;
            }
            group.join(&record.group);
            to = record.end();
        }
        if to < end {
            self.cut_at = now;
        }
        Some((Range::Spool { from, to }, group.finish()?))
    }

    pub fn recut(&self, mut from: Position, to: Position) -> Recut {
        let mut group = BatchGroupBuilder::default();
        while from < to {
            from = match self.queue().alarm().watch(self.queue().read(from, to, usize::MAX)) {
                None => return Recut::Later,
                Some(ReadResult::Gap(next)) => next,
                Some(ReadResult::Records(records)) => {
                    records.iter().for_each(|record| group.join(&record.group));
                    records.last().map_or(to, |record| record.end())
                }
            };
        }
        group.finish().map_or(Recut::Gone, Recut::BatchGroup)
    }

    /// Frees everything before the oldest ticket.
    pub fn release(&self, journal: &Journal) {
        let state = journal.state();
        let unsettled = state
            .tickets
            .values()
            .filter_map(Ticket::spool_from)
            .chain(state.shelves.values().filter_map(|shelf| shelf.spool_from));
        let from = self.consumer.position();
        let to = unsettled.fold(state.spool.1, Position::min);
        if to > from {
            self.consumer.finish(from, to, Counts { delivered: to.event - from.event, ..Counts::default() });
        }
        metrics::SPOOL_BYTES.with_label_values(&[&self.pipeline]).set(self.queue().fill().0 as i64);
    }
}
