//! The client against real servers and queues, over pipes.

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value};
use millrace_common::{alarm::Alarm, lock};
use millrace_crds::{
    WhenFull,
    contract::ContractVersion,
    report::{Component, SidecarReport, SidecarSources},
};
use millrace_event::{batch::BatchGroupBuilder, testing::group_of};
use millrace_queue::{AckMode, Consumer, Counts, Queue};
use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    balancer::{Balancer, ConnectOptions},
    net::Dialer,
    rpc::{self, Answer, Call, Protocol, Service},
};

#[derive(Default)]
struct TestHandler {
    is_draining: AtomicBool,
    is_failing: AtomicBool,
    reported_in: Mutex<Option<ContractVersion>>,
}

struct NoFlume;

impl Service for NoFlume {
    fn protocol(&self) -> &'static Protocol {
        &crate::flume::PROTOCOL
    }

    fn call(&mut self, _: Call) -> Result<Answer, rpc::Error> {
        Err(rpc::Error::Closed)
    }
}

impl Handler for TestHandler {
    fn takes_events(&self) -> bool {
        !self.is_draining.load(SeqCst)
    }

    fn is_a_sink_failing(&self) -> bool {
        self.is_failing.load(SeqCst)
    }

    fn flume_service(&self, _: SocketAddr) -> Box<dyn Service> {
        Box::new(NoFlume)
    }

    fn checkpoints(&self) -> CheckpointFolder {
        unreachable!("these clients leave none")
    }

    fn report(&self, report: SidecarReport, version: ContractVersion) -> Option<SidecarSources> {
        *lock(&self.reported_in) = Some(version);
        Some(SidecarSources { version: report.version, ..SidecarSources::default() })
    }
}

struct Aggregator {
    server: HopServer,
    handler: Arc<TestHandler>,
    sink: Consumer,
    stop: CancellationToken,
    _folder: TempDir,
}

impl Aggregator {
    fn new(ack_mode: AckMode) -> Self {
        let folder = TempDir::new().unwrap();
        let queue = Queue::open(folder.path(), 1 << 20, "test", Component::Queue).unwrap();
        let sink = queue.consumers(&[("sink", WhenFull::Block)]).unwrap().remove(0);
        let handler = Arc::new(TestHandler::default());
        let server = HopServer::new(queue, ack_mode, None, handler.clone());
        Self { server, handler, sink, stop: CancellationToken::new(), _folder: folder }
    }

    fn deliver(&self) {
        let chunk = self.sink.next(1 << 20).unwrap().unwrap();
        self.sink.finish(chunk.from, chunk.to, Counts::default());
    }
}

/// A client of whichever aggregator is at one address.
struct Rig {
    aggregator: Arc<Mutex<Aggregator>>,
    client: HopClient,
    refusals: Alarm,
}

impl Rig {
    fn new(ack_mode: AckMode) -> Self {
        Self::connecting_with(connect_options, ack_mode)
    }

    fn connecting_with(options: fn(Dialer, Option<String>) -> ConnectOptions, ack_mode: AckMode) -> Self {
        let aggregator = Arc::new(Mutex::new(Aggregator::new(ack_mode)));
        let current = aggregator.clone();
        let dialer = Dialer::InProcess(Arc::new(move || {
            let (theirs, ours) = tokio::io::duplex(1 << 16);
            let server = lock(&current).server.clone();
            let stop = lock(&current).stop.clone();
            let serve = async move {
                server.serve(Box::new(ours), ([127, 0, 0, 1], 0).into(), &CancellationToken::new()).await
            };
            tokio::spawn(stop.run_until_cancelled_owned(serve));
            Box::new(theirs)
        }));
        let alarm = Alarm::new("test", Component::Aggregators);
        let balancer = Balancer::start(vec!["aggregator:0".into()], options(dialer, None), alarm);
        let refusals = Alarm::new("test", Component::Sending);
        Self { aggregator, client: HopClient::new(balancer, 7, refusals.clone()), refusals }
    }

    async fn until<T>(&mut self, mut look: impl FnMut(&mut HopClient) -> Option<T>) -> T {
        let polling = async {
            loop {
                self.client.process_replies();
                if let Some(found) = look(&mut self.client) {
                    return found;
                }
                self.client.wait().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), polling).await.expect("it happens")
    }

