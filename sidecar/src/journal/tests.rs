use millrace_transport::hop::DeliveryState;
use tempfile::TempDir;

use super::*;
use crate::frame::Mark;

fn with_tickets(folder: &Path, count: u64) -> Journal {
    let mut journal = Journal::open(folder, "test").unwrap();
    journal.record(Change::Stream(0, Stream { marks: vec![Mark::default()], ..Stream::default() }));
    for number in 0..count {
        let [from, to] = [number, number + 1].map(|offset| Mark { offset, ..Mark::default() });
        let whereabouts = DeliveryState::Stored { queue: 1, position: number };
        journal.record(Change::Cut(
            number + 1,
            Ticket { range: Range::File { stream: 0, lane: 0, from, to, time: 0 }, events: 1, whereabouts },
        ));
    }
    journal.write();
    journal
}

#[test]
fn a_journal_that_is_cut_anywhere_gives_an_earlier_state() {
    let folder = TempDir::new().unwrap();
    drop(with_tickets(folder.path(), 3));
    let whole = fs::read(folder.path().join("journal")).unwrap();
    let mut last = 0;
    for length in (0..whole.len()).step_by(23).chain([whole.len()]) {
        fs::write(folder.path().join("cut"), &whole[..length]).unwrap();
        if let Loaded::State(state) = load(&folder.path().join("cut")).unwrap() {
            let offset = state.streams.get(&0).map_or(0, |stream| stream.marks[0].offset);
            assert!(offset >= last && state.tickets.len() as u64 == offset && state.pending() == offset);
            last = offset;
        }
    }
    assert_eq!(last, 3);
}

#[test]
fn shelves_bound_the_tickets_in_memory_and_a_lost_one_is_read_again() {
    let folder = TempDir::new().unwrap();
    let mut journal = with_tickets(folder.path(), 5000);
    while !journal.shelve().is_empty() {}
    journal.write();
    drop(journal);
    let mut journal = Journal::open(folder.path(), "test").unwrap();
    assert!(journal.state.tickets.len() < 2048 && journal.state.pending() == 5000);
    journal.state.tickets.clone().into_keys().for_each(|id| journal.record(Change::Settled(id)));
    assert_eq!(journal.unshelve().unwrap().len(), 512);
    fs::write(folder.path().join(format!("shelf-{}", journal.state.shelves.keys().next().unwrap())), "damage").unwrap();
    assert!(journal.unshelve().is_none());
    assert_eq!((journal.state.streams[&0].marks[0].offset, journal.state.pending()), (0, 512));
}

#[test]
fn a_journal_of_a_newer_release_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let mut line = Vec::new();
    write_line(&mut line, &Snapshot { version: VERSION + 1, state: "other" });
    fs::write(folder.path().join("journal"), line).unwrap();
    assert!(matches!(Journal::open(folder.path(), "test"), Err(Error::Newer(_))));
}
