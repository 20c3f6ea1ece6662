//! Reads times without being told their format, by sorting their words and numbers into date, clock and zone.

use jiff::{civil::Time, tz::Offset};

use super::{Parts, SECOND, TimeError};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[inline]
fn take_while<'a>(text: &mut &'a [u8], test: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().position(|byte| !test(byte)).unwrap_or(text.len()));
    *text = rest;
    taken
}

#[inline]
fn number(digits: &[u8]) -> i64 {
    digits.iter().take(18).fold(0, |value, digit| value * 10 + i64::from(digit - b'0'))
}

/// The digits after a decimal point, in billionths.
#[inline]
fn billionths(digits: &[u8]) -> i64 {
    const SCALES: [i64; 10] = [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let digits = &digits[..digits.len().min(9)];
    number(digits) * SCALES[digits.len()]
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by their size.
#[inline]
pub(super) fn epoch(mut text: &[u8]) -> Option<Result<i64, TimeError>> {
    let whole = take_while(&mut text, u8::is_ascii_digit);
    let fraction = match text {
        [] => 0,
        [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => billionths(digits),
        _ => return scientific(whole, text),
    };
    let unit = match whole.len() {
        9 | 10 => SECOND,
        12 | 13 => 1_000_000,
        15 | 16 => 1000,
        18 | 19 => 1,
        _ => return None,
    };
    let time = str::from_utf8(whole).ok()?.parse::<i64>().ok().and_then(|whole| whole.checked_mul(unit));
    Some(time.and_then(|time| time.checked_add(fraction * unit / SECOND)).ok_or(TimeError::OutOfRange))
}

/// `1.7987616E9`, as Java writes a double.
fn scientific(whole: &[u8], mut rest: &[u8]) -> Option<Result<i64, TimeError>> {
    rest = rest.strip_prefix(b".").filter(|_| whole.len() == 1)?;
    let fraction = take_while(&mut rest, u8::is_ascii_digit);
    let exponent: usize = str::from_utf8(rest.strip_prefix(b"e").or(rest.strip_prefix(b"E"))?).ok()?.parse().ok()?;
    let mut digits = [whole, fraction].concat();
    digits.resize(digits.len().max(exponent.min(30) + 1), b'0');
    digits.insert(exponent.min(30) + 1, b'.');
    epoch(&digits)
}

#[inline]
pub(super) fn read(text: &[u8]) -> Result<Parts<'_>, TimeError> {
    rfc3339(text).map_or_else(|| any_spelling(text), Ok)
}

/// Most times are like `2027-01-02T09:00:00.123Z`, whose digits have fixed places.
#[inline]
pub(super) fn rfc3339(text: &[u8]) -> Option<Parts<'_>> {
    let (head, mut rest) = text.split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] = head else { return None };
    let pair = |at: usize| {
        let [tens, ones] = [head[at].wrapping_sub(b'0'), head[at + 1].wrapping_sub(b'0')];
        (tens < 10 && ones < 10).then(|| (tens * 10 + ones) as i8)
    };
    let mut fraction = 0;
    if let [b'.' | b',', b'0'..=b'9', ..] = rest {
        rest = &rest[1..];
        fraction = billionths(take_while(&mut rest, u8::is_ascii_digit));
    }
    let offset = match rest {
        [] => None,
        [b'Z'] => Some(Offset::UTC),
        [b'+' | b'-', b'0'..=b'9', ..] => Some(offset(&mut rest).ok().filter(|_| rest.is_empty())?),
        _ => return None,
    };
    Some(Parts {
        year: Some(i16::from(pair(0)?) * 100 + i16::from(pair(2)?)),
        month_day: Some((pair(5)?, pair(8)?)),
        clock: Time::new(pair(11)?, pair(14)?, pair(17)?, fraction as i32).ok()?,
        has_seconds: true,
        offset,
        abbreviation: None,
    })
}

