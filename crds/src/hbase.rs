use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::{Kerberos, credential::credentials};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HbaseSink {
    /// The cluster's ZooKeeper servers, each `host` or `host:port`.
    #[schemars(length(min = 1, max = 64))]
    pub zookeeper: Vec<String>,
    /// The cluster's `zookeeper.znode.parent`.
    #[serde(default = "znode")]
    pub znode: String,
    /// The user to write as, with simple authentication.
    #[serde(default = "user")]
    pub user: String,
    /// Logs in with Kerberos.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kerberos: Option<Kerberos>,
    /// `name` or `namespace:name`.
    pub table: String,
    /// The family of every column.
    pub column_family: String,
    /// Each column's qualifier, and the field that goes in it. Default: each field, under its own name, and the host and pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, String>,
    /// A template. `${millrace.salt}` is a hex digit that spreads rows evenly, and `${millrace.id}` keeps them apart.
    #[serde(default = "HbaseSink::default_row_key")]
    pub row_key: String,
    /// A cell that is increased by one for each event. It can count too high after an aggregator was killed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<HbaseCounter>,
    /// Creates the table if it is missing, with a region for each salt.
    #[serde(default)]
    pub create_table: bool,
}

credentials!(HbaseSink { kerberos = "kerberos" });

fn znode() -> String {
    "/hbase".into()
}

fn user() -> String {
    "millrace".into()
}

impl HbaseSink {
    pub fn default_row_key() -> String {
        "${millrace.salt}:${millrace.id}".into()
    }

    /// The namespace, and the name within it.
    pub fn table_name(&self) -> (&str, &str) {
        self.table.split_once(':').unwrap_or(("default", &self.table))
    }

    /// Each with its port.
    pub fn zookeeper_servers(&self) -> Vec<String> {
        let has_port = |server: &&String| server.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        self.zookeeper
            .iter()
            .map(|server| if has_port(&server) { server.clone() } else { format!("{server}:2181") })
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HbaseCounter {
    /// The counter's row.
    pub row: String,
    /// The counter's qualifier.
    pub column: String,
}
