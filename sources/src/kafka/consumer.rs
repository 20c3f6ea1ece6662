//! The thread that polls. It keeps its place in the group also while the queue is full.

use millrace_crds::{KafkaSource, LogPipeline, Start, WhenFull};
use millrace_event::batch::BatchGroup;
use millrace_kafka as kafka;
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};
use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Error,
    group::{Consumer, Faults, Member, Offsets},
    health::{CALL_TIMEOUT, Health},
    records::RecordReader,
};

const BATCH_BYTES: usize = 512 << 10;
const BATCH_RECORDS: usize = 4096;
/// For a batch to fill, and the longest that a stop goes unnoticed.
const LINGER: Duration = Duration::from_millis(100);
/// A pause throws away what was fetched ahead.
const PAUSE_AFTER: Duration = Duration::from_secs(1);

pub struct Fetched {
    pub groups: Vec<BatchGroup>,
    pub offsets: Offsets,
}

pub struct Poller {
    pub config: KafkaSource,
    pub pipeline: Option<watch::Receiver<LogPipeline>>,
    pub faults: Arc<Faults>,
    pub records: RecordReader,
    pub outbox: mpsc::Sender<Fetched>,
    pub stop: CancellationToken,
}

impl Poller {
    fn client_config(&self) -> Result<ClientConfig, Error> {
        let mut config = kafka::client_config(self.config.connection())?;
        config
            .set("group.id", self.config.group.clone().unwrap_or_default())
            .set("enable.auto.offset.store", "false")
            .set("auto.commit.interval.ms", "500")
            // Also with `start: end`, or a new partition or a lost offset would skip records.
            .set("auto.offset.reset", "earliest")
            .set("session.timeout.ms", "10000")
            .set("heartbeat.interval.ms", "1000")
            .set("queued.max.messages.kbytes", "8192")
            .set("queued.min.messages", "20000")
            // A reply is inflated whole. A larger batch still comes, by itself.
            .set("fetch.max.bytes", (1 << 20).to_string())
            .set("receive.message.max.bytes", (100 << 20).to_string())
            .set("fetch.queue.backoff.ms", "10")
            .set("check.crcs", "true")
            .set_log_level(rdkafka::config::RDKafkaLogLevel::Warning);
        Ok(config)
    }

    /// Returns once it has left the group, with all that is safe committed.
    pub(super) fn run(mut self) -> Result<(), Error> {
        let config = self.client_config()?;
        let consumer = config.create_with_context(Member::new(self.faults.clone()));
        let consumer: Arc<Consumer> = Arc::new(consumer.map_err(|error| Error::Client(kafka::describe_setup(&error)))?);
        let polled = self.poll_until_replaced(&consumer, &config);
        drop(self);
        while !consumer.context().is_settled() {
            set_paused(&consumer, true);
            // Or a rebalance would wait for this member.
            drop(consumer.poll(LINGER / 10));
        }
        polled
    }

    fn poll_until_replaced(&mut self, consumer: &Arc<Consumer>, config: &ClientConfig) -> Result<(), Error> {
        let mut health = Health::new(self.config.clone(), self.faults.clone());
        let mut is_subscribed = false;
        let mut waiting = VecDeque::new();
        let mut blocked_since = None;
        while !self.stop.is_cancelled() && !health.needs_new_consumer() {
            if health.is_check_due() {
                if kafka::differ(&self.client_config()?, config) {
                    break;
                }
                if let Some(partitions) = health.check(consumer).filter(|_| !is_subscribed) {
                    self.subscribe(consumer, partitions)?;
                    is_subscribed = true;
                }
            }
            if let Ok(room) = self.outbox.try_reserve()
                && let Some(fetched) = waiting.pop_front()
            {
                room.send(fetched);
            }
            let is_blocked = !waiting.is_empty() || consumer.context().is_far_ahead() && !self.may_drop_events();
            let has_waited = blocked_since.is_some_and(|since: Instant| since.elapsed() >= PAUSE_AFTER);
            blocked_since = is_blocked.then(|| blocked_since.unwrap_or_else(Instant::now));
            if has_waited {
                set_paused(consumer, is_blocked);
            } else if is_blocked {
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            let records = self.poll_batch(consumer, &mut health);
            if !records.is_empty() {
                let offsets = Offsets::after(&records, consumer);
                waiting.push_back(Fetched { groups: self.records.read(&records), offsets });
            }
        }
        Ok(())
    }

    /// Such a sink is to hold up no other, so reading goes on however far behind it is.
    fn may_drop_events(&self) -> bool {
        self.pipeline.iter().any(|it| it.borrow().spec.sinks.iter().any(|sink| sink.when_full == WhenFull::Drop))
    }

    fn subscribe(&self, consumer: &Consumer, partitions: TopicPartitionList) -> Result<(), Error> {
        let topics: Vec<_> = self.config.topics.iter().map(String::as_str).collect();
        let begun = if self.config.start == Start::End { begin_at_the_end(consumer, partitions) } else { Ok(()) };
        begun.and_then(|()| consumer.subscribe(&topics)).map_err(|error| Error::Client(error.to_string()))
    }

    fn poll_batch<'c>(&self, consumer: &'c Consumer, health: &mut Health) -> Vec<BorrowedMessage<'c>> {
        let member = consumer.context();
        let generation = member.generation();
        let deadline = Instant::now() + LINGER;
        let mut records = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES && records.len() < BATCH_RECORDS {
            match consumer.poll(deadline.saturating_duration_since(Instant::now())) {
                Some(Ok(record)) => {
                    bytes += record.payload_len() + record.key_len();
                    records.push(record);
                }
                Some(Err(error)) => health.note_error(&error, member),
                None => break,
            }
        }
        // A poll that has served a rebalance gives nothing, so these are all from before it.
        if member.generation() != generation {
            records.clear();
        }
        records
    }
}

fn set_paused(consumer: &Consumer, is_paused: bool) {
    let set = if is_paused { Consumer::pause } else { Consumer::resume };
    let _ = consumer.assignment().and_then(|partitions| set(consumer, &partitions));
}

/// Commits the partitions' ends, unless the group has begun before.
fn begin_at_the_end(consumer: &Consumer, mut partitions: TopicPartitionList) -> KafkaResult<()> {
    partitions.set_all_offsets(Offset::End)?;
    let has_offset =
        |committed: TopicPartitionList| committed.elements().iter().any(|it| it.offset() != Offset::Invalid);
    if partitions.count() == 0 || has_offset(consumer.committed_offsets(partitions.clone(), CALL_TIMEOUT)?) {
        return Ok(());
    }
    match consumer.commit(&consumer.offsets_for_times(partitions, CALL_TIMEOUT)?, CommitMode::Sync) {
        // It has members already.
        Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::RebalanceInProgress)) => Ok(()),
        committed => committed,
    }
}
