//! One idempotent producer of librdkafka's, and the reports on what it was given.

use millrace_common::lock;
use millrace_kafka::{self as kafka, LastError};
use millrace_transport::flume::header;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{DeliveryResult, Header, OwnedHeaders},
    producer::{BaseRecord, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer},
};
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::encoder::Record;
use crate::contract::SetupError;

/// librdkafka never forgets a topic, and would go on asking for those of past days.
const LIFETIME: Duration = Duration::from_secs(86_400);

/// The records that were not written, each by its place in the request.
pub type Errors = Vec<(usize, Code)>;

pub type InFlight = Mutex<Option<Submission>>;

/// One request's records in the client's hands.
#[derive(Clone)]
pub struct Submission {
    pub producer: Arc<Producer>,
    /// Each record that the producer is given has a number.
    numbers: Range<usize>,
}

impl Submission {
    /// `None` while any record of the producer's is under way.
    pub async fn outcome(&self, timeout: Duration) -> Option<Errors> {
        let producer = self.producer.clone();
        let flush = tokio::task::spawn_blocking(move || kafka::flush(producer.client().client(), timeout));
        flush.await.ok().filter(|&is_done| is_done)?;
        let mut errors = lock(&self.producer.client().context().errors);
        let own = errors.extract_if(self.numbers.clone(), |_, _| true);
        Some(own.map(|(number, code)| (number - self.numbers.start, code)).collect())
    }
}

#[derive(Default)]
struct Reports {
    last_error: LastError,
    errors: Mutex<BTreeMap<usize, Code>>,
    next_number: AtomicUsize,
}

impl Reports {
    fn note(&self, number: usize, error: &KafkaError) {
        lock(&self.errors).insert(number, error.rdkafka_error_code().unwrap_or(Code::Unknown));
    }
}

impl ClientContext for Reports {
    /// What matters comes as an error too.
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.last_error.note(&error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        if let Err((error, _)) = result {
            self.note(number, error);
        }
    }
}

pub struct Producer {
    /// `None` only as it is dropped.
    client: Option<ThreadedProducer<Reports>>,
    config: ClientConfig,
    made: Instant,
}

impl Producer {
    pub fn new(config: ClientConfig) -> Result<Self, SetupError> {
        let client = config.create_with_context(Reports::default());
        Ok(Self {
            client: Some(client.map_err(|error| SetupError::Unusable(kafka::describe_setup(&error)))?),
            config,
            made: Instant::now(),
        })
    }

    fn client(&self) -> &ThreadedProducer<Reports> {
        self.client.as_ref().expect("it is not being dropped")
    }

    /// Whether it can go on, and has these settings.
    pub fn is_usable_as(&self, config: &ClientConfig) -> bool {
        self.made.elapsed() < LIFETIME
            && !kafka::differ(&self.config, config)
            && self.client().client().fatal_error().is_none()
    }

    pub fn last_error(&self) -> &LastError {
        &self.client().context().last_error
    }

    /// A record that is larger goes in a batch of its own.
    pub fn batch_bytes(&self) -> usize {
        self.config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(0)
    }

    /// Has all that is not yet acknowledged reported as failed.
    pub fn give_up(&self) {
        self.client().purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    /// There are `count` records.
    pub fn submit<'a>(self: Arc<Self>, count: usize, records: impl Iterator<Item = Record<'a>>) -> Submission {
        let reports = self.client().context();
        let first = reports.next_number.fetch_add(count, Relaxed);
        for (number, Record { topic, id, time, key, value }) in (first..).zip(records) {
            let mut headers = with_header(OwnedHeaders::new_with_capacity(2), header::ID, id);
            if let Some(time) = time {
                headers = with_header(headers, header::NANOSECONDS, itoa::Buffer::new().format(time).as_bytes());
            }
            let record =
                BaseRecord { key, ..BaseRecord::with_opaque_to(topic, number).payload(value).headers(headers) };
            if let Err((error, _)) = self.client().send(record) {
                reports.note(number, &error);
            }
        }
        Submission { producer: self, numbers: first..first + count }
    }
}

#[inline]
fn with_header(headers: OwnedHeaders, key: &[u8], value: &[u8]) -> OwnedHeaders {
    headers.insert(Header { key: str::from_utf8(key).unwrap_or_default(), value: Some(value) })
}

impl Drop for Producer {
    /// librdkafka waits for its threads, and one may be looking up a name.
    fn drop(&mut self) {
        let client = self.client.take();
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(|| drop(client));
    }
}
