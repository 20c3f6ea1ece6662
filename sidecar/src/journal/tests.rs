use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::frame::ReadPosition;
use millrace_transport::hop::DeliveryState;

/// A journal of one file, with this many stored ranges of one byte and one event each.
fn with_ranges(folder: &Path, count: u64) -> Journal {
    let (mut journal, _) = Journal::open(folder, "test").unwrap();
    let mut file = FileCheckpoint { positions: vec![ReadPosition::default()], ..FileCheckpoint::default() };
    journal.record(Change::FileSaved(0, file.clone()));
    for number in 0..count {
        let [from, to] = [number, number + 1].map(|offset| ReadPosition { offset, ..ReadPosition::default() });
        file.open_range(0, &to);
        let range = Range::File(FileRange { file: 0, stream: 0, from, to, time: 0, has_workload_fields: true });
        let delivery = DeliveryState::Stored { queue: 1, position: number };
        journal.record(Change::RangeRead(number + 1, PendingRange { delivery, ..PendingRange::new(range, 1) }));
    }
    journal.write(|| TailerCheckpoint { files: [(0, file)].into(), ..TailerCheckpoint::default() });
    journal
}

/// Appends the recorded changes, without the snapshot that a slow test could be due for.
fn close(mut journal: Journal) {
    journal.is_unsynced = false;
    journal.write(|| unreachable!("no sync is due"));
}

fn write_journal(folder: &Path, lines: &[Value]) {
    let mut bytes = Vec::new();
    for line in lines {
        format::write_line(&mut bytes, line);
    }
    fs::write(folder.join("journal"), bytes).unwrap();
}

#[test]
fn a_journal_that_is_truncated_anywhere_gives_an_earlier_state() {
    let folder = TempDir::new().unwrap();
    drop(with_ranges(folder.path(), 3));
    let whole = fs::read(folder.path().join("journal")).unwrap();
    let truncated = folder.path().join("truncated");
    let mut last = 0;
    for length in (0..whole.len()).step_by(23).chain([whole.len()]) {
        fs::write(&truncated, &whole[..length]).unwrap();
        if let Loaded::Intact(state, tailer) = format::load(&truncated).unwrap() {
            let offset = tailer.files.get(&0).map_or(0, FileCheckpoint::least_offset);
            assert!(offset >= last);
            assert_eq!(state.pending.len() as u64, offset);
            assert_eq!(state.pending_events(), offset);
            last = offset;
        }
    }
    assert_eq!(last, 3);
}

#[test]
fn spilling_bounds_the_ranges_in_memory_and_a_damaged_spill_is_read_again() {
    let folder = TempDir::new().unwrap();
    let mut journal = with_ranges(folder.path(), 5000);
    while !journal.spill().is_empty() {}
    close(journal);

    let (mut journal, _) = Journal::open(folder.path(), "test").unwrap();
    assert!(journal.state.pending.len() < 2048);
    assert_eq!(journal.state.pending_events(), 5000);
    for id in journal.state.pending.clone().into_keys() {
        journal.record(Change::RangeSettled(id));
    }
    assert!(matches!(journal.load_spilled(), SpillLoad::Ranges(ranges) if ranges.len() == 512));
    let next = journal.state.spilled.keys().next().unwrap();
    fs::write(folder.path().join(format!("shelf-{next}")), "damage").unwrap();
    assert!(matches!(journal.load_spilled(), SpillLoad::Lost));
    close(journal);

    let (journal, tailer) = Journal::open(folder.path(), "test").unwrap();
    assert_eq!(journal.state.pending_events(), 512);
    assert_eq!(tailer.files[&0].least_offset(), 0);
    assert_eq!(tailer.files[&0].pending_ranges, 512);
}

