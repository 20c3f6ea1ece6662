//! HDFS by its own protocols. Files stay open, and each append is synced on all of their datanodes.
//!
//! A file whose datanode or namenode fails is not mended. It is cut back and published, as after a restart, and a new one
//! is begun on the datanodes that are left.

mod datanode;
mod handshake;
mod messages;
mod namenode;
mod writer;

use bytes::Bytes;
use millrace_common::lock;
use millrace_crds::HdfsSink;
use millrace_kerberos::Login;
use prost::Message;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{FILE_PERMISSIONS, avoided::Avoided, exception, stem};
use crate::{
    contract::SetupError,
    rolling::store::{Entry, Store, StoreError, StoreResult},
};
use datanode::DatanodeError;
use handshake::Handshake;
use messages::*;
use namenode::Namenode;
use writer::FileWriter;

/// Datanodes are told to recover a block with their next heartbeat.
const RECOVERY_TIME: Duration = Duration::from_secs(30);

/// One namenode's side of the sink.
pub struct Native {
    namenode: Namenode,
    shared: Arc<Shared>,
}

struct Shared {
    /// It holds the leases.
    client: String,
    /// By the stems of their paths. One is taken out while it is used, and comes back only if that went well.
    open: Mutex<HashMap<String, FileWriter>>,
    avoided: Avoided<Datanode>,
}

impl Native {
    pub fn all(config: &HdfsSink, addresses: Vec<String>) -> Result<Vec<Self>, SetupError> {
        let client = format!("millrace-{:016x}", millrace_common::random_id());
        let shared = Arc::new(Shared { client, open: Mutex::default(), avoided: Avoided::new() });
        let login = config.kerberos.as_ref().map(Login::new);
        let at =
            |address| Ok(Self { namenode: Namenode::new(address, config, login.clone())?, shared: shared.clone() });
        addresses.into_iter().map(at).collect()
    }

    fn client(&self) -> &str {
        &self.shared.client
    }

    fn avoid(&self, error: DatanodeError) -> StoreError {
        let failure = StoreError::new(&error);
        self.shared.avoided.add(*error.datanode);
        failure
    }

    fn take(&self, path: &str) -> Option<FileWriter> {
        lock(&self.shared.open).remove(stem(path))
    }

    async fn write(&self, mut file: FileWriter, path: &str, bytes: &[u8]) -> StoreResult {
        file.write(self, path, bytes).await?;
        lock(&self.shared.open).insert(stem(path).into(), file);
        Ok(())
    }

    async fn handshake(&self) -> StoreResult<Handshake> {
        if self.namenode.session().await?.defaults.encrypts_transfers
            && let KeyResponse { key: Some(key) } = self.namenode.call("getDataEncryptionKey", "/", Empty {}).await?
        {
            return Ok(Handshake::ByKey(key));
        }
        Ok(if self.namenode.login.is_some() { Handshake::ByBlockToken } else { Handshake::None })
    }

    async fn is_done(&self, method: &str, path: &str, request: impl Message) -> StoreResult<bool> {
        Ok(self.namenode.call::<Outcome>(method, path, request).await?.is_done)
    }

    async fn until_done(
        &self,
        method: &str,
        path: &str,
        request: impl Message + Clone,
        within: Duration,
    ) -> StoreResult {
        let began = Instant::now();
        while !self.is_done(method, path, request.clone()).await? {
            if began.elapsed() > within {
                return Err(StoreError::new(format_args!(
                    "{path}: its datanodes have not yet confirmed its last block"
                )));
            }
            tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(250))).await;
        }
        Ok(())
    }

    /// For a call that may leave a file's last block to be recovered.
    async fn recover_by(&self, method: &str, path: &str, request: impl Message) -> StoreResult {
        if self.is_done(method, path, request).await? {
            return Ok(());
        }
        self.until_done("isFileClosed", path, PathRequest { path: path.into() }, RECOVERY_TIME).await
    }

    async fn read_block(&self, block: &LocatedBlock) -> StoreResult<Vec<u8>> {
        let handshake = self.handshake().await?;
        let mut read = Err(StoreError::new("a block of an unfinished file is on no live datanode"));
        for datanode in &block.datanodes {
            read = datanode::read_block(datanode, block, &handshake, self.client()).await.map_err(StoreError::new);
            if read.is_ok() {
                break;
            }
        }
        read
    }
}

impl Store for Native {
    const BATCH_INTERVAL: Duration = Duration::from_millis(100);
    /// Each batch costs a sync on the datanodes, a rename and a sync of the state.
    const BATCH_BYTES: usize = 8 << 20;

