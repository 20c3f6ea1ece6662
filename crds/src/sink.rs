use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AvroCompression, AwsSigning, Credential, FileSink, HbaseSink, HdfsSink, KafkaSink, MetricsSink, NAME_PATTERN,
    OtlpSink, S3Sink, Span, When, credential::credentials, kinds::kinds_with_credentials,
};

kinds_with_credentials! {
    /// One destination: a name and exactly one kind.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    #[schemars(transform = Sink::exactly_one_kind)]
    pub struct Sink {
        /// Unique among the sinks. The sink's place in the queue is kept under this name.
        #[schemars(length(max = 63), pattern(NAME_PATTERN))]
        pub name: String,
        /// Limits the sink to the events that pass this test, after the transforms.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub when: Option<When>,
        /// What happens when this sink's backlog fills the queue: `block` stops intake, and `drop`
        /// discards the sink's oldest events and counts them as lost.
        #[serde(default)]
        pub when_full: WhenFull,
    }

    pub enum SinkKind {
        /// Writes to Elasticsearch or OpenSearch, each event exactly once.
        Elasticsearch(elasticsearch: ElasticsearchSink) = "elasticsearch",
        /// Writes a row to HBase for each event, exactly once.
        Hbase(hbase: HbaseSink) = "hbase",
        /// Writes rolling files to HDFS, by its own protocol or through WebHDFS.
        Hdfs(hdfs: HdfsSink) = "hdfs",
        /// Writes rolling objects to Amazon S3, or to a store with its API.
        S3(s3: S3Sink) = "s3",
        /// Writes a record to Kafka for each event.
        Kafka(kafka: KafkaSink) = "kafka",
        /// Sends OpenTelemetry's logs, as to a Collector, Loki, VictoriaLogs or a vendor.
        Otlp(otlp: OtlpSink) = "otlp",
        /// Sends to Flume agents, or to other pipelines' `avro` sources.
        Avro(avro: AvroSink) = "avro",
        /// Writes rolling files to a local folder.
        File(file: FileSink) = "file",
        /// Prints to the aggregator's standard output.
        Console(console: ConsoleSink) = "console",
        /// Makes counters and histograms of events, which each aggregator serves with its own metrics.
        Metrics(metrics: MetricsSink) = "metrics",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    #[default]
    Block,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.username) == has(self.password)", "message": "username and password go together"},
    {"rule": "!(has(self.password) && has(self.apiKey))", "message": "takes password or apiKey, not both"}
]))]
pub struct ElasticsearchSink {
    /// URLs of nodes of one cluster, such as `https://elasticsearch:9200`. Requests go to each live one in turn.
    #[schemars(length(min = 1, max = 64), inner(length(max = 2048), pattern("^https?://")))]
    pub hosts: Vec<String>,
    /// The index or data stream. A template: `${field}`, `${field:-fallback}` and strftime of the event's time in UTC.
    /// Default: `millrace-%Y.%m.%d`, or `logs-millrace-default` for a data stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    /// Makes `index` a data stream.
    #[serde(default)]
    pub data_stream: bool,
    /// How old an event may be on arrival and still choose its index by its own time. An older one, or one from the
    /// future, keeps its time and goes to the index of its arrival. Default: `7d`, or `1d` for hourly indices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Span>,
    /// Deletes each index that this sink has made, this long after the time in its name has passed. Default: never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Span>,
    /// How requests are compressed.
    #[serde(default)]
    pub compression: RequestCompression,
    /// The user, for basic authentication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The user's password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Credential>,
    /// An API key, in the `encoded` form or as `id:key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key: Option<Credential>,
    /// Signs requests, for Amazon OpenSearch Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsSigning>,
    /// Settings for `https` hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

credentials!(ElasticsearchSink { password = "password", api_key = "apiKey", aws = "aws", tls = "tls" });

impl ElasticsearchSink {
    pub fn index(&self) -> &str {
        let default = if self.data_stream { "logs-millrace-default" } else { "millrace-%Y.%m.%d" };
        self.index.as_deref().unwrap_or(default)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RequestCompression {
    #[default]
    None,
    Gzip,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    /// PEM certificates of the private certificate authorities to trust.
    pub ca: Credential,
}

credentials!(ClientTls { ca = "ca" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AvroSink {
    /// Events are balanced over the live hosts of the highest priority.
    #[schemars(length(min = 1, max = 64))]
    pub hosts: Vec<AvroHost>,
    /// How the next host is chosen.
    #[serde(default)]
    pub select: Select,
    /// The longest that a failed host is left alone.
    #[serde(default = "AvroSink::default_max_backoff")]
    pub max_backoff: Span,
    /// Must be the same as the receivers' `compression-type`.
    #[serde(default)]
    pub compression: AvroCompression,
    /// Uses TLS, and trusts only these certificate authorities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

credentials!(AvroSink { tls = "tls" });

impl AvroSink {
    pub fn default_max_backoff() -> Span {
        Span::seconds(5)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AvroHost {
    /// `host:port`
    pub address: String,
    /// This host's share, against the others of its priority.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub weight: u32,
    /// A host gets events only while all hosts of a higher priority are down.
    #[serde(default)]
    pub priority: i32,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Select {
    #[default]
    RoundRobin,
    Random,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleSink {
    /// `json` prints each event as one document a line; `text` prints only its message; `flume` prints
    /// what Flume's logger sink does.
    #[serde(default)]
    pub format: ConsoleFormat,
}

credentials!(ConsoleSink {});

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConsoleFormat {
    #[default]
    Json,
    Text,
    Flume,
}
