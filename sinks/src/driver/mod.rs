//! The one driver of all sinks.
//!
//! The `reader` takes batches from the queue. The `delivery` of each sends it with the `sender`, gives refused events
//! their second try, keeps dead letters, and has `set_aside` take what cannot be written yet.
//! Only then does the ledger move.

mod concurrency;
mod config;
mod delivery;
mod failover;
mod metrics;
mod oversize;
mod pieces;
mod reader;
mod replay;
mod resend;
mod selector;
mod sender;
mod set_aside;
mod store;

pub use config::SinkConfig;
pub(crate) use delivery::summary;
pub use reader::{SinkContext, SinkReader};
pub use replay::{ReplayError, Replayed};
pub use selector::Selector;
pub use sender::{GaveUp, NEVER, Sender};
pub use store::DeadLetterStore;

use futures::future::{BoxFuture, OptionFuture};
use std::{sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::contract::{Maintenance, RequestError, Sink, SinkEnvironment};
use delivery::{Driver, PreparedBatch};
use pieces::InPieces;
use reader::SinkBatch;

/// A store does less for a few large requests than for many small ones, but an idle one need not wait.
const INTERVAL_WHILE_BUSY: Duration = Duration::from_millis(20);

/// A disk that takes longer is taken to hang.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// How a running sink is ended.
#[derive(Clone, Default)]
pub struct Control {
    /// It finishes what it has in hand, and closes.
    pub stop: CancellationToken,
    /// What it has in hand stays in the queue.
    pub abort: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Closed,
    Aborted,
    /// It can never go on. Its alarm says why.
    Failed,
}

/// A sink of any kind with its driver, not yet running.
pub struct PreparedSink(Arc<dyn AnyDriver>);

trait AnyDriver: Send + Sync {
    fn is_idempotent(&self) -> bool;
    fn start(self: Arc<Self>, reader: SinkReader, control: Control) -> BoxFuture<'static, Exit>;
    fn replay(&self) -> BoxFuture<'_, Result<Replayed, ReplayError>>;
}

impl PreparedSink {
    pub fn new(sink: impl Sink, environment: &SinkEnvironment) -> Self {
        Self::with_dead_letter_store(sink, InPieces, environment)
    }

    /// For a destination that can keep dead letters itself.
    pub fn with_dead_letter_store<S: Sink>(
        sink: S,
        store: impl DeadLetterStore<S>,
        environment: &SinkEnvironment,
    ) -> Self {
        Self(Arc::new(Driver::new(sink, store, environment)))
    }

    pub fn is_idempotent(&self) -> bool {
        self.0.is_idempotent()
    }

    /// Once the future has ended, nothing of the sink is running. It transforms, encodes and reads the queue without
    /// yielding, so it wants a runtime on which nobody waits for an answer.
    pub fn start(self, reader: SinkReader, control: Control) -> BoxFuture<'static, Exit> {
        self.0.start(reader, control)
    }

    /// Sends the sink's dead letters again, and deletes those that are accepted. The aggregator may be running.
    pub async fn replay(&self) -> Result<Replayed, ReplayError> {
        self.0.replay().await
    }
}

impl<S: Sink, D: DeadLetterStore<S>> AnyDriver for Driver<S, D> {
    fn is_idempotent(&self) -> bool {
        self.sender.sink.is_idempotent()
    }

    fn start(self: Arc<Self>, reader: SinkReader, control: Control) -> BoxFuture<'static, Exit> {
        self.sender.sink.start(reader.queue_end());
        Box::pin(run(self, reader, control))
    }

    fn replay(&self) -> BoxFuture<'_, Result<Replayed, ReplayError>> {
        Box::pin(replay::replay(&self.sender, &self.folder, &self.store))
    }
}

async fn run<S: Sink, D: DeadLetterStore<S>>(driver: Arc<Driver<S, D>>, reader: SinkReader, control: Control) -> Exit {
    let mut deliveries = JoinSet::new();
    let mut releasing = JoinSet::new();
    let context = reader.context.clone();
    let releaser = driver.clone();
    releasing.spawn(async move { releaser.release_held(&context).await });
    let ran =
        control.abort.run_until_cancelled(deliver_until_stopped(&driver, reader, &control, &mut deliveries)).await;
    // One that is in the middle of a write must not run on beside the sink's successor.
    deliveries.shutdown().await;
    releasing.shutdown().await;
    let _ = tokio::time::timeout(DISK_TIMEOUT, driver.disk_threads.until_idle()).await;
    match ran {
        Some(Ok(())) => Exit::Closed,
        Some(Err(_)) => Exit::Failed,
        None => Exit::Aborted,
    }
}

