//! HBase and HDFS with Kerberos, and a real KDC whose tickets last 20 s.

use millrace_e2e::{
    Kdc, LineCheck, Process, Rig, free_port,
    java::{Hbase, Hdfs},
    numbered, sleep,
};
use serde_json::json;
use std::time::Instant;

const LINES: usize = 1_000_000;
const DELIVERED: &str = "millrace_sink_delivered_events_total";

fn start_kdc(rig: &Rig) -> Kdc {
    Kdc::start(rig, [127, 0, 0, 1].into(), "localhost")
}

fn keytab(rig: &Rig, name: &str) -> String {
    format!("{{file: {:?}}}", rig.path(name))
}

fn writing(sinks: &str) -> Rig {
    let rig = Rig::optimized();
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{sinks}]"));
    rig
}

fn deliver(rig: &Rig, run: &Process, sinks: usize, quarter: usize) {
    rig.append("a.log", numbered(quarter * LINES / 4..(quarter + 1) * LINES / 4));
    run.until_metric(DELIVERED, sinks * (quarter + 1) * LINES / 4);
}

fn until_expired(logged_in: Instant) {
    sleep(Kdc::TICKET_LIFETIME.saturating_sub(logged_in.elapsed()).as_millis() as u64);
}

/// `sink` makes a sink from its field `kerberos`.
fn check_wrong_logins(kdc: &Kdc, servers: &Rig, sink: impl Fn(&str) -> String) {
    let right = kdc.login(&keytab(servers, "logs.keytab"));
    let ahead = Kdc::start_with_wrong_clock(servers);
    for (login, fault) in [
        (right.replace(&kdc.address, &ahead.address), "the clocks of this machine, the KDC and the server must agree"),
        ("user: logs".into(), "the cluster demands Kerberos, so set kerberos"),
        (right.replace("logs.keytab", "stale.keytab"), "the keytab's key is not the principal's current one"),
        (right.replace("logs@", "lgos@"), "the keytab has no key of kerberos.principal"),
        (right.replace("@TEST", "@TSET"), "and the realm"),
        (right.replace(&kdc.address, &format!("127.0.0.1:{}", free_port())), "check kerberos.kdcs"),
        (right.replace("kdcs:", "servicePrincipal: none/_HOST@TEST, kdcs:"), "check kerberos.servicePrincipal"),
    ] {
        let rig = writing(&sink(&login));
        rig.write("a.log", numbered(0..1));
        let run = rig.run();
        run.until_fault(fault);
        run.until_metric("millrace_sink_pending_events", 1);
    }
}

/// A realm whose KDCs are given needs no DNS, which may be slow to say that it knows nothing.
fn check_that_dns_is_not_asked(sink: &str) {
    let rig = writing(sink);
    rig.write("a.log", numbered(0..1));
    let mut command = rig.command("run --once -f pipeline.yaml --data-dir run");
    command.env("KRB5_TRACE", rig.path("trace"));
    Process::start(command, &rig.path("run")).until_success();
    let trace = rig.read("trace");
    assert!(trace.contains("Getting initial credentials") && !trace.contains("DNS"), "{trace}");
}

#[test]
fn hbase_takes_a_million_lines_once_at_each_protection_through_an_expiry_and_a_restart_of_the_kdc() {
    let servers = Rig::optimized();
    let mut kdc = start_kdc(&servers);
    let root = format!("file://{}", servers.path("hbase").display());
    // The sink takes the best that each offers. They have one in common, since they also call each other.
    let protections = ["authentication", "authentication,integrity", "authentication,privacy"];
    let mut hbase = Hbase::start_with_kerberos(&servers, "localhost", &root, &protections);
    let sink = |login: &str| {
        format!(
            "{{name: rows, hbase: {{zookeeper: ['{}'], table: logs, columnFamily: cf, createTable: true, {login}}}}}",
            hbase.zookeeper
        )
    };
    check_wrong_logins(&kdc, &servers, sink);
    let sink = sink(&kdc.login(&keytab(&servers, "logs.keytab")));
    check_that_dns_is_not_asked(&sink.replace("table: logs", "table: traced"));
    let rig = writing(&sink);
    let run = rig.run();
    deliver(&rig, &run, 1, 0);
    let logged_in = Instant::now();
    let regions = hbase.client.ask("regions logs");
    let has_region = |(port, _): &(u16, _)| regions.as_array().unwrap().iter().any(|region| region[1] == *port);
    assert!(hbase.region_servers.iter().all(has_region), "{regions}");
    deliver(&rig, &run, 1, 1);

    // Only a new connection needs a ticket.
    until_expired(logged_in);
    kdc.process.kill();
    hbase.region_servers[2].1.start_again();
    rig.append("a.log", numbered(LINES / 2..LINES * 3 / 4));
    sleep(2000);
    kdc.process.start_again();
    deliver(&rig, &run, 1, 3);
    run.until_no_fault();
    assert!(
        kdc.process.log().lines().filter(|line| line.contains("AS_REQ") && line.contains("logs@TEST for")).count() > 2
    );
    assert_eq!(millrace_e2e::eventually(120, || hbase.client.try_ask("count logs")), json!([LINES, LINES]));
}

