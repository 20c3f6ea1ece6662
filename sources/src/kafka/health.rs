//! Whether a consumer gets its records. librdkafka tells of few troubles, and never that one has ended.

use millrace_crds::KafkaSource;
use millrace_kafka as kafka;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer as _,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::group::{Consumer, Faults, Member};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(20);
const CHECK_AFTER_ERROR: Duration = Duration::from_secs(3);
/// A partition's error is reported only once, so only a new consumer can tell whether it lasts.
const REPLACE_AFTER_ERROR: Duration = Duration::from_secs(30);
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

pub struct Health {
    config: KafkaSource,
    faults: Arc<Faults>,
    started: Instant,
    next_check: Instant,
    /// There has been an error since the topics were last looked up.
    is_in_doubt: bool,
    first_read_error: Option<Instant>,
}

impl Health {
    pub fn new(config: KafkaSource, faults: Arc<Faults>) -> Self {
        let now = Instant::now();
        // The polls before it bring any error that tells why it fails.
        let next_check = now + Duration::from_millis(300);
        Self { config, faults, started: now, next_check, is_in_doubt: true, first_read_error: None }
    }

    pub fn is_check_due(&self) -> bool {
        self.next_check <= Instant::now()
    }

    pub fn needs_new_consumer(&self) -> bool {
        self.first_read_error.is_some_and(|at| at.elapsed() >= REPLACE_AFTER_ERROR)
    }

    fn doubt(&mut self) {
        self.is_in_doubt = true;
        self.next_check = self.next_check.min(Instant::now() + CHECK_AFTER_ERROR);
    }

    pub fn note_error(&mut self, error: &KafkaError, member: &Member) {
        match error.rdkafka_error_code() {
            Some(
                Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::SSL
                | Code::Authentication
                | Code::OperationTimedOut
                | Code::UnknownTopicOrPartition,
            ) => self.doubt(),
            _ => {
                self.first_read_error.get_or_insert_with(Instant::now);
                self.faults.reading.raise(member.last_error.get().unwrap_or_else(|| error.to_string()));
            }
        }
    }

    /// Raises or clears the faults. Returns the partitions of the topics that exist, if it has looked them up.
    pub fn check(&mut self, consumer: &Consumer) -> Option<TopicPartitionList> {
        if self.first_read_error.is_none() && self.started.elapsed() >= HEALTHY_AFTER {
            self.faults.reading.clear();
        }
        let last_error = &consumer.context().last_error;
        let mut fault = None;
        let looked_up = self.is_in_doubt.then(|| self.look_up_topics(consumer, &mut fault)).transpose();
        if let Err(error) = looked_up.clone().and_then(|_| ask_leaders(consumer)) {
            fault = Some(
                last_error.get().unwrap_or_else(|| format!("a broker, or a partition's leader, is missing: {error}")),
            );
        }
        self.is_in_doubt = false;
        self.next_check = Instant::now() + CHECK_EVERY;
        match self.faults.connection.watch(fault.map_or(Ok(()), Err)) {
            Some(()) => last_error.clear(),
            None => self.doubt(),
        }
        looked_up.ok().flatten()
    }

    fn look_up_topics(&self, consumer: &Consumer, fault: &mut Option<String>) -> KafkaResult<TopicPartitionList> {
        let mut partitions = TopicPartitionList::new();
        for name in &self.config.topics {
            for topic in consumer.fetch_metadata(Some(name), CALL_TIMEOUT)?.topics() {
                *fault = topic.error().map(|error| kafka::describe_for_topic(error.into(), name)).or(fault.take());
                for partition in topic.partitions() {
                    partitions.add_partition(name, partition.id());
                }
            }
        }
        Ok(partitions)
    }
}

/// Fails unless the leader of each of its partitions answers.
fn ask_leaders(consumer: &Consumer) -> KafkaResult<()> {
    let mut partitions = consumer.assignment()?;
    if partitions.count() == 0 {
        return Ok(());
    }
    partitions.set_all_offsets(Offset::End)?;
    consumer.offsets_for_times(partitions, CALL_TIMEOUT)?.elements().iter().try_for_each(|it| it.error())
}
