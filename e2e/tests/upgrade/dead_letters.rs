//! Events that the release could not store, in files and in an index, replayed by today's binary.

use millrace_e2e::{Rig, Search, free_port};
use serde_json::json;

use crate::{DELIVERED, FILES, Versions, files_named};

const REPLAY: &str = "replay -f pipeline.yaml --data-dir aggregator";

/// Has the release send four lines to an index that takes only numbers. Returns the two that are refused.
fn refuse_two_lines(old: &Rig, search: &Search, index: &str, flags: &str) -> [String; 2] {
    let mapping = json!({"mappings": {"properties": {"message": {"type": "long"}}}});
    assert_eq!(search.call(&format!("PUT /{index}"), Some(mapping))["acknowledged"], true);
    let sink = format!("{{name: search, elasticsearch: {{hosts: ['{}'], index: {index}}}}}", search.url());
    old.pipeline(&format!("sources: [{FILES}], sinks: [{sink}]"));
    let refused = ["a \"short\" one".to_owned(), "three €".repeat(30_000)];
    old.append("logs/a.log", format!("1\n{}\n{}\n4\n", refused[0], refused[1]));

    let port = free_port();
    let aggregator = old.aggregator("aggregator", port, flags);
    let _sidecar = old.sidecar(&[port], "");
    aggregator.until_metric("millrace_sink_dead_lettered_events_total", 2);
    // The other two go in requests of their own, which may be answered later.
    aggregator.until_metric(DELIVERED, 2);
    assert_eq!(search.total(index), 2);
    refused
}

fn replay(new: &Rig, search: &Search, index: &str, refused: &[String]) {
    assert_eq!(new.call(REPLAY, "").out, "sink search: 0 delivered, 2 still refused\n");
    search.call(&format!("DELETE /{index}"), None);
    assert_eq!(new.call(REPLAY, "").out, "sink search: 2 delivered, 0 still refused\n");
    let mut messages = search.messages(index, json!({"match_all": {}}));
    messages.sort();
    assert!(messages == refused, "{:.300}", format!("{messages:?}"));

    // They kept their ids, so reading the file again adds only the other two.
    new.once("");
    assert_eq!(search.total(index), 4);
}

#[test]
fn dead_letters_in_files_are_replayed() {
    let search = Search::shared();
    let Versions { old, new } = Versions::new();
    let refused = refuse_two_lines(&old, &search, "in-files", "");
    let letters = || files_named(&old, "aggregator/aggregator/sinks/search/dead-letters", ".jsonl");
    assert_eq!(letters().iter().map(|file| old.read(file).lines().count()).sum::<usize>(), 2);

    replay(&new, &search, "in-files", &refused);
    assert!(letters().is_empty());
}

#[test]
fn dead_letters_in_an_index_are_replayed_also_from_several_parts() {
    let search = Search::shared();
    let Versions { old, new } = Versions::new();
    let refused = refuse_two_lines(&old, &search, "in-index", "--ephemeral");
    old.shell("rm -r aggregator");
    // One for the short line, and five parts of 64 KiB for the long one.
    assert_eq!(search.total("in-index-dead-letters"), 6);

    replay(&new, &search, "in-index", &refused);
    assert_eq!(search.total("in-index-dead-letters"), 0);
}
