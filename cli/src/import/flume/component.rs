use std::fmt::Display;

use crate::import::{Severity, settings::Section};

/// A source, a sink or an interceptor.
#[derive(Clone)]
pub struct Component<'a> {
    pub name: &'a str,
    /// Its alias or its class, in lower case. Flume's own classes are without their package.
    pub kind: String,
    /// Such as `avro source r1`.
    pub origin: String,
    pub settings: Section<'a>,
}

/// Another package's class may have the same name, and do something else.
pub fn without_flumes_package(class: &str) -> &str {
    class.strip_prefix("org.apache.flume.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(class)
}

impl<'a> Component<'a> {
    pub fn new(parent: &Section<'a>, role: &str, name: &'a str) -> Self {
        let settings = parent.section(&format!("{role}s")).section(name);
        let class = settings.text("type").unwrap_or_default().trim_end_matches("$Builder");
        let class = without_flumes_package(class);
        Self {
            name,
            kind: class.to_ascii_lowercase(),
            origin: format!("{class} {role} {name}").trim().into(),
            settings,
        }
    }

    pub fn unknown_type(&self) -> String {
        if self.kind.is_empty() { "it has no type" } else { "Millrace has nothing of this type" }.into()
    }

    pub fn ok_or_skip<T>(&self, result: Result<T, String>) -> Option<T> {
        self.settings.ok_or_skip(&self.origin, result)
    }

    pub fn skip(&self, severity: Severity, reason: impl Display) {
        self.settings.skip(severity, &self.origin, reason);
    }

    pub fn warn(&self, text: impl Display) {
        self.settings.note(Severity::Warning, format_args!("{}: {text}", self.origin));
    }
}
