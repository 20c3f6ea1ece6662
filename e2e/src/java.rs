//! Real Flume, HBase, HDFS and Hive, from the jars that `e2e/servers/jars` fetches. All listen on one given address.

use serde_json::Value;
use std::{
    io::{BufRead, BufReader, Write},
    net::IpAddr,
    process::{Child, ChildStdout, Command, Stdio},
};

use crate::{Process, Rig, connect, equal, eventually, free_port, tools};

const OPENED: [&str; 9] = [
    "java.io",
    "java.nio",
    "java.net",
    "java.lang",
    "java.lang.reflect",
    "java.util",
    "java.util.concurrent",
    "sun.nio.ch",
    "jdk.internal.misc",
];

/// `java` with one set of jars, and the rig's folder `settings` before them. `main` is split at spaces.
pub fn java(rig: &Rig, jars: &str, settings: &str, main: &str) -> Command {
    let installed = tools().join(jars);
    let mut command = Command::new("java");
    let class_path =
        [rig.path(settings), installed.join("classes"), installed.join("lib/*")].map(|path| path.display().to_string());
    command.args([
        "-Xmx1g",
        "-XX:+UseSerialGC",
        "-Djava.net.preferIPv4Stack=true",
        "-Dfile.encoding=UTF-8",
        "-cp",
        &class_path.join(":"),
    ]);
    command
        .args(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
        .args(main.split(' '))
        .current_dir(rig.path("."));
    command
}

fn site(rig: &Rig, file: &str, settings: &[(&str, String)]) {
    let properties: String = settings
        .iter()
        .map(|(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>\n"))
        .collect();
    rig.write(file, format!("<configuration>\n{properties}</configuration>\n"));
}

/// One of the `Client` programs of `e2e/java`, which answer each line with a line of JSON.
pub struct Client {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: std::path::PathBuf,
}

impl Client {
    fn start(rig: &Rig, jars: &str) -> Self {
        let log = format!("{jars}-client.err");
        let mut child = java(rig, jars, "site", "Client")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(rig.open(&log))
            .spawn()
            .unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child, log: rig.path(log) }
    }

    pub fn try_ask(&mut self, line: &str) -> Result<Value, String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).ok().filter(|answer: &Value| answer.get("error").is_none()).ok_or_else(|| {
            let log = std::fs::read_to_string(&self.log).unwrap();
            let causes: Vec<_> =
                log.lines().filter(|line| line.contains("Exception") || line.contains("Error")).rev().take(6).collect();
            format!("{line}: {answer}{}", causes.join("\n"))
        })
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> Value {
        self.try_ask(line).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A Flume agent named `a`, once `port` answers.
pub fn flume_agent(rig: &Rig, name: &str, properties: &str, port: u16) -> Process {
    rig.write(&format!("{name}.conf"), properties);
    let main = format!("org.apache.flume.node.Application --no-reload-conf -n a -f {name}.conf");
    let agent = Process::start(java(rig, "flume", "site", &main), &rig.path(name));
    connect(port);
    agent
}

pub struct Hbase {
    pub client: Client,
    pub region_servers: Vec<(u16, Process)>,
    pub zookeeper: String,
    _others: [Process; 2],
}

impl Hbase {
    /// ZooKeeper, a master and region servers, each a process. `root` is where the data goes.
    pub fn start(rig: &Rig, host: IpAddr, root: &str, region_servers: usize) -> Self {
        let zookeeper_port = free_port();
        let text = |text: &str| text.to_owned();
        let mut settings = vec![
            ("hbase.cluster.distributed", text("true")),
            ("hbase.rootdir", text(root)),
            ("hbase.tmp.dir", rig.path("hbase-tmp").display().to_string()),
            ("hbase.zookeeper.property.clientPort", zookeeper_port.to_string()),
            ("zookeeper.session.timeout", text("15000")),
            ("hbase.unsafe.stream.capability.enforce", text("false")),
            ("hbase.wal.provider", text("filesystem")),
            ("hbase.master.port", free_port().to_string()),
            ("hbase.master.info.port", text("-1")),
            ("hbase.regionserver.info.port", text("-1")),
            ("hbase.master.wait.on.regionservers.maxtostart", region_servers.to_string()),
            ("hbase.balancer.period", text("3600000")),
        ];
        let addresses = [
            "hbase.zookeeper.quorum",
            "hbase.master.hostname",
            "hbase.master.ipc.address",
            "hbase.unsafe.regionserver.hostname",
            "hbase.regionserver.ipc.address",
        ];
        settings.extend(addresses.map(|name| (name, host.to_string())));
        site(rig, "site/hbase-site.xml", &settings);
        rig.write("zoo.cfg", format!("dataDir=zookeeper\nclientPortAddress={host}\nclientPort={zookeeper_port}\ntickTime=2000\nadmin.enableServer=false\n"));
        let start = |name: &str, main: &str| Process::start(java(rig, "hbase", "site", main), &rig.path(name));
        let others = [
            start("zookeeper", "org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg"),
            start("master", "org.apache.hadoop.hbase.master.HMaster start"),
        ];
        let server = |port| {
            (
                port,
                start(
                    &format!("region-server-{port}"),
                    &format!(
                        "-Dhbase.regionserver.port={port} org.apache.hadoop.hbase.regionserver.HRegionServer -Dhbase.regionserver.port={port} start"
                    ),
                ),
            )
        };
        let servers = std::iter::repeat_with(free_port).take(region_servers).map(server).collect();
        let mut hbase = Self {
            client: Client::start(rig, "hbase"),
            region_servers: servers,
            zookeeper: format!("{host}:{zookeeper_port}"),
            _others: others,
        };
        eventually(240, || hbase.client.try_ask("create started cf"));
        eventually(60, || equal(hbase.client.try_ask("servers started")?, region_servers));
        hbase
    }

    pub fn rows(&mut self, table: &str) -> Vec<Value> {
        self.client
            .try_ask(&format!("scan {table}"))
            .map(|rows| serde_json::from_value(rows).unwrap())
            .unwrap_or_default()
    }
}

pub struct Hdfs {
    pub client: Client,
    pub namenode: Process,
    /// Of WebHDFS.
    pub port: u16,
    /// `hdfs://…`
    pub address: String,
    _datanode: Process,
}

impl Hdfs {
    pub fn start(rig: &Rig) -> Self {
        let port = free_port();
        let address = format!("hdfs://127.0.0.1:{}", free_port());
        let local = || format!("127.0.0.1:{}", free_port());
        site(
            rig,
            "site/core-site.xml",
            &[("fs.defaultFS", address.clone()), ("hadoop.tmp.dir", rig.path("hdfs").display().to_string())],
        );
        let settings = [
            ("dfs.replication", "1".into()),
            ("dfs.namenode.http-address", format!("127.0.0.1:{port}")),
            ("dfs.namenode.safemode.extension", "0".into()),
            ("dfs.heartbeat.interval", "1".into()),
            ("dfs.datanode.hostname", "127.0.0.1".into()),
            ("dfs.datanode.address", local()),
            ("dfs.datanode.http.address", local()),
            ("dfs.datanode.ipc.address", local()),
        ];
        site(rig, "site/hdfs-site.xml", &settings);
        // The web pages are not in the jars, and the servers insist on their folders.
        rig.shell("mkdir -p site/webapps/{hdfs,datanode,static}");
        rig.write("site/log4j.properties", "log4j.rootLogger=WARN,err\nlog4j.appender.err=org.apache.log4j.ConsoleAppender\nlog4j.appender.err.target=System.err\nlog4j.appender.err.layout=org.apache.log4j.SimpleLayout\n");
        let start = |name: &str, main: &str| {
            Process::start(java(rig, "hdfs", "site", &format!("org.apache.hadoop.hdfs.server.{main}")), &rig.path(name))
        };
        start("format", "namenode.NameNode -format").until_success();
        let namenode = start("namenode", "namenode.NameNode");
        let datanode = start("datanode", "datanode.DataNode");
        let mut hdfs = Self { client: Client::start(rig, "hdfs"), namenode, port, address, _datanode: datanode };
        eventually(120, || {
            crate::contains(
                crate::http::get(&format!("{}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState", hdfs.url()))?,
                "\"NumLiveDataNodes\" : 1",
            )
        });
        eventually(60, || hdfs.client.try_ask("open-to-all /user"));
        hdfs
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The lines of each file below `folder`. A hidden file is listed with none.
    pub fn files(&mut self, folder: &str) -> std::collections::BTreeMap<String, Vec<String>> {
        self.client
            .try_ask(&format!("read {folder}"))
            .map(|files| serde_json::from_value(files).unwrap())
            .unwrap_or_default()
    }
}

/// Hive over the HDFS and HBase that were started in this rig.
pub fn hive(rig: &Rig) -> Client {
    let settings = [
        ("javax.jdo.option.ConnectionURL", "jdbc:derby:memory:metastore;create=true".into()),
        ("datanucleus.schema.autoCreateAll", "true".into()),
        ("hive.metastore.schema.verification", "false".into()),
        ("hive.execution.engine", "mr".into()),
        ("hive.exec.local.scratchdir", rig.path("hive").display().to_string()),
        ("hive.downloaded.resources.dir", rig.path("hive-resources").display().to_string()),
        ("hive.scheduled.queries.executor.enabled", "false".into()),
        ("hive.materializedview.rewriting", "false".into()),
        ("hive.query.results.cache.enabled", "false".into()),
    ];
    site(rig, "site/hive-site.xml", &settings);
    Client::start(rig, "hive")
}

/// Logs `count` events through Log4j 2's Flume appender, with this pattern layout or else the default one.
pub fn log_with_log4j2(rig: &Rig, port: u16, count: usize, pattern: &str) {
    let layout = if pattern.is_empty() {
        "<RFC5424Layout appName='shop'/>".into()
    } else {
        format!("<PatternLayout pattern='{pattern}'/>")
    };
    let appender =
        format!("<Flume name='flume' ignoreExceptions='false'><Agent host='127.0.0.1' port='{port}'/>{layout}</Flume>");
    let loggers = "<Loggers><Logger name='com.example' level='info'><AppenderRef ref='flume'/></Logger><Root level='off'/></Loggers>";
    rig.write(
        "log4j2/log4j2.xml",
        format!("<Configuration><Appenders>{appender}</Appenders>{loggers}</Configuration>"),
    );
    Process::start(java(rig, "flume", "log4j2", &format!("LogWith log4j2 {count}")), &rig.path("log4j2"))
        .until_success();
}

/// Logs `count` numbered lines, each tenth an error, through Log4j 1's plain or load-balancing appender.
pub fn log_with_log4j1(rig: &Rig, ports: &[u16], count: usize) {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    let command = java(rig, "flume", "site", &format!("LogWith log4j1 {count} {}", hosts.join(" ")));
    Process::start(command, &rig.path("log4j1")).until_success();
}
