//! Records in Kafka. One batch at a time keeps each partition in order.
//!
//! The producer is idempotent only for its own retries. So a record is given to it once and has no time limit, and the
//! driver's next try of a request goes on waiting for the same records.

mod encoder;
mod producer;

use millrace_common::lock;
use millrace_crds::{
    KafkaCompression, KafkaSink,
    validation::{Checked, Platform},
};
use millrace_event::limits;
use millrace_kafka as kafka;
use rdkafka::{ClientConfig, error::RDKafkaErrorCode as Code};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{
    contract::{
        Endpoint, ErrorKind, Failure, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment,
    },
    driver::{PreparedSink, SinkConfig},
};
use encoder::{Layout, Record, RecordEncoder};
use producer::{Errors, Producer, Submission};

/// Below a broker's default limit.
const BATCH_BYTES: usize = 1_000_000;
const SMALLEST_BATCH: usize = 512;
/// A connection's error is no fault if the records are written this soon all the same.
const ERROR_SHOWN_AFTER: Duration = Duration::from_secs(3);

impl SinkConfig for KafkaSink {
    fn validate(&self, _: Platform) -> Checked {
        kafka::validate(self.connection())?;
        Layout::new(self).map(drop)
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let sink = Kafka {
            config: self.clone(),
            layout: Layout::new(self)?,
            batch_bytes: BATCH_BYTES.into(),
            producer: Mutex::default(),
        };
        // With no broker to contact, this only tries the settings.
        let mut trial = sink.client_config()?;
        trial.remove("bootstrap.servers");
        Producer::new(trial)?;
        Ok(PreparedSink::new(sink, environment))
    }
}

struct Kafka {
    config: KafkaSink,
    layout: Layout,
    /// It shrinks to what the topics take.
    batch_bytes: AtomicUsize,
    producer: Mutex<Option<Arc<Producer>>>,
}

impl Kafka {
    fn client_config(&self) -> Result<ClientConfig, SetupError> {
        let compression = match self.config.compression {
            KafkaCompression::None => "none",
            KafkaCompression::Gzip => "gzip",
            KafkaCompression::Snappy => "snappy",
            KafkaCompression::Lz4 => "lz4",
            KafkaCompression::Zstd => "zstd",
        };
        let mut config = kafka::client_config(self.config.connection())?;
        config
            .set("enable.idempotence", "true")
            .set("message.timeout.ms", "0")
            // Each request ends with a flush, so batches are full and nothing waits this long.
            .set("linger.ms", "1000")
            .set("sticky.partitioning.linger.ms", "10")
            .set("delivery.report.only.error", "true")
            .set("compression.codec", compression)
            // As Java's clients choose.
            .set("partitioner", "murmur2_random")
            .set("batch.size", self.batch_bytes.load(Relaxed).to_string())
            .set("batch.num.messages", "1000000")
            // The topic's limit decides, and the driver limits what is under way.
            .set("message.max.bytes", (2 * limits::RECORD_BYTES).to_string())
            .set("queue.buffering.max.messages", "0")
            .set("topic.metadata.propagation.max.ms", "3000");
        Ok(config)
    }

    /// A new one once a credential has changed.
    fn producer(&self) -> Result<Arc<Producer>, SetupError> {
        let config = self.client_config()?;
        let mut current = lock(&self.producer);
        match current.as_ref().filter(|producer| producer.is_usable_as(&config)) {
            Some(producer) => Ok(producer.clone()),
            None => Ok(current.insert(Producer::new(config)?.into()).clone()),
        }
    }

    async fn outcome(&self, submission: &Submission, timeout: Duration) -> Result<Errors, RequestError> {
        let began = Instant::now();
        loop {
            if let Some(errors) = submission.outcome(ERROR_SHOWN_AFTER).await {
                return Ok(errors);
            }
            let producer = &submission.producer;
            if !Arc::ptr_eq(producer, &self.producer()?) {
                producer.give_up();
            } else if let Some(cause) = producer.last_error().get() {
                return Err(ErrorKind::Unavailable.because(cause));
            } else if began.elapsed() >= timeout {
                let cause =
                    "the brokers do not acknowledge; see whether each partition has a leader and enough replicas";
                return Err(ErrorKind::Unavailable.because(cause));
            }
        }
    }

    fn failure(&self, code: Code, record: &Record, producer: &Producer) -> Failure {
        let size = record.value.len() + record.key.map_or(0, <[u8]>::len);
        match code {
            // A broker refuses a batch as a whole.
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                if size >= producer.batch_bytes() || producer.batch_bytes() < SMALLEST_BATCH {
                    return Failure::Refused(format!("too large for the topic {}", record.topic));
                }
                self.batch_bytes.fetch_min(producer.batch_bytes() / 2, Relaxed);
                Failure::Retry(format!("the topic {} takes only smaller batches", record.topic))
            }
            Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::QueueFull | Code::InvalidDifferentRecord => {
                Failure::Retry(producer.last_error().get().unwrap_or_else(|| code.to_string()))
            }
            _ => Failure::Hold(kafka::describe_for_topic(code, record.topic)),
        }
    }
}

impl Sink for Kafka {
    type Encoder = RecordEncoder;
    type Target = ();

    fn limits(&self) -> Limits {
        // One batch of the client's. It sends a partition one at a time, and spins while a second waits.
        Limits { batch_bytes: BATCH_BYTES / 2, ..Limits::default() }
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> RecordEncoder {
        RecordEncoder::new(self.layout.clone())
    }

    fn endpoints(&self) -> Vec<Endpoint<()>> {
        Endpoint::all_equal([()])
    }

    async fn send(&self, (): (), request: Request<'_, RecordEncoder>) -> Result<Response, RequestError> {
        let encoder = &request.batch.encoder;
        let earlier = lock(&encoder.in_flight).clone();
        let submission = match earlier {
            Some(submission) => submission,
            None => self.producer()?.submit(request.indices.len(), request.events().map(|it| encoder.record(it))),
        };
        *lock(&encoder.in_flight) = Some(submission.clone());
        let errors = self.outcome(&submission, request.timeout).await?;
        *lock(&encoder.in_flight) = None;
        let record = |at: usize| encoder.record(request.batch.event(request.indices[at]));
        let response = errors.into_iter().map(|(at, code)| (at, self.failure(code, &record(at), &submission.producer)));
        let response = response.collect();
        submission.producer.last_error().clear();
        Ok(response)
    }
}
