//! An envelope is the Avro record of `envelope.avsc`, and after it that of `extension.avsc` if there is anything to
//! put in one. A reader passes over whatever follows the records that it knows, which is how the envelope grows.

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
    /// Further fields of `kubernetes`. An aggregator shows them all, so a collector can add one by itself.
    #[serde(skip)]
    pub more: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Extension {
    kubernetes: BTreeMap<String, String>,
}

static ENVELOPE: LazyLock<Datum<Envelope>> = LazyLock::new(|| Datum::new(include_str!("envelope.avsc")));
static EXTENSION: LazyLock<Datum<Extension>> = LazyLock::new(|| Datum::new(include_str!("extension.avsc")));

impl Envelope {
    /// Equal envelopes give equal bytes in every release, since a repeated batch is known by its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        ENVELOPE.write(&mut out, self);
        if let Some(pod) = self.kubernetes.as_ref().filter(|pod| !pod.more.is_empty()) {
            EXTENSION.write(&mut out, &Extension { kubernetes: pod.more.clone() });
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let mut envelope = ENVELOPE.read(&mut reader)?;
        if let Some(pod) = &mut envelope.kubernetes
            && !reader.0.is_empty()
        {
            pod.more = EXTENSION.read(&mut reader)?.kubernetes;
            // A document with a key twice is refused by some stores.
            pod.more
                .retain(|key, _| !["namespace_name", "pod_name", "container_name", "host", "labels"].contains(&&**key));
        }
        Ok(envelope)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_pod(more: &[(&str, &str)]) -> Envelope {
        let more = more.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let pod = Pod { pod_name: "p".into(), more, ..Pod::default() };
        Envelope { source: "s".into(), host: "h".into(), kubernetes: Some(pod), ..Envelope::default() }
    }

    #[test]
    fn without_further_fields_the_bytes_are_as_released() {
        assert_eq!(of_pod(&[]).encode(), b"\x02s\x02h\0\0\x02\0\x02p\0\0\0");
    }

    #[test]
    fn further_fields_arrive_and_a_reader_of_the_first_record_passes_over_them() {
        let envelope = of_pod(&[("pod_id", "7")]);
        assert_eq!(Envelope::decode(&envelope.encode()).unwrap(), envelope);
        assert_eq!(ENVELOPE.read(&mut Reader(&envelope.encode())).unwrap(), of_pod(&[]));
    }

    #[test]
    fn what_a_later_release_appends_is_passed_over() {
        let envelope = of_pod(&[("pod_id", "7")]);
        assert_eq!(Envelope::decode(&[&envelope.encode()[..], b"\xff later"].concat()).unwrap(), envelope);
    }
}
