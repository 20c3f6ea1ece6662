use millrace_common::lock;
use millrace_event::{
    batch::{BatchGroup, Envelope, StreamKey},
    limits,
};
use millrace_queue::{AckMode, AppendError, Queue};
use millrace_transport::net::Budget;
use prometheus::{IntCounter, IntGauge};
use std::{
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{Rejection, Session, in_doubt::InDoubt};

millrace_common::metrics! {
    ACCEPTED: IntCounterVec = "millrace_listener_events_total", "Events that a listening source has stored.", ["pipeline", "source"];
    REJECTED: IntCounterVec = "millrace_listener_rejected_total", "Messages and connections that a listening source has turned away.", ["pipeline", "source", "reason"];
    CONNECTIONS: IntGaugeVec = "millrace_listener_connections", "A listening source's open connections.", ["pipeline", "source"];
}

/// Where events are in a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Receipt {
    pub queue_id: u64,
    pub position: u64,
}

/// One source's way into a queue.
pub struct QueueWriter {
    queue: Queue,
    ack_mode: AckMode,
    pipeline: String,
    /// An empty `host` stands for each client's address.
    envelope: Envelope,
    pub(super) budget: Budget,
    pub(super) in_doubt: Mutex<InDoubt>,
    accepted: IntCounter,
    last_warning: Mutex<Option<Instant>>,
}

impl QueueWriter {
    /// Under the 20 seconds after which Flume's clients give up.
    pub(super) const WAIT_FOR_ROOM: Duration = Duration::from_secs(15);

    pub fn new(queue: Queue, ack_mode: AckMode, pipeline: &str, envelope: Envelope) -> Self {
        Self {
            queue,
            ack_mode,
            accepted: ACCEPTED.with_label_values(&[pipeline, &envelope.source]),
            pipeline: pipeline.into(),
            envelope,
            budget: Budget::refusing(limits::LISTENER_BYTES),
            in_doubt: Mutex::default(),
            last_warning: Mutex::default(),
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn ack_mode(&self) -> AckMode {
        self.ack_mode
    }

    pub(super) fn session(&self, peer: SocketAddr) -> Session {
        let mut envelope = self.envelope.clone();
        if envelope.host.is_empty() {
            envelope.host = peer.ip().to_string();
        }
        Session::new(envelope, StreamKey::of(&[self.pipeline.as_bytes(), self.envelope.source.as_bytes()]))
    }

    pub(super) async fn store(&self, groups: Vec<BatchGroup>, timeout: Duration) -> Result<Receipt, AppendError> {
        let queue_id = self.queue.id();
        let events = groups.iter().map(BatchGroup::events).sum::<usize>();
        let position = if events == 0 { 0 } else { self.queue.append(groups, None, timeout).await? };
        self.accepted.inc_by(events as u64);
        Ok(Receipt { queue_id, position })
    }

    /// Waits until the events may be acknowledged. `false` means that the client must send them again.
    pub(super) async fn is_safe(&self, receipt: Receipt) -> bool {
        self.ack_mode == AckMode::Stored || self.queue.delivered(receipt.queue_id, receipt.position).await
    }

    pub(super) fn note_rejection(&self, peer: SocketAddr, rejection: &Rejection) {
        REJECTED.with_label_values(&[&self.pipeline, &self.envelope.source, rejection.reason()]).inc();
        let mut last = lock(&self.last_warning);
        if last.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
            tracing::warn!(
                "source {}: turned away {peer}: {}",
                self.envelope.source,
                millrace_common::error_chain(rejection)
            );
            *last = Some(Instant::now());
        }
    }

    pub(super) fn count_connection(&self) -> impl Drop + use<> {
        struct Open(IntGauge);
        impl Drop for Open {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        let gauge = CONNECTIONS.with_label_values(&[&self.pipeline, &self.envelope.source]);
        gauge.inc();
        Open(gauge)
    }
}
