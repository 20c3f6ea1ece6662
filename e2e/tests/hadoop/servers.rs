use millrace_e2e::{
    Rig,
    java::{Client, Hbase, Hdfs, hive},
};
use serde_json::Value;

pub struct Servers {
    pub hbase: Hbase,
    pub hdfs: Hdfs,
    pub hive: Client,
}

impl Servers {
    pub fn start(rig: &Rig) -> Self {
        let hdfs = Hdfs::start(rig);
        let hbase = Hbase::start(rig, [127, 0, 0, 1].into(), &format!("file://{}", rig.path("hbase").display()), 2);
        Self { hbase, hdfs, hive: hive(rig) }
    }

    /// Runs what `export hive` prints for the rig's pipeline, and then `query`.
    pub fn ask_hive(&mut self, rig: &Rig, query: &str) -> Value {
        let script = rig.call("export hive -f pipeline.yaml", "").out;
        let without_comments: Vec<_> = script.lines().filter(|line| !line.starts_with("--")).collect();
        for statement in without_comments.join(" ").split(';').map(str::trim) {
            if !statement.is_empty() {
                self.hive.ask(statement);
            }
        }
        self.hive.ask(query)
    }
}