    async fn create(&self, path: &str, bytes: Bytes) -> StoreResult {
        let mut file = FileWriter::create(self, path).await?;
        file.write(self, path, &bytes).await?;
        file.close(self, path).await
    }

    async fn begin(&self, path: &str, bytes: Bytes) -> StoreResult {
        self.write(FileWriter::create(self, path).await?, path, &bytes).await
    }

    fn can_append(&self, stem: &str) -> bool {
        lock(&self.shared.open).contains_key(stem)
    }

    async fn append(&self, path: &str, bytes: Bytes) -> StoreResult {
        let file = self.take(path).ok_or_else(|| StoreError::new(format_args!("{path} is no longer open")))?;
        self.write(file, path, &bytes).await
    }

    async fn keep_open(&self) -> StoreResult {
        let files = std::mem::take(&mut *lock(&self.shared.open));
        let kept = files.into_iter().map(|(stem, mut file)| async { file.keep_open().await.map(|()| (stem, file)) });
        let kept = futures::future::try_join_all(kept).await.map_err(|error| self.avoid(error))?;
        lock(&self.shared.open).extend(kept);
        self.namenode
            .call::<Empty>("renewLease", "/", RenewLeaseRequest { client: self.client().into() })
            .await
            .map(drop)
    }

    async fn close(&self, path: &str) -> StoreResult {
        match self.take(path) {
            Some(file) => file.close(self, path).await,
            None => Ok(()),
        }
    }

    async fn truncate(&self, path: &str, length: u64) -> StoreResult {
        // To close it is quicker than a recovery, where that still works.
        let _ = self.close(path).await;
        self.recover_by("recoverLease", path, RecoverLeaseRequest { path: path.into(), client: self.client().into() })
            .await?;
        self.recover_by("truncate", path, TruncateRequest { path: path.into(), length, client: self.client().into() })
            .await
    }

    async fn rename(&self, from: &str, to: &str) -> StoreResult {
        let request = RenameRequest { from: from.into(), to: to.into(), overwrites: false };
        self.namenode.call::<Empty>("rename2", from, request).await.map(drop)
    }

    async fn make_folder(&self, path: &str) -> StoreResult {
        let permission = Permission { bits: 0o755 };
        let request = MakeFolderRequest {
            path: path.into(),
            permission,
            makes_folders: true,
            unmasked: Permission { bits: 0o777 },
        };
        self.is_done("mkdirs", path, request).await.map(drop)
    }

    async fn follow_folder(&self, path: &str, folder: &str) {
        let status = self.namenode.call("getFileInfo", folder, PathRequest { path: folder.into() }).await;
        let Ok(StatusResponse { status: Some(Status { permission, group, .. }) }) = status else { return };
        let permission = Permission { bits: permission.bits & FILE_PERMISSIONS };
        let _ = self
            .namenode
            .call::<Empty>("setPermission", path, SetPermissionRequest { path: path.into(), permission })
            .await;
        let _ = self.namenode.call::<Empty>("setOwner", path, SetOwnerRequest { path: path.into(), group }).await;
    }

    async fn read(&self, path: &str) -> StoreResult<Bytes> {
        let request = LocateRequest { path: path.into(), offset: 0, length: i64::MAX as u64 };
        let LocateResponse { file } = self.namenode.call("getBlockLocations", path, request).await?;
        let mut bytes = Vec::new();
        for block in file.ok_or_else(|| exception(path, "FileNotFoundException", ""))?.blocks {
            bytes.append(&mut self.read_block(&block).await?);
        }
        Ok(bytes.into())
    }

    async fn list(&self, folder: &str) -> StoreResult<Vec<Entry>> {
        let mut request = ListRequest { path: folder.into(), after: Vec::new(), needs_locations: false };
        let mut entries = Vec::new();
        while let ListResponse { listing: Some(page) } =
            self.namenode.call("getListing", folder, request.clone()).await?
        {
            for Status { name, length, modified, .. } in page.entries {
                entries.push(Entry { name: String::from_utf8_lossy(&name).into(), length, modified: modified as i64 });
                request.after = name;
            }
            if page.remaining == 0 {
                break;
            }
        }
        Ok(entries)
    }

    async fn delete(&self, path: &str) -> StoreResult {
        // The notes beside a file have its stem, and go only after it.
        drop(self.take(path));
        self.is_done("delete", path, DeleteRequest { path: path.into(), is_recursive: false }).await.map(drop)
    }
}
