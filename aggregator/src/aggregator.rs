//! An aggregator's life: starting, following changes to its pipeline, and ending without losing its backlog.

use futures::future::OptionFuture;
use millrace_common::{alarm::Alarm, lock};
use millrace_crds::{LogPipeline, RETIRE_FROM, Source, report::Component};
use millrace_event::batch::Envelope;
use millrace_queue::{AckMode, Queue};
use millrace_sources::{QueueWriter, SourceTasks};
use millrace_transport::{
    admin,
    balancer::{Balancer, Host},
    hop::{self, HopClient, HopServer},
    net::{Dialer, tls::Tls},
};
use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Error,
    deliveries::{Deliveries, Surroundings},
    handover::hand_over,
    metrics,
    port::Port,
    sinks,
    status::{AggregatorStatus, State},
    tap::Taps,
};

const TICK: Duration = Duration::from_millis(20);
const RELOAD_AGAIN: Duration = Duration::from_secs(5);
/// A pod that is deleted by force has two seconds, so a backlog that stands still is handed over well within them.
const STALL: Duration = Duration::from_millis(700);
const HANDOVER_STALL: Duration = Duration::from_secs(3);
/// With a persistent disk nothing is lost by leaving, so it is only a courtesy to deliver first.
const PERSISTENT_STALL: Duration = Duration::from_secs(2);
/// Time for sidecars to ask about the last of their batch groups.
const LAST_ANSWERS: Duration = Duration::from_millis(150);

pub struct Settings {
    pub pipeline: watch::Receiver<LogPipeline>,
    pub folder: PathBuf,
    /// The folder outlives the process.
    pub is_persistent: bool,
    /// Which listening sources are this aggregator's.
    pub listens: fn(&Source) -> bool,
    /// The other aggregators, each `host:port`, and how to reach them.
    pub siblings: Option<(Vec<String>, Dialer)>,
    /// How long ending may take.
    pub deadline: Duration,
    /// Serves `millrace tap`, which is safe only where the cluster guards this process's log.
    pub has_taps: bool,
}

/// What an aggregator that is told to stop does about its backlog.
#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    /// Leaves it on a persistent disk, or hands it over, unless it is going down quickly.
    WhileItMoves,
    /// Delivers all of it, however long that takes.
    Fully,
}

pub struct Aggregator {
    settings: Settings,
    pipeline: LogPipeline,
    queue: Queue,
    listeners: SourceTasks,
    deliveries: Deliveries,
    port: Port,
    status: Arc<AggregatorStatus>,
    reloading: Alarm,
    ending: CancellationToken,
    broken: CancellationToken,
}

impl Aggregator {
    pub fn open(mut settings: Settings) -> Result<Self, Error> {
        let pipeline = settings.pipeline.borrow_and_update().clone();
        let queue = Queue::open(
            &settings.folder.join("queue"),
            pipeline.spec.aggregator.queue_size.0,
            pipeline.name(),
            Component::Queue,
        )?;
        let ending = CancellationToken::new();
        let broken = CancellationToken::new();
        let folder = &settings.folder;
        let is_persistent = settings.is_persistent;
        let deliveries = Deliveries::start(
            &pipeline,
            &Surroundings { queue: &queue, folder, is_persistent, draining: &ending, broken: &broken },
        )?;
        let state =
            State { pipeline: pipeline.clone(), outlets: deliveries.outlets(), takes_events: false, is_retired: false };
        let taps = settings.has_taps.then(Taps::new);
        let flume = Arc::new(queue_writer(&queue, is_persistent, pipeline.name(), "flume"));
        let status = Arc::new(AggregatorStatus {
            flume: flume.clone(),
            queue: queue.clone(),
            state: state.into(),
            taps,
            sidecars: Default::default(),
        });
        let port = Port {
            pipeline: pipeline.name().into(),
            receiver: HopServer::new(queue.clone(), flume.ack_mode(), pipeline.qualified_name(), status.clone()),
            connections: TaskTracker::new(),
            close: CancellationToken::new(),
            last_warning: Default::default(),
        };
        let listeners = SourceTasks::new(pipeline.name());
        let reloading = Alarm::new(pipeline.name(), Component::Pipeline);
        let mut aggregator =
            Self { settings, pipeline, queue, listeners, deliveries, port, status, reloading, ending, broken };
        aggregator.announce();
        aggregator.start_listeners()?;
        Ok(aggregator)
    }

    /// Takes sidecars' connections on `listener` until the aggregator begins to end.
    pub fn listen(&self, listener: TcpListener, tls: Option<Tls>) {
        tokio::spawn(self.ending.clone().run_until_cancelled_owned(self.port.clone().listen(listener, tls)));
    }

    pub fn in_process_dialer(&self) -> Dialer {
        self.port.clone().dialer()
    }

    /// Its part of the admin port.
    pub fn status(&self) -> Arc<dyn admin::Handler> {
        self.status.clone()
    }

