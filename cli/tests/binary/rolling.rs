//! Rolling, naming and recovery, which the `file` and `hdfs` sinks share.

use millrace_e2e::{LineCheck, Rig, equal, eventually, numbered, sleep};
use std::path::PathBuf;

use crate::rig;

fn writing(fields: &str) -> Rig {
    let rig = rig();
    let transforms = "{when: {field: message, matches: '^[{]'}, json: {}}";
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{transforms}], sinks: [{{name: files, file: {{{fields}}}}}]"));
    rig
}

fn published(rig: &Rig) -> Vec<PathBuf> {
    rig.files("out").into_iter().filter(|file| !file.to_string_lossy().contains("/.")).collect()
}

fn lines(rig: &Rig) -> Vec<String> {
    published(rig)
        .iter()
        .flat_map(|file| std::fs::read_to_string(file).unwrap().lines().map(String::from).collect::<Vec<_>>())
        .collect()
}

#[test]
fn files_roll_by_count_size_and_age() {
    for (roll, files) in [("count: 300", 4), ("size: 4Ki", 3), ("size: 0, interval: 0s", 1)] {
        let rig = writing(&format!("path: out, format: text, roll: {{{roll}}}"));
        rig.append("a.log", numbered(0..1000));
        rig.once("");
        assert_eq!((lines(&rig).join("\n") + "\n", rig.files("out").len()), (numbered(0..1000), files));
    }
    let rig = writing("path: out, format: text, roll: {interval: 1s}");
    rig.append("a.log", numbered(0..10));
    let _run = rig.run();
    eventually(20, || equal(lines(&rig).len(), 10));
}

#[test]
fn compressed_files_of_several_chunks_read_back() {
    for (compression, extension) in [("gzip", ".log.gz"), ("zstd", ".log.zst")] {
        let rig = writing(&format!("path: out, format: text, compression: {compression}"));
        rig.append("a.log", numbered(0..100_000));
        rig.once("");
        assert!(published(&rig)[0].to_string_lossy().ends_with(extension));
        rig.pipeline("sources: [{name: back, file: {paths: ['out/*']}}], sinks: [{name: out, console: {}}]");
        LineCheck::of_numbered(100_000, rig.once("").messages()).each_once().unwrap();
    }
}

#[test]
fn f57_kills_leave_each_line_once_and_no_more_files_than_the_roll_implies() {
    let rig = writing("path: out, format: text, roll: {count: 25000}");
    let mut run = rig.run();
    for round in 0..20 {
        rig.append("a.log", numbered(round * 5000..round * 5000 + 5000));
        sleep(40 + round as u64 * 13 % 150);
        run.start_again();
    }
    run.kill();
    rig.once("");
    LineCheck::of_numbered(100_000, lines(&rig)).each_once().unwrap();
    assert_eq!(rig.files("out").len(), 4);
}

#[test]
fn f57_another_writer_finishes_the_files_of_one_that_never_returns() {
    let rig = writing("path: out, format: text");
    rig.append("a.log", numbered(0..100));
    let mut run = rig.run();
    eventually(20, || equal(run.metric("millrace_sink_delivered_events_total"), 100));
    run.kill();
    assert!(published(&rig).is_empty());
    rig.shell("cd out/.millrace/*; printf 'torn li' >>.1.[0-9]*; touch -d '1 hour ago' .[a-z0-9]*; cd ../../..; rm -r run/aggregator");
    rig.once("");
    LineCheck::of_numbered(100, lines(&rig)).each_once().unwrap();
    assert_eq!(rig.files("out").len(), 1);
}

#[test]
fn f58_late_events_go_to_their_own_hours_and_open_files_are_capped() {
    let rig = writing("path: 'out/%Y%m%d_%H', filePrefix: 'e.${who}'");
    let event = |hour: u64| format!("{{\"@timestamp\":{},\"who\":\"../../x\"}}\n", 1_798_761_600 - hour * 3600);
    rig.append("a.log", (0..200).map(event).collect::<String>());
    let mut run = rig.run();
    eventually(30, || equal(published(&rig).len(), 200 - 128));
    run.terminate();
    let files = rig.files("out");
    assert_eq!(files.len(), 200);
    assert!(
        files[199].starts_with(rig.path("out/20270101_00"))
            && files[199].file_name().unwrap().to_string_lossy().starts_with("e.x.._.._x.")
    );
}

#[test]
fn a_change_of_compression_begins_a_new_file() {
    let rig = writing("path: out, format: avro");
    rig.append("a.log", numbered(0..10));
    let mut run = rig.run();
    eventually(20, || equal(run.metric("millrace_sink_delivered_events_total"), 10));
    run.kill();
    rig.shell("sed -i 's/format: avro/&, compression: zstd/' pipeline.yaml");
    rig.append("a.log", numbered(10..20));
    rig.once("");
    assert_eq!(published(&rig).len(), 2);
}
