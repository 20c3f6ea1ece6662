use millrace_e2e::{
    Guide, LineCheck, Rig, contains, equal, eventually, example, free_port, java::log_with_log4j1, numbered, sleep,
};
use serde_json::{Value, json};

use crate::servers::Servers;

/// A rig whose pipeline parses `*.log` as JSON. `fields` are further fields of its sink.
fn writing(servers: &Servers, fields: &str) -> Rig {
    let rig = Rig::optimized();
    let zookeeper = &servers.hbase.zookeeper;
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: ['*.log']}}}}],
         transforms: [{{json: {{}}, when: {{field: message, matches: '^[{{]'}}}}],
         sinks: [{{name: rows, hbase: {{zookeeper: ['{zookeeper}'], columnFamily: cf, {fields}}}}}]"
    ));
    rig
}

fn column<'a>(rows: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a str> {
    rows.iter().filter_map(move |row| row["cells"][name].as_str())
}

fn cells(rows: &[Value]) -> Vec<Value> {
    rows.iter().map(|row| row["cells"].clone()).collect()
}

pub fn the_log4j_example_holds_events_until_its_table_and_family_exist(servers: &mut Servers) {
    let rig = Rig::optimized();
    let port = free_port();
    let hbase = &mut servers.hbase;
    let changes = [("12306", &*port.to_string()), ("zookeeper:2181", &hbase.zookeeper)];
    rig.write("pipeline.yaml", example("log4j-hbase.yaml", &changes));
    let run = rig.run();
    log_with_log4j1(&rig, &[port], 100);
    eventually(60, || contains(run.log(), "createTable"));
    assert_eq!(run.metric("millrace_fault"), 1);
    assert_eq!(run.metric("millrace_sink_pending_events sink=\"rows\""), 100);
    eventually(30, || equal(run.lines().len(), 10));

    hbase.client.ask("create flume other");
    eventually(60, || contains(run.log(), "NoSuchColumnFamily"));
    hbase.client.ask("add-family flume cf");
    eventually(90, || equal(run.metric("millrace_sink_pending_events") + run.metric("millrace_fault"), 0));
    let rows = hbase.rows("flume");
    LineCheck::of_numbered(100, column(&rows, "m")).each_once().unwrap();
    assert_eq!(column(&rows, "l").filter(|level| *level == "ERROR").count(), 10);
    assert!(rows[0]["key"].as_str().unwrap().starts_with("com.example.Shop-1"));
    assert_eq!(rows[100]["key"], "incRow");
    assert_eq!(rows[100]["cells"], json!({"iCol": 100}));
}

pub fn the_profiles_example_is_read_by_hive(servers: &mut Servers) {
    let rig = Rig::optimized();
    let changes = [("/data/", ""), ("zookeeper:2181", &servers.hbase.zookeeper)];
    rig.write("pipeline.yaml", example("profiles-hbase-hive.yaml", &changes));
    rig.write("logins.log", "[u17] [f] [浙江] [1990-04-02] [2026-12-14 09:00:00]\nnot a login\n");
    servers.hbase.client.ask("create t_user user_profile");
    rig.once("");

    let mut cells = cells(&servers.hbase.rows("t_user"));
    cells.sort_by_key(|cells| cells["userId"].is_null());
    let login = json!({
        "userId": "u17",
        "gender": "f",
        "province": "浙江",
        "birthday": "1990-04-02",
        "lastLoginTime": "2026-12-14 09:00:00",
    });
    assert!(cells[0].as_object_mut().unwrap().remove("millrace.host").is_some());
    assert_eq!(cells[0], login);
    assert_eq!(cells[1]["message"], "not a login");
    let query = "SELECT userid, province, lastlogintime FROM profiles_users WHERE gender = 'f'";
    assert_eq!(servers.ask_hive(&rig, query), json!(["u17\t浙江\t2026-12-14 09:00:00"]));
}

