//! What must not send a file again: an edit of its source, a late mount, and a copy that takes its place.

use millrace_e2e::{LineCheck, MockStore, Rig, contains, equal, eventually, numbered, sleep};
use std::{collections::HashSet, io::Write, ops::Range};

use super::ends_with_each_once;
use crate::{CONSOLE, printing, until_printed};

fn with_source(rig: &Rig, name: &str, glob: &str, sinks: &str) {
    rig.pipeline(&format!("sources: [{{name: {name}, file: {{paths: ['{glob}']}}}}], sinks: [{sinks}]"));
}

#[test]
fn a_source_that_is_renamed_or_restored_between_runs_keeps_its_place_and_its_ids() {
    let store = MockStore::start();
    let rig = crate::rig();
    rig.write("other.txt", "");
    let sources = [("app", "a.log"), ("new", "a.log"), ("other", "other.txt"), ("new", "a.log"), ("app", "*.log")];
    for (round, (name, glob)) in sources.into_iter().enumerate() {
        rig.append("a.log", numbered(round * 10..round * 10 + 10));
        with_source(&rig, name, glob, &format!("{CONSOLE}, {}", store.sink()));
        rig.once("");
    }
    let run = rig.once("");
    LineCheck::of_numbered(50, run.messages()).each_once().unwrap();
    let keys: HashSet<_> = store.documents().iter().map(|document| document.id[..16].to_owned()).collect();
    assert_eq!(keys.len(), 1);
    contains(rig.read("run/sidecar/journal"), r#""started":["app"]"#).unwrap();
}

#[test]
fn a_source_that_is_renamed_or_restored_while_running_keeps_its_place() {
    let rig = printing("paths: [a.log]");
    rig.append("a.log", numbered(0..10));
    let run = rig.run();
    until_printed(&run, 10);
    for (round, (name, glob)) in [("new", "a.log"), ("other", "b.log"), ("new", "a.log")].into_iter().enumerate() {
        with_source(&rig, name, glob, CONSOLE);
        eventually(20, || equal(run.status()["sidecars"][0]["sources"][0]["name"].as_str(), Some(name)));
        rig.append(glob, numbered(round * 10 + 10..round * 10 + 20));
        until_printed(&run, round * 10 + 20);
    }
    ends_with_each_once(run, 40);
}

#[test]
fn a_folder_that_appears_late_keeps_its_files_places() {
    let rig = printing("paths: ['logs/*.log']");
    rig.append("logs/a.log", numbered(0..10));
    rig.once("");
    rig.append("logs/a.log", numbered(10..20));
    rig.shell("mv logs unmounted");
    // This run gives the file up, and the next is running when it returns.
    rig.once("");
    let run = rig.run();
    sleep(4000);
    rig.shell("mv unmounted logs");
    ends_with_each_once(run, 20);
}

fn timed(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("10:00:{:02} line {number}\n", number % 60)).collect()
}

/// Each puts the file `longer` in the place of `a.log`.
const SAVES: [&str; 5] = [
    "cp longer a.log",
    "{ sleep 0.7; head -c 3000 longer; sleep 0.7; tail -c +3001 longer; } >a.log",
    "cp longer new; mv new a.log",
    "mv a.log a.log~; { sleep 0.3; cat longer; } >a.log; sleep 0.3; rm a.log~",
    "rm a.log; cp longer a.log",
];

#[test]
fn a_longer_copy_of_timed_lines_goes_on_where_its_original_was() {
    std::thread::scope(|scope| {
        for script in SAVES {
            let thread = std::thread::Builder::new().name(script.into());
            let test = move || {
                let rig = printing("paths: [a.log]");
                rig.append("a.log", timed(0..200));
                let mut run = rig.run();
                // The writer keeps it open.
                let mut writer = rig.open("a.log");
                writer.write_all(timed(200..400).as_bytes()).unwrap();
                eventually(20, || equal(run.lines().len(), 400));
                rig.write("longer", timed(0..500));
                rig.shell(script);
                eventually(20, || contains(run.lines().concat(), "line 499"));
                assert!(run.terminate().success());
                assert_eq!(run.messages().len(), 500);
                assert!(!run.log().contains("lost"));
            };
            thread.spawn_scoped(scope, test).unwrap();
        }
    });
}

#[test]
fn a_file_that_is_written_again_is_sent_again_unless_times_show_a_copy() {
    let untimed = format!("built at 10:00:00\n{}", numbered(0..10));
    let daily = "03:00:00 begun\n03:00:01 done\n".to_owned();
    for (first, second) in
        [(daily.clone(), daily), (untimed.clone(), untimed + "more\n"), (timed(0..10), timed(0..5) + &timed(10..20))]
    {
        let rig = printing("paths: [a.log]");
        rig.write("a.log", &first);
        let run = rig.run();
        eventually(20, || equal(run.lines().len(), first.lines().count()));
        rig.write("new", &second);
        rig.rename("new", "a.log");
        eventually(20, || equal(run.messages(), first.lines().chain(second.lines()).collect::<Vec<_>>()));
    }
}
