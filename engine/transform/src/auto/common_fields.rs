//! Gives the fields that every logger has their common names and values.

use jiff::tz::TimeZone;
use millrace_event::{
    Constants, Event, Field, FieldPath, Key, Span, Value,
    level::{Level, Scale, Spelling},
    time::{self, Logged},
};

use super::{
    message_template,
    roles::{MessageKind, Rank, Role, Roles},
};
use crate::text::without_colours;

/// What is known of an event beside its fields.
#[derive(Clone, Copy)]
pub struct Context {
    /// It has been given its line's own already.
    pub has_own_time: bool,
    pub has_runtime_time: bool,
    /// No later step removes a field, whose copy would then be left.
    pub may_copy_fields: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Found {
    pub message: Option<MessageKind>,
    pub has_level: bool,
    pub has_time: bool,
    has_trace_id: bool,
    has_span_id: bool,
}

/// Where tracing, loguru, ECS, MongoDB and Datadog have them.
const NESTED: [(&str, Role); 10] = [
    ("fields.message", Role::Message(MessageKind::Plain)),
    ("record.message", Role::Message(MessageKind::Plain)),
    ("record.level.name", Role::Level(Scale::Python)),
    ("log.level", Role::Level(Scale::Pino)),
    ("record.time.repr", Role::Time),
    ("t.$date", Role::Time),
    ("trace.id", Role::TraceId),
    ("dd.trace_id", Role::TraceId),
    ("dd.span_id", Role::SpanId),
    ("span.id", Role::SpanId),
];

#[derive(Clone)]
pub struct CommonFields {
    zone: TimeZone,
    is_zone_given: bool,
    level: Key,
    own_level: Key,
    trace_id: Key,
    span_id: Key,
    level_names: [Span; 6],
    nested: Vec<(FieldPath, Role)>,
    /// Log4j's `JsonLayout` has seconds and nanoseconds.
    instant: [FieldPath; 2],
    roles: Roles,
    candidates: Vec<(Rank, Role, Field)>,
}

fn is_object(event: &Event, value: Value) -> bool {
    matches!(value, Value::Json(span) if event.bytes(span).starts_with(b"{"))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl CommonFields {
    pub fn new(zone: Option<TimeZone>, constants: &mut Constants) -> Self {
        let [level, own_level, trace_id, span_id] =
            ["level", "app_level", "trace_id", "span_id"].map(|name| constants.key(name).expect("a plain name"));
        let path = |name| FieldPath::new(name).expect("a plain name");
        Self {
            is_zone_given: zone.is_some(),
            zone: zone.unwrap_or(TimeZone::UTC),
            level,
            own_level,
            trace_id,
            span_id,
            level_names: Level::ALL.map(|level| constants.value(level.name().as_bytes())),
            nested: NESTED.iter().map(|&(name, role)| (path(name), role)).collect(),
            instant: ["instant.epochSecond", "instant.nanoOfSecond"].map(path),
            roles: Roles::default(),
            candidates: Vec::new(),
        }
    }

    pub fn set_level(&self, event: &mut Event, level: Level) {
        event.set_apart(self.level, Value::Text(self.level_names[level as usize]));
    }

    #[inline]
    pub fn apply(&mut self, event: &mut Event, context: Context) -> Found {
        let mut candidates = std::mem::take(&mut self.candidates);
        let mut has_nested = false;
        let mut is_gelf = false;
        let mut is_serilog = false;
        for (place, &field) in event.fields().iter().enumerate() {
            let Some((role, rank)) = self.roles.of(place, event.bytes(field.key)) else { continue };
            is_gelf |= role == Role::Message(MessageKind::Gelf);
            is_serilog |= event.bytes(field.key) == b"@t";
            if !is_object(event, field.value) || rank == 0 {
                candidates.push((rank, role, field));
            } else {
                has_nested = true;
            }
        }
        candidates.sort_unstable_by_key(|(rank, ..)| *rank);
        let mut found = Found { has_time: context.has_own_time, ..Found::default() };
        for (_, role, field) in candidates.drain(..) {
            let role = if is_gelf && role == Role::Level(Scale::Pino) { Role::Level(Scale::Syslog) } else { role };
            self.take(event, role, Some(field.key), field.value, context, &mut found);
        }
        self.candidates = candidates;
        if has_nested {
            self.take_nested(event, context, &mut found);
        }
        // Its compact form leaves that level out.
        if is_serilog && !found.has_level && found.message.is_some() {
            self.set_level(event, Level::Info);
            found.has_level = true;
        }
        found
    }

    /// Uses a value in its role, unless that is filled or the value does not suit it. `key` is that of a top-level field.
    #[inline]
    fn take(
        &self,
        event: &mut Event,
        role: Role,
        key: Option<Span>,
        value: Value,
        context: Context,
        found: &mut Found,
    ) {
        let put = |event: &mut Event, new: Key, value| match key {
            Some(old) => event.replace_field(old, new, value),
            None => event.set_apart(new, value),
        };
        match role {
            Role::Message(_) if found.message.is_some() => {}
            Role::Message(MessageKind::Event) if !found.has_level && !found.has_time => {}
            Role::Message(kind) if !event.is_string(value) => {
                found.message = key.filter(|&key| event.bytes(key) == b"message").map(|_| kind);
            }
            Role::Message(kind) => {
                found.message = Some(kind);
                match kind {
                    MessageKind::Template => {
                        let message =
                            if context.may_copy_fields { message_template::fill(event, value) } else { value };
                        event.set_apart(Key::MESSAGE, message);
                    }
                    MessageKind::Line => {
                        let line = event.text(value);
                        let bytes = event.bytes(line);
                        let end =
                            bytes.strip_suffix(b"\n").map_or(bytes, |it| it.strip_suffix(b"\r").unwrap_or(it)).len();
                        put(event, Key::MESSAGE, Value::Text(line.slice(0..end)));
                    }
                    _ => put(event, Key::MESSAGE, value),
                }
            }
            Role::Level(scale) if !found.has_level => {
                let Some((level, spelling)) = level_of(event, value, scale) else { return };
                put(event, self.level, Value::Text(self.level_names[level as usize]));
                if spelling == Spelling::Special && key.is_some() {
                    event.set_apart(self.own_level, value);
                }
                found.has_level = true;
            }
            Role::Time if !found.has_time => {
                let text = event.text(value);
                event.time = match time::parse_logged(event.bytes(text), &self.zone, event.time) {
                    Some(Logged::Instant(time)) => time,
                    Some(Logged::Local(time)) if self.is_zone_given || !context.has_runtime_time => time,
                    _ => return,
                };
                key.into_iter().for_each(|key| event.remove_field(key));
                found.has_time = true;
            }
            Role::TraceId | Role::SpanId => {
                let (is_found, new) = match role {
                    Role::TraceId => (&mut found.has_trace_id, self.trace_id),
                    _ => (&mut found.has_span_id, self.span_id),
                };
                let id = event.text(value);
                if !*is_found && !matches!(event.bytes(id), b"" | b"null" | [b'[', ..]) {
                    put(event, new, Value::Text(id));
                    *is_found = true;
                }
            }
            Role::TraceParent if context.may_copy_fields => {
                let text = event.text(value);
                let (trace, span) = match event.bytes(text) {
                    [b'0', b'0', b'-', ..] if text.len() == 55 => (3..35, 36..52),
                    [b'p', b'r', b'o', b'j', ..] if text.len() > 32 => (text.len() - 32..text.len(), 0..0),
                    _ => return,
                };
                for (role, range) in [(Role::TraceId, trace), (Role::SpanId, span)] {
                    self.take(event, role, None, Value::Text(text.slice(range)), context, found);
                }
            }
            Role::Level(_) | Role::Time | Role::TraceParent | Role::Nested => {}
        }
    }

    fn take_nested(&self, event: &mut Event, context: Context, found: &mut Found) {
        for (path, role) in &self.nested {
            let is_wanted = match role {
                Role::Message(_) => found.message.is_none(),
                Role::Level(_) => !found.has_level,
                Role::Time => !found.has_time,
                Role::TraceId => !found.has_trace_id,
                _ => found.has_trace_id && !found.has_span_id,
            };
            let Some(value) = is_wanted.then(|| event.get(path)).flatten() else { continue };
            self.take(event, *role, None, value, context, found);
            if matches!(role, Role::Message(_)) && found.message.is_some() {
                event.remove(path);
            }
        }
        let mut read = |path| event.get_text(path).and_then(|text| number::<u32>(event.bytes(text)));
        if !found.has_time
            && let Some((seconds, nanoseconds)) = read(&self.instant[0]).zip(read(&self.instant[1]))
        {
            event.time = i64::from(seconds) * time::SECOND + i64::from(nanoseconds);
            found.has_time = true;
        }
    }
}

#[inline]
fn level_of(event: &mut Event, value: Value, scale: Scale) -> Option<(Level, Spelling)> {
    let mut text = event.text(value);
    if event.bytes(text).starts_with(b"\x1b") {
        text = event.store_with(|event, out| without_colours(out, event.bytes(text)));
    }
    let text = event.bytes(text).trim_ascii();
    Level::from_word(text).or_else(|| Some((Level::from_number(number(text)?, scale)?, Spelling::Usual)))
}
