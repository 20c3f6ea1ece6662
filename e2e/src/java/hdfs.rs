use std::collections::BTreeMap;

use super::jvm::{Client, java, write_site};
use crate::{Process, Rig, equal, eventually, free_port};

const LOGGING: &str = "\
log4j.rootLogger=WARN,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.SimpleLayout
";

const HIGH_AVAILABILITY: [(&str, &str); 7] = [
    ("fs.defaultFS", "hdfs://test"),
    ("dfs.nameservices", "test"),
    ("dfs.ha.namenodes.test", "n0,n1"),
    ("dfs.ha.namenode.id", "${node}"),
    ("dfs.namenode.shared.edits.dir", "file://${user.dir}/hdfs/edits"),
    (
        "dfs.client.failover.proxy.provider.test",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
    ),
    ("dfs.client.failover.sleep.max.millis", "1000"),
];

pub struct Namenode {
    pub process: Process,
    pub port: u16,
    /// Of WebHDFS.
    pub http_port: u16,
}

pub struct Hdfs {
    pub client: Client,
    /// The first is active. They are named `n0` and `n1`.
    pub namenodes: Vec<Namenode>,
    pub datanodes: Vec<Process>,
}

impl Hdfs {
    /// One namenode and one datanode.
    pub fn start(rig: &Rig) -> Self {
        Self::start_with(rig, 1, 1, &[])
    }

    /// Each file has a replica on each datanode. [`Self::configure`] can replace the `more` settings.
    pub fn start_with(rig: &Rig, namenodes: usize, datanodes: usize, more: &[(&str, &str)]) -> Self {
        let ports: Vec<_> = (0..namenodes).map(|_| [free_port(), free_port()]).collect();
        Self::configure(rig, more);
        write_settings(rig, &ports, datanodes);
        let start = |name: &str, main: &str| {
            let ports = ["data", "http", "ipc"].map(|name| format!("-Dport.{name}={} ", free_port())).concat();
            let main = format!("-Dnode={name} {ports}org.apache.hadoop.hdfs.server.{main}");
            Process::start(java(rig, "hdfs", "site", &main), &rig.path(name))
        };
        start("n0", "namenode.NameNode -format").until_success();
        let namenode = |(number, &[port, http_port]): (usize, &[u16; 2])| Namenode {
            process: start(&format!("n{number}"), "namenode.NameNode"),
            port,
            http_port,
        };
        let datanode = |number| start(&format!("datanode-{number}"), "datanode.DataNode");
        rig.shell("cp -r hdfs/n0 hdfs/n1");
        let mut hdfs = Self {
            namenodes: ports.iter().enumerate().map(namenode).collect(),
            datanodes: (0..datanodes).map(datanode).collect(),
            client: Client::start(rig, "hdfs"),
        };
        if namenodes > 1 {
            eventually(60, || hdfs.client.try_ask("activate n0"));
        }
        eventually(120, || equal(hdfs.client.try_ask("datanodes /")?, datanodes));
        eventually(60, || hdfs.client.try_ask("open-to-all /user"));
        hdfs
    }

    pub fn configure(rig: &Rig, more: &[(&str, &str)]) {
        write_site(rig, "core", &[&[("hadoop.tmp.dir", "${user.dir}/hdfs/${node}")], more].concat());
        // The defaults of HDFS outrank that file, and this one is read after them.
        write_site(rig, "hdfs-rbf", more);
    }

    /// Of the first namenode's WebHDFS.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.namenodes[0].http_port)
    }

    /// Of all namenodes, for `hdfs` or `http`.
    pub fn urls(&self, scheme: &str) -> Vec<String> {
        let url =
            |it: &Namenode| format!("{scheme}://localhost:{}", if scheme == "hdfs" { it.port } else { it.http_port });
        self.namenodes.iter().map(url).collect()
    }

    /// The lines of each file below `folder`. A hidden file is listed with none.
    ///
    /// A rename during the listing makes it fail, so it is tried again. A folder that stays unreadable fails the test.
    #[track_caller]
    pub fn files(&mut self, folder: &str) -> BTreeMap<String, Vec<String>> {
        let files = eventually(30, || self.client.try_ask(&format!("read {folder}")));
        serde_json::from_value(files).unwrap()
    }
}

fn write_settings(rig: &Rig, ports: &[[u16; 2]], datanodes: usize) {
    let mut own = vec![("dfs.replication".to_owned(), datanodes.to_string())];
    if let [[port, http_port]] = ports {
        own.push(("fs.defaultFS".into(), format!("hdfs://localhost:{port}")));
        own.push(("dfs.namenode.http-address".into(), format!("localhost:{http_port}")));
    } else {
        own.extend(HIGH_AVAILABILITY.map(|(name, value)| (name.into(), value.into())));
    }
    for (number, [port, http_port]) in ports.iter().enumerate() {
        own.push((format!("dfs.namenode.rpc-address.test.n{number}"), format!("localhost:{port}")));
        own.push((format!("dfs.namenode.http-address.test.n{number}"), format!("localhost:{http_port}")));
    }
    let mut settings = vec![
        ("dfs.namenode.safemode.extension", "0"),
        ("dfs.heartbeat.interval", "1"),
        ("dfs.datanode.hostname", "localhost"),
        ("dfs.datanode.address", "127.0.0.1:${port.data}"),
        ("dfs.datanode.http.address", "127.0.0.1:${port.http}"),
        ("dfs.datanode.ipc.address", "127.0.0.1:${port.ipc}"),
    ];
    settings.extend(own.iter().map(|(name, value)| (&**name, &**value)));
    write_site(rig, "hdfs", &settings);
    // The web pages are not in the jars, and the servers insist on their folders.
    rig.shell("mkdir -p site/webapps/{hdfs,datanode,static}");
    rig.write("site/log4j.properties", LOGGING);
}
