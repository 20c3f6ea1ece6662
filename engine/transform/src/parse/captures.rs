//! A pattern whose groups become fields.

use millrace_crds::validation::{At, Problem};
use millrace_event::{Constants, Event, Key, Span, Value};

use crate::pattern::{MatchLimit, Pattern, Subject};

#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    Text,
    /// For the built-in patterns, whose groups' names say which are numbers.
    ByName,
}

#[derive(Clone)]
pub struct Captures {
    pattern: Pattern,
    groups: Vec<Group>,
}

#[derive(Clone, Copy)]
struct Group {
    number: usize,
    key: Key,
    is_numeric: bool,
}

fn names_a_number(name: &str) -> bool {
    const NAMES: [&str; 8] = ["bytes", "connection", "event_id", "line", "pid", "priority", "retries", "status"];
    const ENDINGS: [&str; 7] = ["_bytes", "_connections", "_ms", "_port", "_queue", "_seconds", "_status"];
    NAMES.contains(&name) || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether it is a JSON number with no exponent, which an id in hex could pass for, and not so long that it is an id.
#[inline]
pub fn is_number(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = digits.split_at(digits.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let is_fraction =
        matches!(rest, [b'.', fraction @ ..] if !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit));
    matches!(whole, [b'0'] | [b'1'..=b'9', ..]) && whole.len() <= 18 && (rest.is_empty() || is_fraction)
}

/// What is no number stays text, such as a syslog `pid` that is a name.
#[inline(always)]
pub fn number_or_text(event: &Event, text: Span) -> Value {
    if is_number(event.bytes(text)) { Value::Json(text) } else { Value::Text(text) }
}

impl Captures {
    /// `names` has the number and the name of each group that becomes a field.
    pub fn new(
        pattern: Pattern,
        names: &[(usize, String)],
        typing: Typing,
        constants: &mut Constants,
    ) -> Result<Self, Problem> {
        let groups = names.iter().map(|(number, name)| {
            let place = if pattern.names()[*number].is_some() { "pattern" } else { "fields" };
            let is_numeric = typing == Typing::ByName && names_a_number(name);
            Ok(Group { number: *number, key: constants.key(name).at(place)?, is_numeric })
        });
        Ok(Self { groups: groups.collect::<Result<_, Problem>>()?, pattern })
    }

    /// Returns the text that has matched, which is `text` as valid UTF-8.
    #[inline]
    pub fn find(&mut self, event: &mut Event, text: Span) -> Result<Option<Span>, MatchLimit> {
        let text = event.valid_text(text);
        let matched = self.pattern.find(Subject::new(event.bytes(text), event.patterns), 0);
        event.patterns.has_hit_limit |= matched.is_err();
        Ok(matched?.then_some(text))
    }

    /// Gives `set` each group that took part in the last match, which was of `text`.
    #[inline]
    pub fn for_each(&self, event: &mut Event, text: Span, mut set: impl FnMut(&mut Event, Key, Value)) {
        for &Group { number, key, is_numeric } in &self.groups {
            if let Some(part) = self.pattern.group(number).map(|range| text.slice(range)) {
                set(event, key, if is_numeric { number_or_text(event, part) } else { Value::Text(part) });
            }
        }
    }
}
