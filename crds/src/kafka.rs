use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Credential, Start, credential::credentials};

/// Declares a source or sink that is a client of Kafka. `serde(flatten)` would let unknown fields through.
macro_rules! kafka_client {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// `host:port` of some brokers of one cluster, from which the others are found.
            #[schemars(length(min = 1, max = 64), inner(length(max = 300)))]
            pub brokers: Vec<String>,
            $($own)*
            /// Logs in with a user and a password.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub sasl: Option<KafkaSasl>,
            /// Uses TLS. `{}` trusts the public certificate authorities.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub tls: Option<KafkaTls>,
        }

        credentials!($name { sasl = "sasl", tls = "tls" });

        impl $name {
            pub fn connection(&self) -> KafkaConnection<'_> {
                KafkaConnection { brokers: &self.brokers, sasl: self.sasl.as_ref(), tls: self.tls.as_ref() }
            }
        }
    };
}

kafka_client!(KafkaSource {
    /// The topics to read.
    #[schemars(length(min = 1, max = 256), inner(length(max = 249)))]
    pub topics: Vec<String>,
    /// The consumer group, which keeps the offsets. Default: `millrace.NAMESPACE.PIPELINE.SOURCE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Where to begin at the group's very first start. Later topics and partitions are always read whole.
    #[serde(default)]
    pub start: Start,
    /// `text` makes each record a message, `json` takes an object's members as fields, and `flume` reads what Flume
    /// writes with `useFlumeEventFormat` or `parseAsFlumeEvent`.
    #[serde(default = "KafkaFormat::text")]
    pub format: KafkaFormat,
});

kafka_client!(KafkaSink {
    /// A template: `${field}`, `${field:-fallback}` and strftime of the event's time in UTC.
    #[schemars(length(min = 1, max = 2048))]
    pub topic: String,
    /// A template for each record's key, which chooses its partition. Default: none, so that all partitions are used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// `json` writes the whole event, `text` only its message, and `flume` what Flume's Kafka source and channel read.
    #[serde(default)]
    pub format: KafkaFormat,
    /// How batches of records are compressed.
    #[serde(default)]
    pub compression: KafkaCompression,
});

/// What the source and the sink share.
#[derive(Clone, Copy)]
pub struct KafkaConnection<'a> {
    pub brokers: &'a [String],
    pub sasl: Option<&'a KafkaSasl>,
    pub tls: Option<&'a KafkaTls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KafkaFormat {
    #[default]
    Json,
    Text,
    Flume,
}

impl KafkaFormat {
    fn text() -> Self {
        Self::Text
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KafkaCompression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSasl {
    /// One that the brokers have enabled.
    pub mechanism: SaslMechanism,
    /// The user's name.
    pub username: String,
    /// The user's password.
    pub password: Credential,
}

credentials!(KafkaSasl { password = "password" });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaTls {
    /// PEM certificates of the certificate authorities to trust, in place of the public ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<Credential>,
    /// A client certificate and its chain, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert: Option<Credential>,
    /// The client certificate's private key, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Credential>,
}

credentials!(KafkaTls { ca = "ca", cert = "cert", key = "key" });
