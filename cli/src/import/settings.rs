//! A configuration's settings, each of which must end up used or reported.

use std::{
    cell::{Cell, RefCell},
    fmt::{self, Display},
    str::FromStr,
};

use super::properties::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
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
    pub weight: Weight,
    pub text: String,
}

impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let weight = ["error", "not carried over", "warning", "not needed"][self.weight as usize];
        write!(f, "{}: {weight}: {}", self.line, self.text.replace(char::is_control, " "))
    }
}

pub struct Settings {
    /// By key in lower case, and then by line.
    entries: Vec<(String, Entry, Cell<bool>)>,
    notes: RefCell<Vec<Note>>,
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
}

impl Settings {
    pub fn new(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut entries: Vec<_> =
            entries.into_iter().map(|it| (it.key.to_ascii_lowercase(), it, Cell::new(false))).collect();
        entries.sort_by(|(left, ..), (right, ..)| left.cmp(right));
        Self { entries, notes: RefCell::default() }
    }

    pub fn root(&self) -> Section<'_> {
        Section { settings: self, prefix: String::new() }
    }

    pub fn note(&self, line: usize, weight: Weight, text: impl Display) {
        self.notes.borrow_mut().push(Note { line, weight, text: text.to_string() });
    }

    /// In the order of the lines, with one for each setting that nothing took.
    pub fn finish(&self) -> Vec<Note> {
        self.root().give_up(Weight::NotCarriedOver, "Millrace has no such setting");
        let mut notes = self.notes.take();
        notes.sort();
        notes.dedup();
        notes
    }
}

impl<'a> Section<'a> {
    pub fn within(&self, name: &str) -> Self {
        Self { prefix: format!("{}{}.", self.prefix, name.to_ascii_lowercase()), ..*self }
    }

