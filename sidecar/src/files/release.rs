//! Closes files and ends streams: when they are read, settled and quiet, or when a limit is reached.

use std::time::{Duration, Instant};

use super::{
    Mode, Tailer,
    content::Content,
    followed::{Followed, Place, Reading},
};
use crate::{
    journal::{Change, Journal, Stream},
    metrics,
};

/// Deleted files take the node's disk, where no quota shows them.
const HELD_BYTES: u64 = 1 << 30;
/// How long a file must be quiet before it is closed, if its writer was seen to close it, and if not.
const QUIET: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// A file that was moved out of sight costs no disk, and could not be found again.
const QUIET_WHEN_MOVED: Duration = Duration::from_secs(300);
/// A listing can miss a file that is being renamed, and an archive can take a moment to be recognised.
const ORPHAN_TIME: Duration = Duration::from_secs(3);
/// A copy that is made for rotation is followed by a truncation at once.
const COPY_TIME: Duration = Duration::from_secs(10);

pub(super) fn unread(stream: &Stream, followed: &Followed) -> u64 {
    if stream.copy_of.is_some() || stream.is_complete {
        return 0;
    }
    let is_plain = followed.content.as_ref().is_some_and(Content::is_plain);
    let size = if is_plain { stream.size.max(followed.stamp.0) } else { stream.size };
    size.saturating_sub(stream.marks.iter().map(|mark| mark.offset).min().unwrap_or(0))
}