fn secure_hdfs<'a>(protection: &'a str, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let mut settings = vec![
        ("hadoop.security.authentication", "kerberos"),
        ("hadoop.rpc.protection", protection),
        ("dfs.block.access.token.enable", "true"),
        ("dfs.data.transfer.protection", protection),
        ("dfs.web.authentication.kerberos.principal", "HTTP/localhost@TEST"),
        ("hadoop.http.authentication.type", "kerberos"),
        ("hadoop.http.authentication.kerberos.principal", "HTTP/localhost@TEST"),
        ("hadoop.http.authentication.kerberos.keytab", "servers.keytab"),
        ("hadoop.http.filter.initializers", "org.apache.hadoop.security.AuthenticationFilterInitializer"),
        ("dfs.namenode.kerberos.principal", "hdfs/localhost@TEST"),
        ("dfs.namenode.keytab.file", "servers.keytab"),
        ("dfs.datanode.kerberos.principal", "hdfs/localhost@TEST"),
        ("dfs.datanode.keytab.file", "servers.keytab"),
        // In place of HTTPS.
        ("ignore.secure.ports.for.testing", "true"),
    ];
    settings.extend(more);
    settings
}

#[test]
fn hdfs_takes_a_million_lines_once_by_both_protocols_at_each_protection_through_an_expiry_and_a_restart_of_the_kdc() {
    let servers = Rig::optimized();
    let mut kdc = start_kdc(&servers);
    let all = "privacy,integrity,authentication";
    let mut hdfs = Hdfs::start_with(&servers, 1, 1, &secure_hdfs(all, &[]));
    let urls = ["hdfs", "http"].map(|scheme| (scheme, hdfs.urls(scheme)));
    let sink = |(scheme, urls): &(&str, Vec<String>), login: &str| {
        format!("{{name: {scheme}, hdfs: {{urls: {urls:?}, path: /user/{scheme}, format: text, {login}}}}}")
    };
    for urls in &urls {
        check_wrong_logins(&kdc, &servers, |login| sink(urls, login));
    }
    let login = kdc.login(&keytab(&servers, "logs.keytab"));
    let rig = writing(&urls.each_ref().map(|urls| sink(urls, &login)).join(", "));
    let mut run = rig.run();
    deliver(&rig, &run, 2, 0);
    let logged_in = Instant::now();

    let with_key =
        [("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding"), ("dfs.encrypt.data.transfer", "true")];
    for (quarter, protection, more) in
        [(1, "authentication", &[][..]), (2, "integrity", &[]), (3, "privacy", &with_key)]
    {
        if quarter == 3 {
            until_expired(logged_in);
            kdc.process.kill();
            run.until_fault("Cannot contact any KDC");
            kdc.process.start_again();
        }
        Hdfs::configure(&servers, &secure_hdfs(protection, more));
        hdfs.namenodes[0].process.start_again();
        hdfs.datanodes[0].start_again();
        deliver(&rig, &run, 2, quarter);
    }
    run.until_no_fault();
    assert!(run.terminate().success());
    for (scheme, _) in urls {
        let files = hdfs.files(&format!("/user/{scheme}"));
        assert!(files.keys().all(|path| !path.contains("/.")), "not published: {:?}", files.keys());
        LineCheck::of_numbered(LINES, files.into_values().flatten()).each_once().unwrap();
    }
}
