//! The sinks of one version of a pipeline. They are prepared beside the running ones, and then committed.
//!
//! One that cannot start may be let wait. It has its cursor and its fault, as if its destination were down.

use millrace_common::memory;
use millrace_crds::{LogPipeline, Sink, WhenFull};
use millrace_queue::{Position, Queue};
use millrace_sinks::{
    contract::{SetupError, SinkEnvironment},
    driver::{Control, Exit, PreparedSink, Selector, SinkContext, SinkReader},
    held::{self, HeldCount},
};
use millrace_transform::Processor;
use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use xxhash_rust::xxh3::xxh3_64;

use crate::{error::Error, settings::Settings};

/// How long a sink that would double a repeated batch gets to finish the one in hand.
const TIME_TO_FINISH: Duration = Duration::from_secs(10);
/// For one that is idempotent, or is failing anyway.
const TIME_TO_STOP: Duration = Duration::from_millis(200);
/// For a working sink that an edit removes, to deliver its backlog.
const TIME_TO_LEAVE: Duration = Duration::from_secs(3);
/// A single run waits this long for more of its held events to go.
const HELD_STALL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// Sinks read the queue, transform and compress without yielding. On threads of their own they hold up no answer to a
/// sidecar or a client, even on one core. There is one for each core, and one more that sends and receives.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let workers = Handle::current().metrics().num_workers() + 1;
    Builder::new_multi_thread()
        .worker_threads(workers)
        .thread_name("sinks")
        .enable_all()
        .build()
        .expect("the system gives a few threads")
});

/// What the sinks and their aggregator tell each other.
#[derive(Clone, Default)]
pub struct Signals {
    /// The aggregator is shutting down.
    pub draining: CancellationToken,
    /// A sink can never go on.
    pub sink_failed: CancellationToken,
}

pub struct PreparedSinks {
    sinks: Vec<Prepared>,
}

struct Prepared {
    unstarted: Unstarted,
    selector: Selector,
}

struct Unstarted {
    config: Sink,
    environment: SinkEnvironment,
    sink: Result<PreparedSink, SetupError>,
}

impl PreparedSinks {
    /// Does everything that can fail. If it does fail, nothing has changed. A sink that cannot start fails it, unless
    /// `may_wait` says so of its name.
    pub fn prepare(
        pipeline: &LogPipeline,
        settings: &Settings,
        queue: &Queue,
        may_wait: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let processor = Processor::new(&pipeline.spec.transforms)?.raising_faults(pipeline.name());
        let processor = processor.shared_by(pipeline.spec.sinks.len(), memory::share(12, 48 << 20));
        let mut sinks = Vec::new();
        for config in &pipeline.spec.sinks {
            let place = settings.storage.dead_letter_place();
            let environment = SinkEnvironment {
                held_events: settings.storage.held_event_place(),
                memory: memory::share(3, usize::MAX) / pipeline.spec.sinks.len(),
                digest: xxh3_64(&serde_json::to_vec(config).expect("plain data")),
                namespace: pipeline.metadata.namespace.clone(),
                uid: pipeline.metadata.uid.clone(),
                ..SinkEnvironment::new(pipeline.name(), &config.name, &settings.folder, place)
            };
            let sink = match millrace_sinks::prepare(config, &environment) {
                Err(error) if !may_wait(&config.name) => return Err(Error::Sink(config.name.clone(), error)),
                sink => sink,
            };
            let selector = Selector::new(processor.apart(), config.when.as_ref())?;
            sinks.push(Prepared { unstarted: Unstarted { config: config.clone(), environment, sink }, selector });
        }
        let prepared = Self { sinks };
        queue.add_consumers(&prepared.consumers())?;
        Ok(prepared)
    }

    fn consumers(&self) -> Vec<(&str, WhenFull)> {
        let configs = self.sinks.iter().map(|sink| &sink.unstarted.config);
        configs.map(|config| (config.name.as_str(), config.when_full)).collect()
    }

    /// A sink that comes as another goes gets its backlog in the queue, and so also what it had set aside.
    fn inherit_held_events(&self, old_names: &[String]) {
        let new = self.sinks.iter().map(|sink| &sink.unstarted.environment);
        let added =
            new.clone().filter(|sink| !old_names.contains(&sink.name) && HeldCount::read(&sink.folder).get().own == 0);
        let removed = old_names.iter().filter(|name| new.clone().all(|sink| sink.name != **name));
        for (name, heir) in removed.zip(added) {
            let folder = heir.folder.with_file_name(name);
            if HeldCount::read(&folder).get().own > 0
                && let Err(error) = held::transfer(&folder, &heir.folder)
            {
                tracing::error!("cannot give the held events of sink {name} to sink {}: {error}", heir.name);
            }
        }
    }

