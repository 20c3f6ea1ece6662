//! Indices that change with time: by their names, or behind an alias.

use millrace_e2e::{LineCheck, Search, numbered};
use serde_json::json;

use crate::{days_ago, lines, put, writing_to};

fn dated(days: impl Iterator<Item = i64>) -> String {
    let (now, _) = days_ago(0);
    lines(days.map(|days| json!({"@timestamp": now - days * 86_400})))
}

pub fn check_odd_times_make_no_indices(search: &Search) {
    let rig = writing_to(search, "index: 'odd-%Y.%m.%d'");
    rig.append("a.log", dated((10..310).chain(-310..-10).chain([2])));
    for _ in 0..2 {
        rig.once("");
        rig.shell("rm -r run");
        let indices = search.groups("odd-*", "_index");
        assert_eq!(indices[&format!("odd-{}", days_ago(2).1)], 1);
        assert_eq!(indices.len(), 2, "{indices:?}");
        assert_eq!(search.total("odd-*"), 601);
    }
    assert_eq!(search.found("odd-*", "@timestamp:<now-9d"), 300);
    assert_eq!(search.found("odd-*", "@timestamp:>now+9d"), 300);
}

pub fn check_a_backfill_makes_its_indices(search: &Search) {
    let rig = writing_to(search, "index: 'past-%Y.%m.%d', backfill: 400d");
    rig.append("a.log", dated([30, 365].into_iter()));
    rig.once("");
    assert_eq!(
        search.groups("past-*", "_index"),
        [30, 365].map(|days| (format!("past-{}", days_ago(days).1), 1)).into()
    );
}

/// With the second in the name, each reading is on another day.
pub fn check_a_daily_jobs_line_is_stored_each_day(search: &Search) {
    let rig = writing_to(search, "index: 'again-%Y.%m.%d.%H%M%S'");
    for day in 1..=2 {
        rig.shell("echo 'Backup OK' > job.log");
        rig.once("");
        rig.shell("rm -r run; sleep 1");
        assert_eq!(search.total("again-*"), day);
    }
}

pub fn check_an_alias_that_rolls_over_doubles_nothing(search: &Search) {
    put(search, "/rolled-000001", json!({"aliases": {"rolled": {"is_write_index": true}}}));
    let rig = writing_to(search, "index: rolled");
    for round in 0..2 {
        rig.append("a.log", numbered(round * 100..(round + 1) * 100));
        rig.once("");
        rig.shell("rm -r run");
        assert_eq!(search.call("POST /rolled/_rollover", None)["rolled_over"], true);
    }
    LineCheck::of_numbered(200, search.messages("rolled", json!({"match_all": {}}))).each_once().unwrap();

    // As after a shrink, the index that was made last is not the one that takes the writes.
    put(search, "/shrunk-rolled-000001", json!({"aliases": {"rolled": {}}}));
    rig.append("a.log", lines([json!({"n": 1})]));
    rig.once("");
    let mappings = search.call("GET /*rolled-*/_mapping", None);
    assert_eq!(mappings["rolled-000003"]["mappings"]["properties"]["n"]["type"], "double");
    assert_eq!(mappings["shrunk-rolled-000001"]["mappings"]["dynamic_templates"], json!(null));
}
