//! Where a table's rows are: ZooKeeper names the server of `hbase:meta`, which lists every region.

use bytes::Buf;
use millrace_crds::HbaseSink;
use millrace_kerberos::Login;
use millrace_transport::net;
use prost::Message;
use std::sync::Arc;
use tokio::sync::Mutex;

use super::{
    cells::Cell,
    master::Master,
    messages::*,
    rpc::{Connections, HbaseError, Identity},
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
    pub fn find(&self, row: &[u8]) -> Result<(usize, &str), HbaseError> {
        let found = self.0.partition_point(|region| region.start[..] <= *row).checked_sub(1).and_then(|at| {
            let Location { end, server, .. } = &self.0[at];
            (end.is_empty() || *row < end[..]).then_some((at, server.as_deref()?))
        });
        found.ok_or_else(|| HbaseError::Setup("a region of the table has no server yet".into()))
    }
}

pub struct Locator {
    config: HbaseSink,
    pub connections: Connections,
    /// For a table that is to be created.
    splits: Vec<Vec<u8>>,
    known: Mutex<Option<Arc<Regions>>>,
}

impl Locator {
    pub fn new(config: &HbaseSink, splits: Vec<Vec<u8>>) -> Self {
        let login = config.kerberos.as_ref().map(Login::new);
        let identity = login.map_or_else(|| Identity::User(config.user.clone()), Identity::Kerberos);
        let connections = Connections::new(identity, "ClientService");
        Self { config: config.clone(), connections, splits, known: Mutex::default() }
    }

    /// Many callers that fail at once with the same regions cause one new read.
    pub async fn invalidate(&self, stale: &Arc<Regions>) {
        self.known.lock().await.take_if(|regions| Arc::ptr_eq(regions, stale));
    }

    pub async fn regions(&self) -> Result<Arc<Regions>, HbaseError> {
        let mut known = self.known.lock().await;
        if let Some(regions) = &*known {
            return Ok(regions.clone());
        }
        let meta = self.server_in_zookeeper("meta-region-server").await?;
        let regions = self.scan_meta(&meta).await?;
        self.connections.keep_only(|server| {
            server == meta || regions.0.iter().any(|region| region.server.as_deref() == Some(server))
        });
        if !regions.0.is_empty() {
            return Ok(known.insert(regions.into()).clone());
        }
        if !self.config.create_table {
            let table = &self.config.table;
            return Err(HbaseError::Setup(format!("the table {table} does not exist; create it, or set createTable")));
        }
        self.master().await?.create_table(&self.splits).await?;
        Ok(regions.into())
    }

    async fn server_in_zookeeper(&self, node: &str) -> Result<String, HbaseError> {
        let servers = self.config.zookeeper_servers().join(",");
        let path = format!("{}/{node}", self.config.znode.trim_end_matches('/'));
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
                return Err(HbaseError::Setup(format!(
                    "ZooKeeper demands a login to read {path}, which HBase leaves open to all by default"
                )));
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
        let table = self.config.table.strip_prefix("default:").unwrap_or(&self.config.table);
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

    pub async fn master(&self) -> Result<Master<'_>, HbaseError> {
        let connections = Connections::new(self.connections.identity.clone(), "MasterService");
        Ok(Master { server: self.server_in_zookeeper("master").await?, connections, config: &self.config })
    }
}
