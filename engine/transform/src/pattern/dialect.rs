//! Rewrites what Java and Ruby accept and PCRE2 refuses or reads otherwise. Anything else passes through.

const RENAMED: &str = "renamed_group_";
const POSIX_CLASSES: [&str; 12] =
    ["Alpha", "Digit", "Alnum", "Upper", "Lower", "Punct", "Space", "Blank", "Cntrl", "Graph", "Print", "XDigit"];

#[derive(Default)]
pub(super) struct Translated {
    pub pattern: String,
    /// The name of every named group, in order.
    names: Vec<String>,
}

impl Translated {
    pub fn original_name(&self, name: &str) -> String {
        let renamed = name.strip_prefix(RENAMED).and_then(|number| self.names.get(number.parse::<usize>().ok()?));
        renamed.map_or(name, String::as_str).into()
    }

    /// The name under which PCRE2 knows the group `number`.
    fn usable_name(&self, number: usize) -> String {
        let name = &self.names[number];
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_usable = is_word && name.len() <= 32 && !name.starts_with(|c: char| c.is_ascii_digit());
        if is_usable && !self.names[..number].contains(name) { name.clone() } else { format!("{RENAMED}{number}") }
    }
}

pub(super) fn translate(mut rest: &str) -> Translated {
    let mut out = Translated::default();
    while let Some(next) = rest.chars().next() {
        let piece = if let Some(name) = delimited(&mut rest, &[("(?<", '>'), ("(?P<", '>'), ("(?'", '\'')]) {
            out.names.push(name.into());
            format!("(?<{}>", out.usable_name(out.names.len() - 1))
        } else if let Some(name) = delimited(&mut rest, &[("\\k<", '>')]) {
            let known = out.names.iter().position(|known| known == name);
            format!("\\k<{}>", known.map_or(name.into(), |number| out.usable_name(number)))
        } else if let Some(most) = rest.strip_prefix("{,").filter(|most| most.starts_with(|c: char| c.is_ascii_digit()))
        {
            rest = most;
            "{0,".into()
        } else if next == '\\' {
            escape(&mut rest, Context::Pattern)
        } else if next == '[' {
            class(&mut rest, 0)
        } else {
            advance(&mut rest, next.len_utf8()).into()
        };
        out.pattern += &piece;
    }
    out
}

fn advance<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let (taken, after) = rest.split_at(length);
    *rest = after;
    taken
}

/// Takes a name between one of the pairs of `delimiters`. `(?<=` and `(?<!` are not names.
fn delimited<'a>(rest: &mut &'a str, delimiters: &[(&str, char)]) -> Option<&'a str> {
    let (name, after) = delimiters.iter().find_map(|&(open, close)| rest.strip_prefix(open)?.split_once(close))?;
    let is_name = !name.is_empty() && !name.starts_with(['=', '!', '*']);
    is_name.then(|| {
        *rest = after;
        name
    })
}

#[derive(Clone, Copy)]
enum Context {
    Pattern,
    Class,
}

fn escape(rest: &mut &str, context: Context) -> String {
    if rest.starts_with("\\Q") {
        return advance(rest, rest.find("\\E").map_or(rest.len(), |end| end + 2)).into();
    }
    let is_hex = |digits: &&str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some(digits) = rest.strip_prefix("\\u").and_then(|after| after.get(..4)).filter(is_hex) {
        advance(rest, 6);
        return format!("\\x{{{digits}}}");
    }
    if let Some(digits) = delimited(rest, &[("\\u{", '}')]) {
        return format!("\\x{{{digits}}}");
    }
    for (open, negation) in [("\\p{", ""), ("\\P{", "^")] {
        let Some(name) = delimited(rest, &[(open, '}')]) else { continue };
        let posix = format!("[:{negation}{}:]", name.to_lowercase());
        return match (POSIX_CLASSES.contains(&name), context) {
            (true, Context::Class) => posix,
            (true, Context::Pattern) => format!("[{posix}]"),
            (false, _) => format!("{open}{}}}", name.strip_prefix("Is").unwrap_or(name)),
        };
    }
    advance(rest, rest.chars().take(2).map(char::len_utf8).sum()).into()
}

/// A character class. Java and Ruby can nest and intersect them; PCRE2 would read `[` and `&&` as characters.
fn class(rest: &mut &str, depth: usize) -> String {
    let mut out = String::from(advance(rest, if rest.starts_with("[^") { 2 } else { 1 }));
    let first = out.len();
    let mut conditions = String::new();
    while let Some(next) = rest.chars().next() {
        if next == ']' && out.len() > first {
            out += advance(rest, 1);
            break;
        } else if let Some(name) = delimited(rest, &[("[:", ']')]) {
            out += &format!("[:{name}]");
        } else if rest.starts_with("&&[") && depth < 8 {
            advance(rest, 2);
            conditions += &format!("(?={})", class(rest, depth + 1));
        } else if let Some(inner) = nested_ranges(rest) {
            out += inner;
            advance(rest, inner.len() + 2);
        } else if next == '\\' {
            let is_set = rest[1..].starts_with(['w', 'W', 'd', 'D', 's', 'S']);
            if is_set && out.len() > first && out.ends_with('-') && !out.ends_with("\\-") {
                out.insert(out.len() - 1, '\\');
            }
            out += &escape(rest, Context::Class);
            if is_set && rest.starts_with('-') {
                out += "\\";
                out += advance(rest, 1);
            }
        } else {
            out += advance(rest, next.len_utf8());
        }
    }
    if conditions.is_empty() { out } else { format!("(?:{conditions}{out})") }
}

/// The inside of a class such as `[x-z]` at the start of `rest`. Any other `[` in a class is a character.
fn nested_ranges(rest: &str) -> Option<&str> {
    let (inner, after) = rest.strip_prefix('[')?.split_once(']')?;
    let are_ranges =
        inner.as_bytes().chunks(3).all(|range| matches!(range, [from, b'-', _] if from.is_ascii_alphanumeric()));
    (!inner.is_empty() && are_ranges && after.contains(']')).then_some(inner)
}
