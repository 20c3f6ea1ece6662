//! Finds each known stream's file, and hands the files that are left to `adopt`.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use super::{
    POLL_EVERY, Tailer,
    content::Content,
    discovery::{self, Found, Known, Role},
    followed::{Followed, Place, Reading},
    identity::{FileId, Head},
    rotation,
};
use crate::journal::{Change, Journal, Stream};

const PASSES: usize = 4;
/// With notices, a scan is only a safety net, so it takes at most a thousandth of the time within these bounds.
const SCAN_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

impl Tailer {
    pub(super) fn scan(&mut self, journal: &mut Journal) {
        let began = Instant::now();
        let mut folders = Vec::new();
        let mut is_unsettled = false;
        let known = journal.state().next_id;
        for set in 0..self.sets.len() {
            // One pass notices that a stream has lost its file, and the next finds where its bytes are now.
            let mut passes = (0..PASSES).map(|pass| self.scan_set(set, pass + 1 == PASSES, journal));
            let settled = passes.find(|(_, again)| !again);
            is_unsettled |= settled.is_none();
            folders.extend(settled.into_iter().flat_map(|(listed, _)| listed));
        }
        if journal.state().next_id != known {
            // What was written first is read first.
            let age = |id: &u64| self.streams.get(id).map(|it| (it.stamp.1, it.stamp.2, !it.looks_rotated()));
            self.queue.make_contiguous().sort_by_cached_key(age);
        }
        is_unsettled = is_unsettled || self.watcher.set_folders(&folders);
        self.release(journal);
        let now = Instant::now();
        let cost = began.elapsed();
        self.earliest_scan = now + (4 * cost).min(Duration::from_millis(500));
        self.scan_at = match (is_unsettled, self.watcher.is_partial) {
            (true, _) => self.earliest_scan,
            (_, true) => now + POLL_EVERY.max(20 * cost),
            // Orphans, deleted files and unreadable ones are all waiting for a time to pass.
            _ if self.is_waiting_for_scan() => now + SCAN_EVERY[0].max(20 * cost),
            _ => now + (1000 * cost).clamp(SCAN_EVERY[0], SCAN_EVERY[1]),
        };
    }

    fn is_waiting_for_scan(&self) -> bool {
        self.streams.values().any(|stream| stream.is_orphan() || stream.place == Place::Deleted)
            || self.sets.iter().any(|set| !set.passed_over.is_empty() || set.alarm.cause().is_some())
    }

    /// Returns the folders to watch, and whether another pass is needed.
    fn scan_set(&mut self, set: usize, is_last_pass: bool, journal: &mut Journal) -> (Vec<std::path::PathBuf>, bool) {
        if self.sets[set].is_removed {
            return Default::default();
        }
        let own: Vec<u64> = self.streams.iter().filter(|(_, stream)| stream.set == set).map(|(&id, _)| id).collect();
        let streams = &journal.state().streams;
        let has_no_file = |id: &&u64| matches!(self.streams[id].place, Place::Orphan(_) | Place::Deleted);
        let orphans: HashSet<_> =
            own.iter().filter(has_no_file).map(|id| rotation::file_name(Path::new(&streams[id].name)).into()).collect();
        let inodes = own.iter().map(|id| streams[id].identity.file.inode).collect();
        let known = Known { inodes, orphans: orphans.into_iter().take(256).collect(), own: &self.own_folder };
        let mut listing = discovery::list(&self.sets[set], &known);

        // A file with several names goes by the one that it had, or else by the one that matches best.
        let paths: HashSet<_> = own.iter().map(|id| self.streams[id].path.as_path()).collect();
        let rank =
            |file: &Found| (file.role != Role::Matched, file.role == Role::Other, !paths.contains(file.path.as_path()));
        listing.files.sort_by_cached_key(|file| (rank(file), file.path.clone()));
        let mut seen = HashSet::new();
        listing.files.retain(|file| seen.insert((file.device, file.id)));

        let holders = own.iter().filter(|id| !self.streams[id].was_truncated || !self.streams[id].is_orphan());
        let mut by_file: HashMap<FileId, Vec<u64>> = HashMap::new();
        holders.for_each(|&id| by_file.entry(streams[&id].identity.file).or_default().push(id));
        let mut unknown = Vec::new();
        let mut missing = own.iter().copied().collect::<HashSet<_>>();
        let mut again = false;
        for file in &listing.files {
            let is_on_device =
                |id: &&u64| missing.contains(id) && self.streams[id].device.is_none_or(|device| device == file.device);
            // Of several lives of one file, only the last can still be in it.
            let Some(&id) = by_file.get(&file.id).and_then(|ids| ids.iter().rev().find(is_on_device)) else {
                unknown.push(file);
                continue;
            };
            missing.remove(&id);
            match self.meet(id, file, journal) {
                Ok(is_same) => again |= !is_same,
                Err(error) if error.kind() == io::ErrorKind::NotFound => again = true,
                Err(error) => listing.failure = Some(format!("cannot read {}: {error}", file.path.display())),
            }
        }
        for id in missing {
            let paths = [Path::new(&journal.state().streams[&id].name), &self.streams[&id].path];
            let may_be_hidden = listing.unreadable.iter().any(|above| paths.iter().any(|path| path.starts_with(above)));
            again |= self.miss(id, may_be_hidden);
        }
        again |= self.learn_rotation_style(set, journal);
        // What a truncated or vanished stream has moved to must be listed before anything is taken for new.
        if !again {
            again = self.adopt_all(set, unknown, &listing.files, &mut listing.failure, journal);
        } else if is_last_pass {
            unknown.retain(|file| file.role == Role::Matched && !self.could_be_copy(set, file, journal));
            self.adopt_all(set, unknown, &listing.files, &mut listing.failure, journal);
        }
        self.sets[set].alarm.watch(listing.failure.map_or(Ok(()), Err));
        (listing.folders, again)
    }

