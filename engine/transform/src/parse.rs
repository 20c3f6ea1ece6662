//! The transforms that turn one field into many.

use millrace_crds::{
    ParseTransform, RegexTransform,
    validation::{At, Problem},
};
use millrace_event::{Constants, Event, FieldPath, Key, Span, Value, json};

use super::{Failure, logfmt, presets};
use crate::{
    originals::Text,
    pattern::{Pattern, Subject},
    text::pieces,
};

#[derive(Clone)]
pub(super) struct Parse {
    field: FieldPath,
    keep: bool,
    syntax: Syntax,
    /// Keys and values found so far. The event changes only once the whole text has parsed.
    found: Vec<(Span, Value)>,
}

#[derive(Clone)]
enum Syntax {
    Json,
    Logfmt,
    /// The pattern, and the key and the type for each of its groups that has one.
    Regex(Box<Pattern>, Vec<(usize, Key, presets::Capture)>),
}

impl Parse {
    fn new(spec: &ParseTransform, syntax: Syntax) -> Result<Self, Problem> {
        let field = FieldPath::new(&spec.field).at("field")?;
        Ok(Self { keep: spec.keep || field.is_metadata(), field, syntax, found: Vec::new() })
    }

    pub fn json(spec: &ParseTransform) -> Result<Self, Problem> {
        Self::new(spec, Syntax::Json)
    }

    pub fn logfmt(spec: &ParseTransform) -> Result<Self, Problem> {
        Self::new(spec, Syntax::Logfmt)
    }

    pub fn regex(spec: &RegexTransform, constants: &mut Constants) -> Result<Self, Problem> {
        let (pattern, groups) = groups(spec)?;
        let place = |group: usize| if pattern.names()[group].is_some() { "pattern" } else { "fields" };
        let keys = groups.iter().map(|(group, name)| {
            Ok((*group, constants.key(name).at(place(*group))?, presets::Capture::of(spec.preset, name)))
        });
        let keys = keys.collect::<Result<_, Problem>>()?;
        Self::new(&ParseTransform { field: spec.field.clone(), keep: spec.keep }, Syntax::Regex(pattern.into(), keys))
    }

    /// As [`Self::apply`], and says what has become of the text.
    pub fn apply_tracked(&mut self, event: &mut Event) -> (Result<(), Failure>, Text) {
        // A piece can begin within a secret or its name, and that would pass for pairs.
        if matches!(self.syntax, Syntax::Logfmt)
            && event.is_piece()
            && !pieces::has_whole_lines(event.bytes(event.content()))
        {
            return (Err("a piece of a line may begin within a secret".into()), Text::Unparsed);
        }
        let before = event.get(&self.field);
        let result = self.apply(event);
        let text = match (&result, &self.syntax) {
            (Err(_), _) => Text::Unparsed,
            _ if !self.keep || event.get(&self.field) != before => Text::Gone,
            (_, Syntax::Json) => Text::ValidJson,
            _ => Text::Unparsed,
        };
        (result, text)
    }

    #[inline]
    pub fn apply(&mut self, event: &mut Event) -> Result<(), Failure> {
        let text = event.get_text(&self.field).ok_or_else(|| format!("there is no field {}", self.field.name()))?;
        self.found.clear();
        let text = match &mut self.syntax {
            Syntax::Json => find_members(event, text, &mut self.found).map(|()| text)?,
            Syntax::Logfmt => logfmt::find_pairs(event, text, &mut self.found).map(|()| text)?,
            Syntax::Regex(pattern, _) => {
                let text = event.valid_text(text);
                let matched = pattern.find(Subject::new(event.bytes(text), event.patterns), 0);
                event.patterns.has_hit_limit |= matched.is_err();
                matched.map_err(|limit| limit.to_string())?.then_some(text).ok_or("the pattern does not match")?
            }
        };
        if !self.keep {
            event.remove(&self.field);
        }
        if let Syntax::Regex(pattern, keys) = &self.syntax {
            for &(group, key, capture) in keys {
                if let Some(range) = pattern.group(group) {
                    event.set(key, capture.value(event, text.slice(range)));
                }
            }
            return Ok(());
        }
        for &(key, value) in &self.found {
            let key =
                if matches!(self.syntax, Syntax::Json) { event.key_from_json(key) } else { event.key_from_text(key) };
            event.add_foreign(key, value);
        }
        event.end_foreign();
        Ok(())
    }
}

/// The pattern, and the number and name of each group that becomes a field.
pub(super) fn groups(spec: &RegexTransform) -> Result<(Pattern, Vec<(usize, String)>), Problem> {
    let pattern = match (&spec.pattern, spec.preset) {
        (Some(pattern), None) => Pattern::new(pattern).at("pattern")?,
        (None, Some(preset)) => Pattern::new(presets::parsing(preset)).at("preset")?,
        _ => return Err("needs exactly one of: pattern, preset".into()),
    };
    let unnamed = pattern.names().iter().skip(1).filter(|name| name.is_none()).count();
    if !spec.fields.is_empty() && spec.fields.len() != unnamed {
        let message = format!("names {} groups, but the pattern has {unnamed} without a name", spec.fields.len());
        return Err(Problem::new("fields", message));
    }
    let mut given = spec.fields.iter();
    let named = pattern
        .names()
        .iter()
        .enumerate()
        .skip(1)
        .filter_map(|(group, name)| Some((group, name.as_ref().or_else(|| given.next())?.clone())));
    let groups: Vec<_> = named.filter(|(_, name)| !name.is_empty()).collect();
    if groups.is_empty() {
        return Err(Problem::new("pattern", "captures no field; write (?<name>...), or name its groups in fields"));
    }
    Ok((pattern, groups))
}

#[inline]
fn find_members(event: &mut Event, text: Span, found: &mut Vec<(Span, Value)>) -> Result<(), Failure> {
    let bytes = event.bytes(text);
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err("not a JSON object".into());
    }
    let Ok(valid) = simdutf8::basic::from_utf8(bytes) else {
        let text = event.valid_text(text);
        return find_members(event, text, found);
    };
    let span = |part| text.of_part(bytes, part);
    json::members(valid, |key, value| found.push((span(key), Value::Json(span(value)))))
        .map_err(|error| error.to_string())?;
    for (_, value) in found {
        if let Value::Json(span) = *value
            && json::spans_lines(event.bytes(span))
        {
            *value = Value::Json(event.store_with(|event, out| json::on_one_line(out, event.bytes(span))));
        }
    }
    Ok(())
}
