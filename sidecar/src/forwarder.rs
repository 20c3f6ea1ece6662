//! One pipeline's loop. It runs on one thread, and each turn writes the journal before anything is sent.

use futures::future::OptionFuture;
use millrace_common::{alarm::Alarm, metrics::raise_to};
use millrace_crds::report::{Component, SidecarReport, SidecarSources};
use millrace_sources::SourceTasks;
use millrace_transport::{
    admin,
    balancer::{Balancer, Host},
    hop::{self, AckEvent, DeliveryState, Demand, HopClient},
    net::Dialer,
};
use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Error, Home,
    ending::{Ending, Observed, Phase},
    files::{Mode, Recut, Tailer},
    journal::{Change, Journal, Range, Ticket},
    metrics,
    reporter::{self, SidecarStatus},
    source_tasks,
    spool::Spool,
};

/// Batch groups cut in one turn, after which the connections get theirs.
const CUTS_PER_TURN: usize = 16;
const RECUT_AFTER: Duration = Duration::from_millis(500);
const METRICS_EVERY: Duration = Duration::from_millis(250);
/// While ending, or running once, things are looked at this often.
const TICK: Duration = Duration::from_millis(25);
/// With `once`, how long an aggregator with a persistent disk gets to deliver what it has stored.
const CONFIRMATION_TIME: Duration = Duration::from_secs(3);

pub struct Settings {
    pub pipeline: String,
    /// `namespace/name`, where there is a namespace.
    pub qualified_name: Option<String>,
    /// The sources that run on the sidecar, as they change.
    pub sources: watch::Sender<SidecarSources>,
    /// Each is `host:port`.
    pub aggregators: Vec<String>,
    pub dialer: Dialer,
    pub folder: PathBuf,
    pub home: Arc<Home>,
    /// Reads what is there and ends.
    pub once: bool,
    /// How many files it may keep open.
    pub descriptors: usize,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    AllSent,
    /// Something could not be read or sent. The log says what.
    Incomplete,
}

pub struct Forwarder {
    settings: Settings,
    sources: watch::Receiver<SidecarSources>,
    status: Arc<SidecarStatus>,
    journal: Journal,
    tailer: Tailer,
    spool: Option<Spool>,
    feeders: SourceTasks,
    hop_client: HopClient,
    /// Tickets whose files could not be read just now.
    postponed: Vec<(Instant, u64)>,
    is_spools_turn: bool,
    ending: Option<Ending>,
    /// When the metrics are next brought up to date, if anything has happened.
    metrics_at: Option<Instant>,
    metrics_published: Instant,
    finished_at: Option<Instant>,
}

impl Forwarder {
    pub fn open(mut settings: Settings) -> Result<Self, Error> {
        let pipeline = &settings.pipeline;
        let journal = Journal::open(&settings.folder, pipeline)?;
        let hosts = settings.aggregators.iter().map(Host::new).collect();
        let alarm = Alarm::new(pipeline, Component::Aggregators);
        let balancer = Balancer::start(
            hosts,
            hop::connect_options(settings.dialer.clone(), settings.qualified_name.clone()),
            alarm,
        );
        let mut hop_client = HopClient::new(balancer, journal.state().sender, Alarm::new(pipeline, Component::Sending));
        hop_client.confirms = settings.once;
        settings.folder = std::path::absolute(&settings.folder).unwrap_or(settings.folder);
        let mut forwarder = Self {
            tailer: Tailer::new(pipeline, settings.home.clone(), settings.folder.clone(), settings.descriptors),
            feeders: SourceTasks::new(pipeline),
            sources: settings.sources.subscribe(),
            status: Arc::default(),
            settings,
            journal,
            spool: None,
            hop_client,
            postponed: Vec::new(),
            is_spools_turn: false,
            ending: None,
            metrics_at: Some(Instant::now()),
            metrics_published: Instant::now(),
            finished_at: None,
        };
        forwarder.configure()?;
        // In a pod, a port that is taken must not keep the files from being read.
        match forwarder.start_feeders() {
            Err(error) if !forwarder.settings.home.is_pod() => return Err(error),
            _ => {}
        }
        for (&id, ticket) in &forwarder.journal.state().tickets {
            forwarder.hop_client.restore(id, ticket.whereabouts);
        }
        Ok(forwarder)
    }

