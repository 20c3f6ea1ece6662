//! Replaces matches in an event's keys and values, at any depth. Text that cannot be searched is replaced whole.

use millrace_crds::{
    RedactPreset, RedactTransform,
    validation::{At, Problem},
};
use millrace_event::{Event, Field, FieldPath, Span, Value, json, limits};

use super::{Failure, presets};
use crate::pattern::{MatchLimit, Pattern, Subject};

#[derive(Clone)]
pub(super) struct Redact {
    field: Option<FieldPath>,
    pattern: Box<Pattern>,
    /// Literal text, each followed by a group of the match, if any.
    with: Vec<(String, Option<usize>)>,
    check_digit: bool,
    failed: bool,
    replaced: Vec<u8>,
}

impl Redact {
    pub fn new(spec: &RedactTransform) -> Result<Self, Problem> {
        let pattern = match (&spec.pattern, spec.preset) {
            (Some(pattern), None) => Pattern::new(pattern).at("pattern")?,
            (None, Some(preset)) => Pattern::new(presets::redacting(preset)).at("preset")?,
            _ => return Err("needs exactly one of: pattern, preset".into()),
        };
        let mut with = Vec::new();
        let mut literal = String::new();
        let mut characters = spec.with.chars().peekable();
        while let Some(character) = characters.next() {
            let after_dollar = characters.next_if(|&next| character == '$' && matches!(next, '$' | '1'..='9'));
            match after_dollar.and_then(|next| next.to_digit(10)).map(|group| group as usize) {
                Some(group) if group >= pattern.names().len() => {
                    return Err(Problem::new("with", format!("the pattern has no group {group}; write $$ for a $")));
                }
                Some(group) => with.push((std::mem::take(&mut literal), Some(group))),
                None => literal.push(character),
            }
        }
        with.push((literal, None));
        let field = spec.field.as_deref().map(FieldPath::new).transpose().at("field")?;
        if field.as_ref().is_some_and(FieldPath::is_metadata) {
            return Err(Problem::new("field", "metadata cannot be redacted; use remove"));
        }
        let check_digit = spec.preset == Some(RedactPreset::Card);
        Ok(Self { field, pattern: pattern.into(), with, check_digit, failed: false, replaced: Vec::new() })
    }

    pub fn apply(&mut self, event: &mut Event) -> Result<(), Failure> {
        event.withhold_line();
        if let Some(path) = self.field.take() {
            if let Some(value) = event.get(&path).and_then(|value| self.in_value(event, value)) {
                event.replace(&path, value);
            }
            self.field = Some(path);
        } else {
            event.map_fields(|event, Field { key, value }| Field {
                key: self.in_key(event, key).unwrap_or(key),
                value: self.in_value(event, value).unwrap_or(value),
            });
        }
        match std::mem::take(&mut self.failed) {
            true => Err(format!("{MatchLimit}, so the whole value was replaced").into()),
            false => Ok(()),
        }
    }

    /// Only data can be secret. A key that is one word is a name, as `token` is, and a pattern such as `\d+` is
    /// not meant for the `4` of `ipv4`.
    fn in_key(&mut self, event: &mut Event, key: Span) -> Option<Span> {
        if is_name(event.bytes(key)) {
            return None;
        }
        let text = event.store_with(|event, out| out.extend(json::key_text(event.bytes(key), &mut Vec::new())));
        self.in_text(event, text).map(|text| event.key_from_text(text))
    }

    fn in_value(&mut self, event: &mut Event, value: Value) -> Option<Value> {
        match value {
            Value::Json(json) if matches!(event.bytes(json), [b'{' | b'[', ..]) => {
                self.in_json(event, json).map(Value::Json)
            }
            _ => {
                let text = event.text(value);
                self.in_text(event, text).map(Value::Text)
            }
        }
    }

    /// Goes through the strings and numbers of valid JSON, without recursion.
    fn in_json(&mut self, event: &mut Event, json: Span) -> Option<Span> {
        let mut rewritten = Vec::new();
        let mut copied = 0;
        let mut at = 0;
        while let Some(token) = next_scalar(event.bytes(json), at) {
            at = token.end;
            let is_key = event.bytes(json)[at..].trim_ascii_start().starts_with(b":");
            let text = event.text(Value::Json(json.slice(token.clone())));
            if is_key && is_name(event.bytes(text)) {
                continue;
            }
            if let Some(replaced) = self.in_text(event, text) {
                rewritten.extend_from_slice(&event.bytes(json)[copied..token.start]);
                json::quote(&mut rewritten, event.bytes(replaced));
                copied = at;
            }
        }
        (copied > 0).then(|| {
            rewritten.extend_from_slice(&event.bytes(json)[copied..]);
            event.store(&rewritten)
        })
    }

    /// The text with its matches replaced, or `None` if there are none.
    fn in_text(&mut self, event: &mut Event, text: Span) -> Option<Span> {
        let text = event.valid_text(text);
        match self.replace(event.bytes(text)) {
            Ok(false) => return None,
            Ok(true) => {}
            Err(MatchLimit) => {
                self.failed = true;
                self.replaced = self.with.iter().flat_map(|(literal, _)| literal.bytes()).collect();
            }
        }
        Some(event.store(&self.replaced))
    }

    fn replace(&mut self, text: &[u8]) -> Result<bool, MatchLimit> {
        self.replaced.clear();
        let subject = Subject::new(text);
        let mut copied = 0;
        let mut from = 0;
        while from < text.len() && self.pattern.find(subject, from)? {
            let found = self.pattern.group(0).filter(|found| found.start >= from).ok_or(MatchLimit)?;
            if found.is_empty() || self.check_digit && !could_be_card(&text[found.clone()]) {
                let continuation = text.iter().skip(found.start + 1).take_while(|&&byte| byte & 0xc0 == 0x80);
                from = found.start + 1 + continuation.count();
                continue;
            }
            self.replaced.extend_from_slice(&text[copied..found.start]);
            for (literal, group) in &self.with {
                self.replaced.extend_from_slice(literal.as_bytes());
                self.replaced
                    .extend_from_slice(&text[group.and_then(|group| self.pattern.group(group)).unwrap_or(0..0)]);
            }
            if self.replaced.len() > limits::MESSAGE_BYTES {
                return Err(MatchLimit);
            }
            copied = found.end;
            from = found.end;
        }
        if copied > 0 {
            self.replaced.extend_from_slice(&text[copied..]);
        }
        Ok(copied > 0)
    }
}

fn is_name(key: &[u8]) -> bool {
    let word = key.split_last().filter(|(last, _)| last.is_ascii_digit()).map_or(key, |(_, word)| word);
    (1..=24).contains(&word.len()) && word.iter().all(|&byte| byte.is_ascii_alphabetic() || byte == b'_')
}

/// The next string or number in valid JSON.
fn next_scalar(json: &[u8], from: usize) -> Option<std::ops::Range<usize>> {
    let start = from + json[from..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
    let end = match json[start] {
        b'"' => json::closing_quote(json, start)?.0 + 1,
        _ => start + json[start..].iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count(),
    };
    Some(start..end)
}

/// Digits in a card's groups are a card. An unbroken run must also pass the Luhn check, or ids would go too.
fn could_be_card(number: &[u8]) -> bool {
    let weighted = number.iter().rev().enumerate().map(|(place, digit)| {
        let value = u32::from(digit & 15) << (place % 2);
        value / 10 + value % 10
    });
    !number.iter().all(u8::is_ascii_digit) || weighted.sum::<u32>().is_multiple_of(10)
}
