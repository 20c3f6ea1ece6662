//! Closes files and stops tailing them: when they are read, settled and idle, or when a limit is reached.

use std::time::Instant;

use super::{
    file::TailedFile,
    losses::LossReason,
    rotation::{
        Location, ReadMode,
        retention::{self, HeldFile, Release, ReleaseContext},
    },
    table::FileTable,
    when_done,
};
use crate::journal::Journal;

pub fn release_finished(table: &mut FileTable, mode: ReadMode, journal: &mut Journal) {
    let now = Instant::now();
    for id in table.ids() {
        let Some(file) = table.get(id) else { continue };
        let original = file.checkpoint().copy_of.and_then(|original| table.get(original));
        let context = ReleaseContext {
            now,
            mode,
            original: original.map(TailedFile::location),
            is_in_data_folder: file.path().starts_with(&file.set().data_folder),
        };
        let release = retention::release(&file.status(), &context);
        carry_out(release, table, id, journal);
    }
}

fn carry_out(release: Release, table: &mut FileTable, id: u64, journal: &mut Journal) {
    let Some(file) = table.get_mut(id) else { return };
    match release {
        Release::Keep => {}
        Release::Forget => table.end(id, journal),
        Release::ReadSavedTail => {
            file.continue_in_saved_tail();
            table.wake(id);
        }
        Release::GiveUp => {
            let reason = if file.status().was_truncated { LossReason::Truncated } else { LossReason::Vanished };
            let unread = file.unread_bytes();
            table.count_lost(id, unread, reason);
            table.end(id, journal);
        }
        Release::ReadAsNewFile => {
            file.take_own_name(journal);
            table.wake(id);
        }
        Release::Delete => {
            // If this fails, the next scan tries again.
            let _ = std::fs::remove_file(file.path());
        }
        Release::ApplyWhenDone => when_done::apply(table, id, journal),
        Release::CloseAndApplyWhenDone => {
            file.close();
            when_done::apply(table, id, journal);
        }
        Release::Abandon => abandon(table, id),
    }
}

fn abandon(table: &mut FileTable, id: u64) {
    if let Some(file) = table.get_mut(id) {
        file.abandon();
    }
    table.watcher.unwatch(id);
}

/// Closes deleted and moved files while they are over the limits, and returns those that stay open.
pub fn limit_held_files(table: &mut FileTable, journal: &mut Journal) -> Vec<HeldFile> {
    let mut held = table.iter().filter_map(as_held).collect();
    for HeldFile { id, is_caught_up, .. } in retention::evict(&mut held, table.max_open_files()) {
        let Some(file) = table.get(id) else { continue };
        let has_copy = table.copies_of(file).next().is_some();
        if !has_copy && !is_caught_up {
            table.count_lost(id, file.unread_bytes(), LossReason::HeldLimit);
        }
        abandon(table, id);
        if !has_copy {
            table.end(id, journal);
        }
    }
    held
}

fn as_held(file: &TailedFile) -> Option<HeldFile> {
    let bytes = match file.location() {
        Location::Deleted => file.status().stat.size,
        Location::Moved => 0,
        _ => return None,
    };
    Some(HeldFile { id: file.id(), bytes, is_caught_up: file.streams.are_caught_up() })
}
