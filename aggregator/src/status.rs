//! What an aggregator tells the outside: sidecars over the hop, and anyone at its admin port.

use millrace_common::{alarm, lock};
use millrace_crds::{
    LogPipeline,
    report::{AggregatorReport, Fleet, Report, SidecarReport, SidecarSources, SinkReport, SourceReport},
};
use millrace_queue::Queue;
use millrace_transport::{
    admin::{self, Query, Response},
    hop,
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::{feed::Outlet, metrics, tap::Taps};

/// Sidecars report every few seconds.
const SILENT_AFTER: Duration = Duration::from_secs(12);
const MOST_SIDECARS: usize = 20_000;
const FAULTS_SHOWN: usize = 10;

pub struct AggregatorStatus {
    pub queue: Queue,
    pub flume: Arc<millrace_sources::QueueWriter>,
    pub state: Mutex<State>,
    pub taps: Option<Taps>,
    pub sidecars: Mutex<HashMap<String, (Instant, SidecarReport)>>,
}

pub struct State {
    pub pipeline: LogPipeline,
    pub outlets: Vec<Arc<Outlet>>,
    pub takes_events: bool,
    pub is_retired: bool,
}

impl hop::Handler for AggregatorStatus {
    fn flume_service(&self, peer: std::net::SocketAddr) -> Box<dyn millrace_transport::rpc::Service> {
        Box::new(millrace_sources::FlumeService::new(self.flume.clone(), peer))
    }

    fn takes_events(&self) -> bool {
        lock(&self.state).takes_events
    }

    fn hear(&self, report: SidecarReport) -> Option<SidecarSources> {
        let state = lock(&self.state);
        let newer = (!report.version.uid.is_empty() && state.pipeline.version().replaces(&report.version))
            .then(|| state.pipeline.sidecar_sources());
        let mut sidecars = lock(&self.sidecars);
        if sidecars.len() == sidecars.capacity() {
            sidecars.retain(|_, (at, _)| at.elapsed() < SILENT_AFTER);
        }
        if sidecars.len() < MOST_SIDECARS {
            sidecars.insert(report.host.clone(), (Instant::now(), report));
        }
        newer
    }
}

impl AggregatorStatus {
    fn fleet(&self, pipeline: &LogPipeline) -> Fleet {
        let mut fleet = Fleet::default();
        let mut sources = BTreeMap::new();
        for (_, report) in lock(&self.sidecars).values().filter(|(at, _)| at.elapsed() < SILENT_AFTER) {
            fleet.sidecars += 1;
            fleet.behind += u64::from(pipeline.version().replaces(&report.version));
            fleet.lost_events = fleet.lost_events.saturating_add(report.lost_events);
            fleet.lost_bytes = fleet.lost_bytes.saturating_add(report.lost_bytes);
            for SourceReport { name, files, unread_bytes } in &report.sources {
                let sum = sources
                    .entry(name.clone())
                    .or_insert(SourceReport { name: name.clone(), ..SourceReport::default() });
                sum.files = sum.files.saturating_add(*files);
                sum.unread_bytes = sum.unread_bytes.saturating_add(*unread_bytes);
            }
            fleet.faults.extend(report.faults.first().map(|fault| (report.host.clone(), fault.clone())));
            if fleet.faults.len() > FAULTS_SHOWN {
                fleet.faults.pop_last();
            }
        }
        Fleet { sources: sources.into_values().collect(), ..fleet }
    }
}

fn sink_report(outlet: &Outlet, host: Option<&String>) -> SinkReport {
    let ledger = outlet.consumer.ledger();
    SinkReport {
        name: outlet.consumer.name().into(),
        received: ledger.received,
        delivered: ledger.done.delivered,
        pending: ledger.pending,
        filtered: ledger.done.filtered,
        dead_lettered: ledger.done.dead_lettered,
        lost: ledger.done.lost_to_full_queue + ledger.done.lost_to_damage,
        lag_seconds: metrics::backlog_age(&outlet.consumer),
        error: outlet.alarm.cause(),
        of_host: host.and_then(|host| outlet.fates_of(host)),
    }
}

impl admin::Handler for AggregatorStatus {
    fn is_ready(&self) -> bool {
        lock(&self.state).takes_events
    }

    fn report(&self, query: &Query, into: &mut Report) {
        let (pipeline, outlets, is_retired) = {
            let state = lock(&self.state);
            (state.pipeline.clone(), state.outlets.clone(), state.is_retired)
        };
        let (queue_bytes, queue_capacity) = self.queue.fill();
        into.aggregator = Some(AggregatorReport {
            pipeline: pipeline.name().into(),
            version: pipeline.version(),
            is_retired,
            queue_bytes,
            queue_capacity,
            sinks: outlets.iter().map(|outlet| sink_report(outlet, query.get("host"))).collect(),
            faults: alarm::faults(pipeline.name())
                .into_iter()
                .filter(|fault| !matches!(fault.part, millrace_crds::report::Component::Sink(_)))
                .collect(),
            fleet: self.fleet(&pipeline),
        });
    }

    fn answer(&self, path: &str, query: &Query) -> Option<Response> {
        match path {
            "/tap/key" => Some(self.taps.as_ref()?.issue_key()),
            "/tap" => Some(self.taps.as_ref()?.open(query, &self.queue, &lock(&self.state).pipeline)),
            _ => None,
        }
    }
}
