//! Which lines make one event.

use millrace_crds::{Multiline, MultilineMode};
use millrace_transform::pattern::Pattern;

use super::{
    lines::{Group, TRACE_TIMEOUT, Texts},
    traces,
};

#[derive(Clone)]
pub enum MultilineRule {
    None,
    StackTraces,
    StartPattern(Box<Pattern>),
}

impl MultilineRule {
    pub fn new(spec: &Multiline) -> Self {
        match (&spec.start, spec.mode) {
            (Some(start), _) => Self::StartPattern(Pattern::new(start).expect("the pipeline was validated").into()),
            (None, Some(MultilineMode::None)) => Self::None,
            (None, _) => Self::StackTraces,
        }
    }

    /// The event that begins with the first of `texts`.
    #[inline]
    pub(super) fn group(&mut self, texts: Texts) -> Group {
        match self {
            Self::None => Group::ONE_LINE,
            Self::StackTraces => traces::group(texts),
            Self::StartPattern(pattern) => {
                // A line that the pattern cannot decide on begins an event, so that it cannot swallow others.
                let mut rest = (1..).map_while(|at| texts.get(at));
                match rest.position(|text| pattern.is_match(text).unwrap_or(true)) {
                    Some(joined) => Group { lines: 1 + joined, timeout: None },
                    None => Group { lines: texts.lines.len(), timeout: Some(TRACE_TIMEOUT) },
                }
            }
        }
    }
}
