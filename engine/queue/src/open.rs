//! Finding out what a queue's folder holds, however its last process ended.

use millrace_common::{
    alarm::Alarm,
    disk::{self, IoContext},
    lock,
};
use millrace_crds::report::Component;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::{Arc, Mutex},
};
use tokio::sync::watch;

use super::{
    OpenError, Position, Progress, Shared,
    cursor::Cursor,
    read,
    segment::ActiveSegment,
    state::State,
    state_file::StateFile,
    unsynced::{self, Unsynced},
    writer::Writer,
};

millrace_common::metrics! {
    DAMAGED: IntCounterVec = "millrace_queue_damaged_bytes_total", "Bytes of a queue that could not be read.", ["pipeline", "queue"];
    WRITTEN: IntCounterVec = "millrace_queue_written_bytes_total", "Bytes that were appended to a queue.", ["pipeline", "queue"];
}

fn segment_start(name: &str) -> Option<Position> {
    let (byte, event) = name.strip_suffix(".seg")?.split_once('-')?;
    Some(Position { byte: byte.parse().ok()?, event: event.parse().ok()? })
}

pub(super) fn recover(
    folder: &Path,
    capacity: u64,
    pipeline: &str,
    component: Component,
) -> Result<(Arc<Shared>, Writer), OpenError> {
    let lock_file = disk::lock_folder(folder)?;
    let head = StateFile::open(&folder.join("head"))?;
    let has_rebooted = unsynced::may_have_lost_records(folder);
    let [id, byte, event] =
        head.load()?.filter(|_| !has_rebooted).unwrap_or_else(|| [millrace_common::random_id(), 0, 0]);
    let mut segments = Vec::new();
    let mut cursors = BTreeMap::new();
    let mut has_lost_cursor = false;
    for file in disk::names(folder)? {
        segments.extend(segment_start(&file));
        if let Some(consumer) = file.strip_suffix(".cursor") {
            let file = StateFile::open(&folder.join(&file))?;
            let numbers = file.load()?;
            has_lost_cursor |= numbers.is_none();
            cursors.insert(consumer.to_owned(), (Arc::new(file), numbers));
        }
    }
    segments.sort();
    let oldest = segments.first().copied().unwrap_or(Position { byte, event });
    let cursors: BTreeMap<_, _> = cursors
        .into_iter()
        .map(|(name, (file, numbers))| match numbers {
            Some(numbers) => (name, Cursor::restore(file, numbers)),
            None => (name, Cursor::new(file, oldest)),
        })
        .collect();
    if has_lost_cursor {
        cursors.values().try_for_each(Cursor::save)?;
    }
    // Records up to here were once synced, so what is missing before it is damage and not an interrupted write.
    let known = cursors.values().map(|cursor| cursor.at).chain(segments.last().copied());
    let end = known.fold(Position { byte, event }, Position::max);
    let (removed, cursors) = cursors.into_iter().partition(|(_, cursor)| cursor.removal.is_some());
    let state = State {
        id,
        capacity,
        defers_syncs: false,
        head,
        segments: segments.into(),
        end,
        cursors,
        removed,
        known_damage: BTreeSet::new(),
        added: BTreeSet::new(),
    };
    let shared = Arc::new(Shared {
        folder: folder.into(),
        state: Mutex::new(state),
        recent: Mutex::default(),
        end: watch::Sender::new(end),
        progress: watch::Sender::new(Progress { queue_id: id, delivered: 0, mark: 0, furthest: 0 }),
        id: watch::Sender::new(id),
        damaged_bytes: DAMAGED.with_label_values(&[pipeline, &component.to_string()]),
        written_bytes: WRITTEN.with_label_values(&[pipeline, &component.to_string()]),
        alarm: Alarm::new(pipeline, component),
        _lock: lock_file,
    });
    let mut state = lock(&shared.state);
    let active = scan_newest(&shared, &mut state)?;
    state.save_head()?;
    state.head.sync()?;
    if has_rebooted {
        unsynced::forget_boot(folder)?;
    }
    disk::sync_folder(folder)?;
    shared.publish(&state);
    drop(state);
    Ok((shared.clone(), Writer { shared, active, unsynced: Unsynced::default() }))
}

/// Reads the last two segments, to learn the latest batch groups and the true end.
fn scan_newest(shared: &Shared, state: &mut State) -> Result<Option<ActiveSegment>, OpenError> {
    let mut intact_to = state.start();
    for &start in state.segments.iter().skip(state.segments.len().saturating_sub(2)) {
        intact_to = start;
        for record in read::records(&shared.segment_path(start), start, start.byte, u64::MAX)? {
            let record = record?;
            intact_to = record.end();
            if let Some(dedup_key) = record.dedup_key {
                lock(&shared.recent).of_queue(state.id).add(dedup_key, intact_to.event);
            }
        }
    }
    let Some(&start) = state.segments.back() else { return Ok(None) };
    let path = shared.segment_path(start);
    if intact_to < state.end {
        // Readers will come upon the damage. New records go in a new segment, after everything that is intact.
        let bytes = fs::read(&path).io_context("read", &path)?;
        let mut byte = intact_to.byte;
        while let Some(record) = read::next_intact(&bytes, start.byte, byte) {
            byte = record.end().byte;
            state.end = state.end.max(record.end());
        }
        let length = (state.end.byte - start.byte).min(bytes.len() as u64);
        let file = fs::OpenOptions::new().write(true).open(&path);
        file.and_then(|file| file.set_len(length)).io_context("truncate", &path)?;
        return Ok(None);
    }
    state.end = intact_to;
    Ok(Some(ActiveSegment::resume(&path, start, intact_to)?))
}
