use std::collections::BTreeMap;

use super::jvm::{Client, java, write_site};
use crate::{Process, Rig, contains, eventually, free_port, http};

const LOGGING: &str = "\
log4j.rootLogger=WARN,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.SimpleLayout
";

/// A namenode and a datanode.
pub struct Hdfs {
    pub client: Client,
    pub namenode: Process,
    /// Of WebHDFS.
    pub port: u16,
    _datanode: Process,
}

impl Hdfs {
    pub fn start(rig: &Rig) -> Self {
        let port = free_port();
        write_settings(rig, port);
        let start = |name: &str, main: &str| {
            let command = java(rig, "hdfs", "site", &format!("org.apache.hadoop.hdfs.server.{main}"));
            Process::start(command, &rig.path(name))
        };
        start("format", "namenode.NameNode -format").until_success();
        let mut hdfs = Self {
            namenode: start("namenode", "namenode.NameNode"),
            _datanode: start("datanode", "datanode.DataNode"),
            client: Client::start(rig, "hdfs"),
            port,
        };
        let state = format!("{}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState", hdfs.url());
        eventually(120, || contains(http::get(&state)?, "\"NumLiveDataNodes\" : 1"));
        eventually(60, || hdfs.client.try_ask("open-to-all /user"));
        hdfs
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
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

fn write_settings(rig: &Rig, http_port: u16) {
    let free_address = || format!("127.0.0.1:{}", free_port());
    let file_system = format!("hdfs://{}", free_address());
    write_site(rig, "core", &[("fs.defaultFS", &file_system), ("hadoop.tmp.dir", &rig.path("hdfs").to_string_lossy())]);
    write_site(
        rig,
        "hdfs",
        &[
            ("dfs.replication", "1"),
            ("dfs.namenode.http-address", &format!("127.0.0.1:{http_port}")),
            ("dfs.namenode.safemode.extension", "0"),
            ("dfs.heartbeat.interval", "1"),
            ("dfs.datanode.hostname", "127.0.0.1"),
            ("dfs.datanode.address", &free_address()),
            ("dfs.datanode.http.address", &free_address()),
            ("dfs.datanode.ipc.address", &free_address()),
        ],
    );
    // The web pages are not in the jars, and the servers insist on their folders.
    rig.shell("mkdir -p site/webapps/{hdfs,datanode,static}");
    rig.write("site/log4j.properties", LOGGING);
}
