use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use super::{
    known::{Descriptor, Integrity, Listed, Unlisted},
    retention::{HeldFile, Release, ReleaseContext},
    unknown::{Arrival, Comparison, Kind, StartAt},
    *,
};
use crate::fingerprint::{FileId, HeadChange, HeadMatch};

const LIVE: &str = "/logs/a.log";
const BIRTH: u64 = 1000;
/// When each file last changed, or went missing.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A live file that is read, settled and closed by its writer.
fn live() -> FileStatus<'static> {
    FileStatus {
        name: LIVE,
        path: Path::new(LIVE),
        birth: Some(BIRTH),
        stat: FileStat::default(),
        location: Location::Live,
        writer: Writer::Closed,
        changed_at: *START,
        is_matched: true,
        is_copy: false,
        is_caught_up: true,
        is_fully_read: true,
        has_pending_ranges: false,
        has_saved_tail: false,
        was_skipped: false,
        was_truncated: false,
        was_deleted: false,
        is_source_removed: false,
    }
}

fn rotated() -> FileStatus<'static> {
    FileStatus { location: Location::Rotated, path: Path::new("/logs/a.log.1"), is_matched: false, ..live() }
}

fn moved() -> FileStatus<'static> {
    FileStatus { location: Location::Moved, ..live() }
}

fn deleted() -> FileStatus<'static> {
    FileStatus { location: Location::Deleted, was_deleted: true, ..live() }
}

fn missing() -> FileStatus<'static> {
    FileStatus { location: Location::Missing { since: *START }, ..live() }
}

fn truncated() -> FileStatus<'static> {
    FileStatus { was_truncated: true, ..missing() }
}

/// A file that is younger than the known ones.
fn found(name: &str, role: Role) -> FoundFile {
    let id = FileId { inode: 2, birth: Some(BIRTH + 1) };
    FoundFile { path: Path::new("/logs").join(name), device: 1, id, stat: FileStat::default(), role }
}

fn rotation() -> Role {
    Role::RotationOf(LIVE.into())
}

#[test]
fn rotations_are_known_by_name() {
    for (name, is_rotation) in [
        ("a.log.1", true),
        ("a.log.12.gz", true),
        ("a.log-20270101.zst", true),
        ("a.log.gz", true),
        ("a.log.2027-01-01_10", true),
        ("a.log.20270101-000000", true),
        ("a.log", false),
        ("a.log.1.tmp", false),
        ("a.logger", false),
        ("a-1.log", false),
        ("b.log.1", false),
    ] {
        assert_eq!(names::earlier_names(name).any(|earlier| earlier == "a.log"), is_rotation, "{name}");
    }
    for (name, is_rotation) in [("app.2027-01-01.0.log.gz", true), ("app-1.log", true), ("app-error.log", false)] {
        assert_eq!(names::is_infix_rotation(Path::new(name), Path::new("app.log")), is_rotation, "{name}");
    }
}

#[test]
fn a_listed_file_is_live_renamed_or_rotated() {
    for (file, found, expected) in [
        (live(), found("a.log", Role::Matched), Listed::Live),
        (missing(), found("a.log", Role::Matched), Listed::Live),
        (live(), found("a.log.1", rotation()), Listed::Rotated),
        (live(), found("elsewhere", Role::Other), Listed::Rotated),
        (live(), found("a.log.1", Role::Matched), Listed::Rotated),
        (live(), found("a.log.old", Role::Matched), Listed::Rotated),
        (live(), found("a-1.log", Role::Matched), Listed::Rotated),
        (live(), found("b.log", Role::Matched), Listed::Renamed),
        (FileStatus { has_pending_ranges: true, ..live() }, found("b.log", Role::Matched), Listed::Rotated),
        (FileStatus { is_copy: true, ..rotated() }, found("b.log", Role::Matched), Listed::Rotated),
    ] {
        assert_eq!(known::when_listed(&file, &found), expected, "{file:?} as {found:?}");
    }
}

#[test]
fn an_unlisted_file_is_moved_deleted_or_missing() {
    for (file, descriptor, unreadable, expected) in [
        (live(), Descriptor::Linked, "/other", Unlisted::Moved),
        (live(), Descriptor::Unlinked, "/other", Unlisted::Deleted),
        (deleted(), Descriptor::Unknown, "/other", Unlisted::Unchanged),
        (rotated(), Descriptor::Closed, "/other", Unlisted::Missing),
        (missing(), Descriptor::Closed, "/other", Unlisted::Unchanged),
        // Its timeout starts again for as long as it may only be hidden.
        (missing(), Descriptor::Closed, "/logs", Unlisted::Missing),
        (truncated(), Descriptor::Closed, "/logs", Unlisted::Unchanged),
        (FileStatus { was_deleted: true, ..missing() }, Descriptor::Closed, "/logs", Unlisted::Unchanged),
    ] {
        let unlisted = known::when_unlisted(&file, descriptor, &[PathBuf::from(unreadable)]);
        assert_eq!(unlisted, expected, "{file:?}, {descriptor:?}, {unreadable} unreadable");
    }
}

