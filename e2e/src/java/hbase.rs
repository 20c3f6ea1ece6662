use serde_json::Value;
use std::net::IpAddr;

use super::jvm::{Client, java, write_site};
use crate::{Process, Rig, equal, eventually, free_port};

/// ZooKeeper, a master and region servers, each a process.
pub struct Hbase {
    pub client: Client,
    /// By port.
    pub region_servers: Vec<(u16, Process)>,
    pub zookeeper: String,
    _zookeeper_and_master: [Process; 2],
}

impl Hbase {
    /// `root` is where the data goes.
    pub fn start(rig: &Rig, host: IpAddr, root: &str, region_servers: usize) -> Self {
        Self::start_with(rig, &host.to_string(), root, &vec![""; region_servers], &[])
    }

    /// With a [`crate::Kdc`] for `host`, and a region server for each of these values of `hbase.rpc.protection`.
    pub fn start_with_kerberos(rig: &Rig, host: &str, root: &str, protections: &[&str]) -> Self {
        write_site(rig, "core", &[("hadoop.security.authentication", "kerberos")]);
        let principal = format!("hbase/{host}@TEST");
        let settings = [
            ("hbase.security.authentication", "kerberos"),
            ("hbase.rpc.protection", "${env.PROTECTION:-authentication,integrity,privacy}"),
            ("hbase.master.kerberos.principal", &principal),
            ("hbase.master.keytab.file", "servers.keytab"),
            ("hbase.regionserver.kerberos.principal", &principal),
            ("hbase.regionserver.keytab.file", "servers.keytab"),
            ("hbase.client.keytab.principal", "admin@TEST"),
            ("hbase.client.kerberos.principal", "admin@TEST"),
            ("hbase.client.keytab.file", "servers.keytab"),
        ];
        Self::start_with(rig, host, root, protections, &settings)
    }

    fn start_with(rig: &Rig, host: &str, root: &str, protections: &[&str], more: &[(&str, &str)]) -> Self {
        let zookeeper_port = free_port();
        let region_servers = protections.len();
        write_settings(rig, host, root, zookeeper_port, region_servers, more);
        let start = |name: &str, main: &str, protection: &str| {
            let mut command = java(rig, "hbase", "site", &format!("-Dzookeeper.sasl.client=false {main}"));
            command.env("PROTECTION", protection);
            Process::start(command, &rig.path(name))
        };
        let zookeeper = start("zookeeper", "org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg", "");
        let master = start("master", "org.apache.hadoop.hbase.master.HMaster start", "");
        let start_region_server = |protection: &&str| {
            let port = free_port();
            let setting = format!("-Dhbase.regionserver.port={port}");
            let main = format!("{setting} org.apache.hadoop.hbase.regionserver.HRegionServer {setting} start");
            (port, start(&format!("region-server-{port}"), &main, protection))
        };
        let mut hbase = Self {
            region_servers: protections.iter().map(start_region_server).collect(),
            client: Client::start(rig, "hbase"),
            zookeeper: format!("{host}:{zookeeper_port}"),
            _zookeeper_and_master: [zookeeper, master],
        };
        eventually(240, || hbase.client.try_ask("create started cf"));
        eventually(60, || equal(hbase.client.try_ask("servers started")?, region_servers));
        hbase
    }

    /// Waits for a table that cannot be scanned yet, and fails if it never can. A range of times may follow its name.
    #[track_caller]
    pub fn rows(&mut self, table: &str) -> Vec<Value> {
        let rows = eventually(120, || self.client.try_ask(&format!("scan {table}")));
        serde_json::from_value(rows).unwrap()
    }
}

fn write_settings(
    rig: &Rig,
    host: &str,
    root: &str,
    zookeeper_port: u16,
    region_servers: usize,
    more: &[(&str, &str)],
) {
    let settings = [
        ("hbase.quota.enabled", "true"),
        ("hbase.quota.refresh.period", "1000"),
        ("hbase.cluster.distributed", "true"),
        ("hbase.rootdir", root),
        ("hbase.tmp.dir", "${user.dir}/hbase-tmp"),
        ("hbase.zookeeper.quorum", host),
        ("hbase.zookeeper.property.clientPort", &zookeeper_port.to_string()),
        ("zookeeper.session.timeout", "15000"),
        ("hbase.unsafe.stream.capability.enforce", "false"),
        // The usual one for local files keeps the log's end in a buffer, which a kill would lose.
        ("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem"),
        ("hbase.wal.provider", "filesystem"),
        ("hbase.master.hostname", host),
        ("hbase.master.ipc.address", host),
        ("hbase.master.port", &free_port().to_string()),
        ("hbase.master.info.port", "-1"),
        ("hbase.master.wait.on.regionservers.maxtostart", &region_servers.to_string()),
        ("hbase.unsafe.regionserver.hostname", host),
        ("hbase.regionserver.ipc.address", host),
        ("hbase.regionserver.info.port", "-1"),
        ("hbase.balancer.period", "3600000"),
    ];
    write_site(rig, "hbase", &[&settings, more].concat());
    let zookeeper = [
        "dataDir=zookeeper",
        &format!("clientPortAddress={host}"),
        &format!("clientPort={zookeeper_port}"),
        "tickTime=2000",
        "admin.enableServer=false",
    ];
    rig.write("zoo.cfg", zookeeper.join("\n"));
}
