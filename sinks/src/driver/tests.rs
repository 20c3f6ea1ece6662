//! What every kind of sink inherits, shown on one that does only what a test tells it to.

use millrace_common::lock;
use millrace_crds::{WhenFull, report::Component};
use millrace_event::{Event, testing::group_of};
use millrace_queue::{Ledger, Queue};
use millrace_transform::Processor;
use std::sync::Mutex;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::*;
use crate::contract::{Encoder, Endpoint, ErrorKind, Failure, Limits, Request, Response, StoragePlace};

/// Answers a request to one of two endpoints. Each event is its line, after `raw:` on its second try.
type Rule = dyn Fn(u8, &[&str]) -> Result<Response, RequestError> + Send + Sync;

#[derive(Clone)]
struct Scripted {
    rule: Arc<Mutex<Box<Rule>>>,
    /// Each event's id and text.
    stored: Arc<Mutex<Vec<(String, String)>>>,
    offered_ids: Arc<Mutex<Vec<String>>>,
}

struct IdAndLine;

impl Encoder for IdAndLine {
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        out.extend(event.id());
        event.write_body(out);
    }

    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        out.extend(event.id().iter().chain(b"raw:"));
        event.write_body(out);
    }
}

impl Sink for Scripted {
    type Encoder = IdAndLine;
    type Target = u8;

    fn limits(&self) -> Limits {
        Limits::default()
    }

    fn is_idempotent(&self) -> bool {
        false
    }

    fn encoder(&self) -> IdAndLine {
        IdAndLine
    }

    fn endpoints(&self) -> Vec<Endpoint<u8>> {
        Endpoint::all_equal([0, 1])
    }

    async fn send(&self, target: u8, request: Request<'_, IdAndLine>) -> Result<Response, RequestError> {
        let (ids, lines): (Vec<_>, Vec<_>) =
            request.events().map(|it| str::from_utf8(it.bytes).unwrap().split_at(28)).unzip();
        lock(&self.offered_ids).extend(ids.iter().map(|&id| id.into()));
        let response = lock(&self.rule)(target, &lines)?;
        let accepted = (0..lines.len()).filter(|at| response.iter().all(|(failed, _)| failed != at));
        lock(&self.stored).extend(accepted.map(|at| (ids[at].into(), lines[at].into())));
        Ok(response)
    }
}

fn each(judge: impl Fn(&str) -> Option<Failure> + Send + Sync + 'static) -> Box<Rule> {
    Box::new(move |_, lines| Ok(lines.iter().enumerate().filter_map(|(at, line)| Some((at, judge(line)?))).collect()))
}

struct Rig {
    sink: Scripted,
    environment: SinkEnvironment,
    context: Arc<SinkContext>,
    task: JoinHandle<Exit>,
    _folder: TempDir,
}

impl Rig {
    fn start(dead_letters: StoragePlace, rule: Box<Rule>) -> Self {
        let folder = TempDir::new().unwrap();
        let queue = Queue::open(&folder.path().join("queue"), 1 << 20, "test", Component::Queue).unwrap();
        let consumer = queue.consumers(&[("sink", WhenFull::Block)]).unwrap().remove(0);
        let environment = SinkEnvironment::new("test", "sink", folder.path(), dead_letters);
        let selector = Selector::new(Processor::new(&[]).unwrap(), None).unwrap();
        let context = Arc::new(SinkContext::new(&environment, consumer, selector));
        let sink = Scripted { rule: Arc::new(Mutex::new(rule)), stored: Arc::default(), offered_ids: Arc::default() };
        let reader = SinkReader::new(context.clone(), CancellationToken::new());
        let task = tokio::spawn(PreparedSink::new(sink.clone(), &environment).start(reader, Control::default()));
        Self { sink, environment, context, task, _folder: folder }
    }

    async fn append(&self, lines: &[&str]) {
        self.context.consumer.queue().append(vec![group_of(lines)], None, Duration::ZERO).await.unwrap();
    }

