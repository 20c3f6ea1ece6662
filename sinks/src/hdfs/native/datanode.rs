//! The protocol by which blocks go to and from datanodes.

use bytes::{Buf, BufMut};
use millrace_transport::net;
use prost::Message;
use std::{io, time::Duration};

use super::{
    handshake::Handshake,
    messages::{
        Acknowledgement, Block, Checksum, Datanode, LocatedBlock, OperationResponse, PacketHeader, ReadBlock,
        WriteBlock,
    },
};
use crate::hadoop::Channel;

const VERSION: u16 = 28;
const WRITE: u8 = 80;
const READ: u8 = 81;
const CREATING: i32 = 6;
const CRC32C: i32 = 2;
/// The bytes that each checksum is of.
const CHUNK: usize = 512;
const PACKET: usize = 512 * CHUNK;
const HEARTBEAT: i64 = -1;
/// The first datanode needs a little over a minute to tell that a later one hangs.
const TIMEOUT: Duration = Duration::from_secs(80);

#[derive(Debug, thiserror::Error)]
#[error("datanode {}: {error}", datanode.address())]
pub struct DatanodeError {
    pub datanode: Box<Datanode>,
    error: io::Error,
}

/// An error, and the place in the pipeline of the datanode that is to blame.
struct Blame(usize, io::Error);

impl<E: Into<io::Error>> From<E> for Blame {
    fn from(error: E) -> Self {
        Self(0, error.into())
    }
}

async fn within<T>(datanodes: &[Datanode], work: impl Future<Output = Result<T, Blame>>) -> Result<T, DatanodeError> {
    let outcome = net::with_timeout(TIMEOUT, async { Ok(work.await) }).await;
    outcome.unwrap_or_else(|error: io::Error| Err(error.into())).map_err(|Blame(at, error)| DatanodeError {
        datanode: datanodes.get(at).cloned().unwrap_or_default().into(),
        error,
    })
}

/// Starts an operation with the first of `datanodes`.
async fn begin(
    datanodes: &[Datanode],
    located: &LocatedBlock,
    handshake: &Handshake,
    code: u8,
    request: impl Message,
) -> Result<(Channel, OperationResponse), Blame> {
    let first = datanodes.first().ok_or_else(|| io::Error::other("the block has none"))?;
    let mut channel = Channel::connect(&first.address()).await?;
    handshake.run(&mut channel, first, &located.token).await?;
    channel.write(&[&VERSION.to_be_bytes()[..], &[code]].concat(), &request.encode_length_delimited_to_vec()).await?;
    let response: OperationResponse = channel.read_message().await?;
    if response.status != 0 {
        let at = datanodes.iter().position(|datanode| datanode.address() == response.first_bad_link).unwrap_or(0);
        return Err(Blame(
            at,
            io::Error::other(format!("refused with status {} {:.200}", response.status, response.message)),
        ));
    }
    Ok((channel, response))
}

pub async fn read_block(
    datanode: &Datanode,
    located: &LocatedBlock,
    handshake: &Handshake,
    client: &str,
) -> Result<Vec<u8>, DatanodeError> {
    let datanodes = std::slice::from_ref(datanode);
    let read = async {
        let length = located.block.length;
        let request = ReadBlock { operation: located.operation(client), offset: 0, length };
        let (mut channel, response) = begin(datanodes, located, handshake, READ, request).await?;
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < length {
            let mut lengths = channel.read(6).await?;
            let payload = (lengths.get_u32() as usize).saturating_sub(4);
            let header = PacketHeader::decode(channel.read(lengths.get_u16().into()).await?)?;
            let payload = channel.read(payload).await?;
            let (checksums, data) = payload.split_at(payload.len().saturating_sub(header.length as usize));
            let is_checked =
                response.read.as_ref().is_some_and(|it| it.checksum == Checksum { kind: CRC32C, chunk: CHUNK as u32 });
            if data.is_empty() || is_checked && !checksums_of(data).eq(checksums.iter().copied()) {
                return Err(io::Error::other("its copy of a block is damaged").into());
            }
            bytes.extend_from_slice(data);
        }
        Ok(bytes)
    };
    within(datanodes, read).await
}

fn checksums_of(data: &[u8]) -> impl Iterator<Item = u8> {
    data.chunks(CHUNK).flat_map(|chunk| crc32c::crc32c(chunk).to_be_bytes())
}

