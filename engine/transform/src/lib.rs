//! A pipeline's transforms, compiled, and run on one event after another.

mod auto;
mod condition;
mod edit;
mod originals;
mod parse;
pub mod pattern;
mod presets;
mod rate;
mod redact;
mod shared;
pub mod template;
mod text;
mod withheld;

pub use condition::Condition;
pub use shared::BatchKey;

use millrace_common::alarm::Alarm;
use millrace_crds::{
    Transform, TransformKind,
    report::Component,
    validation::{At, Problem},
};
use millrace_event::{Constants, Event, avro::Malformed, batch::Batch};
use std::sync::Arc;

use originals::{Effect, Originals};
use pattern::throttle::{Site, StreamThrottle, Throttle};
use shared::{SharedBatches, Transformed};
use withheld::WithheldText;

/// The transforms with a workspace to run them in. Each thread needs a clone of its own.
#[derive(Clone)]
pub struct Processor {
    steps: Vec<Step>,
    event: Event,
    originals: Originals,
    throttle: Arc<Throttle>,
    withheld: Option<Arc<WithheldText>>,
    shared: Option<Arc<SharedBatches>>,
}

#[derive(Clone)]
struct Step {
    /// Such as `transforms[2].regex`.
    name: String,
    when: Option<Condition>,
    action: Action,
    effect: Effect,
}

#[derive(Clone)]
enum Action {
    AutoParse(Box<auto::AutoParse>),
    Parse(parse::Parse),
    Timestamp(edit::Timestamp),
    Set(edit::Set),
    Rename(edit::Rename),
    Convert(edit::Convert),
    Remove(edit::Remove),
    Redact(redact::Redact),
    Drop,
    Sample(rate::Sample),
    Throttle(rate::Throttle),
}

