//! The end of a file that stops within a line or an event.

use std::time::{Duration, Instant};

use super::{
    Mode, Tailer,
    followed::Place,
    identity::anchor,
    read::{Buffers, Loaded},
};
use crate::{
    frame::{Flush, Framed, Mark, Pending, Window},
    journal::Journal,
};

/// A writer that has moved on to a new file finishes with the old one within this.
const ROTATED_LINE_TIMEOUT: Duration = Duration::from_secs(1);
const LARGEST_REMAINS: usize = 64 << 10;

impl Tailer {
    /// Decides what becomes of a file's unfinished end: it is held, sent as it is, or passed to the next file.
    pub(super) fn finish_window(
        &mut self,
        id: u64,
        lane: usize,
        (from, loaded, time): (&Mark, &Loaded, i64),
        mut framed: Framed,
        journal: &mut Journal,
        buffers: &mut Buffers,
    ) -> Framed {
        let now = Instant::now();
        let heir =
            matches!(framed.pending, Pending::Group(_) | Pending::Line).then(|| self.heir(id, journal)).flatten();
        for flush in [Flush::Group, Flush::Everything] {
            let followed = self.streams.get_mut(&id).expect("the stream is followed");
            let is_final = heir.is_some()
                || followed.content.as_ref().is_some_and(|content| !content.is_plain())
                    && !self.sets[followed.set].is_cri();
            let rest = &buffers.bytes[loaded.start + framed.consumed..loaded.end];
            let hold = match framed.pending {
                Pending::Nothing | Pending::More => break,
                Pending::Group(_) if is_final || self.mode != Mode::Following => Duration::ZERO,
                Pending::Group(_) if followed.place != Place::Live && followed.has_writer != Some(true) => {
                    Duration::ZERO
                }
                Pending::Group(hold) => hold,
                Pending::Line if flush == Flush::Group => continue,
                Pending::Line if is_final || self.mode == Mode::Finishing => Duration::ZERO,
                Pending::Line
                    if self.mode == Mode::Pausing && followed.has_writer != Some(true) && !is_open_json(rest) =>
                {
                    Duration::ZERO
                }
                Pending::Line
                    if followed.place == Place::Live
                        || followed.has_writer == Some(true)
                        || self.sets[followed.set].is_cri() =>
                {
                    self.sets[followed.set].partial_line_timeout
                }
                Pending::Line => ROTATED_LINE_TIMEOUT.min(self.sets[followed.set].partial_line_timeout),
            };
            let end = from.offset + framed.pending_end as u64;
            let since = followed.held[lane].filter(|(held_to, _)| *held_to == end).map_or(now, |(_, since)| since);
            followed.held[lane] = Some((end, since));
            if since + hold > now {
                let kept = (loaded.start + framed.consumed).saturating_sub(super::identity::ANCHOR_BYTES);
                let offset = from.offset - loaded.start as u64 + kept as u64;
                followed.remains =
                    (loaded.end - kept <= LARGEST_REMAINS).then(|| (offset, buffers.bytes[kept..loaded.end].to_vec()));
                self.hold_until(id, lane, since + hold);
                return framed;
            }
            match heir.filter(|_| framed.pending == Pending::Line) {
                Some(_) if buffers.batch.events() > 0 => return Framed { pending: Pending::More, ..framed },
                Some(heir) => return self.hand_over(id, heir, lane, (from, loaded, time), framed, journal, buffers),
                None => framed = self.frame(id, lane, (from, loaded, flush, time), journal, buffers),
            }
        }
        self.streams.entry(id).and_modify(|followed| followed.remains = None);
        framed
    }

    /// The next file of a container's log, once the runtime has begun writing to it and we have not begun reading.
    fn heir(&self, id: u64, journal: &Journal) -> Option<u64> {
        let streams = &journal.state().streams;
        let followed = &self.streams[&id];
        if followed.place == Place::Live || !self.sets[followed.set].is_cri() {
            return None;
        }
        let is_next = |(_, later): &(&u64, &crate::journal::Stream)| {
            (&later.name, &later.source) == (&streams[&id].name, &streams[&id].source) && later.copy_of.is_none()
        };
        let (&heir, stream) = streams.range(id + 1..).find(is_next)?;
        (stream.size > 0 && stream.key.is_none()).then_some(heir)
    }

    #[expect(clippy::too_many_arguments, reason = "one step of finish_window")]
    fn hand_over(
        &mut self,
        id: u64,
        heir: u64,
        lane: usize,
        (from, loaded, time): (&Mark, &Loaded, i64),
        framed: Framed,
        journal: &mut Journal,
        buffers: &mut Buffers,
    ) -> Framed {
        let syntax = self.sets[self.streams[&id].set].syntax(&journal.state().streams[&id], lane);
        let window =
            Window { bytes: &buffers.bytes[loaded.start..loaded.end], from, syntax, flush: Flush::Everything, time };
        let carry = buffers.framer.unfinished_text(window);
        journal
            .update(heir, |stream| (stream.marks[lane].carry, stream.marks[lane].continued) = (carry, from.continued));
        let consumed = loaded.end - loaded.start;
        let length =
            journal.state().streams[&id].identity.anchor_length(from.offset + (loaded.end - loaded.start) as u64);
        let end = Mark {
            offset: from.offset + consumed as u64,
            anchor: anchor(&buffers.bytes[loaded.end - length..loaded.end]),
            ..Mark::default()
        };
        journal.update(id, |stream| stream.marks[lane] = end);
        self.wake(heir);
        Framed { consumed, continued: false, carry: Vec::new(), pending: Pending::Nothing, ..framed }
    }
}

fn is_open_json(line: &[u8]) -> bool {
    line.starts_with(b"{") && !line.trim_ascii_end().ends_with(b"}")
}
