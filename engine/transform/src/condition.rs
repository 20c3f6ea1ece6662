use millrace_crds::{
    Scalar, When,
    validation::{At, Problem},
};
use millrace_event::{Event, FieldPath};

use crate::pattern::{MatchLimit, Pattern};

/// A compiled `when`.
#[derive(Clone)]
pub enum Condition {
    /// The values are sorted.
    OneOf(FieldPath, Vec<Vec<u8>>),
    Matches(FieldPath, Box<Pattern>),
    Exists(FieldPath, bool),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
}

impl Condition {
    pub fn new(when: &When) -> Result<Self, Problem> {
        let When { field, equals, one_of, matches, glob, exists, all, any, not } = when;
        let tests = [equals.is_some(), one_of.is_some(), matches.is_some(), glob.is_some(), exists.is_some()];
        let combinations = [all.is_some(), any.is_some(), not.is_some()];
        let count = |set: &[bool]| set.iter().filter(|&&is_set| is_set).count();
        if !matches!((field, count(&tests), count(&combinations)), (Some(_), 1, 0) | (None, 0, 1)) {
            return Err(
                "needs field with exactly one of equals, in, matches, glob, exists; or exactly one of all, any, not"
                    .into(),
            );
        }
        let each = |name: &str, list: &[When]| match list {
            [] => Err(Problem::new(name, "needs at least one test")),
            _ => list.iter().enumerate().map(|(at, when)| Self::new(when).at(format_args!("{name}[{at}]"))).collect(),
        };
        let Some(field) = field else {
            return Ok(match (all, any, not) {
                (Some(list), ..) => Self::All(each("all", list)?),
                (.., Some(when)) => Self::Not(Box::new(Self::new(when).at("not")?)),
                (_, list, _) => Self::Any(each("any", list.as_deref().unwrap_or_default())?),
            });
        };
        let path = FieldPath::new(field).at("field")?;
        Ok(match (matches, glob, exists) {
            (Some(pattern), ..) => Self::Matches(path, Pattern::new(pattern).at("matches")?.into()),
            (_, Some(glob), _) => Self::Matches(path, tag_pattern(glob).at("glob")?.into()),
            (.., Some(wanted)) => Self::Exists(path, *wanted),
            _ => {
                let values = equals.iter().chain(one_of.iter().flatten());
                let mut values: Vec<_> = values.map(Scalar::text).map(String::into_bytes).collect();
                values.sort();
                Self::OneOf(path, values)
            }
        })
    }

    /// For a sink. If the test itself fails, a sink too many is better than none.
    pub fn admits(&mut self, event: &mut Event) -> bool {
        self.holds(event).inspect_err(|limit| event.note_error(format_args!("when: {limit}"))).unwrap_or(true)
    }

    pub fn holds(&mut self, event: &mut Event) -> Result<bool, MatchLimit> {
        Ok(match self {
            Self::OneOf(path, values) => event
                .get_text(path)
                .is_some_and(|text| values.binary_search_by(|value| value.as_slice().cmp(event.bytes(text))).is_ok()),
            Self::Matches(path, pattern) => match event.get_text(path) {
                Some(text) => {
                    let matched = pattern.is_match_in(event.bytes(text), event.patterns);
                    matched.inspect_err(|_| event.patterns.has_hit_limit = true)?
                }
                None => false,
            },
            Self::Exists(path, wanted) => event.get(path).is_some() == *wanted,
            Self::All(tests) => {
                return tests
                    .iter_mut()
                    .map(|test| test.holds(event))
                    .find(|it| !matches!(it, Ok(true)))
                    .unwrap_or(Ok(true));
            }
            Self::Any(tests) => {
                return tests
                    .iter_mut()
                    .map(|test| test.holds(event))
                    .find(|it| !matches!(it, Ok(false)))
                    .unwrap_or(Ok(false));
            }
            Self::Not(test) => !test.holds(event)?,
        })
    }
}

/// Fluentd's match patterns: alternatives between spaces, each a glob over dotted parts or a `/regex/`.
fn tag_pattern(globs: &str) -> Result<Pattern, String> {
    let mut alternatives = Vec::new();
    for glob in globs.split_whitespace() {
        let regex = glob.strip_prefix('/').and_then(|inner| inner.strip_suffix('/'));
        alternatives.push(regex.map_or_else(|| glob_as_regex(glob), |regex| Ok(regex.into()))?);
    }
    if alternatives.is_empty() {
        return Err("is empty".into());
    }
    Pattern::new(&format!(r"\A(?s:{})\z", alternatives.join("|")))
}

fn glob_as_regex(mut glob: &str) -> Result<String, String> {
    const PIECES: [(&str, &str); 5] =
        [(".**.", r"\.(?:.*\.)?"), (".**", r"(?:\..*)?"), ("**.", r"(?:.*\.)?"), ("**", ".*"), ("*", "[^.]*")];
    let mut regex = String::new();
    let mut depth = 0;
    while let Some(next) = glob.chars().next() {
        if let Some((piece, meaning)) = PIECES.iter().find(|(piece, _)| glob.starts_with(piece)) {
            regex += meaning;
            glob = &glob[piece.len()..];
            continue;
        }
        glob = &glob[next.len_utf8()..];
        match next {
            '{' => {
                regex += "(?:";
                depth += 1;
            }
            '}' if depth > 0 => {
                regex += ")";
                depth -= 1;
            }
            ',' if depth > 0 => regex.push('|'),
            _ if next.is_ascii_punctuation() => regex.extend(['\\', next]),
            _ => regex.push(next),
        }
    }
    if depth > 0 { Err("has a { without its }".into()) } else { Ok(regex) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_in_fluentd() {
        let check = |glob: &str, matching: &[&str], others: &[&str]| {
            let mut pattern = tag_pattern(glob).unwrap();
            for tag in matching.iter().chain(others) {
                assert_eq!(pattern.is_match(tag.as_bytes()).unwrap(), matching.contains(tag), "{glob} on {tag}");
            }
        };
        check("hdfs.*.*", &["hdfs.a.b"], &["hdfs.test", "hdfs.a.b.c"]);
        check("a.**", &["a", "a.b", "a.b.c"], &["ab", "b.a"]);
        check("**.c", &["c", "a.b.c"], &["ac"]);
        check("a.**.c", &["a.c", "a.b.b.c"], &["ac", "a.bc"]);
        check("a.{b,c.{d,e*}} x", &["a.b", "a.c.d", "a.c.ee", "x"], &["a.c", "xx"]);
        check(r"/(?!a\.).*/", &["b.a"], &["a.b"]);
        assert!(tag_pattern("a.{b").is_err());
    }
}
