//! Cuts tickets from streams.

use millrace_event::{
    batch::{BatchBuilder, BatchGroup, StreamKey},
    limits, time,
};
use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

use super::{
    Tailer,
    content::Content,
    discovery::{Found, Role},
    followed::{Followed, Place, Reading},
    identity::anchor,
};
use crate::{
    frame::{Flush, Framed, Framer, Mark, Pending, Syntax, Window},
    journal::{Journal, Range},
    metrics,
};

/// Enough for the longest event in any encoding, with a container log's prefixes.
const LARGEST_WINDOW: usize = 4 * limits::EVENT_BYTES;
/// Empty looks in one call, after which the caller gets a turn.
const LOOKS: usize = 256;

/// Made on demand, and given back when the files are quiet.
#[derive(Default)]
pub(super) struct Buffers {
    /// The bytes before a mark that its anchor covers, then the window.
    pub bytes: Vec<u8>,
    pub framer: Framer,
    pub batch: BatchBuilder,
}

/// A window that has been read and checked.
pub(super) struct Loaded {
    /// Where the window starts in [`Buffers::bytes`], and where it ends.
    pub start: usize,
    pub end: usize,
    pub is_at_end: bool,
}

impl Tailer {
    /// Whether [`Self::cut`] has streams to look at.
    pub fn is_ready(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The next batch group of whichever stream's turn it is.
    pub fn cut(&mut self, journal: &mut Journal) -> Option<(Range, BatchGroup)> {
        let mut buffers = self.buffers.take().unwrap_or_default();
        let cut = (0..LOOKS).map_while(|_| self.next_turn(journal, &mut buffers)).flatten().next();
        self.buffers = Some(buffers);
        cut
    }

    /// `None` if no stream is due; otherwise what the next one gave.
    fn next_turn(&mut self, journal: &mut Journal, buffers: &mut Buffers) -> Option<Option<(Range, BatchGroup)>> {
        if self.scan_at <= Instant::now() {
            self.scan(journal);
        }
        let queued = self.queue.pop_front()?;
        let Some(followed) = self.streams.get_mut(&queued) else { return Some(None) };
        followed.is_queued = false;
        let id = self.earlier_with_work(queued, journal).unwrap_or(queued);
        let marks = &journal.state().streams[&id].marks;
        let due = (0..marks.len()).filter(|&lane| self.streams[&id].lanes[lane] == Reading::Due);
        let cut = due.min_by_key(|&lane| marks[lane].offset).and_then(|lane| {
            self.cut_lane(id, lane, journal, buffers).unwrap_or_else(|error| {
                self.fail(id, &error);
                None
            })
        });
        if let Some(followed) =
            self.streams.get_mut(&queued).filter(|followed| followed.is_due() && !followed.is_queued)
        {
            followed.is_queued = true;
            // A rotated file is finished before the next is begun, and before it can be deleted.
            if followed.looks_rotated() && followed.has_writer != Some(true) {
                self.queue.push_front(queued)
            } else {
                self.queue.push_back(queued)
            }
        }
        Some(cut)
    }

    /// A container's older files come first, as they may begin this one's first line.
    fn earlier_with_work(&mut self, id: u64, journal: &mut Journal) -> Option<u64> {
        let stream = &journal.state().streams[&id];
        let followed = &self.streams[&id];
        if !self.sets[followed.set].is_cri() || stream.key.is_some() || stream.copy_of.is_some() || followed.is_orphan()
        {
            return None;
        }
        let is_earlier = |(earlier, other): &(&u64, &Followed)| {
            other.set == followed.set
                && other.place != Place::Live
                && journal.state().streams[earlier].name == stream.name
        };
        let earlier: Vec<u64> = self.streams.range(..id).filter(is_earlier).map(|(&earlier, _)| earlier).collect();
        if !followed.has_woken_earlier && !earlier.is_empty() {
            // Once this file has a byte, the runtime has finished with those.
            if self.inspect(id, journal).unwrap_or(false) && journal.state().streams[&id].size > 0 {
                self.streams.entry(id).and_modify(|followed| followed.has_woken_earlier = true);
                earlier.iter().for_each(|&earlier| self.wake(earlier));
            } else {
                self.streams.entry(id).and_modify(|followed| followed.lanes = [Reading::CaughtUp; 2]);
            }
        }
        let first = earlier.into_iter().find(|earlier| self.streams[earlier].is_due())?;
        Some(self.earlier_with_work(first, journal).unwrap_or(first))
    }

    /// The next scan finds the file changed, and tries again.
    fn fail(&mut self, id: u64, error: &io::Error) {
        let Some(followed) = self.streams.get_mut(&id) else { return };
        followed.lanes = [Reading::CaughtUp; 2];
        followed.stamp = Default::default();
        if error.kind() == io::ErrorKind::NotFound {
            self.scan_at = Instant::now();
        } else {
            self.sets[followed.set].alarm.raise(format_args!("cannot read {}: {error}", followed.path.display()));
            self.scan_at = self.scan_at.min(Instant::now() + Duration::from_secs(1));
        }
    }

    fn cut_lane(
        &mut self,
        id: u64,
        lane: usize,
        journal: &mut Journal,
        buffers: &mut Buffers,
    ) -> io::Result<Option<(Range, BatchGroup)>> {
        self.set_reading(id, lane, Reading::CaughtUp);
        if !self.is_to_be_read(id, journal)? {
            return Ok(None);
        }
        let mut size = limits::BATCH_BYTES;
        let time = time::now();
        let (from, loaded, framed) = loop {
            let from = journal.state().streams[&id].marks[lane].clone();
            // The head is checked after the read, so that a truncation between the two cannot go unseen.
            let loaded = self.load(id, &from, size, journal, buffers)?;
            if !self.inspect(id, journal)? {
                return Ok(None);
            }
            let Some(mut loaded) = loaded else {
                self.begin_again(id, journal);
                return Ok(None);
            };
            let stream = &journal.state().streams[&id];
            if stream.marks[lane] != from {
                continue;
            }
            if stream.identity.is_empty() && from.carry.is_empty() {
                return Ok(None);
            }
            let mut framed = self.frame(id, lane, (&from, &loaded, Flush::Nothing, time), journal, buffers);
            if !loaded.is_at_end && framed.consumed == 0 {
                if size < LARGEST_WINDOW {
                    size *= 2;
                    continue;
                }
                // The other stream of a container's log has come between this one's lines or fragments.
                let flush = if framed.pending == Pending::Line { Flush::Piece } else { Flush::Group };
                let last_line =
                    memchr::memrchr(b'\n', &buffers.bytes[loaded.start..loaded.end]).filter(|_| flush == Flush::Piece);
                loaded.end = last_line.map_or(loaded.end, |at| loaded.start + at + 1);
                framed = self.frame(id, lane, (&from, &loaded, flush, time), journal, buffers);
            }
            break (from, loaded, framed);
        };
        let framed = match loaded.is_at_end {
            true => self.finish_window(id, lane, (&from, &loaded, time), framed, journal, buffers),
            false => framed,
        };
        if !loaded.is_at_end || framed.pending == Pending::More {
            self.set_reading(id, lane, Reading::Due);
        } else if framed.pending == Pending::Nothing
            && loaded.start + framed.consumed < loaded.end
            && self.streams[&id].place == Place::Live
        {
            // The zeros that are left are filled through a memory map, which sends no notice.
            self.hold_until(id, lane, Instant::now() + super::POLL_EVERY);
        }
        let length = journal.state().streams[&id].identity.anchor_length(from.offset + framed.consumed as u64);
        let end = loaded.start + framed.consumed;
        let offset = from.offset + framed.consumed as u64;
        let anchor = anchor(&buffers.bytes[end - length..end]);
        let to = Mark { offset, anchor, continued: framed.continued, carry: framed.carry };
        if let Some(followed) = self.streams.get_mut(&id).filter(|followed| followed.is_caught_up()) {
            followed.content.as_mut().map(Content::rest);
        }
        if buffers.batch.events() == 0 {
            let is_stuck = to == from && !loaded.is_at_end;
            journal.unrecorded(id).marks[lane] = to;
            if is_stuck {
                self.pass_hole(id, lane, journal)?;
            }
            self.note_if_finished(id, journal);
            return Ok(None);
        }
        metrics::SPLIT.with_label_values(&[&self.pipeline]).inc_by(framed.pieces);
        let key = self.key(id, journal);
        let envelope = self.sets[self.streams[&id].set].envelope(&journal.state().streams[&id], lane, &self.home);
        Ok(BatchGroup::of(&mut buffers.batch, &envelope, key)
            .map(|group| (Range::File { stream: id, lane, from, to, time }, group)))
    }

    fn set_reading(&mut self, id: u64, lane: usize, reading: Reading) {
        self.streams.entry(id).and_modify(|followed| followed.lanes[lane] = reading);
    }

    /// A copy is not read, unless it turns out to be a file of its own that only began like another.
    fn is_to_be_read(&mut self, id: u64, journal: &mut Journal) -> io::Result<bool> {
        let stream = &journal.state().streams[&id];
        let followed = &self.streams[&id];
        if stream.is_complete || followed.is_orphan() || self.sets[followed.set].is_removed {
            return Ok(false);
        }
        let Some(original) = stream.copy_of else { return Ok(true) };
        let file = Found {
            path: followed.path.clone(),
            device: 0,
            id: stream.identity.file,
            stamp: followed.stamp,
            role: Role::Other,
        };
        if !self.streams.contains_key(&original) || !self.open(id, journal)?.is_plain() || !self.inspect(id, journal)? {
            return Ok(false);
        }
        let mut content =
            self.streams.get_mut(&id).and_then(|followed| followed.content.take()).expect("it was just opened");
        let repeats = self.repeats(original, &file, &mut content, journal);
        self.streams.entry(id).and_modify(|followed| followed.content = Some(content));
        let is_its_own = repeats?.is_none();
        if is_its_own {
            journal.update(id, |stream| (stream.copy_of, stream.name) = (None, file.path.to_string_lossy().into()));
        }
        Ok(is_its_own)
    }

    /// Reads up to `size` bytes from a mark. `None` if the bytes before the mark are not the ones that were there.
    pub(super) fn load(
        &mut self,
        id: u64,
        from: &Mark,
        size: usize,
        journal: &Journal,
        buffers: &mut Buffers,
    ) -> io::Result<Option<Loaded>> {
        let start = journal.state().streams[&id].identity.anchor_length(from.offset);
        if buffers.bytes.len() < start + size {
            buffers.bytes = vec![0; super::identity::ANCHOR_BYTES + size];
        }
        let syntax = self.sets[self.streams[&id].set].syntax(&journal.state().streams[&id], 0);
        let content = self.open(id, journal)?;
        let end = content.read_at(from.offset - start as u64, &mut buffers.bytes[..start + size])?;
        let is_padded = buffers.bytes[..end].ends_with(&[0; 4])
            && syntax == Syntax::Text(encoding_rs::UTF_8)
            && content.ends_in_zeros()?;
        let is_same = end >= start && anchor(&buffers.bytes[..start]) == from.anchor;
        Ok(is_same.then_some(Loaded { start, end, is_at_end: end < start + size || is_padded }))
    }

    pub(super) fn frame(
        &mut self,
        id: u64,
        lane: usize,
        (from, loaded, flush, time): (&Mark, &Loaded, Flush, i64),
        journal: &Journal,
        buffers: &mut Buffers,
    ) -> Framed {
        let set = &mut self.sets[self.streams[&id].set];
        let syntax = set.syntax(&journal.state().streams[&id], lane);
        let window = Window { bytes: &buffers.bytes[loaded.start..loaded.end], from, syntax, flush, time };
        buffers.batch.clear();
        buffers.framer.frame(&window, &mut set.joining, &mut buffers.batch)
    }

    fn pass_hole(&mut self, id: u64, lane: usize, journal: &mut Journal) -> io::Result<()> {
        let content = self.open(id, journal)?;
        let stream = journal.unrecorded(id);
        match content.skip_zeros(stream.marks[lane].offset)?.filter(|&next| next > stream.marks[lane].offset) {
            Some(next) => stream.marks[lane] = stream.identity.mark_at(content, next)?,
            None => self.set_reading(id, lane, Reading::CaughtUp),
        }
        Ok(())
    }

    pub(super) fn hold_until(&mut self, id: u64, lane: usize, due: Instant) {
        self.set_reading(id, lane, Reading::Holding { due });
        self.timers.insert((due, id));
    }

    /// Saves the marks of a stream that has ended, which may have moved without a ticket.
    fn note_if_finished(&mut self, id: u64, journal: &mut Journal) {
        let followed = &self.streams[&id];
        if followed.place != Place::Live && followed.is_caught_up() {
            let is_archive = matches!(followed.content, Some(Content::Archive(_)));
            journal.update(id, |stream| stream.is_complete = is_archive);
        }
    }

    /// A file that begins again with the same first line would give the same key, and its lines the same ids.
    pub(super) fn key(&mut self, id: u64, journal: &mut Journal) -> StreamKey {
        let state = journal.state();
        let stream = &journal.state().streams[&id];
        if let Some(key) = stream.key {
            return key;
        }
        let plain = stream.identity.key(&self.home.scope(&self.pipeline, &stream.source, Path::new(&stream.name)));
        let is_taken = state.retired.contains(&plain) || state.streams.values().any(|other| other.key == Some(plain));
        let is_salted = stream.is_salted || is_taken;
        let key = if is_salted { StreamKey(millrace_common::random_bytes()) } else { plain };
        journal.update(id, |stream| (stream.key, stream.is_salted) = (Some(key), is_salted));
        key
    }
}
