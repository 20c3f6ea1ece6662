use super::jvm::{Client, write_site};
use crate::Rig;

/// Hive over the HDFS and HBase that were started in this rig.
pub fn hive(rig: &Rig) -> Client {
    write_site(
        rig,
        "hive",
        &[
            ("javax.jdo.option.ConnectionURL", "jdbc:derby:memory:metastore;create=true"),
            ("datanucleus.schema.autoCreateAll", "true"),
            ("hive.metastore.schema.verification", "false"),
            ("hive.execution.engine", "mr"),
            ("hive.exec.local.scratchdir", &rig.path("hive").to_string_lossy()),
            ("hive.downloaded.resources.dir", &rig.path("hive-resources").to_string_lossy()),
            ("hive.scheduled.queries.executor.enabled", "false"),
            ("hive.materializedview.rewriting", "false"),
            ("hive.query.results.cache.enabled", "false"),
        ],
    );
    Client::start(rig, "hive")
}
