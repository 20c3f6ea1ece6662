//! `parse: {}`. A line's form follows from the line alone, so that reading it again gives the same event. Each form
//! makes fields as they are written, and `common_fields` then gives those their common names.

mod clock;
mod common_fields;
mod header;
mod layouts;
mod message_template;
mod pairs;
mod rails;
mod roles;

use millrace_crds::{
    AutoParseTransform, LineForm, PARSER_FIELD,
    validation::{At, Problem},
};
use millrace_event::{
    Constants, Event, Key, Span, Value,
    batch::Envelope,
    json,
    level::{Level, Scale},
    time,
};

use crate::{
    originals::Text,
    parse::{
        self,
        captures::{Captures, Typing, number_or_text},
    },
    pattern::Pattern,
    text::without_colours,
};
use common_fields::{CommonFields, Context};
use header::Part;
use layouts::Layout;
use roles::MessageKind;

const HEADER_FIELDS: [(Part, &str); 10] = [
    (Part::Time, "time"),
    (Part::Level, "level"),
    (Part::Pid, "pid"),
    (Part::Application, "application"),
    (Part::Thread, "thread"),
    (Part::Logger, "logger"),
    (Part::Line, "line"),
    (Part::Context, "context"),
    (Part::TraceId, "trace_id"),
    (Part::SpanId, "span_id"),
];

#[derive(Clone)]
pub(super) struct AutoParse {
    /// By [`Layout`].
    layouts: Vec<Captures>,
    header_keys: [(Part, Key); HEADER_FIELDS.len()],
    request_id: Key,
    common: CommonFields,
    /// Of the batch's stream.
    form: LineForm,
    has_runtime_time: bool,
    found: Vec<(Span, Value)>,
}

fn named_groups(pattern: &Pattern) -> Vec<(usize, String)> {
    pattern.names().iter().enumerate().filter_map(|(number, name)| Some((number, name.clone()?))).collect()
}

fn compile(layout: Layout) -> Pattern {
    Pattern::new(layout.pattern()).expect("a built-in pattern")
}

/// The fields that can be made of a line that also stays whole, as its message.
pub(super) fn captured_fields() -> Vec<String> {
    let groups = [Layout::Access, Layout::Haproxy, Layout::Envoy].map(|layout| named_groups(&compile(layout)));
    groups.into_iter().flatten().map(|(_, name)| name).collect()
}

impl AutoParse {
    pub fn new(spec: &AutoParseTransform, constants: &mut Constants) -> Result<Self, Problem> {
        let zone = spec.zone.as_deref().map(time::zone).transpose().at("zone")?;
        let layouts = Layout::ALL.map(compile).into_iter().map(|pattern| {
            let groups = named_groups(&pattern);
            Captures::new(pattern, &groups, Typing::ByName, constants)
        });
        Ok(Self {
            layouts: layouts.collect::<Result<_, _>>()?,
            header_keys: HEADER_FIELDS.map(|(part, name)| (part, constants.key(name).expect("a plain name"))),
            request_id: constants.key("request_id").expect("a plain name"),
            common: CommonFields::new(zone, constants),
            form: LineForm::Auto,
            has_runtime_time: false,
            found: Vec::new(),
        })
    }

    /// An annotation that names no form counts as none at all.
    pub fn begin_batch(&mut self, envelope: &Envelope) {
        let pod = envelope.kubernetes.as_ref();
        self.form = pod.and_then(|pod| pod.more.get(PARSER_FIELD)?.parse().ok()).unwrap_or_default();
        let is_output = envelope.file.is_none() && pod.is_some_and(|pod| pod.container_name.is_some());
        self.has_runtime_time = envelope.stream.is_some() || is_output;
    }

    /// Says what has become of the line.
    #[inline]
    pub fn apply(&mut self, event: &mut Event, may_copy_fields: bool) -> Text {
        if self.form == LineForm::None || event.is_piece() {
            return Text::Unparsed;
        }
        let mut context = Context { has_own_time: false, has_runtime_time: self.has_runtime_time, may_copy_fields };
        let is_record = event.fields().len() != 1 || event.message().is_none();
        if is_record {
            let has_own_time = event.time != event.arrival_time();
            let found = self.common.apply(event, Context { has_own_time, ..context });
            if found.has_level && found.message != Some(MessageKind::Line) {
                return Text::Unparsed;
            }
            context.has_runtime_time |= is_from_runtime(event);
        }
        let mut text = Text::Unparsed;
        // Docker's JSON wraps a line, which may be JSON itself.
        for _ in 0..2 {
            let before = event.time;
            let Some(read) = self.read_message(event) else { return Text::Unparsed };
            text = read;
            let found = self.common.apply(event, Context { has_own_time: event.time != before, ..context });
            if found.message != Some(MessageKind::Line) {
                break;
            }
            text = Text::Unparsed;
            context.has_runtime_time |= is_from_runtime(event);
        }
        text
    }

    fn allows(&self, form: LineForm) -> bool {
        self.form == LineForm::Auto || self.form == form
    }

