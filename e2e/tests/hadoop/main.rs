//! The HBase and HDFS sinks on real servers, read back with their own Java clients and with Hive.
//!
//! The servers are slow to start, so one test runs each scenario in turn.

mod failover;
mod hbase;
mod hdfs;
mod servers;

use millrace_e2e::Rig;
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use servers::Servers;

type Scenario = (&'static str, fn(&mut Servers));

macro_rules! named {
    ($($scenario:path),+ $(,)?) => { &[$((stringify!($scenario), $scenario)),+] };
}

const SCENARIOS: &[Scenario] = named![
    hbase::the_log4j_example_holds_events_until_its_table_and_family_exist,
    hbase::the_profiles_example_is_read_by_hive,
    hbase::rows_are_distinct_evenly_spread_and_found_by_time,
    hbase::events_that_are_written_again_add_no_row_and_no_version,
    hbase::a_row_that_is_refused_in_both_forms_is_a_dead_letter_and_can_be_replayed,
    hbase::on_an_empty_dir_a_row_that_is_too_large_is_stored_in_pieces,
    hbase::a_namespace_is_made_and_neither_a_quota_nor_a_ttl_loses_a_row,
    hbase::the_imported_agent_writes_flumes_columns,
    hbase::the_guide_leads_from_flumes_configuration_to_hive,
    hbase::kills_a_split_a_move_and_a_servers_death_leave_one_row_for_each_event,
    hdfs::the_haproxy_example_is_hidden_while_in_progress_and_then_read_by_hive,
    hdfs::every_format_is_read_by_hadoop_and_hive,
    hdfs::the_imported_flume_agent_writes_its_folder,
    hdfs::the_imported_fluentd_configuration_writes_its_folder,
    hdfs::a_writer_that_never_returns_leaves_no_orphan,
    hdfs::a_million_lines_through_restarts_are_there_once_in_the_files_that_roll_implies,
];

/// With `SCENARIO` set, only those with that in their name.
fn chosen_scenarios() -> Vec<&'static Scenario> {
    let wanted = std::env::var("SCENARIO").unwrap_or_default();
    let chosen: Vec<_> = SCENARIOS.iter().filter(|(name, _)| name.contains(&wanted)).collect();
    let names: Vec<_> = SCENARIOS.iter().map(|(name, _)| name).collect();
    assert!(!chosen.is_empty(), "SCENARIO={wanted} matches none of {names:#?}");
    chosen
}

#[test]
fn sinks_on_real_servers() {
    let scenarios = chosen_scenarios();
    let rig = Rig::optimized();
    let mut servers = Servers::start(&rig);
    let mut failed = Vec::new();
    for (name, scenario) in scenarios {
        let began = Instant::now();
        if catch_unwind(AssertUnwindSafe(|| scenario(&mut servers))).is_ok() {
            println!("{name}: ok in {:.0?}", began.elapsed());
        } else {
            println!("{name}: FAILED in {:.0?}", began.elapsed());
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