    /// Notes where a known stream's file is. Returns `false` if the file holds something else now.
    fn meet(&mut self, id: u64, file: &Found, journal: &mut Journal) -> io::Result<bool> {
        let stream = &journal.state().streams[&id];
        let followed = self.streams.get_mut(&id).expect("the stream was just listed");
        let is_renamed = file.role == Role::Matched && file.path.to_string_lossy() != stream.name;
        let is_rotation =
            || rotation::is_related(&rotation::file_name(&file.path), &rotation::file_name(Path::new(&stream.name)));
        let takes_new_name = is_renamed && stream.unsettled == 0 && stream.copy_of.is_none() && !is_rotation();
        let place =
            if file.role == Role::Matched && (!is_renamed || takes_new_name) { Place::Live } else { Place::Rotated };
        let is_changed = followed.stamp != file.stamp || followed.is_orphan();
        let was_orphan = followed.is_orphan();
        let has_moved = followed.place != place;
        followed.place = place;
        followed.device = Some(file.device);
        followed.is_matched = file.role == Role::Matched;
        followed.path.clone_from(&file.path);
        if takes_new_name {
            journal.update(id, |stream| stream.name = file.path.to_string_lossy().into());
        }
        if is_changed {
            followed.changed_at = Instant::now();
            if !was_orphan {
                self.last_growth = Instant::now();
            }
            if !self.inspect(id, journal)? {
                return Ok(false);
            }
        }
        if is_changed || has_moved {
            self.wake(id);
        }
        Ok(true)
    }

    /// Returns whether the stream has just lost its file.
    fn miss(&mut self, id: u64, may_be_hidden: bool) -> bool {
        let followed = self.streams.get_mut(&id).expect("the stream was just listed");
        let before = followed.place;
        match followed.content.as_ref().map(|content| content.file().and_then(|file| file.metadata().ok())) {
            Some(Some(metadata)) => {
                followed.was_deleted = metadata.nlink() == 0;
                followed.place = if followed.was_deleted { Place::Deleted } else { Place::Moved };
                let stamp = discovery::stamp(&metadata);
                if followed.place != before || followed.stamp != stamp {
                    followed.stamp = stamp;
                    followed.changed_at = Instant::now();
                    self.wake(id);
                }
                false
            }
            Some(None) => false,
            None if followed.is_orphan() && (!may_be_hidden || followed.was_deleted || followed.was_truncated) => false,
            None => {
                followed.place = Place::Orphan(Instant::now());
                followed.lanes = [Reading::CaughtUp; 2];
                !matches!(before, Place::Orphan(_))
            }
        }
    }

