//! A configuration's settings, each of which must end up used or reported.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fmt::Display,
    str::FromStr,
};

use super::{
    note::{Lines, Note, Severity},
    properties::Entry,
    syntax::comment_start,
};

pub struct Settings {
    /// By key in lower case, and then by line.
    entries: Vec<TrackedEntry>,
    notes: RefCell<Vec<Note>>,
    lines: Lines,
}

struct TrackedEntry {
    lowercase_key: String,
    entry: Entry,
    is_used: Cell<bool>,
}

/// The settings whose keys begin alike.
#[derive(Clone)]
pub struct Section<'a> {
    settings: &'a Settings,
    prefix: String,
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    settings: &'a Settings,
    pub line: usize,
    pub key: &'a str,
    pub value: &'a str,
    entry: &'a Entry,
}

/// For the variable of the environment that is to hold a secret.
pub fn variable_name(words: &str) -> String {
    words.trim().to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

impl Settings {
    pub fn new(entries: impl IntoIterator<Item = Entry>, lines: Lines) -> Self {
        let track = |entry: Entry| TrackedEntry {
            lowercase_key: entry.key.to_ascii_lowercase(),
            entry,
            is_used: Cell::new(false),
        };
        let mut entries: Vec<_> = entries.into_iter().map(track).collect();
        entries.sort_by(|left, right| left.lowercase_key.cmp(&right.lowercase_key));
        Self { entries, notes: RefCell::default(), lines }
    }

    pub fn root(&self) -> Section<'_> {
        Section { settings: self, prefix: String::new() }
    }

    pub fn note(&self, line: usize, severity: Severity, text: impl Display) {
        self.notes.borrow_mut().push(Note { line, severity, text: text.to_string() });
    }

    /// In the order of the lines, with one for each setting that nothing took.
    pub fn finish(&self) -> Vec<Note> {
        self.root().report_unused(Severity::NotCarriedOver, "Millrace has no such setting");
        let mut notes = self.notes.take();
        notes.sort();
        notes.dedup();
        notes
    }
}

impl<'a> Section<'a> {
    pub fn section(&self, name: &str) -> Self {
        Self { prefix: format!("{}{}.", self.prefix, name.to_ascii_lowercase()), ..*self }
    }

