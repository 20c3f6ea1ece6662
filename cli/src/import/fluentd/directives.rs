//! Fluentd's syntax, old and new, as flat settings.
//!
//! `<match a>` is the key part `#N.match`, where N is its line, and its argument is the setting `@arg` in it.

use crate::import::{Note, Weight, properties::Entry, settings::Section};

const DEEPEST: usize = 32;

pub fn parse(text: &str) -> Result<Vec<Entry>, Note> {
    let text = text.replace("\r\n", "\n");
    let mut entries = Vec::new();
    let mut open = Vec::<(usize, &str)>::new();
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let error = |line, text: String| Note { line, weight: Weight::Error, text };
    while let Some((line, whole)) = lines.next() {
        let tag = whole.strip_prefix('<').map(|rest| without_comment(rest).strip_suffix('>').map(str::trim));
        let (key, mut value) = match tag {
            _ if whole.is_empty() || whole.starts_with('#') => continue,
            Some(None) => return Err(error(line, "this directive has no closing >".into())),
            Some(Some(inside)) if inside.starts_with('/') => match open.pop() {
                Some((_, name)) if name.eq_ignore_ascii_case(&inside[1..]) => continue,
                Some((at, name)) => {
                    return Err(error(line, format!("<{inside}> comes before the end of line {at}'s <{name}>")));
                }
                None => return Err(error(line, format!("<{inside}> ends nothing"))),
            },
            Some(_) if open.len() == DEEPEST => {
                return Err(error(line, format!("directives are nested over {DEEPEST} deep")));
            }
            Some(Some(inside)) => {
                let (name, argument) = inside.split_once(char::is_whitespace).unwrap_or((inside, ""));
                open.push((line, name));
                ("@arg", argument.trim().to_owned())
            }
            // A setting with no value is a flag that is on.
            None => whole
                .split_once(char::is_whitespace)
                .map_or((whole, "true".into()), |(key, rest)| (key, unquoted(rest.trim()))),
        };
        // An array or a hash may go on over further lines.
        while tag.is_none() && matches!(value.as_str(), "[" | "{") || is_open_list(&value) {
            let Some((_, more)) = lines.next() else {
                return Err(error(line, format!("the value of {key} has no end")));
            };
            value += without_comment(more);
        }
        let path: String = open.iter().map(|(line, name)| format!("#{line}.{name}.")).collect();
        entries.push(Entry { line, key: path + key, value });
    }
    open.pop().map_or(Ok(entries), |(line, name)| Err(error(line, format!("<{name}> has no </{name}>"))))
}

fn is_open_list(value: &str) -> bool {
    (value.starts_with("[\"") || value.starts_with("{\"")) && !value.ends_with([']', '}'])
}

fn without_comment(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    comment.map_or(text, |(at, _)| &text[..at]).trim_end()
}

fn unquoted(value: &str) -> String {
    let Some(quote @ ('"' | '\'')) = value.chars().next() else { return without_comment(value).into() };
    let mut out = String::new();
    let mut characters = value[1..].chars();
    while let Some(character) = characters.next().filter(|&it| it != quote) {
        match (character, quote) {
            ('\\', '"') => out.extend(characters.next().map(|it| {
                [('n', '\n'), ('t', '\t'), ('r', '\r')].iter().find(|(name, _)| *name == it).map_or(it, |pair| pair.1)
            })),
            ('\\', _) if characters.as_str().starts_with(['\'', '\\']) => out.extend(characters.next()),
            _ => out.push(character),
        }
    }
    out
}

pub struct Directive<'a> {
    pub name: String,
    pub argument: &'a str,
    pub settings: Section<'a>,
}

impl<'a> Directive<'a> {
    pub fn kind(&self) -> &'a str {
        self.settings.any(&["@type", "type"]).map_or("", |it| it.value)
    }

    /// Such as `<match a.**> of type file`.
    pub fn origin(&self) -> String {
        format!("<{}> of type {}", format!("{} {}", self.name, self.argument).trim(), self.kind())
    }

    pub fn or_give_up<T>(&self, result: Result<T, String>) -> Option<T> {
        self.settings.or_give_up(&self.origin(), result)
    }
}

/// The directives directly inside a section that have one of these names, in order.
pub fn children<'a>(section: &Section<'a>, names: &[&str]) -> Vec<Directive<'a>> {
    let child = |place: &str| {
        let name = section.within(place).names().first()?.to_ascii_lowercase();
        let settings = section.within(place).within(&name);
        names.contains(&name.as_str()).then(|| Directive {
            name,
            argument: settings.get("@arg").map_or("", |it| it.value),
            settings,
        })
    };
    section.names().into_iter().filter(|place| place.starts_with('#')).filter_map(child).collect()
}

pub fn child<'a>(section: &Section<'a>, name: &str) -> Option<Directive<'a>> {
    children(section, &[name]).pop()
}

/// `a, b` or `["a", "b"]`.
pub fn list(value: &str) -> Vec<String> {
    serde_json::from_str(value).unwrap_or_else(|_| value.split(',').map(|item| item.trim().into()).collect())
}