    /// Returns whether a live file was newly seen to rotate with a stamp inside its name.
    fn learn_rotation_style(&mut self, set: usize, journal: &Journal) -> bool {
        let rotated = self.streams.iter().filter(|(_, stream)| stream.set == set && stream.place == Place::Rotated);
        let named = rotated.map(|(id, stream)| (Path::new(&journal.state().streams[id].name), &stream.path));
        let stamped = named
            .filter(|(live, path)| rotation::is_stamped_inside(&rotation::file_name(path), &rotation::file_name(live)));
        let mut is_new = false;
        for (live, _) in stamped {
            is_new |= self.sets[set].stamped_inside.insert(live.into());
        }
        if is_new {
            // Some of them are rotations after all.
            self.sets[set].passed_over.clear();
        }
        is_new
    }

    /// Opens a stream's file again, if it was closed.
    pub(super) fn open(&mut self, id: u64, journal: &Journal) -> io::Result<&mut Content> {
        if self.streams[&id].content.is_none() {
            self.make_room_for_descriptor();
            let followed = self.streams.get_mut(&id).expect("the stream is followed");
            let (content, metadata) = Content::open(&followed.path, self.sets[followed.set].within.as_deref())?;
            if FileId::of(&metadata) != journal.state().streams[&id].identity.file {
                return Err(io::ErrorKind::NotFound.into());
            }
            self.hold(id, content);
        }
        Ok(self.streams.get_mut(&id).and_then(|followed| followed.content.as_mut()).expect("it was just opened"))
    }

    pub(super) fn hold(&mut self, id: u64, content: Content) {
        let followed = self.streams.get_mut(&id).expect("the stream is followed");
        self.watcher.unwatch(followed.watch.take(), id);
        followed.watch = content.file().filter(|_| content.is_plain()).and_then(|file| self.watcher.watch(file, id));
        followed.content = Some(content);
    }

    /// Checks that a stream's file still holds it, and notes its size. If not, begins a new stream there.
    pub(super) fn inspect(&mut self, id: u64, journal: &mut Journal) -> io::Result<bool> {
        let content = self.open(id, journal)?;
        let Some(metadata) = content.file().map(std::fs::File::metadata).transpose()? else { return Ok(true) };
        let stream = journal.unrecorded(id);
        let was_empty = stream.identity.is_empty();
        let head = if content.is_plain() { stream.identity.follow(content)? } else { Head::Same };
        // A copy is made before its original's last lines are written, so it can be shorter.
        let is_shorter = content.is_plain() && stream.marks.iter().any(|mark| mark.offset > metadata.len());
        if content.is_plain() && head != Head::Other && !is_shorter {
            stream.size = metadata.len();
        }
        if head == Head::Other || is_shorter {
            self.begin_again(id, journal);
            return Ok(false);
        }
        if head == Head::Grown {
            journal.update(id, |stream| {
                if was_empty {
                    let origin = stream.identity.origin;
                    stream.marks.iter_mut().for_each(|mark| mark.offset = origin);
                }
            });
        }
        self.streams.get_mut(&id).expect("the stream is followed").stamp = discovery::stamp(&metadata);
        Ok(true)
    }

    /// The file was truncated. Its old stream is left to find a copy, and a new one begins.
    pub(super) fn begin_again(&mut self, id: u64, journal: &mut Journal) {
        let old = self.streams.get_mut(&id).expect("the stream is followed");
        let content = old.content.take();
        self.watcher.unwatch(old.watch.take(), id);
        let place = std::mem::replace(&mut old.place, Place::Orphan(Instant::now()));
        old.was_truncated = true;
        old.lanes = [Reading::CaughtUp; 2];
        let new = Followed {
            place,
            path: old.path.clone(),
            device: old.device,
            has_writer: old.has_writer,
            ..Followed::orphan(old.set)
        };
        let Stream { source, name, identity, is_salted, marks, .. } = journal.state().streams[&id].clone();
        let new_id = journal.new_id();
        let identity = super::Identity { file: identity.file, ..Default::default() };
        let marks = vec![identity.first_mark(); marks.len()];
        journal
            .record(Change::Stream(new_id, Stream { source, name, identity, is_salted, marks, ..Stream::default() }));
        self.streams.insert(new_id, new);
        // A file that is written over is often a copy, which only `adopt` can tell.
        match content.filter(|_| place != Place::Rotated) {
            Some(content) => {
                self.hold(new_id, content);
                self.wake(new_id);
            }
            None => self.end(new_id, journal),
        }
        self.scan_at = Instant::now();
        self.last_growth = Instant::now();
    }
}
