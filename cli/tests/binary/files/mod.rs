//! What people and tools do to log files, while the sidecar runs and while it is down.

mod losses;
mod places;
mod scale;

use millrace_e2e::{
    LineCheck, Process, Proxy, ProxyMode, Rig, contains, equal, eventually, free_port, numbered, sleep,
};
use std::{io::Write, ops::Range};

use crate::{printing, until_printed};

/// A sidecar, an aggregator that prints, and a proxy between them.
fn two_tiers(rig: &Rig) -> (Process, Process, Proxy) {
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "");
    let proxy = Proxy::to(port);
    (rig.sidecar(&[proxy.address.port()], "").until_ready(), aggregator, proxy)
}

fn write_one_line_files(rig: &Rig, numbers: Range<usize>) {
    for number in numbers {
        rig.append(&format!("logs/{number}.log"), numbered(number..number + 1));
    }
}

#[track_caller]
fn ends_with_each_once(mut process: Process, count: usize) {
    until_printed(&process, count);
    assert!(process.terminate().success());
    LineCheck::of_numbered(count, process.messages()).each_once().unwrap();
    assert!(!process.log().contains("lost"));
}

#[test]
fn a_rotated_file_is_read_for_as_long_as_it_is_written() {
    let rig = printing("paths: [a.log]");
    let (_sidecar, aggregator, proxy) = two_tiers(&rig);
    proxy.set(ProxyMode::Stalled);
    let mut old = rig.open("a.log");
    old.write_all(numbered(0..100_000).as_bytes()).unwrap();
    sleep(300);
    rig.rename("a.log", "a.log.1");
    rig.append("a.log", numbered(100_000..100_010));
    sleep(3000);
    proxy.set(ProxyMode::Open);
    until_printed(&aggregator, 100_010);
    old.write_all(b"line 100010\n").unwrap();
    until_printed(&aggregator, 100_011);
    rig.shell("rm a.log.1");
    sleep(4000);
    old.write_all(b"line 100011\n").unwrap();
    until_printed(&aggregator, 100_012);
}

/// Each is a script that rotates `a.log` once, with `$N` counting from 1.
const STYLES: [(&str, &str); 8] = [
    ("numbered", "for i in 3 2 1; do [ ! -e a.log.$i ] || mv a.log.$i a.log.$((i+1)); done; mv a.log a.log.1"),
    ("dated", "mv a.log a.log-2027010$N"),
    ("compressed", "mv a.log a.log.2027-01-0$N; gzip a.log.2027-01-0$N"),
    ("delaycompress", "[ ! -e a.log.1 ] || { mv a.log.1 a.log.$N; gzip a.log.$N; }; mv a.log a.log.1"),
    ("copytruncate", "cp a.log a.log.$N; : >a.log"),
    ("copytruncate and compress", "gzip -c a.log >a.log.$N.gz; : >a.log"),
    ("stamp inside", "mv a.log a.2027-01-0$N.log"),
    ("stamp inside and compressed", "mv a.log a.2027-01-01.$N.log; gzip a.2027-01-01.$N.log"),
];

fn rotate_three_times(rig: &Rig, script: &str) {
    for round in 1..=3 {
        rig.append("a.log", numbered(round * 100 - 50..round * 100));
        sleep(30);
        rig.shell(&format!("N={round}; {script}"));
        rig.append("a.log", numbered(round * 100..round * 100 + 50));
        sleep(30);
    }
}

fn in_every_style(globs: &[&str], test: impl Fn(&Rig, &str) + Sync) {
    std::thread::scope(|scope| {
        for ((style, script), glob) in STYLES.iter().flat_map(|style| globs.iter().map(move |glob| (style, glob))) {
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{style} with {glob}"));
            thread.spawn_scoped(scope, move || test(&printing(&format!("paths: ['{glob}']")), script)).unwrap();
        }
    });
}

#[test]
fn rotations_while_down_are_read_once_and_in_order() {
    in_every_style(&["a.log", "a.*"], |rig, script| {
        rig.append("a.log", numbered(0..50));
        rig.once("");
        rotate_three_times(rig, script);
        until_printed(&rig.once(""), 350);
        assert!(rig.once("").messages().iter().eq(numbered(0..350).lines()), "out of order");
    });
}

