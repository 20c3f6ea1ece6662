//! Flume agents, and other pipelines' `avro` sources. One call at a time keeps the events in order.

use millrace_common::{alarm::Alarm, error_chain};
use millrace_crds::{
    AvroCompression, AvroSink, Select,
    validation::{At, Checked, Platform, require},
};
use millrace_event::Event;
use millrace_transport::{
    balancer::{Balancer, ConnectOptions, Link},
    flume::{self, EventWriter},
    net::{self, Dialer, tls::Tls},
    rpc,
};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::OnceLock,
};

use crate::{
    contract::{
        Encoder, Endpoint, ErrorKind, Limits, Request, RequestError, Response, Selection, SetupError, Sink,
        SinkEnvironment,
    },
    driver::{PreparedSink, SinkConfig},
};

impl SinkConfig for AvroSink {
    fn validate(&self, _: Platform) -> Checked {
        require((1..=64).contains(&self.hosts.len()), "hosts", "needs between 1 and 64 hosts")?;
        require(self.max_backoff.0.as_millis() >= 100, "maxBackoff", "must be at least 100ms")?;
        self.hosts.iter().enumerate().try_for_each(|(at, host)| {
            net::split_address(&host.address).at(format_args!("hosts[{at}].address"))?;
            require(
                host.weight > 0,
                &format!("hosts[{at}].weight"),
                "must be at least 1; for a standby, use a lower priority",
            )
        })
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        Ok(PreparedSink::new(Avro::new(self.clone(), environment.alarm.clone()), environment))
    }
}

pub struct Avro {
    config: AvroSink,
    alarm: Alarm,
    balancer: OnceLock<Balancer>,
}

impl Avro {
    pub fn new(config: AvroSink, alarm: Alarm) -> Self {
        Self { config, alarm, balancer: OnceLock::new() }
    }

    /// The first call begins to connect.
    fn balancer(&self) -> &Balancer {
        self.balancer.get_or_init(|| {
            let tls = self.config.tls.as_ref().map(|tls| Tls::new(Some(tls.ca.clone()), None));
            let options = ConnectOptions {
                dialer: Dialer::Tcp { tls, deflate: self.config.compression == AvroCompression::Deflate },
                protocol: &flume::PROTOCOL,
                metadata: rpc::Meta::from([(rpc::EXACT_EVENTS.into(), "1".into())]),
                timeout: self.limits().timeout,
                max_backoff: self.config.max_backoff.0,
            };
            let hosts = self.config.hosts.iter().map(|host| host.address.clone());
            Balancer::start(hosts.collect(), options, self.alarm.clone())
        })
    }

    /// A host that is not connected may be one.
    fn may_reach_millrace(&self) -> bool {
        self.balancer.get().is_none_or(|balancer| {
            let links = balancer.links();
            let is_connected = |host| links.iter().any(|link| link.host == host);
            let are_all_known = balancer.has_all_links() && (0..self.config.hosts.len()).all(is_connected);
            !are_all_known || links.iter().any(is_millrace)
        })
    }
}

fn is_millrace(link: &Link) -> bool {
    link.metadata.contains_key(rpc::EXACT_EVENTS)
}

impl Sink for Avro {
    type Encoder = EventWriter;
    type Target = Link;

    fn limits(&self) -> Limits {
        Limits {
            // After a crash the batch in hand is sent again, so it is kept small.
            batch_bytes: 256 << 10,
            request: flume::MAX_CALL,
            selection: match self.config.select {
                Select::RoundRobin => Selection::RoundRobin,
                Select::Random => Selection::Random,
            },
            max_backoff: self.config.max_backoff.0,
            ..Limits::default()
        }
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> EventWriter {
        if self.may_reach_millrace() { EventWriter::with_exact() } else { EventWriter::default() }
    }

    fn start(&self, _: u64) {
        self.balancer();
    }

    fn endpoints(&self) -> Vec<Endpoint<Link>> {
        let hosts = &self.config.hosts;
        // A standby gets nothing until the hosts above it have had their first chance.
        let untried = self.balancer().untried_hosts().into_iter().map(|host| hosts[host].priority).max();
        let endpoints = self.balancer().usable_links().into_iter().map(|link| Endpoint {
            id: BuildHasherDefault::<DefaultHasher>::default().hash_one((link.host, link.address)),
            weight: hosts[link.host].weight,
            priority: hosts[link.host].priority,
            target: link,
        });
        endpoints.filter(|endpoint| Some(endpoint.priority) >= untried).collect()
    }

    async fn send(&self, link: Link, request: Request<'_, EventWriter>) -> Result<Response, RequestError> {
        // Events are encoded before it is known who gets them.
        let events = if is_millrace(&link) {
            request.body()
        } else {
            request.events().map(|event| flume::without_exact(event.bytes)).collect::<Vec<_>>().concat().into()
        };
        let Err(error) = flume::append_batch(&link.client, request.indices.len(), &events).await else {
            return Ok(Response::new());
        };
        let kind = if matches!(error, rpc::Error::Refused(_)) { ErrorKind::Overloaded } else { ErrorKind::Unavailable };
        Err(kind.because(format_args!("{}: {}", link.address, error_chain(&error))))
    }
}

impl Encoder for EventWriter {
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.write(event, out);
    }
}