    fn entries(&self, start: &str) -> &'a [TrackedEntry] {
        let all = &self.settings.entries;
        let start = self.prefix.clone() + &start.to_ascii_lowercase();
        let rest = &all[all.partition_point(|tracked| tracked.lowercase_key < start)..];
        &rest[..rest.partition_point(|tracked| tracked.lowercase_key.starts_with(&start))]
    }

    fn setting(&self, entry: &'a Entry) -> Setting<'a> {
        Setting { settings: self.settings, line: entry.line, key: &entry.key, value: &entry.value, entry }
    }

    pub fn exists(&self) -> bool {
        !self.entries("").is_empty()
    }

    pub fn line(&self) -> usize {
        self.entries("").iter().map(|tracked| tracked.entry.line).min().unwrap_or(1)
    }

    /// The next part of each key, as it was spelled, in the order of the lines.
    pub fn names(&self) -> Vec<&'a str> {
        self.distinct(|rest| rest.split('.').next().unwrap_or(rest))
    }

    /// The whole rest of each key.
    pub fn keys(&self) -> Vec<&'a str> {
        self.distinct(|rest| rest)
    }

    fn distinct(&self, part_of_key: impl Fn(&'a str) -> &'a str) -> Vec<&'a str> {
        let entries = self.entries("").iter().map(|tracked| &tracked.entry);
        let mut parts: Vec<_> =
            entries.map(|entry| (entry.line, part_of_key(&entry.key[self.prefix.len()..]))).collect();
        parts.sort();
        let mut seen = HashSet::new();
        parts.into_iter().map(|(_, part)| part).filter(|part| seen.insert(*part)).collect()
    }

    /// Takes a setting. Of several the last counts, and an empty one is absent.
    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        let setting = self.take(key)?;
        for (severity, remark) in &setting.entry.remarks {
            setting.note(*severity, remark);
        }
        if setting.value.is_empty() { None } else { Some(setting) }
    }

    /// For a setting whose value is not carried over, so that the variables in it do not matter.
    pub fn take(&self, key: &str) -> Option<Setting<'a>> {
        let key_length = self.prefix.len() + key.len();
        let mut matching = Vec::new();
        for tracked in self.entries(key).iter().take_while(|tracked| tracked.lowercase_key.len() == key_length) {
            tracked.is_used.set(true);
            matching.push(self.setting(&tracked.entry));
        }
        // Keys that are data, such as header values, can differ in case alone.
        let has_same_case = |setting: &Setting| setting.key.ends_with(key);
        if self.prefix.contains("selector.") && matching.iter().any(has_same_case) {
            matching.retain(has_same_case);
        }
        let last = matching.pop()?;
        for earlier in matching.into_iter().filter(|earlier| earlier.value != last.value) {
            earlier.note(
                Severity::NotCarriedOver,
                format_args!("line {} sets it again", self.settings.lines.describe(last.line)),
            );
        }
        Some(last)
    }

    /// Takes a setting that makes no difference, without a note.
    pub fn ignore(&self, key: &str) {
        self.take(key);
    }

    /// The first of these that is set.
    pub fn any(&self, keys: &[&str]) -> Option<Setting<'a>> {
        keys.iter().find_map(|key| self.get(key))
    }

    /// `key`, or else with a warning the `misspelling` that people write for it.
    pub fn get_or_misspelled(&self, key: &str, misspelling: &str) -> Option<Setting<'a>> {
        if let Some(setting) = self.get(key) {
            return Some(setting);
        }
        let setting = self.get(misspelling)?;
        setting.warn(format_args!("taken as {key}"));
        Some(setting)
    }

    /// The items of a list, which are none if it is not set.
    pub fn list(&self, key: &str) -> Vec<&'a str> {
        self.get(key).map(|setting| setting.list()).unwrap_or_default()
    }

    /// Whether a flag that is off by default is on.
    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key).map(|setting| setting.text())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.number()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let setting = self.get(key)?;
        match setting.text().to_ascii_lowercase().as_str() {
            "true" | "yes" => Some(true),
            "false" | "no" => Some(false),
            _ => setting.reject("it is neither true nor false"),
        }
    }

    /// Fails with what a component lacks.
    pub fn require(&self, key: &str) -> Result<Setting<'a>, String> {
        self.get(key).ok_or_else(|| format!("it has no {key}"))
    }

    /// Reports the settings of these names, and those below them, as tuning that Millrace does by itself.
    pub fn report_tuning(&self, keys: &str) {
        const REASON: &str = "Millrace sees to this by itself";
        for key in keys.split_whitespace() {
            // It may have been left out with its component.
            let is_reported = self.entries(key).first().is_some_and(|tracked| tracked.is_used.get());
            if let Some(setting) = self.take(key).filter(|_| !is_reported) {
                setting.note(Severity::NotNeeded, REASON);
            }
            self.section(key).report_unused(Severity::NotNeeded, REASON);
        }
    }

    /// Says this of each of these settings that is there.
    pub fn report(&self, keys: &str, severity: Severity, text: &str) {
        keys.split_whitespace().filter_map(|key| self.take(key)).for_each(|setting| setting.note(severity, text));
    }

    /// Reports every setting that is still unused.
    pub fn report_unused(&self, severity: Severity, reason: impl Display) {
        for tracked in self.entries("") {
            if !tracked.is_used.replace(true) {
                self.setting(&tracked.entry).note(severity, &reason);
            }
        }
    }

    /// Reports the whole section, which is the component `origin`, as left out.
    pub fn skip(&self, severity: Severity, origin: &str, reason: impl Display) {
        self.note(severity, format_args!("{origin}: {reason}"));
        let line = self.settings.lines.describe(self.line());
        self.report_unused(severity.max(Severity::NotCarriedOver), format_args!("it goes with line {line}"));
    }

    /// Skips it if translating it failed.
    pub fn ok_or_skip<T>(&self, origin: &str, result: Result<T, String>) -> Option<T> {
        if let Err(reason) = &result {
            self.skip(Severity::NeedsWork, origin, format_args!("left out, since {reason}"));
        }
        result.ok()
    }

    pub fn note(&self, severity: Severity, text: impl Display) {
        self.settings.note(self.line(), severity, text);
    }
}

impl<'a> Setting<'a> {
    /// Names the key but not the value, which may be a password.
    pub fn note(&self, severity: Severity, text: impl Display) {
        let parts: Vec<_> = self.key.split('.').filter(|part| !part.starts_with('#') && *part != "@arg").collect();
        self.settings.note(self.line, severity, format_args!("{}: {text}", parts.join(".")));
    }

    pub fn variable(&self) -> Option<&'a str> {
        self.entry.variable.as_deref()
    }

    pub fn warn(&self, text: impl Display) {
        self.note(Severity::Warning, text);
    }

    pub fn reject<T>(&self, reason: impl Display) -> Option<T> {
        self.note(Severity::NotCarriedOver, reason);
        None
    }

    /// The value without a comment after it, for a setting in which `#` means nothing.
    pub fn text(&self) -> &'a str {
        let Some(start) = comment_start(self.value) else { return self.value };
        self.warn("what follows # is taken as a comment");
        self.value[..start].trim_end()
    }

    pub fn list(&self) -> Vec<&'a str> {
        let is_separator = |character: char| character.is_whitespace() || character == ',';
        self.text().split(is_separator).filter(|item| !item.is_empty()).collect()
    }

    pub fn number<T: FromStr>(&self) -> Option<T> {
        self.text().parse().ok().or_else(|| self.reject("it is not a whole number in range"))
    }
}