    /// Returns the events up to the first that is wanted.
    async fn until_event(&mut self, is_wanted: impl Fn(AckEvent) -> bool) -> Vec<AckEvent> {
        let mut seen = Vec::new();
        self.until(|client| {
            seen.extend(client.take_ack_events().into_iter().map(|(_, event)| event));
            seen.iter().copied().any(&is_wanted).then(|| seen.clone())
        })
        .await
    }

    async fn send(&mut self, demand: Demand) {
        self.until(|client| (client.demand() == Some(demand)).then_some(())).await;
        self.client.send(1, group_of(["line"]), Traffic::Ordinary);
    }
}

fn is_stored(event: AckEvent) -> bool {
    matches!(event, AckEvent::Moved(DeliveryState::Stored { .. }))
}

fn is_settled(event: AckEvent) -> bool {
    event == AckEvent::Settled
}

#[tokio::test]
async fn an_ephemeral_aggregator_settles_a_group_only_once_it_is_delivered() {
    let mut rig = Rig::new(AckMode::Delivered);
    rig.send(Demand::New).await;
    assert!(!rig.until_event(is_stored).await.into_iter().any(is_settled));
    assert!(tokio::time::timeout(Duration::from_millis(200), rig.until_event(is_settled)).await.is_err());
    lock(&rig.aggregator).deliver();
    rig.until_event(is_settled).await;
}

#[tokio::test]
async fn a_persistent_aggregator_settles_a_group_once_it_is_stored_and_stores_a_repeat_once() {
    let mut rig = Rig::new(AckMode::Stored);
    for _ in 0..2 {
        rig.send(Demand::New).await;
        rig.until_event(is_settled).await;
        assert_eq!(lock(&rig.aggregator).sink.ledger().pending, 1);
    }
}

#[tokio::test]
async fn what_a_vanished_queue_had_stored_is_asked_for_again() {
    let mut rig = Rig::new(AckMode::Delivered);
    rig.send(Demand::New).await;
    rig.until_event(is_stored).await;
    std::mem::replace(&mut *lock(&rig.aggregator), Aggregator::new(AckMode::Delivered)).stop.cancel();
    rig.send(Demand::Again(1)).await;
    assert!(!rig.until_event(is_stored).await.into_iter().any(is_settled));
    assert_eq!(lock(&rig.aggregator).sink.ledger().pending, 1);
}

#[tokio::test]
async fn a_refused_group_raises_the_alarm_and_goes_once_it_can() {
    let mut rig = Rig::new(AckMode::Stored);
    lock(&rig.aggregator).handler.is_draining.store(true, SeqCst);
    rig.send(Demand::New).await;
    rig.until_event(|event| event == AckEvent::Moved(DeliveryState::Unsent)).await;
    assert!(rig.refusals.cause().is_some());
    lock(&rig.aggregator).handler.is_draining.store(false, SeqCst);
    rig.until_event(is_settled).await;
    assert_eq!(rig.refusals.cause(), None);
}

#[tokio::test]
async fn a_report_comes_with_the_negotiated_version_and_brings_back_an_edit() {
    let mut rig = Rig::new(AckMode::Stored);
    let link = rig.until(|client| client.links().pop()).await;
    assert_eq!(report(&link, &SidecarReport::default()).await.unwrap(), Some(SidecarSources::default()));
    assert_eq!(*lock(&lock(&rig.aggregator).handler.reported_in), Some(ContractVersion::CURRENT));
}

#[test]
fn a_group_is_the_record_that_the_protocol_declares() {
    let protocol: serde_json::Value = serde_json::from_str(include_str!("protocol.avpr")).unwrap();
    let schema = Schema::parse(protocol["types"][2].clone()).unwrap();
    let mut joined = BatchGroupBuilder::default();
    joined.join(&group_of(["short"]));
    joined.join(&group_of(["long enough to be compressed".repeat(100)]));
    let group = joined.finish().unwrap().skipping(&["search"]);
    let mut bytes = &group.bytes()[..];
    let Value::Record(fields) = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut bytes).unwrap()
    else {
        panic!()
    };
    assert!(bytes.is_empty() && !group.is_for("search") && group.is_for("other"));
    assert_eq!(fields[0].1, Value::Array(vec!["search".into()]));
    let Value::Array(batches) = &fields[1].1 else { panic!() };
    let codec = |batch: &Value| if let Value::Record(fields) = batch { fields[5].1.clone() } else { Value::Null };
    assert_eq!(
        batches.iter().map(codec).collect::<Vec<_>>(),
        [Value::Enum(0, "none".into()), Value::Enum(1, "lz4".into())]
    );
}

