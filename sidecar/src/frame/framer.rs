//! Splits a window into lines, and adds their events to a batch.

use millrace_event::{batch::BatchBuilder, limits};

use super::{
    cri, docker,
    lines::{Group, Line, LineEnd, Lines, Texts},
    multiline::MultilineRule,
    text, traces,
    window::{Flush, Format, Framed, Remainder, Window},
};

#[derive(Default)]
pub struct Framer {
    lines: Lines,
    docker: docker::Unwrapped,
}

impl Framer {
    /// Adds the window's events to `batch`.
    pub fn frame(&mut self, window: &Window, multiline: &mut MultilineRule, batch: &mut BatchBuilder) -> Framed {
        self.split(window);
        let lines = &self.lines;
        let mut framed = Framed {
            consumed: 0,
            continued: window.from.continued,
            carry: window.from.carry.clone(),
            remainder: Remainder::Nothing,
            remainder_end: lines.end(),
            split_events: 0,
            other_stream: lines.other_stream.unwrap_or(lines.scanned),
        };
        let mut at = 0;
        let mut joinable_end = 0;
        while let Some(first) = lines.list.get(at) {
            if joinable_end <= at {
                joinable_end = lines.joinable_end(at);
            }
            let texts = lines.texts(window.bytes, at..joinable_end.min(at + limits::EVENT_LINES + 1));
            let stands_alone = first.text.is_empty() || first.end == LineEnd::Split;
            let joins_traces = matches!(multiline, MultilineRule::StackTraces);
            let is_version_1 = joins_traces && window.from.offset + (first.source.start as u64) < window.version_1_end;
            let is_dockers = joins_traces && !is_version_1 && texts.get(0).is_some_and(docker::is_record);
            let group = if stands_alone {
                Group::ONE_LINE
            } else if is_version_1 {
                traces::version_1::group(texts)
            } else if is_dockers {
                self.docker.group(texts)
            } else {
                multiline.group(texts)
            };
            let count = count_within_limits(&texts.lines[..group.lines]);
            let is_too_long = count < group.lines;

            let may_grow = !is_too_long && at + texts.lines.len() == lines.list.len();
            let stop = match group.timeout {
                Some(_) if may_grow && lines.has_more => Some(Remainder::NextBatch),
                Some(timeout) if may_grow && window.flush == Flush::Nothing => Some(Remainder::Event(timeout)),
                _ if batch.is_full() && window.flush < Flush::Everything => Some(Remainder::NextBatch),
                _ => None,
            };
            if let Some(remainder) = stop {
                return Framed { consumed: first.source.start, remainder, ..framed };
            }

            at += count;
            let is_split_by_flush = window.flush == Flush::Split && at == lines.list.len();
            let is_split = is_too_long || is_split_by_flush || lines.list[at - 1].end == LineEnd::Split;
            let text = texts.get(0).unwrap_or_default();
            let (text, carry) = text.split_at(text.len() - usize::from(first.carry_length));
            if !first.text.is_empty() {
                if is_dockers && count > 1 {
                    docker::append_joined(texts, count, batch);
                } else {
                    batch.append(text);
                    append_joined_lines(texts, count, batch);
                }
                // A line that is all carry has no place of its own, and no line starts one byte after another.
                let offset = window.from.offset + first.source.start as u64 + u64::from(first.source.is_empty());
                if is_split || framed.continued {
                    batch.end_split_event(offset, first.time);
                    framed.split_events += 1;
                } else {
                    batch.end_event(offset, first.time);
                }
            }
            framed.continued = is_split;
            carry.clone_into(&mut framed.carry);
        }
        match &lines.partial {
            Some(line) => Framed { consumed: line.start, remainder: Remainder::Line, ..framed },
            None if lines.has_more => Framed { consumed: lines.scanned, remainder: Remainder::NextBatch, ..framed },
            None => Framed { consumed: lines.scanned, ..framed },
        }
    }

    /// The text of a window's lines, with nothing between them.
    pub fn text(&mut self, window: &Window) -> Vec<u8> {
        self.split(window);
        let texts = self.lines.texts(window.bytes, 0..self.lines.list.len());
        (0..).map_while(|at| texts.get(at)).flatten().copied().collect()
    }

    fn split(&mut self, window: &Window) {
        self.lines.clear();
        match window.format {
            Format::Text(encoding) => text::split(window, encoding, &mut self.lines),
            Format::Cri(stream) => cri::split(window, stream, &mut self.lines),
        }
    }
}

/// Appends the second to the last of an event's `count` lines, but for blank ones at its end.
#[inline]
fn append_joined_lines(texts: Texts, count: usize, batch: &mut BatchBuilder) {
    let trailing_blanks = texts.lines[..count].iter().rev().take_while(|line| line.text.is_empty()).count();
    for line in 1..count - trailing_blanks {
        batch.append(b"\n");
        batch.append(texts.get(line).unwrap_or_default());
    }
}

/// How many of the lines fit in one event. The first always does.
#[inline]
fn count_within_limits(lines: &[Line]) -> usize {
    if lines.len() == 1 {
        return 1;
    }
    let mut size = 0;
    let fitting = lines.iter().take(limits::EVENT_LINES).take_while(|line| {
        size += line.text.len() + 1;
        size <= limits::EVENT_BYTES + 1
    });
    fitting.count().max(1)
}
