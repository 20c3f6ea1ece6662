//! Kafka's topics, read by all aggregators as one consumer group.
//!
//! A thread polls the `consumer`, and a task stores what it has read. An offset is committed only once its events are
//! safe, and a record that is read again gives the same id.

mod consumer;
mod group;
mod health;
pub(crate) mod records;

use millrace_common::expiring_fault::ExpiringFault;
use millrace_crds::{
    KafkaSource,
    validation::{At, Checked, Platform, require},
};
use millrace_kafka as kafka;
use millrace_queue::AppendError;
use std::{sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    contract::{Exit, SourceConfig, SourceTask, StartError, TaskSource},
    queue_writer::QueueWriter,
};
use consumer::{Fetched, Poller};
use group::Faults;
use records::RecordReader;

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Kafka keeps the records meanwhile.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(86_400);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Credential(#[from] millrace_common::credential::CredentialError),
    #[error("{0}")]
    Client(String),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error(transparent)]
    Queue(#[from] AppendError),
    #[error("its events have left the queue undelivered, and are read again")]
    NotDelivered,
}

impl SourceConfig for KafkaSource {
    fn validate(&self, _: Platform) -> Checked {
        kafka::validate(self.connection())?;
        require((1..=256).contains(&self.topics.len()), "topics", "needs between 1 and 256 names")?;
        for (at, topic) in self.topics.iter().enumerate() {
            kafka::validate_topic(topic).at(format_args!("topics[{at}]"))?;
            require(!self.topics[..at].contains(topic), &format!("topics[{at}]"), "is listed twice")?;
        }
        let is_name = |group: &String| (1..=255).contains(&group.len()) && !group.contains(char::is_control);
        require(self.group.iter().all(is_name), "group", "must be 1 to 255 bytes on one line")
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl TaskSource for KafkaSource {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        let namespace = writer.definition().and_then(|pipeline| pipeline.borrow().metadata.namespace.clone());
        let names = [Some("millrace"), namespace.as_deref(), Some(writer.pipeline()), Some(writer.source())];
        let default_group = names.into_iter().flatten().collect::<Vec<_>>().join(".");
        let config = Self { group: self.group.clone().or(Some(default_group)), ..self.clone() };
        let alarm = || writer.alarm();
        let faults = Arc::new(Faults {
            connection: alarm(),
            reading: alarm(),
            commits: ExpiringFault::new(alarm(), RETRY_AFTER),
            loss: ExpiringFault::of_loss(alarm()),
        });
        Ok(SourceTask::spawn(|stop| async move {
            while !stop.is_cancelled() {
                if let Err(error) = read(&config, &writer, &faults, &stop).await {
                    faults.reading.raise(error);
                    stop.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
                }
            }
            Exit::Success
        }))
    }
}

/// Runs one consumer, from the group's offsets, until it is stopped or must be replaced.
async fn read(
    config: &KafkaSource,
    writer: &QueueWriter,
    faults: &Arc<Faults>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let records = RecordReader::new(writer.batcher("kafka"), config.format);
    let (outbox, fetched) = mpsc::channel(1);
    let (running, has_left) = oneshot::channel();
    let stop_polling = stop.child_token();
    let poller = Poller {
        config: config.clone(),
        pipeline: writer.definition().cloned(),
        faults: faults.clone(),
        records,
        outbox,
        stop: stop_polling.clone(),
    };
    std::thread::Builder::new().name("kafka-source".into()).spawn(move || running.send(poller.run()))?;
    let guard = stop_polling.drop_guard();
    let stored = store_and_commit(writer, fetched).await;
    drop(guard);
    stored.and(has_left.await.unwrap_or(Ok(())))
}

async fn store_and_commit(writer: &QueueWriter, mut fetched: mpsc::Receiver<Fetched>) -> Result<(), Error> {
    let (stored, mut unsafe_yet) = mpsc::unbounded_channel();
    let store = async move {
        while let Some(Fetched { groups, offsets }) = fetched.recv().await {
            // The partitions' next reader begins before them.
            if !offsets.is_revoked() {
                let _ = stored.send((writer.store(groups, WAIT_FOR_ROOM).await?, offsets));
            }
        }
        Ok(())
    };
    let commit = async move {
        while let Some((receipt, offsets)) = unsafe_yet.recv().await {
            if !writer.is_safe(receipt).await {
                return Err(Error::NotDelivered);
            }
            offsets.commit();
        }
        Ok(())
    };
    tokio::try_join!(store, commit).map(drop)
}

#[cfg(test)]
mod tests;