    async fn until(&self, holds: impl Fn(Ledger) -> bool) -> Ledger {
        for _ in 0..6000 {
            let ledger = self.context.consumer.ledger();
            if holds(ledger) {
                return ledger;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{:?} {:?}", self.context.consumer.ledger(), self.context.alarm.cause())
    }

    async fn deliver(&self, lines: &[&str]) -> Ledger {
        self.append(lines).await;
        self.until(|ledger| ledger.pending == 0).await
    }

    fn stored(&self) -> Vec<String> {
        lock(&self.sink.stored).iter().map(|(_, line)| line.clone()).collect()
    }
}

#[tokio::test]
async fn a_request_that_fails_goes_to_the_other_endpoint() {
    let rule = |target, _: &[&str]| if target == 0 { Err(ErrorKind::Unavailable.because("down")) } else { Ok(vec![]) };
    let rig = Rig::start(StoragePlace::Folder, Box::new(rule));
    assert_eq!(rig.deliver(&["a", "b"]).await.done.delivered, 2);
    assert_eq!(rig.stored(), ["a", "b"]);
    assert_eq!(lock(&rig.sink.offered_ids).len(), 4);
    assert_eq!(rig.context.alarm.cause(), None);
}

#[tokio::test]
async fn a_request_that_is_too_large_is_split_and_stays_in_order() {
    let rule = |_, lines: &[&str]| if lines.len() > 2 { Err(ErrorKind::TooLarge.because("large")) } else { Ok(vec![]) };
    let rig = Rig::start(StoragePlace::Folder, Box::new(rule));
    let lines = ["a", "b", "c", "d", "e", "f", "g"];
    rig.deliver(&lines).await;
    assert_eq!(rig.stored(), lines);
}

#[tokio::test]
async fn one_batch_is_read_ahead_and_is_not_sent_before_its_turn() {
    let rig = Rig::start(StoragePlace::Folder, Box::new(|_, _| Err(ErrorKind::Unavailable.because("down"))));
    let lines: Vec<_> = (0..12_000).map(|number| number.to_string()).collect();
    // Each is a full batch.
    for group in lines.chunks(3000) {
        rig.append(&Vec::from_iter(group.iter().map(String::as_str))).await;
    }
    let unread_batches = || rig.context.consumer.unread_size() / (3000 * 256);
    rig.until(|_| unread_batches() == 2 && lock(&rig.sink.offered_ids).len() >= 4 * 3000).await;
    assert_eq!(std::collections::HashSet::<_>::from_iter(lock(&rig.sink.offered_ids).clone()).len(), 3000);

    *lock(&rig.sink.rule) = each(|_| None);
    rig.until(|ledger| ledger.pending == 0).await;
    assert_eq!(rig.stored(), lines);
}

#[tokio::test]
async fn a_refused_event_goes_again_as_its_raw_line() {
    let rig = Rig::start(StoragePlace::Folder, each(|line| (line == "b").then(|| Failure::Refused("no".into()))));
    assert_eq!(rig.deliver(&["a", "b", "c"]).await.done.delivered, 3);
    assert_eq!(rig.stored(), ["a", "c", "raw:b"]);
}

#[tokio::test]
async fn an_event_that_is_refused_twice_is_a_dead_letter_and_is_replayed_under_its_id() {
    let rig = Rig::start(StoragePlace::Folder, each(|line| line.ends_with('b').then(|| Failure::Refused("no".into()))));
    let done = rig.deliver(&["a", "b", "c"]).await.done;
    assert_eq!([done.delivered, done.dead_lettered], [2, 1]);
    let id = lock(&rig.sink.offered_ids)[1].clone();

    let replay = async || PreparedSink::new(rig.sink.clone(), &rig.environment).replay().await.unwrap();
    assert_eq!(replay().await, Replayed { delivered: 0, refused: vec![(id.clone(), "no".into())] });
    *lock(&rig.sink.rule) = each(|_| None);
    assert_eq!(replay().await.delivered, 1);
    assert_eq!(replay().await, Replayed::default());
    assert_eq!(lock(&rig.sink.stored)[2], (id, "b".into()));
}

#[tokio::test]
async fn a_damaged_dead_letter_keeps_no_other_from_being_replayed() {
    let rig = Rig::start(StoragePlace::Folder, each(|line| line.ends_with('b').then(|| Failure::Refused("no".into()))));
    rig.deliver(&["a", "1b", "2b"]).await;
    let file = crate::dead_letters::DeadLetterFolder::of_sink(&rig.environment.folder).files().unwrap().remove(0);
    let mut letters = file.read().unwrap();
    letters[0].id = "edited".into();
    file.replace(&letters).unwrap();

    *lock(&rig.sink.rule) = each(|_| None);
    let replayed = PreparedSink::new(rig.sink.clone(), &rig.environment).replay().await.unwrap();
    assert_eq!(replayed.refused[0].0, "edited");
    assert_eq!(rig.stored(), ["a", "2b"]);
    assert_eq!(file.read().unwrap().len(), 1);
}

fn holding_b() -> Box<Rule> {
    each(|line| line.ends_with('b').then(|| Failure::Hold("closed".into())))
}

#[tokio::test]
async fn held_events_are_set_aside_so_that_the_queue_moves_on_and_go_by_themselves() {
    let rig = Rig::start(StoragePlace::Folder, holding_b());
    rig.deliver(&["a", "b"]).await;
    let ledger = rig.context.held.correct(rig.deliver(&["c"]).await);
    assert_eq!([ledger.done.delivered, ledger.pending], [2, 1]);
    assert!(rig.context.alarm.cause().unwrap().contains("closed"));

    *lock(&rig.sink.rule) = each(|_| None);
    rig.until(|ledger| rig.context.held.correct(ledger).done.delivered == 3).await;
    assert_eq!(rig.stored(), ["a", "c", "b"]);
    assert_eq!(lock(&rig.sink.stored)[2].0, lock(&rig.sink.offered_ids)[1]);
    rig.until(|_| rig.context.alarm.cause().is_none()).await;
}

#[tokio::test]
async fn a_held_event_that_is_later_refused_gets_its_second_try_and_then_is_a_dead_letter() {
    let rig = Rig::start(StoragePlace::Folder, holding_b());
    rig.deliver(&["1b", "2b"]).await;
    *lock(&rig.sink.rule) = each(|line| (line != "raw:1b").then(|| Failure::Refused("no".into())));
    rig.until(|_| rig.context.held.get().own == 0).await;
    let done = rig.context.consumer.ledger().done;
    assert_eq!([done.delivered, done.dead_lettered], [1, 1]);
    assert_eq!(rig.stored(), ["raw:1b"]);
}

#[tokio::test]
async fn held_events_without_a_place_stay_in_the_queue_while_later_ones_flow() {
    let rig = Rig::start(StoragePlace::Destination, holding_b());
    rig.append(&["a", "b"]).await;
    rig.until(|_| rig.context.alarm.cause().is_some()).await;
    rig.append(&["c"]).await;
    assert_eq!(rig.until(|ledger| ledger.done.delivered == 1).await.pending, 2);
    assert!(rig.context.alarm.cause().unwrap().contains("closed"));

    *lock(&rig.sink.rule) = each(|_| None);
    assert_eq!(rig.until(|ledger| ledger.pending == 0).await.done.delivered, 3);
    assert_eq!(rig.stored(), ["a", "c", "b"]);
    assert_eq!(rig.context.alarm.cause(), None);
}

#[tokio::test]
async fn a_dead_letter_with_no_other_place_goes_to_the_destination_in_pieces() {
    let rig = Rig::start(
        StoragePlace::Destination,
        each(|line| (line.len() > 1000).then(|| Failure::Refused("large".into()))),
    );
    let long = "é".repeat(3000);
    assert_eq!(rig.deliver(&["a", &long]).await.done.dead_lettered, 1);
    let pieces: String = rig.stored()[1..].iter().map(|piece| &piece["raw:".len()..]).collect();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&pieces).unwrap()["message"], long);
}