#[test]
fn a_file_is_truncated_if_its_head_is_replaced_or_it_ends_before_what_was_read() {
    for (head, size, expected) in [
        (HeadChange::Same, 100, Integrity::Intact),
        (HeadChange::Grown, 200, Integrity::Intact),
        (HeadChange::Same, 99, Integrity::Truncated),
        (HeadChange::Replaced, 200, Integrity::Truncated),
    ] {
        assert_eq!(known::integrity(head, size, 100), expected, "{head:?}, {size} bytes");
    }
}

#[test]
fn only_a_file_that_is_named_after_another_or_is_an_archive_could_be_its_copy() {
    let older = FoundFile { id: FileId { inode: 2, birth: Some(BIRTH - 1) }, ..found("a.log.1", rotation()) };
    for (found, original, expected) in [
        (found("a.log.1", rotation()), live(), true),
        (found("a.log.bak", Role::Other), live(), true),
        (found("target.1", rotation()), live(), true),
        (found("b.log", Role::Matched), live(), false),
        (found("b.log", Role::Matched), missing(), false),
        (older.clone(), live(), false),
        (older, truncated(), true),
        (found("a.log", Role::Matched), deleted(), false),
        (found("a.log", Role::Matched), rotated(), false),
        (found("a.log.2", rotation()), rotated(), false),
        (found("a.log.2", rotation()), moved(), false),
        (found("anything.gz", Role::Matched), rotated(), true),
    ] {
        assert_eq!(unknown::could_be_copy_of(&found, &original), expected, "{found:?} of {original:?}");
    }
}

#[test]
fn a_copy_may_be_shorter_only_if_its_original_was_still_being_written() {
    for (original, expected) in [
        (live(), HeadMatch::AllowShorter),
        (truncated(), HeadMatch::AllowShorter),
        (rotated(), HeadMatch::Whole),
        (missing(), HeadMatch::Whole),
    ] {
        assert_eq!(unknown::head_match(&original), expected, "{original:?}");
    }
}

#[test]
fn a_replacement_is_a_copy_only_if_its_lines_have_times() {
    for (path, head, original, expected) in [
        (LIVE, "10:00:01 one", missing(), Comparison::Checksums),
        (LIVE, "10:00:01 one", deleted(), Comparison::Checksums),
        (LIVE, "10:00:01 one", truncated(), Comparison::NotACopy),
        (LIVE, "banner", deleted(), Comparison::NotACopy),
        ("/logs/a.log.1", "banner", live(), Comparison::LastBytes),
        ("/logs/a.log.1", "banner", deleted(), Comparison::LastBytes),
        ("/logs/a.log.1", "banner", truncated(), Comparison::Checksums),
    ] {
        let comparison = unknown::comparison(Path::new(path), head.as_bytes(), &original);
        assert_eq!(comparison, expected, "{path} with {head}, of {original:?}");
    }
}

#[test]
fn events_of_rotations_and_copies_name_the_live_file() {
    for (found, original, expected) in [
        (found("b.log", Role::Matched), None, Kind::New("/logs/b.log".into())),
        (found("a.log.1", rotation()), None, Kind::Rotation(LIVE.into())),
        (found("a.log.1.gz", Role::Matched), Some(rotated()), Kind::Copy(LIVE.into())),
        (found("a.log.bak", Role::Other), Some(truncated()), Kind::Copy(LIVE.into())),
        (found("a.log.bak", Role::Other), None, Kind::Unrelated),
    ] {
        assert_eq!(unknown::classify(&found, original.as_ref()), expected, "{found:?}");
    }
}

