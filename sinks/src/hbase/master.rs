//! What only the master can do or tell. Rows are written without it.

use millrace_crds::HbaseSink;
use prost::Message;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

use super::{
    messages::*,
    regions::Locator,
    rpc::{Connections, HbaseError},
};

const TTL_KNOWN_FOR: Duration = Duration::from_secs(300);
const TTL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Master<'a> {
    pub server: String,
    pub connections: Connections,
    pub config: &'a HbaseSink,
}

impl Master<'_> {
    fn table(&self) -> TableName {
        let (namespace, name) = self.config.table_name();
        TableName { namespace: namespace.into(), name: name.into() }
    }

    async fn create(&self, method: &str, request: &impl Message) -> Result<(), HbaseError> {
        match self.connections.call::<Ignored>(&self.server, method, request, &[]).await {
            // Another aggregator was quicker.
            Err(HbaseError::Refused { class, .. }) if class.contains("Exist") => Ok(()),
            created => created.map(drop),
        }
    }

    /// The master goes on with it afterwards.
    pub async fn create_table(&self, splits: &[Vec<u8>]) -> Result<(), HbaseError> {
        let schema =
            TableSchema { name: self.table(), family: Family { name: self.config.column_family.clone().into() } };
        match self.create("CreateTable", &CreateTableRequest { schema, splits: splits.into() }).await {
            Err(HbaseError::Refused { class, .. }) if class == "NamespaceNotFoundException" => {
                let namespace = Namespace { name: self.table().namespace };
                self.create("CreateNamespace", &CreateNamespaceRequest { namespace }).await
            }
            created => created.inspect(|()| tracing::info!("creating the table {}", self.config.table)),
        }
    }

    async fn ttl_seconds(&self) -> Option<i64> {
        let request = DescribeRequest { table: self.table() };
        let described = self.connections.call::<DescribeResponse>(&self.server, "GetTableDescriptors", &request, &[]);
        let mut families = described.await.ok()?.0.tables.pop()?.families.into_iter();
        let family = families.find(|family| family.name == self.config.column_family.as_bytes())?;
        let ttl = family.attributes.into_iter().find(|attribute| attribute.name == b"TTL")?;
        String::from_utf8(ttl.value).ok()?.parse().ok()
    }
}

/// The family's time to live. HBase takes an older cell, and never shows it.
#[derive(Default)]
pub struct Ttl(Mutex<Option<(Instant, Option<i64>)>>);

impl Ttl {
    /// `None` also where the master is away, or does not tell this user.
    pub async fn seconds(&self, locator: &Locator) -> Option<i64> {
        let mut known = self.0.lock().await;
        if known.is_none_or(|(asked, _)| asked.elapsed() > TTL_KNOWN_FOR) {
            let ask = async { locator.master().await.ok()?.ttl_seconds().await };
            *known = Some((Instant::now(), tokio::time::timeout(TTL_TIMEOUT, ask).await.ok().flatten()));
        }
        known.and_then(|(_, seconds)| seconds)
    }
}
