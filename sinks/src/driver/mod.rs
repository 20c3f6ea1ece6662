//! The one driver of all sinks.
//!
//! The `reader` takes batches from the queue. The `delivery` of each sends it with the `sender`, gives refused events
//! their second try, keeps dead letters, and holds what cannot be written yet. Only then does the ledger move.

mod concurrency;
mod config;
mod delivery;
mod failover;
mod metrics;
mod reader;
mod replay;
mod selector;
mod sender;
mod store;

pub use config::SinkConfig;
pub use reader::{SinkContext, SinkReader};
pub use replay::{ReplayError, Replayed};
pub use selector::Selector;
pub use sender::{GaveUp, NEVER, Sender};
pub use store::DeadLetterStore;

use futures::future::{BoxFuture, OptionFuture};
use std::{sync::Arc, time::Duration};
use tokio::task::JoinSet;

use crate::contract::{Maintenance, RequestError, Sink, SinkEnvironment};
use delivery::Driver;
use store::NoStore;

/// A store does less for a few large requests than for many small ones, but an idle one need not wait.
const INTERVAL_WHILE_BUSY: Duration = Duration::from_millis(20);

/// A sink of any kind with its driver, not yet running.
pub struct PreparedSink(Arc<dyn AnyDriver>);

trait AnyDriver: Send + Sync {
    fn is_idempotent(&self) -> bool;
    fn start(self: Arc<Self>, reader: SinkReader) -> BoxFuture<'static, Result<(), RequestError>>;
    fn replay(&self) -> BoxFuture<'_, Result<Replayed, ReplayError>>;
}

impl PreparedSink {
    pub fn new(sink: impl Sink, environment: &SinkEnvironment) -> Self {
        Self::with_dead_letter_store(sink, NoStore, environment)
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

    /// The future delivers until the reader is stopped, and then closes the sink. It fails only if the sink can never
    /// go on. If it is dropped, what it had in hand stays in the queue.
    pub fn start(self, reader: SinkReader) -> BoxFuture<'static, Result<(), RequestError>> {
        self.0.start(reader)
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

    fn start(self: Arc<Self>, reader: SinkReader) -> BoxFuture<'static, Result<(), RequestError>> {
        self.sender.sink.start(reader.queue_end());
        Box::pin(run(self, reader))
    }

    fn replay(&self) -> BoxFuture<'_, Result<Replayed, ReplayError>> {
        Box::pin(replay::replay(&self.sender, &self.folder, &self.store))
    }
}

async fn run<S: Sink, D: DeadLetterStore<S>>(
    driver: Arc<Driver<S, D>>,
    mut reader: SinkReader,
) -> Result<(), RequestError> {
    let Sender { sink, limits, concurrency, .. } = &driver.sender;
    let stop = reader.stop_token();
    let mut deliveries = JoinSet::new();
    loop {
        let maintenance = if deliveries.is_empty() { sink.next_maintenance() } else { None };
        let next_batch = async {
            concurrency.wait_for_room().await;
            let while_busy = if concurrency.is_idle() { Duration::ZERO } else { INTERVAL_WHILE_BUSY };
            let interval = limits.batch_interval.max(while_busy).max(driver.interval_while_holding());
            reader.next(limits.batch_bytes, interval).await
        };
        tokio::select! {
            biased;
            Some(delivered) = deliveries.join_next() => delivered.unwrap_or(Ok(()))?,
            () = stop.cancelled() => break,
            Some(()) = OptionFuture::from(maintenance.map(|at| tokio::time::sleep_until(at.into()))) => {
                maintain(&driver.sender, Maintenance::Periodic).await?;
            }
            batch = next_batch => match batch {
                Ok(batch) => {
                    deliveries.spawn(driver.clone().deliver(batch, concurrency.begin()));
                }
                Err(error) => {
                    driver.sender.note_failure(error);
                    stop.run_until_cancelled(tokio::time::sleep(sender::MAX_RETRY_INTERVAL / 3)).await;
                }
            },
        }
    }
    deliveries.join_all().await.into_iter().collect::<Result<(), _>>()?;
    if sink.next_maintenance().is_some() {
        maintain(&driver.sender, Maintenance::Close).await?;
    }
    Ok(())
}

async fn maintain<S: Sink>(sender: &Sender<S>, maintenance: Maintenance) -> Result<(), RequestError> {
    sender.call(NEVER, |target| sender.sink.maintain(target, maintenance)).await?;
    sender.alarm.clear();
    Ok(())
}

#[cfg(test)]
mod tests;