#[test]
fn rotations_while_the_aggregator_is_away_lose_nothing() {
    in_every_style(&["a.log"], |rig, script| {
        rig.append("a.log", numbered(0..50));
        let (_sidecar, aggregator, proxy) = two_tiers(rig);
        until_printed(&aggregator, 50);
        proxy.set(ProxyMode::Closed);
        rotate_three_times(rig, script);
        proxy.set(ProxyMode::Open);
        until_printed(&aggregator, 350);
    });
}

#[test]
fn rotations_while_running_are_read_once() {
    in_every_style(&["a.log", "a.*"], |rig, script| {
        rig.append("a.log", numbered(0..50));
        let run = rig.run();
        until_printed(&run, 50);
        rotate_three_times(rig, script);
        ends_with_each_once(run, 350);
    });
}

#[test]
fn a_file_that_vanished_unread_is_reported() {
    let rig = printing("paths: [a.log]");
    rig.append("a.log", numbered(0..10));
    let mut sidecar = rig.sidecar(&[free_port()], "").until_ready();
    sleep(200);
    sidecar.kill();
    rig.shell("rm a.log");
    sidecar.start_again();
    eventually(20, || equal(sidecar.metric("millrace_source_lost_bytes_total reason=\"vanished\""), 70));
    contains(sidecar.log(), "70 bytes of").unwrap();
}

#[test]
fn a_file_that_cannot_be_read_whole_fails_a_single_run_and_is_not_deleted() {
    for script in ["seq 99999 | gzip | head -c 9000 >logs/a.gz", "printf 'PK\\003\\004 and so on' >logs/a.zip"] {
        let rig = printing("paths: ['logs/*'], whenDone: delete");
        rig.shell(&format!("mkdir logs; {script}"));
        let ended = rig.call("run -f pipeline.yaml --once --data-dir run", "");
        assert_eq!((ended.code, rig.files("logs").len()), (1, 1), "{script}");
    }
}

#[test]
fn many_quick_rotations_leave_no_gap() {
    let rig = printing("paths: [a.log]");
    let run = rig.run();
    for round in 0..300 {
        rig.append("a.log", numbered(round * 10..round * 10 + 10));
        rig.rename("a.log", &format!("a.log.{round}"));
        sleep([0, 0, 1, 5, 20][round % 5]);
    }
    ends_with_each_once(run, 3000);
}

#[test]
fn the_kubelets_archives_are_read_from_where_the_plain_file_was_left() {
    let rig = crate::rig();
    rig.pipeline("sources: [{name: output, stdout: {}}], sinks: [{name: out, console: {}}]");
    let cri = |numbers| {
        numbered(numbers)
            .lines()
            .map(|line| format!("2027-01-01T00:00:00.000000001Z stdout F {line}\n"))
            .collect::<String>()
    };
    rig.append("shop_cart-0_uid/app/0.log", cri(0..40));
    rig.once("--pod-logs shop_cart-0_uid");
    rig.append("shop_cart-0_uid/app/0.log", cri(40..100));
    rig.shell("cd shop*/app; R=0.log.20270101-000000; mv 0.log $R; gzip -c $R >$R.tmp; cp $R.tmp $R.gz; rm $R");
    rig.append("shop_cart-0_uid/app/0.log", cri(100..110));
    for _ in 0..2 {
        assert_eq!(rig.once("--pod-logs shop_cart-0_uid").messages().join("\n") + "\n", numbered(0..110));
    }
}

#[test]
fn deleted_files_are_held_until_they_are_sent() {
    let rig = printing("paths: ['logs/*.log']");
    rig.shell("mkdir logs");
    let (sidecar, aggregator, proxy) = two_tiers(&rig);
    proxy.set(ProxyMode::Closed);
    for file in 0..100 {
        rig.append(&format!("logs/{file}.log"), numbered(file * 10..file * 10 + 10));
    }
    eventually(20, || equal(sidecar.metric("millrace_source_files"), 100));
    rig.shell("rm logs/*");
    eventually(20, || equal(sidecar.metric("millrace_sidecar_held_bytes"), numbered(0..1000).len() as u64));
    proxy.set(ProxyMode::Open);
    until_printed(&aggregator, 1000);
    eventually(30, || equal(sidecar.metric("millrace_sidecar_held_files"), 0));
}