    fn entries(&self, start: &str) -> &'a [(String, Entry, Cell<bool>)] {
        let all = &self.settings.entries;
        let start = self.prefix.clone() + &start.to_ascii_lowercase();
        let rest = &all[all.partition_point(|(key, ..)| *key < start)..];
        &rest[..rest.partition_point(|(key, ..)| key.starts_with(&start))]
    }

    fn setting(&self, entry: &'a Entry) -> Setting<'a> {
        Setting { settings: self.settings, line: entry.line, key: &entry.key, value: &entry.value }
    }

    pub fn exists(&self) -> bool {
        !self.entries("").is_empty()
    }

    pub fn line(&self) -> usize {
        self.entries("").iter().map(|(_, entry, _)| entry.line).min().unwrap_or(1)
    }

    /// The next part of each key, as it was spelled, in the order of the lines.
    pub fn names(&self) -> Vec<&'a str> {
        self.keys(|rest| rest.split('.').next().unwrap_or(rest))
    }

    /// The whole rest of each key.
    pub fn rests(&self) -> Vec<&'a str> {
        self.keys(|rest| rest)
    }

    fn keys(&self, part: impl Fn(&'a str) -> &'a str) -> Vec<&'a str> {
        let mut all: Vec<_> =
            self.entries("").iter().map(|(_, it, _)| (it.line, part(&it.key[self.prefix.len()..]))).collect();
        all.sort();
        let mut seen = std::collections::HashSet::new();
        all.into_iter().map(|(_, name)| name).filter(|name| seen.insert(*name)).collect()
    }

    /// Takes a setting. Of several the last counts, and an empty one is absent.
    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        let same = self.entries(key).iter().take_while(|(whole, ..)| whole.len() == self.prefix.len() + key.len());
        let mut same: Vec<_> = same.map(|(_, entry, is_used)| (is_used.set(true), self.setting(entry)).1).collect();
        // Keys that are data, such as header values, can differ in case alone.
        if same.iter().any(|it| it.key.ends_with(key)) && self.prefix.contains("selector.") {
            same.retain(|it| it.key.ends_with(key));
        }
        let last = same.pop()?;
        for earlier in same.into_iter().filter(|earlier| earlier.value != last.value) {
            earlier.note(Weight::NotCarriedOver, format_args!("line {} sets it again", last.line));
        }
        Some(last).filter(|it| !it.value.is_empty())
    }

    /// The first of these that is set.
    pub fn any(&self, keys: &[&str]) -> Option<Setting<'a>> {
        keys.iter().find_map(|key| self.get(key))
    }

    /// `right`, or else with a warning the `slip` that people write for it.
    pub fn or_slip(&self, right: &str, slip: &str) -> Option<Setting<'a>> {
        self.get(right).or_else(|| self.get(slip).inspect(|it| it.warn(format_args!("taken as {right}"))))
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key).map(|it| it.word())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.number()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let setting = self.get(key)?;
        match setting.word().to_ascii_lowercase().as_str() {
            "true" | "yes" => Some(true),
            "false" | "no" => Some(false),
            _ => setting.refuse("it is neither true nor false"),
        }
    }

    /// Fails with what a component lacks.
    pub fn need(&self, key: &str) -> Result<Setting<'a>, String> {
        self.get(key).ok_or_else(|| format!("it has no {key}"))
    }

    /// Reports the settings of these names, and those below them, as tuning that Millrace does by itself.
    pub fn tuning(&self, keys: &str) {
        const REASON: &str = "Millrace sees to this by itself";
        for key in keys.split_whitespace() {
            self.get(key).inspect(|it| it.note(Weight::NotNeeded, REASON));
            self.within(key).give_up(Weight::NotNeeded, REASON);
        }
    }

    /// Reports every setting that is still unused.
    pub fn give_up(&self, weight: Weight, reason: impl Display) {
        for (_, entry, _) in self.entries("").iter().filter(|(.., is_used)| !is_used.replace(true)) {
            self.setting(entry).note(weight, &reason);
        }
    }

    /// Reports the whole section, which is the component `origin`, if it cannot be carried over.
    pub fn or_give_up<T>(&self, origin: &str, result: Result<T, String>) -> Option<T> {
        let report = |reason: &String| {
            self.note(Weight::NotCarriedOver, format_args!("{origin}: {reason}"));
            self.give_up(Weight::NotCarriedOver, format_args!("it goes with line {}", self.line()));
        };
        result.inspect_err(report).ok()
    }

    pub fn note(&self, weight: Weight, text: impl Display) {
        self.settings.note(self.line(), weight, text);
    }
}

impl<'a> Setting<'a> {
    /// Names the key but not the value, which may be a password.
    pub fn note(&self, weight: Weight, text: impl Display) {
        let parts: Vec<_> = self.key.split('.').filter(|part| !part.starts_with('#') && *part != "@arg").collect();
        self.settings.note(self.line, weight, format_args!("{}: {text}", parts.join(".")));
    }

    pub fn warn(&self, text: impl Display) {
        self.note(Weight::Warning, text);
    }

    pub fn refuse<T>(&self, reason: impl Display) -> Option<T> {
        self.note(Weight::NotCarriedOver, reason);
        None
    }

    /// The value without a comment after it, for a setting in which `#` means nothing.
    pub fn word(&self) -> &'a str {
        let comment = self.value.match_indices('#').find(|(at, _)| self.value[..*at].ends_with(char::is_whitespace));
        comment.inspect(|_| self.warn("what follows # is taken as a comment"));
        comment.map_or(self.value, |(at, _)| self.value[..at].trim_end())
    }

    pub fn list(&self) -> Vec<&'a str> {
        self.word().split(|it: char| it.is_whitespace() || it == ',').filter(|it| !it.is_empty()).collect()
    }

    pub fn number<T: FromStr>(&self) -> Option<T> {
        self.word().parse().ok().or_else(|| self.refuse("it is not a whole number in range"))
    }
}
