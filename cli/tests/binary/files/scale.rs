//! Huge holes, large archives and many files, none of which may hold up the rest.

use millrace_e2e::{LineCheck, equal, eventually, numbered, sleep};
use std::io::Write;

use super::{ends_with_each_once, write_one_line_files};
use crate::{printing, until_printed};

#[test]
fn a_terabyte_of_hole_holds_up_no_other_file_and_no_signal() {
    let rig = printing("paths: ['*.log']");
    let run = rig.run();
    rig.shell("truncate -s 1T empty.log");
    rig.append("a.log", numbered(0..1));
    until_printed(&run, 1);
    // Text before, between and after holes.
    rig.shell("truncate -s 1T a.log; echo 'line 1' >>a.log; truncate -s 2T a.log; echo 'line 2' >>empty.log");
    rig.append("b.log", numbered(3..4));
    until_printed(&run, 4);
    eventually(20, || equal(run.metric("millrace_source_unread_bytes"), 0));
    ends_with_each_once(run, 4);
}

#[test]
fn holes_give_no_events_in_utf_16_or_in_a_containers_log() {
    let rig = crate::rig();
    let sources = "{name: wide, file: {paths: [a.log], encoding: utf-16le}}, {name: output, stdout: {}}";
    rig.pipeline(&format!("sources: [{sources}], sinks: [{}]", crate::CONSOLE));
    for (number, size) in [(0, "1T"), (2, "2T")] {
        let utf16: Vec<_> = numbered(number..number + 1).encode_utf16().flat_map(u16::to_le_bytes).collect();
        rig.append("a.log", utf16);
        rig.append("a_b_c/app/0.log", format!("2027-01-01T00:00:00Z stdout F line {}\n", number + 1));
        rig.shell(&format!("truncate -s {size} a.log a_b_c/app/0.log"));
    }
    LineCheck::of_numbered(4, rig.once("--pod-logs a_b_c").messages()).each_once().unwrap();
}

#[test]
fn text_is_found_after_zeros_that_take_room_on_disk() {
    let rig = printing("paths: ['logs/*']");
    rig.shell(
        "mkdir logs; zeros() { head -c 9M /dev/zero; }
         { zeros; echo 'line 0'; zeros; echo 'line 1'; } >logs/plain
         { zeros; echo 'line 2'; zeros; echo 'line 3'; zeros; } | gzip >logs/archive.gz",
    );
    LineCheck::of_numbered(4, rig.once("").messages()).each_once().unwrap();
}

#[test]
fn an_archive_of_a_terabyte_holds_up_no_other_file_and_no_signal() {
    let rig = printing("paths: ['logs/*']");
    rig.shell("mkdir logs; yes | head -c 64M | zstd >part");
    let mut archive = rig.open("huge.zst");
    let part = std::fs::read(rig.path("part")).unwrap();
    for _ in 0..1 << 14 {
        archive.write_all(&part).unwrap();
    }
    let run = rig.run();
    rig.rename("huge.zst", "logs/huge.zst");
    sleep(300);
    rig.append("logs/a.log", numbered(0..10));
    ends_with_each_once(run, 10);
}

#[test]
fn large_archives_are_read_from_where_their_files_were_left() {
    let rig = printing("paths: ['*.log']");
    let padding = format!("{}\n", "x".repeat(100_000)).repeat(40);
    for name in ["a.log", "b.log", "c.log"] {
        rig.append(name, format!("{name}\n{padding}"));
    }
    rig.once("");
    for (number, name) in ["a.log", "b.log", "c.log"].into_iter().enumerate() {
        rig.append(name, numbered(2 * number..2 * number + 1));
        rig.shell(&format!("mv {name} {name}.1; gzip {name}.1"));
        rig.append(name, numbered(2 * number + 1..2 * number + 2));
    }
    LineCheck::of_numbered(6, rig.once("").messages().split_off(3 * 41)).each_once().unwrap();
}

#[test]
fn thousands_of_files_that_are_made_while_it_runs_are_all_read() {
    let rig = printing("paths: ['logs/*.log']");
    rig.shell("mkdir logs");
    let run = rig.run();
    write_one_line_files(&rig, 0..5000);
    ends_with_each_once(run, 5000);
}
