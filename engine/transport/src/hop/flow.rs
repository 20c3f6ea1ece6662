//! Flow control at the aggregator. While a sink is the limit, busy senders take turns at sending, so the queue stays short
//! and what quiet ones send is soon delivered.

use millrace_queue::Queue;
use std::{sync::Arc, time::Duration};
use tokio::{sync::Mutex, time::sleep};

use super::Handler;

/// A sink that has finished nothing for this long is taken to be down, and the queue takes all that it has room for.
const OUTAGE: Duration = Duration::from_secs(10);
/// The same, if it has raised its fault.
const KNOWN_OUTAGE: Duration = Duration::from_secs(1);
/// An outage begins with no sign from the queue.
const RECHECK: Duration = Duration::from_millis(250);
/// For one sender's batch group to come, before the next is told that there is room.
const TURN: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) struct FlowControl {
    queue: Queue,
    handler: Arc<dyn Handler>,
    /// It is fair, so senders get their turns in order.
    turns: Arc<Mutex<()>>,
}

impl FlowControl {
    pub fn new(queue: Queue, handler: Arc<dyn Handler>) -> Self {
        Self { queue, handler, turns: Arc::default() }
    }

    pub fn is_congested(&self) -> bool {
        self.queue.is_congested(OUTAGE) && (self.queue.is_congested(KNOWN_OUTAGE) || !self.handler.is_a_sink_failing())
    }

    pub async fn room(&self) {
        let turn = self.turns.clone().lock_owned().await;
        let mut progress = self.queue.progress();
        while self.is_congested() {
            let _ = tokio::time::timeout(RECHECK, progress.changed()).await;
        }
        tokio::spawn(async move {
            sleep(TURN).await;
            drop(turn);
        });
    }
}