#[test]
fn changes_made_while_a_snapshot_is_written_are_kept_whether_or_not_it_is_finished() {
    for is_finished in [false, true] {
        let folder = TempDir::new().unwrap();
        let mut journal = with_ranges(folder.path(), 3);
        journal.finish_background_sync();
        journal.bytes_until_snapshot = 0;
        journal.begin_background_sync(TailerCheckpoint::default);
        journal.record(Change::RangeSettled(1));
        journal.append();
        if is_finished {
            journal.finish_background_sync();
        } else {
            journal.background_sync.take().unwrap().abandon();
        }
        journal.record(Change::RangeSettled(2));
        close(journal);

        let (journal, tailer) = Journal::open(folder.path(), "test").unwrap();
        assert_eq!((journal.state.totals.settled, journal.state.pending.len()), (2, 1));
        assert_eq!(tailer.files.is_empty(), is_finished);
    }
}

#[test]
fn a_journal_of_a_newer_release_is_left_alone() {
    let folder = TempDir::new().unwrap();
    write_journal(folder.path(), &[json!({"version": 3, "state": "other"})]);
    let before = fs::read(folder.path().join("journal")).unwrap();
    assert!(matches!(Journal::open(folder.path(), "test"), Err(Error::NewerJournal(_))));
    assert_eq!(fs::read(folder.path().join("journal")).unwrap(), before);
}

fn format_1_file() -> Value {
    json!({
        "source": "app",
        "name": "/logs/a.log",
        "identity": {
            "file": {"inode": 11, "birth": 12},
            "origin": 2,
            "encoding": "UTF-16LE",
            "head": [100, 13],
            "firstLine": [10, 14],
        },
        "key": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],
        "isSalted": true,
        "size": 100,
        "marks": [{"offset": 50, "anchor": 15, "continued": true, "carry": "YWI="}],
        "isComplete": true,
        "copyOf": 1,
        "unsettled": 1,
    })
}

fn format_1_range() -> Value {
    let from = json!({"offset": 2, "anchor": 0});
    let to = json!({"offset": 50, "anchor": 15});
    json!({
        "range": {"file": {"stream": 2, "lane": 1, "from": from, "to": to, "time": 16}},
        "events": 3,
        "whereabouts": {"stored": {"queue": 17, "position": 18}},
    })
}

fn spool_position() -> Value {
    serde_json::to_value(millrace_queue::Position::default()).unwrap()
}

#[test]
fn a_snapshot_of_format_1_is_read_whole_and_written_as_format_2() {
    let mut snapshot = json!({"version": 1, "state": {
        "sender": 7,
        "nextId": 9,
        "started": ["app"],
        "streams": {"2": format_1_file()},
        "retired": [[12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]],
        "tickets": {"3": format_1_range()},
        "shelves": {"4": {"events": 5, "spoolFrom": spool_position()}},
        "spool": [19, spool_position()],
        "totals": {"read": 20, "settled": 10, "lost": 2},
    }});
    let folder = TempDir::new().unwrap();
    write_journal(folder.path(), std::slice::from_ref(&snapshot));
    // Opening writes a new snapshot from what was read.
    drop(Journal::open(folder.path(), "test").unwrap());
    assert!(folder.path().join("journal.previous").exists());
    snapshot["version"] = 2.into();
    snapshot["state"]["streams"]["2"]["version1End"] = 50.into();
    assert_eq!(format::read_line(&fs::read(folder.path().join("journal")).unwrap()), Some(snapshot));
}

#[test]
fn changes_keep_the_names_of_format_1() {
    let spool_range = json!({"spool": {"from": spool_position(), "to": spool_position()}});
    for stored in [
        json!({"started": "app"}),
        json!({"stream": [2, format_1_file()]}),
        json!({"ended": [2, true]}),
        json!({"ended": [2, false]}),
        json!({"cut": [3, format_1_range()]}),
        json!({"cut": [3, {"range": spool_range, "events": 1, "whereabouts": "unsent"}]}),
        json!({"moved": [3, {"sent": "127.0.0.1:1"}]}),
        json!({"settled": 3}),
        json!({"lost": 3}),
        json!({"shelved": [4, [3]]}),
        json!({"unshelved": [4, [[3, format_1_range()]]]}),
        json!({"shelfLost": 4}),
        json!({"spool": [19, spool_position()]}),
    ] {
        let change: Change = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(change).unwrap(), stored);
    }
}
