//! Where a table's rows are: ZooKeeper names the server of `hbase:meta`, which lists every region.

use bytes::Buf;
use millrace_crds::HbaseSink;
use millrace_transport::net;
use prost::Message;
use std::sync::Arc;
use tokio::sync::Mutex;

use super::{
    cells::Cell,
    messages::*,
    rpc::{Connections, HbaseError},
};

pub struct Location {
    pub name: Vec<u8>,
    start: Vec<u8>,
    /// Empty for the last region.
    end: Vec<u8>,
    pub server: Option<String>,
}

/// In the order of their keys. During a split or a move some may be missing.
pub struct Regions(pub Vec<Location>);

impl Regions {
    /// The place of the row's region, and its server.
    #[inline]
    pub fn find(&self, row: &[u8]) -> Option<(usize, &str)> {
        let at = self.0.partition_point(|region| region.start[..] <= *row).checked_sub(1)?;
        let region = Some(&self.0[at]).filter(|region| region.end.is_empty() || *row < region.end[..])?;
        Some((at, region.server.as_ref()?))
    }
}

pub struct Locator {
    spec: HbaseSink,
    pub connections: Connections,
    is_salted: bool,
    known: Mutex<Option<Arc<Regions>>>,
}

impl Locator {
    pub fn new(spec: &HbaseSink, is_salted: bool) -> Self {
        Self {
            spec: spec.clone(),
            connections: Connections::new(&spec.user, "ClientService"),
            is_salted,
            known: Mutex::default(),
        }
    }

    /// The regions as last read, unless those are `stale`. Many callers that fail at once cause one new read.
    pub async fn regions(&self, stale: Option<&Arc<Regions>>) -> Result<Arc<Regions>, HbaseError> {
        let mut known = self.known.lock().await;
        if let Some(regions) = known.as_ref().filter(|regions| stale.is_none_or(|stale| !Arc::ptr_eq(regions, stale))) {
            return Ok(regions.clone());
        }
        *known = None;
        let meta = self.server_in_zookeeper("meta-region-server").await?;
        let regions = self.scan_meta(&meta).await?;
        self.connections.keep_only(|server| {
            server == meta || regions.0.iter().any(|region| region.server.as_deref() == Some(server))
        });
        match (regions.0.is_empty(), self.spec.create_table) {
            (false, _) => Ok(known.insert(regions.into()).clone()),
            (true, false) => Err(HbaseError::Setup(format!(
                "the table {} does not exist; create it, or set createTable",
                self.spec.table
            ))),
            (true, true) => self.create_table().await.map(|()| regions.into()),
        }
    }

    async fn server_in_zookeeper(&self, node: &str) -> Result<String, HbaseError> {
        let servers = self.spec.zookeeper_servers().join(",");
        let path = format!("{}/{node}", self.spec.znode.trim_end_matches('/'));
        let read = async { zookeeper_client::Client::connect(&servers).await?.get_data(&path).await };
        let data = match tokio::time::timeout(2 * net::HANDSHAKE_TIME, read)
            .await
            .unwrap_or(Err(zookeeper_client::Error::Timeout))
        {
            Ok((data, _)) => data,
            Err(zookeeper_client::Error::NoNode) => {
                return Err(HbaseError::Setup(format!(
                    "ZooKeeper has no {path}; HBase is not running, or znode is wrong"
                )));
            }
            Err(zookeeper_client::Error::NoAuth) => {
                return Err(HbaseError::Setup(
                    "ZooKeeper demands authentication, such as Kerberos, which Millrace does not support".into(),
                ));
            }
            Err(error) => return Err(HbaseError::Unreachable(format!("ZooKeeper at {servers}: {error}"))),
        };
        let decode = |mut data: &[u8]| {
            // The writer's own name comes first, after a marker and its length.
            if let Some(mut rest) = data.strip_prefix(&[0xff]) {
                let length = rest.try_get_u32().ok()? as usize;
                data = rest.get(length..)?;
            }
            ServerNode::decode(data.strip_prefix(b"PBUF")?).ok()
        };
        let Server { host, port } =
            decode(&data).ok_or_else(|| HbaseError::Setup(format!("{path} in ZooKeeper names no server")))?.server;
        Ok(format!("{host}:{port}"))
    }

    async fn scan_meta(&self, server: &str) -> Result<Regions, HbaseError> {
        let table = self.spec.table.strip_prefix("default:").unwrap_or(&self.spec.table);
        // A space sorts just after the end of a table's name.
        let scan = Scan {
            family: Family { name: b"info".into() },
            start: format!("{table},,").into(),
            stop: format!("{table} ,,").into(),
        };
        let mut request = ScanRequest {
            region: Some(Region::named(b"hbase:meta,,1")),
            scan: Some(scan),
            scanner: None,
            rows: 10_000,
            close: false,
        };
        let mut regions = Vec::<Location>::new();
        loop {
            let (response, block) = self.connections.call::<ScanResponse>(server, "Scan", &request, &[]).await?;
            let mut block = &block[..];
            while let Some(Cell { row, qualifier, value, .. }) = Cell::read(&mut block) {
                let info = value
                    .strip_prefix(b"PBUF")
                    .filter(|_| qualifier == b"regioninfo")
                    .and_then(|info| RegionInfo::decode(info).ok());
                if let Some(RegionInfo { start, end, is_offline: false, is_split: false, replica: 0 }) = info {
                    regions.push(Location { name: row.into(), start, end, server: None });
                } else if let Some(region) = regions
                    .last_mut()
                    .filter(|region| qualifier == b"server" && region.name == row && !value.is_empty())
                {
                    region.server = Some(String::from_utf8_lossy(value).into());
                }
            }
            request =
                ScanRequest { region: None, scan: None, scanner: response.scanner.or(request.scanner), ..request };
            if !response.has_more {
                // The server may have closed it already.
                let _ = self
                    .connections
                    .call::<Ignored>(server, "Scan", &ScanRequest { rows: 0, close: true, ..request }, &[])
                    .await;
                return Ok(Regions(regions));
            }
        }
    }

    async fn create_table(&self) -> Result<(), HbaseError> {
        let master = self.server_in_zookeeper("master").await?;
        let (namespace, name) = self.spec.table_name();
        let schema = TableSchema {
            name: TableName { namespace: namespace.into(), name: name.into() },
            family: Family { name: self.spec.column_family.clone().into() },
        };
        let splits = b"123456789abcdef".iter().filter(|_| self.is_salted).map(|&salt| vec![salt]).collect();
        let connections = Connections::new(&self.spec.user, "MasterService");
        match connections.call::<Ignored>(&master, "CreateTable", &CreateTableRequest { schema, splits }, &[]).await {
            // Another aggregator was quicker.
            Err(HbaseError::Refused { class, .. }) if class == "TableExistsException" => Ok(()),
            created => created.map(|_| tracing::info!("creating the table {}", self.spec.table)),
        }
    }
}
