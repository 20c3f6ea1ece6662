//! Lines are read wherever they can be found. Those that cannot are counted, and raise a fault.

use millrace_e2e::{LineCheck, MockStore, Process, Rig, contains, equal, eventually, free_port, numbered, sleep};
use rustix::process::Signal;
use serde_json::Value;

use super::ends_with_each_once;
use crate::{PENDING, SETTLED, printing, storing, until_printed, until_stored};

fn report(process: &Process) -> Value {
    process.status()["sidecars"][0].clone()
}

#[track_caller]
fn until_raised(process: &Process, cause: &str) {
    eventually(30, || contains(report(process)["faults"].to_string(), cause));
}

/// Reads lines 0 to 500 of `logs/a.log`. Then, while it is down, `script` rotates that twice with `$N` counting.
fn rotate_twice_while_down(glob: &str, before: &str, script: &str) -> Rig {
    let rig = printing(&format!("paths: ['{glob}']"));
    rig.append("logs/a.log", numbered(0..500));
    rig.shell(before);
    rig.once("");
    for round in 1..=2 {
        rig.append("logs/a.log", numbered(round * 500..round * 500 + 500));
        rig.shell(&format!("cd logs; N={round}; {script}"));
    }
    rig.append("logs/a.log", numbered(1500..2000));
    rig
}

#[test]
fn rotations_into_another_folder_are_found() {
    for (folder, script) in [
        ("old", "mv a.log $D/a.log.$N"),
        ("old", "mv a.log $D/a.log.$N; gzip $D/a.log.$N"),
        ("../archive", "mv a.log $D/a.log-2027010$N; xz $D/a.log-2027010$N"),
        ("../archive/app", "cp a.log $D/a.log.$N; : >a.log"),
    ] {
        let history = format!("cd logs; mkdir -p {folder}; echo old >{folder}/a.log.9; touch -d yesterday {folder}/*");
        let rig = rotate_twice_while_down("logs/a.log", &history, &format!("D={folder}; {script}"));
        rig.once("");
        let run = rig.once("");
        assert!(run.messages().iter().eq(numbered(0..2000).lines()), "{script}");
        assert!(!run.log().contains("lost"), "{script}");
    }
}

#[test]
fn rotations_by_xz_and_bzip2_are_read() {
    for (glob, compressor) in [("logs/a.log", "xz"), ("logs/*.log*", "xz"), ("logs/a.log", "bzip2")] {
        let rig = rotate_twice_while_down(glob, ":", &format!("mv a.log a.log.$N; {compressor} a.log.$N"));
        LineCheck::of_numbered(2000, rig.once("").messages()).each_once().unwrap();
    }
}

#[test]
fn an_archive_that_is_empty_at_first_gives_no_junk() {
    let rig = printing("paths: ['logs/*']");
    rig.write("first", numbered(0..10));
    rig.write("second", numbered(10..20));
    rig.shell("mkdir logs");
    let run = rig.run();
    rig.shell("{ sleep 0.5; xz <first; } >logs/a.log.1.xz; { sleep 0.5; gzip <second; } >logs/no-suffix");
    ends_with_each_once(run, 20);
}

#[test]
fn a_rotation_that_cannot_be_found_or_read_is_counted_once_and_raised() {
    for (script, cause) in [
        ("rm a.log", "may be lost"),
        ("printf 'PK\\003\\004 and so on' >a.log.$N.zip; rm a.log", "lost"),
        (": >a.log", "no copy to be found"),
    ] {
        let rig = rotate_twice_while_down("logs/*.log*", ":", script);
        let mut run = rig.run();
        eventually(30, || contains(run.log(), "while the collector was down"));
        until_raised(&run, cause);
        eventually(30, || equal(run.messages().len(), 1000));
        let lost = run.metric("millrace_source_lost_bytes_total");
        assert!(lost > 0 && run.terminate().success());

        let run = rig.run();
        until_raised(&run, cause);
        assert_eq!(report(&run)["lostBytes"], lost, "{script}");
    }
}

