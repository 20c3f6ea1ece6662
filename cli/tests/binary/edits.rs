//! An edit is prepared and then committed, so one that cannot run changes nothing.

use millrace_e2e::{MockStore, contains, equal, eventually, numbered};

use crate::{DELIVERED, PENDING, sending_to, until_stored};

#[test]
fn an_edit_that_cannot_start_leaves_the_sinks_and_their_backlogs_alone_until_it_can() {
    let down = MockStore::closed();
    let other = MockStore::start();
    let files = "{name: files, file: {path: out, format: text}}";
    let rig = sending_to(&format!("{}, {files}", down.sink()), "");
    let with_sinks = |sinks: &str| {
        rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [logs/*.log]}}}}], sinks: [{sinks}, {files}]"));
    };
    rig.append("logs/a.log", numbered(0..10));
    let run = rig.run();
    run.until_metric(&format!("{DELIVERED} sink=\"files\""), 10);

    rig.write("key", "has a space");
    with_sinks(&format!("{{name: other, elasticsearch: {{hosts: ['{}'], apiKey: {{file: key}}}}}}", other.url()));
    eventually(60, || contains(run.log(), "running as before, since the change cannot run: sink other"));
    assert_eq!(run.metric("millrace_fault part=\"pipeline\""), 1);
    assert_eq!(run.metric(&format!("{PENDING} sink=\"search\"")), 10);
    assert!(rig.published_files("out").is_empty(), "a sink that is restarted publishes its files");
    assert!(!rig.path("run/aggregator/queue/other.cursor").exists());
    down.open();
    until_stored(&down, 10);

    rig.write("key", "id:key");
    eventually(60, || equal(run.metric("millrace_fault part=\"pipeline\""), 0));
    rig.append("logs/a.log", "after\n");
    eventually(60, || contains(other.messages().concat(), "after"));
    assert_eq!(down.count(), 10);
}
