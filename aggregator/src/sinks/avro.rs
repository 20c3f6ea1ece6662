use millrace_crds::{AvroCompression, AvroSink, Select};
use millrace_transport::{
    balancer::{Balancer, Host},
    flume,
    net::{Dialer, tls::Tls},
};
use std::time::Duration;

use crate::feed::Feed;

/// After a crash the chunk in hand is sent again, so it is kept small.
const CHUNK_WEIGHT: usize = 256 << 10;

/// One call at a time, which keeps the events in order.
pub async fn run(spec: AvroSink, mut feed: Feed) {
    let outlet = feed.outlet.clone();
    let hosts = spec.hosts.iter().map(|host| Host {
        address: host.address.clone(),
        weight: host.weight,
        priority: host.priority,
    });
    let tls = spec.tls.map(|tls| Tls::new(Some(tls.ca), None));
    let dialer = Dialer::Tcp { tls, deflate: spec.compression == AvroCompression::Deflate };
    let connect_options = flume::connect_options(dialer, spec.max_backoff.0, spec.select == Select::Random);
    let mut sender =
        flume::Sender::new(Balancer::start(hosts.collect(), connect_options, outlet.alarm.clone()), spec.max_backoff.0);
    while let Some(mut work) = feed.next(CHUNK_WEIGHT, Duration::ZERO).await {
        let mut events = flume::Events::default();
        work.for_each(|event, _| events.push(event));
        sender.send(&events, |sent| sent.map_or_else(|cause| outlet.fail(cause), |_| outlet.alarm.clear())).await;
        work.finish();
    }
}