impl Tailer {
    pub(super) fn release(&mut self, journal: &mut Journal) {
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            let stream = &journal.state().streams[&id];
            let followed = &self.streams[&id];
            let quiet_for = followed.changed_at.elapsed();
            let is_idle = followed.is_caught_up() && stream.unsettled == 0 && followed.has_writer != Some(true);
            let is_done = is_idle && quiet_for >= QUIET[usize::from(followed.has_writer.is_none())];
            let is_of_live = stream
                .copy_of
                .and_then(|original| self.streams.get(&original))
                .is_some_and(|it| it.place == Place::Live);
            match followed.place {
                _ if self.sets[followed.set].is_removed && stream.unsettled == 0 => self.end(id, journal),
                _ if self.sets[followed.set].is_removed => {}
                Place::Orphan(since) => self.release_orphan(id, since, journal),
                Place::Rotated
                    if is_of_live
                        && followed.is_matched
                        && (quiet_for >= COPY_TIME || self.mode != Mode::Following) =>
                {
                    let name = followed.path.to_string_lossy().into_owned();
                    journal.update(id, |stream| (stream.copy_of, stream.name) = (None, name));
                    self.wake(id);
                }
                Place::Rotated if is_done && followed.path.starts_with(&self.own_folder) => {
                    drop(std::fs::remove_file(&followed.path))
                }
                Place::Live if is_done => self.take_out(id, journal),
                Place::Rotated if is_done => {
                    self.close(id);
                    self.take_out(id, journal);
                }
                Place::Deleted if is_done => self.let_go(id, journal),
                Place::Moved if is_done && quiet_for >= QUIET_WHEN_MOVED => self.let_go(id, journal),
                _ => {}
            }
        }
        self.limit_deleted_files(journal);
        if self.queue.is_empty() && self.last_growth.elapsed() > QUIET[0] {
            self.buffers = None;
        }
    }

    fn release_orphan(&mut self, id: u64, since: Instant, journal: &mut Journal) {
        let followed = self.streams.get_mut(&id).expect("the stream is followed");
        // A copy is made before a truncation, so the scan after it has seen any that there is.
        let time = if followed.was_truncated { ORPHAN_TIME / 6 } else { ORPHAN_TIME };
        if since.elapsed() < time {
            return;
        }
        if let Some((start, bytes)) = followed.remains.take() {
            followed.content = Some(Content::Remains { start, bytes });
            followed.place = Place::Deleted;
            followed.has_writer = Some(false);
            followed.stamp = Default::default();
            return self.wake(id);
        }
        let reason = if followed.was_truncated { "truncated" } else { "vanished" };
        let unread = unread(&journal.state().streams[&id], followed);
        self.note_lost(id, unread, reason, journal);
        self.end(id, journal);
    }

    pub(super) fn note_lost(&mut self, id: u64, bytes: u64, reason: &str, journal: &Journal) {
        if bytes > 0 {
            self.lost_bytes = self.lost_bytes + bytes;
            self.has_left_out = true;
            let Stream { source, name, .. } = &journal.state().streams[&id];
            let how = match reason {
                "truncated" => "it was truncated",
                "vanished" => "it was deleted or moved away",
                _ => "it was deleted, and too many deleted files were being held open",
            };
            tracing::error!("source {source}: {bytes} bytes of {name} are lost: before they could be sent, {how}");
            metrics::LOST_BYTES.with_label_values(&[&self.pipeline, source, reason]).inc_by(bytes);
        }
    }

    /// The watch stays, so a late write is noticed at once.
    fn close(&mut self, id: u64) {
        self.streams.entry(id).and_modify(|followed| followed.content = None);
    }

    /// Closes a file that cannot be opened again.
    fn let_go(&mut self, id: u64, journal: &mut Journal) {
        let followed = self.streams.get_mut(&id).expect("the stream is followed");
        if followed.is_caught_up() && followed.content.as_ref().is_some_and(Content::is_plain) {
            let stream = journal.unrecorded(id);
            stream.size = stream.marks.iter().map(|mark| mark.offset).min().unwrap_or(0);
        }
        self.watcher.unwatch(followed.watch.take(), id);
        followed.content = None;
        followed.remains = None;
        followed.place = Place::Orphan(Instant::now());
        followed.lanes = [Reading::CaughtUp; 2];
    }

    pub(super) fn end(&mut self, id: u64, journal: &mut Journal) {
        let Some(followed) = self.streams.remove(&id) else { return };
        self.watcher.unwatch(followed.watch, id);
        // A file that merely went out of sight keeps its key, so that if it returns its lines keep their ids.
        let streams = &journal.state().streams;
        let file = journal.state().streams[&id].identity.file;
        let is_reused = || streams.range(id + 1..).any(|(_, later)| later.identity.file == file);
        let is_over = followed.was_truncated || followed.was_deleted || file.birth.is_none() || is_reused();
        journal.record(Change::Ended(id, is_over && !self.sets[followed.set].is_removed));
    }

    /// Gives up the oldest, and first those that have been sent.
    fn limit_deleted_files(&mut self, journal: &mut Journal) {
        let held = self.streams.iter().filter(|(_, followed)| matches!(followed.place, Place::Deleted | Place::Moved));
        let size = |followed: &Followed| if followed.place == Place::Deleted { followed.stamp.0 } else { 0 };
        let mut held: Vec<_> = held.map(|(&id, followed)| (!followed.is_caught_up(), id, size(followed))).collect();
        held.sort();
        let mut bytes = held.iter().map(|&(.., size)| size).sum::<u64>();
        let mut count = held.len();
        for (is_unread, id, size) in held {
            // One file of any size is read to its end: it took that room before it was deleted.
            if (bytes <= HELD_BYTES || count == 1) && count <= self.descriptors * 3 / 4 {
                break;
            }
            bytes = bytes - size;
            count = count - 1;
            let has_copy = journal.state().streams.values().any(|stream| stream.copy_of == Some(id));
            let lost =
                if is_unread && !has_copy { unread(&journal.state().streams[&id], &self.streams[&id]) } else { 0 };
            self.note_lost(id, lost, "held_limit", journal);
            self.let_go(id, journal);
            if !has_copy {
                self.end(id, journal);
            }
        }
        metrics::HELD_BYTES.with_label_values(&[&self.pipeline]).set(bytes as i64);
        metrics::HELD_FILES.with_label_values(&[&self.pipeline]).set(count as i64);
    }

    /// At the limit, closes the quietest of the files that can be opened again.
    pub(super) fn make_room_for_descriptor(&mut self) {
        if self.streams.len() < self.descriptors {
            return;
        }
        let open: Vec<_> = self.streams.iter().filter(|(_, followed)| followed.content.is_some()).collect();
        if open.len() >= self.descriptors {
            let named = open.into_iter().filter(|(_, followed)| matches!(followed.place, Place::Live | Place::Rotated));
            let mut named: Vec<_> =
                named.map(|(&id, followed)| (!followed.is_caught_up(), followed.changed_at, id)).collect();
            named.sort();
            named.into_iter().take(self.descriptors / 8 + 1).for_each(|(.., id)| self.close(id));
        }
    }
}