    /// `None` if it fits no form. Then the event is as it was.
    #[inline]
    fn read_message(&mut self, event: &mut Event) -> Option<Text> {
        let message = event.message()?;
        let mut line = event.text(message);
        self.found.clear();
        if event.bytes(line).trim_ascii_start().starts_with(b"{") {
            return (self.allows(LineForm::Json) && self.read_json(event, line)).then_some(Text::Gone);
        }
        if memchr::memchr(0x1b, event.bytes(line)).is_some() {
            line = event.store_with(|event, out| without_colours(out, event.bytes(line)));
        }
        if self.read_logfmt(event, line) {
            return Some(Text::Gone);
        }
        let layout =
            Layout::candidates(event.bytes(line)).iter().find(|&&layout| self.read_layout(event, line, layout));
        match (layout, event.message()) {
            (Some(Layout::Ruby), Some(Value::Text(message))) => {
                Some(self.read_rails(event, message, Some(Layout::Ruby)))
            }
            (Some(_), _) => Some(Text::Unparsed),
            _ if self.read_header(event, line) => Some(Text::Unparsed),
            _ if self.allows(LineForm::Text) && rails::is_marked(event.bytes(line)) => {
                Some(self.read_rails(event, line, None))
            }
            _ => self.read_crash(event, line).then_some(Text::Unparsed),
        }
    }

    #[inline]
    fn read_json(&mut self, event: &mut Event, line: Span) -> bool {
        if parse::json::find_members(event, line, &mut self.found).is_err() || self.found.is_empty() {
            self.found.clear();
            return false;
        }
        event.remove_message();
        self.add_members(event);
        true
    }

    /// `header` is the layout that has given the line a level.
    fn read_rails(&mut self, event: &mut Event, message: Span, header: Option<Layout>) -> Text {
        let rails::Message { request_id, text, is_error } = rails::read(event, message);
        event.set(Key::MESSAGE, Value::Text(text));
        request_id.into_iter().for_each(|id| event.set_apart(self.request_id, Value::Text(id)));
        if is_error && header.is_none() {
            self.common.set_level(event, Level::Error);
        }
        let is_summary = rails::is_lograges(event.bytes(text));
        if is_summary && (self.read_logfmt(event, text) || self.read_json(event, text)) {
            Text::Gone
        } else {
            Text::Unparsed
        }
    }

    /// What a runtime prints for an uncaught error has no level, and is the one to be alerted of.
    fn read_crash(&self, event: &mut Event, line: Span) -> bool {
        const OPENINGS: [&str; 8] = [
            "Traceback (most recent call last):",
            "  + Exception Group Traceback",
            "Exception in thread ",
            "Unhandled exception",
            "PHP Fatal error: ",
            "panic: ",
            "fatal error: ",
            "thread '",
        ];
        let text = event.bytes(line);
        let Some(second_line) = memchr::memchr(b'\n', text).map(|end| &text[end..]) else { return false };
        let has_frames = ["\n\tat ", "\n    at ", "\n\tfrom ", ":in `", ":in '", "\nCaused by:\n"]
            .iter()
            .any(|it| memchr::memmem::find(second_line, it.as_bytes()).is_some());
        let is_crash = has_frames || OPENINGS.iter().any(|opening| text.starts_with(opening.as_bytes()));
        if is_crash {
            self.common.set_level(event, Level::Error);
        }
        is_crash
    }

    fn add_members(&mut self, event: &mut Event) {
        for (key, value) in self.found.drain(..) {
            let key = event.key_from_json(key);
            event.add_foreign_apart(key, value);
        }
        event.end_foreign();
    }

    fn add_pairs(&mut self, event: &mut Event) {
        for (key, value) in self.found.drain(..) {
            event.add_foreign_apart(key, value);
        }
        event.end_foreign();
    }

    /// One pair alone is as likely a sentence's, unless an annotation says otherwise. A trace may follow the pairs.
    #[inline]
    fn read_logfmt(&mut self, event: &mut Event, line: Span) -> bool {
        if !self.allows(LineForm::Logfmt) {
            return false;
        }
        let rest = line.slice(pairs::find(event, line, &mut self.found)..line.len());
        let is_named = self.form == LineForm::Logfmt;
        if self.found.len() >= if is_named { 1 } else { 2 } && matches!(event.bytes(rest), [] | [b'\n', ..]) {
            if !rest.is_empty() {
                self.found.push((event.store(b"stack_trace"), Value::Text(rest.slice(1..rest.len()))));
            }
            event.remove_message();
            self.add_pairs(event);
            return true;
        }
        self.found.clear();
        if !is_named || parse::logfmt::find_pairs(event, line, &mut self.found).is_err() {
            self.found.clear();
            return false;
        }
        event.remove_message();
        for (key, _) in &mut self.found {
            *key = event.key_from_text(*key);
        }
        self.add_pairs(event);
        true
    }

