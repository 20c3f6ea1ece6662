//! What the importer has to say about a line of a configuration.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// There is no pipeline.
    Error,
    NotCarriedOver,
    /// Carried over, with a difference or after a guess.
    Warning,
    NotNeeded,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub line: usize,
    pub severity: Severity,
    pub text: String,
}

impl Note {
    pub fn error(line: usize, text: impl Into<String>) -> Self {
        Self { line, severity: Severity::Error, text: text.into() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::NotCarriedOver => "not carried over",
            Severity::Warning => "warning",
            Severity::NotNeeded => "not needed",
        };
        write!(f, "{}: {severity}: {}", self.line, self.text.replace(char::is_control, " "))
    }
}