    /// Before the operator removes an aggregator with its volume, it has it take no more events and deliver the rest.
    fn is_retiring(&self) -> bool {
        let from =
            self.pipeline.metadata.annotations.as_ref().and_then(|all| all.get(RETIRE_FROM)?.parse::<u32>().ok());
        let ordinal = millrace_common::host_name().rsplit('-').next().and_then(|ordinal| ordinal.parse::<u32>().ok());
        self.settings.is_persistent && from.zip(ordinal).is_some_and(|(from, ordinal)| ordinal >= from)
    }

    /// Whether nothing is on its way into the queue.
    fn is_quiet(&self) -> bool {
        self.listeners.is_finished() && self.port.receiver.is_idle()
    }

    /// Brings the listeners and the desk in line with the pipeline.
    fn announce(&mut self) {
        let takes_events = !self.ending.is_cancelled() && !self.is_retiring();
        let sources = self.pipeline.spec.sources.iter().filter(|_| takes_events);
        self.listeners.want(sources.filter(|source| source.listener().is_some() && (self.settings.listens)(source)));
        let mut state = lock(&self.status.state);
        let is_retired = !takes_events && !state.takes_events && self.is_quiet();
        *state =
            State { pipeline: self.pipeline.clone(), outlets: self.deliveries.outlets(), takes_events, is_retired };
    }

    fn start_listeners(&mut self) -> Result<(), Error> {
        let start = |source: &Source| {
            millrace_sources::start(
                source,
                queue_writer(&self.queue, self.settings.is_persistent, self.pipeline.name(), &source.name),
            )
        };
        self.listeners.start(start).map_err(|(source, error)| Error::Source(source, error))
    }

    /// Runs until `stop` says how to end, and then ends. `interrupt` cuts a full drain short.
    pub async fn run(mut self, stop: impl Future<Output = Drain>, interrupt: CancellationToken) -> Result<(), Error> {
        let mut stop = std::pin::pin!(stop);
        let mut can_change = true;
        let drain = loop {
            let retry = self.listeners.retry_at().map(|at| tokio::time::sleep_until(at.into()));
            tokio::select! {
                drain = &mut stop => break drain,
                () = self.broken.cancelled() => break Drain::WhileItMoves,
                Some(()) = OptionFuture::from(retry) => drop(self.start_listeners()),
                () = sleep(10 * TICK), if self.is_retiring() && !lock(&self.status.state).is_retired => self.announce(),
                // A credential's file can come later than the pipeline that names it.
                () = sleep(RELOAD_AGAIN), if self.reloading.cause().is_some() => self.reload().await?,
                changed = self.settings.pipeline.changed(), if can_change => {
                    can_change = changed.is_ok();
                    self.reload().await?;
                }
            }
        };
        self.ending.cancel();
        self.announce();
        if drain == Drain::Fully {
            let end = self.queue.end().event;
            let delivered = async { while !self.queue.delivered(self.queue.id(), end).await {} };
            self.broken.run_until_cancelled(interrupt.run_until_cancelled(delivered)).await;
        }
        let ended = self.end(drain).await;
        if self.broken.is_cancelled() { Err(Error::Broken) } else { ended }
    }

    /// The queue and the connections stay. Sinks start again from their cursors, if anything of theirs has changed.
    async fn reload(&mut self) -> Result<(), Error> {
        let new = self.settings.pipeline.borrow_and_update().clone();
        if (&new.spec.sinks, &new.spec.transforms) != (&self.pipeline.spec.sinks, &self.pipeline.spec.transforms) {
            if let Err(error) = new
                .spec
                .sinks
                .iter()
                .try_for_each(|sink| sinks::check(sink).map_err(|error| Error::Sink(sink.name.clone(), error)))
            {
                self.reloading.raise(format_args!("running as before, since the change cannot run: {error}"));
                return Ok(());
            }
            self.deliveries.stop().await;
            match self.start_deliveries(&new) {
                Ok(deliveries) => self.deliveries = deliveries,
                Err(error) => {
                    self.reloading.raise(format_args!("running as before, since the change cannot run: {error}"));
                    self.deliveries = self.start_deliveries(&self.pipeline)?;
                    self.announce();
                    return Ok(());
                }
            }
            let gone =
                self.pipeline.spec.sinks.iter().filter(|old| new.spec.sinks.iter().all(|sink| sink.name != old.name));
            gone.for_each(|sink| metrics::forget_sink(new.name(), &sink.name));
        }
        self.queue.set_capacity(new.spec.aggregator.queue_size.0);
        self.pipeline.spec = new.spec;
        self.pipeline.metadata.generation = new.metadata.generation;
        self.pipeline.metadata.uid = new.metadata.uid;
        self.pipeline.metadata.annotations = new.metadata.annotations;
        self.reloading.clear();
        self.announce();
        let _ = self.start_listeners();
        Ok(())
    }