    fn configure(&mut self) -> Result<(), Error> {
        let Settings { pipeline, folder, home, once, .. } = &self.settings;
        let sources = self.sources.borrow_and_update().sources.clone();
        for source in
            sources.iter().filter(|source| source.stdout.is_some() && home.output_folder(folder, "").is_none())
        {
            tracing::warn!("source {}: there is no pod's log folder here, so it reads nothing", source.name);
        }
        if *once {
            self.tailer.set_mode(Mode::Finishing, &mut self.journal);
        }
        self.tailer.configure(&sources, &mut self.journal);
        let needs_spool = sources.iter().any(|source| source_tasks::needs_spool(source, &self.settings));
        if self.spool.is_none() && (needs_spool || folder.join("spool").exists()) {
            self.spool = Some(Spool::open(&folder.join("spool"), pipeline, &mut self.journal)?);
        }
        self.feeders.want(sources.iter().filter(|source| source_tasks::is_feeder(source, &self.settings)));
        Ok(())
    }

    fn start_feeders(&mut self) -> Result<(), Error> {
        let started = self
            .feeders
            .start(|source| source_tasks::start(source, self.spool.as_ref().map(Spool::queue), &self.settings));
        started.map_err(|(source, error)| Error::Source(source, error))
    }

    /// Its part of the admin port.
    pub fn status(&self) -> Arc<dyn admin::Handler> {
        self.status.clone()
    }