pub fn rows_are_distinct_evenly_spread_and_found_by_time(servers: &mut Servers) {
    let rig = writing(servers, "table: spread, createTable: true");
    for (file, time) in [("a.log", 1_700_000_000), ("b.log", 1_700_000_000), ("c.log", 1_700_000_060)] {
        rig.append(file, format!("{}\n", json!({"@timestamp": time, "message": "same"})).repeat(5333));
    }
    rig.append("a.log", format!("{}\n", json!({"@timestamp": 1_700_000_000, "large": "x".repeat(900_000)})));
    rig.once("");
    rig.shell("rm -r run");
    rig.once("");
    let rows = servers.hbase.rows("spread");
    assert_eq!(rows.len(), 16_000);
    assert_eq!(servers.hbase.rows("spread 1700000060000 1700000061000").len(), 5333);

    let regions = servers.hbase.client.ask("regions spread");
    let starts: Vec<_> = regions.as_array().unwrap().iter().map(|region| region[0].as_str().unwrap()).collect();
    let mut rows_by_region = [0; 16];
    for row in &rows {
        let key = row["key"].as_str().unwrap();
        rows_by_region[starts.partition_point(|start| *start <= key) - 1] += 1;
    }
    assert!(rows_by_region.iter().all(|count| (850..1150).contains(count)), "{rows_by_region:?}");
}

