use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::LazyLock};

use crate::avro::{Datum, Malformed, Reader};

/// What all events of a batch share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub source: String,
    pub host: String,
    pub file: Option<String>,
    /// `stdout` or `stderr`, for a container's output.
    pub stream: Option<String>,
    pub kubernetes: Option<Pod>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace_name: String,
    pub pod_name: String,
    pub container_name: Option<String>,
    /// The node.
    pub host: String,
    pub labels: BTreeMap<String, String>,
}

static DATUM: LazyLock<Datum<Envelope>> = LazyLock::new(|| Datum::new(include_str!("envelope.avsc")));

impl Envelope {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        DATUM.write(&mut out, self);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        DATUM.read(&mut Reader(bytes))
    }
}
