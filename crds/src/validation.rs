//! What validation is made of. Each kind of source, transform and sink has its own rules.

use std::fmt;

/// Where a pipeline is to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Platform {
    Cluster,
    Host,
    /// Only what is wrong in both.
    Either,
}

pub type Checked = Result<(), Problem>;

pub fn require(holds: bool, field: &str, message: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(Problem::new(field, message)) }
}

/// Something wrong with a pipeline, and the field where it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// Such as `spec.sinks[0].elasticsearch.index`.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// The same problem, seen from the object that has the field `outer`.
    pub fn inside(self, outer: impl fmt::Display) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{outer}{dot}{}", self.field), ..self }
    }
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self::new("", message)
    }
}

impl From<&str> for Problem {
    fn from(message: &str) -> Self {
        Self::new("", message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

impl std::error::Error for Problem {}

/// Builds a [`Problem`]'s field from the inside out.
pub trait At<T> {
    fn at(self, field: impl fmt::Display) -> Result<T, Problem>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, outer: impl fmt::Display) -> Result<T, Problem> {
        self.map_err(|error| error.into().inside(outer))
    }
}
