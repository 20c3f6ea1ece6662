use millrace_e2e::{
    LineCheck, Rig, contains, equal, eventually, example, free_port, java::log_with_log4j1, numbered, sleep,
};
use serde_json::{Value, json};

use crate::Servers;

fn writing(servers: &Servers, fields: &str) -> Rig {
    let rig = Rig::optimized();
    let sink = format!("{{zookeeper: ['{}'], columnFamily: cf, {fields}}}", servers.hbase.zookeeper);
    let transforms = "{json: {}, when: {field: message, matches: '^[{]'}}";
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: ['*.log']}}}}], transforms: [{transforms}], sinks: [{{name: rows, hbase: {sink}}}]"));
    rig
}

fn column<'a>(rows: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a str> {
    rows.iter().filter_map(move |row| row["cells"][name].as_str())
}

pub fn the_log4j_example_holds_events_until_its_table_and_family_exist(servers: &mut Servers) {
    let rig = Rig::optimized();
    let port = free_port();
    let hbase = &mut servers.hbase;
    rig.write(
        "pipeline.yaml",
        example("log4j-hbase.yaml", &[("12306", &port.to_string()), ("zookeeper:2181", &hbase.zookeeper)]),
    );
    let run = rig.run();
    log_with_log4j1(&rig, &[port], 100);
    eventually(60, || contains(run.log(), "createTable"));
    assert_eq!(
        (run.metric("millrace_fault"), run.metric("millrace_sink_pending_events sink=\"rows\""), run.lines().len()),
        (1, 100, 10)
    );
    hbase.client.ask("create flume other");
    eventually(60, || contains(run.log(), "NoSuchColumnFamily"));
    hbase.client.ask("add-family flume cf");
    eventually(90, || equal(run.metric("millrace_sink_pending_events") + run.metric("millrace_fault"), 0));
    let rows = hbase.rows("flume");
    LineCheck::of_numbered(100, column(&rows, "m")).each_once().unwrap();
    assert_eq!(column(&rows, "l").filter(|level| *level == "ERROR").count(), 10);
    assert!(rows[0]["key"].as_str().unwrap().starts_with("com.example.Shop-1"));
    assert_eq!((&rows[100]["key"], &rows[100]["cells"]), (&json!("incRow"), &json!({"iCol": 100})));
}

pub fn the_profiles_example_is_read_by_hive(servers: &mut Servers) {
    let rig = Rig::optimized();
    rig.write(
        "pipeline.yaml",
        example("profiles-hbase-hive.yaml", &[("/data/", ""), ("zookeeper:2181", &servers.hbase.zookeeper)]),
    );
    rig.write("logins.log", "[u17] [f] [浙江] [1990-04-02] [2026-12-14 09:00:00]\nnot a login\n");
    servers.hbase.client.ask("create t_user user_profile");
    rig.once("");
    let mut cells: Vec<_> = servers.hbase.rows("t_user").iter().map(|row| row["cells"].clone()).collect();
    cells.sort_by_key(|cells| cells["userId"].is_null());
    let login = json!({"userId": "u17", "gender": "f", "province": "浙江", "birthday": "1990-04-02", "lastLoginTime": "2026-12-14 09:00:00"});
    assert_eq!((&cells[0], &cells[1]["message"]), (&login, &json!("not a login")));
    let query = "SELECT userid, province, lastlogintime FROM profiles_users WHERE gender = 'f'";
    assert_eq!(servers.ask_hive(&rig, query), json!(["u17\t浙江\t2026-12-14 09:00:00"]));
}

pub fn f59_f60_rows_are_distinct_evenly_spread_and_found_by_time(servers: &mut Servers) {
    let rig = writing(servers, "table: spread, createTable: true");
    for (file, time) in [("a.log", 1_700_000_000), ("b.log", 1_700_000_000), ("c.log", 1_700_000_060)] {
        rig.append(file, format!("{}\n", json!({"@timestamp": time, "message": "same"})).repeat(5333));
    }
    rig.append("a.log", format!("{}\n", json!({"@timestamp": 1_700_000_000, "large": "x".repeat(900_000)})));
    rig.once("");
    rig.shell("rm -r run");
    rig.once("");
    let rows = servers.hbase.rows("spread");
    assert!(rows.len() == 16_000 && rows.iter().all(|row| row["versions"] == 1), "{} rows", rows.len());
    let regions = servers.hbase.client.ask("regions spread");
    let starts: Vec<_> = regions.as_array().unwrap().iter().map(|region| region[0].as_str().unwrap()).collect();
    let mut counts = [0; 16];
    rows.iter().for_each(|row| counts[starts.partition_point(|start| Some(*start) <= row["key"].as_str()) - 1] += 1);
    assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    assert_eq!(servers.hbase.rows("spread 1700000060000 1700000061000").len(), 5333);
}

pub fn the_imported_agent_writes_flumes_columns(servers: &mut Servers) {
    let rig = Rig::optimized();
    let port = free_port();
    let table = format!("table = imported\nrows.sinks.out.zookeeperQuorum = {}", servers.hbase.zookeeper);
    let old = example("legacy/collectors.flume.conf", &[("52020", &port.to_string()), ("table = t_user", &table)]);
    rig.write("pipeline.yaml", rig.call("import - --agent rows", old).out);
    servers.hbase.client.ask("create imported user_profile");
    let _run = rig.run();
    rig.call(&format!("send -H localhost -p {port}"), "[u17] [f] [浙江]\n");
    let cells = |rows: Vec<Value>| rows.iter().map(|row| row["cells"].clone()).collect::<Value>();
    eventually(60, || {
        equal(cells(servers.hbase.rows("imported")), json!([{"userId": "u17", "gender": "f", "province": "浙江"}]))
    });
}

pub fn kills_a_split_a_move_and_a_restart_leave_one_row_for_each_event(servers: &mut Servers) {
    let rig = writing(servers, "table: stormy");
    let port = free_port();
    let hbase = &mut servers.hbase;
    hbase.client.ask("create stormy cf");
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let sidecar = rig.sidecar(&[port], "");
    for round in 0..10 {
        rig.append("a.log", numbered(round * 20_000..(round + 1) * 20_000));
        sleep(150);
        match round {
            2 => drop(eventually(60, || hbase.client.try_ask("split stormy 8"))),
            4 => drop(eventually(60, || hbase.client.try_ask("move stormy 0"))),
            6 => {
                let port = hbase.client.ask("regions stormy")[0][1].clone();
                let (_, server) = hbase.region_servers.iter_mut().find(|(own, _)| port == *own).unwrap();
                // Its log is on a local disk, which only a clean stop is sure to flush.
                server.signal(rustix::process::Signal::TERM);
                server.wait(120);
                server.start_again();
            }
            _ => {
                aggregator.kill();
                rig.shell(if round % 2 == 0 { "rm -r aggregator" } else { ":" });
                aggregator.start_again();
                sleep(700);
            }
        }
    }
    eventually(240, || equal(sidecar.metric("millrace_sidecar_settled_events_total"), 200_000));
    let rows = hbase.rows("stormy");
    LineCheck::of_numbered(200_000, column(&rows, "message")).each_once().unwrap();
    assert_eq!((rows.len(), hbase.client.ask("regions stormy").as_array().unwrap().len()), (200_000, 2));
}