    /// Runs until it has ended after `stop`, or with `once` until all is delivered.
    pub async fn run(mut self, stop: CancellationToken) -> Outcome {
        let edits = self.settings.home.is_pod().then(|| (self.settings.sources.clone(), self.settings.folder.clone()));
        let reports =
            reporter::run(self.status.clone(), self.hop_client.balancer().clone(), self.journal.state().sender, edits);
        let _reporter = AbortOnDropHandle::new(tokio::spawn(reports));
        loop {
            self.turn();
            if self.is_finished() {
                return self.finish();
            }
            let has_room = self.hop_client.want().is_some();
            if has_room && (self.tailer.is_ready() || self.hop_client.want() != Some(Demand::New)) {
                tokio::task::yield_now().await;
                if !stop.is_cancelled() || self.ending.is_some() {
                    continue;
                }
            }
            let deadline = self.next_deadline();
            let next = self.journal.state().spool.1;
            let spool = self.spool.as_mut().filter(|_| has_room);
            let is_timer = tokio::select! {
                biased;
                () = stop.cancelled(), if self.ending.is_none() => {
                    self.hop_client.begin_shutdown();
                    self.ending = Some(Ending::new(self.settings.home.deadline, self.settings.home.is_pod()));
                    false
                }
                () = self.hop_client.wait() => false,
                () = self.tailer.wait() => false,
                Some(()) = OptionFuture::from(spool.map(|spool| spool.wait(next))) => false,
                _ = self.sources.changed(), if self.ending.is_none() => {
                    self.configure().unwrap_or_else(|error| tracing::error!("cannot apply the changed pipeline: {error}"));
                    false
                }
                Some(()) = OptionFuture::from(deadline.map(|at| tokio::time::sleep_until(at.into()))) => true,
            };
            if !is_timer {
                self.metrics_at.get_or_insert(self.metrics_published + METRICS_EVERY);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let tick = (self.ending.is_some() || self.settings.once).then(|| Instant::now() + TICK);
        let postponed = self.postponed.iter().map(|&(due, _)| due);
        postponed
            .chain([tick, self.journal.next_sync(), self.feeders.retry_at(), self.metrics_at].into_iter().flatten())
            .min()
    }

    fn turn(&mut self) {
        let before = self.journal.state().totals;
        self.hop_client.review();
        self.record_ack_events();
        self.tailer.refresh(&mut self.journal);
        let _ = self.start_feeders();
        for (_, id) in self.postponed.extract_if(.., |(due, _)| *due <= Instant::now()) {
            self.hop_client.restore(id, self.journal.state().tickets[&id].whereabouts);
        }
        for _ in 0..CUTS_PER_TURN {
            match self.hop_client.want() {
                Some(Demand::Again(id)) => self.send_again(id),
                Some(Demand::New) if self.send_new() => {}
                _ => break,
            }
        }
        self.record_ack_events();
        self.balance_shelves();
        self.journal.write();
        let has_changed = self.journal.state().totals != before;
        if let Some(spool) = self.spool.as_ref().filter(|_| has_changed) {
            spool.release(&self.journal);
        }
        if has_changed {
            self.metrics_at.get_or_insert(self.metrics_published + METRICS_EVERY);
        }
        if self.metrics_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.publish_metrics();
            self.metrics_published = Instant::now();
        }
    }

    fn send_new(&mut self) -> bool {
        self.is_spools_turn = !self.is_spools_turn;
        let cut = [self.is_spools_turn, !self.is_spools_turn].into_iter().find_map(|is_spool| match is_spool {
            true => self.spool.as_mut()?.cut(&mut self.journal),
            false => self.tailer.cut(&mut self.journal),
        });
        let Some((range, group)) = cut else { return false };
        let id = self.journal.new_id();
        self.journal.record(Change::Cut(
            id,
            Ticket { range, events: group.events() as u64, whereabouts: DeliveryState::Unsent },
        ));
        self.hop_client.send(id, group);
        true
    }

    fn send_again(&mut self, id: u64) {
        let Ticket { range, events, whereabouts } = self.journal.state().tickets[&id].clone();
        let recut = match (&range, &self.spool) {
            (&Range::Spool { from, to }, Some(spool)) => spool.recut(from, to),
            _ => self.tailer.recut(&range, &mut self.journal),
        };
        match recut {
            Recut::BatchGroup(group) => {
                metrics::RESENT.with_label_values(&[&self.settings.pipeline]).inc_by(events);
                return self.hop_client.send(id, group);
            }
            Recut::Later => self.postponed.push((Instant::now() + RECUT_AFTER, id)),
            Recut::Gone => {
                tracing::error!(
                    "{events} events may be lost: no aggregator has answered for them, and their file is gone"
                );
                self.journal.record(Change::Lost(id));
                self.tailer.has_left_out = true;
            }
        }
        self.hop_client.forget(id, whereabouts);
    }

    fn record_ack_events(&mut self) {
        for (id, news) in self.hop_client.take_ack_events() {
            self.journal.record(match news {
                AckEvent::Moved(whereabouts) => Change::Moved(id, whereabouts),
                AckEvent::Settled => Change::Settled(id),
            });
        }
    }

    fn balance_shelves(&mut self) {
        for (id, ticket) in self.journal.shelve() {
            self.hop_client.forget(id, ticket.whereabouts);
        }
        match self.journal.unshelve() {
            Some(tickets) => {
                tickets.into_iter().for_each(|(id, ticket)| self.hop_client.restore(id, ticket.whereabouts))
            }
            None => self.tailer.wake_all(),
        }
    }

    fn is_all_read(&self) -> bool {
        self.tailer.is_drained()
            && self.feeders.is_finished()
            && self.spool.as_ref().is_none_or(|spool| spool.is_drained(&self.journal))
    }

    fn is_finished(&mut self) -> bool {
        if self.ending.is_none() && !self.settings.once {
            return false;
        }
        let state = self.journal.state();
        let is_pod = self.settings.home.is_pod();
        let is_stored = |ticket: &Ticket| matches!(ticket.whereabouts, DeliveryState::Stored { .. });
        let is_all_read = self.is_all_read();
        let Some(ending) = &mut self.ending else {
            let finished_at =
                (is_all_read && state.is_settled()).then(|| *self.finished_at.get_or_insert_with(Instant::now));
            return finished_at.is_some_and(|at| self.hop_client.is_confirmed() || at.elapsed() > CONFIRMATION_TIME);
        };
        // A host's tickets stay in its journal, and the next start follows them to *delivered*.
        let can_leave_stored = !is_pod && ending.phase == Phase::Settling && state.tickets.values().all(is_stored);
        let observed = Observed {
            last_growth: self.spool.iter().map(|spool| spool.last_growth).fold(self.tailer.last_growth(), Instant::max),
            is_all_settled: is_all_read && (state.is_settled() || can_leave_stored),
            have_feeders_ended: self.feeders.is_finished(),
            is_connected: !self.hop_client.links().is_empty(),
            holds_deleted_files: self.tailer.holds_deleted_files(),
        };
        if ending.advance(&observed) {
            match ending.phase {
                Phase::Stopping => self.feeders.want([]),
                Phase::Flushing => self.tailer.set_mode(
                    if is_pod || self.settings.once { Mode::Finishing } else { Mode::Pausing },
                    &mut self.journal,
                ),
                Phase::Settling => self.hop_client.accepts_stored = is_pod || observed.holds_deleted_files,
                Phase::Following | Phase::Done => {}
            }
        }
        ending.phase == Phase::Done
    }

    fn finish(mut self) -> Outcome {
        self.journal.sync();
        self.publish_metrics();
        let unread: u64 = self.tailer.backlog(&self.journal).iter().map(|source| source.unread_bytes).sum();
        let pending = self.journal.state().pending();
        let is_all_sent = self.is_all_read() && pending == 0;
        match (is_all_sent, self.settings.home.is_pod()) {
            (true, _) => {}
            (false, true) => tracing::error!(
                "ending with {pending} events unacknowledged and {unread} bytes unread; they go with the pod"
            ),
            (false, false) => tracing::warn!(
                "ending with {pending} events unacknowledged and {unread} bytes unread; the next start sends them"
            ),
        }
        for source in self.tailer.backlog(&self.journal).iter().filter(|source| self.settings.once && source.files == 0)
        {
            tracing::warn!("source {}: no file matches", source.name);
        }
        if self.settings.once {
            self.tailer.take_out_all(&mut self.journal);
            self.journal.sync();
        }
        let is_all_readable = !self.tailer.has_left_out && self.tailer.alarms().all(|alarm| alarm.cause().is_none());
        if is_all_sent && is_all_readable && self.feeders.ended_well() { Outcome::AllSent } else { Outcome::Incomplete }
    }

    fn publish_metrics(&self) {
        let state = self.journal.state();
        let pipeline = self.settings.pipeline.as_str();
        raise_to(&metrics::READ.with_label_values(&[pipeline]), state.totals.read);
        raise_to(&metrics::SETTLED.with_label_values(&[pipeline]), state.totals.settled);
        raise_to(&metrics::LOST.with_label_values(&[pipeline]), state.totals.lost);
        // A rate misses the first rise of a counter that did not start at zero.
        metrics::RESENT.with_label_values(&[pipeline]).inc_by(0);
        metrics::PENDING.with_label_values(&[pipeline]).set(state.pending() as i64);
        metrics::AGGREGATORS.with_label_values(&[pipeline]).set(self.hop_client.links().len() as i64);
        let sources = self.tailer.backlog(&self.journal);
        for source in &sources {
            metrics::FILES.with_label_values(&[pipeline, &source.name]).set(source.files as i64);
            metrics::UNREAD.with_label_values(&[pipeline, &source.name]).set(source.unread_bytes as i64);
        }
        *millrace_common::lock(&self.status.0) = SidecarReport {
            pipeline: pipeline.into(),
            host: self.settings.home.host.clone(),
            version: self.sources.borrow().version.clone(),
            read: state.totals.read,
            pending: state.pending(),
            lost_events: state.totals.lost,
            lost_bytes: self.tailer.lost_bytes,
            aggregators: self.hop_client.links().len(),
            sources,
            faults: Vec::new(),
        };
    }
}
