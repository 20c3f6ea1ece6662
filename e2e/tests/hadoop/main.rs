//! The HBase and HDFS sinks on real servers, read back with their own Java clients and with Hive.
//!
//! The servers are slow to start, so one test runs each scenario in turn.

mod hbase;
mod hdfs;

use millrace_e2e::{
    Rig,
    java::{Client, Hbase, Hdfs, hive},
};
use serde_json::Value;
use std::panic::{AssertUnwindSafe, catch_unwind};

struct Servers {
    hbase: Hbase,
    hdfs: Hdfs,
    hive: Client,
}

impl Servers {
    /// Runs what `export hive` prints for the rig's pipeline, and then `query`.
    fn ask_hive(&mut self, rig: &Rig, query: &str) -> Value {
        let script = rig.call("export hive -f pipeline.yaml", "").out;
        let script = script.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join(" ");
        script
            .split(';')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .for_each(|statement| drop(self.hive.ask(statement)));
        self.hive.ask(query)
    }
}

macro_rules! named {
    ($($scenario:path),+ $(,)?) => { [$((stringify!($scenario), $scenario as fn(&mut Servers))),+] };
}

/// With `SCENARIO` set, only those with that in their name are run.
#[test]
fn sinks_on_real_servers() {
    let rig = Rig::optimized();
    let hdfs = Hdfs::start(&rig);
    let hbase = Hbase::start(&rig, [127, 0, 0, 1].into(), &format!("file://{}", rig.path("hbase").display()), 2);
    let mut servers = Servers { hbase, hdfs, hive: hive(&rig) };
    let scenarios = named![
        hbase::the_log4j_example_holds_events_until_its_table_and_family_exist,
        hbase::the_profiles_example_is_read_by_hive,
        hbase::f59_f60_rows_are_distinct_evenly_spread_and_found_by_time,
        hbase::the_imported_agent_writes_flumes_columns,
        hbase::kills_a_split_a_move_and_a_restart_leave_one_row_for_each_event,
        hdfs::the_haproxy_example_is_read_by_hive,
        hdfs::every_format_is_read_by_hadoop_and_hive,
        hdfs::the_imported_configurations_write_their_folders,
        hdfs::f57_a_writer_that_never_returns_leaves_no_orphan,
        hdfs::a_million_lines_through_restarts_are_there_once_in_the_files_that_roll_implies,
    ];
    let chosen =
        scenarios.into_iter().filter(|(name, _)| name.contains(&std::env::var("SCENARIO").unwrap_or_default()));
    let mut failed = Vec::new();
    for (name, scenario) in chosen {
        let began = std::time::Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| scenario(&mut servers)));
        println!("{name}: {} in {:.0?}", if outcome.is_ok() { "ok" } else { "FAILED" }, began.elapsed());
        failed.extend(outcome.err().map(|_| name));
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