#[test]
fn only_what_was_there_before_reading_began_is_skipped() {
    let later = Arrival::default();
    let first = Arrival { is_first_scan: true, ..later };
    let first_in_pod = Arrival { is_in_pods_own_folder: true, ..first };
    for (role, arrival, expected) in [
        (Role::Matched, first, StartAt::Beginning),
        (Role::Matched, Arrival { starts_at_end: true, ..first }, StartAt::End),
        (Role::Matched, Arrival { starts_at_end: true, ..later }, StartAt::Beginning),
        (Role::Matched, Arrival { starts_at_end: true, was_checkpoint_lost: true, ..first }, StartAt::Beginning),
        (rotation(), first, StartAt::End),
        (rotation(), first_in_pod, StartAt::Beginning),
        (rotation(), Arrival { starts_at_end: true, ..first_in_pod }, StartAt::End),
        (rotation(), Arrival { was_checkpoint_lost: true, ..first }, StartAt::Beginning),
        (rotation(), later, StartAt::Beginning),
        (rotation(), Arrival { predates_known_rotations: true, ..later }, StartAt::End),
    ] {
        assert_eq!(unknown::start_at(&role, &arrival), expected, "{role:?} with {arrival:?}");
    }
}

#[test]
fn infix_rotations_older_than_the_first_that_was_read_were_there_all_along() {
    let modified = |seconds| FileStat { size: 1, modified: (seconds, 0) };
    let seen = FileStatus { path: Path::new("/logs/a-5.log"), stat: modified(5), ..rotated() };
    for (name, seconds, known, expected) in [
        ("a-4.log", 4, seen, true),
        ("a-6.log", 6, seen, false),
        ("a.log.4", 4, seen, false),
        ("a-4.log", 4, FileStatus { was_skipped: true, ..seen }, false),
        ("a-4.log", 4, FileStatus { stat: modified(5), ..live() }, false),
    ] {
        let found = FoundFile { stat: modified(seconds), ..found(name, rotation()) };
        assert_eq!(unknown::predates_known_rotations(&found, [known].into_iter()), expected, "{name} by {known:?}");
    }
}

#[test]
fn an_unfinished_archive_is_waited_for_only_while_it_is_young() {
    let archive = FoundFile { stat: FileStat { size: 1, modified: (100, 0) }, ..found("a.log.1.gz", rotation()) };
    for (seconds, mode, expected) in [
        (129, ReadMode::Following, true),
        (130, ReadMode::Following, false),
        (99, ReadMode::Following, false),
        (101, ReadMode::Finishing, false),
    ] {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(unknown::may_still_be_compressing(&archive, mode, now), expected, "{mode:?} at {seconds}");
    }
}

#[test]
fn a_copy_takes_over_once_the_original_has_nothing_more_to_give() {
    for (original, expected) in [
        (missing(), true),
        (live(), false),
        (rotated(), false),
        (moved(), false),
        (deleted(), true),
        (FileStatus { is_fully_read: false, ..deleted() }, false),
        (FileStatus { has_pending_ranges: true, ..deleted() }, false),
        (FileStatus { writer: Writer::Open, ..deleted() }, false),
    ] {
        assert_eq!(retention::copy_takes_over(&original), expected, "{original:?}");
    }
}

#[test]
fn times_show_a_copy_as_far_as_no_later_run_would_write_the_same() {
    use times::Evidence;
    for (lines, expected) in [
        ("built at 10:00:01\none\n", Evidence::None),
        ("order 12345678901\norder 12345678902\n", Evidence::None),
        ("03:00:00 begun\n03:00:01 done\n", Evidence::Weak),
        ("{\"time\":1799999999123}\n{\"time\":1799999999124}\n", Evidence::Strong),
        ("2027-01-01 10:00:01 one\n2027-01-01 10:00:02 failed\n\tat a.B.c\n", Evidence::Strong),
    ] {
        assert_eq!(times::evidence_of_copy(lines.as_bytes()), expected, "{lines}");
    }
}

fn after(milliseconds: u64) -> ReleaseContext {
    let now = *START + Duration::from_millis(milliseconds);
    ReleaseContext { now, mode: ReadMode::Following, original: None, is_in_data_folder: false, is_folder_late: false }
}

#[track_caller]
fn check_releases(cases: &[(FileStatus, ReleaseContext, Release)]) {
    for (number, (file, context, expected)) in cases.iter().enumerate() {
        assert_eq!(retention::release(file, context), *expected, "case {number}: {file:?}");
    }
}

#[test]
fn a_file_is_let_go_when_it_is_read_settled_and_idle() {
    let unwatched = FileStatus { writer: Writer::Unknown, ..deleted() };
    check_releases(&[
        (deleted(), after(1999), Release::Keep),
        (deleted(), after(2000), Release::Abandon),
        (unwatched, after(9999), Release::Keep),
        (unwatched, after(10_000), Release::Abandon),
        (FileStatus { writer: Writer::Open, ..deleted() }, after(999_000), Release::Keep),
        (FileStatus { is_caught_up: false, ..deleted() }, after(999_000), Release::Keep),
        (FileStatus { has_pending_ranges: true, ..deleted() }, after(999_000), Release::Keep),
        (moved(), after(299_999), Release::Keep),
        (moved(), after(300_000), Release::Abandon),
        (live(), after(2000), Release::ApplyWhenDone),
        (rotated(), after(2000), Release::CloseAndApplyWhenDone),
        (rotated(), ReleaseContext { is_in_data_folder: true, ..after(2000) }, Release::Delete),
        (live(), ReleaseContext { is_in_data_folder: true, ..after(2000) }, Release::ApplyWhenDone),
    ]);
}

