//! A connection whose bytes may be protected, once its SASL exchange has said how.

use bytes::{Buf, Bytes, BytesMut};
use ctr::cipher::StreamCipher;
use hadoop_native::security::{DigestSaslSession, sasl::SaslSession};
use millrace_transport::net;
use prost::Message;
use std::io;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Java's SASL takes 64 KiB, with what wrapping adds.
const LARGEST_WRAPPED: usize = 60 << 10;
const LARGEST_READ: usize = 256 << 20;

pub enum Protection {
    None,
    Kerberos(millrace_kerberos::Sasl),
    Digest(Box<DigestSaslSession>),
    Cipher { sending: Box<dyn StreamCipher + Send>, receiving: Box<dyn StreamCipher + Send> },
}

pub struct Channel {
    stream: TcpStream,
    pub protection: Protection,
    /// Read, and no longer protected.
    received: BytesMut,
}

impl Channel {
    pub async fn connect(address: &str) -> io::Result<Self> {
        let stream = net::with_timeout(net::HANDSHAKE_TIME, TcpStream::connect(address)).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, protection: Protection::None, received: BytesMut::new() })
    }

    /// For one on which no answer is due. That a server has closed it shows only when it is read.
    pub fn is_open(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub async fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<()> {
        let mut plain = Buf::chain(head, body);
        while plain.has_remaining() {
            if let Protection::None = self.protection {
                return self.stream.write_all_buf(&mut plain).await;
            }
            let mut piece = Vec::from(plain.copy_to_bytes(plain.remaining().min(LARGEST_WRAPPED)));
            let framed = |wrapped: Vec<u8>| [&(wrapped.len() as u32).to_be_bytes()[..], &wrapped].concat();
            match &mut self.protection {
                Protection::None => {}
                Protection::Kerberos(sasl) => piece = framed(sasl.wrap(&piece).map_err(io::Error::other)?),
                Protection::Digest(sasl) => piece = framed(sasl.encode(&piece).map_err(io::Error::other)?),
                Protection::Cipher { sending, .. } => sending.apply_keystream(&mut piece),
            }
            self.stream.write_all(&piece).await?;
        }
        Ok(())
    }

    pub async fn read(&mut self, length: usize) -> io::Result<Bytes> {
        checked(length)?;
        while self.received.len() < length {
            let known = self.received.len();
            if let Protection::Kerberos(_) | Protection::Digest(_) = self.protection {
                let mut wrapped = vec![0; checked(self.stream.read_u32().await? as usize)?];
                self.stream.read_exact(&mut wrapped).await?;
                self.received.extend_from_slice(&match &mut self.protection {
                    Protection::Kerberos(sasl) => sasl.unwrap(&wrapped).map_err(io::Error::other)?,
                    Protection::Digest(sasl) => sasl.decode(&wrapped).map_err(io::Error::other)?,
                    _ => wrapped,
                });
                continue;
            }
            self.received.reserve((length - known).max(4096));
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
            }
            if let Protection::Cipher { receiving, .. } = &mut self.protection {
                receiving.apply_keystream(&mut self.received[known..]);
            }
        }
        Ok(self.received.split_to(length).freeze())
    }

    pub async fn read_u32(&mut self) -> io::Result<u32> {
        Ok(self.read(4).await?.get_u32())
    }

    /// What follows its length in four bytes.
    pub async fn read_frame(&mut self) -> io::Result<Bytes> {
        let length = self.read_u32().await?;
        self.read(length as usize).await
    }

    /// What follows its length as a varint.
    pub async fn read_message<M: Message + Default>(&mut self) -> io::Result<M> {
        let mut length = self.read(1).await?.to_vec();
        while length[length.len() - 1] >= 0x80 && length.len() < 10 {
            length.extend(self.read(1).await?);
        }
        Ok(M::decode(self.read(prost::decode_length_delimiter(&length[..])?).await?)?)
    }
}

fn checked(length: usize) -> io::Result<usize> {
    Some(length)
        .filter(|&length| length <= LARGEST_READ)
        .ok_or_else(|| io::Error::other("the answer is in another protocol"))
}
