//! Decides what an unknown file is: new, a copy of a known stream, or not yet worth reading.

use std::{
    collections::HashSet,
    io,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Identity, Mode, Tailer,
    content::Content,
    discovery::{Found, Role},
    followed::{Followed, Place},
    identity::{ANCHOR_BYTES, FileId},
    rotation,
};
use crate::journal::{Change, Journal, Stream};

/// An archive that is still cut short after this long is not being written any more.
const ARCHIVE_TIME: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
enum Verdict {
    Taken,
    /// Until the file changes.
    Never,
    NotYet,
}

impl Tailer {
    /// Returns whether a stream has moved to another file.
    pub(super) fn adopt_all(
        &mut self,
        set: usize,
        mut unknown: Vec<&Found>,
        all: &[Found],
        failure: &mut Option<String>,
        journal: &mut Journal,
    ) -> bool {
        let name = self.sets[set].name().to_owned();
        let is_first = !journal.state().started.contains(&name);
        // The kubelet's archives are younger than the files after them, but its names sort.
        match self.sets[set].is_cri() {
            true => unknown.sort_by_key(|file| (file.role == Role::Matched, &file.path)),
            false => {
                unknown.sort_by_key(|file| (file.stamp.1, file.stamp.2, file.role == Role::Matched, file.id.birth))
            }
        }
        let paths: HashSet<_> = if unknown.is_empty() {
            HashSet::new()
        } else {
            all.iter().map(|file| file.path.to_string_lossy()).collect()
        };
        let mut passed_over = std::mem::take(&mut self.sets[set].passed_over);
        for file in unknown {
            let is_being_packed = rotation::without_archive_suffix(&file.path.to_string_lossy())
                .is_some_and(|plain| paths.contains(plain));
            let verdict = match passed_over.remove(&file.id) {
                Some(stamp) if stamp == file.stamp => Ok(Verdict::Never),
                _ if is_being_packed && is_younger(file, ARCHIVE_TIME) && self.mode != Mode::Finishing => {
                    Ok(Verdict::NotYet)
                }
                _ => self.adopt(set, file, is_first, journal),
            };
            let verdict = verdict.unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::NotFound => Verdict::NotYet,
                _ if file.role == Role::Other => Verdict::Never,
                io::ErrorKind::Unsupported => {
                    tracing::warn!("source {name}: not reading {}: {error}", file.path.display());
                    self.has_left_out = true;
                    Verdict::Never
                }
                _ => {
                    *failure = Some(format!("cannot read {}: {error}", file.path.display()));
                    Verdict::NotYet
                }
            });
            if verdict != Verdict::Taken {
                self.sets[set]
                    .passed_over
                    .insert(file.id, if verdict == Verdict::Never { file.stamp } else { Default::default() });
            }
        }
        if is_first {
            journal.record(Change::Started(name));
        }
        self.take_over_copies(set, journal)
    }

    /// The streams that `file` could repeat, going by names, newest first.
    fn relatives(&self, set: usize, file: &Found, journal: &Journal) -> Vec<u64> {
        let name = rotation::file_name(&file.path);
        let is_archive = rotation::without_archive_suffix(&name).is_some();
        let is_relative = |(id, followed): &(&u64, &Followed)| {
            let has_no_name = matches!(followed.place, Place::Orphan(_) | Place::Deleted);
            if followed.set != set || !is_archive && !has_no_name && followed.place != Place::Live {
                return false;
            }
            let stream = &journal.state().streams[id];
            let is_whole_copy = |other: &Stream| other.copy_of == Some(**id) && other.size >= stream.size;
            if followed.is_orphan() && journal.state().streams.values().any(is_whole_copy) {
                return false;
            }
            let live = Path::new(&stream.name);
            let is_named_after =
                rotation::is_related(&name, &rotation::file_name(live)) || file.role == Role::Rotated(live.into());
            // A plain copy is made after its original was; a file that was renamed is older than the one after it.
            let is_younger = file.id.birth >= stream.identity.file.birth;
            is_archive || is_named_after && (has_no_name || is_younger) || has_no_name && live == file.path
        };
        self.streams.iter().rev().filter(is_relative).map(|(&id, _)| id).collect()
    }

    pub(super) fn could_be_copy(&self, set: usize, file: &Found, journal: &Journal) -> bool {
        let is_named_otherwise = |id: &u64| Path::new(&journal.state().streams[id].name) != file.path;
        rotation::without_archive_suffix(&rotation::file_name(&file.path)).is_some()
            || self.relatives(set, file, journal).iter().any(is_named_otherwise)
    }

    fn adopt(&mut self, set: usize, file: &Found, is_first: bool, journal: &mut Journal) -> io::Result<Verdict> {
        self.make_room_for_descriptor();
        let (mut content, metadata) = Content::open(&file.path, self.sets[set].within.as_deref())?;
        let mut identity = Identity { file: FileId::of(&metadata), ..Identity::default() };
        identity.follow(&mut content)?;
        // It has been replaced since it was listed, or it is too empty to tell from a copy that is being made.
        if identity.file != file.id
            || identity.is_empty() && (file.role != Role::Matched || self.could_be_copy(set, file, journal))
        {
            return Ok(Verdict::NotYet);
        }
        // Among the files that are there at the first start, two that look alike are both meant.
        let may_be_copy = !(is_first && file.role == Role::Matched && content.is_plain());
        let mut original = None;
        for id in if may_be_copy { self.relatives(set, file, journal) } else { Vec::new() } {
            if let Some(length) = self.repeats(id, file, &mut content, journal)? {
                original = Some((id, length));
                break;
            }
        }
        let name = match (&file.role, original) {
            (_, Some((id, _))) => journal.state().streams[&id].name.clone(),
            (Role::Matched, None) => file.path.to_string_lossy().into(),
            (Role::Rotated(live), None) => live.to_string_lossy().into(),
            (Role::Other, None) => return Ok(Verdict::Never),
        };
        let is_old = match file.role {
            _ if journal.was_lost => false,
            Role::Matched => is_first && self.sets[set].starts_at_end,
            _ => {
                is_first
                    && (self.sets[set].starts_at_end
                        || !self.sets[set].is_cri() && !self.home.begins_with_sidecar(&file.path))
                    || self.predates_style(set, file, journal)
            }
        };
        let mut size = original.map_or(metadata.len(), |(_, length)| length);
        if !content.is_plain() && original.is_none() {
            size = if is_old { 0 } else { content.length()? };
        }
        if content.is_broken() {
            if is_younger(file, ARCHIVE_TIME) && self.mode != Mode::Finishing {
                return Ok(Verdict::NotYet);
            }
            tracing::warn!("{} is cut short or corrupt; reading what is intact", file.path.display());
            self.has_left_out = true;
        }
        let mark = match (is_old, content.is_plain()) {
            (true, true) => last_line_start(&mut content, &identity, size, file.role == Role::Matched)?,
            _ => identity.first_mark(),
        };
        content.rest();
        let stream = Stream {
            source: self.sets[set].name().into(),
            is_complete: is_old && !content.is_plain(),
            copy_of: original.map(|(id, _)| id),
            marks: vec![mark; self.sets[set].lanes()],
            name,
            identity,
            size,
            ..Stream::default()
        };
        let is_live = file.role == Role::Matched && original.is_none();
        let place = if is_live { Place::Live } else { Place::Rotated };
        let id = journal.new_id();
        journal.record(Change::Stream(id, stream));
        self.streams.insert(
            id,
            Followed {
                place,
                is_matched: file.role == Role::Matched,
                path: file.path.clone(),
                device: Some(file.device),
                stamp: file.stamp,
                ..Followed::orphan(set)
            },
        );
        self.hold(id, content);
        self.wake(id);
        self.last_growth = Instant::now();
        Ok(Verdict::Taken)
    }

    /// When a style of rotation is first seen, files in that style that are older than the one it was seen on
    /// were there all along.
    fn predates_style(&self, set: usize, file: &Found, journal: &Journal) -> bool {
        let Role::Rotated(live) = &file.role else { return false };
        let is_in_style =
            |path: &Path| rotation::is_stamped_inside(&rotation::file_name(path), &rotation::file_name(live));
        let was_skipped = |stream: &Stream| {
            stream.key.is_none() && stream.marks[0].offset >= stream.size || stream.is_complete && stream.key.is_none()
        };
        let rotated = self.streams.iter().filter(|(id, stream)| {
            stream.set == set && is_in_style(&stream.path) && !was_skipped(&journal.state().streams[id])
        });
        is_in_style(&file.path)
            && rotated
                .map(|(_, stream)| (stream.stamp.1, stream.stamp.2))
                .min()
                .is_some_and(|oldest| (file.stamp.1, file.stamp.2) < oldest)
    }

    /// The length of `content`, if it holds the start of the stream `id` and nothing else.
    pub(super) fn repeats(
        &mut self,
        id: u64,
        file: &Found,
        content: &mut Content,
        journal: &mut Journal,
    ) -> io::Result<Option<u64>> {
        if self.streams[&id].place == Place::Live && self.inspect(id, journal).is_err() {
            return Ok(None);
        }
        let stream = &journal.state().streams[&id];
        let followed = &self.streams[&id];
        let may_be_shorter = followed.was_truncated || followed.place == Place::Live;
        if !stream.identity.begins(content, may_be_shorter)? {
            return Ok(None);
        }
        let is_replacement = Path::new(&stream.name) == file.path;
        if is_replacement && (followed.was_truncated || !has_clock(&content.bytes_at(stream.identity.origin, 200)?)) {
            // Without a time in them, the same lines under the same name may have been written twice.
            return Ok(None);
        }
        if content.states_length(stream.size) {
            return Ok(Some(stream.size));
        }
        let length = content.length()?;
        if !followed.is_orphan() && !is_replacement {
            let start = length.saturating_sub(ANCHOR_BYTES as u64);
            let end = content.bytes_at(start, (length - start) as usize)?;
            let theirs = self.open(id, journal).and_then(|original| original.bytes_at(start, end.len()));
            // If the original has gone or been truncated just now, its marks are all there is to go by.
            if let Ok(theirs) = theirs
                && (theirs == end || self.inspect(id, journal).unwrap_or(false))
            {
                return Ok((theirs == end).then_some(length));
            }
        }
        let stream = &journal.state().streams[&id];
        for mark in &stream.marks {
            let fits = if mark.offset > length {
                may_be_shorter
            } else {
                stream.identity.mark_at(content, mark.offset)?.anchor == mark.anchor
            };
            if !fits {
                return Ok(None);
            }
        }
        Ok(Some(length))
    }

    /// Moves each stream that has no name on disk into a copy of it, if there is one.
    fn take_over_copies(&mut self, set: usize, journal: &mut Journal) -> bool {
        let copies = self.streams.iter().filter(|(_, copy)| copy.set == set && copy.place == Place::Rotated);
        let copies = copies.filter_map(|(id, _)| Some((*id, journal.state().streams[id].copy_of?)));
        let mut copies = copies.collect::<Vec<_>>();
        let mut has_moved = false;
        copies.sort_by_key(|(copy, _)| std::cmp::Reverse(journal.state().streams[copy].size));
        for (copy, id) in copies {
            let Some(stream) = self.streams.get(&id).filter(|_| self.streams.contains_key(&copy)) else { continue };
            let theirs = journal.state().streams[&copy].clone();
            let ours = &journal.state().streams[&id];
            let is_read = ours.marks.iter().all(|mark| mark.offset >= ours.size) && ours.unsettled == 0;
            // A deleted file is cheaper to read than its archive, and may have more in it.
            let can_let_go = stream.place == Place::Deleted
                && stream.has_writer != Some(true)
                && (is_read || self.streams[&copy].path == Path::new(&ours.name));
            if !stream.is_orphan() && !can_let_go {
                continue;
            }
            let mut followed = self.streams.remove(&copy).expect("the copy was just listed");
            self.watcher.unwatch(followed.watch.take(), copy);
            let is_plain = rotation::without_archive_suffix(&rotation::file_name(&followed.path)).is_none();
            let content = followed.content.take();
            let size = content
                .as_ref()
                .filter(|it| it.is_plain())
                .and_then(|it| it.file()?.metadata().ok())
                .map_or(theirs.size, |it| it.len());
            let mut old =
                self.streams.insert(id, Followed { is_queued: false, ..followed }).expect("the stream was just found");
            self.watcher.unwatch(old.watch.take(), id);
            journal.record(Change::Ended(copy, false));
            let stream = &journal.state().streams[&id];
            let unsaved = stream.size.saturating_sub(stream.marks.iter().map(|mark| mark.offset).fold(size, u64::max));
            self.note_lost(id, unsaved, "truncated", journal);
            let mut content = content;
            let end = content.as_mut().filter(|it| it.is_plain()).and_then(|it| theirs.identity.mark_at(it, size).ok());
            journal.update(id, |stream| {
                stream.identity.file = theirs.identity.file;
                stream.size = size;
                stream.is_complete =
                    !is_plain && stream.marks.iter().all(|mark| mark.offset >= size && mark.carry.is_empty());
                // Lines that came between the copy and the truncation were read in time, and are not in the copy.
                if let Some(end) = end {
                    stream.identity = Identity {
                        file: stream.identity.file,
                        ..if size < stream.identity.origin + stream.identity.head.0 as u64 {
                            theirs.identity
                        } else {
                            stream.identity.clone()
                        }
                    };
                    stream.marks.iter_mut().filter(|mark| mark.offset > size).for_each(|mark| *mark = end.clone());
                }
            });
            if let Some(content) = content {
                self.hold(id, content);
            }
            self.wake(id);
            has_moved = true;
        }
        has_moved
    }
}

