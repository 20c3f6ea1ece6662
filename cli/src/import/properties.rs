//! Java properties, with the line that each entry is on.

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// Java reads these as Latin-1, but people save them as UTF-8, and what is valid UTF-8 was meant as that.
pub fn decode(bytes: &[u8]) -> String {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => text.into(),
        _ => encoding_rs::WINDOWS_1252.decode(bytes).0.into(),
    }
}

pub fn parse(text: &str) -> Vec<Entry> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(str::trim_start));
    let mut entries = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = first.to_owned();
        while whole.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            whole.pop();
            whole += lines.next().map_or("", |(_, next)| next);
        }
        let mut is_escaped = false;
        let ends_key = |character: char| {
            let ends = !is_escaped && (character.is_whitespace() || matches!(character, '=' | ':'));
            is_escaped = !is_escaped && character == '\\';
            ends
        };
        let (key, rest) = whole.split_at(whole.find(ends_key).unwrap_or(whole.len()));
        let rest = rest.trim_start();
        entries.push(Entry {
            line,
            key: unescape(key),
            value: unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start()),
        });
    }
    entries
}

/// A backslash before anything that is not an escape vanishes.
fn unescape(text: &str) -> String {
    let mut units = Vec::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        let code = characters.as_str().get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        match (escaped, code) {
            (Some('u'), Some(code)) => units.extend(characters.nth(3).map(|_| code)),
            _ => {
                let plain = match escaped {
                    Some('t') => '\t',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('f') => '\x0c',
                    other => other.unwrap_or(character),
                };
                units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
            }
        }
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_as_java_does() {
        let text = "# no\r\n  a.b = 1 \r\n\r\nc:\\\\[x\\]\\u00e9\nd  e \\\n   f\n! no \\\nk\\ ey\t=\t\\t";
        let entries: Vec<_> =
            parse(text).into_iter().map(|entry| format!("{}|{}|{}", entry.line, entry.key, entry.value)).collect();
        assert_eq!(entries, ["2|a.b|1 ", "4|c|\\[x]é", "5|d|e f", "8|k ey|\t"]);
    }
}
