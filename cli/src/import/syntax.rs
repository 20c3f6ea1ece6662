//! The small languages inside settings: path escapes, date patterns, and regular expressions that name files.

/// Where a `#` follows white space.
pub fn comment_start(text: &str) -> Option<usize> {
    text.match_indices('#').map(|(at, _)| at).find(|&at| text[..at].ends_with(char::is_whitespace))
}

/// Text as a template that gives exactly that text.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$").replace('%', "%%")
}

/// Text as a glob that matches exactly that text.
pub fn literal_glob(text: &str) -> String {
    let mut glob = String::new();
    for character in text.chars() {
        if "*?[]{}\\".contains(character) {
            glob.push('\\');
        }
        glob.push(character);
    }
    glob
}

/// Java's and Joda's date patterns, as strftime.
pub fn java_date(pattern: &str) -> Result<String, String> {
    let mut out = String::new();
    for (index, part) in pattern.split('\'').enumerate() {
        let is_quoted = index % 2 == 1;
        if is_quoted {
            out += &part.replace('%', "%%");
            continue;
        }
        for run in part.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right) {
            out += match (run[0], run.len()) {
                ('y' | 'Y' | 'u', 2) => "%y",
                ('y' | 'Y' | 'u', _) => "%Y",
                ('x', _) => "%G",
                ('w', _) => "%V",
                ('M', 1 | 2) => "%m",
                ('M', 3) => "%b",
                ('M', _) => "%B",
                ('d', _) => "%d",
                ('D', _) => "%j",
                ('E', _) => "%a",
                ('H', _) => "%H",
                ('h', _) => "%I",
                ('a', _) => "%p",
                ('m', _) => "%M",
                ('s', _) => "%S",
                ('S', _) => "%3f",
                ('Z' | 'X', _) => "%z",
                (letter, _) if letter.is_ascii_alphabetic() => {
                    return Err(format!("the date pattern's {letter} has no counterpart"));
                }
                _ => {
                    out += &String::from_iter(run).replace('%', "%%");
                    continue;
                }
            };
        }
    }
    Ok(out)
}

/// Flume's escapes, and the Logstash forms that people mix in, as a template.
pub fn flume_template(mut rest: &str) -> Result<String, String> {
    let mut out = String::new();
    while let Some(at) = rest.find(['%', '$']) {
        out += &rest[..at];
        let (piece, after) = flume_escape(&rest[at..])?;
        out += &piece;
        rest = after;
    }
    Ok(out + rest)
}

/// Translates the escape that `text` begins with, and returns the rest too.
fn flume_escape(text: &str) -> Result<(String, &str), String> {
    let (mark, rest) = text.split_at(1);
    if let Some((name, after)) = rest.strip_prefix('{').and_then(|inside| inside.split_once('}')) {
        let piece = match name.strip_prefix('+') {
            Some(date) => java_date(date)?,
            None if mark == "$" => literal(&text[..name.len() + 3]),
            None if name == "timestamp" => "%s%3f".into(),
            None => format!("${{{name}}}"),
        };
        return Ok((piece, after));
    }
    if mark == "$" {
        return Ok(("$$".into(), rest));
    }
    if let Some((_, after)) = rest.strip_prefix('[').and_then(|inside| inside.split_once(']')) {
        return Ok(("${millrace.host}".into(), after));
    }
    let piece = match rest.chars().next().unwrap_or(' ') {
        letter if "YymdHIMSjaAbBpDzs%".contains(letter) => &text[..2],
        'e' => "%-d",
        'n' => "%-m",
        'k' => "%-H",
        'l' => "%-I",
        't' => "%s%3f",
        letter => return Err(format!("the escape %{letter} has no counterpart")),
    };
    Ok((piece.into(), &text[2..]))
}

