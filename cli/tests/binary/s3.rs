//! What the `s3` sink does about crashes and other writers. The suite `objects` has a real store.

use millrace_e2e::{LineCheck, MockBucket, Process, Rig, equal, eventually, numbered};
use rustix::process::Signal;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::{DELIVERED, rig};

/// Each last digit has its own objects.
fn writing(bucket: &MockBucket, roll: &str) -> Rig {
    let rig = rig();
    rig.pipeline(&format!(
        r"maxDelay: 0s, sources: [{{name: app, file: {{paths: [a.log]}}}}],
          transforms: [{{regex: {{pattern: '(?<last>\d)$', keep: true}}}}],
          sinks: [{{name: out, s3: {{{}, path: 'logs/${{last}}', format: text, roll: {{{roll}}}}}}}]",
        MockBucket::fields(bucket.port)
    ));
    rig
}

fn deliver(rig: &Rig, run: &Process, numbers: std::ops::Range<usize>) {
    rig.append("a.log", numbered(numbers.clone()));
    run.until_metric(DELIVERED, numbers.end);
}

#[track_caller]
fn check_finished(bucket: &MockBucket, lines: usize) {
    LineCheck::of_numbered(lines, bucket.published_lines()).each_once().unwrap();
    assert!(bucket.keys().iter().all(|key| !key.contains("/.")), "{:?}", bucket.keys());
}

#[test]
fn a_kill_after_any_request_loses_and_doubles_nothing() {
    for fatal in 1.. {
        let bucket = MockBucket::start();
        let rig = writing(&bucket, "count: 2");
        rig.append("a.log", "line 0\nline 1\nline 10\n");
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        bucket.answer_if(move |_| counted.fetch_add(1, SeqCst) + 1 < fatal);
        let mut run = rig.start("run", "run --once");
        eventually(60, || equal(requests.load(SeqCst) >= fatal || !run.is_running(), true));
        run.kill();
        let has_finished = requests.load(SeqCst) < fatal;
        bucket.answer_if(|_| true);
        rig.append("a.log", numbered(2..10) + &numbered(11..13));
        rig.once("");
        check_finished(&bucket, 13);
        if has_finished {
            return assert!(fatal > 8, "only {fatal} requests");
        }
    }
}

#[test]
fn another_writer_publishes_the_objects_of_one_that_never_returns() {
    let bucket = MockBucket::start();
    let rig = writing(&bucket, "");
    let mut run = rig.run();
    (0..4).for_each(|round| deliver(&rig, &run, round * 15..(round + 1) * 15));
    run.kill();

    let other = writing(&bucket, "");
    assert!(other.run().terminate().success());
    assert_eq!(bucket.published_lines().len(), 0, "it was taken for dead too soon");
    bucket.let_an_hour_pass();
    let mut run = other.run();
    eventually(60, || equal(bucket.published_lines().len(), 60));
    assert!(run.terminate().success());
    check_finished(&bucket, 60);
}

#[test]
fn a_writer_that_was_taken_for_dead_doubles_nothing_when_it_returns() {
    for is_restarted in [false, true] {
        let bucket = MockBucket::start();
        let rig = writing(&bucket, "");
        let mut run = rig.run();
        deliver(&rig, &run, 0..20);
        run.signal(Signal::STOP);
        bucket.let_an_hour_pass();
        let other = writing(&bucket, "");
        let mut adopter = other.run();
        eventually(60, || equal(bucket.published_lines().len(), 20));
        assert!(adopter.terminate().success());

        if is_restarted {
            run.start_again()
        } else {
            run.signal(Signal::CONT)
        }
        deliver(&rig, &run, 20..40);
        assert!(run.terminate().success());
        check_finished(&bucket, 40);
    }
}
