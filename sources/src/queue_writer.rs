use millrace_common::alarm::Alarm;
use millrace_crds::{LogPipeline, report::Component};
use millrace_event::batch::{BatchGroup, Envelope, StreamKey};
use millrace_queue::{AckMode, AppendError, Queue};
use std::time::Duration;
use tokio::sync::watch;

use crate::{batcher::Batcher, handed_over::until_handed_over};

/// Where events are in a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Receipt {
    pub queue_id: u64,
    pub position: u64,
}

/// One source's way into a queue.
pub struct QueueWriter {
    queue: Queue,
    ack_mode: AckMode,
    pipeline: String,
    envelope: Envelope,
    definition: Option<watch::Receiver<LogPipeline>>,
}

impl QueueWriter {
    /// If the envelope has no host, each batcher gives its own.
    pub fn new(queue: Queue, ack_mode: AckMode, pipeline: &str, envelope: Envelope) -> Self {
        Self { queue, ack_mode, pipeline: pipeline.into(), envelope, definition: None }
    }

    /// For a source that depends on more of the pipeline than its own settings.
    pub fn with_definition(self, definition: watch::Receiver<LogPipeline>) -> Self {
        Self { definition: Some(definition), ..self }
    }

    pub fn definition(&self) -> Option<&watch::Receiver<LogPipeline>> {
        self.definition.as_ref()
    }

    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    pub fn source(&self) -> &str {
        &self.envelope.source
    }

    /// A new one, for a fault of the source.
    pub fn alarm(&self) -> Alarm {
        Alarm::new(&self.pipeline, Component::Source(self.source().into()))
    }

    /// Whether all its events have one host, whoever sends them.
    pub fn has_host(&self) -> bool {
        !self.envelope.host.is_empty()
    }

    /// Receipts with another id are void.
    pub fn queue_id(&self) -> u64 {
        self.queue.id()
    }

    /// For the events that come from `host`.
    pub fn batcher(&self, host: impl ToString) -> Batcher {
        let mut envelope = self.envelope.clone();
        if envelope.host.is_empty() {
            envelope.host = host.to_string();
        }
        Batcher::new(envelope, StreamKey::of(&[self.pipeline.as_bytes(), self.source().as_bytes()]))
    }

    /// Stores all of `groups` or none, waiting up to `timeout` for room.
    pub async fn store(&self, groups: Vec<BatchGroup>, timeout: Duration) -> Result<Receipt, AppendError> {
        let queue_id = self.queue.id();
        let position = if groups.is_empty() { 0 } else { self.queue.append(groups, None, timeout).await? };
        Ok(Receipt { queue_id, position })
    }

    /// Waits until the events may be acknowledged. `false` means that they must be sent or fetched again.
    pub async fn is_safe(&self, receipt: Receipt) -> bool {
        self.ack_mode == AckMode::Stored
            || tokio::select! {
                biased;
                is_delivered = self.queue.delivered(receipt.queue_id, receipt.position) => is_delivered,
                () = until_handed_over(receipt) => true,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use millrace_crds::WhenFull;
    use millrace_event::testing::documents;
    use millrace_queue::Counts;

    /// What a source that pulls does with the record at `offset` of a partition.
    async fn fetch(writer: &QueueWriter, offset: u64) -> Receipt {
        let mut batcher = writer.batcher("broker");
        let partition = batcher.named_stream(b"topic/0");
        batcher.begin(Some((partition, offset))).append(b"same");
        batcher.end(0).unwrap();
        writer.store(batcher.take(), Duration::ZERO).await.unwrap()
    }

    #[tokio::test]
    async fn a_source_that_pulls_may_commit_only_what_is_delivered_and_gets_the_same_ids_again() {
        let folder = tempfile::tempdir().unwrap();
        let queue = Queue::open(folder.path(), 1 << 20, "test", Component::Queue).unwrap();
        let sink = queue.consumers(&[("sink", WhenFull::Block)]).unwrap().remove(0);
        let writer = QueueWriter::new(queue, AckMode::Delivered, "test", Envelope::default());
        let receipt = fetch(&writer, 7).await;
        fetch(&writer, 8).await;
        fetch(&writer, 7).await;
        assert_eq!(writer.is_safe(receipt).now_or_never(), None);

        let chunk = sink.next(1 << 20).unwrap().unwrap();
        let ids: Vec<_> = chunk.records.iter().map(|it| documents(&it.group)[0]["millrace"]["id"].clone()).collect();
        assert!(ids[0] == ids[2] && ids[0] != ids[1], "{ids:?}");
        sink.finish(chunk.from, chunk.to, Counts::default());
        assert!(writer.is_safe(receipt).await);
    }
}