/// A block that is open on its datanodes. After an error it is of no further use.
pub struct BlockWriter {
    pipeline: Pipeline,
    datanodes: Vec<Datanode>,
    /// With the length so far.
    pub block: Block,
    /// The last chunk while it is not full. It is sent again with what follows, as its checksum changes.
    tail: Vec<u8>,
}

struct Pipeline {
    channel: Channel,
    next_number: i64,
}

impl BlockWriter {
    pub async fn open(located: &LocatedBlock, handshake: &Handshake, client: &str) -> Result<Self, DatanodeError> {
        let LocatedBlock { block, datanodes, storage_types, storage_ids, .. } = located;
        let request = WriteBlock {
            operation: located.operation(client),
            further: datanodes.iter().skip(1).cloned().collect(),
            stage: CREATING,
            pipeline_size: datanodes.len() as u32,
            min_received: 0,
            max_received: 0,
            generation: 0,
            checksum: Checksum { kind: CRC32C, chunk: CHUNK as u32 },
            storage_type: storage_types.first().copied(),
            further_storage_types: storage_types.iter().skip(1).copied().collect(),
            storage_id: storage_ids.first().cloned(),
            further_storage_ids: storage_ids.iter().skip(1).cloned().collect(),
        };
        let (channel, _) = within(datanodes, begin(datanodes, located, handshake, WRITE, request)).await?;
        let pipeline = Pipeline { channel, next_number: 0 };
        Ok(Self { pipeline, datanodes: datanodes.clone(), block: block.clone(), tail: Vec::new() })
    }

    /// Returns once every datanode has synced them.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), DatanodeError> {
        let mut offset = self.block.length - self.tail.len() as u64;
        let (filling, rest) = bytes.split_at(bytes.len().min((CHUNK - self.tail.len()) % CHUNK));
        self.tail.extend_from_slice(filling);
        let packets: Vec<_> = self.tail.chunks(CHUNK).chain(rest.chunks(PACKET)).collect();
        let write = async {
            let first = self.pipeline.next_number;
            for (at, data) in packets.iter().enumerate() {
                let header =
                    PacketHeader { offset: offset as i64, syncs: at + 1 == packets.len(), ..self.pipeline.next() };
                self.pipeline.send(header, data).await?;
                offset += data.len() as u64;
            }
            for number in first..self.pipeline.next_number {
                self.pipeline.until_acknowledged(number).await?;
            }
            Ok(())
        };
        within(&self.datanodes, write).await?;
        self.block.length += bytes.len() as u64;
        let last = packets.last().copied().unwrap_or_default();
        self.tail = last[last.len() - last.len() % CHUNK..].into();
        Ok(())
    }

    /// A datanode gives up a block after a minute of silence.
    pub async fn keep_open(&mut self) -> Result<(), DatanodeError> {
        self.exchange(PacketHeader { number: HEARTBEAT, ..PacketHeader::default() }).await
    }

    pub async fn close(mut self) -> Result<Block, DatanodeError> {
        let header =
            PacketHeader { offset: self.block.length as i64, is_last: true, syncs: true, ..self.pipeline.next() };
        self.exchange(header).await.map(|()| self.block)
    }

    async fn exchange(&mut self, header: PacketHeader) -> Result<(), DatanodeError> {
        let number = header.number;
        let exchange = async {
            self.pipeline.send(header, &[]).await?;
            self.pipeline.until_acknowledged(number).await
        };
        within(&self.datanodes, exchange).await
    }
}

impl Pipeline {
    fn next(&mut self) -> PacketHeader {
        self.next_number += 1;
        PacketHeader { number: self.next_number - 1, ..PacketHeader::default() }
    }

    async fn send(&mut self, header: PacketHeader, data: &[u8]) -> Result<(), Blame> {
        let header = PacketHeader { length: data.len() as i32, ..header }.encode_to_vec();
        let checksums = 4 * data.len().div_ceil(CHUNK);
        let mut head = Vec::with_capacity(6 + header.len() + checksums);
        head.put_u32((4 + checksums + data.len()) as u32);
        head.put_u16(header.len() as u16);
        head.extend(header.into_iter().chain(checksums_of(data)));
        Ok(self.channel.write(&head, data).await?)
    }

    async fn until_acknowledged(&mut self, expected: i64) -> Result<(), Blame> {
        let Acknowledgement { number, replies } = self.channel.read_message().await?;
        match replies.iter().position(|&status| status != 0) {
            Some(at) => Err(Blame(at, io::Error::other(format!("failed with status {}", replies[at])))),
            None if number != expected => Err(io::Error::other("it has acknowledged another packet").into()),
            None => Ok(()),
        }
    }
}