#[test]
fn past_the_limit_the_oldest_deleted_files_are_given_up_and_counted() {
    let rig = printing("paths: ['logs/*.log']");
    rig.shell("mkdir logs");
    let sidecar = rig.sidecar(&[free_port()], "").until_ready();
    rig.shell("for i in 1 2 3; do echo start >logs/$i.log; done");
    eventually(20, || equal(sidecar.metric("millrace_source_files"), 3));
    rig.shell("truncate -s 400M logs/*; rm logs/*");
    eventually(20, || equal(sidecar.metric("millrace_source_lost_bytes_total reason=\"held_limit\""), 400 << 20));
    assert_eq!(sidecar.metric("millrace_sidecar_held_bytes"), 800 << 20);
}

#[test]
fn short_lived_folders_are_found() {
    let rig = printing("paths: ['var/**/*.log']");
    let run = rig.run();
    rig.append("var/a/b/c.log", numbered(0..3));
    sleep(1000);
    rig.shell("rm -r var");
    ends_with_each_once(run, 3);
}

#[test]
fn a_damaged_checkpoint_loses_nothing() {
    for damage in
        [": >journal", "head -c 200 /dev/zero >journal", "truncate -s 60 journal", "rm journal*; echo x >journal"]
    {
        let store = millrace_e2e::MockStore::start();
        let rig = crate::storing(&store, "");
        rig.append("logs/a.log", numbered(0..10));
        rig.once("");
        rig.append("logs/a.log", numbered(10..20));
        rig.rename("logs/a.log", "logs/a.log.1");
        rig.append("logs/a.log", numbered(20..30));
        rig.shell(&format!("cd run/sidecar; {damage}"));
        contains(rig.once("").log(), "is damaged").unwrap();
        LineCheck::of_numbered(30, store.messages()).each_once().unwrap();
    }
}

#[test]
fn a_checkpoint_that_cannot_be_saved_is_reported_and_stops_nothing() {
    let rig = printing("paths: [a.log]");
    rig.shell("mkdir -p run/sidecar/journal.new");
    rig.append("a.log", numbered(0..10));
    let run = rig.run();
    until_printed(&run, 10);
    assert_eq!(run.metric("millrace_fault part=\"checkpoint\""), 1);
    rig.shell("rmdir run/sidecar/journal.new");
    eventually(20, || equal(run.metric("millrace_fault"), 0));
}

#[test]
fn short_lived_files_leave_no_descriptors_or_checkpoint_entries() {
    let rig = printing("paths: ['logs/*.log']");
    rig.shell("mkdir logs");
    let mut run = rig.run();
    run.until_metric("millrace_source_files", 0);
    let descriptors = run.descriptors();
    for round in 0..4 {
        write_one_line_files(&rig, round * 500..round * 500 + 500);
        until_printed(&run, round * 500 + 500);
        rig.shell("rm logs/*");
    }
    eventually(40, || equal(run.open_files(&rig.path("logs")), 0));
    eventually(40, || equal(run.descriptors() < descriptors + 10, true));
    sleep(5000);
    run.terminate();
    rig.once("");
    assert!(rig.path("run/sidecar/journal").metadata().unwrap().len() < 64 << 10);
}

#[test]
fn more_files_than_descriptors_are_all_read() {
    let rig = printing("paths: ['logs/*.log']");
    write_one_line_files(&rig, 0..600);
    let run = concat!(env!("CARGO_BIN_EXE_millrace"), " --log-level warn run -f pipeline.yaml --once --data-dir data");
    let out = rig.shell(&format!("ulimit -n 128; {run} | wc -l"));
    assert_eq!(out.trim(), "600");
}

#[test]
fn files_that_look_alike_are_each_read() {
    let store = millrace_e2e::MockStore::start();
    let rig = crate::storing(&store, "");
    let same = "banner\n".repeat(400);
    rig.append("logs/a.log", &same);
    rig.append("logs/a-1.log", &same);
    let _run = rig.run();
    rig.append("logs/b.log", &same);
    let until = |files: usize| eventually(30, || equal(store.documents().len(), files * 400));
    until(3);
    // The same lines again: after a truncation, in a new file that may get the same inode, and after a rename.
    rig.shell(": >logs/b.log; sleep 0.5");
    rig.append("logs/b.log", &same);
    until(4);
    rig.shell("rm logs/b.log");
    rig.append("logs/b.log", &same);
    until(5);
    rig.rename("logs/b.log", "logs/b.log.1");
    rig.append("logs/b.log", &same);
    until(6);
}