    fn start_deliveries(&self, pipeline: &LogPipeline) -> Result<Deliveries, Error> {
        let queue = &self.queue;
        let folder = &self.settings.folder;
        let is_persistent = self.settings.is_persistent;
        Deliveries::start(
            pipeline,
            &Surroundings { queue, folder, is_persistent, draining: &self.ending, broken: &self.broken },
        )
    }

    /// Returns how many events the siblings have not taken. They may all be ending too, or be full, so the sinks
    /// that can go on meanwhile do.
    async fn pass_on_backlog(&mut self, hop_client: &mut HopClient, deadline: Instant) -> Result<u64, Error> {
        let consumers: Vec<_> = self.deliveries.outlets().iter().map(|outlet| outlet.consumer.clone()).collect();
        let mut have_some_stopped = self.deliveries.stop_unrepeatable().await;
        let queue = self.queue.clone();
        let left = AtomicU64::new(u64::MAX);
        let mut handover = std::pin::pin!(hand_over(&queue, &consumers, hop_client, &left));
        let mut moved = (u64::MAX, Instant::now());
        while queue.backlog() > 0 && Instant::now() < deadline && timeout(TICK, &mut handover).await.is_err() {
            if left.load(Relaxed) < moved.0 {
                moved = (left.load(Relaxed), Instant::now());
            }
            // Doubling the batch groups that are on their way is better than losing all.
            if moved.1.elapsed() > HANDOVER_STALL && std::mem::take(&mut have_some_stopped) {
                self.deliveries.stop().await;
                self.deliveries = self.start_deliveries(&self.pipeline)?;
            }
        }
        tracing::info!("handed {} events to other aggregators", queue.backlog().saturating_sub(left.load(Relaxed)));
        Ok(left.load(Relaxed))
    }

    async fn end(&mut self, drain: Drain) -> Result<(), Error> {
        let began = Instant::now();
        let is_persistent = self.settings.is_persistent;
        let deadline = began + self.settings.deadline;
        let outlets = self.deliveries.outlets();
        let mut siblings = self.settings.siblings.take().filter(|_| !is_persistent).map(|(addresses, dialer)| {
            let name = self.pipeline.name();
            let connect_options = hop::connect_options(dialer, self.pipeline.qualified_name());
            let balancer = Balancer::start(
                addresses.into_iter().map(Host::new).collect(),
                connect_options,
                Alarm::new(name, Component::Siblings),
            );
            balancer.begin_shutdown();
            HopClient::new(balancer, millrace_common::random_id().max(1), Alarm::new(name, Component::Handover))
        });
        let mut least = u64::MAX;
        let mut moved_at = began;
        // Batch groups that were waiting for room when intake stopped may still come in.
        while (self.queue.backlog() > 0 || !self.is_quiet()) && Instant::now() < deadline && !self.broken.is_cancelled()
        {
            if self.queue.backlog() < least {
                least = self.queue.backlog();
                moved_at = Instant::now();
            }
            let is_failing = outlets.iter().any(|outlet| outlet.alarm.cause().is_some());
            let is_late = began.elapsed() > self.settings.deadline / 3;
            let has_sibling = siblings.as_ref().is_some_and(|hop_client| !hop_client.links().is_empty());
            let may_hand_over =
                has_sibling && self.port.receiver.is_idle() && (is_failing || is_late || moved_at.elapsed() > STALL);
            if may_hand_over || is_persistent && (is_late || moved_at.elapsed() > PERSISTENT_STALL) {
                break;
            }
            sleep(TICK).await;
        }
        let not_handed_over = match siblings.as_mut().filter(|_| self.queue.backlog() > 0) {
            Some(hop_client) => self.pass_on_backlog(hop_client, deadline).await?,
            None => u64::MAX,
        };
        let has_closed = self.deliveries.stop().await;
        let left = self.queue.backlog().min(not_handed_over);
        if !is_persistent && !self.port.connections.is_empty() {
            sleep(LAST_ANSWERS).await;
        }
        self.port.close.cancel();
        self.port.connections.close();
        let _ = timeout(Duration::from_secs(1), self.port.connections.wait()).await;
        match (left, drain) {
            (0, Drain::Fully) if !has_closed => Err(Error::Unfinished),
            (0, _) => Ok(()),
            (_, Drain::WhileItMoves) => {
                match is_persistent {
                    true => tracing::info!("{left} events stay in the queue for the next start"),
                    false => tracing::error!(
                        "{left} events go with this queue; sidecars that are still running will send theirs again"
                    ),
                }
                Ok(())
            }
            (_, Drain::Fully) => Err(Error::Undelivered(left)),
        }
    }
}

fn queue_writer(queue: &Queue, is_persistent: bool, pipeline: &str, source: &str) -> QueueWriter {
    let answers = if is_persistent { AckMode::Stored } else { AckMode::Delivered };
    QueueWriter::new(queue.clone(), answers, pipeline, Envelope { source: source.into(), ..Envelope::default() })
}