#[tokio::test]
async fn an_event_that_a_destination_is_always_too_full_for_becomes_a_dead_letter() {
    let rule = |_, lines: &[&str]| {
        if lines.concat().len() > 5000 { Err(ErrorKind::Overloaded.because("full")) } else { Ok(vec![]) }
    };
    let rig = Rig::start(StoragePlace::Folder, Box::new(rule));
    assert_eq!(rig.deliver(&[&"x".repeat(6000), "a"]).await.done.dead_lettered, 1);
    assert_eq!(rig.stored(), ["a"]);
}

#[tokio::test]
async fn what_a_refusal_quotes_stays_out_of_the_alarm() {
    let rig = Rig::start(StoragePlace::Folder, each(|line| Some(Failure::Refused(format!("400 bad value: {line}")))));
    rig.append(&["secret"; 10]).await;
    rig.until(|_| rig.context.alarm.cause().is_some()).await;
    assert!(rig.context.alarm.cause().unwrap().ends_with("with 400 bad value"));
}

#[tokio::test]
async fn a_fatal_error_ends_the_sink_and_leaves_its_events_in_the_queue() {
    let rig = Rig::start(StoragePlace::Folder, Box::new(|_, _| Err(ErrorKind::Fatal.because("closed"))));
    rig.append(&["a"]).await;
    assert_eq!(rig.task.await.unwrap(), Exit::Failed);
    assert_eq!(rig.context.alarm.cause().unwrap(), "closed");
    assert_eq!(rig.context.consumer.ledger().pending, 1);
}
