//! Times in lines. Without them, equal bytes may be a banner that every file begins with, or the same lines
//! written twice.

use std::collections::HashSet;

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

/// What the times in the lines that two files share say of the later one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// A single time may be a banner's.
    None,
    /// A few times of day, which a daily job can write again.
    Weak,
    Strong,
}

/// `last_lines` are the last that are shared.
pub fn evidence_of_copy(last_lines: &[u8]) -> Evidence {
    let timed: HashSet<_> = last_lines.split(|&byte| byte == b'\n').filter(|line| has_time(line)).collect();
    let is_year_or_epoch = |digits: &[u8]| matches!(digits, [b'2', b'0', _, _]) || digits.len() >= 10;
    let has_year = |line: &&[u8]| line.split(|byte| !byte.is_ascii_digit()).any(is_year_or_epoch);
    match timed.len() {
        0 | 1 => Evidence::None,
        2..10 if !timed.iter().all(has_year) => Evidence::Weak,
        _ => Evidence::Strong,
    }
}