/// A regular expression for a file's name, as a glob. A lone `.` is taken as the dot that was meant.
pub fn name_glob(regex: &str) -> Result<String, String> {
    let plain = regex.replace("(.)*", ".*");
    let mut rest = plain.trim_start_matches('^').trim_end_matches('$');
    let mut pieces = Vec::<String>::new();
    let unsupported = || format!("no glob says what {regex} does; write the paths by hand");
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let until = |close: char| after.split_once(close).ok_or_else(unsupported);
        let (piece, after) = match first {
            '.' if after.starts_with('*') => ("*".into(), after[1..].trim_start_matches('?')),
            '.' if after.starts_with('+') => ("?*".into(), after[1..].trim_start_matches('?')),
            '\\' if after.starts_with('d') => ("[0-9]".into(), &after[1..]),
            '\\' if after.starts_with(|next: char| next.is_ascii_punctuation()) => {
                (literal_glob(&after[..1]), &after[1..])
            }
            '[' => {
                let (class, after) = until(']')?;
                (format!("[{}]", class.replacen('^', "!", 1).replace("\\d", "0-9")), after)
            }
            '(' => {
                let (group, after) = until(')')?;
                (group_glob(group)?, after)
            }
            '{' => {
                let (count, after) = until('}')?;
                // Nested repeats must not grow without limit.
                let repeated = pieces.pop().filter(|piece| piece.len() < 100).ok_or_else(unsupported)?;
                let count: u8 = count.parse().map_err(|_| unsupported())?;
                (repeated.repeat(count.into()), after)
            }
            // Any more of a class is taken as any more at all.
            '+' if pieces.last().is_some_and(|piece| piece.starts_with('[')) => ("*".into(), after),
            '\\' | '*' | '+' | '?' | '|' => return Err(unsupported()),
            plain => (plain.into(), after),
        };
        pieces.push(piece);
        rest = after;
    }
    Ok(pieces.concat())
}

/// For the inside of `(a|b)`.
fn group_glob(group: &str) -> Result<String, String> {
    let choices = group.trim_start_matches("?:").split('|').map(name_glob).collect::<Result<Vec<_>, _>>()?;
    Ok(if choices.len() == 1 { choices.concat() } else { format!("{{{}}}", choices.join(",")) })
}

/// Ruby's `/pattern/flags`, or a bare pattern. In Ruby, `m` lets `.` take a line end and `\h` is a hex digit.
pub fn ruby_pattern(text: &str) -> String {
    let slashed = text
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'))
        .filter(|(_, flags)| flags.chars().all(|flag| "imx".contains(flag)));
    let (mut rest, flags) = slashed.unwrap_or((text, ""));
    let mut out = String::new();
    let mut in_class = false;
    while let Some(first) = rest.chars().next() {
        let switches = rest
            .strip_prefix("(?")
            .map_or(0, |after| after.len() - after.trim_start_matches(['i', 'm', 'x', '-']).len());
        let length = match first {
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '(' if switches > 0 && !in_class => 2 + switches,
            _ => first.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        in_class = piece == "[" || in_class && piece != "]";
        out += &match piece {
            "\\h" if in_class => "[:xdigit:]".into(),
            "\\h" => "[[:xdigit:]]".into(),
            "\\H" if !in_class => "[[:^xdigit:]]".into(),
            _ if first == '(' => piece.replace('m', "s"),
            _ => piece.into(),
        };
        rest = after;
    }
    // Its `^` and `$` are always a line's ends.
    format!("(?m{}){out}", flags.replace('m', "s"))
}

/// Whether a template of ours has strftime fields.
pub fn has_times(template: &str) -> bool {
    template.replace("%%", "").contains('%')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_become_templates() {
        for (escaped, template) in [
            ("/a/%{app}/%Y-%n-%e/%[FQDN]_$5%%", "/a/${app}/%Y-%-m-%-d/${millrace.host}_$$5%%"),
            ("%{type}-%{+YYYY.MM.dd'T'HH}", "${type}-%Y.%m.%dT%H"),
        ] {
            assert_eq!(flume_template(escaped).unwrap(), template);
        }
        assert!(["%c", "%", "%é", "%{+GG}"].iter().all(|escape| flume_template(escape).is_err()));
    }

    #[test]
    fn file_patterns_become_globs() {
        for (regex, glob) in [
            (".*log.*", "*log*"),
            (r"^(.)*\.tmp$", "*.tmp"),
            (r"a\d{2}-[^x]+.(log|txt)", "a[0-9][0-9]-[!x]*.{log,txt}"),
            ("a?", ""),
        ] {
            assert_eq!(name_glob(regex).unwrap_or_default(), glob);
        }
    }

    #[test]
    fn rubys_flags_and_classes_keep_their_meaning() {
        assert_eq!(ruby_pattern(r"/^\h[\h-]\\h(?m:.)\/$/mi"), r"(?msi)^[[:xdigit:]][[:xdigit:]-]\\h(?s:.)\/$");
        assert_eq!(ruby_pattern("/var/log"), "(?m)/var/log");
    }
}
