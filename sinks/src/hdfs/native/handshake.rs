//! The SASL exchange with which a datanode's connection begins in a secure cluster.

use aes::{Aes128, Aes192, Aes256};
use base64::{Engine, engine::general_purpose::STANDARD};
use ctr::{
    Ctr128BE,
    cipher::{KeyIvInit, StreamCipher},
};
use hadoop_native::security::{DigestSaslSession, sasl::SaslSession};
use prost::Message;
use std::io;

use super::messages::{Cipher, Datanode, SaslMessage, Token, TransferKey};
use crate::hadoop::{Channel, Protection};

const MAGIC: u32 = 0xdead_beef;
const AES_CTR: i32 = 2;
const FIRST_UNPRIVILEGED_PORT: u32 = 1024;

pub enum Handshake {
    None,
    /// With Kerberos, for `dfs.data.transfer.protection`. A datanode on a privileged port has none.
    ByBlockToken,
    /// For `dfs.encrypt.data.transfer`.
    ByKey(TransferKey),
}

impl Handshake {
    pub async fn run(&self, channel: &mut Channel, datanode: &Datanode, token: &Token) -> io::Result<()> {
        let (user, password) = match self {
            Self::ByKey(TransferKey { id, pool, nonce, key }) => {
                (format!("{} {pool} {}", *id as i32, STANDARD.encode(nonce)), STANDARD.encode(key))
            }
            Self::ByBlockToken if datanode.id.port >= FIRST_UNPRIVILEGED_PORT && !token.identifier.is_empty() => {
                (STANDARD.encode(&token.identifier), STANDARD.encode(&token.password))
            }
            _ => return Ok(()),
        };
        let mut sasl = DigestSaslSession::new("hdfs".into(), "0".into(), user, password);
        channel.write(&MAGIC.to_be_bytes(), &[]).await?;
        let challenge = exchange(channel, Vec::new(), Vec::new()).await?;
        let (answer, _) = sasl.step(challenge.payload.as_deref()).map_err(io::Error::other)?;
        let offered = sasl.supports_encryption().then(|| Cipher { suite: AES_CTR, ..Cipher::default() });
        let last = exchange(channel, answer, offered.into_iter().collect()).await?;
        sasl.step(last.payload.as_deref()).map_err(io::Error::other)?;
        if let Some(cipher) = last.ciphers.first() {
            let mut direction = |key, iv| aes_ctr(&sasl.decode(key).map_err(io::Error::other)?, iv);
            // They are named as the datanode sees them.
            let sending = direction(cipher.in_key(), cipher.in_iv())?;
            channel.protection =
                Protection::Cipher { sending, receiving: direction(cipher.out_key(), cipher.out_iv())? };
        } else if sasl.has_security_layer() {
            channel.protection = Protection::Digest(sasl.into());
        }
        Ok(())
    }
}

async fn exchange(channel: &mut Channel, payload: Vec<u8>, ciphers: Vec<Cipher>) -> io::Result<SaslMessage> {
    let message = SaslMessage { status: 0, payload: Some(payload), message: None, ciphers };
    channel.write(&message.encode_length_delimited_to_vec(), &[]).await?;
    let answer: SaslMessage = channel.read_message().await?;
    if answer.status == 0 { Ok(answer) } else { Err(io::Error::other(format!("SASL: {:.200}", answer.message()))) }
}

fn aes_ctr(key: &[u8], iv: &[u8]) -> io::Result<Box<dyn StreamCipher + Send>> {
    fn boxed<C: KeyIvInit + StreamCipher + Send + 'static>(
        key: &[u8],
        iv: &[u8],
    ) -> Option<Box<dyn StreamCipher + Send>> {
        Some(Box::new(C::new_from_slices(key, iv).ok()?))
    }
    let by_length = [boxed::<Ctr128BE<Aes128>>, boxed::<Ctr128BE<Aes192>>, boxed::<Ctr128BE<Aes256>>];
    by_length.into_iter().find_map(|new| new(key, iv)).ok_or_else(|| io::Error::other("its key is not one for AES"))
}
