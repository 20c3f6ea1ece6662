//! Dotted paths inside JSON objects. Keys may hold dots themselves, so `a.b.c` is also `{"a.b": {"c": 1}}`.

use crate::{json, limits};

/// A bound on recursion that no valid value reaches.
const DEPTH: usize = limits::NESTING + 1;

/// What a path has led to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reached {
    Value,
    /// A string on the way, which may hold the rest as text.
    Text,
}

/// What remains of `path` below `key`: `Some("")` if the path ends there.
pub(super) fn below<'p>(path: &'p [u8], key: &[u8]) -> Option<&'p [u8]> {
    match path.strip_prefix(key)? {
        [] => Some(&[]),
        [b'.', rest @ ..] if !rest.is_empty() => Some(rest),
        _ => None,
    }
}

/// [`below`] for a key in its quotes, however it is escaped.
fn below_quoted<'p>(path: &'p [u8], key: &[u8]) -> Option<&'p [u8]> {
    if !key.contains(&b'\\') {
        return below(path, &key[1..key.len() - 1]);
    }
    let mut text = Vec::new();
    let mut escaped = Vec::new();
    json::unquote(&mut text, key);
    json::escape(&mut escaped, &text);
    below(path, &escaped)
}

fn as_object(json: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(json).ok().filter(|text| text.starts_with('{'))
}

pub(super) fn find<'a>(object: &'a [u8], path: &[u8]) -> Option<&'a [u8]> {
    fn descend<'a>(object: &'a [u8], path: &[u8], depth: usize) -> Option<&'a [u8]> {
        let mut found = None;
        let visit = |key, value: &'a [u8]| match below_quoted(path, key) {
            Some([]) => found = Some(value),
            Some(rest) if depth < DEPTH => found = descend(value, rest, depth + 1).or(found),
            _ => {}
        };
        json::members(as_object(object)?, visit).ok()?;
        found
    }
    descend(object, path, 0)
}

/// Visits all that `path` leads to in any JSON value, in order, through every item of an array on the way.
pub(super) fn find_all<'a>(json: &'a [u8], path: &[u8], depth: usize, visit: &mut impl FnMut(&'a [u8], Reached)) {
    match json {
        _ if path.is_empty() => visit(json, Reached::Value),
        [b'"', ..] => visit(json, Reached::Text),
        _ if depth > DEPTH => {}
        [b'[', ..] => json::items(json).for_each(|item| find_all(&json[item], path, depth + 1, visit)),
        _ => {
            let Some(object) = as_object(json) else { return };
            let _ = json::members(object, |key, value| {
                if let Some(rest) = below_quoted(path, key) {
                    find_all(value, rest, depth + 1, visit);
                }
            });
        }
    }
}

/// Writes `object` with the value at `path` replaced. With no `replacement` it is removed, also from an array's items.
pub(super) fn rewrite(out: &mut Vec<u8>, object: &[u8], path: &[u8], replacement: Option<&[u8]>) {
    fn descend(out: &mut Vec<u8>, object: &[u8], path: &[u8], replacement: Option<&[u8]>, depth: usize) {
        if object.starts_with(b"[") && replacement.is_none() && depth <= DEPTH {
            out.push(b'[');
            for item in json::items(object) {
                descend(out, &object[item], path, None, depth + 1);
                out.push(b',');
            }
            out.pop_if(|last| *last == b',');
            return out.push(b']');
        }
        let Some(text) = as_object(object).filter(|_| depth <= DEPTH) else { return out.extend_from_slice(object) };
        out.push(b'{');
        let first = out.len();
        let _ = json::members(text, |key, value| {
            let rest = below_quoted(path, key);
            if matches!(rest, Some([])) && replacement.is_none() {
                return;
            }
            if out.len() > first {
                out.push(b',');
            }
            out.extend_from_slice(key);
            out.push(b':');
            match rest {
                Some([]) => out.extend_from_slice(replacement.unwrap_or_default()),
                Some(rest) => descend(out, value, rest, replacement, depth + 1),
                None => out.extend_from_slice(value),
            }
        });
        out.push(b'}');
    }
    descend(out, object, path, replacement, 0);
}
