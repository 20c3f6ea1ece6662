//! Within one stream, which the kubelet makes of several files.

use super::mock::{Ending, Pod};
use crate::log_api::client::Query;

/// Follows a stream that arrives at this time, when the current file has these lines, and then asks once more.
async fn follow(stream: &[(i64, &str)], arrives_at: i64, ending: Ending, current: &[(i64, &str)]) -> Pod {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(current);
    pod.kubelet().stream(stream, arrives_at, ending);
    reader.attempt(Query::Follow).await;
    reader.attempt(Query::Follow).await;
    pod
}

#[tokio::test]
async fn a_skipped_file_is_one_gap_and_a_repeated_one_doubles_nothing() {
    let first = [(0, "a1"), (1000, "a2")];
    for (third, expected) in [
        (&[(20_000, "c1"), (25_000, "c2"), (25_000, "c3")][..], &["a1", "a2", "c1", "c2", "c3"][..]),
        (&[(20_000, "c1"), (20_001, "c2")], &["a1", "a2", "c1", "c2"]),
        (&[(20_000, "c1"), (20_000, "c2")], &["a1", "a2", "c1", "c2"]),
        (&[(20_000, "c1")], &["a1", "a2", "c1"]),
    ] {
        for times in 1..=3 {
            let stream = [&first[..], &third.repeat(times)].concat();
            follow(&stream, 27_000, Ending::Ends, third).await.check(expected, 1);
        }
    }
}

#[tokio::test]
async fn the_lines_after_a_repeat_go_on() {
    let current = [(20_000, "c1"), (21_000, "c2"), (22_000, "c3")];
    let stream = [&[(0, "a")], &current[..2], &current].concat();
    follow(&stream, 27_000, Ending::Ends, &current).await.check(&["a", "c1", "c2", "c3"], 1);
}

#[tokio::test]
async fn a_file_whose_first_line_came_without_its_time_is_not_repeated() {
    let current = [(20_000, "tail"), (20_001, "c2")];
    let stream = [&[(0, "head and tail")], &current[1..], &current].concat();
    follow(&stream, 27_000, Ending::Ends, &current).await.check(&["head and tail", "c2"], 1);
}

#[tokio::test]
async fn a_repeat_shows_a_gap_that_the_times_did_not() {
    let current = [(500, "c1"), (600, "c2")];
    let stream = [&[(0, "a")], &current[..], &current].concat();
    follow(&stream, 700, Ending::Ends, &current).await.check(&["a", "c1", "c2"], 1);
}

#[tokio::test]
async fn a_late_stream_that_ends_or_falls_silent_in_an_old_file_is_a_gap() {
    for ending in [Ending::Ends, Ending::StaysOpen] {
        follow(&[(0, "a")], 27_000, ending, &[]).await.check(&["a"], 1);
    }
}

#[tokio::test]
async fn a_follower_that_has_missed_a_rotation_is_replaced() {
    follow(&[(0, "a")], 0, Ending::StaysOpen, &[(100, "b")]).await.check(&["a", "b"], 1);
}

#[tokio::test]
async fn pauses_within_one_file_are_no_gap_and_cost_one_request() {
    let lines = [(0, "one"), (9000, "two"), (18_000, "three")];
    let pod = follow(&lines, 27_000, Ending::Ends, &lines).await;
    pod.check(&["one", "two", "three"], 0);
    assert_eq!(pod.kubelet().requests, 3);
}

#[tokio::test]
async fn a_rotation_is_no_gap_if_the_kubelet_kept_up_or_no_file_fits_between() {
    let late = [(0, "a1"), (1000, "a2"), (1001, "b")];
    follow(&late, 27_000, Ending::Ends, &late[2..]).await.check(&["a1", "a2", "b"], 0);
    let prompt = [(0, "a"), (60_000, "b")];
    follow(&prompt, 0, Ending::Ends, &prompt[1..]).await.check(&["a", "b"], 0);
    follow(&prompt[..1], 0, Ending::Ends, &[]).await.check(&["a"], 0);
}

#[tokio::test]
async fn a_clock_that_is_set_back_is_no_repeat() {
    let lines = [(0, "one"), (9000, "two"), (4000, "three"), (4001, "four")];
    follow(&lines, 0, Ending::Ends, &lines).await.check(&["one", "two", "three", "four"], 0);
}
