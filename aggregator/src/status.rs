//! What an aggregator tells the outside: sidecars over the hop, and anyone at its admin port.

use millrace_common::{alarm, lock};
use millrace_crds::{
    LogPipeline,
    contract::ContractVersion,
    report::{AggregatorReport, Component, Report, SidecarReport, SidecarSources, SinkReport},
};
use millrace_queue::Queue;
use millrace_sinks::driver::SinkContext;
use millrace_sources::avro::FlumeReceiver;
use millrace_transport::{
    admin::{self, Query, Response},
    hop,
    rpc::Service,
};
use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use crate::{
    fleet::{Collectors, Edit, PodQuery},
    ledgers::{Ledgers, SinkLedger},
    metrics,
    tap::Taps,
};

pub struct AggregatorStatus {
    pub queue: Queue,
    pub flume: FlumeReceiver,
    pub snapshot: Mutex<Snapshot>,
    pub taps: Option<Taps>,
    pub fleet: Mutex<Collectors>,
    pub ledgers: Ledgers,
    pub checkpoints: hop::CheckpointFolder,
}

#[derive(Clone)]
pub struct Snapshot {
    pub pipeline: LogPipeline,
    pub sinks: Vec<Arc<SinkContext>>,
    pub intake: Intake,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    Open,
    /// No more events are taken, but some may be on their way into the queue.
    Closing,
    Closed,
}

impl hop::Handler for AggregatorStatus {
    fn takes_events(&self) -> bool {
        lock(&self.snapshot).intake == Intake::Open
    }

    fn is_a_sink_failing(&self) -> bool {
        lock(&self.snapshot).sinks.iter().any(|sink| sink.alarm.cause().is_some())
    }

    fn flume_service(&self, peer: SocketAddr) -> Box<dyn Service> {
        Box::new(self.flume.service(peer))
    }

    fn checkpoints(&self) -> hop::CheckpointFolder {
        self.checkpoints.clone()
    }

    fn report(&self, report: SidecarReport, version: ContractVersion) -> Option<SidecarSources> {
        let pipeline = &lock(&self.snapshot).pipeline;
        // A host's sidecar has no uid, and follows its own file. An agent is told by the operator.
        let is_behind =
            report.pods.is_none() && !report.version.uid.is_empty() && pipeline.version().replaces(&report.version);
        let edit = is_behind.then(|| Edit::for_sidecar(pipeline.sidecar_sources(), version));
        lock(&self.fleet).note(report, edit)
    }
}

impl AggregatorStatus {
    /// Brings the fault for losses up to date, and returns the ledgers that it agrees with.
    pub fn check_ledgers(&self) -> Vec<SinkLedger> {
        let ledgers = self.ledgers.read(&lock(&self.snapshot).sinks);
        self.ledgers.update_fault(&ledgers);
        ledgers
    }

    pub fn publish_metrics(&self) {
        let pipeline = lock(&self.snapshot).pipeline.name().to_owned();
        metrics::publish(&pipeline, &self.queue, &self.check_ledgers());
    }
}

fn sink_report(sink: SinkLedger, host: Option<&String>) -> SinkReport {
    let lag_seconds = sink.lag_seconds();
    let SinkLedger { name, ledger, held, running } = sink;
    SinkReport {
        name,
        is_removed: running.is_none(),
        received: ledger.received,
        delivered: ledger.done.delivered,
        pending: ledger.pending,
        held: held.own,
        held_in_store: held.all,
        filtered: ledger.done.filtered,
        dead_lettered: ledger.done.dead_lettered,
        lost: ledger.done.lost(),
        lag_seconds,
        error: running.as_ref().and_then(|sink| sink.alarm.cause()),
        of_host: running.zip(host).and_then(|(sink, host)| sink.counts_of(host)),
    }
}

impl admin::Handler for AggregatorStatus {
    fn is_ready(&self) -> bool {
        hop::Handler::takes_events(self)
    }

    fn report(&self, query: &Query, into: &mut Report) {
        let Snapshot { pipeline, intake, .. } = lock(&self.snapshot).clone();
        let (queue_bytes, queue_capacity) = self.queue.fill();
        let sinks = self.check_ledgers().into_iter().map(|sink| sink_report(sink, query.get("host")));
        let sinks = sinks.filter(|sink| !sink.is_removed || sink.pending + sink.lost > 0).collect();
        let mut faults = alarm::faults(pipeline.name());
        faults.retain(|fault| !matches!(fault.part, Component::Sink(_)));
        let own_namespace = pipeline.metadata.namespace.as_deref().unwrap_or_default();
        let collectors = lock(&self.fleet);
        let mut fleet = collectors.summary(&pipeline.version(), own_namespace);
        if let Some(name) = query.get("host") {
            let namespace = query.get("namespace").map_or(own_namespace, String::as_str);
            let pod = PodQuery { namespace, name, node: query.get("node").map(String::as_str) };
            fleet.agent = collectors.agent_of(&pod);
            fleet.lost_by_pod = collectors.lost_by(&pod);
        }
        into.aggregator = Some(AggregatorReport {
            pipeline: pipeline.name().into(),
            version: pipeline.version(),
            is_retired: intake == Intake::Closed,
            queue_bytes,
            queue_capacity,
            sinks,
            faults,
            fleet,
        });
    }

    fn answer(&self, path: &str, query: &Query) -> Option<Response> {
        match path {
            "/tap/key" => Some(self.taps.as_ref()?.issue_key()),
            "/tap" => Some(self.taps.as_ref()?.open(query, &self.queue, &lock(&self.snapshot).pipeline)),
            _ => None,
        }
    }
}
