//! What a kind of sink says: how events are encoded, how a request is sent, and what its limits are.
//!
//! A sink tries each request once. Request size, concurrency, back-off, failover, the second try as a raw line,
//! dead letters and the ledger are the driver's.

mod disk_threads;
mod error;
mod request;

pub use disk_threads::DiskThreads;
pub use error::{ErrorKind, RequestError, SetupError};
pub use request::{BatchEncoder, BufferPool, EncodedBatch, EncodedEvent, NOT_QUEUED, Request};

use millrace_common::alarm::Alarm;
use millrace_crds::report::Component;
use millrace_event::Event;
use millrace_transport::request_size::Size;
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub trait Sink: Send + Sync + Sized + 'static {
    type Encoder: Encoder;
    /// What a request is sent to, such as a URL or a connection.
    type Target: Clone + Send + Sync;

    fn limits(&self) -> Limits;

    /// Whether events that are sent twice are stored once.
    fn is_idempotent(&self) -> bool;

    /// An encoder for one batch.
    fn encoder(&self) -> Self::Encoder;

    /// Where a request could go now. While there is none, requests wait and the sink raises its alarm.
    fn endpoints(&self) -> Vec<Endpoint<Self::Target>>;

    /// Tries once. Events that the response does not list are accepted: they survive the loss of this process.
    fn send(
        &self,
        target: Self::Target,
        request: Request<'_, Self::Encoder>,
    ) -> impl Future<Output = Result<Response, RequestError>> + Send;

    /// Called once the sink's predecessor has stopped. The queue has had `queue_end` events so far.
    fn start(&self, _queue_end: u64) {}

    /// For a sink that keeps something open between requests: when it next needs [`Self::maintain`].
    fn next_maintenance(&self) -> Option<Instant> {
        None
    }

    /// Never runs beside a request.
    fn maintain(
        &self,
        _target: Self::Target,
        _maintenance: Maintenance,
    ) -> impl Future<Output = Result<(), RequestError>> + Send {
        async { Ok(()) }
    }
}

/// Appends events to a batch's buffer. It allocates nothing for each event.
pub trait Encoder: Send + Sync + 'static {
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>);

    /// For the second try of a refused event: its line as it was read, in the form least likely to be refused.
    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.encode(event, out);
    }

    /// Writes the document that a dead letter keeps. Returns where it was to go, if only the event can tell.
    fn describe(&mut self, event: &mut Event, document: &mut Vec<u8>) -> Option<String> {
        event.write_document(document);
        None
    }

    /// Encodes a dead letter from what [`Self::describe`] gave. With `None` it is made an event again and encoded.
    fn encode_described(&mut self, _destination: &str, _id: &str, _document: &str, _out: &mut Vec<u8>) -> Option<()> {
        None
    }
}

/// The events that were not accepted, each by its place in the request, in order.
pub type Response = Vec<(usize, Failure)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The destination is busy.
    Retry(String),
    /// Another try now would only wait again. It stays in the queue, and other events go on.
    Later(String),
    /// It cannot be written until someone acts. It is set aside, and other events go on.
    Hold(String),
    /// There is something about this event. What follows the reason's first colon may quote it, and is never shown.
    Refused(String),
}

