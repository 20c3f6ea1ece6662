//! The small languages inside settings: path escapes, date patterns, and regular expressions that name files.

/// Text as a template that gives exactly that text.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$").replace('%', "%%")
}

/// Text as a glob that matches exactly that text.
pub fn literal_glob(text: &str) -> String {
    text.chars().map(|it| if "*?[]{}\\".contains(it) { format!("\\{it}") } else { it.into() }).collect()
}

/// Java's and Joda's date patterns, as strftime.
pub fn java_date(pattern: &str) -> Result<String, String> {
    let mut out = String::new();
    for (at, stretch) in pattern.split('\'').enumerate() {
        if at % 2 == 1 {
            out += &stretch.replace('%', "%%");
            continue;
        }
        for run in stretch.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right) {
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
        let mark = &rest[at..];
        let braced = mark[1..].strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let named = mark.strip_prefix("%[").and_then(|inside| inside.split_once(']'));
        let (piece, after) = match (braced, named, mark[1..].chars().next()) {
            (Some((name, after)), ..) => match name.strip_prefix('+') {
                Some(date) => (java_date(date)?, after),
                None => (format!("${{{name}}}"), after),
            },
            (_, Some((_, after)), _) => ("${millrace.host}".into(), after),
            _ if mark.starts_with('$') => ("$$".into(), &mark[1..]),
            (.., Some(letter)) if "YymdHIMSjaAbBpDzs%".contains(letter) => (mark[..2].into(), &mark[2..]),
            (.., letter) => {
                let same = [('e', "%-d"), ('n', "%-m"), ('k', "%-H"), ('l', "%-I"), ('t', "%s%3f")];
                let same = same.into_iter().find(|(escape, _)| Some(*escape) == letter);
                (same.ok_or(format!("the escape %{} has no counterpart", letter.unwrap_or(' ')))?.1.into(), &mark[2..])
            }
        };
        out += &piece;
        rest = after;
    }
    Ok(out + rest)
}

/// A regular expression for a file's name, as a glob. A lone `.` is taken as the dot that was meant.
pub fn name_glob(regex: &str) -> Result<String, String> {
    let plain = regex.replace("(.)*", ".*");
    let mut rest = plain.trim_start_matches('^').trim_end_matches('$');
    let mut pieces = Vec::<String>::new();
    let unlike = || format!("no glob says what {regex} does; write the paths by hand");
    while let Some(first) = rest.chars().next() {
        let until = |close: char| rest[1..].split_once(close).ok_or_else(unlike);
        let after = &rest[first.len_utf8()..];
        let (piece, after) = match first {
            '.' if after.starts_with(['*', '+']) => {
                (if after.starts_with('*') { "*" } else { "?*" }.into(), after[1..].trim_start_matches('?'))
            }
            '\\' if after.starts_with('d') => ("[0-9]".into(), &after[1..]),
            '\\' if after.starts_with(|it: char| it.is_ascii_punctuation()) => (literal_glob(&after[..1]), &after[1..]),
            '[' => until(']')
                .map(|(class, after)| (format!("[{}]", class.replacen('^', "!", 1).replace("\\d", "0-9")), after))?,
            '(' => {
                let (inside, after) = until(')')?;
                let choices =
                    inside.trim_start_matches("?:").split('|').map(name_glob).collect::<Result<Vec<_>, _>>()?;
                (if choices.len() == 1 { choices.concat() } else { format!("{{{}}}", choices.join(",")) }, after)
            }
            '{' => {
                let (count, after) = until('}')?;
                let repeated =
                    pieces.pop().filter(|it| it.len() < 100).zip(count.parse::<u8>().ok()).ok_or_else(unlike)?;
                (repeated.0.repeat(repeated.1.into()), after)
            }
            // Any more of a class is taken as any more at all.
            '+' if pieces.last().is_some_and(|it| it.starts_with('[')) => ("*".into(), after),
            '\\' | '*' | '+' | '?' | '|' => return Err(unlike()),
            plain => (plain.into(), after),
        };
        pieces.push(piece);
        rest = after;
    }
    Ok(pieces.concat())
}

/// Ruby's `/pattern/flags`, or a bare pattern. In Ruby, `m` lets `.` take a line end and `\h` is a hex digit.
pub fn ruby_pattern(text: &str) -> String {
    let slashed = text
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'))
        .filter(|(_, flags)| flags.chars().all(|it| "imx".contains(it)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_become_templates() {
        for (escaped, template) in [
            ("/a/%{app}/%Y-%n-%e/%[FQDN]_$5%%", "/a/${app}/%Y-%-m-%-d/${millrace.host}_$$5%%"),
            ("${type}-%{+YYYY.MM.dd'T'HH}", "${type}-%Y.%m.%dT%H"),
        ] {
            assert_eq!(flume_template(escaped).unwrap(), template);
        }
        assert!(["%c", "%", "%é", "%{+GG}"].iter().all(|it| flume_template(it).is_err()));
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