async fn deliver_until_stopped<S: Sink, D: DeadLetterStore<S>>(
    driver: &Arc<Driver<S, D>>,
    mut reader: SinkReader,
    Control { stop, .. }: &Control,
    deliveries: &mut JoinSet<Result<(), RequestError>>,
) -> Result<(), RequestError> {
    let Sender { sink, limits, concurrency, .. } = &driver.sender;
    if limits.keeps_order() {
        // The next batch must be there when this one is done.
        reader.context.consumer.set_needed_backlog(limits.batch_bytes as u64 * 3 / 2);
    }
    let mut has_failed_to_read = false;
    // A sink that keeps order sends one batch at a time. The next is encoded meanwhile, if it is a full one.
    let mut ahead = None;
    loop {
        let maintenance = if deliveries.is_empty() { sink.next_maintenance() } else { None };
        let maintenance = OptionFuture::from(maintenance.map(|at| tokio::time::sleep_until(at.into())));
        let next_batch = async {
            let may_read_ahead = limits.keeps_order() && ahead.is_none();
            tokio::select! {
                biased;
                () = concurrency.wait_for_room() => {}
                read = reader.next_full(limits.batch_bytes), if may_read_ahead => return read.map(Next::Ahead),
            }
            if let Some(prepared) = ahead.take() {
                return Ok(Next::Prepared(prepared));
            }
            let while_busy = if concurrency.is_idle() { Duration::ZERO } else { INTERVAL_WHILE_BUSY };
            let interval = limits.batch_interval.max(while_busy).max(driver.interval_while_waiting());
            reader.next(limits.batch_bytes, interval).await.map(Next::Read)
        };
        let read = tokio::select! {
            biased;
            Some(delivered) = deliveries.join_next() => {
                delivered.unwrap_or(Ok(()))?;
                continue;
            }
            () = stop.cancelled() => break,
            Some(()) = maintenance => {
                maintain(&driver.sender, Maintenance::Periodic).await?;
                continue;
            }
            read = next_batch => read,
        };
        if read.is_ok() && std::mem::take(&mut has_failed_to_read) {
            driver.sender.clear_alarm();
        }
        match read {
            Ok(Next::Read(batch)) => start_delivery(driver, deliveries, |driver| driver.prepare(batch)),
            Ok(Next::Prepared(prepared)) => start_delivery(driver, deliveries, |_| prepared),
            Ok(Next::Ahead(batch)) => {
                // No other thread takes a task that was just spawned, so the delivery would wait for the encoding.
                tokio::task::yield_now().await;
                ahead = Some(driver.prepare(batch));
            }
            Err(error) => {
                has_failed_to_read = true;
                driver.sender.note_failure(error);
                stop.run_until_cancelled(tokio::time::sleep(sender::MAX_RETRY_INTERVAL / 3)).await;
            }
        }
    }
    while let Some(delivered) = deliveries.join_next().await {
        delivered.unwrap_or(Ok(()))?;
    }
    if let Some(prepared) = ahead {
        driver.deliver(prepared, concurrency.begin()).await?;
    }
    if sink.next_maintenance().is_some() {
        maintain(&driver.sender, Maintenance::Close).await?;
    }
    Ok(())
}

enum Next<S: Sink> {
    /// There is room for it.
    Read(SinkBatch),
    /// There is no room yet.
    Ahead(SinkBatch),
    /// It was read ahead, and now there is room.
    Prepared(PreparedBatch<S>),
}

fn start_delivery<S: Sink, D: DeadLetterStore<S>>(
    driver: &Arc<Driver<S, D>>,
    deliveries: &mut JoinSet<Result<(), RequestError>>,
    prepare: impl FnOnce(&Driver<S, D>) -> PreparedBatch<S> + Send + 'static,
) {
    let permit = driver.sender.concurrency.begin();
    let driver = driver.clone();
    deliveries.spawn(async move { driver.deliver(prepare(&driver), permit).await });
}

async fn maintain<S: Sink>(sender: &Sender<S>, maintenance: Maintenance) -> Result<(), RequestError> {
    sender.call(NEVER, |target| sender.sink.maintain(target, maintenance)).await?;
    sender.clear_alarm();
    Ok(())
}

#[cfg(test)]
mod tests;