#[test]
fn a_file_that_is_rewritten_longer_while_down_is_read_from_its_start() {
    let rig = printing("paths: [a.log]");
    rig.write("a.log", numbered(0..10));
    rig.once("");
    rig.write("a.log", numbered(10..100));
    LineCheck::of_numbered(100, rig.once("").messages()).each_once().unwrap();
}

#[test]
fn a_writer_without_append_mode_leaves_a_hole_that_is_passed_over() {
    let rig = printing("paths: [a.log]");
    let mut file = std::fs::File::create(rig.path("a.log")).unwrap();
    let run = rig.run();
    for round in 0..3 {
        file.write_all(numbered(round * 50_000..round * 50_000 + 50_000).as_bytes()).unwrap();
        until_printed(&run, round * 50_000 + 50_000);
        rig.shell(&format!("cp a.log a.log.{round}; : >a.log"));
    }
    ends_with_each_once(run, 150_000);
}

#[test]
fn room_that_a_writer_has_preallocated_is_read_as_it_fills() {
    let rig = printing("paths: [a.log]");
    let mut file = std::fs::File::create(rig.path("a.log")).unwrap();
    file.set_len(8 << 20).unwrap();
    let run = rig.run();
    for round in 0..3 {
        file.write_all(numbered(round * 100..round * 100 + 100).as_bytes()).unwrap();
        until_printed(&run, round * 100 + 100);
    }
    ends_with_each_once(run, 300);
}

#[test]
fn links_are_followed_and_a_file_with_two_names_is_read_once() {
    let rig = printing("paths: ['logs/*']");
    rig.append("real/one", numbered(0..10));
    rig.shell("mkdir logs; ln -s ../real/one logs/current; ln real/one logs/hard; ln -s loop logs/loop; mkfifo logs/pipe; ln -s /dev/null logs/null");
    let run = rig.run();
    until_printed(&run, 10);
    rig.append("real/two", numbered(10..20));
    rig.shell("ln -sfn ../real/two logs/current");
    rig.append("real/one", numbered(20..30));
    ends_with_each_once(run, 30);
}

#[test]
fn a_file_that_an_editor_replaced_goes_on_where_it_was() {
    let rig = printing("paths: [a.log]");
    rig.write("a.log", "10:00:01 one\n10:00:02 two\n");
    rig.once("");
    rig.shell("sed -i '$a 10:00:03 three' a.log");
    assert_eq!(rig.once("").messages(), ["10:00:01 one", "10:00:02 two", "10:00:03 three"]);
}

#[test]
fn start_at_the_end_holds_only_for_the_files_of_the_first_start() {
    let rig = printing("paths: ['*.log'], exclude: ['debug-*'], start: end");
    rig.write("a.log", "old\nli");
    rig.write("a.log.1", "older\n");
    let mut run = rig.run();
    rig.append("a.log", "ne 0\n");
    rig.append("b.log", numbered(1..2));
    rig.append("debug-1.log", "no\n");
    until_printed(&run, 2);
    run.terminate();
    rig.append("c.log", numbered(2..3));
    LineCheck::of_numbered(3, rig.once("").messages()).each_once().unwrap();
}

#[test]
fn an_edit_of_the_pipeline_file_is_applied_and_a_bad_one_is_not() {
    let rig = printing("paths: [a.log]");
    rig.append("a.log", numbered(0..1));
    rig.append("b.log", numbered(1..2));
    let run = rig.run();
    until_printed(&run, 1);
    rig.pipeline("sources: [{name: app, file: {paths: [a.log, b.log]}}], transforms: [{set: {fields: {v: 2}}}], sinks: [{name: out, console: {}}]");
    until_printed(&run, 2);
    rig.pipeline("sources: []");
    eventually(20, || contains(run.log(), "running as before"));
    rig.append("b.log", numbered(2..3));
    until_printed(&run, 3);
    assert_eq!(run.documents()[2]["v"], 2);
}
