//! Events that have no file to be read from again wait here: those of listeners and commands.

use millrace_crds::WhenFull;
use millrace_engine::{
    batch::{Parcel, ParcelBuilder},
    limits,
    queue::{Consumer, Position, Queue, Stretch, Tally},
};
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
        let queue = Queue::open(folder, CAPACITY, pipeline, "spool")?;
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

    pub fn cut(&mut self, journal: &mut Journal) -> Option<(Range, Parcel)> {
        let (from, end, now) = (journal.state().spool.1, *self.end.borrow(), Instant::now());
        if from >= end || now < self.cut_at {
            return None;
        }
        (self.cut_at, self.last_growth) = (now + PACE, now);
        let records = match self.queue().alarm().watch(self.queue().read(from, end, 4 * limits::BATCH_BYTES))? {
            Stretch::Records(records) => records,
            Stretch::Gap(to) => {
                tracing::error!("{} events in the spool are damaged, and lost", to.event - from.event);
                let (id, events) = (journal.new_id(), to.event - from.event);
                journal.record(Change::Cut(
                    id,
                    Ticket { range: Range::Spool { from, to }, events, whereabouts: Default::default() },
                ));
                journal.record(Change::Lost(id));
                return None;
            }
        };
        let (mut parcel, mut to) = (ParcelBuilder::default(), from);
        for record in records {
            if parcel.is_full() || to > from && record.parcel.raw_length() > limits::EVENT_BYTES {
                break;
            }
            parcel.join(&record.parcel);
            to = record.end();
        }
        if to < end {
            self.cut_at = now;
        }
        Some((Range::Spool { from, to }, parcel.finish()?))
    }

    pub fn recut(&self, mut from: Position, to: Position) -> Recut {
        let mut parcel = ParcelBuilder::default();
        while from < to {
            from = match self.queue().alarm().watch(self.queue().read(from, to, usize::MAX)) {
                None => return Recut::Later,
                Some(Stretch::Gap(next)) => next,
                Some(Stretch::Records(records)) => {
                    records.iter().for_each(|record| parcel.join(&record.parcel));
                    records.last().map_or(to, |record| record.end())
                }
            };
        }
        parcel.finish().map_or(Recut::Gone, Recut::Parcel)
    }

    /// Frees everything before the oldest ticket.
    pub fn release(&self, journal: &Journal) {
        let state = journal.state();
        let unsettled = state
            .tickets
            .values()
            .filter_map(Ticket::spool_from)
            .chain(state.shelves.values().filter_map(|shelf| shelf.spool_from));
        let (from, to) = (self.consumer.position(), unsettled.fold(state.spool.1, Position::min));
        if to > from {
            self.consumer.finish(from, to, Tally { delivered: to.event - from.event, ..Tally::default() });
        }
        metrics::SPOOL_BYTES.with_label_values(&[&self.pipeline]).set(self.queue().fill().0 as i64);
    }
}
