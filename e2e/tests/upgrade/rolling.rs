//! The files that a `file` sink had open when it was killed. The `hdfs` sink keeps the same state.

use millrace_e2e::{LineCheck, Rig, equal, eventually, numbered};
use serde_json::Value;

use crate::{DELIVERED, FILES, Versions};

const STATE: &str = "run/aggregator/sinks/files/files.json";
const CURSOR: &str = "run/aggregator/queue/files.cursor";

fn writing_files(fields: &str) -> Versions {
    Versions::with_pipeline(&[FILES], &[&format!("{{name: files, file: {{path: out, format: text, {fields}}}}}")])
}

/// Kills a run that has written lines 0 to 2000, as if in the middle of a further write, and with its cursor at 1000.
/// Returns where its open file is to be published.
fn kill_with_an_open_file(old: &Rig) -> String {
    let run = old.run();
    old.append("logs/a.log", numbered(0..1000));
    run.until_metric(DELIVERED, 1000);
    old.shell(&format!("cp {CURSOR} earlier.cursor"));
    old.append("logs/a.log", numbered(1000..2000));
    run.until_metric(DELIVERED, 2000);
    run.until_metric(crate::SETTLED, 2000);
    drop(run);
    old.shell(&format!("cp earlier.cursor {CURSOR}; printf 'torn li' >>$(ls out/.millrace/*/.1.[0-9]*)"));

    assert!(old.published_files("out").is_empty());
    let state: Value = serde_json::from_str(&old.read(STATE)).unwrap();
    assert_eq!(state["writtenTo"], 2000);
    assert_eq!(state["open"]["1"]["events"], 2000);
    state["open"]["1"]["destination"].as_str().unwrap().into()
}

#[test]
fn an_open_file_is_cut_back_and_continued() {
    for (compression, reader) in [("none", "cat"), ("gzip", "zcat")] {
        let Versions { old, new } = writing_files(&format!("compression: {compression}, roll: {{count: 3000}}"));
        let destination = kill_with_an_open_file(&old);

        new.append("logs/a.log", numbered(2000..3500));
        new.once("");
        let files = new.files("out");
        assert_eq!(files.len(), 2, "{files:?}");
        assert_eq!(new.shell(&format!("{reader} {destination}")), numbered(0..3000));
        assert_eq!(new.shell(&format!("{reader} out/*")), numbered(0..3500));
    }
}

#[test]
fn the_open_file_of_a_writer_that_never_returns_is_published() {
    let Versions { old, new } = writing_files("");
    let destination = kill_with_an_open_file(&old);
    old.shell("rm -r run/aggregator; find out/.millrace -exec touch -d '1 hour ago' {} +");

    let _run = new.run();
    eventually(30, || equal(new.published_files("out"), [new.path(&destination)]));
    LineCheck::of_numbered(2000, new.published_lines("out")).each_once().unwrap();
}