impl Failure {
    pub fn reason(&self) -> &str {
        let (Self::Retry(reason) | Self::Later(reason) | Self::Hold(reason) | Self::Refused(reason)) = self;
        reason
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maintenance {
    Periodic,
    /// No more requests will come.
    Close,
}

#[derive(Clone, Debug)]
pub struct Limits {
    /// About how much is read from the queue and encoded at a time.
    pub batch_bytes: usize,
    /// The least time between two batches that are not full.
    pub batch_interval: Duration,
    /// The largest request. The driver sends smaller ones while the destination refuses this size.
    pub request: Size,
    /// A request is not made smaller than this just because the destination is overloaded.
    pub min_request_bytes: usize,
    /// How many batches are under way at first, and at most. With one, events stay in order.
    pub concurrency: usize,
    pub max_concurrency: usize,
    /// For the first try of a request.
    pub timeout: Duration,
    /// Failures in a row that are routine, and raise no alarm.
    pub quiet_retries: usize,
    pub selection: Selection,
    /// The longest that an endpoint is left alone after it answered with an error.
    pub max_backoff: Duration,
}

impl Default for Limits {
    /// One whole batch at a time.
    fn default() -> Self {
        Self {
            batch_bytes: 512 << 10,
            batch_interval: Duration::ZERO,
            request: Size::UNLIMITED,
            min_request_bytes: 0,
            concurrency: 1,
            max_concurrency: 1,
            timeout: Duration::from_secs(30),
            quiet_retries: 0,
            selection: Selection::RoundRobin,
            max_backoff: Duration::from_secs(10),
        }
    }
}

impl Limits {
    pub(crate) fn keeps_order(&self) -> bool {
        self.max_concurrency == 1
    }

    /// With fewer batches under way, and then smaller ones, so that they take no more than `memory` bytes.
    pub(crate) fn within(self, memory: usize) -> Self {
        /// As it was read, encoded, compressed, and made into dead letters.
        const COPIES: usize = 4;
        let max_concurrency = (memory / COPIES / self.batch_bytes).max(2).min(self.max_concurrency);
        Self {
            // A sink that keeps order has a second batch ready.
            batch_bytes: (memory / COPIES / max_concurrency.max(2)).min(self.batch_bytes),
            concurrency: self.concurrency.min(max_concurrency),
            max_concurrency,
            ..self
        }
    }
}

/// How one of the healthy endpoints of the highest priority is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    /// In turn, by weight.
    RoundRobin,
    /// By weight.
    Random,
    /// The same one until it fails, as where one server is active and the others stand by.
    Sticky,
}

#[derive(Clone, Debug)]
pub struct Endpoint<T> {
    /// What its health is remembered under.
    pub id: u64,
    pub target: T,
    pub weight: u32,
    pub priority: i32,
}

impl<T> Endpoint<T> {
    pub fn all_equal(targets: impl IntoIterator<Item = T>) -> Vec<Self> {
        (0..).zip(targets).map(|(id, target)| Self { id, target, weight: 1, priority: 0 }).collect()
    }
}

/// What a sink is given by whoever runs it.
#[derive(Clone)]
pub struct SinkEnvironment {
    pub pipeline: String,
    pub name: String,
    pub alarm: Alarm,
    /// For the sink's own state. It lasts as long as the queue does.
    pub folder: PathBuf,
    pub dead_letters: StoragePlace,
    /// Where events wait that the destination cannot take yet.
    pub held_events: StoragePlace,
    /// In a cluster, pipelines of one name can share a destination.
    pub namespace: Option<String>,
    /// Tells the pipeline from those of its name in other clusters, through any edit.
    pub uid: Option<String>,
    pub disk_threads: DiskThreads,
    /// Its share of the container's memory, in bytes.
    pub memory: usize,
    /// Changes with the sink's settings.
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoragePlace {
    /// The data folder is kept even when its queue is empty, as on a host.
    Folder,
    /// The destination itself.
    Destination,
}

impl SinkEnvironment {
    pub fn folder_of(name: &str, data_folder: &Path) -> PathBuf {
        data_folder.join("sinks").join(name)
    }

    pub fn new(pipeline: &str, name: &str, data_folder: &Path, dead_letters: StoragePlace) -> Self {
        Self {
            pipeline: pipeline.into(),
            name: name.into(),
            alarm: Alarm::new(pipeline, Component::Sink(name.into())),
            folder: Self::folder_of(name, data_folder),
            dead_letters,
            held_events: dead_letters,
            namespace: None,
            uid: None,
            disk_threads: DiskThreads::default(),
            memory: usize::MAX,
            digest: 0,
        }
    }
}
