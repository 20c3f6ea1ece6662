//! The last release beside today's binary, on a plain host. `tests/cluster` has the upgrade of a cluster.
//!
//! Each test first makes sure that the release really left the state that it is about.

mod dead_letters;
mod examples;
mod ids;
mod journal;
mod mixed_versions;
mod queue;
mod rolling;
mod template;

use millrace_e2e::{LineCheck, MockStore, Rig, until_reaches};
use std::{ops::Range, path::PathBuf};

const FILES: &str = "{name: app, file: {paths: [logs/*.log]}}";
const OUTPUT: &str = "{name: output, stdout: {}}";
const CONSOLE: &str = "{name: console, console: {}}";
const POD_LOGS: &str = "--pod-logs shop_cart-0_uid";
const CONTAINER_LOG: &str = "shop_cart-0_uid/app/0.log";

const SETTLED: &str = "millrace_sidecar_settled_events_total";
const UNSETTLED: &str = "millrace_sidecar_pending_events";
const RESENT: &str = "millrace_sidecar_resent_events_total";
const DELIVERED: &str = "millrace_sink_delivered_events_total";
const PENDING: &str = "millrace_sink_pending_events";

/// Both binaries, in one folder.
struct Versions {
    old: Rig,
    new: Rig,
}

impl Versions {
    fn new() -> Self {
        let new = Rig::optimized();
        Self { old: new.with_last_release(), new }
    }

    fn with_pipeline(sources: &[&str], sinks: &[&str]) -> Self {
        let versions = Self::new();
        versions.old.pipeline(&format!("sources: [{}], sinks: [{}]", sources.join(", "), sinks.join(", ")));
        versions
    }

    /// With the two changed over, for what must hold in both directions.
    fn reversed(self) -> Self {
        Self { old: self.new, new: self.old }
    }
}

/// Numbered lines as a container runtime writes them, on both streams, and each tenth in two pieces.
fn container_output(numbers: Range<usize>) -> String {
    let record = |number: usize| {
        let stream = if number.is_multiple_of(3) { "stderr" } else { "stdout" };
        let prefix = format!("2027-01-01T00:00:00.{number:09}Z {stream}");
        if number.is_multiple_of(10) {
            format!("{prefix} P line \n{prefix} F {number}\n")
        } else {
            format!("{prefix} F line {number}\n")
        }
    };
    numbers.map(record).collect()
}

/// The files below `folder` that have `part` in their names.
fn files_named(rig: &Rig, folder: &str, part: &str) -> Vec<PathBuf> {
    let mut files = rig.files(folder);
    files.retain(|file| file.file_name().unwrap().to_string_lossy().contains(part));
    files
}

/// The store's ids would hide a repeat, so this also counts what it was sent.
#[track_caller]
fn until_sent_once(store: &MockStore, count: usize) {
    until_reaches(count as u64, || store.count());
    LineCheck::of_numbered(count, store.messages()).each_once().unwrap();
    assert_eq!(store.offered(), count, "some lines were sent twice");
}