pub(super) fn any_spelling(mut text: &[u8]) -> Result<Parts<'_>, TimeError> {
    let mut parts = Parts::default();
    let mut numbers: [&[u8]; 3] = [&[]; 3];
    let mut count = 0;
    let mut month = None;
    let mut has_clock = false;
    let mut dots = 0;
    let whole = text;
    while let Some(&byte) = text.first() {
        match byte {
            b'0'..=b'9' => {
                let mut digits = take_while(&mut text, u8::is_ascii_digit);
                if count == 0 && matches!(digits.len(), 14 | 17) {
                    (numbers[0], digits) = digits.split_at(8);
                    count = 1;
                }
                let is_packed_clock = count == 1 && numbers[0].len() == 8 && matches!(digits.len(), 6 | 9);
                if !has_clock && (is_packed_clock || digits.len() <= 2 && matches!(text, [b':', b'0'..=b'9', ..])) {
                    read_clock(digits, &mut text, &mut parts)?;
                    has_clock = true;
                } else {
                    *numbers.get_mut(count).ok_or(TimeError::Unrecognised)? = digits;
                    count += 1;
                }
            }
            b'+' | b'-' if has_clock && text.get(1).is_some_and(u8::is_ascii_digit) => {
                parts.offset = Some(offset(&mut text)?);
            }
            b'A'..=b'Z' | b'a'..=b'z' => {
                let word = take_while(&mut text, u8::is_ascii_alphabetic);
                if !(has_clock && read_clock_suffix(word, &mut parts)?) {
                    month = read_word(word, &mut parts)?.or(month);
                }
            }
            // Java's `+01:00[Europe/Berlin]` and Go's monotonic reading add nothing to an offset.
            b'[' | b'(' if parts.offset.is_some() => break,
            _ if parts.offset.is_some() && text.starts_with(b" m=") => break,
            b' ' | b'-' | b'/' | b'.' | b',' | b':' | b'_' | b'[' | b']' | 0x80.. => {
                dots += usize::from(byte == b'.');
                text = &text[1..];
            }
            _ => return Err(TimeError::Unrecognised),
        }
    }
    let (year, month, day) = match (month, &numbers[..count]) {
        (None, []) if has_clock => return Ok(parts),
        (None, &[year, month, day]) if year.len() == 4 => (Some(year), number(month), day),
        (None, &[day, month, year]) if year.len() == 4 && dots == 2 => (Some(year), number(month), day),
        // As JavaScript writes it for the United States.
        (None, &[month, day, year]) if year.len() == 4 && whole.contains(&b',') && whole.ends_with(b"M") => {
            (Some(year), number(month), day)
        }
        (None, &[month @ [_, _], day @ [_, _]]) if has_clock && whole[2] == b'-' => (None, number(month), day),
        (None, &[_, _, _]) => return Err(TimeError::Ambiguous),
        (None, &[date]) if date.len() == 8 => (Some(&date[..4]), number(&date[4..6]), &date[6..]),
        (None, &[date]) if date.len() == 4 && has_clock => (None, number(&date[..2]), &date[2..]),
        (Some(month), &[day]) if has_clock => (None, month, day),
        (Some(month), &[year, day] | &[day, year]) if year.len() == 4 => (Some(year), month, day),
        _ => return Err(TimeError::Unrecognised),
    };
    parts.year = year.map(|year| number(year) as i16);
    parts.month_day = Some((month.min(99) as i8, number(day).min(99) as i8));
    Ok(parts)
}

fn is_utc(word: &[u8]) -> bool {
    ["z", "utc", "gmt"].iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_filler(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"t") || word.eq_ignore_ascii_case(b"at")
}

/// The place of the name that `word` is the first three or more letters of.
fn position_in(names: &[&str], word: &[u8]) -> Option<usize> {
    let length = word.len().max(3);
    names.iter().position(|name| name.as_bytes().get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word)))
}

pub(super) fn is_month_or_weekday(word: &[u8]) -> bool {
    position_in(&MONTHS, word).or_else(|| position_in(&WEEKDAYS, word)).is_some()
}

