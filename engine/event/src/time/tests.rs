use proptest::prelude::*;

use super::*;

/// 2027-01-01T00:30:00Z
const NEAR: i64 = 1_798_763_400 * SECOND;

fn shown(time: Result<i64, TimeError>) -> String {
    time.map_or_else(|error| format!("{error:?}"), |time| timestamp(time).to_string())
}

#[test]
fn common_spellings() {
    let check = |text: &str, expected: &str| {
        assert_eq!(shown(parse(text.as_bytes(), &TimeZone::UTC, NEAR)), expected, "{text}")
    };
    for text in [
        "2026-12-14T09:05:07.045Z",
        "2026-12-14t09:05:07.045z",
        "2026-12-14 09:05:07,045",
        "2026-12-14 09:05:07:045",
        " 2026-12-14 09:05:07.0450 ",
        "2026/12/14 9:05:07.045",
        "2026-12-14T10:05:07.045+01:00",
        "2026-12-14T10:05:07.045+01:00[Europe/Berlin]",
        "2026-12-14 04:05:07.045-05",
        "2026-12-14 17:05:07.045 +0800 CST m=+0.001",
        "2026-12-14 17:05:07.045 GMT+08:00",
        "14/Dec/2026:09:05:07.045",
        "[14/DECEMBER/2026:02:05:07.045 -0700]",
        "14-Dec-2026 09:05:07.045",
        "14 dec 2026 09:05:07,045",
        "14.12.2026 09:05:07.045",
        "Mon, 14 Dec 2026 09:05:07.045 GMT",
        "Mon Dec 14 09:05:07.045 UTC 2026",
        "Dec 14, 2026 9:05:07.045 AM",
        "Dec 14 09:05:07.045",
        "1214 09:05:07.045000",
        "20261214T090507.045Z",
        "20261214090507045",
        "2026年12月14日 09:05:07.045",
        "1797239107.045",
        "1797239107045",
        "1797239107045000",
        "1797239107045000000",
        "1.797239107045E9",
    ] {
        check(text, "2026-12-14T09:05:07.045Z");
    }
    check("2026-12-14", "2026-12-14T00:00:00Z");
    check("Dec 14, 2026 12:05:07 AM", "2026-12-14T00:05:07Z");
    check("Jan  1 00:29:00", "2027-01-01T00:29:00Z");
    check("23:59:58.5", "2026-12-31T23:59:58.5Z");
    check("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z");
    check("01/02/2027 10:00:00", "Ambiguous");
    check("2026-12-14 09:05:07 CST", "OtherZone");
    check("2026-02-30 10:00:00", "OutOfRange");
    check("0001-01-01T00:00:00Z", "OutOfRange");
    for text in ["not-a-time", "", "42", "1.5"] {
        check(text, "Unrecognised");
    }
}

#[test]
fn times_without_an_offset_are_read_in_the_zone() {
    let berlin = zone("europe/berlin").unwrap();
    let check =
        |text: &str, expected: &str| assert_eq!(shown(parse(text.as_bytes(), &berlin, NEAR)), expected, "{text}");
    check("2026-01-15 12:00:00", "2026-01-15T11:00:00Z");
    check("2026-07-15 12:00:00", "2026-07-15T10:00:00Z");
    check("2026-10-25 02:30:00", "2026-10-25T00:30:00Z");
    check("2026-10-25 02:30:00 CET", "2026-10-25T01:30:00Z");
    check("2026-03-29 02:30:00", "2026-03-29T01:30:00Z");
    check("2026-07-15 12:00:00Z", "2026-07-15T12:00:00Z");
    assert_eq!(shown(parse(b"2026-07-15 12:00:00", &zone("+08:00").unwrap(), NEAR)), "2026-07-15T04:00:00Z");
    assert!(zone("Mars/Olympus").is_err());
}

#[test]
fn formats_are_as_lenient_as_ruby() {
    let berlin = zone("Europe/Berlin").unwrap();
    let check = |format: &str, text: &str, expected: &str| {
        assert_eq!(shown(Format::new(format).unwrap().parse(text.as_bytes(), &berlin, NEAR)), expected, "{format}");
    };
    check("%d/%B/%Y:%H:%M:%S", "15/Jun/2015:05:31:06.408", "2015-06-15T03:31:06.408Z");
    check("%m/%d/%Y %T", "01/02/2027 10:00:00", "2027-01-02T09:00:00Z");
    check("%Y-%m-%dT%H:%M:%S.%L%z", "2026-12-14T09:05:07.045Z", "2026-12-14T09:05:07.045Z");
    check("%Y-%m-%dT%H:%M:%S%z", "2026-12-14T09:05:07+02:00", "2026-12-14T07:05:07Z");
    check("%Y-%m-%d %H:%M:%S %Z", "2026-12-14 09:05:07 UTC", "2026-12-14T09:05:07Z");
    check("%b %e %H:%M:%S", "Dec 31 23:00:00", "2026-12-31T22:00:00Z");
    check("%s", "1797239107", "2026-12-14T09:05:07Z");
    check("%Y-%m-%d", "yesterday", "OtherFormat");
    assert!(Format::new("yyyy-MM-dd").is_err());
    assert!(Format::new("%Y-%").is_err());
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(2000))]

    #[test]
    fn written_times_read_back(times in prop::collection::vec(0..i64::MAX, 1..4), step in 0..2 * SECOND) {
        let mut writer = Rfc3339::default();
        for time in times.iter().flat_map(|&time| [time, time.saturating_add(step)]) {
            prop_assert_eq!(parse_instant(writer.format(time)), Some(time));
        }
    }

    #[test]
    fn any_text_gives_a_time_or_an_error(text in "[0-9]{0,20}([-+:./ ,TZe]{1,2}[0-9]{0,9}|Jan|PM){0,8}") {
        prop_assert!(parse(text.as_bytes(), &TimeZone::UTC, NEAR).map_or(true, |time| time >= 0));
    }
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(5000))]

    #[test]
    fn the_usual_spelling_is_read_as_any_other_is(
        text in "20[0-9]{2}-[01][0-9]-[0-3][0-9][T ][01][0-9]:[0-5][0-9]:[0-5][0-9]([.,][0-9]{1,11})?(Z|[+-]0[0-9]:?[03]0)?",
    ) {
        prop_assert_eq!(spelling::rfc3339(text.as_bytes()), Some(spelling::any_spelling(text.as_bytes()).unwrap()));
    }
}
