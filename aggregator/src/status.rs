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
    fleet::{Edit, Sidecars},
    metrics,
    tap::Taps,
};

pub struct AggregatorStatus {
    pub queue: Queue,
    pub flume: FlumeReceiver,
    pub snapshot: Mutex<Snapshot>,
    pub taps: Option<Taps>,
    pub fleet: Mutex<Sidecars>,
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

    fn flume_service(&self, peer: SocketAddr) -> Box<dyn Service> {
        Box::new(self.flume.service(peer))
    }

    fn report(&self, report: SidecarReport, version: ContractVersion) -> Option<SidecarSources> {
        let pipeline = &lock(&self.snapshot).pipeline;
        // A host's sidecar has no uid, and follows its own file.
        let is_behind = !report.version.uid.is_empty() && pipeline.version().replaces(&report.version);
        let edit = is_behind.then(|| Edit::for_sidecar(pipeline.sidecar_sources(), version));
        lock(&self.fleet).note(report, edit)
    }
}

fn sink_report(sink: &SinkContext, host: Option<&String>) -> SinkReport {
    let ledger = sink.consumer.ledger();
    SinkReport {
        name: sink.consumer.name().into(),
        received: ledger.received,
        delivered: ledger.done.delivered,
        pending: ledger.pending,
        filtered: ledger.done.filtered,
        dead_lettered: ledger.done.dead_lettered,
        lost: ledger.done.lost_to_full_queue + ledger.done.lost_to_damage,
        lag_seconds: metrics::backlog_age(&sink.consumer),
        error: sink.alarm.cause(),
        of_host: host.and_then(|host| sink.counts_of(host)),
    }
}

impl admin::Handler for AggregatorStatus {
    fn is_ready(&self) -> bool {
        hop::Handler::takes_events(self)
    }

    fn report(&self, query: &Query, into: &mut Report) {
        let Snapshot { pipeline, sinks, intake } = lock(&self.snapshot).clone();
        let (queue_bytes, queue_capacity) = self.queue.fill();
        let mut faults = alarm::faults(pipeline.name());
        faults.retain(|fault| !matches!(fault.part, Component::Sink(_)));
        into.aggregator = Some(AggregatorReport {
            pipeline: pipeline.name().into(),
            version: pipeline.version(),
            is_retired: intake == Intake::Closed,
            queue_bytes,
            queue_capacity,
            sinks: sinks.iter().map(|sink| sink_report(sink, query.get("host"))).collect(),
            faults,
            fleet: lock(&self.fleet).summary(&pipeline.version()),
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
