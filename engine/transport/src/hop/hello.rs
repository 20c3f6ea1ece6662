//! What each side says of itself in the handshake's metadata, which Java's Avro passes over.

use millrace_crds::contract::ContractVersion;
use millrace_queue::AckMode;
use std::ops::RangeInclusive;

use crate::rpc::Meta;

/// A client's oldest version, and the one that a server has chosen. Version 1 servers take no other number here.
const VERSION: &str = "millrace.version";
const MAX_VERSION: &str = "millrace.maxVersion";
const PIPELINE: &str = "millrace.pipeline";
const HANDOVER: &str = "millrace.handover";
const QUEUE: &str = "millrace.queue";
const IS_PERSISTENT: &str = "millrace.lasting";

#[derive(Clone, Debug, PartialEq)]
pub struct ClientHello {
    pub versions: RangeInclusive<ContractVersion>,
    /// `namespace/name`, where there is a namespace.
    pub pipeline: Option<String>,
    pub role: ClientRole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientRole {
    Collector,
    /// An aggregator that is shutting down. One of version 1 does not say so.
    Sibling,
}

/// The queue behind a connection. Positions belong to it; if it is gone, so is what it had not delivered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServerHello {
    pub version: ContractVersion,
    pub queue_id: u64,
    pub ack_mode: AckMode,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HandshakeError {
    #[error(
        "this aggregator speaks versions {} to {} of the hop, not {} to {}; upgrade the older side",
        ContractVersion::OLDEST, ContractVersion::CURRENT, .0.start(), .0.end()
    )]
    NoSharedVersion(RangeInclusive<ContractVersion>),
    #[error("this aggregator does not belong to the pipeline {0}")]
    OtherPipeline(String),
}

fn version(meta: &Meta, key: &str) -> Option<ContractVersion> {
    // What is not a number is from so far ahead that nothing is shared.
    meta.get(key).map(|text| ContractVersion(text.parse().unwrap_or(u32::MAX)))
}

impl ClientHello {
    pub fn new(pipeline: Option<String>) -> Self {
        Self { versions: ContractVersion::OLDEST..=ContractVersion::CURRENT, pipeline, role: ClientRole::Collector }
    }

    pub fn to_meta(&self) -> Meta {
        let mut meta = Meta::new();
        meta.insert(VERSION.into(), self.versions.start().to_string());
        meta.insert(MAX_VERSION.into(), self.versions.end().to_string());
        meta.extend(self.pipeline.clone().map(|name| (PIPELINE.into(), name)));
        meta.extend((self.role == ClientRole::Sibling).then(|| (HANDOVER.into(), true.to_string())));
        meta
    }

    /// A stock Flume client says nothing.
    pub fn from_meta(meta: &Meta) -> Self {
        let oldest = version(meta, VERSION).unwrap_or(ContractVersion::OLDEST);
        let role = if meta.contains_key(HANDOVER) { ClientRole::Sibling } else { ClientRole::Collector };
        Self {
            role,
            versions: oldest..=version(meta, MAX_VERSION).unwrap_or(oldest),
            pipeline: meta.get(PIPELINE).cloned(),
        }
    }

    /// The version that an aggregator of `pipeline` speaks with this client.
    pub fn negotiate(self, pipeline: Option<&str>) -> Result<ContractVersion, HandshakeError> {
        match self.pipeline {
            // A pod's address can pass to another pipeline's aggregator.
            Some(theirs) if pipeline.is_some_and(|ours| ours != theirs) => Err(HandshakeError::OtherPipeline(theirs)),
            _ => {
                ContractVersion::negotiate(self.versions.clone()).ok_or(HandshakeError::NoSharedVersion(self.versions))
            }
        }
    }
}

impl ServerHello {
    pub fn to_meta(self) -> Meta {
        Meta::from([
            (VERSION.into(), self.version.to_string()),
            (QUEUE.into(), self.queue_id.to_string()),
            (IS_PERSISTENT.into(), (self.ack_mode == AckMode::Stored).to_string()),
        ])
    }

    /// `None` for a stock Flume agent.
    pub fn from_meta(meta: &Meta) -> Option<Self> {
        let ack_mode = if meta.get(IS_PERSISTENT)? == "true" { AckMode::Stored } else { AckMode::Delivered };
        Some(Self { version: version(meta, VERSION)?, queue_id: meta.get(QUEUE)?.parse().ok()?, ack_mode })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meta(entries: &[(&str, &str)]) -> Meta {
        entries.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn a_version_1_peer_is_understood_and_answered_in_its_own_words() {
        let client = ClientHello::from_meta(&meta(&[("millrace.version", "1"), ("millrace.pipeline", "a/b")]));
        let version = client.negotiate(Some("a/b")).unwrap();
        let answer = meta(&[("millrace.version", "1"), ("millrace.queue", "7"), ("millrace.lasting", "true")]);
        let server = ServerHello { version, queue_id: 7, ack_mode: AckMode::Stored };
        assert_eq!(server.to_meta(), answer);
        assert_eq!(ServerHello::from_meta(&answer), Some(server));
        assert_eq!(ClientHello::new(None).to_meta()["millrace.version"], "1");
    }

    #[test]
    fn two_of_this_release_speak_the_current_version() {
        let client = ClientHello::from_meta(&ClientHello::new(None).to_meta());
        assert_eq!(client.negotiate(Some("a/b")), Ok(ContractVersion::CURRENT));
    }

    #[test]
    fn another_pipeline_and_a_version_from_the_future_are_turned_away() {
        let refusal = ClientHello::new(Some("a/c".into())).negotiate(Some("a/b"));
        assert_eq!(refusal, Err(HandshakeError::OtherPipeline("a/c".into())));
        for version in ["99", "next"] {
            let refusal = ClientHello::from_meta(&meta(&[("millrace.version", version)])).negotiate(None);
            assert!(matches!(refusal, Err(HandshakeError::NoSharedVersion(_))));
        }
    }
}