/// Whether a batch's events have been through the transforms before.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    First,
    Repeated,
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
    fn new(
        at: usize,
        transform: &Transform,
        constants: &mut Constants,
        originals: &mut Originals,
    ) -> Result<Self, Problem> {
        Self::compile(at, transform, constants, originals).at(format_args!("spec.transforms[{at}]"))
    }

    fn compile(
        at: usize,
        transform: &Transform,
        constants: &mut Constants,
        originals: &mut Originals,
    ) -> Result<Self, Problem> {
        let kind = transform.kind()?;
        let action = match kind {
            TransformKind::Parse(spec) => auto::AutoParse::new(spec, constants).map(|it| Action::AutoParse(it.into())),
            TransformKind::Json(spec) => parse::Parse::json(spec).map(Action::Parse),
            TransformKind::Logfmt(spec) => parse::Parse::logfmt(spec).map(Action::Parse),
            TransformKind::Regex(spec) => parse::Parse::regex(spec, constants).map(Action::Parse),
            TransformKind::Timestamp(spec) => edit::Timestamp::new(spec).map(Action::Timestamp),
            TransformKind::Set(spec) => edit::Set::new(spec, constants).map(Action::Set),
            TransformKind::Rename(spec) => edit::Rename::new(spec, constants).map(Action::Rename),
            TransformKind::Convert(spec) => edit::Convert::new(spec).map(Action::Convert),
            TransformKind::Remove(spec) => edit::Remove::new(spec, originals).map(Action::Remove),
            TransformKind::Redact(spec) => redact::Redact::new(spec, originals).map(Action::Redact),
            TransformKind::Drop(_) if transform.when.is_none() => {
                Err("needs a when, or it would drop every event".into())
            }
            TransformKind::Drop(_) => Ok(Action::Drop),
            TransformKind::Sample(spec) => rate::Sample::new(spec, at).map(Action::Sample),
            TransformKind::Throttle(spec) => rate::Throttle::new(spec).map(Action::Throttle),
        };
        Ok(Self {
            name: format!("transforms[{at}].{}", kind.name()),
            action: action.at(kind.name())?,
            when: transform.when.as_ref().map(Condition::new).transpose().at("when")?,
            effect: originals.effect_of(transform),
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

    #[inline]
    fn apply(&mut self, event: &mut Event, originals: &mut Originals) -> Result<(), Failure> {
        match (&mut self.action, &self.effect) {
            (Action::AutoParse(action), effect) => {
                let text = action.apply(event, !originals.has_secrets());
                if let (&Effect::Parses(original), true) = (effect, originals.has_secrets()) {
                    originals.note_parsed(event, original, text);
                }
                Ok(())
            }
            (Action::Parse(action), &Effect::Parses(original)) if originals.has_secrets() => {
                let (result, text) = action.apply_tracked(event);
                originals.note_parsed(event, original, text);
                result
            }
            (Action::Parse(action), _) => action.apply(event),
            (Action::Timestamp(action), _) => action.apply(event),
            (Action::Set(action), _) => action.apply(event),
            (Action::Rename(action), _) => action.apply(event),
            (Action::Convert(action), _) => action.apply(event),
            (Action::Remove(action), _) => action.apply(event, originals),
            (Action::Redact(action), _) => action.apply(event, originals),
            (Action::Drop | Action::Sample(_) | Action::Throttle(_), _) => Ok(()),
        }
    }
}

impl Processor {
    pub fn new(transforms: &[Transform]) -> Result<Self, Problem> {
        let mut constants = Constants::default();
        let mut originals = Originals::new(transforms);
        let compile = |(at, transform)| Step::new(at, transform, &mut constants, &mut originals);
        let steps = transforms.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
        Ok(Self {
            steps,
            event: Event::new(constants),
            originals,
            throttle: Arc::default(),
            withheld: None,
            shared: None,
        })
    }

    /// Makes it a fault of `pipeline` when a stream's events keep running a pattern into its limit, or text is withheld.
    pub fn raising_faults(self, pipeline: &str) -> Self {
        let alarm = Alarm::new(pipeline, Component::Other("patterns".into()));
        let withheld = Some(WithheldText::new(pipeline).into());
        Self { throttle: Throttle::with_alarm(alarm).into(), withheld, ..self }
    }

    /// Lets the clones of this many sinks use each other's results, within `memory` bytes.
    pub fn shared_by(self, sinks: usize, memory: usize) -> Self {
        // A sink's buckets must see all of its events.
        let has_throttle = self.steps.iter().any(|step| matches!(step.action, Action::Throttle(_)));
        let is_shared = sinks > 1 && self.has_steps() && !has_throttle;
        Self { shared: is_shared.then(|| SharedBatches::new(sinks, memory).into()), ..self }
    }

    /// A clone whose `throttle` steps count by themselves, for one who reads all events again.
    pub fn apart(&self) -> Self {
        let mut clone = self.clone();
        for step in &mut clone.steps {
            if let Action::Throttle(throttle) = &mut step.action {
                throttle.start_apart();
            }
        }
        clone
    }

    /// The first problem of each transform.
    pub fn problems(transforms: &[Transform]) -> impl Iterator<Item = Problem> {
        let mut constants = Constants::default();
        let mut originals = Originals::new(transforms);
        let compile = move |(at, transform)| Step::new(at, transform, &mut constants, &mut originals).err();
        transforms.iter().enumerate().filter_map(compile)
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
    pub fn process(&mut self, batch: &Batch, visit: impl FnMut(&mut Event, Disposition)) -> Result<(), Malformed> {
        self.process_in(Pass::First, batch, visit)
    }

    /// For a sink that reads a batch for the first time. It takes another's results if there are any.
    #[inline]
    pub fn process_first(
        &mut self,
        key: BatchKey,
        batch: &Batch,
        mut visit: impl FnMut(&mut Event, Disposition),
    ) -> Result<(), Malformed> {
        let Some((shared, slot)) = self.shared.clone().and_then(|shared| shared.slot(key).map(|slot| (shared, slot)))
        else {
            return self.process(batch, visit);
        };
        let mut own_outcome = None;
        let transformed = slot.get_or_init(|| {
            let mut kept = Some(Transformed::default());
            let outcome = own_outcome.insert(self.process(batch, |event, disposition| {
                kept.take_if(|kept| kept.events.size() > shared.largest_batch());
                if let Some(Transformed { events, dispositions }) = &mut kept {
                    events.push(event);
                    dispositions.push(disposition);
                }
                visit(event, disposition);
            }));
            shared.note_filled(key, kept.as_ref().map_or(0, |kept| kept.events.size()));
            kept.filter(|_| outcome.is_ok())
        });
        match (own_outcome, transformed) {
            (Some(outcome), _) => outcome,
            (None, Some(transformed)) => self.replay(batch, transformed, visit),
            (None, None) => self.process(batch, visit),
        }
    }

    fn replay(
        &mut self,
        batch: &Batch,
        transformed: &Transformed,
        mut visit: impl FnMut(&mut Event, Disposition),
    ) -> Result<(), Malformed> {
        let Self { event, throttle, .. } = self;
        let mut of_stream = None;
        let mut dispositions = transformed.dispositions.iter();
        event.read_snapshot(batch, &transformed.events, |event| {
            let throttle = of_stream.get_or_insert_with(|| StreamThrottle::new(throttle, event.envelope()));
            let disposition = *dispositions.next().expect("each event has one");
            throttle.run(Site::Sinks, event, |event| visit(event, disposition));
        })
    }

    /// For a batch that this sink has been shown before. No `throttle` drops any event, so the caller must leave out those
    /// that it was not shown then.
    pub fn process_again(
        &mut self,
        batch: &Batch,
        visit: impl FnMut(&mut Event, Disposition),
    ) -> Result<(), Malformed> {
        self.process_in(Pass::Repeated, batch, visit)
    }

    #[inline]
    fn process_in(
        &mut self,
        pass: Pass,
        batch: &Batch,
        mut visit: impl FnMut(&mut Event, Disposition),
    ) -> Result<(), Malformed> {
        let Self { steps, event, originals, throttle, withheld, .. } = self;
        let mut of_stream = None;
        event.read_batch(batch, |event| {
            let throttle = of_stream.get_or_insert_with(|| {
                for step in steps.iter_mut() {
                    if let Action::AutoParse(parse) = &mut step.action {
                        parse.begin_batch(event.envelope());
                    }
                }
                StreamThrottle::new(throttle, event.envelope())
            });
            let disposition = match steps.is_empty() {
                true => Disposition::Kept,
                false => Self::transform(steps, event, originals, throttle, pass),
            };
            if let (bytes @ 1.., Disposition::Kept, Some(withheld)) =
                (originals.withheld_bytes(), disposition, &withheld)
            {
                withheld.note(bytes, event.envelope());
            }
            throttle.run(Site::Sinks, event, |event| visit(event, disposition));
        })
    }

    fn transform(
        steps: &mut [Step],
        event: &mut Event,
        originals: &mut Originals,
        throttle: &mut StreamThrottle,
        pass: Pass,
    ) -> Disposition {
        let is_tracked = originals.has_secrets();
        if is_tracked {
            originals.begin_event(event);
        }
        for (at, step) in steps.iter_mut().enumerate() {
            let applies = throttle.run(Site::When(at), event, |event| step.applies_to(event));
            let mut has_hit_limit = event.patterns.has_hit_limit;
            let result = match &step.action {
                _ if !applies => Ok(()),
                Action::Drop => return Disposition::Dropped(at),
                Action::Sample(sample) if !sample.keeps(event) => return Disposition::Dropped(at),
                Action::Throttle(rate) if pass == Pass::First && !rate.keeps(event) => return Disposition::Dropped(at),
                _ => throttle.run(Site::Action(at), event, |event| step.apply(event, originals)),
            };
            has_hit_limit |= event.patterns.has_hit_limit;
            match &step.effect {
                Effect::Parses(_) if has_hit_limit => originals.note_undecided(),
                effect if is_tracked && applies => originals.note_applied(effect),
                _ => {}
            }
            if let Err(failure) = result {
                event.note_error(format_args!("{}: {failure}", step.name));
            }
        }
        Disposition::Kept
    }
}

#[cfg(test)]
mod secret_tests;
#[cfg(test)]
mod tests;
