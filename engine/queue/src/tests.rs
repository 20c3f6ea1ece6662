use millrace_crds::report::Component;
use millrace_event::testing::{group_of, messages};
use proptest::prelude::*;
use std::fs;
use tempfile::TempDir;

use super::*;

struct Open {
    queue: Queue,
    consumers: Vec<Consumer>,
}

fn open(folder: &Path, names: &[&str]) -> Open {
    let queue = Queue::open(folder, 64 << 10, "test", Component::Queue).unwrap();
    let consumers = queue.consumers(&names.iter().map(|&name| (name, WhenFull::Block)).collect::<Vec<_>>()).unwrap();
    Open { queue, consumers }
}

/// One event of about 200 bytes that begins with its number.
fn numbered(number: u64) -> BatchGroup {
    group_of([format!("{number} {}", "MRQ1".repeat(40))])
}

fn append(queue: &Queue, number: u64, sender: Option<u64>) -> Result<u64, AppendError> {
    let dedup_key = sender.map(|sender| DedupKey { sender, digest: number });
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(queue.append(
        vec![numbered(number)],
        dedup_key,
        Duration::ZERO,
    ))
}

fn numbers(chunk: &Chunk) -> Vec<u64> {
    chunk
        .records
        .iter()
        .flat_map(|record| messages(&record.group))
        .map(|it| it.split(' ').next().unwrap().parse().unwrap())
        .collect()
}

fn finish(consumer: &Consumer, chunk: &Chunk) {
    consumer.finish(chunk.from, chunk.to, Counts { delivered: chunk.to.event - chunk.from.event, ..Counts::default() });
}

