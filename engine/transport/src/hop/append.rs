//! The parameters and the answer of `appendGroup`, and of version 1's `appendMillraceBatch`.

use millrace_crds::contract::ContractVersion;
use millrace_event::avro::{Malformed, Reader, put_long};
use std::time::Duration;

use super::progress::Progress;

/// What comes before the batch group.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct AppendHead {
    pub sender: u64,
    pub digest: u64,
    /// That with which it was first sent, if it has been read again. Some of its files may have changed or gone since.
    pub first_digest: Option<u64>,
    /// How long it may wait for other senders' batch groups. With any, the answer also waits for *delivered*.
    pub linger: Duration,
    /// The sender will not keep it once it is *stored*.
    pub is_final: bool,
}

impl AppendHead {
    pub fn encode(&self, version: ContractVersion) -> Vec<u8> {
        let mut out = Vec::with_capacity(32);
        put_long(&mut out, self.sender.cast_signed());
        put_long(&mut out, self.digest.cast_signed());
        if version > ContractVersion::OLDEST {
            put_long(&mut out, self.first_digest.is_some().into());
            self.first_digest.into_iter().for_each(|digest| put_long(&mut out, digest.cast_signed()));
            put_long(&mut out, self.linger.as_millis() as i64);
            out.push(self.is_final.into());
        }
        out
    }

    pub fn read(from: &mut Reader, version: ContractVersion) -> Result<Self, Malformed> {
        let mut head =
            Self { sender: from.long()?.cast_unsigned(), digest: from.long()?.cast_unsigned(), ..Self::default() };
        if version > ContractVersion::OLDEST {
            if from.long()? != 0 {
                head.first_digest = Some(from.long()?.cast_unsigned());
            }
            head.linger = Duration::from_millis(from.length()? as u64);
            head.is_final = from.take(1)? != [0];
        }
        Ok(head)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Receipt {
    pub position: u64,
    pub is_congested: bool,
    /// Version 1 has none.
    pub progress: Option<Progress>,
}

impl Receipt {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(32);
        put_long(&mut out, self.position.cast_signed());
        if let Some(progress) = &self.progress {
            out.push(self.is_congested.into());
            progress.write(&mut out);
        }
        out
    }

    pub fn read(from: &mut Reader, version: ContractVersion) -> Result<Self, Malformed> {
        let mut receipt = Self { position: from.length()? as u64, ..Self::default() };
        if version > ContractVersion::OLDEST {
            receipt.is_congested = from.take(1)? != [0];
            receipt.progress = Some(Progress::read(from)?);
        }
        Ok(receipt)
    }
}
