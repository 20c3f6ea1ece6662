//! Fluentd's syntax, old and new, as flat settings.
//!
//! `<match a>` is the key part `#N.match`, where N is its line, and its argument is the setting `@arg` in it.

use crate::import::{Note, properties::Entry, settings::Section, syntax::comment_start};

const MAX_DEPTH: usize = 32;

/// The directives that have begun and not ended, each with its line.
#[derive(Default)]
struct OpenDirectives<'a>(Vec<(usize, &'a str)>);

impl<'a> OpenDirectives<'a> {
    fn open(&mut self, line: usize, name: &'a str) -> Result<(), Note> {
        if self.0.len() == MAX_DEPTH {
            return Err(Note::error(line, format!("directives are nested over {MAX_DEPTH} deep")));
        }
        self.0.push((line, name));
        Ok(())
    }

    fn close(&mut self, line: usize, name: &str) -> Result<(), Note> {
        match self.0.pop() {
            Some((_, open)) if open.eq_ignore_ascii_case(name) => Ok(()),
            Some((at, open)) => {
                Err(Note::error(line, format!("</{name}> comes before the end of line {at}'s <{open}>")))
            }
            None => Err(Note::error(line, format!("</{name}> ends nothing"))),
        }
    }

    fn key_prefix(&self) -> String {
        self.0.iter().map(|(line, name)| format!("#{line}.{name}.")).collect()
    }
}

pub fn parse(text: &str) -> Result<Vec<Entry>, Note> {
    let text = text.replace("\r\n", "\n");
    let mut entries = Vec::new();
    let mut directives = OpenDirectives::default();
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    while let Some((line, content)) = lines.next() {
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let is_directive = content.starts_with('<');
        let (key, mut value) = if is_directive {
            let Some(tag) = without_comment(&content[1..]).strip_suffix('>').map(str::trim) else {
                return Err(Note::error(line, "this directive has no closing >"));
            };
            if let Some(name) = tag.strip_prefix('/') {
                directives.close(line, name)?;
                continue;
            }
            let (name, argument) = tag.split_once(char::is_whitespace).unwrap_or((tag, ""));
            directives.open(line, name)?;
            ("@arg", argument.trim().to_owned())
        } else {
            key_and_value(content)
        };
        // An array or a hash may go on over further lines.
        while is_open_list(&value) || !is_directive && matches!(value.as_str(), "[" | "{") {
            let Some((_, more)) = lines.next() else {
                return Err(Note::error(line, format!("the value of {key} has no end")));
            };
            value += without_comment(more);
        }
        entries.push(Entry { line, key: directives.key_prefix() + key, value });
    }
    match directives.0.pop() {
        Some((line, name)) => Err(Note::error(line, format!("<{name}> has no </{name}>"))),
        None => Ok(entries),
    }
}

/// A setting with no value is a flag that is on.
fn key_and_value(line: &str) -> (&str, String) {
    match line.split_once(char::is_whitespace) {
        Some((key, value)) => (key, unquoted(value.trim())),
        None => (line, "true".into()),
    }
}

fn is_open_list(value: &str) -> bool {
    (value.starts_with("[\"") || value.starts_with("{\"")) && !value.ends_with([']', '}'])
}

fn without_comment(text: &str) -> &str {
    text[..comment_start(text).unwrap_or(text.len())].trim_end()
}

fn unquoted(value: &str) -> String {
    let Some(quote @ ('"' | '\'')) = value.chars().next() else { return without_comment(value).into() };
    let mut out = String::new();
    let mut characters = value[1..].chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            _ if character == quote => break,
            ('\\', '"') => out.extend(characters.next().map(unescaped)),
            ('\\', _) if characters.as_str().starts_with(['\'', '\\']) => out.extend(characters.next()),
            _ => out.push(character),
        }
    }
    out
}

fn unescaped(letter: char) -> char {
    match letter {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        other => other,
    }
}

pub struct Directive<'a> {
    pub name: String,
    pub argument: &'a str,
    pub settings: Section<'a>,
}

impl<'a> Directive<'a> {
    pub fn kind(&self) -> &'a str {
        self.settings.any(&["@type", "type"]).map_or("", |setting| setting.value)
    }

    /// What to name its source or sink.
    pub fn id(&self) -> &'a str {
        self.settings.any(&["@id", "id"]).map_or(self.kind(), |setting| setting.value)
    }

    /// Such as `<match a.**> of type file`.
    pub fn origin(&self) -> String {
        format!("<{}> of type {}", format!("{} {}", self.name, self.argument).trim(), self.kind())
    }

    pub fn ok_or_skip<T>(&self, result: Result<T, String>) -> Option<T> {
        self.settings.ok_or_skip(&self.origin(), result)
    }
}

/// The directives directly inside a section that have one of these names, in order.
pub fn children<'a>(section: &Section<'a>, names: &[&str]) -> Vec<Directive<'a>> {
    let mut directives = Vec::new();
    for position in section.names().into_iter().filter(|name| name.starts_with('#')) {
        let at_position = section.section(position);
        let Some(name) = at_position.names().first().map(|name| name.to_ascii_lowercase()) else { continue };
        if names.contains(&name.as_str()) {
            let settings = at_position.section(&name);
            let argument = settings.get("@arg").map_or("", |setting| setting.value);
            directives.push(Directive { name, argument, settings });
        }
    }
    directives
}

pub fn child<'a>(section: &Section<'a>, name: &str) -> Option<Directive<'a>> {
    children(section, &[name]).pop()
}

/// `a, b` or `["a", "b"]`.
pub fn list(value: &str) -> Vec<String> {
    serde_json::from_str(value).unwrap_or_else(|_| value.split(',').map(|item| item.trim().into()).collect())
}
