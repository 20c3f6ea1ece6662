//! Membership of the consumer group: which offsets may be committed, and what happens as partitions move.

use millrace_common::{alarm::Alarm, expiring_fault::ExpiringFault, lock};
use millrace_kafka::LastError;
use rdkafka::{
    ClientContext, Message, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance},
    error::KafkaError,
};
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Condvar, Mutex, Weak},
    time::{Duration, Instant},
};

/// How long a rebalance waits for what is in the queue to be safe. The next reader repeats the rest.
const SETTLE_WITHIN: Duration = Duration::from_secs(10);
/// Batches, of up to half a MiB each.
const MAX_UNSETTLED: usize = 64;

pub type Consumer = BaseConsumer<Member>;

pub struct Faults {
    /// A check of the brokers and the topics clears it.
    pub connection: Alarm,
    /// Only a new consumer that has run for a while clears it.
    pub reading: Alarm,
    pub commits: ExpiringFault,
    pub loss: ExpiringFault,
}

pub struct Member {
    pub last_error: LastError,
    faults: Arc<Faults>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Counts the times that its partitions were taken away.
    generation: u64,
    /// When each of the [`Offsets`] that exist was made.
    unsettled: VecDeque<Instant>,
}

impl Member {
    pub fn new(faults: Arc<Faults>) -> Self {
        Self { last_error: LastError::default(), faults, progress: Arc::default() }
    }

    pub fn generation(&self) -> u64 {
        lock(&self.progress.state).generation
    }

    /// Whether all that was handed on is committed or given up.
    pub fn is_settled(&self) -> bool {
        lock(&self.progress.state).unsettled.is_empty()
    }

    /// Whether more would be under way than a rebalance can wait for.
    pub fn is_far_ahead(&self) -> bool {
        let unsettled = &lock(&self.progress.state).unsettled;
        unsettled.len() >= MAX_UNSETTLED || unsettled.front().is_some_and(|made| made.elapsed() > SETTLE_WITHIN / 3)
    }
}

impl ClientContext for Member {
    /// librdkafka has no other word for an offset that it has had to move, or for a commit that has failed.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "OFFSET" && message.contains("offset reset") && message.contains("out of range") {
            let partition =
                message.split(": offset reset").next().and_then(|it| it.rsplit(": ").next()).unwrap_or_default();
            self.faults.loss.raise(format_args!(
                "Kafka has deleted records of {partition} before they were read; raise the topic's retention"
            ));
        } else if facility == "COMMITFAIL"
            && !["rebalanc", "generation", "member"].iter().any(|it| message.contains(it))
        {
            self.faults.commits.raise(format_args!("cannot commit, so a restart would repeat records: {message:.300}"));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.last_error.note(&error, reason);
    }
}

impl ConsumerContext for Member {
    /// librdkafka commits the stored offsets as it gives the partitions up.
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            let state = lock(&self.progress.state);
            drop(self.progress.changed.wait_timeout_while(state, SETTLE_WITHIN, |state| !state.unsettled.is_empty()));
            lock(&self.progress.state).generation += 1;
            // They would still be paused if they came back.
            let _ = consumer.resume(partitions);
        }
    }
}

/// Where reading goes on after some records.
pub struct Offsets {
    next: TopicPartitionList,
    generation: u64,
    progress: Arc<Progress>,
    /// Closing a consumer blocks, so only its own thread may.
    consumer: Weak<Consumer>,
}

impl Offsets {
    pub fn after(records: &[impl Message], consumer: &Arc<Consumer>) -> Self {
        let runs =
            records.chunk_by(|left, right| (left.partition(), left.topic()) == (right.partition(), right.topic()));
        let ends: HashMap<_, _> =
            runs.filter_map(<[_]>::last).map(|last| ((last.topic(), last.partition()), last.offset())).collect();
        let mut next = TopicPartitionList::new();
        for ((topic, partition), offset) in ends {
            let _ = next.add_partition_offset(topic, partition, Offset::Offset(offset + 1));
        }
        let progress = consumer.context().progress.clone();
        let mut state = lock(&progress.state);
        state.unsettled.push_back(Instant::now());
        let generation = state.generation;
        drop(state);
        Self { next, generation, progress, consumer: Arc::downgrade(consumer) }
    }

    pub fn is_revoked(&self) -> bool {
        lock(&self.progress.state).generation != self.generation
    }

    /// librdkafka sends them soon, and until it succeeds.
    pub fn commit(self) {
        let state = lock(&self.progress.state);
        if let Some(consumer) = self.consumer.upgrade().filter(|_| state.generation == self.generation) {
            let _ = consumer.store_offsets(&self.next);
        }
    }
}

impl Drop for Offsets {
    fn drop(&mut self) {
        lock(&self.progress.state).unsettled.pop_front();
        self.progress.changed.notify_all();
    }
}
