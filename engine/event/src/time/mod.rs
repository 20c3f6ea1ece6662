//! Times as nanoseconds since 1970, and the ways that logs spell them.

mod format;
mod spelling;

pub use format::Format;

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    tz::{Offset, TimeZone},
};
use std::time::SystemTime;

pub const SECOND: i64 = 1_000_000_000;

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

pub fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).expect("any 64-bit time is in range")
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("not a time in any common spelling")]
    Unrecognised,
    #[error("does not fit the format")]
    OtherFormat,
    #[error("day and month could be either way round; give a format")]
    Ambiguous,
    #[error("names a zone by an abbreviation that is not the configured zone's")]
    OtherZone,
    #[error("no such date or time between 1970 and 2262")]
    OutOfRange,
}

/// A zone's name or a fixed offset.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    let fixed = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    TimeZone::get(name).or_else(|_| fixed()).map_err(|_| {
        format!("{name:?} is not a time zone; write a name such as Europe/Berlin or an offset such as +08:00")
    })
}

/// Reads any common spelling. What the text leaves out comes from `zone` and from the time `near`.
#[inline]
pub fn parse(text: &[u8], zone: &TimeZone, near: i64) -> Result<i64, TimeError> {
    let text = text.trim_ascii();
    spelling::epoch(text).unwrap_or_else(|| spelling::read(text)?.resolve(zone, near))
}

/// Reads a time that needs no zone or year from elsewhere.
pub fn parse_instant(text: &[u8]) -> Option<i64> {
    let spelled = || {
        let parts = spelling::read(text).ok().filter(|parts| parts.offset.is_some() && parts.year.is_some())?;
        parts.resolve(&TimeZone::UTC, 0).ok()
    };
    spelling::epoch(text).map_or_else(spelled, Result::ok)
}

/// A text that turned out to be a line's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logged {
    Instant(i64),
    /// It states no offset.
    Local(i64),
}

/// For a text that may as well be something else: a date alone, or a number that is no recent time, is none.
#[inline]
pub fn parse_logged(text: &[u8], zone: &TimeZone, near: i64) -> Option<Logged> {
    const YEAR: i64 = 365 * 24 * 3600 * SECOND;
    if let Some(time) = spelling::epoch(text) {
        return time.ok().filter(|time| (31 * YEAR..near.saturating_add(YEAR)).contains(time)).map(Logged::Instant);
    }
    let parts = spelling::read(text).ok().filter(|parts| parts.has_seconds)?;
    let time = parts.resolve(zone, near).ok()?;
    Some(if parts.offset.is_some() { Logged::Instant(time) } else { Logged::Local(time) })
}

/// Whether it is the name of a month or of a weekday, or the first three or more of its letters.
pub fn is_month_or_weekday(word: &[u8]) -> bool {
    spelling::is_month_or_weekday(word)
}

/// What a text said about a time.
#[derive(Debug, Default, PartialEq)]
struct Parts<'a> {
    year: Option<i16>,
    month_day: Option<(i8, i8)>,
    clock: Time,
    has_seconds: bool,
    offset: Option<Offset>,
    abbreviation: Option<&'a [u8]>,
}

impl Parts<'_> {
    #[inline]
    fn resolve(&self, zone: &TimeZone, near: i64) -> Result<i64, TimeError> {
        if let (Some(year), Some((month, day))) = (self.year, self.month_day) {
            return self.on(Date::new(year, month, day).map_err(|_| TimeError::OutOfRange)?, zone);
        }
        // Logs are of the past, give or take a clock or a zone that is set wrongly.
        let today = zone.to_datetime(timestamp(near)).date();
        let (dates, leeway) = match self.month_day {
            Some((month, day)) => ([1, 0, -1].map(|years| Date::new(today.year() + years, month, day).ok()), 48),
            None => ([today.tomorrow().ok(), Some(today), today.yesterday().ok()], 1),
        };
        let mut times = dates.into_iter().flatten().map(|date| self.on(date, zone));
        let latest = near.saturating_add(leeway * 3600 * SECOND);
        times.find(|time| time.map_or(true, |time| time <= latest)).unwrap_or(Err(TimeError::OutOfRange))
    }

    /// A clock time that occurs twice is the earlier one; one that is skipped moves forward by the gap.
    #[inline]
    fn on(&self, date: Date, zone: &TimeZone) -> Result<i64, TimeError> {
        let civil = DateTime::from_parts(date, self.clock);
        let instant = match (self.offset, self.abbreviation) {
            (Some(offset), _) => offset.to_timestamp(civil).ok(),
            (None, None) => zone.to_timestamp(civil).ok(),
            (None, Some(name)) => {
                let readings =
                    [zone.to_ambiguous_timestamp(civil).earlier(), zone.to_ambiguous_timestamp(civil).later()];
                let is_named = |&at: &Timestamp| zone.to_offset_info(at).abbreviation().as_bytes() == name;
                Some(readings.into_iter().flatten().find(is_named).ok_or(TimeError::OtherZone)?)
            }
        };
        instant.map_or(Err(TimeError::OutOfRange), |instant| nanoseconds(instant.as_duration()))
    }
}

#[inline]
fn nanoseconds(since_1970: SignedDuration) -> Result<i64, TimeError> {
    i64::try_from(since_1970.as_nanos()).ok().filter(|&time| time >= 0).ok_or(TimeError::OutOfRange)
}

/// Writes `2026-12-14T09:00:00.123456789Z`, and redoes only what differs from the last time.
#[derive(Clone)]
pub struct Rfc3339 {
    time: i64,
    text: [u8; 30],
}

impl Default for Rfc3339 {
    fn default() -> Self {
        Self { time: 0, text: *b"1970-01-01T00:00:00.000000000Z" }
    }
}

impl Rfc3339 {
    #[inline]
    pub fn format(&mut self, time: i64) -> &[u8; 30] {
        if time == self.time {
            return &self.text;
        }
        if time.div_euclid(SECOND) != self.time.div_euclid(SECOND) {
            let at = Offset::UTC.to_datetime(timestamp(time));
            write_digits(&mut self.text[..4], at.year() as u32);
            for (start, value) in
                [(5, at.month()), (8, at.day()), (11, at.hour()), (14, at.minute()), (17, at.second())]
            {
                write_digits(&mut self.text[start..start + 2], value as u32);
            }
        }
        // Three short chains of divisions run side by side.
        let fraction = time.rem_euclid(SECOND) as u32;
        write_digits(&mut self.text[20..23], fraction / 1_000_000);
        write_digits(&mut self.text[23..26], fraction / 1000 % 1000);
        write_digits(&mut self.text[26..29], fraction % 1000);
        self.time = time;
        &self.text
    }
}

#[inline]
fn write_digits(digits: &mut [u8], mut value: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}

#[cfg(test)]
mod tests;