    /// Their predecessors must have stopped. Those that have no successor were to get the events up to `owed_to`.
    /// None runs until [`RunningSinks::start`].
    pub fn commit(self, queue: &Queue, owed_to: Position) -> RunningSinks {
        self.inherit_held_events(&queue.consumer_names());
        let consumers = queue.commit_consumers(&self.consumers(), owed_to);
        let mut sinks = RunningSinks::default();
        for (Prepared { unstarted, selector }, consumer) in self.sinks.into_iter().zip(consumers) {
            let context = Arc::new(SinkContext::new(&unstarted.environment, consumer, selector));
            sinks.contexts.push(context.clone());
            sinks.waiting.push((context, unstarted));
        }
        sinks
    }
}

#[derive(Default)]
pub struct RunningSinks {
    /// Of all, in the pipeline's order.
    contexts: Vec<Arc<SinkContext>>,
    sinks: Vec<Running>,
    waiting: Vec<(Arc<SinkContext>, Unstarted)>,
}

struct Running {
    context: Arc<SinkContext>,
    is_idempotent: bool,
    control: Control,
    task: AbortOnDropHandle<Exit>,
}

impl Running {
    fn start(sink: PreparedSink, context: Arc<SinkContext>, signals: &Signals) -> Self {
        let _runtime = RUNTIME.enter();
        let control = Control::default();
        let is_idempotent = sink.is_idempotent();
        let run = sink.start(SinkReader::new(context.clone(), signals.draining.clone()), control.clone());
        let sink_failed = signals.sink_failed.clone();
        let task = tokio::spawn(async move {
            let exit = run.await;
            if exit == Exit::Failed {
                sink_failed.cancel();
            }
            exit
        });
        Self { context, is_idempotent, control, task: AbortOnDropHandle::new(task) }
    }

    async fn stop(mut self) -> Exit {
        self.control.stop.cancel();
        let is_failing = self.context.alarm.cause().is_some();
        let timeout = if self.is_idempotent || is_failing { TIME_TO_STOP } else { TIME_TO_FINISH };
        let exited = match tokio::time::timeout(timeout, &mut self.task).await {
            Ok(exited) => exited,
            Err(_) => {
                if timeout == TIME_TO_FINISH {
                    let part = self.context.alarm.part();
                    tracing::warn!("{part}: stopped before it had finished; the next start goes on from there");
                }
                self.control.abort.cancel();
                self.task.await
            }
        };
        exited.unwrap_or(Exit::Aborted)
    }
}

impl RunningSinks {
    /// Starts those that wait and now can, and leaves the running ones alone.
    pub fn start(&mut self, signals: &Signals) {
        for (context, Unstarted { config, environment, sink }) in std::mem::take(&mut self.waiting) {
            match sink.or_else(|_| millrace_sinks::prepare(&config, &environment)) {
                Ok(sink) => {
                    context.alarm.clear();
                    self.sinks.push(Running::start(sink, context, signals));
                }
                Err(error) => {
                    context.alarm.raise(format_args!("cannot start: {error}"));
                    self.waiting.push((context, Unstarted { config, environment, sink: Err(error) }));
                }
            }
        }
    }

    /// The names of those that could not start.
    pub fn waiting(&self) -> impl Iterator<Item = &str> {
        self.waiting.iter().map(|(context, _)| context.consumer.name())
    }

    pub fn contexts(&self) -> Vec<Arc<SinkContext>> {
        self.contexts.clone()
    }

    pub fn is_any_failing(&self) -> bool {
        !self.waiting.is_empty() || self.sinks.iter().any(|sink| sink.context.alarm.cause().is_some())
    }

    pub fn are_all_idempotent(&self) -> bool {
        self.sinks.iter().all(|sink| sink.is_idempotent)
    }

    pub fn held_events(&self) -> u64 {
        self.sinks.iter().map(|sink| sink.context.held.get().own).sum()
    }

    /// Returns once none are left, or no more are going.
    pub async fn release_held_events(&self) {
        let mut least = u64::MAX;
        let mut deadline = Instant::now() + HELD_STALL;
        while let left @ 1.. = self.held_events()
            && Instant::now() < deadline
        {
            if left < least {
                least = left;
                deadline = Instant::now() + HELD_STALL;
            }
            sleep(POLL).await;
        }
    }

    /// Gives the sinks that are not among `staying` a moment to come to `position`, unless they are failing.
    pub async fn finish_all_but(&self, staying: &[Sink], position: Position) {
        let is_finishing = |Running { context, .. }: &Running| {
            staying.iter().all(|sink| sink.name != context.consumer.name())
                && context.consumer.position() < position
                && context.alarm.cause().is_none()
        };
        let deadline = Instant::now() + TIME_TO_LEAVE;
        while self.sinks.iter().any(is_finishing) && Instant::now() < deadline {
            sleep(POLL).await;
        }
    }

    /// Returns the worst of their exits.
    pub async fn stop(&mut self) -> Exit {
        self.contexts.clear();
        self.waiting.clear();
        let stopped = futures::future::join_all(self.sinks.drain(..).map(Running::stop)).await;
        stopped.into_iter().max().unwrap_or(Exit::Closed)
    }

    /// Stops those that would store an event twice if a sibling delivered it too.
    pub async fn stop_non_idempotent(&mut self) {
        futures::future::join_all(self.sinks.extract_if(.., |sink| !sink.is_idempotent).map(Running::stop)).await;
    }
}
