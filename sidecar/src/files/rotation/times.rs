//! Times in lines. Without them, equal bytes may be a banner that every file begins with, or the same lines
//! written twice.

/// Whether `text` has a time of day, or a time since 1970 in seconds or a fraction of them.
pub fn has_time(text: &[u8]) -> bool {
    let is_time_of_day = |window: &[u8]| {
        matches!(window, [b'0'..=b'2', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9'])
    };
    // From 2017 to 2039.
    let is_epoch_time = |digits: &[u8]| {
        matches!(digits.len(), 10 | 13 | 16 | 19) && matches!(digits, [b'1', b'5'..=b'9', ..] | [b'2', b'0'..=b'1', ..])
    };
    text.windows(8).any(is_time_of_day) || text.split(|byte| !byte.is_ascii_digit()).any(is_epoch_time)
}

/// Whether the lines that end with `last_lines` have times. One time further up may be a banner's.
pub fn are_lines_timed(last_lines: &[u8]) -> bool {
    let mut lines = last_lines.trim_ascii_end().rsplit(|&byte| byte == b'\n');
    lines.next().is_some_and(has_time) || lines.filter(|line| has_time(line)).nth(1).is_some()
}
