//! From one request to the next.

use std::fs;
use tokio_util::sync::CancellationToken;

use super::mock::Pod;
use crate::{journal::Journal, log_api::client::Query};

#[tokio::test]
async fn a_new_request_goes_on_after_the_last_line_also_among_lines_of_one_time() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "old"), (5000, "same"), (5000, "same")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().print(&[(5000, "same"), (5001, "new")]);
    pod.kubelet().lines_served = 0;
    reader.attempt(Query::Current).await;
    pod.check(&["old", "same", "same", "same", "new"], 0);
    assert_eq!(pod.kubelet().lines_served, 4, "the whole log was asked for again");
}

#[tokio::test]
async fn lines_that_are_slightly_out_of_order_are_resumed_after() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(20, "stdout"), (10, "stderr")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().print(&[(15, "late"), (30, "next")]);
    reader.attempt(Query::Current).await;
    pod.check(&["stdout", "stderr", "late", "next"], 0);
}

#[tokio::test]
async fn a_connection_that_breaks_within_a_line_loses_and_doubles_nothing() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "one"), (1, "two"), (2, "three")]);
    pod.kubelet().withheld_bytes = 3;
    reader.attempt(Query::Follow).await;
    assert!(pod.api.alarm.cause().unwrap().starts_with("cannot get the output of app"));
    assert_eq!(pod.lines(), ["one", "two"]);
    reader.attempt(Query::Follow).await;
    pod.check(&["one", "two", "three"], 0);
}

#[tokio::test]
async fn a_restarted_sidecar_drops_its_half_written_line_and_gets_it_again() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "one"), (1, "two")]);
    reader.attempt(Query::Current).await;
    reader = pod.reader();
    let file = fs::OpenOptions::new().write(true).open(pod.api.folder.join("app/0.log")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 2).unwrap();
    reader.attempt(Query::Current).await;
    pod.check(&["one", "two"], 0);
}

#[tokio::test]
async fn a_restarted_sidecar_finds_its_place_when_its_own_file_has_just_been_rotated() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    let long = "x".repeat(4 << 20);
    pod.kubelet().print(&[(0, "first"), (1, &long[40..])]);
    reader.attempt(Query::Current).await;
    assert_eq!(pod.api.folder.join("app/0.log").metadata().unwrap().len(), 0);
    reader = pod.reader();
    pod.kubelet().print(&[(2, "last")]);
    reader.attempt(Query::Current).await;
    assert_eq!(pod.lines().iter().map(String::len).collect::<Vec<_>>(), [5, long.len() - 40, 4]);
    assert_eq!(pod.gap_count.get(), 0);
}

#[tokio::test]
async fn the_rest_of_a_restarted_containers_last_run_comes_first() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "read")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().print(&[(1, "crash")]);
    pod.kubelet().restart();
    pod.kubelet().print(&[(2, "new run")]);
    reader.attempt(Query::Current).await;
    pod.check(&["read", "crash", "new run"], 0);
}

#[tokio::test]
async fn a_whole_run_between_two_requests_is_fetched() {
    // Only a run that was followed to its end is known to have had no more lines.
    for (query, gaps) in [(Query::Follow, 0), (Query::Current, 1)] {
        let pod = Pod::start().await;
        let mut reader = pod.reader();
        pod.kubelet().print(&[(0, "first run")]);
        reader.attempt(query).await;
        for (milliseconds, line) in [(1, "second run"), (2, "third run")] {
            pod.kubelet().restart();
            pod.kubelet().print(&[(milliseconds, line)]);
        }
        reader.attempt(query).await;
        pod.check(&["first run", "second run", "third run"], gaps);
    }
}

#[tokio::test]
async fn a_rotation_between_two_requests_is_counted_as_one_gap() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "read")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().current.clear();
    pod.kubelet().print(&[(9000, "after the rotation")]);
    reader.attempt(Query::Current).await;
    reader.attempt(Query::Current).await;
    pod.check(&["read", "after the rotation"], 1);
}

#[tokio::test]
async fn a_last_run_whose_log_was_removed_is_a_gap_and_stops_nothing() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "read")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().restart();
    pod.kubelet().is_previous_removed = true;
    pod.kubelet().print(&[(1, "new run")]);
    reader.attempt(Query::Current).await;
    pod.check(&["read", "new run"], 1);
}

#[tokio::test]
async fn a_refusal_is_raised_until_the_token_is_renewed() {
    let pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "one")]);
    fs::write(pod.api.client.identity.join("token"), "expired").unwrap();
    reader.attempt(Query::Follow).await;
    let cause = pod.api.alarm.cause().unwrap();
    assert_eq!(cause, "cannot get the output of app: the API server answered 401 Unauthorized");
    fs::write(pod.api.client.identity.join("token"), "secret").unwrap();
    reader.attempt(Query::Follow).await;
    pod.check(&["one"], 0);
}

#[tokio::test]
async fn the_last_lines_are_fetched_after_the_signal_to_stop() {
    let pod = Pod::start().await;
    pod.kubelet().print(&[(0, "goodbye")]);
    let stop = CancellationToken::new();
    stop.cancel();
    pod.reader().run(&stop).await;
    pod.check(&["goodbye"], 0);
}

#[tokio::test]
async fn a_rotation_to_a_file_that_stays_empty_is_a_gap_and_a_loss_in_the_journal() {
    let mut pod = Pod::start().await;
    let mut reader = pod.reader();
    pod.kubelet().print(&[(0, "read")]);
    reader.attempt(Query::Current).await;
    pod.kubelet().current.clear();
    reader.attempt(Query::Follow).await;
    pod.check(&["read"], 1);
    pod.kubelet().print(&[(9000, "much later")]);
    reader.attempt(Query::Follow).await;
    pod.check(&["read", "much later"], 1);

    let (mut journal, _) = Journal::open(&pod.api.folder, "gaps").unwrap();
    pod.gaps.record(&mut journal);
    assert_eq!(journal.state().losses.bytes, 1);
}

#[tokio::test]
async fn a_request_that_fails_neither_makes_a_gap_nor_counts_one_again() {
    for (query, gaps) in [(Query::Follow, 0), (Query::Current, 1)] {
        for failing in 1..=4 {
            let pod = Pod::start().await;
            let mut reader = pod.reader();
            pod.kubelet().print(&[(0, "first run")]);
            reader.attempt(query).await;
            pod.kubelet().restart();
            pod.kubelet().is_previous_removed = true;
            pod.kubelet().print(&[(1, "second run")]);
            pod.kubelet().failing_request = Some(1 + failing);
            assert_eq!(reader.attempt(query).await, None);
            reader.attempt(query).await;
            pod.check(&["first run", "second run"], gaps);
        }
    }
}

#[tokio::test]
async fn an_init_container_is_read_through_its_failures_and_then_left_alone() {
    let mut pod = Pod::start().await;
    pod.api.client.server.init_containers.push("app".into());
    pod.kubelet().print(&[(0, "failed")]);
    let never = CancellationToken::new();
    let succeed = async {
        while pod.kubelet().requests < 6 {
            tokio::task::yield_now().await;
        }
        pod.kubelet().restart();
        pod.kubelet().print(&[(1, "done")]);
        pod.kubelet().has_main_started = true;
    };
    tokio::join!(pod.reader().run(&never), succeed);
    pod.check(&["failed", "done"], 0);
}
