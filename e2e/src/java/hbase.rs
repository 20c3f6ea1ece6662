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
        let zookeeper_port = free_port();
        write_settings(rig, &host.to_string(), root, zookeeper_port, region_servers);
        let start = |name: &str, main: &str| Process::start(java(rig, "hbase", "site", main), &rig.path(name));
        let zookeeper = start("zookeeper", "org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg");
        let master = start("master", "org.apache.hadoop.hbase.master.HMaster start");
        let start_region_server = |port| {
            let setting = format!("-Dhbase.regionserver.port={port}");
            let main = format!("{setting} org.apache.hadoop.hbase.regionserver.HRegionServer {setting} start");
            (port, start(&format!("region-server-{port}"), &main))
        };
        let mut hbase = Self {
            region_servers: std::iter::repeat_with(free_port).take(region_servers).map(start_region_server).collect(),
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

fn write_settings(rig: &Rig, host: &str, root: &str, zookeeper_port: u16, region_servers: usize) {
    write_site(
        rig,
        "hbase",
        &[
            ("hbase.cluster.distributed", "true"),
            ("hbase.rootdir", root),
            ("hbase.tmp.dir", &rig.path("hbase-tmp").to_string_lossy()),
            ("hbase.zookeeper.quorum", host),
            ("hbase.zookeeper.property.clientPort", &zookeeper_port.to_string()),
            ("zookeeper.session.timeout", "15000"),
            ("hbase.unsafe.stream.capability.enforce", "false"),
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
        ],
    );
    let zookeeper = [
        "dataDir=zookeeper",
        &format!("clientPortAddress={host}"),
        &format!("clientPort={zookeeper_port}"),
        "tickTime=2000",
        "admin.enableServer=false",
    ];
    rig.write("zoo.cfg", zookeeper.join("\n"));
}
