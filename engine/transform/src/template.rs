//! Text made from an event: `${field}`, `${field:-fallback}`, `$$`, and strftime of the event's time in UTC.

use jiff::{fmt::strtime::BrokenDownTime, tz::TimeZone};
use millrace_event::{Event, FieldPath, time};

#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(String),
    Field {
        path: FieldPath,
        fallback: Option<String>,
    },
    /// `text` is right for the times that, divided by `grain`, give `period`.
    Time {
        format: String,
        grain: i64,
        period: Option<i64>,
        text: String,
    },
}

/// What a template is made of, for those who must know more than its result.
pub enum Piece<'a> {
    Literal(&'a str),
    Field(&'a FieldPath),
    /// Literal text with strftime fields in it.
    Time(&'a str),
}

fn format_time(format: &str, time: i64) -> Result<String, jiff::Error> {
    BrokenDownTime::from(&time::timestamp(time).to_zoned(TimeZone::UTC)).to_string(format)
}

impl Template {
    pub fn new(mut rest: &str) -> Result<Self, String> {
        let mut template = Self { parts: Vec::new() };
        let mut literal = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            literal += before;
            let Some(reference) = after.strip_prefix('{') else {
                literal.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            template.push_literal(std::mem::take(&mut literal))?;
            let (inside, after) = reference.split_once('}').ok_or("has a ${ without its }")?;
            let (name, fallback) =
                inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text.into())));
            template.parts.push(Part::Field { path: FieldPath::new(name.trim())?, fallback });
            rest = after;
        }
        template.push_literal(literal + rest)?;
        Ok(template)
    }

    fn push_literal(&mut self, text: String) -> Result<(), String> {
        if !text.contains('%') {
            self.parts.extend((!text.is_empty()).then_some(Part::Literal(text)));
            return Ok(());
        }
        let sample = |time| {
            format_time(&text, time)
                .map_err(|_| format!("{text:?} has a % that is not a strftime field; write %% for a %"))
        };
        // An hour's first and last instants look alike unless the format shows something finer.
        let alike = |length| Ok::<_, String>(sample(0)? == sample(length - 1)?);
        let grain = if alike(3600 * time::SECOND)? {
            3600 * time::SECOND
        } else if alike(time::SECOND)? {
            time::SECOND
        } else {
            1
        };
        self.parts.push(Part::Time { format: text, grain, period: None, text: String::new() });
        Ok(())
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.parts.iter().map(|part| match part {
            Part::Literal(text) => Piece::Literal(text),
            Part::Field { path, .. } => Piece::Field(path),
            Part::Time { format, .. } => Piece::Time(format),
        })
    }

    /// The same template with fixed text in place of each stretch that has times in it.
    pub fn map_times(&self, text: impl Fn(&str) -> String) -> Self {
        let fix =
            |part: &Part| if let Part::Time { format, .. } = part { Part::Literal(text(format)) } else { part.clone() };
        Self { parts: self.parts.iter().map(fix).collect() }
    }

    /// The result if every field were `field`, to check the template's fixed parts with.
    pub fn example(&self, field: &str) -> String {
        let text = self.pieces().map(|piece| match piece {
            Piece::Literal(text) => text.into(),
            Piece::Field(_) => field.into(),
            Piece::Time(format) => format_time(format, time::now()).unwrap_or_default(),
        });
        text.collect()
    }

    /// Appends the result. A field that is missing or empty gives its fallback, or nothing.
    #[inline]
    pub fn render(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.render_with(event, out, |out, value| out.extend_from_slice(value));
    }

    /// As [`Self::render`], with each field's value written by `write_value`.
    #[inline]
    pub fn render_with(
        &mut self,
        event: &mut Event,
        out: &mut Vec<u8>,
        mut write_value: impl FnMut(&mut Vec<u8>, &[u8]),
    ) {
        for part in &mut self.parts {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field { path, fallback } => {
                    match (event.get_text(path).filter(|text| !text.is_empty()), fallback) {
                        (Some(text), _) => write_value(out, event.bytes(text)),
                        (None, Some(fallback)) => out.extend_from_slice(fallback.as_bytes()),
                        (None, None) => write_value(out, b""),
                    }
                }
                Part::Time { format, grain, period, text } => {
                    let start = period.map(|period| period * *grain);
                    if !start.is_some_and(|start| event.time >= start && event.time - start < *grain) {
                        *period = Some(event.time.max(0) / *grain);
                        *text = format_time(format, event.time).unwrap_or_default();
                    }
                    out.extend_from_slice(text.as_bytes());
                }
            }
        }
    }
}