#[test]
fn a_missing_file_is_given_up_when_no_copy_turns_up() {
    check_releases(&[
        (missing(), after(2999), Release::Keep),
        (missing(), after(3000), Release::GiveUp),
        (missing(), ReleaseContext { is_folder_late: true, ..after(14_999) }, Release::Keep),
        (missing(), ReleaseContext { is_folder_late: true, ..after(15_000) }, Release::GiveUp),
        (truncated(), after(499), Release::Keep),
        (truncated(), after(500), Release::GiveUp),
        (FileStatus { has_saved_tail: true, ..truncated() }, after(500), Release::ReadSavedTail),
    ]);
}

#[test]
fn a_matching_copy_that_no_truncation_follows_is_a_file_of_its_own() {
    let copy = FileStatus { is_copy: true, is_matched: true, writer: Writer::Open, ..rotated() };
    let of_live = |milliseconds| ReleaseContext { original: Some(Location::Live), ..after(milliseconds) };
    check_releases(&[
        (copy, of_live(9999), Release::Keep),
        (copy, of_live(10_000), Release::ReadAsNewFile),
        (copy, ReleaseContext { mode: ReadMode::Finishing, ..of_live(0) }, Release::ReadAsNewFile),
        (FileStatus { is_matched: false, ..copy }, of_live(10_000), Release::Keep),
        (copy, ReleaseContext { original: Some(Location::Rotated), ..after(10_000) }, Release::Keep),
    ]);
}

#[test]
fn a_removed_sources_file_is_kept_only_for_its_pending_ranges() {
    let removed = FileStatus { is_source_removed: true, is_caught_up: false, ..live() };
    check_releases(&[
        (removed, after(0), Release::Park),
        (FileStatus { has_pending_ranges: true, ..removed }, after(999_000), Release::Keep),
    ]);
}

#[test]
fn descriptors_are_taken_from_finished_files_before_unread_ones() {
    let unread = FileStatus { is_caught_up: false, ..live() };
    let unsettled = FileStatus { has_pending_ranges: true, ..live() };
    let in_order = [deleted(), unsettled, unread, FileStatus { was_deleted: true, ..unread }];
    assert!(in_order.map(|file| retention::descriptor_need(&file).unwrap()).is_sorted_by(|one, next| one < next));
    for held in
        [moved(), FileStatus { is_caught_up: false, ..deleted() }, FileStatus { writer: Writer::Open, ..deleted() }]
    {
        assert_eq!(retention::descriptor_need(&held), None, "{held:?}");
    }
}

#[test]
fn held_files_over_the_limits_are_closed_read_ones_first_and_then_the_oldest() {
    let unread = |id, mib: u64| HeldFile { id, set: 0, bytes: mib << 20, is_caught_up: false };
    let read = |id, mib| HeldFile { is_caught_up: true, ..unread(id, mib) };
    for (mut held, max_open_files, expected) in [
        (vec![unread(1, 512), unread(2, 512)], 100, vec![]),
        (vec![unread(1, 400), unread(2, 400), unread(3, 400)], 100, vec![1]),
        (vec![unread(1, 400), unread(2, 400), read(3, 400)], 100, vec![3]),
        (vec![unread(1, 5000)], 100, vec![]),
        (vec![unread(1, 5000), unread(2, 5000)], 100, vec![1]),
        ((1..=8).map(|id| unread(id, 0)).collect(), 8, vec![1, 2]),
    ] {
        let count = held.len();
        let evicted: Vec<_> = retention::evict(&mut held, max_open_files).iter().map(|file| file.id).collect();
        assert_eq!(evicted, expected);
        assert_eq!(held.len(), count - expected.len());
    }
}

#[test]
fn a_flooder_that_fills_the_disk_loses_its_own_files_and_not_its_neighbours() {
    let file = |id, set, bytes| HeldFile { id, set, bytes, is_caught_up: bytes < 1 << 20 };
    let mut held = vec![file(1, 1, 4096), file(2, 2, 600 << 20), file(3, 2, 600 << 20)];
    assert_eq!(retention::evict(&mut held, 100), [file(2, 2, 600 << 20)]);
}
