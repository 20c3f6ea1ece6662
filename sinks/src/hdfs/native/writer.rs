//! A file that is being written: its blocks, and the datanodes that they avoid.

use millrace_common::backoff::Backoff;
use std::time::Duration;

use super::{
    Native,
    datanode::{BlockWriter, DatanodeError},
    messages::*,
};
use crate::rolling::store::StoreResult;

const CREATE: u32 = 1;
const OVERWRITE: u32 = 2;
/// Also in an erasure-coded folder, since such a file can be neither synced nor cut.
const REPLICATE: u32 = 128;
const TRIES_FOR_A_BLOCK: usize = 8;
/// For the datanodes' reports on a block to reach the namenode.
const REPORT_TIME: Duration = Duration::from_secs(20);

/// The namenode knows it by its id, so it can be renamed meanwhile. After an error it is of no further use.
pub struct FileWriter {
    id: u64,
    block_size: u64,
    current: Option<BlockWriter>,
}

impl FileWriter {
    pub async fn create(hdfs: &Native, path: &str) -> StoreResult<Self> {
        let Defaults { block_size, replication, .. } = hdfs.namenode.session().await?.defaults;
        let request = CreateRequest {
            path: path.into(),
            permission: Permission { bits: 0o644 },
            client: hdfs.client().into(),
            flags: CREATE | OVERWRITE | REPLICATE,
            makes_folders: true,
            replication,
            block_size,
            unmasked: Permission { bits: 0o666 },
        };
        let StatusResponse { status } = hdfs.namenode.call("create", path, request).await?;
        Ok(Self { id: status.unwrap_or_default().file_id, block_size, current: None })
    }

    /// Returns once they are synced.
    pub async fn write(&mut self, hdfs: &Native, path: &str, mut bytes: &[u8]) -> StoreResult {
        while !bytes.is_empty() {
            let block = match self.current.take_if(|current| current.block.length < self.block_size) {
                Some(block) => block,
                None => {
                    let previous = self.close_block(hdfs).await?;
                    self.add_block(hdfs, path, previous).await?
                }
            };
            let block = self.current.insert(block);
            let (now, later) = bytes.split_at(bytes.len().min((self.block_size - block.block.length) as usize));
            block.write(now).await.map_err(|error| hdfs.avoid(error))?;
            bytes = later;
        }
        Ok(())
    }

    pub async fn keep_open(&mut self) -> Result<(), DatanodeError> {
        match &mut self.current {
            Some(block) => block.keep_open().await,
            None => Ok(()),
        }
    }

    pub async fn close(mut self, hdfs: &Native, path: &str) -> StoreResult {
        let last = self.close_block(hdfs).await?;
        let request = CompleteRequest { path: path.into(), client: hdfs.client().into(), last, file_id: self.id };
        hdfs.until_done("complete", path, request, REPORT_TIME).await
    }

    async fn close_block(&mut self, hdfs: &Native) -> StoreResult<Option<Block>> {
        let Some(block) = self.current.take() else { return Ok(None) };
        block.close().await.map(Some).map_err(|error| hdfs.avoid(error))
    }

    async fn add_block(&mut self, hdfs: &Native, path: &str, previous: Option<Block>) -> StoreResult<BlockWriter> {
        let avoided = &hdfs.shared.avoided;
        let mut request = AddBlockRequest {
            path: path.into(),
            client: hdfs.client().into(),
            previous,
            excluded: Vec::new(),
            file_id: self.id,
        };
        let mut backoff = Backoff::up_to(Duration::from_secs(2));
        let mut failure = None;
        for _ in 0..TRIES_FOR_A_BLOCK {
            request.excluded = avoided.list();
            let located = match hdfs.namenode.call::<AddBlockResponse>("addBlock", path, request.clone()).await {
                Ok(response) => response.block,
                Err(error) if error.to_string().contains("NotReplicatedYet") => {
                    backoff.wait().await;
                    failure = Some(error);
                    continue;
                }
                // None may be left. The last of them to fail says more than the namenode does.
                Err(error) if error.is_refusal() && avoided.clear() && failure.is_none() => {
                    failure = Some(error);
                    continue;
                }
                Err(error) => return Err(failure.filter(|_| error.is_refusal()).unwrap_or(error)),
            };
            match BlockWriter::open(&located, &hdfs.handshake().await?, hdfs.client()).await {
                Ok(block) => return Ok(block),
                Err(error) => failure = Some(hdfs.avoid(error)),
            }
            let request = AbandonRequest {
                block: located.block,
                path: path.into(),
                client: hdfs.client().into(),
                file_id: self.id,
            };
            hdfs.namenode.call::<Empty>("abandonBlock", path, request).await?;
        }
        Err(failure.expect("each try has failed"))
    }
}