/// Applies a word to `parts`, or returns the month that it names.
fn read_word(word: &[u8], parts: &mut Parts) -> Result<Option<i64>, TimeError> {
    if is_utc(word) {
        parts.offset.get_or_insert(Offset::UTC);
    } else if let Some(month) = position_in(&MONTHS, word) {
        return Ok(Some(month as i64 + 1));
    } else if !is_filler(word) && position_in(&WEEKDAYS, word).is_none() {
        return Err(TimeError::Unrecognised);
    }
    Ok(None)
}

/// Applies a word that can only follow a clock time: `am`, `pm` or a zone's abbreviation. Returns whether it is one.
fn read_clock_suffix<'a>(word: &'a [u8], parts: &mut Parts<'a>) -> Result<bool, TimeError> {
    let is_pm = word.eq_ignore_ascii_case(b"pm");
    if is_pm || word.eq_ignore_ascii_case(b"am") {
        let hour = parts.clock.hour() % 12 + if is_pm { 12 } else { 0 };
        parts.clock = parts.clock.with().hour(hour).build().map_err(|_| TimeError::OutOfRange)?;
        return Ok(true);
    }
    let is_abbreviation = (2..=5).contains(&word.len()) && word.iter().all(u8::is_ascii_uppercase);
    if !is_abbreviation || is_filler(word) || is_utc(word) || position_in(&MONTHS, word).is_some() {
        return Ok(false);
    }
    parts.abbreviation = Some(word);
    Ok(true)
}

/// `first` is the hour, or hour to second (and millisecond) with nothing between them.
#[inline]
fn read_clock(first: &[u8], text: &mut &[u8], parts: &mut Parts) -> Result<(), TimeError> {
    let whole = *text;
    let mut after = |separators: &[u8]| match **text {
        [separator, b'0'..=b'9', ..] if separators.contains(&separator) => {
            *text = &text[1..];
            take_while(text, u8::is_ascii_digit)
        }
        _ => &[],
    };
    let (hour, minute, second, fraction) = match first.len() {
        9 => (&first[..2], &first[2..4], &first[4..6], &first[6..]),
        6 => (&first[..2], &first[2..4], &first[4..], after(b".,")),
        _ => (first, after(b":"), after(b":"), after(b".,:")),
    };
    if minute.len() > 2 || second.len() > 2 || second.is_empty() && !fraction.is_empty() {
        return Err(TimeError::Unrecognised);
    }
    parts.has_seconds = !second.is_empty();
    let second = if number(second) == 60 { 59 } else { number(second) };
    // After a colon, milliseconds are a field like the others, and may lack their leading zeros.
    let is_count = matches!(fraction.len(), 1 | 2) && whole[whole.len() - text.len() - fraction.len() - 1] == b':';
    let nanoseconds = if is_count { number(fraction) * 1_000_000 } else { billionths(fraction) };
    parts.clock = Time::new(number(hour) as i8, number(minute) as i8, second as i8, nanoseconds as i32)
        .map_err(|_| TimeError::OutOfRange)?;
    Ok(())
}

fn offset(text: &mut &[u8]) -> Result<Offset, TimeError> {
    let sign = if text[0] == b'-' { -1 } else { 1 };
    *text = &text[1..];
    let (hours, minutes) = match take_while(text, |byte| byte.is_ascii_digit() || *byte == b':') {
        hours @ ([_] | [_, b'0'..=b'9']) => (hours, &[][..]),
        all @ ([_, b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9'] | [_, b'0'..=b'9', b'0'..=b'5', b'0'..=b'9']) => {
            (&all[..2], &all[all.len() - 2..])
        }
        _ => return Err(TimeError::Unrecognised),
    };
    Offset::from_seconds(sign * (number(hours) * 3600 + number(minutes) * 60) as i32).map_err(|_| TimeError::OutOfRange)
}