/// The family keeps several versions, or HBase itself would hide the second.
pub fn events_that_are_written_again_add_no_row_and_no_version(servers: &mut Servers) {
    let rig = writing(servers, "table: versioned");
    servers.hbase.client.ask("create versioned cf 5");
    rig.append("a.log", format!("{}\n", json!({"@timestamp": 1_700_000_000, "message": "same"})).repeat(100));
    let mut write_from_the_start = || {
        rig.once("");
        rig.shell("rm -r run");
        servers.hbase.rows("versioned").iter().map(|row| row["versions"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(write_from_the_start(), [1; 100]);
    assert_eq!(write_from_the_start(), [1; 100]);

    // Without the parser each event has the time at which it was read, so this shows that a second version is seen.
    rig.shell("sed -i '/transforms:/d' pipeline.yaml");
    assert_eq!(write_from_the_start(), [2; 100]);
}

pub fn a_row_that_is_refused_in_both_forms_is_a_dead_letter_and_can_be_replayed(servers: &mut Servers) {
    let rig = writing(servers, "table: small");
    let hbase = &mut servers.hbase;
    hbase.client.ask("create small cf");
    hbase.client.ask("limit-cells small 2000");
    let large = "x".repeat(5000);
    rig.append("a.log", numbered(0..5) + &json!({"user": "ann", "large": large}).to_string() + "\n" + &numbered(5..10));
    contains(rig.once("").log(), "1 events are dead letters").unwrap();
    LineCheck::of_numbered(10, column(&hbase.rows("small"), "message")).each_once().unwrap();

    let replay = || rig.call("replay -f pipeline.yaml --data-dir run", "").out;
    assert_eq!(replay(), "sink rows: 0 delivered, 1 still refused\n");
    hbase.client.ask("limit-cells small 100000");
    assert_eq!(replay(), "sink rows: 1 delivered, 0 still refused\n");
    let replayed = hbase.rows("small");
    assert_eq!(column(&replayed, "user").zip(column(&replayed, "large")).collect::<Vec<_>>(), [("ann", &*large)]);
    // It has the key that it would have had.
    rig.shell("rm -r run");
    rig.once("");
    assert_eq!(hbase.rows("small").len(), 11);
}

pub fn on_an_empty_dir_a_row_that_is_too_large_is_stored_in_pieces(servers: &mut Servers) {
    let rig = writing(servers, "table: pieces");
    let hbase = &mut servers.hbase;
    hbase.client.ask("create pieces cf");
    hbase.client.ask("limit-cells pieces 2000");
    rig.append("a.log", json!({"large": "~".repeat(5000)}).to_string() + "\n" + &numbered(0..10));
    let port = free_port();
    let aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    rig.sidecar(&[port], "--once").until_success();
    assert_eq!(aggregator.metric("millrace_sink_dead_lettered_events_total"), 1);
    let rows = hbase.rows("pieces");
    let (lines, pieces): (Vec<_>, Vec<_>) = column(&rows, "message").partition(|message| message.starts_with("line "));
    LineCheck::of_numbered(10, lines).each_once().unwrap();
    assert_eq!(pieces.concat().matches('~').count(), 5000);
}

pub fn the_imported_agent_writes_flumes_columns(servers: &mut Servers) {
    let rig = Rig::optimized();
    let port = free_port();
    let table = format!("table = imported\nrows.sinks.out.zookeeperQuorum = {}", servers.hbase.zookeeper);
    let flume = example("legacy/collectors.flume.conf", &[("52020", &port.to_string()), ("table = t_user", &table)]);
    rig.write("pipeline.yaml", rig.call("import - --agent rows", flume).out);
    servers.hbase.client.ask("create imported user_profile");
    let _run = rig.run();
    rig.call(&format!("send -H localhost -p {port}"), "[u17] [f] [浙江]\n");
    let expected = [json!({"userId": "u17", "gender": "f", "province": "浙江"})];
    eventually(60, || equal(cells(&servers.hbase.rows("imported")), &expected));
}

pub fn the_guide_leads_from_flumes_configuration_to_hive(servers: &mut Servers) {
    let rig = Rig::optimized();
    let port = free_port().to_string();
    let changes = [("0.0.0.0", "127.0.0.1"), ("41414", &port), ("zookeeper:2181", &servers.hbase.zookeeper)];
    let guide = Guide::read("flume-to-hbase", &changes);
    rig.write("flume.conf", guide.block("properties"));
    let imported = rig.call("import flume.conf", "");
    assert_eq!(imported.code, 0, "{}", imported.out);
    rig.write("pipeline.yaml", imported.out);
    servers.hbase.client.ask("create logins cf");
    let run = rig.run();
    rig.call(&format!("send -H localhost -p {port}"), "u17 Hangzhou\n");
    run.until_metric("millrace_sink_delivered_events_total", 1);
    assert_eq!(servers.ask_hive(&rig, guide.block("sql").trim()), json!([guide.block("text").trim()]));
}

pub fn kills_a_split_a_move_and_a_servers_death_leave_one_row_for_each_event(servers: &mut Servers) {
    let rig = writing(servers, "table: stormy");
    let hbase = &mut servers.hbase;
    hbase.client.ask("create stormy cf");
    let port = free_port();
    let mut aggregator = rig.aggregator("aggregator", port, "--ephemeral");
    let sidecar = rig.sidecar(&[port], "");
    for round in 0..10 {
        rig.append("a.log", numbered(round * 20_000..(round + 1) * 20_000));
        sleep(150);
        match round {
            2 => {
                eventually(60, || hbase.client.try_ask("split stormy 8"));
            }
            4 => {
                eventually(60, || hbase.client.try_ask("move stormy 0"));
            }
            6 => {
                let serving = hbase.client.ask("regions stormy")[0][1].take();
                let (_, server) = hbase.region_servers.iter_mut().find(|(port, _)| serving == *port).unwrap();
                server.start_again();
            }
            _ => {
                aggregator.kill();
                if round % 2 == 0 {
                    rig.shell("rm -r aggregator");
                }
                aggregator.start_again();
                sleep(700);
            }
        }
    }
    eventually(240, || equal(sidecar.metric("millrace_sidecar_settled_events_total"), 200_000));
    let rows = hbase.rows("stormy");
    LineCheck::of_numbered(200_000, column(&rows, "message")).each_once().unwrap();
    assert_eq!(rows.len(), 200_000);
    assert_eq!(hbase.client.ask("regions stormy").as_array().unwrap().len(), 2);
}

pub fn a_namespace_is_made_and_neither_a_quota_nor_a_ttl_loses_a_row(servers: &mut Servers) {
    let rig = writing(servers, "table: 'shop:limited', createTable: true, rowKey: '${millrace.id}'");
    rig.append("a.log", numbered(0..1));
    rig.once("");
    servers.hbase.client.ask("expire shop:limited 3600");
    servers.hbase.client.ask("throttle shop:limited 500");
    // For the region server to read the quota.
    millrace_e2e::sleep(2500);
    rig.append("a.log", numbered(1..2000) + &format!("{}\n", json!({"@timestamp": 1_700_000_000, "message": "old"})));
    rig.once("");
    let rows = servers.hbase.rows("shop:limited");
    assert_eq!(rows.len(), 2001);
    let old =
        rows.iter().map(|row| &row["cells"]).find(|cells| cells["message"].as_str().unwrap().contains("old")).unwrap();
    assert!(old["millrace.error"].as_str().unwrap().contains("older than the family's TTL"), "{old}");
    assert!(rows[0]["cells"]["millrace.host"].is_string(), "{}", rows[0]);
}
