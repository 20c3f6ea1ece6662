//! A pipeline's transforms, compiled, and run on one event after another.

mod condition;
mod edit;
mod logfmt;
mod parse;
pub mod pattern;
mod presets;
mod redact;
pub mod template;

pub use condition::Condition;

use millrace_crds::{
    Transform, TransformKind,
    validation::{At, Problem},
};
use millrace_event::{Constants, Event, avro::Malformed, batch::Batch};

/// The transforms with a workspace to run them in. Each thread needs a clone of its own.
#[derive(Clone)]
pub struct Processor {
    steps: Vec<Step>,
    event: Event,
}

#[derive(Clone)]
struct Step {
    /// Such as `transforms[2].regex`.
    name: String,
    when: Option<Condition>,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Parse(parse::Parse),
    Timestamp(edit::Timestamp),
    Set(edit::Set),
    Rename(edit::Rename),
    Convert(edit::Convert),
    Remove(edit::Remove),
    Redact(redact::Redact),
    Drop,
}

/// Why a step left an event as it was. It never quotes the event.
type Failure = std::borrow::Cow<'static, str>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition {
    Kept,
    /// By the transform with this index.
    Dropped(usize),
}

impl Step {
    fn new(at: usize, transform: &Transform, constants: &mut Constants) -> Result<Self, Problem> {
        Self::compile(at, transform, constants).at(format_args!("spec.transforms[{at}]"))
    }

    fn compile(at: usize, transform: &Transform, constants: &mut Constants) -> Result<Self, Problem> {
        let kind = transform.kind()?;
        let action = match kind {
            TransformKind::Json(spec) => parse::Parse::json(spec).map(Action::Parse),
            TransformKind::Logfmt(spec) => parse::Parse::logfmt(spec).map(Action::Parse),
            TransformKind::Regex(spec) => parse::Parse::regex(spec, constants).map(Action::Parse),
            TransformKind::Timestamp(spec) => edit::Timestamp::new(spec).map(Action::Timestamp),
            TransformKind::Set(spec) => edit::Set::new(spec, constants).map(Action::Set),
            TransformKind::Rename(spec) => edit::Rename::new(spec, constants).map(Action::Rename),
            TransformKind::Convert(spec) => edit::Convert::new(spec).map(Action::Convert),
            TransformKind::Remove(spec) => edit::Remove::new(spec).map(Action::Remove),
            TransformKind::Redact(spec) => redact::Redact::new(spec).map(Action::Redact),
            TransformKind::Drop(_) if transform.when.is_none() => {
                Err("needs a when, or it would drop every event".into())
            }
            TransformKind::Drop(_) => Ok(Action::Drop),
        };
        Ok(Self {
            name: format!("transforms[{at}].{}", kind.name()),
            action: action.at(kind.name())?,
            when: transform.when.as_ref().map(Condition::new).transpose().at("when")?,
        })
    }

    #[inline]
    fn applies_to(&mut self, event: &mut Event) -> bool {
        self.when.as_mut().is_none_or(|when| {
            when.holds(event).unwrap_or_else(|limit| {
                event.note_error(format_args!("{}: when: {limit}", self.name));
                // In doubt, take out what may be secret, and otherwise change nothing.
                matches!(self.action, Action::Redact(_) | Action::Remove(_))
            })
        })
    }
}

impl Processor {
    pub fn new(transforms: &[Transform]) -> Result<Self, Problem> {
        let mut constants = Constants::default();
        let steps = transforms.iter().enumerate().map(|(at, transform)| Step::new(at, transform, &mut constants));
        Ok(Self { steps: steps.collect::<Result<_, _>>()?, event: Event::new(constants) })
    }

    /// The first problem of each transform.
    pub fn problems(transforms: &[Transform]) -> impl Iterator<Item = Problem> {
        let mut constants = Constants::default();
        transforms.iter().enumerate().filter_map(move |(at, transform)| Step::new(at, transform, &mut constants).err())
    }

    /// The fields that a valid `regex` transform can make.
    pub fn captured_fields(spec: &millrace_crds::RegexTransform) -> Vec<String> {
        parse::groups(spec).map(|(_, groups)| groups.into_iter().map(|(_, name)| name).collect()).unwrap_or_default()
    }

    /// That of the last batch.
    pub fn envelope(&self) -> &millrace_event::batch::Envelope {
        self.event.envelope()
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Transforms each event of `batch` and shows it to `visit`.
    #[inline]
    pub fn process(&mut self, batch: &Batch, mut visit: impl FnMut(&mut Event, Disposition)) -> Result<(), Malformed> {
        self.event.read_batch(batch, |event| {
            let disposition =
                if self.steps.is_empty() { Disposition::Kept } else { Self::transform(&mut self.steps, event) };
            visit(event, disposition);
        })
    }

    fn transform(steps: &mut [Step], event: &mut Event) -> Disposition {
        for (at, step) in steps.iter_mut().enumerate() {
            if !step.applies_to(event) {
                continue;
            }
            let result = match &mut step.action {
                Action::Parse(action) => action.apply(event),
                Action::Timestamp(action) => action.apply(event),
                Action::Set(action) => action.apply(event),
                Action::Rename(action) => action.apply(event),
                Action::Convert(action) => action.apply(event),
                Action::Remove(action) => action.apply(event),
                Action::Redact(action) => action.apply(event),
                Action::Drop => return Disposition::Dropped(at),
            };
            if let Err(failure) = result {
                event.note_error(format_args!("{}: {failure}", step.name));
            }
        }
        Disposition::Kept
    }
}

#[cfg(test)]
mod tests;
