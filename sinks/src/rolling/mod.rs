//! What sinks that write files share: naming, formats, rolling, and exactly once across restarts.
//!
//! A file grows in the writer's own hidden folder (`staging`) and then appears whole. Each request is appended
//! to its files, and then the writer's `state` is saved with their lengths and the last event written. After any
//! failure or restart the files are cut back to that state, so each event is in them once and no line is torn.

mod encoder;
mod format;
pub mod parquet;
pub mod paths;
pub(crate) mod staging;
pub(crate) mod state;
pub(crate) mod store;
mod writer;

pub use format::extension;

use millrace_common::{disk, lock};
use millrace_crds::{RollingFiles, validation::At};
use millrace_transform::template::Template;
use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Instant,
};

use crate::contract::{
    Endpoint, Limits, Maintenance, Request, RequestError, Response, Selection, SetupError, Sink, SinkEnvironment,
};
use encoder::FileEncoder;
use staging::Backend;
use state::State;
use writer::Writer;

/// For files that must be held whole: one to convert, or those that are to become objects.
pub(crate) fn largest_in_memory(environment: &SinkEnvironment) -> u64 {
    (environment.memory as u64 / 4).clamp(1 << 20, 64 << 20)
}

pub(crate) struct Rolling<S> {
    /// Ways to one file system, of which one works at a time.
    stores: Vec<Arc<S>>,
    config: RollingFiles,
    encoder: FileEncoder,
    base: String,
    state_path: PathBuf,
    environment: SinkEnvironment,
    running: tokio::sync::Mutex<Running>,
    next_maintenance: Mutex<Instant>,
}

#[derive(Default)]
struct Running {
    queue_end: u64,
    /// Its state cannot be read until the sink's predecessor has stopped writing it.
    writer: Option<Writer>,
    failures_in_a_row: usize,
}

impl<S: Backend> Rolling<S> {
    pub fn new(config: RollingFiles, stores: Vec<S>, environment: &SinkEnvironment) -> Result<Self, SetupError> {
        let state_path = environment.folder.join("files.json");
        disk::check_writable(&environment.folder)?;
        State::read(&state_path)?;
        let folder = Template::new(&config.path).at("path")?;
        let prefix = Template::new(&config.file_prefix).at("filePrefix")?;
        Ok(Self {
            stores: stores.into_iter().map(Arc::new).collect(),
            base: paths::fixed_folder(&folder),
            encoder: FileEncoder::new(folder, prefix, paths::NameTime::new(&config)?, config.format),
            config,
            state_path,
            environment: environment.clone(),
            running: Default::default(),
            next_maintenance: Mutex::new(Instant::now()),
        })
    }

    fn open<'w>(&self, running: &'w mut Running) -> Result<&'w mut Writer, SetupError> {
        let writer = match running.writer.take() {
            Some(writer) => writer,
            None => Writer::open(
                self.config.clone(),
                self.base.clone(),
                self.state_path.clone(),
                &self.environment,
                running.queue_end,
            )?,
        };
        Ok(running.writer.insert(writer))
    }

    async fn step(&self, store: Arc<S>, step: writer::Step<'_>) -> Result<(), RequestError> {
        let mut running = self.running.lock().await;
        let failures = running.failures_in_a_row + 1;
        let writer = self.open(&mut running)?;
        let result = writer.step(store, step).await;
        *lock(&self.next_maintenance) = writer.next_maintenance();
        if result.is_err() && failures >= self.stores.len() {
            writer.note_outage();
        }
        running.failures_in_a_row = if result.is_err() { failures } else { 0 };
        Ok(result?)
    }
}

impl<S: Backend> Sink for Rolling<S> {
    type Encoder = FileEncoder;
    type Target = Arc<S>;

    fn limits(&self) -> Limits {
        Limits {
            batch_bytes: S::BATCH_BYTES,
            batch_interval: S::BATCH_INTERVAL,
            selection: Selection::Sticky,
            // Looking for the active one is no fault.
            quiet_retries: self.stores.len() - 1,
            ..Limits::default()
        }
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> FileEncoder {
        self.encoder.clone()
    }

    fn endpoints(&self) -> Vec<Endpoint<Arc<S>>> {
        Endpoint::all_equal(self.stores.clone())
    }

    async fn send(&self, store: Arc<S>, request: Request<'_, FileEncoder>) -> Result<Response, RequestError> {
        self.step(store, writer::Step::Write(request)).await?;
        Ok(Response::new())
    }

    /// The state is saved before the queue can grow, in case it was counted in another queue.
    fn start(&self, queue_end: u64) {
        let mut running = self.running.try_lock().expect("nothing runs before the start");
        running.queue_end = queue_end;
        // The first step tries again, and raises the alarm.
        let _ = self.open(&mut running);
    }

    fn next_maintenance(&self) -> Option<Instant> {
        Some(*lock(&self.next_maintenance))
    }

    async fn maintain(&self, store: Arc<S>, maintenance: Maintenance) -> Result<(), RequestError> {
        let step = match maintenance {
            Maintenance::Periodic => writer::Step::Roll,
            Maintenance::Close => writer::Step::Close,
        };
        self.step(store, step).await
    }
}