#[tokio::test]
async fn a_stopping_aggregator_owns_up_to_what_it_has_to_a_sidecar_but_takes_no_handover() {
    let group = group_of(["a"]);
    let head = append::AppendHead { sender: 7, ..Default::default() };
    for (options, is_answered) in [(connect_options as fn(_, _) -> _, true), (handover_options, false)] {
        let mut rig = Rig::connecting_with(options, AckMode::Delivered);
        let link = rig.until(|client| client.links().pop()).await;
        assert_eq!(messages::append(&link, head, &group).await.unwrap().position, 1);
        lock(&rig.aggregator).handler.is_draining.store(true, SeqCst);
        assert_eq!(messages::append(&link, head, &group).await.is_ok(), is_answered);
        assert!(messages::append(&link, head, &group_of(["b"])).await.is_err());
    }
}

#[tokio::test]
async fn a_batch_group_in_doubt_is_not_sent_again_if_a_closed_queue_delivered_it() {
    let group = group_of(["a"]);
    let mut rig = Rig::new(AckMode::Delivered);
    let link = rig.until(|client| client.links().pop()).await;
    let newest_groups = vec![(7, xxhash_rust::xxh3::xxh3_64(group.bytes()), 5)];
    let closed = ClosedQueue { id: 1, sinks: [("sink".into(), 5)].into(), newest_groups, ..ClosedQueue::default() };
    note_closed_queue(&link.client, &closed).await.unwrap();

    rig.client.restore(0, DeliveryState::Sent(link.address));
    rig.client.send(0, group, Traffic::Ordinary);
    rig.until_event(|event| event == AckEvent::Settled).await;
    assert_eq!(lock(&rig.aggregator).sink.ledger().received, 0);
}

#[tokio::test]
async fn a_quiet_sender_hears_stored_and_delivered_in_one_answer() {
    let mut rig = Rig::new(AckMode::Delivered);
    let sink = lock(&rig.aggregator).sink.clone();
    tokio::spawn(async move {
        drop(sink.queue().watch_end().changed().await);
        let chunk = sink.next(1 << 20).unwrap().unwrap();
        sink.finish(chunk.from, chunk.to, Counts::default());
    });
    rig.until(|client| client.demand()).await;
    rig.client.send(1, group_of(["line"]), Traffic::Quiet { linger: Duration::from_millis(1) });
    assert!(!rig.until_event(is_settled).await.into_iter().any(is_stored));
}

#[tokio::test]
async fn a_busy_sender_waits_while_a_sink_is_behind_but_not_while_it_is_down() {
    let mut rig = Rig::new(AckMode::Stored);
    let ends: [fn(&Aggregator); 2] = [Aggregator::deliver, |it| it.handler.is_failing.store(true, SeqCst)];
    for (id, end_congestion) in (0..).zip(ends) {
        rig.until(|client| (client.demand() == Some(Demand::New)).then_some(())).await;
        rig.client.send(id, group_of(vec!["line"; 3000 + 1000 * id as usize]), Traffic::Bulk);
        rig.until_event(is_settled).await;
        assert_eq!(rig.client.demand(), Some(Demand::NewIfQuiet));
        end_congestion(&lock(&rig.aggregator));
    }
    rig.until(|client| (client.demand() == Some(Demand::New)).then_some(())).await;
}

#[tokio::test]
async fn a_pause_that_ends_just_before_the_owner_waits_still_wakes_it() {
    let mut rig = Rig::new(AckMode::Stored);
    lock(&rig.aggregator).handler.is_draining.store(true, SeqCst);
    rig.send(Demand::New).await;
    rig.until_event(|event| event == AckEvent::Moved(DeliveryState::Unsent)).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let woken = tokio::time::timeout(Duration::from_secs(2), rig.client.wait()).await;
    woken.expect("nothing else would send it again");
}