    /// A line whose layout has no message stays as the message.
    #[inline]
    fn read_layout(&mut self, event: &mut Event, line: Span, layout: Layout) -> bool {
        if !self.allows(layout.form()) {
            return false;
        }
        let captures = &mut self.layouts[layout as usize];
        let Ok(Some(line)) = captures.find(event, line) else { return false };
        captures.for_each(event, line, |event, key, value| match key.is_message(event) {
            true => event.set(key, value),
            false => event.set_apart(key, value),
        });
        match layout {
            Layout::Syslog | Layout::Haproxy => self.read_priority(event, line),
            Layout::Klog => self.read_klog_fields(event),
            _ => {}
        }
        true
    }

    fn read_priority(&self, event: &mut Event, line: Span) {
        let Some(rest) = event.bytes(line).strip_prefix(b"<") else { return };
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
        let priority = digits.fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        if let Some(level) = Level::from_number(priority % 8, Scale::Syslog) {
            self.common.set_level(event, level);
        }
    }

    /// In its structured form the message is in quotes, and pairs follow.
    fn read_klog_fields(&mut self, event: &mut Event) {
        let Some(Value::Text(message)) = event.message() else { return };
        let bytes = event.bytes(message);
        let Some((close, _)) = json::closing_quote(bytes, 0).filter(|_| bytes[0] == b'"') else { return };
        let mut rest = message.slice(close + 1..message.len());
        loop {
            let length = pairs::find(event, rest, &mut self.found);
            rest = rest.slice(length..rest.len());
            // A value of several lines is between `=<` and ` >`.
            let is_open = matches!(self.found.last(), Some(&(_, Value::Text(value))) if event.bytes(value) == b"<");
            let end = memchr::memmem::find(event.bytes(rest), b"\n >").filter(|&end| is_open && end > 0);
            let Some((end, (_, value))) = end.zip(self.found.last_mut()) else { break };
            *value = Value::Text(event.store_with(|event, out| {
                let lines = event.bytes(rest.slice(1..end)).split_inclusive(|&byte| byte == b'\n');
                lines.for_each(|line| out.extend_from_slice(line.strip_prefix(b"\t").unwrap_or(line)));
            }));
            rest = rest.slice(end + 3..rest.len());
        }
        if rest.is_empty() {
            let text = parse::logfmt::unescape(event, message.slice(0..close + 1));
            event.set(Key::MESSAGE, text);
            self.add_pairs(event);
        }
    }

    #[inline]
    fn read_header(&mut self, event: &mut Event, line: Span) -> bool {
        // A server says in text that it starts and stops.
        if !self.allows(LineForm::Text) && self.form != LineForm::Server {
            return false;
        }
        let Some(header) = header::read(event.bytes(line)) else { return false };
        for &(part, key) in &self.header_keys {
            if let Some(text) = header.get(part).map(|range| line.slice(range)) {
                let is_numeric = matches!(part, Part::Pid | Part::Line);
                event.set_apart(key, if is_numeric { number_or_text(event, text) } else { Value::Text(text) });
            }
        }
        if let Some(range) = header.get(Part::Pairs) {
            pairs::find(event, line.slice(range), &mut self.found);
            self.add_pairs(event);
        }
        let mut message = line.slice(header.message..line.len());
        if header.has_trailing_fields {
            message = self.take_trailing_fields(event, message);
        }
        if header.get(Part::Level).is_none() {
            self.read_crash(event, message);
        }
        let starts_below = event.bytes(message).starts_with(b"\n");
        event.set(Key::MESSAGE, Value::Text(message.slice(usize::from(starts_below)..message.len())));
        true
    }

    /// Makes fields of the pairs or the JSON object that end the first line. Returns the message without them.
    fn take_trailing_fields(&mut self, event: &mut Event, message: Span) -> Span {
        let bytes = event.bytes(message);
        let end = memchr::memchr(b'\n', bytes).unwrap_or(bytes.len());
        let first = message.slice(0..bytes[..end].trim_ascii_end().len());
        let bytes = event.bytes(first);
        let is_set_off = |&at: &usize| at > 0 && bytes[at - 1] <= b' ';
        let object = bytes.ends_with(b"}").then(|| memchr::memmem::find(bytes, b"{\"").filter(is_set_off)).flatten();
        let mut kept = first.len();
        if let Some(start) = object
            && parse::json::find_members(event, first.slice(start..kept), &mut self.found).is_ok()
        {
            self.add_members(event);
            kept = start;
        } else if let Some(start) = pairs::trailing_start(event.bytes(first)) {
            self.found.clear();
            pairs::find(event, first.slice(start..kept), &mut self.found);
            self.add_pairs(event);
            // hclog puts a colon before them.
            let text = event.bytes(first.slice(0..start));
            kept = text.strip_suffix(b": ").unwrap_or(text).len();
        }
        let text = first.slice(0..event.bytes(first.slice(0..kept)).trim_ascii_end().len());
        match message.slice(end..message.len()) {
            below if below.is_empty() => text,
            _ if text.len() == end => message,
            below => event.store_with(|event, out| out.extend([text, below].iter().flat_map(|&it| event.bytes(it)))),
        }
    }
}

/// Whether a record is Docker's, or another collector's of a container's line.
fn is_from_runtime(event: &Event) -> bool {
    event.fields().iter().any(|field| matches!(event.bytes(field.key), b"stream" | b"container_id"))
}

#[cfg(test)]
mod tests;