fn drain(consumer: &Consumer) -> Vec<u64> {
    std::iter::from_fn(|| consumer.next(2000).unwrap())
        .inspect(|chunk| finish(consumer, chunk))
        .flat_map(|chunk| numbers(&chunk))
        .collect()
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let mut names: Vec<_> =
        millrace_common::disk::names(folder).unwrap().into_iter().filter(|name| name.ends_with(".seg")).collect();
    names.sort();
    names.iter().map(|name| folder.join(name)).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn every_intact_record_survives_damage_and_the_rest_is_counted() {
    type Damage = fn(&[PathBuf]);
    let cases: [Damage; 6] = [
        |files| edit(files.last().unwrap(), |bytes| bytes.truncate(bytes.len() - 7)),
        |files| edit(files.last().unwrap(), |bytes| bytes.iter_mut().rev().take(300).for_each(|byte| *byte = 0)),
        |files| edit(files.last().unwrap(), |bytes| bytes[100] ^= 1),
        |files| edit(&files[1], |bytes| bytes[3000] ^= 1),
        |files| fs::remove_file(&files[0]).unwrap(),
        |files| fs::remove_file(files.last().unwrap()).unwrap(),
    ];
    for (case, damage) in cases.into_iter().enumerate() {
        let folder = TempDir::new().unwrap();
        let Open { queue, .. } = open(folder.path(), &["a"]);
        (0..120).for_each(|number| assert_eq!(append(&queue, number, None).unwrap(), number + 1));
        let id = queue.id();
        drop(queue);
        // Opening it cuts off the room after the last record.
        drop(open(folder.path(), &["a"]));
        damage(&segments(folder.path()));
        let Open { queue, consumers } = open(folder.path(), &["a"]);
        assert_eq!(append(&queue, 120, None).unwrap(), 121, "positions are never given twice");
        let read = drain(&consumers[0]);
        let ledger = consumers[0].ledger();
        let most_lost = if case < 4 { 2 } else { 40 };
        assert!(
            read.is_sorted() && read.ends_with(&[120]) && (1..=most_lost).contains(&(121 - read.len())),
            "case {case}: {read:?}"
        );
        assert_eq!((ledger.done.lost_to_damage, ledger.pending), (121 - read.len() as u64, 0), "case {case}");
        assert_ne!(queue.id(), id, "senders must learn of it");
        assert_eq!(folder.path().join("damaged").exists(), case < 4);
    }
}

#[test]
fn a_write_that_was_interrupted_is_no_damage() {
    let folder = TempDir::new().unwrap();
    let Open { queue, consumers } = open(folder.path(), &["a"]);
    append(&queue, 0, None).unwrap();
    let id = queue.id();
    let end = queue.end().byte as usize;
    drop((queue, consumers));
    edit(&segments(folder.path())[0], |bytes| bytes.copy_within(..100, end));
    let Open { queue, consumers } = open(folder.path(), &["a"]);
    append(&queue, 1, None).unwrap();
    assert_eq!((drain(&consumers[0]), queue.id()), (vec![0, 1], id));
}

#[test]
fn a_recycled_segments_old_records_are_never_read_again() {
    let folder = TempDir::new().unwrap();
    let Open { queue, consumers } = open(folder.path(), &["a"]);
    let id = queue.id();
    // Events of one length put each old record just where a new one will begin.
    let mut number = 1000;
    let has_old_records = || {
        let bytes = fs::read(segments(folder.path()).last().unwrap()).unwrap();
        memchr::memmem::find(&bytes, b"1010 MRQ1").is_some()
    };
    while number < 1050 || !has_old_records() {
        append(&queue, number, None).unwrap();
        assert_eq!(drain(&consumers[0]), [number]);
        number += 1;
        assert!(number < 1200, "the first segment is not recycled");
    }
    append(&queue, number, None).unwrap();
    drop((queue, consumers));

    let Open { queue, consumers } = open(folder.path(), &["a"]);
    append(&queue, number + 1, None).unwrap();
    assert_eq!((drain(&consumers[0]), queue.id()), (vec![number, number + 1], id));
}

#[test]
fn a_damaged_cursor_or_head_loses_nothing() {
    for file in ["a.cursor", "head"] {
        let folder = TempDir::new().unwrap();
        let Open { queue, .. } = open(folder.path(), &["a"]);
        (0..5).for_each(|number| drop(append(&queue, number, None)));
        drop(queue);
        edit(&folder.path().join(file), |bytes| bytes[20] ^= 1);
        assert_eq!(drain(&open(folder.path(), &["a"]).consumers[0]), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_group_that_comes_again_is_stored_once_even_after_a_restart() {
    let folder = TempDir::new().unwrap();
    for _ in 0..2 {
        let Open { queue, .. } = open(folder.path(), &["a"]);
        assert_eq!(
            [(1, 7), (2, 7), (1, 7), (1, 8)].map(|(number, sender)| append(&queue, number, Some(sender)).unwrap()),
            [1, 2, 1, 3]
        );
    }
}

#[test]
fn a_renamed_sink_keeps_its_backlog() {
    let folder = TempDir::new().unwrap();
    let Open { queue, consumers } = open(folder.path(), &["old"]);
    append(&queue, 0, None).unwrap();
    drain(&consumers[0]);
    append(&queue, 1, None).unwrap();
    assert_eq!(drain(&queue.consumers(&[("new", WhenFull::Block)]).unwrap()[0]), [1]);
}

#[test]
fn a_queue_of_a_newer_release_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let body = 2u64.to_le_bytes();
    fs::write(folder.path().join("head"), [&body[..], &crc32fast::hash(&body).to_le_bytes()].concat()).unwrap();
    assert!(matches!(Queue::open(folder.path(), 1 << 20, "test", Component::Queue), Err(OpenError::Newer(_))));
}

#[derive(Clone, Debug)]
enum Step {
    Append(u64),
    Take { consumer: usize, max_size: usize },
    Finish { consumer: usize, chunk: prop::sample::Index },
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (1..40u64).prop_map(Step::Append),
        5 => (0..2usize, 0..30_000usize).prop_map(|(consumer, max_size)| Step::Take { consumer, max_size }),
        5 => (0..2usize, any::<prop::sample::Index>()).prop_map(|(consumer, chunk)| Step::Finish { consumer, chunk }),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(24))]

    /// The model is, for each consumer, whether each event is done. A restart forgets what was done out of order.
    #[test]
    fn consumers_get_every_event_in_any_order_of_finishing(steps in prop::collection::vec(step(), 1..90)) {
        let folder = TempDir::new().unwrap();
        let mut open_queue = open(folder.path(), &["a", "b"]);
        let mut done = [Vec::<bool>::new(), Vec::new()];
        let mut in_hand = [Vec::<Chunk>::new(), Vec::new()];
        let contiguous = |done: &Vec<bool>| done.iter().take_while(|&&is_done| is_done).count();
        for step in steps {
            let Open { queue, consumers } = &open_queue;
            match step {
                Step::Append(count) => for _ in 0..count {
                    match append(queue, done[0].len() as u64, None) {
                        Ok(_) => done.iter_mut().for_each(|done| done.push(false)),
                        Err(_) => prop_assert!(queue.fill().0 > 48 << 10, "refused with room to spare"),
                    }
                },
                Step::Take { consumer, max_size } => in_hand[consumer].extend(consumers[consumer].next(max_size).unwrap()),
                Step::Finish { consumer, chunk } if !in_hand[consumer].is_empty() => {
                    let chunk = in_hand[consumer].remove(chunk.index(in_hand[consumer].len()));
                    prop_assert_eq!(numbers(&chunk), (chunk.from.event..chunk.to.event).collect::<Vec<_>>());
                    for number in numbers(&chunk) {
                        prop_assert!(!std::mem::replace(&mut done[consumer][number as usize], true));
                    }
                    finish(&consumers[consumer], &chunk);
                }
                Step::Finish { .. } => {}
                Step::Restart => {
                    drop(open_queue);
                    open_queue = open(folder.path(), &["a", "b"]);
                    in_hand = Default::default();
                    for done in &mut done {
                        let kept = contiguous(done);
                        done[kept..].fill(false);
                    }
                }
            }
            prop_assert_eq!(open_queue.queue.progress().borrow().delivered, done.iter().map(contiguous).min().unwrap() as u64);
            for (consumer, done) in open_queue.consumers.iter().zip(&done) {
                let ledger = consumer.ledger();
                let delivered = done.iter().filter(|&&is_done| is_done).count() as u64;
                prop_assert_eq!((ledger.received, ledger.done.delivered, ledger.pending), (done.len() as u64, delivered, done.len() as u64 - delivered));
            }
        }
        drop(open_queue);
        prop_assert!(segments(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 64 << 10);
        for (consumer, done) in open(folder.path(), &["a", "b"]).consumers.iter().zip(&done) {
            prop_assert_eq!(drain(consumer), (contiguous(done) as u64..done.len() as u64).collect::<Vec<_>>());
        }
    }
}

#[tokio::test]
async fn a_new_consumer_begins_where_the_old_one_is_at_the_commit() {
    let folder = tempfile::tempdir().unwrap();
    let queue = Queue::open(folder.path(), 1 << 20, "test", Component::Queue).unwrap();
    let old = queue.consumers(&[("old", WhenFull::Block)]).unwrap().remove(0);
    queue.append(vec![group_of(["in hand"])], None, Duration::ZERO).await.unwrap();
    let in_hand = old.next(1 << 20).unwrap().unwrap();
    queue.append(vec![group_of(["waiting"])], None, Duration::ZERO).await.unwrap();

    let renamed = [("new", WhenFull::Block)];
    queue.add_consumers(&renamed).unwrap();
    old.finish(in_hand.from, in_hand.to, Counts::default());
    let new = queue.commit_consumers(&renamed, queue.end()).remove(0);
    assert_eq!(messages(&new.next(1 << 20).unwrap().unwrap().records[0].group), ["waiting"]);
    assert_eq!(new.ledger().received, 1);
}

#[test]
fn a_removed_consumers_backlog_is_counted_when_it_expires_and_its_ledger_goes_on_when_it_is_back() {
    let folder = TempDir::new().unwrap();
    let Open { queue, consumers } = open(folder.path(), &["a", "b"]);
    (0..5).for_each(|number| drop(append(&queue, number, None)));
    drain(&consumers[0]);
    queue.consumers(&[("a", WhenFull::Block)]).unwrap();
    assert_eq!(queue.progress().borrow().delivered, 5);
    append(&queue, 5, None).unwrap();
    drain(&consumers[0]);
    let totals = |ledger: Ledger| [ledger.received, ledger.pending, ledger.done.lost_to_removal];
    let in_minutes = |minutes: i64| millrace_event::time::now() + minutes * 60_000_000_000;
    queue.expire_removed_consumers(in_minutes(14), |_| false);
    assert_eq!(totals(queue.removed_consumers()[0].1), [5, 5, 0]);
    queue.expire_removed_consumers(in_minutes(16), |_| false);
    drop((queue, consumers));

    let Open { queue, consumers } = open(folder.path(), &["a", "b"]);
    append(&queue, 6, None).unwrap();
    assert_eq!((drain(&consumers[1]), totals(consumers[1].ledger())), (vec![6], [6, 0, 5]));
    queue.consumers(&[("a", WhenFull::Block)]).unwrap();
    assert_eq!(queue.expire_removed_consumers(in_minutes(25 * 60), |_| false), None);
    assert!(!folder.path().join("b.cursor").exists());
}

#[test]
fn a_queue_that_defers_syncs_keeps_its_id_through_a_kill_but_not_through_a_reboot() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Queue::open(folder.path(), 1 << 20, "test", Component::Queue).unwrap();
    let queue = open();
    queue.defer_syncs().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(queue.append(vec![group_of(["a"])], None, Duration::ZERO)).unwrap();
    let id = queue.id();
    drop(queue);
    assert_eq!(open().id(), id);

    std::fs::write(folder.path().join("unsynced"), "an earlier boot").unwrap();
    let queue = open();
    assert_ne!(queue.id(), id, "its senders must send again what it may have lost");
    assert_eq!(queue.end().event, 1);
    let id = queue.id();
    drop(queue);
    assert_eq!(open().id(), id);
}

#[tokio::test]
async fn an_append_lingers_until_another_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let queue = Queue::open(folder.path(), 1 << 20, "test", Component::Queue).unwrap();
    let dedup_key = Some(DedupKey { sender: 1, digest: 1 });
    let options = AppendOptions { dedup_key, linger: Duration::from_secs(3600), is_final: false };
    let mut lingering = std::pin::pin!(queue.append_with(vec![group_of(["a"])], options, Duration::ZERO));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut lingering).await.is_err());
    assert_eq!(queue.append(vec![group_of(["b"])], None, Duration::ZERO).await.unwrap(), 2);
    assert_eq!(lingering.await.unwrap(), 1);
}
