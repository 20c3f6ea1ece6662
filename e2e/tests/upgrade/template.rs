//! The release's index template, and an index that it made, under today's binary.

use millrace_e2e::{Search, contains};
use serde_json::json;

use crate::{FILES, Versions};

const LINES: &str = concat!(
    "{\"d\": 0, \"level\": 30}\n",
    "{\"d\": 0.25, \"level\": \"ERROR\", \"message\": \"caught java.lang.NullPointerException\"}\n"
);

/// Has the release install its template and store a line. Today's binary then stores [`LINES`].
fn upgrade(search: &Search, fields: &str) -> Versions {
    let versions = Versions::new();
    let sink = search.sink(fields);
    versions.old.pipeline(&format!("sources: [{FILES}], transforms: [{{json: {{}}}}], sinks: [{sink}]"));
    versions.old.append("logs/a.log", "{\"before\": 1}\n");
    contains(versions.old.once("").log(), "installed the index template").unwrap();
    versions.new.append("logs/a.log", LINES);
    contains(versions.new.once("").log(), "upgraded the index template").unwrap();
    versions
}

#[track_caller]
fn assert_right_answers(search: &Search, index: &str) {
    assert_eq!(search.figure(index, "avg", "d"), 0.125);
    for query in ["d:>0", "level:ERROR", "NullPointerException"] {
        assert_eq!(search.found(index, query), 1, "{query}");
    }
}

#[test]
fn the_template_and_the_index_in_use_are_upgraded() {
    let search = Search::shared();
    let Versions { old, new } = upgrade(&search, "index: upgraded");
    assert_right_answers(&search, "upgraded");
    assert_eq!(search.found("upgraded", "before:1"), 1);

    // A replica of the release that is still running leaves the new template alone, and makes its next index by it.
    search.call("DELETE /upgraded", None);
    old.shell("rm -r run logs");
    old.append("logs/a.log", LINES);
    contains(old.once("").log(), "using the index template").unwrap();
    assert_right_answers(&search, "upgraded");
    new.append("logs/a.log", "{}\n");
    contains(new.once("").log(), "using the index template").unwrap();

    let users = search.call("PUT /_index_template/upgraded", Some(json!({"index_patterns": ["upgraded*"]})));
    assert_eq!(users["acknowledged"], true, "{users}");
}

#[test]
fn a_data_stream_stays_one_and_has_the_new_mapping_after_its_rollover() {
    let search = Search::shared();
    let Versions { new, .. } = upgrade(&search, "index: upstream, dataStream: true");
    assert_right_answers(&search, "upstream");
    let rolled = search.call("POST /upstream/_rollover", None);
    new.append("logs/a.log", LINES);
    new.once("");
    let index = rolled["new_index"].as_str().unwrap();
    assert_right_answers(&search, index);
    assert_eq!(search.found(index, "message:NullPointerException"), 1);
}