fn is_younger(file: &Found, age: Duration) -> bool {
    let changed = Duration::from_secs(file.stamp.1.max(0) as u64).max(Duration::from_nanos(file.id.birth.unwrap_or(0)));
    (SystemTime::UNIX_EPOCH + changed).elapsed().is_ok_and(|elapsed| elapsed < age)
}

fn has_clock(head: &[u8]) -> bool {
    head.windows(8).any(|it| {
        matches!(it, [b'0'..=b'2', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9'])
    })
}

/// The end of a file. If it is live, a line that is half written there is still to be read whole.
fn last_line_start(
    content: &mut Content,
    identity: &Identity,
    size: u64,
    is_live: bool,
) -> io::Result<crate::frame::Mark> {
    let start = size.saturating_sub(64 << 10).max(identity.origin);
    let end = content.bytes_at(start, size.saturating_sub(start) as usize)?;
    let after = memchr::memrchr(b'\n', &end).map(|at| {
        at + 1 + usize::from(at % 2 == 0 && end.get(at + 1) == Some(&0) && end.get(at.wrapping_sub(1)) == Some(&0))
    });
    let length = after.or((start == identity.origin).then_some(0)).filter(|_| is_live).unwrap_or(end.len());
    identity.mark_at(content, start + length as u64)
}