#[test]
fn all_that_a_file_grew_to_in_an_outage_is_counted_after_a_kill() {
    let rig = printing("paths: [a.log]");
    rig.append("a.log", numbered(0..1000));
    let mut sidecar = rig.sidecar(&[free_port()], "").until_ready();
    rig.append("a.log", numbered(1000..10_000));
    let size = numbered(0..10_000).len() as u64;
    rig.shell("rm a.log");
    eventually(20, || equal(sidecar.metric("millrace_sidecar_held_bytes"), size));
    sidecar.start_again();
    until_raised(&sidecar, "are lost");
    eventually(20, || equal(report(&sidecar)["lostBytes"].as_u64(), Some(size)));
}

#[test]
fn a_file_that_came_and_went_while_it_could_not_look_is_counted() {
    let rig = printing("paths: ['logs/*.log']");
    rig.append("logs/first.log", numbered(0..1));
    let mut run = rig.run();
    until_printed(&run, 1);
    run.signal(Signal::STOP);
    eventually(20, || equal(rig.shell(&format!("cut -d' ' -f3 /proc/{}/task/*/stat | sort -u", run.id())), "T\n"));
    rig.shell("cd logs; for name in a b c; do echo gone >$name.log; rm $name.log; done");
    rig.shell("cd logs; echo 'line 1' >renamed.log; mv renamed.log kept.log; : >other.txt; rm other.txt");
    run.signal(Signal::CONT);
    until_printed(&run, 2);
    until_raised(&run, "before it could be opened");
    assert_eq!(run.metric("millrace_source_lost_files_total reason=\"missed\""), 3);
}

#[test]
fn lines_that_a_copy_lacks_are_lost_and_not_settled() {
    let store = MockStore::closed();
    // Otherwise the sidecar still has the batch in memory, as its answer waits for the store.
    let rig = storing(&store, "maxDelay: 0s");
    rig.append("logs/a.log", numbered(0..600));
    rig.shell("cp logs/a.log copy");
    rig.append("logs/a.log", numbered(600..1000));
    let port = free_port();
    let mut first = rig.aggregator("first", port, "--ephemeral");
    let mut sidecar = rig.sidecar(&[port], "");
    first.until_metric(PENDING, 1000);
    rig.shell("cp copy logs/a.log.1; : >logs/a.log");
    first.kill();
    store.open();
    let _second = rig.aggregator("second", port, "--ephemeral");
    until_stored(&store, 600);
    for _ in 0..2 {
        sidecar.until_metric(SETTLED, 600);
        assert_eq!(sidecar.metric("millrace_sidecar_lost_events_total"), 400);
        until_raised(&sidecar, "events are lost");
        sidecar.start_again();
    }
}

#[test]
fn damage_to_the_spool_fails_a_single_run() {
    let rig = crate::rig();
    let command = "{name: job, exec: {command: [sh, -c, 'cat lines'], restart: false}}";
    rig.pipeline(&format!("sources: [{command}], sinks: [{}]", crate::CONSOLE));
    rig.write("lines", numbered(0..100_000));
    let port = free_port();
    let mut sidecar = rig.sidecar(&[port], "").until_ready();
    let spooled = || rig.files("sidecar/sidecar/spool").into_iter().max_by_key(|it| it.metadata().unwrap().len());
    eventually(30, || equal(spooled().is_some_and(|it| it.metadata().unwrap().len() > 300_000), true));
    sleep(200);
    sidecar.kill();
    rig.shell(&format!(
        "printf damage | dd of={} bs=1 seek=2000 conv=notrunc status=none",
        spooled().unwrap().display()
    ));
    rig.write("lines", "");

    let _aggregator = rig.aggregator("aggregator", port, "");
    let mut once = rig.sidecar(&[port], "--once");
    assert!(!once.wait(60).success());
    contains(once.log(), "the spool is damaged").unwrap();
}

#[test]
fn an_empty_log_that_is_rotated_and_compressed_between_two_runs_is_no_loss() {
    let rig = printing("paths: [a.log]");
    rig.write("a.log", "");
    rig.once("");
    rig.shell("mv a.log a.log.1; touch a.log; gzip a.log.1");
    assert!(!rig.once("").log().contains("lost"));
}
